"""Dense Jacobians by finite differences, with a step for each parameter. `steps.py` has the error model."""

import math
from collections.abc import Callable

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import kernel
from leastwise.linalg.unrolled import copy_scaled
from leastwise.linalg.vectors import norm
from leastwise.nonlinear.finite_difference.steps import (
    ABSOLUTE_STEP,
    CENTRAL_STEP,
    COLUMN_ERROR,
    COLUMN_NORM,
    DEFAULT_CENTRAL_STEP,
    ERROR_TOLERANCE,
    IS_STEPPED,
    MAX_COLUMN_ERROR,
    MAX_INITIAL_ERROR,
    MAX_SETTLED_FACTOR,
    MIN_SETTLED_FACTOR,
    MIN_STEP_ULPS,
    RELATIVE_STEP,
    STEPPED_X,
    TINY,
    assess_step,
    can_step_both_ways,
    compute_central_step,
    fit_parabola,
    step_within_bounds,
)

_FORWARD_TOLERANCE = 1e-5  # About 1000 times the best forward error, √ε. Above it a search repays its evaluations.
_CENTRAL_TOLERANCE_SCALE = 1e-2  # Central differences are held to this fraction of the forward tolerance.
_TOLERANCE_GROWTH = 100  # A search is repeated only once the error is this many times what the last one achieved.
_ROUNDING_DISCOUNT = 0.4  # The rounding error estimate is an upper bound; this fraction of it is typical.
_MIN_NOISE_RATIO, _MAX_NOISE_RATIO = 1e-3, 3.0  # The range of one noise measurement over its expected value.
_MAX_RELATIVE_NOISE = 1e-4  # A larger measurement indicates a model that is not smooth, rather than noise.
_NOISE_SPACINGS = 0.1, 0.17  # Fractions of the central step: short, so r⁗ is negligible, and unequal across x.
_MAX_SEARCH_ITERATIONS = 12  # Enough to scale a step by 1e40 and then bisect.
_TARGET_ERROR = 1e-9  # A search stops here, as further digits of J do not improve x.
_MIN_STEP_CHANGE = 2  # A smaller change means that the search has reached a limit on h or closed its bracket.
_MAX_FAR_STEP = 1e12  # Relative to max(|x|, 1): the longest step tried on a parameter that shows no effect.
_MAX_FORWARD_STRETCH = 10  # A forward step up to this multiple of RELATIVE_STEP·|x| needs no ABSOLUTE_STEP.
_MIN_ERROR_PRODUCT = 1e-16  # Rounding error times t is about ε at any step; less means that t was lost in the noise.
_MAX_RETRY_STEP = 1e-3  # Relative to |x|. If r is not finite at a longer step, shorten it rather than change sides.
_STEP_STRETCHES = 1.7, 3.1, 7.3  # Not integers, so that the rounding errors at these multiples of h are unrelated.
_INITIAL_STEPS = np.zeros((IS_STEPPED + 1, 1))
_INITIAL_STEPS[RELATIVE_STEP], _INITIAL_STEPS[ERROR_TOLERANCE] = math.sqrt(EPS), _FORWARD_TOLERANCE


