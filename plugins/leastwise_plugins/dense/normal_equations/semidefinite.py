"""The minimum-norm solution from a singular G = AᵀA, or AAᵀ if A is wide, whose rank is well determined.

Cholesky's method with pivoting gives G = UᵀU with a row for each independent column, so G⁺ = Uᵀ(UUᵀ)⁻²U. That has
errors of κ²ε, some of them in the null space, where they leave no residual to refine. So each step ends with a
product by Aᵀ: for g = Aᵀ(b − Ax) it is AᵀA G⁺² g, or Aᵀ G⁺² A g if A is wide.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise import linalg
from leastwise.kit import kernel
from leastwise.linalg import EPS, Array, ScaledTriangle, Solution, compute_row_norms

_PANEL_ROWS = 128  # Rows of U per update of the Schur complement by BLAS.
# The rank is well determined if each unit column's squared distance from the span of the pivots is outside this range.
_MAX_TRAILING, _MIN_PIVOT = 1e-11, 1e-6
_MAX_CONTRACTION, _MAX_STEPS = 1e-3, 5  # Five steps of three digits reach working precision.
_MIN_BLOCK_ROWS = 256  # With fewer, the overhead of a call dominates.


class SemidefiniteFactor(NamedTuple):
    """G = UᵀU, with the triangle of UUᵀ, κ of the independent columns, and the square roots of G's diagonal."""

    U: Array
    triangle: ScaledTriangle
    cond: float
    norms: Array

    def apply_pseudoinverse(self, Y: Array, power: int) -> Array:
        """(G⁺)ᵖy for each row y."""
        Y = Y @ self.U.T
        for _ in range(power + 1):
            Y = linalg.solve_seminormal(self.triangle, Y)
        return Y @ self.U


def factor_semidefinite(G: Array) -> SemidefiniteFactor | None:
    """Pivoted Cholesky of G; None unless 0 < rank < n, with a wide gap between the pivots and the trailing diagonal."""
    n, norms = len(G), np.sqrt(G.diagonal())
    scales = np.where(norms > 0, norms, 1.0)
    U, pivots, update = np.empty((n, n)), np.empty(n, np.intp), np.outer(scales, scales)
    schur = np.divide(G, update, order="C")
    diagonal, rank = schur.diagonal().copy(), 0
    while (pivot_count := _factor_panel(schur, diagonal, U[rank : rank + _PANEL_ROWS], pivots[rank:])) == _PANEL_ROWS:
        schur -= np.matmul(U[rank : rank + pivot_count].T, U[rank : rank + pivot_count], out=update)
        rank += pivot_count
    rank += pivot_count
    if not (0 < rank < n and diagonal.max() < _MAX_TRAILING):
        return None
    U = U[:rank]
    cond = linalg.estimate_condition(U.take(pivots[:rank], axis=1))
    U *= norms
    try:
        return SemidefiniteFactor(U, linalg.scale_triangle(np.linalg.cholesky(U @ U.T).T), cond, norms)
    except np.linalg.LinAlgError:
        return None


@kernel(reorder=True)
def _factor_panel(G: Array, diagonal: Array, U: Array, pivots: Array) -> int:
    """Fill rows of U, pivoting on the largest entry of `diagonal` without permuting, and return their number."""
    n = len(G)
    for k in range(len(U)):
        p = 0
        for j in range(n):
            p = j if diagonal[j] > diagonal[p] else p
        if not diagonal[p] > _MIN_PIVOT:
            return k
        row, pivots[k], inverse = U[k], p, 1 / math.sqrt(diagonal[p])
        for j in range(n):
            row[j] = G[p, j]
        for i in range(k):
            previous_row, factor = U[i], U[i, p]
            for j in range(n):
                row[j] -= factor * previous_row[j]
        for j in range(n):
            row[j] *= inverse
            diagonal[j] -= row[j] * row[j]
    return len(U)


def solve_semidefinite(A: Array, B: Array, factor: SemidefiniteFactor) -> tuple[Solution, Array] | None:
    """The solution for each row of B, and the residuals; None if κ² is too large, or A's rank is not that of G."""
    (m, n), wide, norms = A.shape, A.shape[0] < A.shape[1], factor.norms
    contraction = linalg.compute_rank_tolerance(m, n) * (factor.cond * norms.max() / norms[norms > 0].min()) ** 2
    column_norms = compute_row_norms(A.T) if wide else norms
    if not (contraction < _MAX_CONTRACTION and _has_same_null_space(A, factor, column_norms)):
        return None
    residuals, X, G = linalg.Residuals(A, B), np.zeros((len(B), n)), B @ A
    blocks = [A[rows] for rows in linalg.slice_rows(m, max(_MIN_BLOCK_ROWS, linalg.CACHED_ENTRIES // len(B)))]
    for _ in range(_MAX_STEPS):
        Y = factor.apply_pseudoinverse(G @ A.T if wide else G, 2)
        step = Y @ A if wide else np.add.reduce([Y @ block.T @ block for block in blocks])
        X += step
        if (contraction * compute_row_norms(step) <= EPS * compute_row_norms(X)).all():
            residuals.update(step)
            break
        G = -residuals.update_gradients(step)
    return Solution(X, len(factor.U), factor.cond, column_norms), residuals.r


def _has_same_null_space(A: Array, factor: SemidefiniteFactor, column_norms: Array) -> bool:
    """Whether a random null vector of G is one of A: G cannot distinguish a singular value of √ε from zero."""
    wide = A.shape[0] < A.shape[1]
    T, null = A.T if wide else A, np.random.default_rng(0).standard_normal((1, len(factor.norms)))
    image = null @ T.T
    for _ in range(_MAX_STEPS):
        null -= factor.apply_pseudoinverse(image @ T, 1)
        image = null @ T.T
        error = image / np.where(column_norms > 0, column_norms, 1.0) if wide else image
        reference = null if wide else null * column_norms
        if compute_row_norms(error) <= linalg.compute_rank_tolerance(*A.shape) * compute_row_norms(reference):
            return True
    return False
