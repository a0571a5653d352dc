"""The rules for the step size: a trust region and a backtracking line search."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import lean
from leastwise.linalg.unrolled import copy_scaled
from leastwise.nonlinear.interface import compute_direction
from leastwise.nonlinear.state import Model, State

_MIN_BACKTRACK = 0.1  # Interpolation across a steep rise would shorten the step too much (Dennis and Schnabel 1983).


class Search(NamedTuple):
    """A rule for the step size: its two slots, and its options with their defaults."""

    compute_step: Callable[..., None]
    update_step_size: Callable[..., None]
    options: Mapping[str, float]


@lean
def _compute_step_in_radius(model: Model, s: State, p: Array) -> None:
    compute_direction(model, s.radius / s.residual_norm, p)


@lean
def _update_radius(s: State, gain_ratio: float) -> None:
    if gain_ratio > s.good_ratio and gain_ratio > s.accept_ratio:
        s.radius *= s.grow
    elif not (gain_ratio >= s.poor_ratio and gain_ratio > s.accept_ratio):
        s.radius = s.shrink * min(s.radius, s.step_norm)  # A radius above step_norm would repeat the same trial.


@lean
def _compute_step_on_line(model: Model, s: State, p: Array) -> None:
    compute_direction(model, math.inf, p)
    copy_scaled(p, s.step_fraction, p)


@lean
def _update_step_fraction(s: State, gain_ratio: float) -> None:
    if gain_ratio > s.accept_ratio:
        s.step_fraction = 1.0
    else:  # Take the minimum of the parabola through the cost and slope at x and the cost at the trial.
        minimum = 0.5 * s.slope / (s.slope - gain_ratio * s.predicted_reduction)
        s.step_fraction *= min(minimum if minimum > _MIN_BACKTRACK else _MIN_BACKTRACK, s.shrink)


# The ratios are the usual ones (Moré 1978).
_SHARED_OPTIONS = {"shrink": 0.5, "accept_ratio": 1e-4}
_RADIUS_OPTIONS = {"first_radius": 1.0, "restraint": 0.0, "grow": 2.0, "good_ratio": 0.75, "poor_ratio": 0.25}
trust_region = Search(_compute_step_in_radius, _update_radius, _RADIUS_OPTIONS | _SHARED_OPTIONS)
line_search = Search(_compute_step_on_line, _update_step_fraction, _SHARED_OPTIONS)
