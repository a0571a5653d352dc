"""The scoring rule: the verdict on a solution x and its `success` flag."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.problem.descriptors import Problem, Reference
from leastwise.verification import optimality
from leastwise.verification.digits import SAME_MINIMUM_RTOL, count_digits, get_reference_columns
from leastwise.verification.objective import NonlinearPoint, Point, compute_norm, get_solution_shape, make_points

VERDICTS = ("solved", "other-minimum", "failed", "false-success", "crashed", "timed-out", "not-applicable")
_SOLVED_DIGITS = 4.0  # The customary pass mark on NIST's certified regressions.
_PUBLISHED_COST_RTOL = 1e-5  # Other local minima may be published to only six digits.
_MAX_BACKWARD_ERROR = 1e-13  # About 450ε: a backward-stable solver stays below it, with a margin for the dimensions.
_DIVERGENCE_RATIO = 1e3  # A parameter this many times larger than its start and its reference may be diverging.


@dataclass(frozen=True)
class Judgement:
    """The score of a solution.

    Attributes:
        verdict: `solved`, `other-minimum`, `failed` or `false-success`.
        reason: The reason for the verdict, in a sentence.
        digits: Correct digits; 0 if x is invalid or there is no reference.
        cost: The cost at x, recomputed.
        kkt_residual: The scaled projected gradient; None if x is invalid.
        backward_error: For a linear problem without bounds; otherwise None.
    """

    verdict: str
    reason: str
    digits: float = 0.0
    cost: float = math.inf
    kkt_residual: float | None = None
    backward_error: float | None = None


def compute_required_digits(reference: Reference) -> float:
    """The digits that count as solved: 4, or `reference.attainable` − 1 if that is less."""
    return max(min(_SOLVED_DIGITS, round(reference.attainable - 1, 2), reference.digits), 0.0)


def judge(problem: Problem, x: Any, success: bool, reference: Reference | None = None) -> Judgement:
    """Score the solution x. `success` decides only between `failed` and `false-success`.

    Without a reference, any minimum counts as solved.
    """
    failure, shape, x = "false-success" if success else "failed", get_solution_shape(problem), np.asarray(x)
    dtype_kinds = "iufc" if problem.kind == "linear" else "iuf"
    if x.shape != shape or x.dtype.kind not in dtype_kinds or not np.isfinite(x).all():
        return Judgement(failure, f"x is not an array of finite numbers of shape {shape}.")
    with np.errstate(all="ignore"):
        points = make_points(problem, x)
        if not all(map(optimality.is_feasible, points)):
            return Judgement(failure, "x is outside the bounds, or the cost at x is not finite.")
        residual_norm = compute_norm([point.residual_norm for point in points])
        cost, digits = 0.5 * residual_norm * residual_norm, count_digits(points, reference) if reference else 0.0
        kkt_residual = max(map(optimality.compute_projected_gradient, points), default=0.0)
        backward_error = optimality.compute_backward_error(points)
        verdict, reason = _select_verdict(points, cost, digits, backward_error, reference)
    return Judgement(verdict or failure, reason, digits, cost, kkt_residual, backward_error)


def _select_verdict(
    points: list[Point], cost: float, digits: float, backward_error: float | None, reference: Reference | None
) -> tuple[str | None, str]:
    """The verdict, which is None if x is not a minimum, and the reason."""
    if reference is None:
        if all(map(optimality.is_local_minimum, points)):
            return "solved", "x is a minimum. There is no reference to compare it with."
        return None, "The cost can be lowered from x."
    required = compute_required_digits(reference)
    score = f"{math.floor(10 * digits) / 10:.1f} correct digits, where {required:.1f} are required."
    if digits >= max(required, 1):
        return "solved", score
    if any(abs(cost - other) <= _PUBLISHED_COST_RTOL * other for other in reference.other_costs):
        return "other-minimum", "The cost is that of another published minimum."
    columns = get_reference_columns(reference)
    if not all(optimality.is_local_minimum(point, columns[k : k + 1]) for k, point in enumerate(points)):
        return None, f"{score} The cost can be lowered from x."
    if digits >= required:  # Less than one digit is required, so any minimum is accepted.
        return "solved", f"{score} x is a minimum."
    unique = reference.unique and reference.x is not None
    if unique and digits < 1 and backward_error is not None and backward_error > _MAX_BACKWARD_ERROR:
        return None, f"{score} The backward error, {backward_error:.1e}, exceeds {_MAX_BACKWARD_ERROR:g}."
    convex = not isinstance(points[0], NonlinearPoint)
    if unique and (convex or (digits >= 1 and cost <= (1 + SAME_MINIMUM_RTOL) * reference.cost)):
        return "failed", f"{score} The cost is at its minimum, but the parameters are not accurate."
    if isinstance(points[0], NonlinearPoint) and _is_diverging(points[0], reference):
        return "failed", f"{score} The cost approaches an asymptote as a parameter diverges."
    return "other-minimum", f"{score} x is a minimum, but not the reference's."


def _is_diverging(point: NonlinearPoint, reference: Reference) -> bool:
    scales = np.maximum(np.abs(point.problem.x0), 0 if reference.x is None else np.abs(reference.x))
    large = np.flatnonzero((np.abs(point.x) > _DIVERGENCE_RATIO * scales) & (scales > 0))
    return not all(optimality.is_determined(point, j) for j in large.tolist())
