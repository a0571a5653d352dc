"""Measures of optimality that need no reference solution and do not depend on the units."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.problem.descriptors import Problem
from leastwise.verification.objective import LinearPoint, Point, compute_norm, make_points

NEGLIGIBLE_EFFECT = 1e-10  # Under this fraction of ‖Dx‖, a residual is within the error of an 11-digit reference.
_COST_RTOL = 1e-6  # A relative decrease of the cost that disproves a minimum; above the usual ftol of 1e-8.
_STEP_RTOL = 1e-6  # A relative Gauss-Newton step below this leaves six digits, two more than `solved` requires.
_ROOT_CONTRACTION = 0.9  # Near a root, even a multiple one, a Gauss-Newton step leaves less than this fraction of ‖r‖.
_VANISHING_RATIO = 1.1  # Newton's step halves x at a double root at 0, so |x + p| = |p|; this adds a margin of 10%.
_BOUND_RTOL = 1e-12  # A bound violation under this fraction of ‖Dx‖ is the rounding error of a change of units.
_ROUNDING_RTOL = 100 * EPS  # The relative rounding error of a residual or an SVD, with a margin for the dimensions.
_GRAM_RTOL = 1e-8  # A method based on AᵀA resolves ‖r‖ only to about √ε‖Dx‖, and may report convergence there.
_COST_ROUNDING, _STEP_ROUNDING = 16 * EPS, 4 * EPS  # The rounding errors of ‖r‖² over ‖Dx‖‖r‖, and of Jp over ‖Dp‖.
_MIN_EFFECT = 1e-3  # If |Dⱼxⱼ| is under this fraction of ‖r‖, a scaled step of length ‖r‖ exceeds 1000 |xⱼ|.
_MAX_RELATIVE_STEP = 0.01  # A parameter is determined only if the model's minimum is within 1% of it.
_DAMPINGS = np.logspace(-14, 3, 35)  # √λ, from the rounding level of the scaled J to well above its norm.
_LSMR_DAMPINGS = (0, 1e-3, 1e-2, 0.1, 1, 10)  # Fewer, since each needs its own iterative solve.
_LSMR_RTOL, _LSMR_MAX_ITERATIONS = 1e-10, 300  # These trade time against missed descent in an ill-conditioned J.
_AXIS_STEPS = np.concatenate([np.logspace(-5, -1, 5), 0.25 * np.arange(1, 4), 2.0 ** np.arange(10)])  # In log |xⱼ|.
_AXIS_RESOLUTION = 0.01  # The bisection at a plateau's edge trades evaluations against missing a narrower dip.
_MAX_AXES, _MAX_BREAKPOINTS = 200, 50  # These limit the time: an axis takes tens of evaluations, a breakpoint an SVD.


def is_minimum(problem: Problem, x: Any) -> bool:
    """Whether x is within the bounds, and a local search from it finds no lower cost.

    The search tries Gauss-Newton steps over a range of dampings and, for a nonlinear problem, follows each coordinate
    axis while the cost is constant, which detects a plateau. x passes unless the recomputed cost decreases by a
    relative 1e-6 and by more than its rounding error.
    """
    with np.errstate(all="ignore"):
        return all(map(is_local_minimum, make_points(problem, x)))


def compute_kkt_residual(problem: Problem, x: Any) -> float:
    """The largest entry of the projected gradient, with the columns scaled, relative to ‖r‖ + ‖Dx‖."""
    with np.errstate(all="ignore"):
        return max(map(compute_projected_gradient, make_points(problem, x)), default=0.0)


def compute_orthogonality_loss(Q: Any) -> float:
    """‖I − QᴴQ‖₂."""
    error = np.eye(Q.shape[1]) - Q.conj().T @ Q
    return float(np.linalg.norm(error, 2)) if np.isfinite(error).all() else np.inf


def compute_projected_gradient(point: Point) -> float:
    """`compute_kkt_residual` of one point."""
    g, D = point.gradient, point.D
    if point.bounded:
        g = np.where(D > 0, np.clip(g, D * (point.x - point.upper), D * (point.x - point.lower)), 0.0)
    largest, scale = float(np.abs(g).max(initial=0.0)), compute_norm(point.r) + point.scaled_x_norm
    return largest and float(np.nan_to_num(np.divide(largest, scale), nan=np.inf, posinf=np.inf))


def compute_backward_error(points: list[Point]) -> float | None:
    """The smallest relative change in A, with its columns scaled, for which x is the exact least-squares solution.

    This is the estimate of Karlson and Waldén (1997). It is None if there are bounds, or A is large and sparse.
    """
    if not all(isinstance(p, LinearPoint) and isinstance(p.J, np.ndarray) and not p.bounded for p in points):
        return None
    if not (points and points[0].scaled_J.any()):
        return 0.0
    U, s, _ = np.linalg.svd(points[0].scaled_J, full_matrices=False)
    terms = [s * (U.conj().T @ p.r) / np.hypot(s * p.scaled_x_norm, p.residual_norm) for p in points if p.residual_norm]
    return float(np.nan_to_num(np.max([0.0, *map(compute_norm, terms)]) / s[0], nan=np.inf, posinf=np.inf))


def is_feasible(point: Point) -> bool:
    """Whether the cost is finite and the bounds hold to within rounding error."""
    violation = np.abs(point.clip(point.x) - point.x)
    if not point.residual_norm < np.inf:
        return False
    return not (violation.any() and compute_norm(point.D * violation) >= _BOUND_RTOL * point.scaled_x_norm)


def is_local_minimum(point: Point, candidates: Iterable[Array] = ()) -> bool:
    """`is_minimum` of one point. For a linear problem, `candidates` are further points to try."""
    if not is_feasible(point):
        return False
    if point.residual_norm == 0:
        return True
    linear = isinstance(point, LinearPoint)
    slack = (_GRAM_RTOL if linear else _ROUNDING_RTOL) * point.scaled_x_norm / point.residual_norm
    rounding = _COST_ROUNDING * point.scaled_x_norm / point.residual_norm
    threshold = point.residual_norm * np.sqrt(max(1 - _COST_RTOL - slack * slack - rounding, 0.0))
    damped_steps = generate_damped_steps(point)
    newton = next(damped_steps)
    if not linear and _is_negligible(point, newton):
        if point.compute_residual_norm(point.clip(point.x + newton)) < _ROOT_CONTRACTION * point.residual_norm:
            return True  # x is a root to within _STEP_RTOL.
    else:
        other_steps = (x - point.x for x in candidates) if linear else _generate_restricted_steps(point)
        steps = chain([newton], damped_steps, other_steps, _generate_breakpoint_steps(point))
        if any(_bound_residual_norm(point, p) < threshold for p in steps):
            return False
    axes = np.argsort(point.D * point.x_scale)[:_MAX_AXES]  # The parameters with the smallest effect on r.
    return linear or not any(_has_axis_descent(point, j, sign, threshold) for j in axes for sign in (1, -1))


def is_determined(point: Point, j: int) -> bool:
    """Whether a bound or the cost determines x[j], as opposed to the cost approaching an asymptote along it.

    In the linear model, doubling x[j] must raise the cost for any values of the others, and the minimum must be near.
    """
    if not point.lower[j] < point.x[j] < point.upper[j]:
        return True
    J, D, selector = point.scaled_J, point.D, np.arange(len(point.x)) == j
    column = J @ selector
    # The component of column j that is orthogonal to the other free columns.
    component = column + J @ (D * next(_generate_steps(point, _find_free(point) & ~selector, column)))
    effect = compute_norm(component) * D[j] * point.x_scale[j]
    is_near = abs(component @ point.r) < _MAX_RELATIVE_STEP * effect * compute_norm(component)
    return bool(effect > np.sqrt(_COST_RTOL) * point.residual_norm and is_near)


def generate_damped_steps(point: Point, mask: Array | bool = True) -> Iterator[Array]:
    """The Gauss-Newton step in the free variables of `mask`, then steps with increasing damping."""
    return _generate_steps(point, _find_free(point) & mask, point.r)


def _find_free(point: Point) -> Array:
    if not point.bounded:
        return point.D > 0
    distance = np.where(point.gradient > 0, point.x - point.lower, point.upper - point.x)
    return point.D * distance > _COST_RTOL * point.residual_norm


def _generate_steps(point: Point, free: Array, r: Array) -> Iterator[Array]:
    for scaled_step in _solve_damped(point.scaled_J[:, np.flatnonzero(free)], r):
        p = np.zeros(len(free), scaled_step.dtype)
        p[free] = -scaled_step / point.D[free]
        yield p


def _generate_restricted_steps(point: Point) -> Iterator[Array]:
    """Steps that fix the parameters with almost no effect on r, which scaling would move beyond the linear model."""
    insensitive = (point.x != 0) & (point.D * point.x_scale < _MIN_EFFECT * point.residual_norm)
    if insensitive.any() and not insensitive.all():
        yield from generate_damped_steps(point, ~insensitive)


def _generate_breakpoint_steps(point: Point) -> Iterator[Array]:
    """Follow the Gauss-Newton step to the first bound, fix that variable, and repeat with the others."""
    free, p = _find_free(point), np.zeros(len(point.x))
    for _ in range(_MAX_BREAKPOINTS if point.bounded else 0):
        direction = next(_generate_steps(point, free, point.r + point.scaled_J @ (point.D * p)))
        distance = np.where(direction > 0, point.upper, point.lower) - point.x - p
        fractions = np.where(direction != 0, np.maximum(distance / direction, 0), np.inf)
        fraction = fractions.min(initial=1.0)
        p = p + fraction * direction
        yield p
        if not fraction < 1:
            return
        free &= fractions > fraction


def _solve_damped(J: Any, r: Array) -> Iterator[Array]:
    if isinstance(J, np.ndarray):
        U, s, Vh = np.linalg.svd(J, full_matrices=False)
        c = U.conj().T @ r
        yield Vh.conj().T @ np.where(s > _ROUNDING_RTOL * s.max(initial=0.0), c / s, 0.0)
        yield from (Vh.conj().T @ (c * s / (s * s + damping * damping)) for damping in _DAMPINGS)
    else:
        from scipy.sparse.linalg import lsmr

        for damping in _LSMR_DAMPINGS:
            yield lsmr(J, r, damping, _LSMR_RTOL, _LSMR_RTOL, conlim=0, maxiter=_LSMR_MAX_ITERATIONS)[0]


def _bound_residual_norm(point: Point, p: Array) -> float:
    """‖r(x + p)‖ plus the step's rounding error, which along a null direction could be mistaken for a decrease."""
    x = point.clip(point.x + p)
    return point.compute_residual_norm(x) + _STEP_ROUNDING * compute_norm(point.D * (x - point.x))


