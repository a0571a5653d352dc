"""The convergence test, for a point at which the iteration has stopped.

The point is a minimum if J has full rank and the residual is orthogonal to its range. Otherwise the linear model
cannot tell a minimum from a plateau, a saddle or a narrow valley, so the cost itself is probed.
"""

import math
from typing import Any

from leastwise.compiler.kernels import lean, noinline_kernel, slot
from leastwise.linalg.unrolled import copy_scaled, fill_vector, norm_unrolled, solve_upper
from leastwise.nonlinear.interface import evaluate_trial
from leastwise.nonlinear.iteration import accept_trial, update_active_set
from leastwise.nonlinear.local_model import build_reduced_model, solve_damped
from leastwise.nonlinear.outcomes import ACCEPTED, RESTART
from leastwise.nonlinear.state import CONVERGED, DIVERGED, PLATEAU, STALLED, State, Workspace

DECREASED, FLAT, INCREASED, INFINITE = -1, 0, 1, 2


@slot
def is_stationary(w: Workspace, s: State) -> bool:
    """Whether the Jacobian alone proves x stationary."""
    if is_diverging(w, s):
        return False
    if s.residual_norm <= 4 * _get_resolution(s):
        return True
    stationary = (s.final_step > 0 or not _has_pending_step(s)) and not s.rank_deficiency
    for j in range(len(w.x)):
        stationary = stationary and not _is_negligible(w, s, j)
    return stationary


@lean
def is_diverging(w: Workspace, s: State) -> bool:
    """Whether a parameter that has not converged has grown by a factor of 1000 while losing its effect.

    Its column has decayed, or has become collinear with the others, or its term is cancelled by another.
    """
    pending = s.relative_change > 1e-3 or s.rank_deficiency > 0
    collinear = s.rank_deficiency > s.min_rank_deficiency or s.condition_estimate > 1e3 * s.min_condition_estimate
    diverging = False
    for j in range(len(w.x)):
        unbounded = math.isinf(w.upper[j] if w.x[j] > 0.0 else w.lower[j])
        if unbounded and (pending or not w.free_scale[j]) and abs(w.x[j]) > 1e3 * _get_magnitude(w.start[j]):
            decayed = w.norms[j] < 1e-4 * w.max_norms[j] or _is_negligible(w, s, j)
            cancelled = w.norms[j] * abs(w.x[j]) > 1e5 * s.initial_norm
            diverging = diverging or (s.residual_norm > s.noise and (decayed or collinear or cancelled))
    return diverging


@slot
@noinline_kernel
def check_convergence(objective: Any, w: Workspace, s: State) -> int:
    """Return a status; ACCEPTED if a probe found a lower point; or RESTART if the iteration should go on from x."""
    copy_scaled(w.D, 1.0, w.norms)  # The running maximum of the norms can shrink the step below rounding error.
    update_active_set(w)
    build_reduced_model(w, s)
    s.needs_reset = s.probed_cost = 1
    if _has_gradient(w, s) or (_has_pending_step(s) and _damped_path_descends(objective, w, s)):
        if s.residual_norm < (1 - 1e-6) * s.restart_norm:
            s.restart_norm = s.residual_norm
            return RESTART
        return DIVERGED if is_diverging(w, s) else STALLED
    if is_diverging(w, s):
        return DIVERGED

    status, j = CONVERGED, _find_next_unverified(w, s, 0)
    while j < len(w.x):
        outcome = probe_coordinate(objective, w, s, j)
        if outcome == DECREASED:
            return ACCEPTED
        if outcome == FLAT:
            status = PLATEAU
        j = _find_next_unverified(w, s, j + 1)
    if s.rank_deficiency and probe_null_space(objective, w, s):
        return ACCEPTED
    return status


@lean
def _get_resolution(s: State) -> float:
    """The change in r that rounding, of r or of x, can make."""
    return s.noise / min(s.noise_factor, 1.0)


@lean
def _get_cosine_tolerance(s: State) -> float:
    """The cosine below which the predicted reduction in cost is negligible."""
    norm = s.residual_norm
    return max(1e-6, math.sqrt(s.xtol), 4 * math.sqrt(s.noise / norm), 4 * _get_resolution(s) / norm)


@lean
def _has_pending_step(s: State) -> bool:
    return s.cosine > _get_cosine_tolerance(s) or s.relative_change > 1e-3


@lean
def _get_magnitude(value: float) -> float:
    return abs(value) if value else 1.0


@lean
def _get_typical_size(w: Workspace, j: int) -> float:
    return _get_magnitude(max(abs(w.x[j]), abs(w.start[j])))


@lean
def _is_negligible(w: Workspace, s: State, j: int) -> bool:
    return w.lower[j] < w.upper[j] and w.norms[j] * _get_typical_size(w, j) <= 1e-6 * s.residual_norm


@lean
def _has_large_gradient(w: Workspace, s: State, j: int) -> bool:
    return w.free_scale[j] != 0.0 and abs(w.cosines[j]) > min(30 * _get_cosine_tolerance(s), 0.1)


@lean
def _find_next_unverified(w: Workspace, s: State, j: int) -> int:
    """The first parameter from j on whose column does not show it to be at a minimum; n if there is none."""
    while j < len(w.x) and not (_is_negligible(w, s, j) or _has_large_gradient(w, s, j)):
        j += 1
    return j


