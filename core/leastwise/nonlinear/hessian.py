"""The slots of a method that has a Hessian of its own, exact or quasi-Newton."""

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import lean
from leastwise.linalg.unrolled import dot_unrolled, fill_vector
from leastwise.nonlinear.interface import update_hessian
from leastwise.nonlinear.state import Model, State, Workspace


@lean
def refresh_quasi_newton(w: Workspace, s: State) -> None:
    """Update H with the last step, or restart it at diag(JᵀJ)."""
    gradient_change = w.model.v
    for j in range(len(gradient_change)):
        gradient = w.cosines[j] * w.norms[j] * s.residual_norm
        gradient_change[j], w.gradient[j] = gradient - w.gradient[j], gradient
        if s.needs_reset or not w.H[j, j]:
            fill_vector(w.H[j], 0.0)
            w.H[j, j] = w.norms[j] * w.norms[j]
    if not s.needs_reset:
        update_hessian(w.H, w.last_step, gradient_change, w.model.u)
    fill_vector(w.last_step, 0.0)


@lean
def reduce_full_hessian(w: Workspace) -> None:
    H, free = w.model.H, w.free_scale
    for i in range(len(free)):
        for j in range(len(free)):
            H[i, j] = w.H[i, j] * free[i] * free[j] if free[i] and free[j] else 1.0 * (i == j)


@lean
def compute_hessian_curvature(model: Model, p: Array) -> float:
    total = 0.0
    for i in range(len(p)):
        total += p[i] * dot_unrolled(model.H[i], p)
    return total
