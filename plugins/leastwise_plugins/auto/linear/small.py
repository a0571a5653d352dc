"""A small problem or a stack of them, solved in one kernel.

This compiles the QR route with the loop of `refine_solution`, from the same kernels. Called from Python, as `qr` does,
they take 22 times as long at 20 × 3, and 12 times at 100 × 10.
"""

import math
from collections.abc import Callable

import numpy as np

from leastwise.kit import Result, Status, kernel
from leastwise.linalg import (
    CACHED_ENTRIES,
    MAX_REFINEMENT_STEPS,
    MAX_SAFE_NORM,
    Array,
    add_gradient,
    add_product,
    apply_refinement_step,
    back_substitute,
    compute_rank_tolerance,
    dot,
    estimate_condition,
    factor_pivoted_qr,
    has_wide_range,
    map_in_threads,
    norm,
    normalize_columns,
    slice_rows,
)
from leastwise_plugins.dense.householder import eliminate_tile_column

_ROUTE = "householder, refined in doubled precision"
_MAX_COND = 1e10  # Above this, A may be rank-deficient or stiff, which the general route checks.
_MAX_BASIC_COND = 1e6  # Of the basic columns. Above this the rank is not well determined.
_MAX_SIZE_RATIO = 1e4  # Of the mean row or column size to the smallest. Above this, scaling may affect the rank.
_CONTRACTION = 1e-15  # Times nκ, a bound on the factor by which a refinement step reduces the error.
_MAX_WIDE_RESIDUAL = 1e-9  # Relative to ‖b‖. A wide A of full rank leaves more only through cancellation in Ax.


@kernel
def _solve_full_rank(T: Array, wide: bool, b: Array, x: Array) -> tuple[float, float, int]:
    """Fill x, overwrite b with Ax − b, and return κ, the total cost and the steps of refinement.

    The rows of T are the columns of A, or its rows if it is wide. Several right-hand sides are concatenated in b and x.
    κ is zero if the problem needs the general route.
    """
    n, m = T.shape
    rows, columns = (n, m) if wide else (m, n)
    rhs_count = len(b) // rows
    B, X = b.reshape(rhs_count, rows), x.reshape(rhs_count, columns)
    p = n if wide else n + rhs_count
    W, S, norms = np.empty((p, m)), np.zeros((n, p)), np.empty(n)
    for j in range(p):
        source = T[j] if j < n else B[j - n]
        for i in range(m):
            W[j, i] = source[i]
    for j in range(n):
        eliminate_tile_column(S, W, j, p)
    normalize_columns(S, norms)
    cond = estimate_condition(S)
    is_safe = cond < _MAX_COND
    for j in range(n + rhs_count):
        column_norm = norms[j] if j < n else norm(B[j - n])
        is_safe &= 1 / MAX_SAFE_NORM < column_norm < MAX_SAFE_NORM or column_norm == 0.0
    if not is_safe:
        return 0.0, 0.0, 0

    step, y, g_low, step_norm = np.empty((1, n)), np.empty((1, n)), np.empty(n), np.empty(1)
    r_low, step_count = W[0], 0
    for k in range(rhs_count):
        r = X[k] if wide else B[k]
        for j in range(n):
            step[0, j] = 0.0 if wide else S[j, n + k]
        back_substitute(S, step)
        for j in range(n):
            y[0, j] = step[0, j] = step[0, j] / norms[j]
        for i in range(m):
            r[i], r_low[i] = 0.0 if wide else -r[i], 0.0
        step_norm[0], converged = math.inf, False
        for iteration in range(MAX_REFINEMENT_STEPS):
            add_product(T, step[0], r, r_low)
            step_count = max(step_count, iteration)
            if converged and not wide:
                break
            for j in range(n):
                step[0, j], g_low[j] = -B[k, j] if wide else 0.0, 0.0
            for i in range(m if converged else 0):  # For a wide A, r is x, and this gradient is its residual.
                r_low[i] = 0.0
            add_gradient(T, r, r_low, step[0], g_low)
            if converged:
                break
            converged = apply_refinement_step(S, norms, _CONTRACTION * n * cond * cond, step, y, step_norm)
        if wide and not norm(step[0]) <= _MAX_WIDE_RESIDUAL * norm(B[k]):
            return 0.0, 0.0, 0
        output, values = (B[k], step[0]) if wide else (X[k], y[0])
        for j in range(n):
            output[j] = values[j]
    return cond, 0.5 * dot(b, b), step_count