def _is_negligible(point: Point, p: Array) -> bool:
    """Whether each |p[j]| is under _STEP_RTOL of x[j] or at rounding level, ignoring any x[j] that converges to 0."""
    step, effect, scale = np.abs(p), point.D * np.abs(p), point.scaled_x_norm
    vanishing = (np.abs(point.x + p) <= _VANISHING_RATIO * step) & (effect <= NEGLIGIBLE_EFFECT * scale)
    return bool(((step <= _STEP_RTOL * point.x_scale) | vanishing | (effect <= _ROUNDING_RTOL * scale)).all())


def _has_axis_descent(point: Point, j: int, sign: int, threshold: float) -> bool:
    """Whether the residual norm falls below `threshold` along axis j before it rises by the same amount."""

    def evaluate_step(step: float) -> float:
        x = point.x.copy()
        x[j] = x[j] * np.exp(sign * step) if x[j] else sign * step  # Geometric steps cross a plateau of any width.
        return point.compute_residual_norm(point.clip(x))

    ceiling, near = 2 * point.residual_norm - threshold, 0.0
    for far in _AXIS_STEPS:
        if not threshold <= (residual_norm := evaluate_step(far)) <= ceiling:
            break
        near = far
    while residual_norm >= threshold and near >= _AXIS_RESOLUTION and far - near > _AXIS_RESOLUTION:
        middle = (near + far) / 2  # Bisect the last step, which may have skipped a decrease at the plateau's edge.
        residual_norm = evaluate_step(middle)
        near, far = (middle, far) if residual_norm <= ceiling else (near, middle)
    return bool(residual_norm < threshold)
