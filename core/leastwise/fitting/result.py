"""The result of a fit. Its statistics are computed when first read, from data that it owns."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leastwise.api.nonlinear import factor_jacobian, find_zero_mean_points
from leastwise.base.arrays import EPS, Array, as_doubles
from leastwise.base.errors import InputError
from leastwise.fitting.curves import Curve
from leastwise.fitting.data import match_shape
from leastwise.fitting.parameters import format_names
from leastwise.fitting.plot import plot_fit
from leastwise.fitting.profile import find_profile_limit
from leastwise.fitting.summary import Summary, describe_correlations, format_with_error
from leastwise.fitting.uncertainty import Uncertainty
from leastwise.linalg.vectors import norm
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import LazyField, Result, Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AT_BOUND_TOLERANCE = 1e-9  # In standard errors. Interior methods stop slightly inside an active bound.
_CONSTANT_DATA_TOLERANCE = 1e-15  # Variation below this fraction of ‖y‖ is rounding error, so R² is undefined.
_EXACT_FIT_TOLERANCE = 100 * EPS  # A residual below this fraction of ‖Jx‖ is rounding error in evaluating the model.
_MIN_SAFE_CHISQR = 1e-300  # Below this or above its reciprocal, squares may have underflowed or overflowed.
_EQUAL_SIGMA_TOLERANCE = 1e-12  # Allows for the rounding in recovering sigma from weights or a Cholesky factor.


class FitResult(Result):
    """A `Result` with names, errors, statistics and predictions. `residual` is (model − y)/σ at the points used."""

    curve: Curve
    """The model and the data."""
    factor: Array
    loss: str
    f_scale: float
    absolute_sigma: bool
    """Whether the errors of the data were taken as known, as they are for counts."""
    rank = LazyField(lambda result: result._uncertainty.rank)
    """The numerical rank of the free parameters' Jacobian, as used by `dof`, the errors, `aic` and `bic`."""
    start_costs = LazyField(lambda result: np.array([result.cost]))
    """The cost reached from each of the `starts`."""

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of `x`."""
        return self.curve.parameters.names

    @property
    def params(self) -> dict[str, float]:
        """The values by name, in a new dict that can start another fit."""
        return dict(zip(self.names, self.x.tolist()))

    @property
    def free(self) -> Array:
        """Which parameters were fitted, and not fixed."""
        return self._uncertainty.free.copy()

    @cached_property
    def stderr(self) -> Array:
        """The standard errors: zero if fixed, and infinite if the data do not determine the parameter."""
        return _make_read_only(self._uncertainty.stderr)

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the parameters, infinite in the rows and columns of those undetermined."""
        return _make_read_only(self._uncertainty.covariance)

    @cached_property
    def correlation(self) -> Array:
        """Their correlations; NaN for one that is fixed or cannot be separated from the others."""
        return _make_read_only(self._uncertainty.correlation)

    @property
    def undetermined(self) -> Mapping[str, str]:
        """The reason for each infinite error, by name."""
        return MappingProxyType(self._uncertainty.explain_undetermined(self.names))

    @property
    def at_bound(self) -> tuple[str, ...]:
        """The free parameters that ended on a bound, where a standard error means little."""
        lower, upper = self.curve.parameters.make_bounds()
        gap = np.minimum(self.x - lower, upper - self.x)
        is_at_bound = (gap <= _AT_BOUND_TOLERANCE * np.where(np.isfinite(self.stderr), self.stderr, 0.0)) & self.free
        return tuple(name for name, flag in zip(self.names, is_at_bound) if flag)

    @property
    def points(self) -> int:
        """The number of points fitted; a complex one counts as two."""
        return self.residual.size * (2 if self.residual.dtype.kind == "c" else 1)

    @property
    def omitted(self) -> tuple[int, ...]:
        """The indices, in the flattened y, of the points that were masked or omitted."""
        return self.curve.data.omitted

    @property
    def dof(self) -> int:
        """The number of points minus the number of parameters, or combinations of them, that the data determine."""
        return self._uncertainty.dof

    @property
    def chisqr(self) -> float:
        """Twice the cost: χ², or its analogue under a robust loss, or the Poisson deviance."""
        return 2 * float(self.cost)

    @property
    def redchi(self) -> float:
        """χ² for each degree of freedom."""
        return self.chisqr / self.dof if self.dof > 0 else math.nan

    @property
    def r_squared(self) -> float:
        """The fraction of the weighted variation about the mean that the model explains."""
        data = self.curve.data
        y, ones = data.whiten(data.y.ravel()), data.whiten(np.ones(data.y.size))
        ones /= norm(ones)
        total = _compute_norm(y - ones * (ones @ y))
        is_constant = not total > _CONSTANT_DATA_TOLERANCE * _compute_norm(y)
        return math.nan if is_constant else 1 - float(np.square(_compute_norm(self.residual) / total))

    @property
    def aic(self) -> float:
        """Akaike's criterion, up to a constant that is the same for all models of these data. Lower is better."""
        return self._likelihood_term + 2 * self.rank

    @property
    def bic(self) -> float:
        """The Bayesian criterion, likewise."""
        return self._likelihood_term + math.log(self.points) * self.rank

    def interval(
        self, level: float = 0.95, method: str = "t", names: Iterable[str] | None = None
    ) -> dict[str, tuple[float, float]]:
        """Confidence intervals by name, within the bounds.

        Args:
            level: The probability that each holds the true value.
            method: `"t"` for the standard error times Student's quantile (the normal one if the errors of the data are
                known). `"profile"` follows the cost by refitting, and suits a parameter that is poorly determined.
            names: Which parameters; by default all.
        """
        if method not in ("t", "profile"):
            raise InputError(f"method must be 't' or 'profile', not {method!r}")
        selected = self.names if names is None else [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in selected if name not in self.names]:
            raise InputError(f"names has {format_names(unknown)}, but the parameters are {format_names(self.names)}")
        quantile, bounds = self._compute_quantile(level), self.curve.parameters.make_bounds()
        threshold = quantile * self._uncertainty.scale
        intervals = {}
        for name in selected:
            j = self.names.index(name)
            value, half_width = float(self.x[j]), quantile * float(self.stderr[j])
            low, high = max(value - half_width, float(bounds[0][j])), min(value + half_width, float(bounds[1][j]))
            if method == "profile" and low < high and 0 < threshold < math.inf:
                problem = self._make_problem_at_solution()
                low, high = (find_profile_limit(problem, bounds, j, side, half_width, threshold) for side in (-1, 1))
            intervals[name] = low, high
        return intervals

    def predict(self, x: Any = None) -> Array:
        """The fitted model at x, which is given as it was to `fit`; by default at the points fitted."""
        return self.curve.predict(x, self.x)

    def band(
        self, x: Any = None, level: float = 0.95, kind: str = "confidence", sigma: Any = None
    ) -> tuple[Array, Array]:
        """The lower and upper edges of a band about `predict(x)`, by linear propagation of the errors.

        Args:
            x: As in `predict`.
            level: The probability at each point.
            kind: `"confidence"` for the true curve, or `"prediction"` for a new measurement.
            sigma: That measurement's error, on the scale of the `sigma` of the fit. It is needed only at a new x, and
                only if the points fitted had unequal errors.
        """
        if kind not in ("confidence", "prediction"):
            raise InputError(f"kind must be 'confidence' or 'prediction', not {kind!r}")
        quantile, center = self._compute_quantile(level), self.predict(x)
        if np.iscomplexobj(center):
            raise InputError("a complex model has no band; propagate `covariance` to the real quantity of interest")
        errors = self._uncertainty.propagate_errors(self.curve.compute_sensitivity(x, self.x)).reshape(center.shape)
        if kind == "prediction":
            errors = np.hypot(errors, self._uncertainty.scale * self._get_measurement_error(x, center, sigma))
        return center - quantile * errors, center + quantile * errors

    def summary(self) -> str:
        """The values rounded to their errors, the goodness of fit, and any warnings."""
        return self._make_summary().format_text()

    def plot(self, *, level: float = 0.95, xlabel: str | None = None, ylabel: str | None = None) -> "Figure":
        """A Matplotlib figure of the data, the fit with its confidence band, and the residuals."""
        return plot_fit(self, self.curve, self.loss, self.band, level, xlabel, ylabel)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._make_summary().format_html()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        R, residual_norm = self.factor, self._residual_norm
        if self.curve.linear and residual_norm < (rounding := _EXACT_FIT_TOLERANCE * norm(R.dot(self.x))):
            R = self._factor_without_negligible_terms(rounding)
        noise_norm = None if self.absolute_sigma else residual_norm
        return Uncertainty(R, self.jacobian_error, self.points, self.curve.parameters.fixed, noise_norm)

    def _factor_without_negligible_terms(self, rounding: float) -> Array:
        """Factor J with the amplitudes below `rounding` set to 0, so that their terms' shapes are undetermined."""
        R, x = self.factor, self.x.copy()
        negligible = [j for j in self.curve.linear if 0 < _compute_norm(R[:, j]) * abs(x[j]) < rounding]
        x[negligible] = 0.0
        x = np.clip(x, *self.curve.parameters.make_bounds())
        return factor_jacobian(self.curve.make_problem(self.loss, self.f_scale), x)[0] if negligible else R

    @property
    def _residual_norm(self) -> float:
        """√χ², even where χ² itself overflows or underflows."""
        if _MIN_SAFE_CHISQR < self.chisqr < 1 / _MIN_SAFE_CHISQR or self.loss != "linear":
            return math.sqrt(self.chisqr)
        return _compute_norm(self.residual)

    @property
    def _likelihood_term(self) -> float:
        """−2 log(likelihood), with the noise level estimated unless `absolute_sigma`."""
        if self.absolute_sigma:
            return self.chisqr
        m, residual_norm = self.points, self._residual_norm
        return m * (2 * math.log(residual_norm) - math.log(m)) if residual_norm else -math.inf

    def _make_summary(self) -> Summary:
        details = f"{self.method}, {self.nfev} evaluations"
        failure = f"FAILED: {self.status} ({details}). {self.message} The values below are not a solution."
        undetermined, at_bound, rows = self.undetermined, self.at_bound, list[tuple[str, ...]]()
        for name, value, error, is_free in zip(self.names, self.x.tolist(), self.stderr.tolist(), self.free):
            flags = ["at a bound"] * (name in at_bound)
            flags += [f"undetermined: {undetermined[name]}"] if name in undetermined else []
            cells = (*format_with_error(value, error), "; ".join(flags)) if is_free else (f"{value:.12g}", "", "fixed")
            rows.append((name, *cells))
        omitted = f" ({len(self.omitted)} left out)" if self.omitted else ""
        measure = {"linear": "chi-square", "poisson": "deviance"}.get(self.loss, f"{self.loss} loss")
        notes = [
            f"{self.points} points{omitted}, {self.dof} degrees of freedom",
            f"{measure} {self.chisqr:.6g}, reduced {measure} {self.redchi:.5g}",
            f"R-squared {self.r_squared:.6f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}",
        ]
        if self.curve.data.whitening is not None:
            notes.append(f"Errors {'take sigma as absolute' if self.absolute_sigma else 'are scaled by the scatter'}.")
        label, outcome = " ".join(self.curve.label.split()), f"Converged ({details})." if self.success else failure
        return Summary(label, outcome, rows, notes + describe_correlations(self.names, self.correlation))

    def _compute_quantile(self, level: float) -> float:
        from scipy.special import ndtri, stdtrit

        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        tail = (1 - level) / 2
        return -float(ndtri(tail) if self.absolute_sigma or self.dof <= 0 else stdtrit(self.dof, tail))

    def _make_problem_at_solution(self) -> NonlinearProblem:
        if not self.success:
            raise InputError(f"profiling needs a fit that converged, and this one ended as {self.status}")
        self.predict()  # Raises InputError if pickling dropped the model.
        return self.curve.make_problem(self.loss, self.f_scale).replace(x0=self.x)

    def _get_measurement_error(self, x: Any, center: Array, sigma: Any) -> Any:
        if sigma is not None:
            return match_shape("sigma", as_doubles("sigma", sigma), center.shape)
        if self.loss == "poisson":
            return np.sqrt(np.maximum(center, 0.0))
        if (data_sigma := self.curve.data.sigma) is None:
            return 1.0
        if x is not None and np.ptp(data_sigma) > _EQUAL_SIGMA_TOLERANCE * data_sigma[0]:
            raise InputError("a prediction band at a new x needs its sigma, since the data have unequal errors")
        return data_sigma.reshape(center.shape) if x is None else data_sigma[0]


