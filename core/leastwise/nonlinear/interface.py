"""The slots of the minimizer. A driver fills those that evaluate the model, and a `Method` those that choose a step."""

from typing import Any

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import slot
from leastwise.nonlinear.local_model import compute_curvature
from leastwise.nonlinear.state import Model, State, Workspace


@slot
def evaluate_trial(objective: Any, w: Workspace, s: State) -> float:
    """Return the residual norm at `w.trial`."""
    return 0.0


@slot
def linearize(objective: Any, w: Workspace, s: State) -> None:
    """Reduce the Jacobian and the residual at `w.x` to `w.R` and `w.c`, and set `s.jacobian_error`."""


@slot
def factor_gram(R: Array, c: Array, lower: Array, upper: Array) -> bool:
    """The `factor_gram` of the backend that the policy selects."""
    return False


@slot
def record_step(objective: Any, w: Workspace, s: State) -> bool:
    """Record that the last trial is now the current point. Returns whether to continue."""
    return True


@slot
def evaluate_curvature(objective: Any, w: Workspace, s: State) -> None:
    """Evaluate the residual at `w.probe`, and set `w.second_order`."""


@slot
def refine_jacobian(objective: Any, w: Workspace, s: State, stalled: bool) -> bool:
    """Measure the derivatives or the noise more accurately, if that could help. Returns whether it did."""
    return False


@slot
def update_scaling(norms: Array, D: Array) -> None:
    """Update D from the column norms of the Jacobian. D is zero at the start, and after a restart."""


@slot
def compute_direction(model: Model, radius: float, p: Array) -> None:
    """The method's `step`: write into p a step with ‖p‖ ≤ `radius`, which is infinite under a line search."""


@slot
def compute_step(model: Model, s: State, p: Array) -> None:
    """Call `compute_direction`, and limit p to the search's current step size."""


@slot
def update_step_size(s: State, gain_ratio: float) -> None:
    """Update the search, given the actual over the predicted reduction in cost."""


@slot
def update_hessian(H: Array, last_step: Array, gradient_change: Array, scratch: Array) -> None:
    """The method's quasi-Newton update."""


@slot
def refresh_hessian(w: Workspace, s: State) -> None:
    """Bring `w.H` up to date at a new point."""


@slot
def reduce_hessian(w: Workspace) -> None:
    """Write `w.H`, scaled and restricted to the free parameters, into the model."""


@slot
def compute_method_curvature(model: Model, p: Array) -> float:
    """The second derivative along p of the method's own quadratic model."""
    return compute_curvature(model, p)


@slot
def correct_step(objective: Any, w: Workspace, s: State) -> None:
    """Correct the trial point for the curvature of the residual along the step, if the method has a `correction`."""


@slot
def compute_correction(model: Model, second_order: Array, p: Array) -> bool:
    """The method's `correction` of p, given Jᵀr″ for the second derivative r″ along p. Returns whether p changed."""
    return False
