"""Seeded matrices and right-hand sides that several collections are built from."""

import numpy as np

from leastwise.linalg import Array


def draw_gaussian(*shape: int, seed: int = 0, complex_: bool = False) -> Array:
    """Standard normal entries."""
    rng = np.random.default_rng([seed, *shape])
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape) if complex_ else rng.standard_normal(shape)


def draw_integers(*shape: int, seed: int = 0, low: int = -9) -> Array:
    """Integers from `low` to 9, as floats. Their sums and products are exact, so linear dependence is exact too."""
    return np.random.default_rng([seed, *shape]).integers(low, 10, shape).astype(float)


def make_conditioned_matrix(m: int, n: int, cond: float, *, complex_: bool = False) -> Array:
    """UΣVᴴ with random singular vectors, and singular values decreasing geometrically from 1 to 1/cond."""
    k = min(m, n)
    U, V = (np.linalg.qr(draw_gaussian(rows, k, seed=seed, complex_=complex_))[0] for seed, rows in enumerate((m, n)))
    return U * np.geomspace(1, 1 / cond, k) @ V.conj().T


def make_order_one_vector(n: int) -> Array:
    """Entries of either sign and of magnitude 1 to 2, so that their relative errors are comparable."""
    return np.copysign(np.linspace(1, 2, n), draw_gaussian(n))


def add_noise(b: Array, level: float) -> Array:
    """b plus normal noise with a standard deviation of level · max |b|."""
    return b + level * np.abs(b).max() * draw_gaussian(len(b), seed=9)


def make_rhs(A: Array, x: Array, relative: float) -> Array:
    """Ax + r, where r is orthogonal to the columns of A and ‖r‖ = relative · ‖Ax‖."""
    b = A @ x
    if not relative:
        return b
    r = np.linalg.qr(np.column_stack([A, draw_gaussian(len(A), seed=9)]))[0][:, -1]
    return b + relative * np.linalg.norm(b) * r


def make_peak_matrix(m: int, n: int, width: float) -> Array:
    """n evenly spaced Gaussian peaks at m points, with `width` in units of the spacing: spectra, or a blur."""
    return np.exp(-0.5 * ((np.linspace(-1, n, m)[:, None] - np.arange(n)) / width) ** 2)


def make_system_with_gradient(A: Array, x: Array, gradient: Array) -> tuple[Array, Array]:
    """A with a new last row, and the b for which Aᵀ(Ax − b) = gradient. Both are exact for small integers."""
    r = draw_integers(len(A), seed=9)
    r[-1] = 2.0 ** np.round(np.log2(np.linalg.norm(r)))  # This gives the new row the magnitude of the others.
    A = np.vstack([A[:-1], (gradient - r[:-1] @ A[:-1]) / r[-1]])
    return A, A @ x - r