class FiniteDifferences:
    """Differentiates one residual function at successive points, evaluating it only within the bounds.

    Attributes:
        relative_error: The largest relative error in a column of the last Jacobian.
        noise_factor: The noise in r, divided by what rounding in double precision explains.
        is_central: Whether `compute_jacobian` takes central differences.
        bounds_noise_below: Whether to apply `_compute_min_noise`. Too low a noise gives useless steps. Where the noise
            only decides when to stop, as with the user's Jacobian, it costs iterations and the bound could cost digits.
    """

    bounds_noise_below = True

    def __init__(self, residual: Callable[[Array], Array], lower: Array, upper: Array) -> None:
        self.residual, self.lower, self.upper = residual, lower, upper
        self.steps = _INITIAL_STEPS.repeat(len(lower), axis=1)
        self.columns: Array | None = None
        self.relative_error, self.noise_factor, self.noise, self.is_central = 0.0, 1.0, 0.0, False

    def compute_jacobian(self, x: Array, r: Array) -> Array:
        """J at x, where the residual is r. The next call overwrites it."""
        is_first, steps, is_central = self.columns is None, self.steps, self.is_central
        columns = self.columns = np.empty((len(x), len(r))) if self.columns is None else self.columns
        compute_differences = self._compute_central_differences if is_central else self.compute_forward_differences
        self.relative_error = compute_differences(x, r, columns)
        self.x, self.r, self.is_checked = x.copy(), r, is_central
        if self.relative_error > _FORWARD_TOLERANCE * (scale := _CENTRAL_TOLERANCE_SCALE if is_central else 1.0):
            self.noise = _estimate_noise(x, r, self.noise_factor, steps)
            for j in (steps[COLUMN_ERROR] > steps[ERROR_TOLERANCE] * scale).nonzero()[0].tolist():
                self._search_step(x, r, j, columns[j], far=not steps[COLUMN_NORM].any())
            self.relative_error = max(steps[COLUMN_ERROR].tolist())
        if is_first and self.estimate_error() > MAX_INITIAL_ERROR:
            self.calibrate_steps(x, r, far=False)
        return columns.T

    def compute_forward_differences(self, x: Array, r: Array, columns: Array) -> float:
        """Forward differences with the current steps, into the rows of `columns`. Returns the largest error."""
        points = np.empty((len(x), len(x)))
        _set_forward_points(x, r, self.lower, self.upper, self.noise_factor, self.steps, points)
        self._evaluate_points(points, columns)
        return _compute_forward_quotients(x, r, self.noise_factor, self.steps, columns)

    def estimate_error(self) -> float:
        """The error of the last forward Jacobian, from how well it predicts r at half of all its steps at once."""
        if not self.is_checked and self.columns is not None:
            self.is_checked = True
            midpoint_r = self.residual(0.5 * self.x + 0.5 * self.steps[STEPPED_X]).copy()
            error = _compute_prediction_error(midpoint_r, self.r, self.x, self.columns, self.steps)
            self.relative_error = max(_ROUNDING_DISCOUNT * self.relative_error, error) if math.isfinite(error) else 1.0
        return self.relative_error

    def calibrate_steps(self, x: Array, r: Array, *, far: bool = True) -> Array:
        """Measure the noise and search for every step at x, and return the three-point Jacobian there."""
        if self.columns is None:
            self.compute_jacobian(x, r)
        assert self.columns is not None
        self.noise = _estimate_noise(x, r, self.noise_factor, self.steps)
        J = self._search_steps(x, r, self.columns, far=far)
        self.noise = _estimate_noise(x, r, self.noise_factor, self.steps)
        ratio = self._measure_noise(x, r) / self.noise if self.noise else 1.0
        if self.bounds_noise_below and 0.0 < ratio * self.noise_factor <= _MIN_NOISE_RATIO:
            min_ratio = self._compute_min_noise(x, r, J) / self.noise
            ratio = min_ratio if ratio < _MIN_NOISE_RATIO * min_ratio else ratio
        if _MIN_NOISE_RATIO < ratio * self.noise_factor < _MAX_NOISE_RATIO:
            ratio = 1.0 / self.noise_factor  # Rounding in double precision explains the measurement.
        is_unchanged = 1 / _MAX_NOISE_RATIO < ratio < _MAX_NOISE_RATIO
        if 0.0 < ratio < _MAX_RELATIVE_NOISE / (EPS * self.noise_factor) and not is_unchanged:
            self.noise, self.noise_factor = self.noise * ratio, self.noise_factor * ratio
            self.steps[CENTRAL_STEP] *= ratio ** (1 / 3)
            J = self._search_steps(x, r, self.columns, far=far)
        self.is_checked = True
        return J

    def measure_step_dependence(self, x: Array, r: Array, j: int, column: Array) -> float:
        """The largest change in `column` when its step is lengthened: a sample of its error that needs no model."""
        other, max_change = column.copy(), 0.0
        for factor in _STEP_STRETCHES if self.steps[CENTRAL_STEP, j] else ():
            self._compute_three_point_column(x, r, j, factor * self.steps[CENTRAL_STEP, j], other)
            max_change = max(max_change, norm(other - column))
        return max_change

    def _compute_central_differences(self, x: Array, r: Array, columns: Array) -> float:
        points, backward_r = np.empty((2, len(x), len(x))), np.empty_like(columns)
        _set_central_points(x, self.lower, self.upper, self.noise_factor, self.steps, points)
        with np.errstate(all="ignore"):
            self._evaluate_points(points[0], columns)
            self._evaluate_points(points[1], backward_r)
        return _compute_central_quotients(x, r, self.noise_factor, self.steps, columns, backward_r)

    def _evaluate_points(self, points: Array, out: Array) -> None:
        residual = self.residual
        for j, is_stepped in enumerate(self.steps[IS_STEPPED].tolist()):
            if is_stepped:
                out[j] = residual(points[j])

    def _search_steps(self, x: Array, r: Array, columns: Array, *, far: bool = False) -> Array:
        for j in range(len(x)):
            self._search_step(x, r, j, columns[j], far=far)
        self.relative_error = max(self.steps[COLUMN_ERROR].tolist())
        return columns.T

    def _search_step(self, x: Array, r: Array, j: int, column: Array, *, far: bool) -> None:
        """Find the best step for a three-point difference in xⱼ, and write that difference to `column`.

        A parameter that shows no effect is moved by more than max(|xⱼ|, 1) only if `far` is set.
        """
        size, steps = abs(float(x[j])), self.steps[:, j]
        min_step, max_step = MIN_STEP_ULPS * math.ulp(size), max(self.upper[j] - x[j], x[j] - self.lower[j]) / 2
        max_flat_step = min(max_step, max(size, 1.0) * (_MAX_FAR_STEP if far else 1.0))
        h = min(max(steps[CENTRAL_STEP] or compute_central_step(size or 1.0, self.noise_factor), min_step), max_step)
        too_short, too_long = 0.0, math.inf
        best_error, best_h, forward_h, forward_error = MAX_COLUMN_ERROR, 0.0, 0.0, 0.0
        candidate, column[:], steps[COLUMN_NORM] = np.empty_like(r), 0.0, 0.0
        for _ in range(_MAX_SEARCH_ITERATIONS if h >= min_step else 0):
            first, second = self._compute_three_point_column(x, r, j, h, candidate)
            rounding, truncation, error, factor = assess_step(first, second, self.noise, 2.0)
            if error < best_error:
                best_error, best_h, column[:], steps[COLUMN_NORM] = error, h, candidate, first / h
                truncation = max(truncation, rounding, _MIN_ERROR_PRODUCT / max(rounding, TINY))
                forward_h = h * math.sqrt(rounding / truncation)
                forward_error = rounding * h / forward_h if forward_h else 0.0
            if error < _TARGET_ERROR or (error < MAX_COLUMN_ERROR and MIN_SETTLED_FACTOR < factor < MAX_SETTLED_FACTOR):
                break
            too_short, too_long = (h, too_long) if factor > 1 else (too_short, h)
            previous_h, h = h, min(max(h * factor, min_step), max_step if first else max(max_flat_step, h))
            if not too_short < h < too_long:
                h = math.sqrt(too_short) * math.sqrt(too_long)
            if not 0 < h < math.inf or 1 / _MIN_STEP_CHANGE < h / previous_h < _MIN_STEP_CHANGE:
                break
        steps[CENTRAL_STEP], steps[COLUMN_ERROR] = best_h, best_error if best_h else 0.0
        if forward_h:
            default = math.sqrt(EPS * max(self.noise_factor, 1.0))
            steps[RELATIVE_STEP] = min(default, _MAX_FORWARD_STRETCH * forward_h / size) if size else default
            steps[ABSOLUTE_STEP] = forward_h if forward_h > _MAX_FORWARD_STRETCH * default * size else 0.0
            steps[ERROR_TOLERANCE] = min(max(_TOLERANCE_GROWTH * forward_error, _FORWARD_TOLERANCE), MAX_COLUMN_ERROR)

    def _compute_three_point_column(self, x: Array, r: Array, j: int, h: float, out: Array) -> tuple[float, float]:
        """Write ∂r/∂xⱼ to `out`, by a central difference or else a one-sided one. Returns ‖Δr‖ and ‖Δ²r‖."""
        value, lower, upper = float(x[j]), self.lower[j], self.upper[j]
        outward, first, second = math.copysign(h, value), math.inf, math.inf
        central = [(h, -h)] if can_step_both_ways(value, h, lower, upper) else []
        for a, b in (*central, (outward, 2 * outward), (-outward, -2 * outward)):
            if lower <= value + min(a, b) and value + max(a, b) <= upper:
                point_a, point_b = x.copy(), x.copy()
                point_a[j], point_b[j] = value + a, value + b
                a, b = point_a[j] - value, point_b[j] - value
                with np.errstate(all="ignore"):
                    out[:] = self.residual(point_a)
                    first, second = _fit_parabolas(out, self.residual(point_b), r, a, b)
                if math.isfinite(first + second) or h > _MAX_RETRY_STEP * abs(value) > 0:
                    break
        return first, second

    def _measure_noise(self, x: Array, r: Array) -> float:
        """The noise in r, from fourth differences, in which a smooth function cancels (Moré and Wild 2011)."""
        h = np.where(self.steps[CENTRAL_STEP] > 0, self.steps[CENTRAL_STEP], DEFAULT_CENTRAL_STEP * np.abs(x))
        spacing, estimates = h * np.linspace(*_NOISE_SPACINGS, len(x)), []
        # Noise is the same on both sides of x and at any spacing. A jump or a kink is not, so take the minimum.
        for d in (spacing, -0.3 * spacing):
            d = np.where((self.lower <= x + 4 * d) & (x + 4 * d <= self.upper), d, -d)
            d = np.where((self.lower <= x + 4 * d) & (x + 4 * d <= self.upper), (x + d) - x, 0.0)
            points = [np.clip(x + k * d, self.lower, self.upper) for k in range(1, 5)]
            with np.errstate(all="ignore"):
                fourth = np.diff([r, *(self.residual(point).copy() for point in points)], n=4, axis=0)[0]
            estimates.append(norm(fourth) / math.sqrt(70))  # The norm of the weights (1, -4, 6, -4, 1).
        # At the edge of the domain only one side is finite, and it often has a cusp: report no measurement.
        return min(estimates) if math.isfinite(sum(estimates)) else 0.0

    def _compute_min_noise(self, x: Array, r: Array, J: Array) -> float:
        """A lower bound on the noise in r, which replaces a measurement that is far below it.

        Rounding errors at equally spaced points often cancel exactly in a fourth difference. If they do so in the rows
        that dominate, the measurement is too low by any factor. Two errors cannot cancel like that: the rounding of
        the sampled values, and the change in r that J does not predict when x moves by one ulp (two evaluations).
        """
        neighbor, steps = np.nextafter(x, np.where(x < self.upper, self.upper, self.lower)), self.steps
        with np.errstate(all="ignore"):
            mismatch = norm(self.residual(neighbor.copy()) - r - J @ (neighbor - x))
            jacobian_error = (steps[COLUMN_ERROR] * steps[COLUMN_NORM]) @ np.abs(neighbor - x)
            sample_norm = norm(r) + norm(steps[COLUMN_NORM] * steps[CENTRAL_STEP])
        return max(math.ulp(sample_norm) / math.sqrt(12), float(mismatch - jacobian_error) / 2)


