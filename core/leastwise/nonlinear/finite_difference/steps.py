"""The error model of a finite difference, and the rules for its step that dense and sparse Jacobians share.

A difference over a step h has two relative errors. Rounding gives noise/‖Δr‖, which falls as h grows. Truncation
gives about t = ‖Δ²r‖/‖Δr‖ for a forward difference and t² for a central one, and rises with h. A step of √ε|x|
balances them only if |x| is the scale on which r curves and r is computed in double precision, so it is tried first
and checked with one more evaluation. Where it fails, both errors are measured and the step is computed from them.
"""

import math
from typing import Any

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import jitable, kernel

# The rows of `FiniteDifferences.steps`, which has a column for each parameter. Kernels take one array fastest.
RELATIVE_STEP, ABSOLUTE_STEP = 0, 1  # The forward step is max(RELATIVE_STEP·|x|, ABSOLUTE_STEP).
CENTRAL_STEP = 2  # The three-point step from the last search, or 0.
COLUMN_NORM, COLUMN_ERROR = 3, 4  # The norm and the estimated relative error of the last column of J.
ERROR_TOLERANCE = 5  # A forward COLUMN_ERROR above this starts a search.
STEPPED_X, IS_STEPPED = 6, 7  # x + h in the last difference, and whether the bounds allowed that step.

TINY = 1e-300  # Replaces a divisor of zero.
MIN_STEP_ULPS = 4  # x + h and x + 2h stay distinct from x after rounding.
MAX_COLUMN_ERROR = 0.1  # A column with a larger relative error has no correct digit, and counts as unresolved.
MAX_INITIAL_ERROR = 1e-4  # A first Jacobian with a larger error suggests noise above double precision.
DEFAULT_CENTRAL_STEP = 6e-6  # ε^(1/3), relative to |x|: where the errors balance if r curves on the scale of x.
MIN_SETTLED_FACTOR, MAX_SETTLED_FACTOR = 0.3, 5  # Scaling a step by less gains too little to repay two evaluations.
_MIN_FACTOR, _MAX_FACTOR = 1e-3, 1e4  # The error model is local, so one update extrapolates no further.
_MAX_TRUNCATION = 0.3  # Above this the Taylor series behind the error model does not apply.
_TARGET_ROUNDING = 1e-11  # About ε^(2/3): the goal where no truncation error is measurable.


@kernel
def assess_step(first: float, second: float, noise: float, order: float) -> tuple[float, float, float, float]:
    """The rounding error, t, the total error rounding + t**order, and the factor on h that balances its terms.

    `first` and `second` are ‖Δr‖ and ‖Δ²r‖. Up to 4·noise of `second` is rounding error, by its weights (1, -2, 1).
    """
    if not math.isfinite(first + second):
        return 0.0, math.inf, math.inf, _MIN_FACTOR
    rounding = noise / first if first else math.inf
    truncation = max(second - 4 * noise, 0.0) / max(first, noise, TINY)
    bias = truncation * truncation if order == 2 else truncation**order
    factor = (rounding / bias) ** (1 / 3) if bias else rounding / _TARGET_ROUNDING
    factor = _MIN_FACTOR if truncation > _MAX_TRUNCATION else min(max(factor, _MIN_FACTOR), _MAX_FACTOR)
    return rounding, truncation, rounding + bias, factor


@jitable
def fit_parabola(change_a: Any, change_b: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """r′ and a·r″/2 at x, from the changes in r at x + a and x + b. The arguments are scalars or arrays."""
    slope_a = change_a / a
    curvature = (change_b / b - slope_a) * (a / (b - a))
    return slope_a - curvature, curvature


@jitable
def compute_central_step(size: Any, noise_factor: float) -> Any:
    """The three-point step that balances the two errors if r curves on the scale `size`."""
    return (EPS * max(noise_factor, 1.0)) ** (1 / 3) * size


@jitable
def can_step_both_ways(x: Any, h: Any, lower: Any, upper: Any) -> Any:
    """Whether x ± h is within the bounds and away from zero, the commonest edge of a function's domain."""
    return (h < abs(x) / 2) & (lower <= x - h) & (x + h <= upper)


@kernel
def step_within_bounds(x: Array, h: Array, step_count: int, lower: Array, upper: Array) -> Array:
    """Overwrite h with x ± h, clipped: away from zero if `step_count` steps fit, and else towards the further bound."""
    for j in range(len(x)):
        step = math.copysign(h[j], x[j])
        end = x[j] + step_count * step
        if not (lower[j] <= end <= upper[j] and math.isfinite(end)):
            step = abs(step) if upper[j] - x[j] > x[j] - lower[j] else -abs(step)
        h[j] = min(max(x[j] + step, lower[j]), upper[j])
    return h
