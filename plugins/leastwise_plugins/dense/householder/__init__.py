"""Householder QR.

Reflections H = I − τuuᵀ turn [A b] into [R c; 0 e], and the result is exact for data within rounding of each column.
A tall matrix is read once, in tiles of rows that fit the cache, and never copied: each tile updates the triangle R.
If R is nearly singular, the solve factorises it again with column pivoting. `pivoted` has the variant for stiff rows.

A tile W holds p columns, each as a row of the array: n of A, then those of b. R is n × p. Each update finds an
orthogonal Q with Qᵀ[R; Wᵀ] = [R'; 0 E], and leaves R' in R and E, the part of b outside the range of A, in W.
"""

import math
from functools import partial

import numpy as np

from leastwise import linalg
from leastwise.kit import Backend, Reduction, kernel
from leastwise.linalg import Array, compute_reflector, dot, norm, slice_rows

_TILE_ROWS = 512  # Six columns of a tile fit the first-level cache.
_PART_ROWS = 2**14  # Per task: enough that merging the triangles costs little.
_MIN_THREADED_WORK = 5e7  # In multiplications. With fewer, dispatch to threads costs more than it saves.


def reduce_by_householder(A: Array, b: Array) -> Reduction:
    """Householder QR of [A b], safe at any scale and rank. R is min(m, n) × n, with no pivoting."""
    m, n = A.shape
    B = b[:, None] if b.ndim == 1 else b
    if m < n or A.dtype.kind == "c":
        triangle = np.asarray(np.linalg.qr(np.hstack([A, B]), mode="r"))
        R, rho = triangle[:n], np.hypot.reduce(abs(triangle[n:, n:]), axis=0, initial=0.0)
    else:
        R, rho = _update_qr(A, B) if m <= _TILE_ROWS else _reduce_in_parts(A, B)
    c = R[:, n] if b.ndim == 1 else R[:, n : n + B.shape[1]]
    return Reduction(R[:, :n].copy(), c.copy(), float(rho[0]) if b.ndim == 1 else rho, qr=partial(np.linalg.qr, A))


