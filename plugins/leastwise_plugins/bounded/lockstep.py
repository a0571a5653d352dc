"""Block pivoting for many right-hand sides of one small triangular R, with each in its own SIMD lane.

A 10 × 10 solve is too short to fill the SIMD registers, and its branches cannot be predicted. So all right-hand sides
take the same steps together, and each innermost loop runs across them. An active variable stays in the normal
equations, with an infinite pivot. The exchange rule is that of `block_pivoting`, and the convergence test that of
`optimality`, with scaled 1-norms for 2-norms. At 50 × 10, a batch takes half the time of Lawson and Hanson's method.
"""

import math

import numpy as np

from leastwise.kit import kernel, lean
from leastwise.linalg import EPS, Array, Bounds, allocate_aligned, unsigned_range
from leastwise_plugins.bounded.optimality import MAX_NORM, MIN_NORM, compute_dual_violation, compute_term_norm

LANE_COUNT = 64  # Enough to amortise the loop overhead, and few enough for the factors to stay in cache.
_MAX_COLUMNS = 32  # Above this, refactorising in n³/6 operations costs more than Lawson and Hanson's updates.
_MAX_CONDITION = 1e4  # Below this, κ²ε is so small that one step of refinement suffices.
_MAX_ITERATIONS = 12  # All lanes wait for the slowest, so one that may be cycling is left unsolved.
_TOLERANCE = 4 * EPS  # The backward error that `optimality` allows for few rows.
_MAX_FINAL_STEP = 1e-3  # Relative to the data. After a longer step, x needs another refinement.
_Arrays = tuple[Array, ...]


def can_use_lockstep(R: Array) -> bool:
    """Whether R is triangular, small, well-conditioned and in range."""
    if not len(R) == R.shape[1] <= _MAX_COLUMNS or np.tril(R, -1).any():
        return False
    column_max = abs(R).max(axis=0)
    in_range = MIN_NORM < column_max.min() <= column_max.max() < MAX_NORM
    return bool(in_range and np.linalg.cond(R / column_max) < _MAX_CONDITION)


def pivot_in_lockstep(R: Array, C: Array, lower: Array, upper: Array, max_iter: int) -> tuple[Array, Array, Array]:
    """Solve for each column of C. Returns x, the duals, and the iterations of each: −1 if it is not solved."""
    n, k = C.shape
    outputs = np.empty((n, k)), np.empty((n, k)), np.full(k, -1)
    scratch = tuple(allocate_aligned(*shape, LANE_COUNT) for shape in [(7, n), (n + 1, n), (n + 1,), (5,)])
    _pivot_lanes(R, R.T @ R, C, (lower, upper), min(max_iter, _MAX_ITERATIONS), outputs, scratch)
    return outputs


@lean
def _pivot_lanes(
    R: Array, G: Array, C: Array, bounds: Bounds, max_iter: int, outputs: _Arrays, scratch: _Arrays
) -> None:
    (lower, upper), (X, duals, nits), (vectors, U, column, sums) = bounds, outputs, scratch
    (n, k), lane_count = C.shape, U.shape[2]
    c, x, r, w, s, free, D_inverse = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4], vectors[5], vectors[6]
    solved = sums[4]
    for first in range(0, k, lane_count):
        for j in range(n):
            for t in range(lane_count):
                c[j, t] = C[j, min(first + t, k - 1)]
                x[j, t], free[j, t] = min(max(0.0, lower[j]), upper[j]), lower[j] < upper[j]
        unsolved_count = used_count = min(lane_count, k - first)
        for nit in range(1, max_iter + 1):
            _compute_residuals(R, c, x, r, w)
            _solve_subproblems(G, free, w, U, D_inverse, column, s)
            _compute_residuals(R, r, s, r, w)
            _exchange_variables(G, c, r, w, s, lower, upper, x, free, sums)
            for t in range(used_count):
                if solved[t] and nits[first + t] < 0:
                    nits[first + t], unsolved_count = nit, unsolved_count - 1
                    for j in range(n):
                        X[j, first + t], duals[j, first + t] = x[j, t], w[j, t]
            if unsolved_count == 0:
                break


