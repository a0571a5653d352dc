"""The steps of one iteration: update the model, compute a trial step, and accept or reject it.

None calls the model, allocates or raises. Every test compares quantities of the same units.
"""

import math

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import lean, slot
from leastwise.linalg.unrolled import compute_hypotenuse, copy_scaled, dot_unrolled, fill_vector, norm_unrolled
from leastwise.nonlinear.interface import (
    compute_method_curvature,
    compute_step,
    reduce_hessian,
    refresh_hessian,
    update_scaling,
    update_step_size,
)
from leastwise.nonlinear.local_model import build_reduced_model, compute_column_norms
from leastwise.nonlinear.outcomes import ACCEPTED, FINAL_ACCEPTED, NO_PROGRESS, PROPOSED, SEARCHING, TOLERANCE_MET
from leastwise.nonlinear.state import NOT_FINITE, State, Workspace

_ZERO_NORM = 1e-305  # The reciprocal of a smaller residual norm is close to overflow.
MIN_COLUMN_NORM = 1e-300  # A column no longer than this counts as zero, since 1/D could overflow.
_MAX_SCALE_RATIO = 1e50  # Of D[j] to the column's norm. Beyond it, the squares in the model would underflow.
_FIRST_APPROACH = 0.9  # The fraction of the distance to a bound that the first step towards it covers.
_MIN_APPROACH_REDUCTION = 1e-6  # A step that predicts less is near the solution, and may reach the bound at once.


@lean
def initialize_state(w: Workspace, s: State, residual_norm: float) -> None:
    """Start from `w.x`, where the residual has this norm."""
    copy_scaled(w.start, 1.0, w.x)
    s.residual_norm = s.initial_norm = residual_norm
    s.restart_norm = s.min_condition_estimate = math.inf
    s.cosine = s.noise_factor = 1.0
    s.needs_reset, s.min_rank_deficiency = 1, len(w.x)


@slot
def update_model(w: Workspace, s: State) -> int:
    """Build the local model at a new point. Returns SEARCHING, TOLERANCE_MET, NO_PROGRESS or NOT_FINITE."""
    if s.residual_norm < _ZERO_NORM:
        s.noise, s.cosine, s.relative_change, s.rank_deficiency = s.residual_norm, 0.0, 0.0, 0
        return TOLERANCE_MET
    compute_column_norms(w, s)
    if not _estimate_noise(w, s):
        return NOT_FINITE
    if s.needs_reset:
        fill_vector(w.D, 0.0)
        fill_vector(w.model.memory, 0.0)
        s.step_fraction, s.projected_norm, s.best_norm = 1.0, 0.0, math.inf
    update_scaling(w.norms, w.D)
    if s.restraint:
        _limit_relative_step(w, s)
    if s.needs_reset:
        s.radius = s.first_radius * (s.residual_norm if s.restraint else max(s.residual_norm, _compute_scaled_norm(w)))
    refresh_hessian(w, s)
    s.needs_reset = s.probed_cost = 0
    update_active_set(w)
    build_model(w, s)
    return _test_termination(w, s)


@lean
def _estimate_noise(w: Workspace, s: State) -> bool:
    """Estimate the rounding error in r. Returns whether the Jacobian is finite."""
    term_size = s.residual_norm
    for j in range(len(w.x)):
        if not math.isfinite(w.norms[j] + w.cosines[j]):
            return False
        w.max_norms[j] = max(w.max_norms[j], w.norms[j])
        if w.lower[j] < w.upper[j]:
            term_size += w.norms[j] * abs(w.x[j])
    # r is a difference of terms that are about as large as J·x, and inherits their rounding errors.
    noise = EPS * s.noise_factor * term_size
    # A jump above initial_norm comes from an unbounded derivative, as at a cusp, so keep the previous estimate.
    if not (s.iterations and noise > s.initial_norm and noise > 1e6 * s.noise):
        s.noise = noise
    return True


@lean
def _limit_relative_step(w: Workspace, s: State) -> None:
    """Raise D so that a step of norm ‖r‖ changes no parameter by more than its own size, whatever its column norm."""
    for j in range(len(w.x)):
        typical_size = max(abs(w.x[j]), abs(w.start[j]))
        if typical_size:
            w.D[j] = max(w.D[j], s.restraint * s.residual_norm / typical_size)


@lean
def _compute_scaled_norm(w: Workspace) -> float:
    """‖Dx‖, Moré's first radius. It is used only where it exceeds ‖r‖, so x = 0 does not give a radius of zero."""
    size = 0.0
    for j in range(len(w.x)):
        if w.lower[j] < w.upper[j]:
            size = compute_hypotenuse(size, w.D[j] * w.x[j])
    return size


