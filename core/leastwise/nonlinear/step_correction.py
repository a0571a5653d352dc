"""Correcting a step for the curvature of the residual, for methods with a `compute_correction`."""

import math
from typing import Any

from leastwise.compiler.kernels import lean, slot
from leastwise.linalg.unrolled import copy_scaled, norm_unrolled
from leastwise.nonlinear.interface import compute_correction, evaluate_curvature
from leastwise.nonlinear.iteration import project_step
from leastwise.nonlinear.state import State, Workspace

PROBE_FRACTION = 0.1  # Of the step, over which the second derivative is differenced (Transtrum and Sethna 2012).
_MIN_SIGNAL_TO_NOISE = 1e6  # The second difference is about 1e-4 of the reduction, and needs two digits.


@lean
def apply_correction(objective: Any, w: Workspace, s: State) -> None:
    if set_probe_point(w, s):
        evaluate_curvature(objective, w, s)
        correct_trial(w, s)


@slot
def set_probe_point(w: Workspace, s: State) -> bool:
    """Set `w.probe` and return True, if the radius limited the step and its reduction is far above the noise."""
    if (
        s.iterations < s.straight_steps
        or s.final_step
        or s.clipped
        or s.predicted_reduction * s.residual_norm < _MIN_SIGNAL_TO_NOISE * s.noise
        or norm_unrolled(w.model.gauss_newton) * s.residual_norm <= s.radius
    ):
        return False
    for j in range(len(w.x)):
        w.probe[j] = w.x[j] + PROBE_FRACTION * (w.trial[j] - w.x[j])
    return True


@slot
def correct_trial(w: Workspace, s: State) -> None:
    for j in range(len(w.x)):
        w.second_order[j] *= 2.0 / PROBE_FRACTION**2 * w.free_scale[j]
    predicted_reduction, step_norm = s.predicted_reduction, s.step_norm
    if compute_correction(w.model, w.second_order, w.p):
        copy_scaled(w.probe, 1.0, w.trial)
        project_step(w, s)
        if s.clipped or not math.isfinite(s.step_norm):
            copy_scaled(w.trial, 1.0, w.probe)
        # Compute the gain ratio from the uncorrected step's predicted_reduction.
        s.predicted_reduction, s.step_norm, s.clipped = predicted_reduction, step_norm, 0
