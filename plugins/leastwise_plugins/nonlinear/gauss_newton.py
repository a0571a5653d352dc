"""Gauss-Newton, with a backtracking line search.

Each step minimises ‖Jp + r‖, and is the shortest such step where J is singular. Leaving out Σ rᵢ∇²rᵢ makes the
convergence quadratic only if the residual vanishes, and linear otherwise.
"""

from leastwise.kit import Method, Model, lean, line_search
from leastwise.linalg import Array, copy_scaled


@lean
def compute_step(model: Model, radius: float, p: Array) -> None:
    copy_scaled(p, 1.0, model.gauss_newton)


_SUMMARY, _SOURCE = "Gauss-Newton with a line search.", "Hartley (1961)"
METHOD = Method("gauss-newton", compute_step, line_search, matrix_free=True, summary=_SUMMARY, source=_SOURCE)