@lean
def update_active_set(w: Workspace) -> None:
    """Free each parameter with a nonzero column, unless it is on a bound and its descent direction points outward."""
    for j in range(len(w.x)):
        active = _is_blocked(w, j, -w.cosines[j]) or w.lower[j] == w.upper[j] or w.norms[j] <= MIN_COLUMN_NORM
        if not active:
            w.D[j] = min(w.D[j], _MAX_SCALE_RATIO * w.norms[j])
        w.free_scale[j] = 0.0 if active else 1.0 / w.D[j]


@lean
def build_model(w: Workspace, s: State) -> None:
    for j in range(len(w.x)):
        w.model.g[j] = w.cosines[j] * (w.norms[j] * w.free_scale[j])
    build_reduced_model(w, s)
    reduce_hessian(w)


@lean
def _is_blocked(w: Workspace, j: int, direction: float) -> bool:
    return (direction < 0.0 and w.x[j] <= w.lower[j]) or (direction > 0.0 and w.x[j] >= w.upper[j])


@lean
def _test_termination(w: Workspace, s: State) -> int:
    """Test the Gauss-Newton step against the tolerance, whatever the method, and count iterations without progress."""
    change, vanished = 0.0, s.residual_norm <= EPS**4 * s.initial_norm
    for j in range(len(w.x)):
        if w.free_scale[j]:
            # A parameter whose best value is zero is measured against its uncertainty instead.
            typical_size = max(abs(w.x[j]), 1e-3 * s.residual_norm / w.norms[j])
            change = max(change, abs(w.model.gauss_newton[j]) * s.residual_norm * w.free_scale[j] / typical_size)
        vanished = vanished and (abs(w.x[j]) <= EPS**2 * abs(w.start[j]) or w.lower[j] == w.upper[j])
    projected_norm = s.cosine * s.residual_norm
    # Assume that the next step reduces the error at the rate of the last one, with a safety factor of 5.
    rate = max(5 * projected_norm / s.projected_norm, 1e-3) if 5 * projected_norm < s.projected_norm else 1.0
    s.relative_change, s.projected_norm = change, projected_norm
    s.min_rank_deficiency = min(s.min_rank_deficiency, s.rank_deficiency)
    if not s.rank_deficiency:
        s.min_condition_estimate = min(s.min_condition_estimate, s.condition_estimate)
    if vanished and s.cosine > 0.99 and rate > 1e-3:
        # Convergence to a multiple root at x = 0 is linear, so the relative change in x never becomes small.
        s.noise = s.residual_norm
        return TOLERANCE_MET

    xtol = max(s.xtol, min(0.03 * s.jacobian_error, 1e-6))
    at_noise_floor = (
        s.cosine <= min(s.jacobian_error * s.condition_estimate / math.sqrt(s.row_count), 1e-6)
        or projected_norm <= s.noise
    )
    s.at_noise_floor = at_noise_floor
    s.final_step = at_noise_floor or (s.cosine * s.cosine <= xtol and rate * change <= xtol)
    if s.final_step and change <= xtol and s.cosine * s.cosine <= xtol:
        return TOLERANCE_MET
    if at_noise_floor:
        return SEARCHING

    # When the change in cost is below the noise, a falling cosine still shows progress, for eight more digits.
    if s.residual_norm < s.best_norm - 4 * s.noise or s.cosine < 0.95 * s.best_cosine:
        s.best_norm, s.best_cosine, s.stall_count = min(s.residual_norm, s.best_norm), s.cosine, 0
    else:
        s.stall_count += 1
        if not s.clipped:
            update_step_size(s, 0.0)
    # A step that only reaches a bound may not reduce the cost, so allow one for each parameter.
    return NO_PROGRESS if s.stall_count > 2 + s.clipped * len(w.x) else SEARCHING


@slot
def compute_trial_step(w: Workspace, s: State) -> int:
    """Set `w.trial` within the bounds. Returns PROPOSED, or TOLERANCE_MET or NO_PROGRESS if the step is zero."""
    compute_step(w.model, s, w.p)
    while _fix_outward_variables(w):
        cosine = s.cosine
        build_model(w, s)
        s.cosine = cosine
        compute_step(w.model, s, w.p)
    if s.final_step and not s.at_noise_floor:
        s.final_step = _is_gauss_newton(w)  # The predicted error holds only for the full Gauss-Newton step.
    return project_step(w, s)


@lean
def _is_gauss_newton(w: Workspace) -> bool:
    equal = True
    for j in range(len(w.p)):
        equal = equal and w.p[j] == w.model.gauss_newton[j]
    return equal


