"""The route for stiff problems, whose rows differ greatly in size: their detection, and row-pivoted QR."""

import numpy as np

from leastwise import linalg
from leastwise.kit import LinearProblem, Reduction
from leastwise.linalg import CACHED_ENTRIES, EPS, MAX_EXPONENT, Array, compute_row_norms, slice_rows
from leastwise_plugins.auto.linear.candidate import Candidate, make_unrefined
from leastwise_plugins.dense.householder import reduce_by_householder
from leastwise_plugins.dense.householder.pivoted import solve_stiff

_STIFF_RATIO = 1e5  # Between row sizes. Below it, unpivoted QR costs the small rows under five digits.
_MAX_ROW_SIZE = 1e300  # Larger rows would overflow in the factorisation.
_SAMPLE_ROWS, _SCALING_SWEEPS = 64, 12  # Enough for scales that need only be right to a few bits.
_PIVOTED_ERROR = 100 * EPS  # Times κ of the equilibrated A: the error to expect from row pivoting.
_RESIDUAL_NOISE, _MAX_RESIDUAL_INCREASE = 30 * EPS, 1e-9  # Allowed for rounding, relative to Ax's terms and to ‖b‖.


@np.errstate(all="ignore")
def find_stiff_scales(A: Array, norms: Array) -> Array | None:
    """A power of two for each column, independent of the row sizes; None unless A so scaled is stiff."""
    m, n = A.shape
    sample = abs(A[:: max(1, m // _SAMPLE_ROWS)])
    nonzero, logs = (sample > 0).astype(np.float64), np.log2(np.where(sample > 0, sample, 1.0))
    row_counts, column_counts = nonzero.sum(axis=1), nonzero.sum(axis=0)
    row_sums, column_sums, column_logs = logs.sum(axis=1), logs.sum(axis=0), np.frexp(norms)[1].astype(np.float64)
    # Curtis and Reid's scaling (1972): fit log|aᵢⱼ| by a term for the row and one for the column.
    for _ in range(1 if nonzero.all() else _SCALING_SWEEPS):
        row_logs = (row_sums - nonzero @ column_logs) / np.maximum(row_counts, 1)
        column_logs = (column_sums - row_logs @ nonzero) / np.maximum(column_counts, 1)
    offset = row_logs.max(where=row_counts > 0, initial=-MAX_EXPONENT)
    exponents = np.where(column_counts > 0, column_logs + offset, np.frexp(norms)[1])
    scales, extremes = np.exp2(np.clip(np.round(exponents), -MAX_EXPONENT, MAX_EXPONENT)), []
    for rows in slice_rows(m, max(1, CACHED_ENTRIES // (n + 1))):
        sizes = abs(A[rows]) @ (1 / scales)
        extremes += [largest := sizes.max(), sizes.min(where=sizes > 0, initial=largest)]
    is_stiff = np.max(extremes) < _MAX_ROW_SIZE and linalg.has_wide_range(np.array(extremes), _STIFF_RATIO)
    return scales if is_stiff else None


@np.errstate(all="ignore")
def solve_by_row_pivoting(problem: LinearProblem, current: Candidate, scales: Array) -> Candidate | None:
    """QR with row and column pivoting; None unless stiff rows are why `current` lost digits or rank."""
    A, b, current_rank = problem.A, problem.b, current.solution.rank
    rank, cond = _compute_equilibrated_rank(A, scales)
    if rank < current_rank or (rank == current_rank and _PIVOTED_ERROR * cond > current.estimate_entry_error()):
        return None
    solution = solve_stiff(A, b, scales, rank)._replace(cond=cond)
    candidate = make_unrefined(A, b, solution, "householder with row and column pivoting")
    rhs_norms = compute_row_norms(linalg.view_as_rows(b))
    noise = _RESIDUAL_NOISE * (rhs_norms + compute_row_norms(solution.X * current.solution.column_norms))
    limits = current.residual_norms + np.minimum(_MAX_RESIDUAL_INCREASE * rhs_norms, noise)
    return candidate if solution.is_representable and (candidate.residual_norms <= limits).all() else None


def _compute_equilibrated_rank(A: Array, scales: Array) -> tuple[int, float]:
    """The rank and κ of A with every row scaled to the same size."""
    m, n = A.shape
    R = np.empty((0, n))
    for rows in slice_rows(m, max(4 * n, CACHED_ENTRIES // (2 * n + 4))):
        block = A[rows] / scales
        sizes = abs(block).max(axis=1, keepdims=True)
        block = np.concatenate([R, block / np.where(sizes > 0, sizes, 1.0)])
        R = reduce_by_householder(block, block[:, :0]).R
    solution = linalg.solve_reduced(Reduction(R, np.zeros(len(R))), m)
    return solution.rank, solution.cond
