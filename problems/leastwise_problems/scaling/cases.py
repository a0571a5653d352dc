"""Families for timing. Their data are small integers where possible, so the planted solutions are exact."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kit import Case, LinearProblem, NonlinearProblem, Reference
from leastwise.linalg import EPS, Array
from leastwise_problems.matrices import (
    draw_gaussian,
    draw_integers,
    make_conditioned_matrix,
    make_peak_matrix,
    make_system_with_gradient,
)
from leastwise_problems.nonlinear.fits import DECAY, make_model
from leastwise_problems.references.planting import Planted, make_planted_case, plant_solution
from leastwise_problems.references.sensitivity import count_digits
from leastwise_problems.references.symmetries import normalize_signs, sort_terms


def list_cases() -> list[Case]:
    """Every size of every family."""
    return [
        make_planted_case(f"scaling/{family}@{m}x{n}", kind, partial(make, m, n), f"timing {tags}", source)
        for family, (kind, make, sizes, tags, source) in FAMILIES.items()
        for m, n in sizes
    ]


def _add_reference(problem: LinearProblem, x: Array, cond: float, unique: bool = True) -> Planted:
    """`cond` bounds the scaled condition number, which would take as long as a solve to compute."""
    cost = float(np.sum((problem.A @ x - problem.b) ** 2) / 2)
    attainable = count_digits(EPS * cond * np.linalg.norm(x) / np.abs(x[x != 0]).min())
    return problem, partial(Reference, x, cost, attainable=attainable, unique=unique)


def _tile(n: int, *values: float) -> Array:
    return np.resize(np.array(values, dtype=float), n)


def _make_tall(m: int, n: int) -> Planted:
    x = _tile(n, 1, -2, 3)
    return _add_reference(LinearProblem(*make_system_with_gradient(draw_integers(m, n), x, np.zeros(n))), x, 10)


def _make_multiple_rhs(m: int, n: int) -> Planted:
    A, X = draw_integers(m, n), draw_integers(n, 100, low=1)
    return _add_reference(LinearProblem(A, A @ X), X, 10)


def _make_ill_conditioned(m: int, n: int) -> Planted:
    # On a grid of 2⁻⁴⁸ the product Ax is exact, and the smallest singular value hardly changes.
    A, x = np.round(make_conditioned_matrix(m, n, 1e10) * 2.0**48) / 2.0**48, _tile(n, 1, -2, 2)
    return _add_reference(LinearProblem(A, A @ x), x, 1e10)


def _make_rank_deficient(m: int, n: int) -> Planted:
    """Each column twice, and the minimum-norm solution has equal entries for the two copies."""
    x = _tile(n // 2, 1, -2, 3)
    A, b = make_system_with_gradient(draw_integers(m, n // 2), x, 0 * x)
    return _add_reference(LinearProblem(np.tile(A, 2), b), np.tile(x / 2, 2), 10, unique=False)


def _make_wide(m: int, n: int) -> Planted:
    A = draw_integers(m, n)
    x = A.T @ _tile(m, 1, -1)  # In the row space, so it has minimum norm.
    return _add_reference(LinearProblem(A, A @ x), x, 10, unique=False)


def _make_nonnegative(m: int, n: int) -> Planted:
    x = _tile(n, 1, 0, 2, 0)
    A, b = make_system_with_gradient(draw_integers(m, n), x, m * (x == 0))
    return _add_reference(LinearProblem(A, b, bounds=(0, np.inf)), x, 10)


def _make_peaks(m: int, n: int) -> Planted:
    x = _tile(n, 1, 0, 0, 2, 0)
    A, b = make_system_with_gradient(np.round(2.0**20 * make_peak_matrix(m, n, 1.5)), x, 2.0**24 * (x == 0))
    return _add_reference(LinearProblem(A, b, bounds=(0, np.inf)), x, 1e3)


def _make_box(m: int, n: int) -> Planted:
    x = _tile(n, 1, 2, 4, 3)
    A, b = make_system_with_gradient(draw_integers(m, n), x, _tile(n, m, 0, -m, 0))
    return _add_reference(LinearProblem(A, b, bounds=(1, 4)), x, 10)


def _make_decay(m: int, n: int) -> Planted:
    model = make_model(DECAY, np.linspace(0, 5, m), {"a": 1, "k": 2, "c": 1})
    return plant_solution(model, [3, 0.8, 0.5], 0.05 * draw_gaussian(m))


def _make_spectrum(m: int, n: int) -> Planted:
    """n/3 Lorentzian lines, as heights, then centres, then widths."""
    k = n // 3
    t, centers = np.linspace(0, k + 1, m), np.arange(1.0, k + 1)

    def fun(x: Array) -> Array:
        return x[:k] @ (1 / (1 + ((t - x[k : 2 * k, None]) / x[2 * k :, None]) ** 2))

    def jac(x: Array) -> Array:
        heights, positions, widths = x.reshape(3, k, 1)
        z = (t - positions) / widths
        lines = 1 / (1 + z * z)
        slopes = 2 * heights / widths * z * lines**2
        return np.concatenate([lines, slopes, z * slopes]).T

    def canonicalize(x: Array) -> Array:
        x = normalize_signs(x, *([2 * k + j] for j in range(k)))
        return sort_terms(x, [(k + j, j, 2 * k + j) for j in range(k)])

    model = NonlinearProblem(fun, np.concatenate([np.ones(k), centers + 0.1, np.full(k, 0.3)]), jac, linear=range(k))
    solution = np.concatenate([_tile(k, 1, 2, 1.5), centers, _tile(k, 0.2, 0.25)])
    return plant_solution(model, solution, 0.01 * draw_gaussian(m), canonical=canonicalize, attainable=13)


Family = tuple[str, Callable[[int, int], Planted], list[tuple[int, int]], str, str]

TALL = [(20, 3), (200, 10), (2000, 50), (20000, 50), (200000, 20), (10000, 300), (2000, 1000)]
FAMILIES: dict[str, Family] = {
    "tall": ("linear", _make_tall, TALL, "", "Random whole numbers"),
    "many-sides": ("linear", _make_multiple_rhs, [(2000, 50), (20000, 50)], "zero-residual", "100 right-hand sides"),
    "ill-conditioned": ("linear", _make_ill_conditioned, [(2000, 50), (20000, 100)], "ill-conditioned", "κ = 1e10"),
    "rank-deficient": (
        "linear",
        _make_rank_deficient,
        [(2000, 50), (20000, 100)],
        "rank-deficient",
        "Each column twice",
    ),
    "wide": ("linear", _make_wide, [(50, 500), (200, 2000)], "wide zero-residual", "Random whole numbers"),
    "nonnegative": (
        "nonnegative",
        _make_nonnegative,
        [(30, 8), (200, 50), (2000, 200), (4000, 500)],
        "bounded",
        "Half zeros",
    ),
    "peaks": ("nonnegative", _make_peaks, [(200, 50), (2000, 200)], "bounded", "Overlapping peaks"),
    "box": ("bounded", _make_box, [(200, 20), (1000, 100), (3000, 300)], "bounded", "Half the unknowns at a bound"),
    "decay": ("nonlinear", _make_decay, [(50, 3), (1000, 3), (100000, 3)], "", "An exponential on a baseline"),
    "spectrum": ("nonlinear", _make_spectrum, [(300, 9), (2000, 30), (3000, 150)], "", "Lorentzian lines"),
}
