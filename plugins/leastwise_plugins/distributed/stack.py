"""A stack of small tall matrices on a device, by modified Gram-Schmidt on [A b]: backward stable (Björck 1967).

The stack is the last axis, so each operation is elementwise over contiguous members, and there are O(n) operations.
In [A b] = QU, U has a unit diagonal, so the last column of Q is b − Ax and that of U⁻¹ is (−x, 1).
"""

from typing import Any

from leastwise.kit import Blocks
from leastwise.linalg import MAX_SAFE_NORM


def solve_members(blocks: Blocks, members: slice, max_cond: float, max_term_ratio: float) -> tuple[Any, Any, Any]:
    """Return x, Ax − b and (cost, κ), with a row for each member. κ is a lower bound, within a factor n.

    κ is set to zero if it exceeds `max_cond`, if κ times the max/min ratio of ‖b‖ and the terms |xⱼ|‖aⱼ‖ exceeds
    `max_term_ratio`, or if a norm is out of range.
    """
    A, b = blocks.to_double("A", blocks.A[members, ...]), blocks.to_double("b", blocks.b[members, ...])
    xp, n = blocks.xp, A.shape[2]
    W = xp.concat([xp.permute_dims(A, (2, 1, 0)), b.T[None, ...]])
    squares, is_zero_rhs, pivots, rows = xp.sum(W * W, axis=1), xp.all(b == 0, axis=1), [], []
    for _ in range(n):
        products = xp.sum(W[:1, ...] * W, axis=1)
        pivots.append(products[0, :])
        rows.append(products[1:, None, :] / pivots[-1])
        W = W[1:, ...] - rows[-1] * W[:1, ...]
    identity = xp.eye(n + 1, dtype=A.dtype, device=A.device)[..., None]
    inverse = xp.broadcast_to(identity[n:, ...], (1, *squares.shape))
    for j in reversed(range(n)):
        inverse = xp.concat([identity[j : j + 1, ...] - xp.sum(rows[j] * inverse, axis=0, keepdims=True), inverse])
    # κ² is at least the largest diagonal entry of (AᵀA)⁻¹, with the columns of A scaled to unit norm.
    cond = xp.sqrt(xp.max(squares[:n, :] * xp.sum(inverse[:n, :n, :] ** 2 / xp.stack(pivots), axis=1), axis=0))
    terms, is_in_range = inverse[:, n, :] ** 2 * squares, (squares > MAX_SAFE_NORM**-2) & (squares < MAX_SAFE_NORM**2)
    is_solved = xp.all(is_in_range[:n, :], axis=0) & (is_in_range[n, :] | is_zero_rhs) & (cond <= max_cond)
    is_solved &= xp.max(terms, axis=0) * (cond / max_term_ratio) ** 2 <= xp.min(terms, axis=0)
    summary = xp.stack([0.5 * xp.sum(W[0, ...] ** 2, axis=0), xp.where(is_solved, cond, 0.0)], axis=1)
    return -inverse[:n, n, :].T, -W[0, ...].T, summary
