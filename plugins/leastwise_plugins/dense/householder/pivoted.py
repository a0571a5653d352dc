"""Householder QR with pivoting, for rank-deficient and stiff problems.

Without pivoting the backward error is proportional to each column's largest entry, and can exceed a small row. With
Powell and Reid's row and column pivoting (1969) it is proportional to each row's own size (Cox and Higham 1998).
"""

import numpy as np

from leastwise import linalg
from leastwise.kit import Reduction, kernel
from leastwise.linalg import Array, eliminate_column, norm, swap_pivots, unsigned_range
from leastwise_plugins.dense.householder import reduce_by_householder

_NOISE_MARGIN = 4  # Times the rank tolerance: a row that cancels to below this is dependent.


def solve_stiff(A: Array, b: Array, scales: Array, rank: int) -> linalg.Solution:
    """The minimum-norm solution of a problem of known rank. Rows are compared with the columns divided by `scales`.

    Rows are added in bands of similar size, largest first, so that large dependent rows cancel, and their residual is
    discarded, before they are combined with a small row.
    """
    m, n = A.shape
    sizes, B = abs(A / scales).max(axis=1), b.reshape(m, -1)
    bands = (np.frexp(sizes.max())[1] - np.frexp(sizes)[1]) // linalg.BITS_PER_BAND
    W, order, noise = np.empty((n + B.shape[1], 0)), np.arange(n), np.empty(0)
    for band in np.unique(bands[sizes > 0]):
        rows = np.flatnonzero((bands == band) & (sizes > 0))
        W = np.ascontiguousarray(np.hstack([W, np.vstack([(A[rows] / scales).T[order], B[rows].T])]))
        noise = np.concatenate([noise, _NOISE_MARGIN * linalg.compute_rank_tolerance(m, n) * sizes[rows]])
        row_count = _factor_fully_pivoted(W, order, noise, min(rank, len(noise)))
        W, noise = W[:, :row_count], noise[:row_count]
    # These equations are consistent, so scaling them does not change the solution.
    W = W / W.diagonal()
    return linalg.solve_reduced(Reduction(W[:n].T * scales[order], W[n:].T, permutation=order), m)


@kernel
def _factor_fully_pivoted(W: Array, order: Array, noise: Array, max_rank: int) -> int:
    """Triangularise the first len(order) columns and return the rank. `noise` is each row's rounding error."""
    n, m = len(order), W.shape[1]
    row_max, unused = np.empty(m), np.empty(len(W))
    for k in range(max_rank):
        for i in unsigned_range(k, m):
            row_max[i] = 0.0
        for j in range(k, n):
            for i in unsigned_range(k, m):
                row_max[i] = max(row_max[i], abs(W[j, i]))
        pivot, max_norm = -1, 0.0
        for j in range(k, n):
            # Zero the rows that are all rounding error: that of a large row could exceed the small rows.
            for i in unsigned_range(k, m):
                W[j, i] = W[j, i] if row_max[i] > noise[i] else 0.0
            trailing_norm = norm(W[j, k:])
            if trailing_norm > max_norm:
                pivot, max_norm = j, trailing_norm
        if pivot < 0:
            return k
        row = swap_pivots(W, order, k, pivot)
        noise[k], noise[row] = noise[row], noise[k]
        for i in range(k + 1, m):
            noise[i] = max(noise[i], noise[k] * abs(W[k, i] / W[k, k]))
        eliminate_column(W, k, unused)
    return max_rank


def reduce_for_pivoting(A: Array, b: Array) -> Reduction:
    """The input to column-pivoted QR: the triangle of a tall A, or a wide A as it is."""
    return Reduction(A, b) if len(A) < A.shape[1] else reduce_by_householder(A, b)
