"""Block principal pivoting on the normal equations, refined to the backward error of QR.

Solve for an estimate of the free set, and then exchange every infeasible variable at once: a free one that violates a
bound becomes active, and an active one with a dual violation becomes free. This is Newton's method for the optimality
conditions, and usually needs a few iterations at any size. It can cycle, so it stops when the count of infeasible
variables no longer decreases. Júdice and Pires (1994) continue from there one variable at a time.

Pivoting proposes steps, and `optimality` tests the point on A itself. Where pivoting cycles, Lawson and Hanson's
iteration continues with the same AᵀA; where AᵀA has too few digits, it finishes with orthogonal transformations.
A wide matrix has few free variables, so AᵀA is formed only for a working set of its columns.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kit import LinearProblem, Result, Solver, Status
from leastwise.linalg import Array
from leastwise_plugins.bounded.batch import solve_batch
from leastwise_plugins.bounded.lawson_hanson import (
    CAPABILITIES,
    MAX_GRAM_PASSES,
    run_lawson_hanson,
    solve_by_qr,
    solve_members,
)
from leastwise_plugins.bounded.normal_equations import NormalEquations
from leastwise_plugins.bounded.optimality import (
    MAX_NORM,
    MAX_REFINEMENTS,
    MIN_NORM,
    apply_step,
    check_backward_error,
    compute_dual_violations,
)
from leastwise_plugins.bounded.products import multiply_vector
from leastwise_plugins.bounded.result import QR_ROUTE, BoundedResult, parse_max_iter
from leastwise_plugins.bounded.scaling import solve_rescaled

_NAME = "block-pivoting"
_MAX_STALL_COUNT = 3  # Empirical: more iterations without progress are seldom followed by convergence.
_EXTRA_GRAM_ITERATIONS = 100  # Beyond MAX_GRAM_PASSES, since at small n they cost less than the fallback to QR.
_WIDE_RATIO = 1.5  # Above this n/m, the Gram matrices of a few working sets cost less than that of A.
_MIN_NEW_COLUMNS = 100  # Each working set costs a product with all of A, so small ones do not pay.
_MAX_WORKING_FRACTION = 0.25  # If more of the columns are to be added, take all of them.
_MIN_REDUCTION = 1e-9  # A smaller relative decrease of ‖r‖ may be rounding error, and so is not progress.
_MAX_START_GROWTH = 10  # A start this much larger than the data leaves a digit more rounding error in the solution.

SubproblemSolver = Callable[[Array, Array], tuple[Array, Array] | None]
"""Given the mask `free` and x, returns the minimiser over x[free] and its duals; None if that is singular."""


class PivotingResult(NamedTuple):
    """The last iterate, which is feasible even if it is not the solution."""

    x: Array
    free: Array
    nit: int
    solved: bool


def exchange_blocks(
    solve_subproblem: SubproblemSolver, x: Array, free: Array, lower: Array, upper: Array, atol: Array, max_iter: int
) -> PivotingResult:
    """Pivot from a feasible x and an estimate of the free set. A dual no greater than its `atol` counts as zero."""
    min_count, stall_count, nit = len(x) + 1, 0, 0
    while stall_count < _MAX_STALL_COUNT and nit < max_iter and (solution := solve_subproblem(free, x)) is not None:
        nit += 1
        z, dual = solution
        x = np.minimum(np.maximum(z, lower), upper)
        infeasible = np.where(free, x != z, compute_dual_violations(dual, x, lower, upper) > atol)
        count = int(np.count_nonzero(infeasible))
        if count == 0:
            return PivotingResult(x, free, nit, True)
        min_count, stall_count = (count, 0) if count < min_count else (min_count, stall_count + 1)
        free = free ^ infeasible
    return PivotingResult(x, free, nit, False)


def _compute_step(
    equations: NormalEquations, w: Array, lower: Array, upper: Array, free: Array, tolerance: float, max_iter: int
) -> PivotingResult:
    """Minimise ½ sᵀGs − wᵀs with lower ≤ s ≤ upper, by block pivoting or else by Lawson and Hanson's method."""
    n, G, norms, solve_subproblem = len(w), equations.G, equations.norms, partial(equations.solve_subproblem, w)
    pivoted = exchange_blocks(solve_subproblem, np.zeros(n), free, lower, upper, tolerance * norms, max_iter)
    if pivoted.solved:
        return pivoted
    s, order, free, W, z = (
        np.zeros(n),
        np.arange(n),
        free.copy(),
        np.empty((equations.max_rank, n + 1)),
        np.empty(n + 1),
    )
    limit = min(max_iter - pivoted.nit, MAX_GRAM_PASSES * n + _EXTRA_GRAM_ITERATIONS)
    p, nit = run_lawson_hanson(W, G, w.copy(), norms, lower, upper, s, order, 0, free, tolerance, limit, z)
    free[order[:p]] = True
    return PivotingResult(s, free, pivoted.nit + min(nit, limit), nit <= limit)