@kernel
def _estimate_noise(x: Array, r: Array, noise_factor: float, steps: Array) -> float:
    """The norm of the noise in r, if its terms are about as large as Jⱼxⱼ and have independent rounding errors."""
    magnitude = norm(r)
    for j in range(len(x)):
        if math.isfinite(steps[COLUMN_NORM, j]):
            magnitude = math.hypot(magnitude, steps[COLUMN_NORM, j] * x[j])
    return EPS * noise_factor * magnitude


@kernel
def _set_forward_points(
    x: Array, r: Array, lower: Array, upper: Array, noise_factor: float, steps: Array, points: Array
) -> None:
    """Set row j of `points` to x with its forward step in xⱼ."""
    noise = _estimate_noise(x, r, noise_factor, steps)
    for j in range(len(x)):
        size, relative, column_norm = abs(x[j]), steps[RELATIVE_STEP, j], steps[COLUMN_NORM, j]
        h = max(relative * size, steps[ABSOLUTE_STEP, j], 2 * EPS * size)
        if column_norm > 0.0:  # If Jⱼxⱼ is a small term of r, the errors balance at √(noise/‖Jⱼ‖·|xⱼ|), a longer step.
            h = max(h, min(math.sqrt(noise / column_norm) * math.sqrt(size), _MAX_FORWARD_STRETCH * relative * size))
        steps[STEPPED_X, j] = h if h else relative
    for j, value in enumerate(step_within_bounds(x, steps[STEPPED_X], 1, lower, upper)):
        copy_scaled(points[j], 1.0, x)
        points[j, j], steps[IS_STEPPED, j] = value, value != x[j]