@lean
def _fix_outward_variables(w: Workspace) -> bool:
    """Add to the active set each parameter on a bound whose step points outward. Returns whether there was one."""
    active = False
    for j in range(len(w.x)):
        if w.free_scale[j] and _is_blocked(w, j, w.p[j]):
            w.free_scale[j], active = 0.0, True
    return active


@lean
def project_step(w: Workspace, s: State) -> int:
    """Turn the step p into a trial point. One that leaves the bounds is projected or truncated, by the model.

    Models are often singular on a bound, as at a width of zero, so only a second consecutive step reaches one.
    """
    p, unscaled = w.p, w.model.v
    fraction = _unscale_step(w, s, unscaled)
    s.clipped = fraction < 1.0
    truncated_reduction = 0.0
    if s.clipped:
        truncated_reduction = -fraction * dot_unrolled(
            w.model.g, p
        ) - 0.5 * fraction * fraction * compute_method_curvature(w.model, p)
    _set_trial(w, s, unscaled, 1.0)
    if s.clipped and truncated_reduction > s.predicted_reduction:
        _set_trial(w, s, unscaled, fraction * (1 + 4 * EPS))  # Overshoot, so that clipping gives the bound exactly.
    if s.clipped and not (s.previous_clipped or s.final_step) and s.predicted_reduction > _MIN_APPROACH_REDUCTION:
        _unscale_step(w, s, unscaled)
        _set_trial(w, s, unscaled, _FIRST_APPROACH)
    if s.step_norm > 0.0 and math.isfinite(s.step_norm):
        return PROPOSED
    return TOLERANCE_MET if s.final_step else NO_PROGRESS


@lean
def _unscale_step(w: Workspace, s: State, d: Array) -> float:
    """Write the step p in the parameters' own units into d, and return the fraction of it that the bounds allow."""
    fraction = 1.0
    for j in range(len(d)):
        d[j] = w.p[j] * s.residual_norm * w.free_scale[j] if w.free_scale[j] else 0.0
        distance = (w.upper[j] if d[j] > 0.0 else w.lower[j]) - w.x[j]
        if abs(d[j]) > abs(distance):
            fraction = min(fraction, distance / d[j])
    return fraction


@lean
def _clip_step(w: Workspace, s: State, d: Array, fraction: float) -> None:
    inverse_norm = 1.0 / s.residual_norm
    for j in range(len(d)):
        w.trial[j] = min(max(w.x[j] + fraction * d[j], w.lower[j]), w.upper[j])
        # 0.0 * d[j] propagates a NaN or an infinity in d, which clipping would hide.
        w.p[j] = (w.trial[j] - w.x[j]) * w.D[j] * inverse_norm + 0.0 * d[j]


@lean
def _set_trial(w: Workspace, s: State, d: Array, fraction: float) -> None:
    """Set the trial to x + fraction·d within the bounds, and record the step after clipping and rounding."""
    _clip_step(w, s, d, fraction)
    s.step_norm = norm_unrolled(w.p) * s.residual_norm
    s.slope = -dot_unrolled(w.model.g, w.p)
    s.predicted_reduction = s.slope - 0.5 * compute_method_curvature(w.model, w.p)


@slot
def evaluate_step(w: Workspace, s: State, residual_norm: float) -> int:
    """Accept or reject the trial, given its residual norm, update the step size, and return the outcome."""
    norm_ratio = residual_norm / s.residual_norm
    actual_reduction = (
        0.5 * (1.0 - norm_ratio) * (1.0 + norm_ratio)
    )  # NaN fails every test below, and so shortens the step.
    noise_ratio = 2.0 * s.noise / s.residual_norm
    if s.final_step or abs(s.predicted_reduction) <= noise_ratio:
        accepted = actual_reduction >= -noise_ratio
        if not accepted:
            s.stall_count += 1
            update_step_size(s, 0.0)
    else:
        gain_ratio = actual_reduction / abs(s.predicted_reduction)
        accepted = gain_ratio > s.accept_ratio
        update_step_size(s, gain_ratio)
    if accepted:
        accept_trial(w, s, residual_norm)
        return FINAL_ACCEPTED if s.final_step else ACCEPTED
    if s.final_step:
        return TOLERANCE_MET
    return NO_PROGRESS if s.stall_count > 4 else SEARCHING


@lean
def accept_trial(w: Workspace, s: State, residual_norm: float) -> None:
    """Make the trial the current point."""
    for j in range(len(w.x)):
        w.last_step[j], w.x[j] = w.trial[j] - w.x[j], w.trial[j]
    s.residual_norm, s.previous_clipped = residual_norm, s.clipped
    s.iterations += 1
