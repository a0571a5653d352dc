"""Sparse families that grow in size. The data are small integers, so the planted linear solutions are exact."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from leastwise.kit import Case, LinearProblem, NonlinearProblem, Reference, hookimpl
from leastwise.linalg import EPS, Array
from leastwise_problems.matrices import draw_integers
from leastwise_problems.references.planting import Planted, make_planted_case

_MIN_TIMING_SIZE = 1000  # From this many unknowns a case is tagged `timing`, as it is too slow for the default grid.


@hookimpl
def leastwise_problems() -> list[Case]:
    cases = []
    for family, (kind, make, sizes, tags, source) in FAMILIES.items():
        for n in sizes:
            all_tags = f"sparse {tags} {'timing' * (n >= _MIN_TIMING_SIZE)}"
            cases.append(make_planted_case(f"sparse/{family}@{n}", kind, partial(make, n), all_tags, source))
    return cases


def _make_banded(values: list[float], offsets: list[int], m: int, n: int) -> Any:
    from scipy import sparse

    return sparse.diags_array(values, offsets=offsets, shape=(m, n), format="csr", dtype=float)


def _make_grid_differences(n: int) -> Any:
    """One row for each edge of a square grid of n points."""
    from scipy import sparse

    side = math.isqrt(n)
    along, across = _make_banded([-1, 1], [0, 1], side - 1, side), sparse.eye_array(side)
    return sparse.vstack([sparse.kron(along, across, format="csr"), sparse.kron(across, along, format="csr")])


def _draw_sparse(m: int, n: int) -> Any:
    """Five entries in each row, at random."""
    from scipy import sparse

    columns = np.random.default_rng([m, n]).integers(0, n, 5 * m)
    return sparse.csr_array((draw_integers(5 * m, low=1), (np.arange(5 * m) // 5, columns)), shape=(m, n))


def _add_reference(problem: Any, x: Array, cost: float, cond: float, unique: bool = True) -> Planted:
    """`cond` bounds the scaled condition number."""
    attainable = -math.log10(EPS * cond * np.abs(x).max() / np.abs(x[x != 0]).min()) - 1
    return problem, partial(Reference, x, cost, attainable=attainable, unique=unique)


def _stack_identity(B: Any, x: Array, gradient: Array, cond: float, bounds: Any = None) -> Planted:
    """A = [I; B], and the b for which Aᵀ(Ax − b) = gradient: the residual is (gradient − Bᵀu, u) for any u."""
    from scipy import sparse

    u = draw_integers(B.shape[0], seed=9) / 16
    A, r = sparse.vstack([sparse.eye_array(len(x)), B], format="csr"), np.concatenate([gradient - B.T @ u, u])
    return _add_reference(LinearProblem(A, A @ x - r, bounds=bounds), x, float(r @ r / 2), cond)


def _make_smoothing(n: int) -> Planted:
    return _stack_identity(8 * _make_grid_differences(n), draw_integers(n, low=1), np.zeros(n), 25)


def _make_random(n: int) -> Planted:
    return _stack_identity(_draw_sparse(4 * n, n), draw_integers(n, low=1), np.zeros(n), 10)


def _make_leveling(n: int) -> Planted:
    """Height differences determine x up to a constant, and the minimum-norm solution has zero mean."""
    A, half = _make_grid_differences(n), draw_integers(n // 2, low=1)
    x = np.concatenate([half, -half])
    return _add_reference(LinearProblem(A, A @ x), x, 0.0, 2 * math.sqrt(n), unique=False)


def _make_laplacian(n: int) -> Planted:
    A, x = _make_banded([-1, 2, -1], [-1, 0, 1], n, n), draw_integers(n, low=1)
    return _add_reference(LinearProblem(A, A @ x), x, 0.0, 0.5 * n * n)


def _make_wide(n: int) -> Planted:
    A = _draw_sparse(n, n // 4).T
    x = A.T @ draw_integers(n // 4, low=1)  # In the row space, so it has minimum norm.
    return _add_reference(LinearProblem(A, A @ x), x, 0.0, 10, unique=False)


def _make_spikes(n: int) -> Planted:
    x = draw_integers(n, low=1) * (draw_integers(n, seed=1) > 5)
    blur = _make_banded([1, 4, 6, 4, 1], [0, -1, -2, -3, -4], n + 4, n)
    return _stack_identity(4 * blur, x, 1.0 * (x == 0), 70, bounds=(0, np.inf))


def _make_reaction(L: Any, start: float, cond: float) -> Planted:
    """Lx + x³ = f, with f computed from a smooth x. The operator is monotone, so that is the only root."""
    n = L.shape[0]
    x = 1.5 + 0.5 * np.sin(np.linspace(0, 7, n))
    f = L @ x + x**3

    def jac(x: Array) -> Any:
        return L + _make_banded([1], [0], n, n) * (3 * x * x)

    problem = NonlinearProblem(lambda x: L @ x + x**3 - f, np.full(n, start), jac, jac_sparsity=abs(L))
    return _add_reference(problem, x, 0.0, cond)


def _make_reaction_1d(n: int) -> Planted:
    return _make_reaction(100 * _make_banded([-1, 2, -1], [-1, 0, 1], n, n), 0.5, 150)


def _make_reaction_2d(n: int) -> Planted:
    D = _make_grid_differences(n)
    return _make_reaction(10 * (D.T @ D).tocsr(), 3.0, 30)


Family = tuple[str, Callable[[int], Planted], list[int], str, str]

FAMILIES: dict[str, Family] = {
    "smoothing": ("linear", _make_smoothing, [100, 10_000, 90_000], "", "Tikhonov smoothing of an image"),
    "random": ("linear", _make_random, [100, 2000, 20_000], "", "A random pattern, whose factors fill in"),
    "levelling": ("linear", _make_leveling, [100, 40_000], "rank-deficient zero-residual", "A levelling network"),
    "second-differences": (
        "linear",
        _make_laplacian,
        [200, 50_000],
        "ill-conditioned zero-residual",
        "The one-dimensional Laplacian",
    ),
    "wide": ("linear", _make_wide, [200, 20_000], "wide zero-residual", "A random pattern"),
    "spikes": ("nonnegative", _make_spikes, [100, 50_000], "bounded", "Deconvolution of a train of spikes"),
    "reaction-1d": ("nonlinear", _make_reaction_1d, [50, 50_000], "zero-residual", "Reaction and diffusion on a line"),
    "reaction-2d": ("nonlinear", _make_reaction_2d, [64, 10_000], "zero-residual", "Reaction and diffusion on a grid"),
}
