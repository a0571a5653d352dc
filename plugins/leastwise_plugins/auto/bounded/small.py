"""A small, tall problem in one compiled call: Lawson and Hanson's iteration on AᵀA, refined on A.

AᵀA is cheaper than a QR factorisation, and `optimality` tests whether x is as accurate. `block_pivoting` has the same
refinement loop in Python, which is about 20 times slower at 30 × 8.
"""

import math

import numpy as np

from leastwise.kit import LinearProblem, Result, Status, kernel
from leastwise.linalg import Array, dot
from leastwise_plugins.auto.bounded.stiff import STIFF_RATIO, has_stiff_rows, has_zero_row
from leastwise_plugins.bounded.lawson_hanson import MAX_GRAM_PASSES, run_lawson_hanson
from leastwise_plugins.bounded.optimality import (
    MAX_NORM,
    MAX_REFINEMENTS,
    MIN_NORM,
    apply_step,
    check_backward_error,
    compute_scaled_norm,
)
from leastwise_plugins.bounded.result import BoundedResult
from leastwise_plugins.bounded.tableau import ZERO, replace_rhs

_ROUTE = "lawson-hanson on the normal equations"
_CONVERGED = Status.CONVERGED  # A global is faster to look up than an enum member.


def solve_small(problem: LinearProblem, max_iter: int) -> Result | None:
    """The solution, or None if the normal equations cannot be shown to give it."""
    assert problem.bounds is not None
    lower, upper = problem.bounds
    A, residual, x, dual = problem.A.copy(), problem.b.copy(), np.empty(len(lower)), np.empty(len(lower))
    nit, cost = _solve_compiled(A, residual, lower, upper, max_iter, x, dual)
    if nit < 0:
        return None
    return BoundedResult(x, cost, residual, _CONVERGED, method="auto", route=_ROUTE, nit=nit, dual=dual, _tableau=A)


@kernel
def _solve_compiled(
    A: Array, r: Array, lower: Array, upper: Array, max_iter: int, x: Array, dual: Array
) -> tuple[int, float]:
    """Overwrite b, given in r, with Ax − b. Returns nit, which is −1 on failure, and the cost."""
    m, n = A.shape
    G, order, n_buffers, m_buffers = np.dot(A.T, A), np.empty(n, np.intp), np.empty((n + 6, n + 1)), np.empty((2, m))
    norms, w, step, low, high = n_buffers[0, :n], n_buffers[1, :n], n_buffers[2, :n], n_buffers[3, :n], n_buffers[4, :n]
    z, W, b, product = n_buffers[5], n_buffers[6:], m_buffers[0], m_buffers[1]
    initial_free, applicable = np.empty(n, np.bool_), True
    for j in range(n):
        order[j], norms[j], x[j] = j, math.sqrt(G[j, j]), min(max(0.0, lower[j]), upper[j])
        initial_free[j] = lower[j] < 0.0 < upper[j]
        applicable &= MIN_NORM < norms[j] < MAX_NORM
    applicable &= not (has_stiff_rows(A, STIFF_RATIO) or has_zero_row(A))
    start_norm = compute_scaled_norm(x, norms)
    data_norm = math.sqrt(dot(r, r)) + start_norm
    applicable &= MIN_NORM < data_norm < MAX_NORM
    for i in range(m):
        b[i], product[i] = r[i], 0.0

    p, nit, refined = ZERO, 0, False
    for steps in range(MAX_REFINEMENTS + 1 if applicable else 0):
        if start_norm or steps:
            np.dot(A, step if refined else x, product)
        for i in range(m):
            r[i] = (r[i] if refined else b[i]) - product[i]
        np.dot(r, A, dual)
        squares = dot(r, r)
        solved, tolerance = check_backward_error(dual, x, lower, upper, norms, m, data_norm, math.sqrt(squares), steps)
        if solved and refined:
            for i in range(m):
                r[i] = -r[i]
            return nit, 0.5 * squares

        for j in range(n):
            w[j], step[j], low[j], high[j] = dual[order[j]], 0.0, lower[j] - x[j], upper[j] - x[j]
        replace_rhs(W, p, w)
        limit = min(max_iter - nit, MAX_GRAM_PASSES * n)
        p, step_nit = run_lawson_hanson(W, G, w, norms, low, high, step, order, p, initial_free, tolerance, limit, z)
        if step_nit > limit:
            break
        nit, refined = nit + step_nit, apply_step(x, step, lower, upper, norms)
    return -1, 0.0
