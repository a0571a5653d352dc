"""Steepest descent, with a backtracking line search.

Each step goes down the gradient, first to the lowest point of the Gauss-Newton model on that line. Successive steps
are then orthogonal, and the error falls by only (κ² − 1)/(κ² + 1) in each: the method zigzags.
"""

from leastwise.kit import Method, Model, compute_curvature, identity, lean, line_search
from leastwise.linalg import Array, copy_scaled, norm_unrolled


@lean
def compute_cauchy_step(model: Model, radius: float, p: Array) -> None:
    gradient_norm = norm_unrolled(model.g)
    copy_scaled(p, -1.0 / gradient_norm, model.g)
    copy_scaled(p, gradient_norm / compute_curvature(model, p), p)


METHOD = Method(
    "gradient-descent",
    compute_cauchy_step,
    line_search,
    identity,
    matrix_free=True,
    summary="Steepest descent with a line search.",
    source="Cauchy (1847)",
)