def _reduce_in_parts(A: Array, B: Array) -> tuple[Array, Array]:
    """TSQR: reduce parts of the rows, then their stacked triangles. It is parallel, and its error grows slowly in m."""
    (m, n), k = A.shape, B.shape[1]
    threaded = m * (n + 8) * (n + 2 * k + 8) > _MIN_THREADED_WORK
    if m < 5 * n or not (threaded or m > 2 * _PART_ROWS):  # With m < 5n, merging the triangles costs too much.
        return _update_qr(A, B)
    part_count = 2 * max(1, m // max(2 * _PART_ROWS, 100 * n))
    parts = list(slice_rows(m, -(-m // part_count)))

    def reduce_part(rows: slice) -> tuple[Array, Array]:
        return _update_qr(A[rows], B[rows])

    triangles, norms = zip(*(linalg.map_in_threads(reduce_part, parts) if threaded else map(reduce_part, parts)))
    R, stacked = triangles[0], np.concatenate(triangles[1:])
    R, rho = _update_qr(stacked[:, :n], stacked[:, n : n + k], R)
    return R, np.hypot.reduce([rho, *norms])


def _update_qr(A: Array, B: Array, R: Array | None = None) -> tuple[Array, Array]:
    """Update R, by default zero, with all rows of [A B]. Returns R and the norms of the columns of E."""
    (m, n), k = A.shape, B.shape[1]
    p = n + k + (n + k) % 2
    R, rho = np.zeros((n, p)) if R is None else R, np.zeros(k)
    if m <= _TILE_ROWS:
        tile = np.zeros((1, p, m))
        tile[0, :n], tile[0, n : n + k] = A.T, B.T
        _update_qr_tiles(R, tile, rho)
        return R, rho
    tile_count = m // _TILE_ROWS
    buffer_tiles = max(1, min(linalg.CACHED_ENTRIES // (p * _TILE_ROWS), tile_count // 8))
    buffer = linalg.allocate_aligned(buffer_tiles, p, _TILE_ROWS)
    for rows in slice_rows(tile_count * _TILE_ROWS, buffer_tiles * _TILE_ROWS):
        count = (rows.stop - rows.start) // _TILE_ROWS
        buffer[:count, :n] = A[rows].reshape(count, _TILE_ROWS, n).swapaxes(1, 2)
        buffer[:count, n : n + k] = B[rows].reshape(count, _TILE_ROWS, k).swapaxes(1, 2)
        _update_qr_tiles(R, buffer[:count], rho)
    if remainder := m % _TILE_ROWS:
        # Pad with zero rows, which do not change R, to fill the last vector register.
        tile = np.ndarray((1, p, remainder + -remainder % 32), buffer=buffer)
        tile[:] = 0.0
        tile[0, :n, :remainder], tile[0, n : n + k, :remainder] = A[-remainder:].T, B[-remainder:].T
        _update_qr_tiles(R, tile, rho)
    return R, rho


@kernel(reorder=True)
def eliminate_tile_column(R: Array, W: Array, k: int, stop: int) -> float:
    """Eliminate column k, apply its reflector to columns k + 1 to stop − 1, and return τ."""
    R[k, k], tau = compute_reflector(R[k, k], W[k])
    for j in range(k + 1, stop):
        weight = R[k, j]
        for i in range(W.shape[1]):
            weight += W[k, i] * W[j, i]
        weight *= tau
        R[k, j] -= weight
        for i in range(W.shape[1]):
            W[j, i] -= weight * W[k, i]
    return tau


@kernel(reorder=True)
def _eliminate_four_columns(R: Array, W: Array, k: int) -> None:
    """Apply reflectors k to k + 3 to two columns at a time, which makes the loop compute-bound. p is even."""
    t0, t1 = eliminate_tile_column(R, W, k, k + 4), eliminate_tile_column(R, W, k + 1, k + 4)
    t2, t3 = eliminate_tile_column(R, W, k + 2, k + 4), eliminate_tile_column(R, W, k + 3, k + 4)
    u0, u1, u2, u3 = W[k], W[k + 1], W[k + 2], W[k + 3]
    g10, g20, g21, g30, g31, g32 = dot(u1, u0), dot(u2, u0), dot(u2, u1), dot(u3, u0), dot(u3, u1), dot(u3, u2)
    for j in range(k + 4, len(W), 2):
        v, w = W[j], W[j + 1]
        v0 = v1 = v2 = v3 = w0 = w1 = w2 = w3 = 0.0
        for i in range(len(v)):
            v0, v1, v2, v3 = v0 + u0[i] * v[i], v1 + u1[i] * v[i], v2 + u2[i] * v[i], v3 + u3[i] * v[i]
            w0, w1, w2, w3 = w0 + u0[i] * w[i], w1 + u1[i] * w[i], w2 + u2[i] * w[i], w3 + u3[i] * w[i]
        # Correct each uᵀv for the earlier reflectors, which are not yet applied to v, by the products gᵢⱼ = uᵢᵀuⱼ.
        v0, w0 = t0 * (R[k, j] + v0), t0 * (R[k, j + 1] + w0)
        v1, w1 = t1 * (R[k + 1, j] + v1 - g10 * v0), t1 * (R[k + 1, j + 1] + w1 - g10 * w0)
        v2, w2 = t2 * (R[k + 2, j] + v2 - g20 * v0 - g21 * v1), t2 * (R[k + 2, j + 1] + w2 - g20 * w0 - g21 * w1)
        v3 = t3 * (R[k + 3, j] + v3 - g30 * v0 - g31 * v1 - g32 * v2)
        w3 = t3 * (R[k + 3, j + 1] + w3 - g30 * w0 - g31 * w1 - g32 * w2)
        for row, (left, right) in enumerate(((v0, w0), (v1, w1), (v2, w2), (v3, w3))):
            R[k + row, j] -= left
            R[k + row, j + 1] -= right
        for i in range(len(v)):
            a0, a1, a2, a3 = u0[i], u1[i], u2[i], u3[i]
            v[i] = v[i] - v0 * a0 - v1 * a1 - v2 * a2 - v3 * a3
            w[i] = w[i] - w0 * a0 - w1 * a1 - w2 * a2 - w3 * a3


@kernel
def _update_qr_tiles(R: Array, tiles: Array, rho: Array) -> None:
    """Update R with each tile, and accumulate the norms of the columns of E in rho."""
    n = len(R)
    for t in range(len(tiles)):
        W = tiles[t]
        for k in range(0, n - 3, 4):
            _eliminate_four_columns(R, W, k)
        for k in range(n - n % 4, n):
            eliminate_tile_column(R, W, k, len(W))
        for j in range(len(rho)):
            rho[j] = math.hypot(rho[j], norm(W[n + j]))


BACKEND = Backend(
    "householder",
    reduce_by_householder,
    takes={"rank-deficient", "wide", "multiple", "complex"},
    summary="QR by reflections, with column pivoting when A is nearly rank-deficient.",
    source="Golub (1965); Businger and Golub (1965)",
)
