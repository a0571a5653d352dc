"""The correct digits of a solution, against a reference that no solver under test produced."""

import math

import numpy as np

from leastwise.base.arrays import Array
from leastwise.problem.descriptors import Reference
from leastwise.verification.objective import LinearPoint, NonlinearPoint, Point, compute_norm
from leastwise.verification.optimality import NEGLIGIBLE_EFFECT, generate_damped_steps

SAME_MINIMUM_RTOL = 1e-4  # A reference is rounded, so a cost or a residual norm this close to it is no different.
_MIN_ERROR = 1e-16  # An exact solution is given the 16 digits of double precision.


def count_digits(points: list[Point], reference: Reference) -> float:
    """−log₁₀ of the relative error of a feasible solution's columns, from 0 up to `reference.digits`.

    The error is that of the worst parameter where the solution is unique. Otherwise it is that of the residual and
    the minimum-norm solution for a linear problem, of the residual for a bounded one, and of the cost for a nonlinear
    one. A nonlinear cost below the reference's has an error of zero.
    """
    errors = [_compute_error(point, x, reference) for point, x in zip(points, get_reference_columns(reference))]
    error = float(_compute_cost_error(points, reference) if reference.x is None else np.max(errors, initial=0.0))
    return min(-math.log10(max(error, _MIN_ERROR)), reference.digits) if error < 1 else 0.0


def get_reference_columns(reference: Reference) -> list[Array]:
    """The reference solution for each right-hand side; empty if it is not known."""
    return [] if reference.x is None else list(np.atleast_2d(np.transpose(reference.x)))


def _compute_error(point: Point, expected: Array, reference: Reference) -> float:
    x = np.asarray(reference.canonical(point.x.copy())) if reference.canonical else point.x
    if isinstance(point, LinearPoint) and not reference.unique:
        error = _scale_error(compute_norm(point.J @ (x - expected)), compute_norm(point.b))
        return error if point.bounded else max(error, _scale_error(compute_norm(x - expected), compute_norm(expected)))
    if not reference.unique:
        return min(_compute_parameter_error(point, x, expected), _compute_cost_error([point], reference))
    if isinstance(point, NonlinearPoint):
        min_norm = math.sqrt(2 * reference.cost)
        is_lower = point.residual_norm < (1 - SAME_MINIMUM_RTOL) * min(min_norm, point.compute_residual_norm(expected))
        if is_lower and min_norm - point.residual_norm > NEGLIGIBLE_EFFECT * point.scaled_x_norm:
            return 0.0
    return _compute_parameter_error(point, x, expected)


def _compute_parameter_error(point: Point, x: Array, expected: Array) -> float:
    scales = np.abs(expected).astype(float)
    if isinstance(point, NonlinearPoint) and not scales.any():
        scales = np.abs(point.problem.x0)
    if not scales.all():
        # Where expected[j] is 0, the scale is the x[j] at which Dⱼxⱼ would equal the largest such term.
        matching = np.max(point.D * scales) / point.D
        fallback = scales.max() or (compute_norm(point.b) / point.D if isinstance(point, LinearPoint) else 1.0)
        scales = np.where(scales > 0, scales, np.where((matching > 0) & (matching < np.inf), matching, fallback))
    return float(np.max(np.where(x == expected, 0.0, np.abs(x - expected) / scales), initial=0.0))


def _compute_cost_error(points: list[Point], reference: Reference) -> float:
    residual_norm, min_norm = compute_norm([point.residual_norm for point in points]), math.sqrt(2 * reference.cost)
    if residual_norm <= min_norm:
        return 0.0
    error = _scale_error(residual_norm - min_norm, min_norm) * _scale_error(residual_norm + min_norm, min_norm)
    scale = compute_norm([point.scaled_x_norm for point in points])
    if not min_norm <= NEGLIGIBLE_EFFECT * scale < np.inf:
        return error
    # A cost of zero has no relative error, so use the distance to the root, relative to ‖Dx‖.
    if isinstance(points[0], NonlinearPoint):  # Limit the scale, which a diverging x would inflate.
        start = NonlinearPoint(points[0].problem, points[0].problem.x0)
        scale = min(scale, start.scaled_x_norm + start.residual_norm)
    distance = compute_norm([compute_norm(point.D * next(generate_damped_steps(point))) for point in points])
    return min(error, _scale_error(max(residual_norm, distance), scale))


def _scale_error(error: float, scale: float) -> float:
    return error and (error / scale if scale else np.inf)