@kernel
def _solve_rank_deficient(T: Array, wide: bool, b: Array, x: Array, tolerance: float) -> tuple[int, float, float]:
    """As `_solve_full_rank`, for a well-scaled A of low rank. Returns the rank (zero on failure), κ and the cost.

    Pivoted QR leaves as many equations as the rank, and x is their minimum-norm solution.
    """
    m, n = T.shape if wide else T.shape[::-1]
    rhs_count = len(b) // m
    B, X = b.reshape(rhs_count, m), x.reshape(rhs_count, n)
    W, norms, order, row_sums = np.empty((n + rhs_count, m)), np.empty(n), np.empty(n, np.intp), np.zeros(m)
    for j in range(n + rhs_count):
        for i in range(m):
            W[j, i] = B[j - n, i] if j >= n else T[i, j] if wide else T[j, i]
    for j in range(n):
        order[j], norms[j] = j, norm(W[j])
        inverse = 1 / norms[j] if norms[j] else 0.0
        for i in range(m):
            W[j, i] *= inverse
            row_sums[i] += abs(W[j, i])
    if not (_is_well_scaled(norms) and _is_well_scaled(row_sums)):
        return 0, 0.0, 0.0
    rank = factor_pivoted_qr(W, order, norms, tolerance, min(m, n))
    S, equations, c = np.empty((rank, rank)), np.empty((rank, n)), np.empty(rhs_count * rank)
    for i in range(rank):
        for j in range(n):
            equations[i, order[j]] = W[j, i] * norms[order[j]]
        for j in range(rank):
            S[i, j] = W[j, i]
        for k in range(rhs_count):
            c[k * rank + i] = W[n + k, i]
    cond = estimate_condition(S) if 0 < rank < min(m, n) else math.inf
    if not (cond < _MAX_BASIC_COND and dot(b, b) < MAX_SAFE_NORM and _solve_full_rank(equations, rank < n, c, x)[0]):
        return 0, 0.0, 0.0
    for k in range(rhs_count):
        r = B[k]
        for i in range(m):
            r[i] = dot(T[i], X[k]) - r[i] if wide else -r[i]
        for j in range(0 if wide else n):
            for i in range(m):
                r[i] += T[j, i] * X[k, j]
    return rank, cond, 0.5 * dot(b, b)


@kernel
def _is_well_scaled(sizes: Array) -> bool:
    mean = sizes.mean()
    max_ratio = _MAX_SIZE_RATIO * sizes.max() / mean
    return 1 / MAX_SAFE_NORM < mean < MAX_SAFE_NORM and not has_wide_range(sizes, max_ratio)


@kernel
def _solve_stack(T: Array, wide: bool, B: Array, X: Array, conds: Array, costs: Array) -> None:
    for k in range(len(T)):
        conds[k], costs[k], _ = _solve_full_rank(T[k], wide, B[k], X[k])


def solve_small(A: Array, b: Array) -> Result | None:
    """Householder QR and refinement; None if the rank is not well determined, or an entry is extreme or not finite."""
    m, n = A.shape
    wide = m < n
    T = A.copy() if wide else A.T.copy()
    rhs_count, route, rank = b.size // m, _ROUTE, m if wide else n
    x: Array = np.empty(rhs_count * n)
    residual: Array = b.flatten("F")
    cond, cost, nit = _solve_full_rank(T, wide, residual, x)
    if not cond:
        residual, route = b.flatten("F"), "householder, shortest solution"
        rank, cond, cost = _solve_rank_deficient(T, wide, residual, x, compute_rank_tolerance(m, n))
        if not rank:
            return None
    if b.ndim == 2:
        x, residual = x.reshape(rhs_count, n).T, residual.reshape(rhs_count, m).T
        cost = 0.5 * np.einsum("ik,ik->k", residual, residual)
    return Result(x, cost, residual, method="auto", backend="householder", route=route, rank=rank, cond=cond, nit=nit)


def solve_small_stack(A: Array, b: Array, fallback: Callable[[Array, Array], Result]) -> Result:
    """`solve_small` for each matrix of a stack, in threads, and `fallback` where `_solve_full_rank` fails."""
    stack_size, m, n = A.shape
    x, residual, conds, costs = np.empty((stack_size, n)), b.copy(), np.empty(stack_size), np.empty(stack_size)
    ranks, statuses = np.full(stack_size, min(m, n)), np.full(stack_size, Status.CONVERGED)

    def solve_part(part: slice) -> None:
        T = A[part] if m < n else A[part].swapaxes(1, 2)
        _solve_stack(T.copy(), m < n, residual[part], x[part], conds[part], costs[part])

    map_in_threads(solve_part, list(slice_rows(stack_size, max(1, 2 * CACHED_ENTRIES // (m * n + 32)))))
    worst = Result(x, costs, residual, method="auto", backend="householder", route=_ROUTE)
    for k in np.flatnonzero(conds == 0):
        result = fallback(A[k], b[k])
        x[k], costs[k], residual[k] = result.x, result.cost, result.residual
        ranks[k], conds[k], statuses[k] = result.rank, result.cond, result.status
        if result.status < worst.status:
            worst = worst.replace(status=result.status, message=result.message)
    return worst.replace(rank=ranks, cond=conds, statuses=statuses)
