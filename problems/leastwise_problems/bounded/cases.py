"""The box-bounded collection."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kit import Case, LinearProblem
from leastwise_problems.matrices import (
    add_noise,
    draw_gaussian,
    draw_integers,
    make_conditioned_matrix,
    make_order_one_vector,
    make_peak_matrix,
    make_system_with_gradient,
)
from leastwise_problems.references.linear import make_exact_case


def list_cases() -> list[Case]:
    """Every bounded case."""
    return [
        make_exact_case(f"bounded/{name}", "bounded", build, f"bounded {tags}", source)
        for name, (build, tags, source) in TABLE.items()
    ]


def _make_random(m: int, n: int, lower: list[float], upper: list[float]) -> LinearProblem:
    A = draw_gaussian(m, n)
    b = A @ draw_gaussian(n, seed=1) + draw_gaussian(m)
    return LinearProblem(A, b, bounds=(np.resize(lower, n), np.resize(upper, n)))


def _make_barcode(width: float) -> LinearProblem:
    A = make_peak_matrix(60, 30, width)
    return LinearProblem(A, add_noise(A @ (np.arange(30) % 7 < 3), 1e-2), bounds=(0, 1))


def _make_abundances() -> LinearProblem:
    A = make_peak_matrix(80, 30, 2) @ np.abs(draw_gaussian(30, 8)) ** 3
    return LinearProblem(A, add_noise(A @ [0.6, 0, 0.25, 0, 0.1, 0, 0.05, 0], 1e-2), bounds=(0, 0.5))


def _make_exponentials() -> LinearProblem:
    A = np.exp(-np.linspace(0, 5, 50)[:, None] * np.geomspace(0.1, 10, 16))
    return LinearProblem(A, add_noise(A[:, 4] + A[:, 11], 1e-4), bounds=(0, 0.4))


def _make_conditioned(cond: float) -> LinearProblem:
    A = make_conditioned_matrix(40, 12, cond)
    return LinearProblem(A, A @ make_order_one_vector(12), bounds=(-1.8, 1.8))


def _make_scaled_columns() -> LinearProblem:
    problem, units = _make_random(40, 12, [-1], [1]), np.geomspace(1e-8, 1e8, 12)
    return LinearProblem(problem.A * units, problem.b, bounds=(-0.5 / units, 0.5 / units))


def _make_planted(x: list[int], gradient: list[int]) -> LinearProblem:
    A, b = make_system_with_gradient(draw_integers(30, 12), np.resize(x, 12), np.resize(gradient, 12))
    return LinearProblem(A, b, bounds=(1, 4))


def _make_low_rank() -> LinearProblem:
    A = draw_integers(30, 6) @ draw_integers(6, 12)
    return LinearProblem(A, add_noise(A @ make_order_one_vector(12), 0.1), bounds=(-1.5, 1.5))


RANDOM, BLUR, INF = "Normal entries", "Deconvolution of a bar code, with grey levels in [0, 1]", np.inf
DEGENERATE = "Bounds whose multipliers are zero"

TABLE: dict[str, tuple[Callable[[], LinearProblem], str, str]] = {
    "random@30x8": (partial(_make_random, 30, 8, [-0.5], [0.5]), "quick", RANDOM),
    "random@100x30": (partial(_make_random, 100, 30, [-0.5], [0.5]), "", RANDOM),
    "wide-tight": (partial(_make_random, 15, 30, [-0.2], [0.2]), "wide", RANDOM),
    "wide-loose": (partial(_make_random, 10, 25, [-1], [1]), "wide zero-residual", RANDOM),
    "mixed": (partial(_make_random, 40, 12, [-INF, 0, -INF, -0.3], [INF, INF, 0.1, 0.3]), "", "Every kind of bound"),
    "fixed": (partial(_make_random, 40, 12, [-1, 0.5, -1], [1, 0.5, 1]), "", "Equal bounds fix every third unknown"),
    "barcode@1": (partial(_make_barcode, 1), "quick", BLUR),
    "barcode@3": (partial(_make_barcode, 3), "ill-conditioned", BLUR),
    "abundances": (_make_abundances, "", "Spectral unmixing with a ceiling on each abundance"),
    "exponentials": (_make_exponentials, "ill-conditioned", "A sum of decaying exponentials with capped amplitudes"),
    "conditioned@1e6": (partial(_make_conditioned, 1e6), "ill-conditioned", "Geometric singular values"),
    "conditioned@1e10": (partial(_make_conditioned, 1e10), "ill-conditioned", "Geometric singular values"),
    "scaled-columns": (_make_scaled_columns, "badly-scaled", "Columns and bounds scaled from 1e-8 to 1e8"),
    "interior": (partial(_make_planted, [2, 3], [0]), "", "No bound is active"),
    "corner": (partial(_make_planted, [1, 4], [60, -80]), "", "Every unknown is at a bound"),
    "degenerate": (partial(_make_planted, [1, 4, 2, 4], [0, 0, 0, -70]), "degenerate", DEGENERATE),
    "low-rank": (_make_low_rank, "rank-deficient quick", "A product of whole-number factors"),
}
