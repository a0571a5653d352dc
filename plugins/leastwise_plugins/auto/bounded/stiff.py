"""Stiff problems, in which a few rows are far larger than the others, as a weighted equation like Σx = 1 is.

The other methods have errors proportional to each column's norm, which a large row sets, and so lose digits that the
small rows determine. From their solution, Lawson and Hanson's iteration continues with every subproblem solved by
`lstsq`, whose error is proportional to each row. The duals are Tᵀr, where T is the component of the active columns
orthogonal to the free ones: a large equation that is satisfied then adds nothing to them, not even rounding error.
"""

from collections.abc import Callable

import numpy as np

import leastwise
from leastwise.kit import LinearProblem, Result, Status, kernel, lean, solve_separately
from leastwise.linalg import EPS, Array, norm
from leastwise_plugins.bounded.lawson_hanson import step_to_first_bound
from leastwise_plugins.bounded.optimality import TINY, compute_dual_violations

STIFF_RATIO = 100.0  # A smaller ratio of row sizes costs at most two digits.
_MAX_BATCH_RATIO = 1e7  # Up to this, a batch accepts the loss of digits, since separate solves are far slower.
_EXTREME_RATIO = 1e12  # Above this, the first solution has almost no correct digit, so refine it at any size.
_SAMPLE_ROWS = 16  # Enough to estimate the scale of each column, without another pass over A.
_ROUNDING_ERROR = 8 * EPS  # Of a short sum, relative to the magnitudes of its terms.
_MIN_R_ERROR, _MAX_R_ERROR = 1e-150, 1e120  # Outside this range, the products in the duals may underflow or overflow.
_BASE_SUBPROBLEMS, _SUBPROBLEMS_PER_COLUMN = 50, 5  # More suggest nearly dependent columns, where it may not converge.
_MIN_SUBPROBLEMS, _MAX_OPERATIONS = 10, 5e7  # For a large A, these limit the time of the refinement instead.
_ENTERING_DIVISOR = 8  # 1/8 of the candidates enter at once. More would save dual updates, but more would leave again.
_MAX_ERROR_GROWTH = 1e6  # An x that raises the rounding error of r by more than this cannot be compared by its ‖r‖.
_MIN_SIGNIFICANCE = 100  # A dual this many times its rounding error needs no projection to confirm it.


@kernel(reorder=True)
def has_stiff_rows(A: Array, ratio: float) -> bool:
    """Whether a few rows are `ratio` times larger than the rest, with or without scaling of the columns."""
    m, n = A.shape
    scratch = np.empty(2 * m + n)
    for i in range(len(scratch)):
        scratch[i] = 0.0
    sizes, scaled_sizes, column_scales = scratch[:m], scratch[m : 2 * m], scratch[2 * m :]
    for sample in range(min(m, _SAMPLE_ROWS)):
        i = sample * m // min(m, _SAMPLE_ROWS)
        for j in range(n):
            column_scales[j] += abs(A[i, j])
    for j in range(n):
        column_scales[j] = 1 / column_scales[j] if column_scales[j] > TINY else 0.0
    if A.strides[0] < A.strides[1]:
        for j in range(n):
            for i in range(m):
                sizes[i], scaled_sizes[i] = sizes[i] + abs(A[i, j]), scaled_sizes[i] + abs(A[i, j]) * column_scales[j]
    else:
        for i in range(m):
            size = scaled_size = 0.0
            for j in range(n):
                size, scaled_size = size + abs(A[i, j]), scaled_size + abs(A[i, j]) * column_scales[j]
            sizes[i], scaled_sizes[i] = size, scaled_size
    return _has_few_large_rows(sizes, ratio, n) or _has_few_large_rows(scaled_sizes, ratio, n)


