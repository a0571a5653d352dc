"""The one factorisation that an active-set method updates.

The tableau is W = Qᵀ[A c], where c is b minus the contribution of the active variables. Its columns are A's in
`order`, with the p free ones first and upper triangular:

    W = [ R  S  c₁ ]   p rows
        [ 0  T  c₂ ]

The optimal free variables solve Rz = c₁, the residual then has norm ‖c₂‖, and the active ones have duals w = Tᵀc₂.
Formed this way, and not as Aᵀ(b − Az), they keep their signs even when the residual is far smaller than b.

Given G = AᵀA, the top p rows are those of a Cholesky factor, and T and c₂ need never be formed.

W is stored by rows, and `linalg`'s `dot` and `apply_reflector` would stride down its columns: either makes a 100 × 100
solve over twice as slow. `linalg`'s rotations and forward substitution take a square R, and so cannot update S.
"""

import math
from typing import cast

import numpy as np

from leastwise.kit import kernel, lean
from leastwise.linalg import Array, apply_reflector, make_reflector, unsigned_range
from leastwise_plugins.bounded.optimality import MAX_NORM, MIN_NORM

ZERO = cast(int, np.intp(0))  # Passing the literal 0 would compile the callee once more, for that value.


@kernel(reorder=True)
def solve_triangle(W: Array, p: int, column: int, z: Array) -> None:
    """Solve Rz = W[:p, column]. Copying the column for `back_substitute` makes a solve with n ≤ 8 up to 9% slower."""
    for i in range(p - 1, -1, -1):
        total = W[i, column]
        for j in unsigned_range(i + 1, p):
            total -= W[i, j] * z[j]
        z[i] = total / W[i, i]


@kernel(reorder=True)
def multiply_columns(W: Array, start_row: int, stop_row: int, column: int, first: int, s: Array) -> None:
    """s[j] = Σᵢ W[i, column] W[i, j] for j ≥ first. Four rows at a time need a quarter of the stores."""
    for j in unsigned_range(first, len(s)):
        s[j] = 0.0
    unrolled_end = stop_row - (stop_row - start_row) % 4
    for i in range(start_row, unrolled_end, 4):
        a, b, c, d = W[i, column], W[i + 1, column], W[i + 2, column], W[i + 3, column]
        for j in unsigned_range(first, len(s)):
            s[j] += a * W[i, j] + b * W[i + 1, j] + c * W[i + 2, j] + d * W[i + 3, j]
    for i in unsigned_range(unrolled_end, stop_row):
        a = W[i, column]
        for j in unsigned_range(first, len(s)):
            s[j] += a * W[i, j]


@kernel(reorder=True)
def compute_distance(W: Array, G: Array | None, order: Array, p: int, j: int) -> float:
    """The distance of column j from the span of the free columns."""
    total = 0.0
    if G is None:
        for i in unsigned_range(p, len(W)):
            total += W[i, j] ** 2
    else:
        total = G[order[j], order[j]]
        for i in range(p):
            total -= W[i, j] ** 2
    return math.sqrt(max(total, 0.0))


@lean
def swap_columns(W: Array, row_count: int, order: Array, w: Array, j: int, k: int) -> None:
    order[j], order[k] = order[k], order[j]
    w[j], w[k] = w[k], w[j]
    for i in range(row_count):
        W[i, j], W[i, k] = W[i, k], W[i, j]


@lean
def add_column_by_reflection(W: Array, p: int, d: float, s: Array) -> None:
    """Make column p, at distance d, the last of R by one Householder reflection. s is scratch."""
    k, width = W.shape
    beta = -math.copysign(d, W[p, p])
    W[p, p] -= beta  # The column is now u, and the reflection is I + uuᵀ/(βu₀).
    factor = 1.0 / (beta * W[p, p])
    multiply_columns(W, p, k, p, p + 1, s)
    for i in unsigned_range(p, k):
        u, W[i, p] = W[i, p] * factor, 0.0
        if u != 0.0:
            for j in unsigned_range(p + 1, width):
                W[i, j] += u * s[j]
    W[p, p] = beta


@lean
def add_column_by_elimination(W: Array, G: Array, order: Array, p: int, d: float, w: Array, s: Array) -> None:
    """Make column p, at distance d, the last of R by one step of Cholesky's method, and update the duals w."""
    n, products = len(w), G[order[p]]
    multiply_columns(W, ZERO, p, p, p + 1, s)
    c, inverse = w[p] / d, 1.0 / d
    for j in unsigned_range(p + 1, n):
        W[p, j] = (products[order[j]] - s[j]) * inverse
        w[j] -= c * W[p, j]
    for j in range(p):
        W[p, j] = 0.0
    W[p, p], W[p, n] = d, c


@lean
def replace_rhs(W: Array, p: int, w: Array) -> None:
    """Reuse a Cholesky factor for a right-hand side whose duals at x = 0 are w, by eliminating the free variables."""
    n = len(w)
    for i in range(p):
        W[i, n] = c = w[i] / W[i, i]
        for j in unsigned_range(i + 1, n):
            w[j] -= c * W[i, j]


@kernel(reorder=True)
def remove_column(W: Array, order: Array, p: int, q: int, w: Array) -> None:
    """Move free column q to index p − 1, and restore R's triangle by Givens rotations. Row p − 1 joins T."""
    n, last = len(w), p - 1
    for j in unsigned_range(q, last):
        order[j], order[j + 1] = order[j + 1], order[j]
    for i in range(p):
        leaving = W[i, q]
        for j in unsigned_range(max(q, i - 1), last):
            W[i, j] = W[i, j + 1]
        W[i, last] = leaving
    for i in unsigned_range(q, last):
        h = math.sqrt(W[i, i] ** 2 + W[i + 1, i] ** 2)
        cos, sin = W[i, i] / h, W[i + 1, i] / h
        W[i, i], W[i + 1, i] = h, 0.0
        for j in unsigned_range(i + 1, n + 1):
            W[i, j], W[i + 1, j] = cos * W[i, j] + sin * W[i + 1, j], cos * W[i + 1, j] - sin * W[i, j]
    w[last], c = 0.0, W[last, n]
    for j in unsigned_range(last, n):
        w[j] += c * W[last, j]


@kernel
def fill_tableau(A: Array, residual: Array, W: Array) -> None:
    """W = [A, −residual], reduced to a triangle if A is tall."""
    m, n = A.shape
    if m <= n:
        for i in range(m):
            for j in range(n):
                W[i, j] = A[i, j]
            W[i, n] = -residual[i]
        return
    columns = np.empty((n + 1, m))
    for i in range(m):
        for j in range(n):
            columns[j, i] = A[i, j]
        columns[n, i] = -residual[i]
    for i in range(n):
        u = columns[i, i:]
        tau = make_reflector(u)
        for j in range(i + 1, n + 1):
            apply_reflector(u, tau, columns[j, i:])
        for j in range(n + 1):
            W[i, j] = columns[j, i] if j >= i else 0.0


@kernel(reorder=True)
def compute_column_norms(W: Array, norms: Array) -> bool:
    """Fill in `norms`. Returns whether each is that of a zero column or in (MIN_NORM, MAX_NORM)."""
    k, n = len(W), len(norms)
    for j in range(n):
        norms[j] = 0.0
    for i in range(k):
        for j in range(n):
            norms[j] += W[i, j] ** 2
    in_range = True
    for j in range(n):
        norms[j] = math.sqrt(norms[j])
        if not MIN_NORM < norms[j] < MAX_NORM:
            for i in range(k):
                in_range &= W[i, j] == 0.0
    return in_range
