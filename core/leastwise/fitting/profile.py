"""Confidence limits by profiling: fix one parameter, refit the others, and measure the increase in cost.

At the limit, τ = √(2·Δcost)/s equals the quantile of the interval (Bates and Watts 1988, ch. 6). For a linear model τ
is the distance in standard errors, and the interval is the usual one.
"""

import math
from functools import cache

import numpy as np

from leastwise.api.dispatch import solve
from leastwise.base.arrays import Array, Bounds
from leastwise.base.errors import InputError
from leastwise.nonlinear.evaluator import Evaluator
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Status

_MAX_DOUBLINGS = 25  # Beyond 2²⁴ times the first step a refit loses its digits, so the limit is the bound.
_STEP_GROWTH = 1e3  # A first step whose τ is below 1/_STEP_GROWTH of the quantile is lengthened by this factor.
_MAX_GROWTH = 1e60  # Limits that lengthening to 20 refits, since the profile may be flat.
_MAX_EXCESS = 10.0  # Clips a steep profile, which would otherwise slow the interpolation in Brent's method.
_ROOT_TOLERANCE = 1e-7  # Relative to the bracket; about the accuracy of τ, a root of a difference of costs.
_EDGE_TOLERANCE = 1e-6  # A root this close to an undefined point is the edge of the model's domain.
_UNCONVERGED_TOLERANCE = 1e-3  # A root this close to an unconverged refit may be an artefact of it.


def find_profile_limit(
    problem: NonlinearProblem, bounds: Bounds, j: int, side: int, half_width: float, threshold: float
) -> float:
    """The value of parameter j, on one `side` (±1), at which √(2·Δcost) reaches `threshold`.

    `problem` starts at the solution, and `half_width` is the distance that the linear model predicts. The limit is the
    bound if that comes first, and NaN if the refit there does not converge.
    """
    from scipy.optimize import brentq

    estimate, bound = float(problem.x0[j]), float(bounds[side > 0][j])
    step = side * (half_width if math.isfinite(half_width) else abs(estimate) or 1.0)
    inside: list[Array] = [problem.x0]
    unconverged, undefined = [], []
    evaluator = Evaluator(problem)
    min_norm = evaluator.first_residual()[1] / threshold  # In these units no square overflows.

    @cache
    def compute_excess(value: float) -> float:
        if value == estimate:
            return -1.0
        # Each refit starts from the nearest point within the interval, so that it follows the same local minimum.
        start = min(inside, key=lambda x: abs(x[j] - value)).copy()
        lower, upper = bounds[0].copy(), bounds[1].copy()
        start[j] = lower[j] = upper[j] = value
        try:
            with np.errstate(all="ignore"):
                refit = solve(problem.replace(x0=start, bounds=(lower, upper)))
        except InputError:  # The model's domain ends before this value.
            undefined.append(value)
            return 1.0
        refit_norm = evaluator.compute_norm(evaluator.residual(refit.x)) / threshold
        ratio = math.sqrt(max((refit_norm - min_norm) * (refit_norm + min_norm), 0.0))
        if ratio < 1:
            inside.append(np.array(refit.x))
        elif refit.status == Status.BUDGET_EXHAUSTED:
            unconverged.append(value)
        return min(ratio - 1, _MAX_EXCESS)

    # The standard error can greatly underestimate the distance, as it does for a Poisson mean at zero.
    max_step = min(abs(bound - estimate), _MAX_GROWTH * half_width) if math.isfinite(half_width) else 0.0
    while abs(_STEP_GROWTH * step) < max_step and compute_excess(estimate + step) < 1 / _STEP_GROWTH - 1:
        step *= _STEP_GROWTH
    near = estimate
    for far in _list_bracket_points(estimate, step):
        far = min(far, bound) if step > 0 else max(far, bound)
        if compute_excess(far) >= 0:
            limit = brentq(compute_excess, near, far, xtol=_ROOT_TOLERANCE * abs(far - near), disp=False)
            if any(abs(value - limit) <= _EDGE_TOLERANCE * abs(far - near) for value in undefined):
                return float(max((x[j] for x in inside), key=lambda value: side * value))
            tolerance = _UNCONVERGED_TOLERANCE * abs(limit - estimate)
            return math.nan if any(abs(value - limit) <= tolerance for value in unconverged) else limit
        if far == bound:
            break
        near = far
    return bound


def _list_bracket_points(estimate: float, step: float) -> list[float]:
    """Points at growing distances. Zero is often a pole with another minimum beyond it, so approach it gradually."""
    toward_zero = [estimate / 4**k for k in range(1, 6)] if estimate * step < 0 else []
    return sorted(toward_zero + [estimate + step * 2.0**k for k in range(-1, _MAX_DOUBLINGS)], reverse=step < 0)