@kernel
def _compute_forward_quotients(x: Array, r: Array, noise_factor: float, steps: Array, columns: Array) -> float:
    """Overwrite the residuals in `columns` with difference quotients, and return their largest rounding error."""
    for j in range(len(x)):
        column, h = columns[j], steps[STEPPED_X, j] - x[j]
        inverse_h = 1.0 / h
        for i in range(len(r)):
            column[i] = (column[i] - r[i]) * inverse_h if h else 0.0
        steps[COLUMN_NORM, j] = norm(column)
    noise, max_error = _estimate_noise(x, r, noise_factor, steps), 0.0
    for j in range(len(x)):
        h, column_norm = abs(steps[STEPPED_X, j] - x[j]), steps[COLUMN_NORM, j]
        error = 0.0 if not h else noise / (h * column_norm) if 0.0 < column_norm < math.inf else math.inf
        steps[COLUMN_ERROR, j], max_error = error, max(max_error, error)
        if column_norm > 0.0:  # Shorten ABSOLUTE_STEP to the step whose rounding error is √(ε·noise_factor).
            steps[ABSOLUTE_STEP, j] = min(steps[ABSOLUTE_STEP, j], noise / math.sqrt(EPS * noise_factor) / column_norm)
    return max_error


@kernel
def _set_central_points(x: Array, lower: Array, upper: Array, noise_factor: float, steps: Array, points: Array) -> None:
    """Set points[0, j] and points[1, j] to x with its central step in xⱼ, away from zero and towards it."""
    for j in range(len(x)):
        h = steps[CENTRAL_STEP, j] if steps[CENTRAL_STEP, j] else compute_central_step(abs(x[j]), noise_factor)
        steps[STEPPED_X, j] = x[j] + math.copysign(h, x[j])
        h = steps[STEPPED_X, j] - x[j]
        copy_scaled(points[0, j], 1.0, x)
        copy_scaled(points[1, j], 1.0, x)
        points[0, j, j], points[1, j, j] = steps[STEPPED_X, j], x[j] - h
        steps[IS_STEPPED, j] = h != 0.0 and can_step_both_ways(x[j], abs(h), lower[j], upper[j])


