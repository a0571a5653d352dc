"""A wide matrix, by blocks of columns.

With Aᵀ = QR, the minimum-norm solution is x = Qz, where z solves the m × m problem Rᵀz ≈ b under the same weights and
ridge. Q is never formed: x = AᵀR⁻¹z, whose error is still κε (Paige 1973).
"""

import math
from copy import copy

import numpy as np

from leastwise.linalg.reduced import compute_row_norms, scale_triangle, solve_reduced, view_as_rows
from leastwise.linalg.reduction import Reduction
from leastwise.linear.blocks.equations import Equations
from leastwise.linear.blocks.source import Blocks
from leastwise.linear.transforms import Solve, match_rhs_shape
from leastwise.problem.linear import LinearProblem
from leastwise.problem.result import Result

_MAX_CONDITION = 1e6  # Above this, columns of A too small to affect R may affect x.


def solve_wide(blocks: Blocks, ridge: float, solve: Solve) -> Result | None:
    """Returns None if the problem is ill-conditioned, or near overflow or underflow."""
    transposed = copy(blocks)
    transposed.A, transposed.weights = blocks.A.T, None
    transposed.b = blocks.convert_input("b", np.zeros((blocks.A.shape[1], 1)))
    equations = Equations(transposed, is_transposed=True)
    R = equations.factor_blocks()[0].R
    weights = None if blocks.weights is None else blocks.load_array(blocks.weights)
    reduced = LinearProblem(R.T, blocks.load_array(blocks.b), weights=weights, ridge=ridge)
    sqrt_weights, triangle = 1.0 if reduced.weights is None else np.sqrt(reduced.weights), scale_triangle(R)
    is_damped = math.sqrt(ridge) * _MAX_CONDITION > (sqrt_weights * triangle.norms).max()
    if equations.exponent or not (is_damped or triangle.cond < _MAX_CONDITION):
        return None
    result = solve(reduced)
    solution = solve_reduced(Reduction(R, result.x), equations.m, triangle)
    if not (solution.is_representable and np.isfinite(solution.X).all()):
        return None
    # The transposed equations have b = 0, so their residual is x = AᵀR⁻¹z and their gradient is Ax.
    X = equations.compute_residuals(solution.X).T
    residuals = equations.compute_gradient(solution.X) - view_as_rows(reduced.b)
    squares = compute_row_norms(residuals * sqrt_weights) ** 2 + ridge * compute_row_norms(view_as_rows(result.x)) ** 2
    rank = None if result.rank is None else result.rank + (equations.m - len(R)) * bool(ridge)
    fields = match_rhs_shape(reduced.b, x=X, cost=0.5 * squares, residual=residuals)
    return result.replace(rank=rank, backend=blocks.name or equations.backend.name, **fields)
