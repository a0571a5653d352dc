"""The triangular factor of a tall matrix from matrix products, by SVQB (Stathopoulos and Wu 2002).

Each round replaces W, at first A, by W·D⁻¹V, where D holds powers of two near the column norms and V the eigenvectors
of the scaled WᵀW. Both factors are backward stable column by column, which R⁻¹ is not. A round divides κ by about 1/√ε,
and at a small κ the refined normal equations are as accurate as QR. Rotating B too would mix the residual into A.
"""

import numpy as np

from leastwise import linalg
from leastwise.linalg import EPS, MAX_SAFE_NORM, Array, Block, Factor, compute_rank_tolerance, is_in_safe_range
from leastwise_plugins.dense.normal_equations import factor_definite

_MAX_ROUNDS = 4  # Two suffice up to κ = 1e14, and exactly dependent columns may need more.
_MAX_COND = 10.0  # Cholesky multiplies the rounding error of WᵀW by κ², and another round costs two products.


def compute_max_error(m: int, n: int) -> float:
    """The error of a library that sums m terms in sequence. If rows repeat, their rounding errors add up."""
    return compute_rank_tolerance(m, n) + m * EPS


def factor_by_svqb(block: Block) -> Factor | None:
    """Returns None if the rounds do not converge, or if a column is not finite or its square is out of range."""
    W, B, xp, to_host, to_device = block.A, block.B, block.xp, block.to_host_array, block.to_block_array
    (m, n), G = W.shape, to_host(W.T @ W)
    for M, squares in (W, G.diagonal()), (B, to_host(xp.sum(B * B, axis=0))):
        if not is_in_safe_range(squares**0.5) or (0 in squares and 0 in squares[to_host(xp.any(M != 0, axis=0))]):
            return None
    inverses: list[Array] = []  # Of each round's transform.
    while True:
        # A column that is still within the error of WᵀW after two rounds is exactly dependent, and never converges.
        is_kept = G.diagonal() > (compute_max_error(m, n) if len(inverses) >= 2 else 1 / MAX_SAFE_NORM) ** 2
        G, selection = G[is_kept][:, is_kept], np.eye(len(G))[is_kept]
        if len(G) and (triangle := factor_definite(G, EPS)) and triangle.cond < _MAX_COND:
            break
        if len(G) == 0 or len(inverses) == _MAX_ROUNDS:
            return None
        scales = np.ldexp(1.0, np.frexp(G.diagonal() ** 0.5)[1])
        V = np.linalg.eigh(G / scales / scales[:, None])[1][:, ::-1]  # Descending, so that R's rows are too.
        W = W @ to_device(selection.T / scales @ V)
        inverses.append(V.T * scales @ selection)
        G = to_host(W.T @ W)
    Y = linalg.solve_seminormal(triangle, to_host(B.T @ W) @ selection.T)
    residuals = B - W @ to_device((Y @ selection).T)
    Y += linalg.solve_seminormal(triangle, to_host(residuals.T @ W) @ selection.T)
    cholesky = np.pad(triangle.S * triangle.norms, ((0, n - len(G)), (0, 0)))
    R, C = cholesky @ selection, cholesky @ Y.T
    for inverse in reversed(inverses):  # A QR for each round, since their product would add large rows to small ones.
        Q, R = np.linalg.qr(R @ inverse)
        C = Q.T @ C
    return Factor(R, C, to_host(xp.sum(residuals * residuals, axis=0)) ** 0.5, m)
