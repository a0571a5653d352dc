"""Householder reflections, Givens rotations and pivoted QR. The rows of an array W are the columns of a matrix."""

import math

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import kernel, noinline_kernel
from leastwise.linalg.unrolled import compute_hypotenuse
from leastwise.linalg.vectors import RESCALE_FACTOR, dot, norm, unsigned_range

_MIN_REFLECTOR_NORM = 1e-280  # Smaller vectors are rescaled: subnormal entries have too few digits for an orthogonal H.


@kernel
def compute_reflector(head: float, tail: Array) -> tuple[float, float]:
    """(β, τ) of the H = I − τuuᵀ that maps (head, tail) to (β, 0). Overwrites `tail` with u[1:]; u₀ = 1."""
    scale, tail_norm = 1.0, norm(tail)
    if tail_norm == 0.0:
        return head, 0.0
    if tail_norm < _MIN_REFLECTOR_NORM and abs(head) < _MIN_REFLECTOR_NORM:
        scale = RESCALE_FACTOR
        for i in range(len(tail)):
            tail[i] *= scale
        head, tail_norm = head * scale, norm(tail)
    beta = -math.copysign(math.hypot(head, tail_norm), head)
    factor = 1.0 / (head - beta)
    for i in range(len(tail)):
        tail[i] *= factor
    return beta / scale, (beta - head) / beta


@kernel
def make_reflector(v: Array) -> float:
    """Find the H = I − τuuᵀ, u₀ = 1, that maps v to βe₀. Returns τ, and leaves β in v[0] and the rest of u after it."""
    v[0], tau = compute_reflector(v[0], v[1:])
    return tau


@kernel(reorder=True)
def apply_reflector(u: Array, tau: float, v: Array) -> None:
    """Overwrite v with Hv, for the H that `make_reflector` left in u."""
    u_tail, v_tail = u[1:], v[1:]
    weight = tau * (v[0] + dot(u_tail, v_tail))
    v[0] -= weight
    for i in range(len(u_tail)):
        v_tail[i] -= weight * u_tail[i]


@noinline_kernel
def update_qr_row(R: Array, c: Array, a: Array, beta: float) -> None:
    """Add the equation aᵀx ≈ β to the triangular problem Rx ≈ c by Givens rotations. Overwrites R, c and a."""
    n = len(c)
    for k in range(n):
        if a[k] == 0.0:
            continue
        h = compute_hypotenuse(R[k, k], a[k])
        cos, sin = R[k, k] / h, a[k] / h
        upper, lower = R[k, k:], a[k:]
        for j in range(n - k):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]
        c[k], beta = cos * c[k] + sin * beta, cos * beta - sin * c[k]


@kernel
def swap_pivots(W: Array, order: Array, k: int, pivot: int) -> int:
    """Swap column `pivot` with column k, then the row of its largest entry with row k. Returns that row's index."""
    order[k], order[pivot] = order[pivot], order[k]
    for i in range(W.shape[1]):
        W[k, i], W[pivot, i] = W[pivot, i], W[k, i]
    row = k
    for i in range(k, W.shape[1]):
        if abs(W[k, i]) > abs(W[k, row]):
            row = i
    for j in range(k, len(W)):
        W[j, k], W[j, row] = W[j, row], W[j, k]
    return row


@kernel(reorder=True)
def eliminate_column(W: Array, k: int, trailing_norms: Array) -> None:
    """Step k of Householder QR. Records the norm of each later column below row k, while it is in the cache."""
    m = W.shape[1]
    tau = make_reflector(W[k, k:])
    for j in range(k + 1, len(W)):
        weight, sum_of_squares = W[j, k], 0.0
        for i in unsigned_range(k + 1, m):
            weight += W[k, i] * W[j, i]
        weight *= tau
        W[j, k] -= weight
        for i in unsigned_range(k + 1, m):
            W[j, i] -= weight * W[k, i]
            sum_of_squares += W[j, i] * W[j, i]
        trailing_norms[j] = math.sqrt(sum_of_squares)
    for i in unsigned_range(k + 1, m):
        W[k, i] = 0.0


@kernel
def factor_pivoted_qr(W: Array, order: Array, priority: Array, tolerance: float, max_rank: int) -> int:
    """Triangularise the first len(order) columns, of unit norm, apply Qᵀ to the others, and return the rank.

    The pivot is the column whose trailing norm times its `priority` is largest.
    """
    n, trailing_norms = len(order), np.empty(len(W))
    error_growth = np.zeros(n)  # A column inherits the rounding error of each pivot subtracted from it.
    for j in range(n):
        trailing_norms[j] = norm(W[j])
    for k in range(max_rank):
        pivot, best_score = -1, -1.0
        for j in range(k, n):
            if trailing_norms[j] <= tolerance + 2 * EPS * error_growth[order[j]]:
                for i in unsigned_range(k, W.shape[1]):
                    W[j, i] = 0.0
            elif trailing_norms[j] * priority[order[j]] > best_score:
                pivot, best_score = j, trailing_norms[j] * priority[order[j]]
        if pivot < 0:
            return k
        swap_pivots(W, order, k, pivot)  # Row pivoting keeps the rounding error of b in a zero row of A out of x.
        eliminate_column(W, k, trailing_norms)
        for j in range(k + 1, n):
            error_growth[order[j]] += abs(W[j, k] / W[k, k])
    return max_rank
