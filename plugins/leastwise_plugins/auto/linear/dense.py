"""The default for a linear problem without bounds: the fastest route that an error estimate proves safe."""

from functools import partial
from typing import Any

from leastwise import InputTypeError
from leastwise.kit import LinearProblem, Result, require_options, solve_as_real, solve_separately
from leastwise.linalg import EPS, Array
from leastwise_plugins.auto.linear.candidate import MAX_CHEAP_ENTRIES, MAX_UNREFINED_ERROR
from leastwise_plugins.auto.linear.cholesky import solve_by_cholesky
from leastwise_plugins.auto.linear.fallbacks import solve_by_column_pivoting, solve_by_truncation
from leastwise_plugins.auto.linear.qr import solve_by_householder
from leastwise_plugins.auto.linear.small import solve_small, solve_small_stack
from leastwise_plugins.auto.linear.stiff import find_stiff_scales, solve_by_row_pivoting

_MAX_SMALL_WORK = 1e6  # In multiplications. Above it, the tiled QR repays the overhead of its Python calls.
_MAX_STACKED_WORK = 4e6  # Higher for a stack, whose small problems run in parallel.
_MANY_RHS = 38  # From this many right-hand sides refinement is most of the work, so it is done only if it gains,
_MAX_CHEAP_ERROR = 10 * EPS  # that is, if the error estimate exceeds this.
_MIN_GRAM_SIZE = 160  # Of min(m, n) + 4k. AᵀA halves QR's arithmetic, but adds passes, and is wasted if κ is large.
_MIN_CANCELLATION_COND = 1e7  # Below this κ, a tall problem that is not stiff has no significant cancellation in Ax.


def solve(problem: LinearProblem, refine: bool | None = None, **unknown_options: Any) -> Result:
    """`refine` selects refinement in double-double; by default, where that is cheap or few digits are correct."""
    if unknown_options:
        require_options("auto", unknown_options, frozenset({"refine"}))
    if refine not in (None, True, False):
        raise InputTypeError(f"refine must be True, False or None, not {refine!r}")
    A, b = problem.A, problem.b
    if A.dtype.kind == "c":
        problem.require_finite()
        return solve_as_real(problem, partial(solve, refine=refine))
    if A.ndim == 3:
        return _solve_stack(problem, refine)
    (m, n), rhs_count = A.shape, b.size // len(b)
    max_rank = n if n < m else m
    if m * n * (max_rank + 12 * rhs_count) < _MAX_SMALL_WORK and refine is not False and (result := solve_small(A, b)):
        return result

    is_cheap = m * n * rhs_count <= MAX_CHEAP_ENTRIES
    double_double = is_cheap and rhs_count < _MANY_RHS if refine is None else bool(refine)
    best = solve_by_cholesky(problem, double_double) if max_rank + 4 * rhs_count >= _MIN_GRAM_SIZE else None
    best = best or solve_by_householder(problem, double_double)
    if m < n:
        best = solve_by_column_pivoting(problem, best) or best
    scales = find_stiff_scales(A, best.solution.column_norms) if best.needs_stiffness_test(max_rank) else None
    is_inaccurate = best.error > (_MAX_CHEAP_ERROR if is_cheap else MAX_UNREFINED_ERROR) or scales is not None
    if is_inaccurate and refine is None and not double_double and best.solution.rank == max_rank:
        return solve(problem, refine=True)
    if scales is not None:
        best = solve_by_row_pivoting(problem, best, scales) or best
    if m < n or scales is not None or best.solution.cond > _MIN_CANCELLATION_COND:
        best = solve_by_truncation(problem, best) or best
    return best.to_result(b.ndim)


def _solve_stack(problem: LinearProblem, refine: bool | None) -> Result:
    def solve_one(A: Array, b: Array) -> Result:
        problem.require_finite()
        return solve(problem.with_data(A, b), refine)

    _, m, n = problem.A.shape
    if m * n * min(m, n) < _MAX_STACKED_WORK and refine is not False:
        return solve_small_stack(problem.A, problem.b, solve_one)
    return solve_separately(problem, lambda item: solve_one(item.A, item.b))
