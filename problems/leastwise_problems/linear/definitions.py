"""Classical test matrices, and problems from common applications."""

import numpy as np

from leastwise.kit import LinearProblem
from leastwise.linalg import Array
from leastwise_problems.matrices import add_noise, draw_gaussian, draw_integers

BASES = ("monomial", "legendre", "chebyshev")


def make_hilbert(n: float) -> Array:
    return 1 / (1 + np.add.outer(np.arange(2 * n), np.arange(n)))


def make_vandermonde(n: float) -> Array:
    return np.vander(np.linspace(0, 1, 50), int(n), increasing=True)


def make_lauchli(mu: float) -> Array:
    """Once μ² < ε, AᵀA rounds to a matrix of ones."""
    return np.vstack([np.ones(6), mu * np.eye(6)])


def make_kahan(n: float) -> Array:
    """Its smallest singular value is far below its smallest diagonal entry."""
    upper = np.eye(int(n)) - np.cos(1.2) * np.tri(int(n), k=-1).T
    return np.sin(1.2) ** np.arange(n)[:, None] * upper


def make_approximation(basis: str, degree: int) -> LinearProblem:
    """The same polynomial in each basis, so that only the conditioning differs."""
    t = np.linspace(0, 1, 100)
    if basis == "monomial":
        A = np.polynomial.polynomial.polyvander(t, degree)
    else:
        vander = np.polynomial.legendre.legvander if basis == "legendre" else np.polynomial.chebyshev.chebvander
        A = vander(2 * t - 1, degree)
    return LinearProblem(A, 1 / (1 + 25 * t**2))


def make_timestamps() -> LinearProblem:
    minutes = np.arange(60.0)
    return LinearProblem(np.column_stack([np.ones(60), 1.7e9 + 60 * minutes]), add_noise(20 + minutes / 10, 1e-3))


def make_dummy_variables() -> Array:
    rows = np.arange(36)
    return np.column_stack([np.ones(36), np.eye(3)[rows % 3], np.eye(4)[rows // 9]])


def make_scaled_copy() -> Array:
    A = draw_gaussian(30, 5)
    return np.column_stack([A, 1024 * A[:, 0]])


def make_complex_low_rank() -> Array:
    B, C = (draw_integers(*shape) + 1j * draw_integers(*shape, seed=1) for shape in ((20, 4), (4, 7)))
    return B @ C


def make_nonuniform_fourier() -> LinearProblem:
    t = np.random.default_rng(0).random(40)
    return LinearProblem(np.exp(2j * np.pi * np.outer(t, np.arange(-5, 6))), np.exp(t + 3j * t))
