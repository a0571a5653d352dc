"""The non-negative collection."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kit import Case, LinearProblem
from leastwise.linalg import Array
from leastwise_problems.matrices import (
    add_noise,
    draw_gaussian,
    draw_integers,
    make_conditioned_matrix,
    make_peak_matrix,
    make_system_with_gradient,
)
from leastwise_problems.references.linear import make_exact_case

System = tuple[Array, Array]


def list_cases() -> list[Case]:
    """Every non-negative case."""
    return [
        make_exact_case(
            f"nonnegative/{name}", "nonnegative", partial(_build_problem, system), f"bounded {tags}", source
        )
        for name, (system, tags, source) in TABLE.items()
    ]


def _build_problem(system: Callable[[], System]) -> LinearProblem:
    return LinearProblem(*system(), bounds=(0, np.inf))


def _mix_columns(A: Array, stride: int, noise: float) -> System:
    """A, and a noisy weighted sum of one column in each `stride`."""
    x = np.zeros(A.shape[1])
    x[stride // 2 :: stride] = 1
    return A, add_noise(A @ (x * np.linspace(1, 2, len(x))), noise)


def _make_unmixing(width: float) -> System:
    return _mix_columns(make_peak_matrix(100, 30, width) @ np.abs(draw_gaussian(30, 12)) ** 3, 3, 1e-2)


def _make_deconvolution(width: float) -> System:
    return _mix_columns(make_peak_matrix(60, 40, width), 8, 1e-3)


def _make_exponentials(m: int, n: int) -> System:
    return _mix_columns(np.exp(-10 * np.arange(1, m + 1)[:, None] / np.geomspace(10, 2000, n)), n // 3, 1e-4)


def _make_random(m: int, n: int) -> System:
    return draw_gaussian(m, n), draw_gaussian(m, seed=1)


def _make_conditioned(cond: float) -> System:
    return _mix_columns(make_conditioned_matrix(40, 12, cond), 2, 1 / cond)


def _make_scaled_columns() -> System:
    A, b = _make_random(40, 12)
    return A * np.geomspace(1e-8, 1e8, 12), b


def _make_planted(x: list[int], gradient: list[int]) -> System:
    return make_system_with_gradient(draw_integers(30, 12), np.resize(x, 12), np.resize(gradient, 12))


def _mix_exactly(m: int, n: int, stride: int) -> System:
    A = draw_integers(m, n, low=0)
    return A, A[:, ::stride].sum(axis=1)


def _select_columns(order: list[int]) -> System:
    """The columns at the indices `order`, of six random columns and a seventh of zeros."""
    A, b = _mix_columns(draw_integers(30, 6), 2, 0.1)
    return np.pad(A, [(0, 0), (0, 1)])[:, order], b


def _make_opposite_columns() -> System:
    """A free unknown written as the difference of two non-negative ones."""
    A, b = _make_random(30, 6)
    return np.column_stack([A, -A[:, :3]]), b


def _make_low_rank() -> System:
    return _mix_columns(draw_integers(30, 5, low=0) @ draw_integers(5, 14, low=0), 4, 1e-2)


UNMIXING = "Spectral unmixing: four of twelve overlapping spectra, with noise"
BLUR = "Deconvolution: spikes under a Gaussian blur, with noise"
DECAYS = "A sum of decaying exponentials on a grid of rates, as in MRI relaxometry"
RANDOM = "Normal entries"
DEGENERATE = "Zeros whose multipliers are zero"

TABLE: dict[str, tuple[Callable[[], System], str, str]] = {
    "unmixing@sharp": (partial(_make_unmixing, 1), "quick", UNMIXING),
    "unmixing@broad": (partial(_make_unmixing, 5), "ill-conditioned", UNMIXING),
    "deconvolution@1": (partial(_make_deconvolution, 1), "", BLUR),
    "deconvolution@2": (partial(_make_deconvolution, 2), "ill-conditioned quick", BLUR),
    "deconvolution@4": (partial(_make_deconvolution, 4), "ill-conditioned", BLUR),
    "exponentials@48x12": (partial(_make_exponentials, 48, 12), "ill-conditioned", DECAYS),
    "exponentials@48x30": (partial(_make_exponentials, 48, 30), "ill-conditioned", DECAYS),
    "exponentials@32x60": (partial(_make_exponentials, 32, 60), "ill-conditioned wide", DECAYS),
    "random@30x8": (partial(_make_random, 30, 8), "large-residual", RANDOM),
    "random@100x30": (partial(_make_random, 100, 30), "large-residual", RANDOM),
    "random@20x30": (partial(_make_random, 20, 30), "wide", RANDOM),
    "random@10x50": (partial(_make_random, 10, 50), "wide zero-residual", RANDOM),
    "conditioned@1e6": (partial(_make_conditioned, 1e6), "ill-conditioned", "Geometric singular values"),
    "conditioned@1e10": (partial(_make_conditioned, 1e10), "ill-conditioned", "Geometric singular values"),
    "scaled-columns": (_make_scaled_columns, "badly-scaled large-residual", "Columns scaled from 1e-8 to 1e8"),
    "all-positive": (partial(_make_planted, [1, 2, 3], [0]), "", "No constraint is active"),
    "all-zero": (partial(_make_planted, [0], [50, 90]), "large-residual", "Every constraint is active"),
    "degenerate": (partial(_make_planted, [2, 0, 0], [0, 0, 70]), "degenerate quick", DEGENERATE),
    "exact-mixture": (partial(_mix_exactly, 30, 12, 3), "degenerate zero-residual", "A sum of four columns"),
    "sparse-recovery": (partial(_mix_exactly, 20, 40, 14), "degenerate wide zero-residual", "A sum of three columns"),
    "repeated-columns": (
        partial(_select_columns, [0, 1, 1, 2, 3, 4, 3, 5]),
        "rank-deficient quick",
        "Two columns twice",
    ),
    "zero-column": (partial(_select_columns, [0, 1, 6, 2, 3, 4, 5]), "rank-deficient", "A column of zeros"),
    "opposite-columns": (_make_opposite_columns, "rank-deficient large-residual", "Three columns and their negatives"),
    "low-rank": (_make_low_rank, "rank-deficient", "A product of whole-number factors"),
}