@lean
def _has_few_large_rows(sizes: Array, ratio: float, n: int) -> bool:
    """Whether the rows within `ratio` of the largest are a minority, or too few to determine x.

    Unlike `has_wide_range`, this ignores a few small rows, which cost no accuracy if the large ones determine x.
    """
    max_size, large_count, nonzero_count = 0.0, 0, 0
    for i in range(len(sizes)):
        max_size = max(max_size, sizes[i])
    for i in range(len(sizes)):
        large_count, nonzero_count = large_count + (ratio * sizes[i] > max_size), nonzero_count + (sizes[i] > 0)
    return large_count < max(min(nonzero_count, n), nonzero_count // 2)


@kernel
def _has_stiff_member(A: Array, ratio: float) -> bool:
    is_stiff = False
    for k in range(len(A)):
        is_stiff |= has_stiff_rows(A[k], ratio)
    return is_stiff


@kernel
def has_zero_row(A: Array) -> bool:
    for i in range(len(A)):
        j = 0
        while j < A.shape[1] and A[i, j] == 0.0:
            j += 1
        if j == A.shape[1]:
            return True
    return False


def solve_stiff_bounded(solve: Callable[[LinearProblem], Result], problem: LinearProblem, max_iter: int) -> Result:
    """Call `solve`, and refine its solution or sort the rows if A is stiff."""
    A, b = problem.A, problem.b
    if A.ndim == 2 and has_zero_row(A) and b[zero_rows := np.count_nonzero(A, axis=1) == 0].any():
        # Solve with b = 0 in A's zero rows. No x changes their residuals, and a large one would inflate the tolerances.
        problem.require_finite()
        b = b.copy()
        b[zero_rows] = 0.0
        result, offset = solve_stiff_bounded(solve, problem.with_data(A, b), max_iter), problem.b - b
        with np.errstate(over="ignore"):
            return result.replace(residual=result.residual - offset, cost=result.cost + 0.5 * np.sum(offset**2, axis=0))
    if not (_has_stiff_member(A, _MAX_BATCH_RATIO) if A.ndim == 3 else has_stiff_rows(A, STIFF_RATIO)):
        return solve(problem)
    problem.require_finite()
    if b.ndim == 1:
        return _refine_active_set(problem, solve(problem), max_iter)
    if A.ndim == 3 or has_stiff_rows(A, _MAX_BATCH_RATIO):
        return solve_separately(problem, lambda member: solve_stiff_bounded(solve, member, max_iter))
    order = np.argsort(-abs(A).max(axis=1))  # With the largest rows first, QR keeps the small rows' digits.
    result = solve(problem.with_data(A[order], b[order]))
    return result.replace(residual=result.residual[np.argsort(order)])


@np.errstate(all="ignore")
def _refine_active_set(problem: LinearProblem, start: Result, max_iter: int) -> Result:
    """Continue Lawson and Hanson's iteration from `start`, which is returned if this fails or increases ‖r‖.

    `run_lawson_hanson` cannot serve: its tableau takes the columns in the order of their duals, and row-wise stability
    needs row and column pivoting. So each subproblem is factorised anew, and each dual has its own error bound.
    """
    assert problem.bounds is not None
    A, b, (lower, upper), x = problem.A, problem.b, problem.bounds, start.x.copy()
    magnitudes, nit = abs(A), start.nit
    r_error = _ROUNDING_ERROR * norm(magnitudes @ abs(x) + abs(b))
    if start.status not in (Status.CONVERGED, Status.STALLED) or not _MIN_R_ERROR < r_error < _MAX_R_ERROR:
        return start
    free, visited = (lower < x) & (x < upper) & (x != 0), set()
    m, n = A.shape
    max_subproblems: float = _BASE_SUBPROBLEMS + _SUBPROBLEMS_PER_COLUMN * n
    if m < n or not has_stiff_rows(A, _EXTREME_RATIO):
        max_subproblems = min(max_subproblems, _MIN_SUBPROBLEMS + _MAX_OPERATIONS / (m * n * min(m, n)))
    while nit < max_iter:
        if nit > start.nit + max_subproblems:
            return start
        nit += 1
        subproblem = leastwise.lstsq(A[:, free], b - A @ np.where(free, 0.0, x))
        if not subproblem.success:
            return start
        order = np.flatnonzero(free)[::-1].copy()  # Reversed, so that in a tie the lowest index becomes active.
        if (blocking := step_to_first_bound(x, subproblem.x[::-1].copy(), lower, upper, order, len(order))) >= 0:
            free[order[blocking]] = False
            continue
        candidates = _find_candidates(problem, magnitudes, x, free)
        # Subproblems cost less than duals, so free several candidates at once. At least one will stay free.
        entering_count = 1 + min(len(candidates), max(0, m - free.sum())) // _ENTERING_DIVISOR
        for index, j in enumerate(candidates):
            if (state := (j, free.tobytes(), (x == upper).tobytes())) not in visited:  # Rounding error can cycle.
                visited.add(state)
                free[candidates[index : index + entering_count]] = True
                break
        else:
            r = A @ x - b
            tolerance = np.clip(_ROUNDING_ERROR * norm(magnitudes @ abs(x)), r_error, _MAX_ERROR_GROWTH * r_error)
            if not norm(r) <= norm(np.array(start.residual)) + tolerance:
                return start
            fields = {"x": x, "residual": r, "cost": 0.5 * (r @ r), "dual": -r @ A, "status": Status.CONVERGED}
            return start.replace(nit=nit, route=f"{start.route}, then faces by lstsq", **fields)
    return start.replace(nit=nit, status=Status.BUDGET_EXHAUSTED)


def _find_candidates(problem: LinearProblem, magnitudes: Array, x: Array, free: Array) -> list[int]:
    """The active variables whose dual violations exceed their rounding errors, in decreasing order."""
    assert problem.bounds is not None
    A, (lower, upper) = problem.A, problem.bounds
    r, r_error = problem.b - A @ x, _ROUNDING_ERROR * (magnitudes @ abs(x) + abs(problem.b))
    significance = compute_dual_violations(r @ A, x, lower, upper) / (r_error @ magnitudes + TINY)
    significance[free] = -np.inf
    if (significant_count := np.count_nonzero(significance > _MIN_SIGNIFICANCE)) > 0:
        return list(np.argsort(-significance)[:significant_count])
    (uncertain,) = np.nonzero(significance > -1)
    if not (len(uncertain) and (projection := leastwise.lstsq(A[:, free], A[:, uncertain])).success):
        return []
    T_error = _ROUNDING_ERROR * (magnitudes[:, free] @ abs(projection.x) + magnitudes[:, uncertain])
    T, r = -projection.residual * (abs(projection.residual) > T_error), r * (abs(r) > r_error)
    violations = compute_dual_violations(r @ T, x[uncertain], lower[uncertain], upper[uncertain])
    dual_error = (r_error * (r != 0)) @ abs(T) + abs(r) @ (T_error * (T != 0))
    order = np.argsort(-violations / np.hypot.reduce(T, axis=0))
    return list(uncertain[order[(violations > dual_error)[order]]])
