"""The rank of a reduced problem, and its minimum-norm solution.

Rank is determined with the columns scaled, but ‖x‖ is measured in the original variables, where a rounding error in a
scaled null vector can appear to reduce it greatly. So the basic columns are selected again, largest norm first, and
the trailing part of a dependent column is set to zero, as in Hough and Vavasis's complete orthogonal decomposition
(1997).
"""

from contextlib import suppress

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.linalg.qr import factor_pivoted_qr
from leastwise.linalg.triangular import back_substitute, estimate_condition

_MAX_PIVOTED_COND = 0.05 / EPS  # Above this, pivoting may have missed a small singular value, as in Kahan's matrix.
_MAX_NORM_RATIO = 16  # Between column norms. Below it the basic columns serve for the original variables too.
_MAX_CANCELLATION = 1e7  # Larger entries of y cancel in Sy to leave a rounding error over 1e-9 of c,
_MAX_GROWTH = 100  # which is accepted only within this factor of the entries of the minimum-norm y.


def solve_minimum_norm(
    S: Array, norms: Array, C: Array, tolerance: float, max_rank: int
) -> tuple[Array, int, float, bool]:
    """For each row c of C, of norm near one, the y that minimises ‖Sy − c‖ and then ‖y / norms‖.

    S is any matrix with columns of norm one or zero. Returns Y, the rank, κ of the basic columns, and False if
    cancellation in such a y would raise the residual, so that ‖y‖ was minimised instead.
    """
    n = len(norms)
    W, order, rank, cond = factor_rank_revealing(S, C, tolerance, max_rank)
    if cond > _MAX_PIVOTED_COND:
        U, s, Vt = np.linalg.svd(S, full_matrices=False)
        rank = min(int(np.count_nonzero(s > tolerance * s[0])), max_rank)
        W, order, rank, cond = factor_rank_revealing(s[:rank, None] * Vt[:rank], C @ U[:, :rank], tolerance, rank)
    if not rank:
        return np.zeros((len(C), n)), 0, cond, True
    nonzero_norms = norms[order[W[:n].any(axis=1)]]
    if rank == n or nonzero_norms.max() / _MAX_NORM_RATIO < nonzero_norms.min():
        return _solve_trapezoid(W, order, norms), rank, cond, True
    Y_scaled, Y = _solve_trapezoid(W, order, np.ones(n)), np.full((len(C), n), np.inf)
    if factor_pivoted_qr(W, order, norms, tolerance, rank) == rank:
        with suppress(np.linalg.LinAlgError):
            Y = _solve_trapezoid(W, order, norms)
    is_bounded = abs(Y).max(axis=1) <= _MAX_CANCELLATION + _MAX_GROWTH * abs(Y_scaled).max(axis=1)
    return np.where(is_bounded[:, None], Y, Y_scaled), rank, cond, bool(is_bounded.all())


def factor_rank_revealing(S: Array, C: Array, tolerance: float, max_rank: int) -> tuple[Array, Array, int, float]:
    """QR with column pivoting: [T c]ᵀ truncated to the rank, the permutation, the rank, and κ of the basic columns."""
    k, n = S.shape
    W, order = np.empty((n + len(C), k)), np.arange(n)
    W[:n], W[n:] = S.T, C
    rank = factor_pivoted_qr(W, order, np.ones(n), tolerance, min(k, n, max_rank))
    return W[:, :rank].copy(), order, rank, estimate_condition(W[:rank, :rank].T.copy()) if rank else 1.0


def _solve_trapezoid(W: Array, order: Array, norms: Array) -> Array:
    """Solve T₁y₁ + T₂y₂ = c, where W = [T₁ T₂ c]ᵀ.

    In the original variables this is x₁ + Zᵀx₂ = x₀, where pivoting keeps Z small. The minimum-norm x then has
    x₂ = Z(I + ZᵀZ)⁻¹x₀ = (I + ZZᵀ)⁻¹Zx₀, and y₁ comes last, so that the equations hold whatever the error in x₂.
    """
    n, rank = len(norms), W.shape[1]
    T1, solved = W[:rank].T.copy(), W[rank:].copy()
    back_substitute(T1, solved)
    basic_norms, free_norms = norms[order[:rank]], norms[order[rank:], None]
    scale = basic_norms.min()
    Z, X0 = solved[: n - rank] * free_norms / basic_norms, (solved[n - rank :] * (scale / basic_norms)).T
    if 2 * rank < n:
        X2 = Z @ np.linalg.solve(np.eye(rank) + Z.T @ Z, X0)
    else:
        X2 = np.linalg.solve(np.eye(n - rank) + Z @ Z.T, Z @ X0)
    Y2 = (X2 * free_norms / scale).T
    Y1 = W[n:] - Y2 @ W[rank:n]
    back_substitute(T1, Y1)
    return np.hstack([Y1, Y2]).take(np.argsort(order), axis=1)