@kernel
def _compute_central_quotients(
    x: Array, r: Array, noise_factor: float, steps: Array, columns: Array, backward_r: Array
) -> float:
    """As `_compute_forward_quotients`. A column that was not stepped gets an infinite error, to start a search."""
    noise, max_error = _estimate_noise(x, r, noise_factor, steps), 0.0
    for j in range(len(x)):
        error, h = math.inf, steps[STEPPED_X, j] - x[j]
        if steps[IS_STEPPED, j]:
            first, second = _fit_parabolas(columns[j], backward_r[j], r, h, -h)
            if 0.0 < first < math.inf:
                error, steps[COLUMN_NORM, j] = assess_step(first, second, noise, 2.0)[2], first / abs(h)
        steps[COLUMN_ERROR, j], max_error = error, max(max_error, error)
    return max_error


@kernel
def _fit_parabolas(r_a: Array, r_b: Array, r: Array, a: float, b: float) -> tuple[float, float]:
    """Overwrite r_a = r(x + a) with r′(x), given r_b = r(x + b) and r = r(x). Returns ‖Δr‖ and ‖Δ²r‖."""
    curvatures = np.empty(len(r))
    for i in range(len(r)):
        r_a[i], curvatures[i] = fit_parabola(r_a[i] - r[i], r_b[i] - r[i], a, b)
    return abs(a) * norm(r_a), 2 * abs(a) * norm(curvatures)


@kernel
def _compute_prediction_error(midpoint_r: Array, r: Array, x: Array, columns: Array, steps: Array) -> float:
    """The change in r that J does not predict, over the smallest change due to one step. Overwrites `midpoint_r`."""
    for i in range(len(r)):
        midpoint_r[i] -= r[i]
    min_change = math.inf
    for j in range(len(x)):
        column, d = columns[j], (0.5 * x[j] + 0.5 * steps[STEPPED_X, j]) - x[j]
        for i in range(len(r)):
            midpoint_r[i] -= column[i] * d
        if steps[COLUMN_NORM, j] and d:
            min_change = min(min_change, steps[COLUMN_NORM, j] * max(abs(2 * d), steps[ABSOLUTE_STEP, j]))
    return norm(midpoint_r) / min_change
