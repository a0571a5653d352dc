"""The normal equations, by Cholesky.

RᵀR = AᵀA and Rᵀc = Aᵀb. It takes half the arithmetic of QR, but forming AᵀA squares the condition number. If AᵀA is
singular to working precision, Cholesky with diagonal pivoting stops at its rank, and leaves rows of zeros in R.
`auto` refines the solution from `factor_definite`, or from `semidefinite` if AᵀA is singular.
"""

import math
from contextlib import suppress

import numpy as np

from leastwise import linalg
from leastwise.kit import Backend, Reduction, lean
from leastwise.linalg import Array, dot_unrolled, factor_cholesky, fill_vector, solve_upper_transposed

_MAX_SQUARE = 1e200  # Squared column norms within this factor of one need no rescaling.
_MIN_UNPIVOTED_DIAGONAL = 1e-4  # Below this diagonal entry of the unit factor, the rank needs pivoting.
_MAX_CONTRACTION = 1e-2  # Refinement that gains under two digits a step is slower than QR.
_MAX_GRAM_DIAGONAL = 1e250  # Outside this factor of one, JᵀJ may have overflowed or underflowed.
_MIN_GRAM_PIVOT = 1e-6  # Keeps κ²ε negligible. That error slows a nonlinear iteration, but does not move its limit.


def compute_gram(A: Array, b: Array) -> tuple[Array, Array]:
    """AᵀA, with both triangles, and Aᵀb. Overflow and NaN show on the diagonal, and raise no warning."""
    with np.errstate(all="ignore"):
        if A.flags.forc:
            return A.T @ A, (b.T @ A).T
        G, c = np.zeros((A.shape[1],) * 2), np.zeros((A.shape[1], *b.shape[1:]))
        for rows in linalg.slice_rows(len(A), max(A.shape[1], linalg.CACHED_ENTRIES // A.shape[1])):
            block = np.ascontiguousarray(A[rows])
            G += block.T @ block
            c += block.T @ b[rows]
        return G, c


def reduce_by_cholesky(A: Array, b: Array) -> Reduction:
    m, n = A.shape
    B = b.reshape(m, -1)
    G, C = compute_gram(A, B)
    rhs_squares = np.einsum("ik,ik->k", B, B)
    squares = np.concatenate([G.diagonal(), rhs_squares])
    column_scales, rhs_scales = np.ones(n), np.ones(len(rhs_squares))
    if not 1 / _MAX_SQUARE < squares.min() <= squares.max() < _MAX_SQUARE:
        column_scales, rhs_scales = (np.ldexp(0.5, np.frexp(np.maximum(M.max(0), -M.min(0)))[1]) for M in (A, B))
        B = B / rhs_scales
        G, C = compute_gram(A / column_scales, B)
        rhs_squares = np.einsum("ik,ik->k", B, B)
    norms = np.sqrt(G.diagonal())
    norms[norms == 0] = 1.0
    S, order, rank = _factor_pivoted(G / norms / norms[:, None], linalg.compute_rank_tolerance(m, n), min(m, n))
    Y, c = (C.T / norms).take(order[:rank], axis=1), np.zeros((len(S), len(rhs_squares)))
    linalg.forward_substitute(S, Y)
    c[:rank] = Y.T
    with np.errstate(over="ignore"):
        rho = np.sqrt(np.maximum(rhs_squares - (c * c).sum(axis=0), 0.0)) * rhs_scales
        R, c = S * norms[order] * column_scales[order], c * rhs_scales
    return Reduction(R, c[:, 0], float(rho[0]), order, rank) if b.ndim == 1 else Reduction(R, c, rho, order, rank)


def factor_definite(G: Array, tolerance: float) -> linalg.ScaledTriangle | None:
    """The Cholesky factor of G; None unless κ²·tolerance is small enough for refinement to converge quickly."""
    try:
        triangle = linalg.scale_triangle(np.linalg.cholesky(G).T)
    except np.linalg.LinAlgError:
        return None
    return triangle if tolerance * triangle.cond * triangle.cond < _MAX_CONTRACTION else None


@lean
def factor_gram(R: Array, c: Array, lower: Array, upper: Array) -> bool:
    """Turn JᵀJ and Jᵀr into R and c, unless squaring has cost too many digits or left the range of doubles."""
    for j in range(len(c)):
        if lower[j] == upper[j]:  # A fixed parameter's column is replaced by a unit vector, since it may be zero.
            for i in range(len(c)):
                R[i, j] = R[j, i] = 0.0
            R[j, j], c[j] = 1.0, 0.0
        if not 1 / _MAX_GRAM_DIAGONAL < R[j, j] < _MAX_GRAM_DIAGONAL:
            return False
    if not factor_cholesky(R, _MIN_GRAM_PIVOT):
        return False
    solve_upper_transposed(R, c)
    for j in range(len(c)):
        fill_vector(R[j, :j], 0.0)
        if lower[j] == upper[j]:
            R[j, j] = 0.0
    return math.isfinite(dot_unrolled(c, c))


def _factor_pivoted(G: Array, tolerance: float, max_rank: int) -> tuple[Array, Array, int]:
    """(S, order, rank) with SᵀS = G[order][:, order], for G with a unit diagonal. Pivots only if that is needed."""
    if max_rank == len(G):
        with suppress(np.linalg.LinAlgError):
            S = np.linalg.cholesky(G).T.copy()
            if S.diagonal().min() > _MIN_UNPIVOTED_DIAGONAL:
                return S, np.arange(max_rank), max_rank
    from scipy.linalg.lapack import dpstrf

    factor, pivots, rank, _ = dpstrf(G, tol=tolerance)
    S = np.triu(factor[:max_rank]).copy()
    S[rank:] = 0.0
    return S, pivots.astype(np.intp) - 1, min(rank, max_rank)


BACKEND = Backend(
    "normal-equations",
    reduce_by_cholesky,
    factor_gram=factor_gram,
    takes={"rank-deficient", "wide", "multiple"},
    accuracy="squares-condition",
    summary="Cholesky of AᵀA, pivoted if that is singular. The error grows as κ²ε.",
    source="Björck, Numerical Methods for Least Squares Problems (1996), section 2.2",
)