@kernel(reorder=True)
def _compute_residuals(R: Array, c: Array, x: Array, r: Array, w: Array) -> None:
    """r = c − Rx and w = Rᵀr."""
    n, lane_count = x.shape
    for i in range(n):
        for t in range(lane_count):
            r[i, t], w[i, t] = c[i, t], 0.0
    for i in range(n):
        for j in unsigned_range(i, n):
            entry = R[i, j]
            for t in range(lane_count):
                r[i, t] -= entry * x[j, t]
        for j in unsigned_range(i, n):
            entry = R[i, j]
            for t in range(lane_count):
                w[j, t] += entry * r[i, t]


@kernel(reorder=True)
def _solve_subproblems(G: Array, free: Array, w: Array, U: Array, D_inverse: Array, column: Array, s: Array) -> None:
    """Solve Gs = w for the free variables, as G = UD⁻¹Uᵀ with w as row n. D⁻¹ is 0 for an active variable."""
    n, lane_count = w.shape
    for j in range(n):
        # Column j is gathered in an array of its own, since a loop that reads and writes U would not be vectorised.
        for i in unsigned_range(j, n):
            entry = G[i, j]
            for t in range(lane_count):
                column[i, t] = entry
        for t in range(lane_count):
            column[n, t] = w[j, t]
        for q in range(j):
            for t in range(lane_count):
                s[q, t] = U[j, q, t] * D_inverse[q, t]
            for i in unsigned_range(j, n + 1):
                for t in range(lane_count):
                    column[i, t] -= U[i, q, t] * s[q, t]
        for i in unsigned_range(j, n + 1):
            for t in range(lane_count):
                U[i, j, t] = column[i, t]
        for t in range(lane_count):
            D_inverse[j, t] = free[j, t] / column[j, t]
    for j in range(n - 1, -1, -1):
        for t in range(lane_count):
            column[j, t] = U[n, j, t]
        for i in unsigned_range(j + 1, n):
            for t in range(lane_count):
                column[j, t] -= U[i, j, t] * s[i, t]
        for t in range(lane_count):
            s[j, t] = column[j, t] * D_inverse[j, t]


@lean
def _exchange_variables(
    G: Array, c: Array, r: Array, w: Array, s: Array, lower: Array, upper: Array, x: Array, free: Array, sums: Array
) -> None:
    """Take the step s as far as the bounds allow, and exchange variables. Sets sums[4] in each lane that is solved."""
    n, lane_count = x.shape
    size, r_norm, step_norm, max_violation, solved = sums[0], sums[1], sums[2], sums[3], sums[4]
    for t in range(lane_count):
        size[t] = r_norm[t] = step_norm[t] = max_violation[t] = 0.0
        solved[t] = 1.0
    for j in range(n):
        norm, weight = math.sqrt(G[j, j]), 1 / math.sqrt(n)
        for t in range(lane_count):
            size[t] += weight * (abs(c[j, t]) + compute_term_norm(norm, x[j, t] + s[j, t]))
            step_norm[t] += weight * norm * abs(s[j, t])
        for t in range(lane_count):
            r_norm[t] += weight * abs(r[j, t])
    for j in range(n):
        reciprocal, low, high = 1 / math.sqrt(G[j, j]), lower[j], upper[j]
        for t in range(lane_count):
            z = x[j, t] + s[j, t]
            x[j, t] = min(max(z, low), high)
            solved[t] *= x[j, t] == z
            s[j, t] = x[j, t] == z  # Reuse s as the mask of the variables that stayed within their bounds.
        for t in range(lane_count):
            violation = compute_dual_violation(w[j, t], x[j, t], low, high) * reciprocal
            max_violation[t] = max(max_violation[t], violation)
            free[j, t] = s[j, t] * max(free[j, t], 1.0 * (violation > _TOLERANCE * size[t]))
    for t in range(lane_count):
        optimal = (r_norm[t] <= _TOLERANCE * size[t]) | (max_violation[t] <= _TOLERANCE * r_norm[t])
        in_range = (size[t] == 0.0) | ((size[t] > MIN_NORM) & (size[t] < MAX_NORM))
        solved[t] *= optimal & in_range & (step_norm[t] <= _MAX_FINAL_STEP * size[t])