@lean
def _has_gradient(w: Workspace, s: State) -> bool:
    """Whether the gradient is clearly nonzero. A vanishing column is ignored, since its direction is arbitrary."""
    has_gradient = False
    for j in range(len(w.x)):
        vanishing = w.norms[j] <= 1e-3 * max(w.max_norms[j], s.residual_norm / _get_typical_size(w, j))
        has_gradient = has_gradient or (_has_large_gradient(w, s, j) and not vanishing)
    return has_gradient


@noinline_kernel
def probe_trial(objective: Any, w: Workspace, s: State, accept: bool) -> int:
    """Compare the cost at the trial with that at x. If it is lower and `accept` is set, accept the trial."""
    if not _clip_trial(w):
        return FLAT
    residual_norm = evaluate_trial(objective, w, s)
    # Ignore a relative change of 1e-9, unless the model predicts a long step for a small reduction.
    margin = max(0.0 if s.cosine < 1e-3 < s.relative_change and not accept else 1e-9 * s.residual_norm, 8 * s.noise)
    if residual_norm < s.residual_norm - margin:
        if accept:
            accept_trial(w, s, residual_norm)
        return DECREASED
    return INFINITE if residual_norm == math.inf else INCREASED if residual_norm > s.residual_norm + margin else FLAT


@lean
def _clip_trial(w: Workspace) -> bool:
    """Clip the trial to the bounds, and return whether it is finite."""
    finite = True
    for j in range(len(w.x)):
        finite = finite and math.isfinite(w.trial[j])
        w.trial[j] = min(max(w.trial[j], w.lower[j]), w.upper[j])
    return finite


@lean
def _set_trial(w: Workspace, s: State, factor: float) -> None:
    for j in range(len(w.x)):
        w.trial[j] = w.x[j] + factor * w.p[j] * s.residual_norm * w.free_scale[j]


@lean
def _damped_path_descends(objective: Any, w: Workspace, s: State) -> bool:
    """Follow the damped steps, from steepest descent towards Gauss-Newton, until the cost changes.

    If it first becomes infinite, the descent path leaves the domain, and x is not a minimum either.
    """
    outcome, damping = FLAT, 1e3
    while outcome == FLAT and damping > 1e-24:
        solve_damped(w.model, damping, w.p)
        _set_trial(w, s, 1.0)
        outcome = probe_trial(objective, w, s, False)
        damping /= 30
    return outcome != FLAT and outcome != INCREASED


@slot
def probe_coordinate(objective: Any, w: Workspace, s: State, j: int) -> int:
    """Probe x[j] at growing distances. INCREASED if the cost rises on both sides, or x[j] has no effect at all."""
    typical_size = _get_typical_size(w, j)
    # The distance at which the linear model changes the residual by its own norm.
    predicted_distance = min(s.residual_norm / w.norms[j], 1e20 * typical_size) if w.norms[j] else typical_size
    value, bound_count, increase_count = w.x[j], 0, 0
    for side in range(-1, 2, 2):
        if value == (w.lower[j] if side < 0 else w.upper[j]):
            bound_count += 1
            continue
        outcome, shrunk_value = FLAT, value
        distance = min(1e-8 * typical_size, 1e-4 * predicted_distance) if w.norms[j] else 1e-15 * typical_size
        while outcome == FLAT and 0.0 < distance <= max(2e3 * typical_size, predicted_distance):
            copy_scaled(w.trial, 1.0, w.x)
            nears_zero = side * value < 0.0 and distance > 0.3 * abs(value)
            if nears_zero and abs(shrunk_value) > 1e-6 * min(typical_size, _get_magnitude(w.start[j])):
                # A plateau's edge may lie at any fraction of x, so approach zero by factors before crossing it.
                shrunk_value /= 3.0
                w.trial[j] = shrunk_value
            else:
                w.trial[j] += side * distance
                distance *= 10
            outcome = probe_trial(objective, w, s, True)
        if outcome == DECREASED:
            return DECREASED
        increase_count += outcome != FLAT
    has_no_effect = not (increase_count or w.norms[j] or _is_jacobian_zero(w))
    return INCREASED if bound_count + increase_count == 2 or has_no_effect else FLAT


@lean
def _is_jacobian_zero(w: Workspace) -> bool:
    is_zero = True
    for j in range(len(w.x)):
        is_zero = is_zero and (w.lower[j] == w.upper[j] or not w.norms[j])
    return is_zero


@slot
def probe_null_space(objective: Any, w: Workspace, s: State) -> bool:
    """Probe the null space of J, as when two terms of a model coincide. Returns whether a lower point was accepted."""
    R = w.model.R
    for j in range(len(R)):
        if abs(R[j, j]) > 2e-8 / s.condition_estimate * math.sqrt(len(R)):
            continue
        fill_vector(w.p, 0.0)
        w.p[j] = R[j, j]
        solve_upper(R, w.p)
        factor = 0.01 / norm_unrolled(w.p)
        for _ in range(7):
            _set_trial(w, s, factor)
            if probe_trial(objective, w, s, True) == DECREASED:
                return True
            factor *= -3.0
    # If the rank fell during the iteration, a much smaller value of one parameter may restore it.
    for j in range(len(R) if s.rank_deficiency > s.min_rank_deficiency else 0):
        for k in range(1, 7):
            copy_scaled(w.trial, 1.0, w.x)
            w.trial[j] /= 4.0**k
            if probe_trial(objective, w, s, True) == DECREASED:
                return True
    return False