def make_fit_result(result: Result, problem: NonlinearProblem, curve: Curve, absolute_sigma: bool) -> FitResult:
    """Extend a solver's result with what the statistics need."""
    fields: dict[str, Any] = {"curve": curve, "loss": problem.loss, "f_scale": problem.f_scale}
    fields["absolute_sigma"] = absolute_sigma or problem.loss == "poisson"
    has_zero_mean = problem.counts is not None and find_zero_mean_points(problem, result.residual).any()
    if has_zero_mean and result.status == Status.STALLED:
        fields["message"] = "The Poisson mean has reached zero at some point. Bound the amplitude and background at 0."
    if has_zero_mean or result.factor is None:
        try:
            fields["factor"], fields["jacobian_error"] = factor_jacobian(problem, result.x)
        except InputError:  # The solver ended where the model is not finite, or outside the bounds.
            fields["factor"], fields["jacobian_error"] = np.full(2 * problem.x0.shape, np.nan), 1.0
    fit_result = object.__new__(FitResult)
    vars(fit_result).update(fields, _fields=result._fields | fields)
    fit_result._fields.pop("rank", None)  # The solver's rank would override the one that the statistics use.
    return fit_result


def _make_read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def _compute_norm(vector: Array) -> float:
    return norm(np.array(vector).view(np.float64))