@np.errstate(all="ignore")
def _solve_single(problem: LinearProblem, max_iter: int, scaled: bool = False) -> Result:
    from scipy.linalg.blas import dnrm2

    assert problem.bounds is not None
    A, b, (lower, upper) = problem.A, problem.b, problem.bounds
    A, (m, n) = A if A.flags.forc else np.ascontiguousarray(A), A.shape
    x = np.clip(0.0, lower, upper)
    r = b - multiply_vector(A, x) if x.any() else b.copy()
    if wide := n > _WIDE_RATIO * m:
        G, columns, norms = None, np.arange(0), np.sqrt(np.einsum("ij,ij->j", A, A))
    else:
        equations = NormalEquations(A)
        G, columns, norms = equations.G, np.arange(n), equations.norms
    data_norm = dnrm2(b) + dnrm2(norms * x)
    if not scaled and not _is_in_range(A, norms, data_norm, x):
        return solve_rescaled(lambda problem: _solve_single(problem, max_iter, True), problem)

    free = (lower < x) & (x < upper) & (norms > 0) & (not wide)
    nit, step_count, previous_r_norm, refined = 0, 0, np.inf, not x.any()
    while True:
        w, r_norm = multiply_vector(A.T, r), dnrm2(r)
        solved, tolerance = check_backward_error(w, x, lower, upper, norms, m, data_norm, r_norm, step_count)
        if (solved and refined) or nit >= max_iter:
            status = Status.CONVERGED if solved and refined else Status.BUDGET_EXHAUSTED
            return BoundedResult(x, 0.5 * r_norm**2, -r, status, route=_NAME, nit=nit, dual=w, _gram=G)
        if wide:
            violations = compute_dual_violations(w, x, lower, upper) / np.where(norms > 0, norms, 1.0)
            if len(columns) == 0 or np.delete(violations, columns).max(initial=0.0) > tolerance:
                columns = _select_working_set(violations, free)
                equations = NormalEquations(A.take(columns, 1) if A.flags.c_contiguous else A[:, columns])
                if r_norm < (1 - _MIN_REDUCTION) * previous_r_norm:  # Progress restarts the count of refinements.
                    step_count, previous_r_norm = 0, r_norm
        if step_count == MAX_REFINEMENTS:
            break
        low, high, step = (lower - x)[columns], (upper - x)[columns], np.zeros(n)
        pivoted = _compute_step(equations, w[columns], low, high, free[columns], tolerance, max_iter - nit)
        step[columns], free[columns], nit, step_count = pivoted.x, pivoted.free, nit + pivoted.nit, step_count + 1
        refined = apply_step(x, step, lower, upper, norms)
        if not pivoted.solved and nit < max_iter:
            break
        r = r - multiply_vector(A, step) if refined else b - multiply_vector(A, x)

    for start in (x, None) if dnrm2(norms * x) < _MAX_START_GROWTH * data_norm else (None,):
        result = solve_by_qr(problem, max_iter - nit, start)
        nit += result.nit
        if result.status != Status.STALLED:
            break
    return result.replace(nit=nit, route=f"{_NAME}, then {QR_ROUTE}")


def _is_in_range(A: Array, norms: Array, data_norm: float, x: Array) -> bool:
    """Whether `data_norm` and each of `norms` is in (MIN_NORM, MAX_NORM), or is zero without underflow."""
    in_range = (norms > MIN_NORM) & (norms < MAX_NORM)
    data_in_range = MIN_NORM < data_norm < MAX_NORM or (data_norm == 0 and not x.any())
    return data_in_range and bool(in_range.all() or not A[:, ~in_range].any())


def _select_working_set(violations: Array, free: Array) -> Array:
    """The indices of the free columns, and of as many more with large dual violations."""
    count = max(_MIN_NEW_COLUMNS, int(np.count_nonzero(free)))
    if count > _MAX_WORKING_FRACTION * len(free):
        return np.arange(len(free))
    violations = np.where(free, -np.inf, violations)
    # Adjacent columns are often nearly dependent, so take the best of each group of consecutive candidates.
    group_size = max(1, int(np.count_nonzero(violations > 0)) // count)
    groups = np.sort(np.argpartition(violations, -group_size * count)[-group_size * count :]).reshape(count, group_size)
    return np.union1d(np.flatnonzero(free), groups[np.arange(count), violations[groups].argmax(axis=1)])


def solve(problem: LinearProblem, *, max_iter: int | None = None) -> Result:
    limit = parse_max_iter(max_iter, problem.A.shape[-1])
    if problem.b.ndim == 1:
        return _solve_single(problem, limit)
    return solve_batch(problem, limit, solve_members, solve_by_qr, pivoting=True)


BLOCK_PIVOTING = Solver(
    _NAME,
    solve,
    kinds=("nonnegative", "bounded"),
    takes=CAPABILITIES,
    summary="Exchanges many variables at once on AᵀA, refines on A, and falls back on Lawson-Hanson.",
    source="Júdice and Pires (1994); Portugal, Júdice and Vicente (1994)",
)
