"""The best L² approximation of a function, by projection.

With t = cos θ, Tₖ(t) = cos kθ and Pₖ(t) is a short sum of cosines, so in all three bases the coefficients follow from
the moments ∫ f w e^(−ikθ) dθ. On equal Gauss panels these are one FFT for each node of the rule.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from leastwise.approximation.panels import NODES, Panels
from leastwise.approximation.series import Approximation, Domain, compute_angle
from leastwise.base.arrays import Array, as_doubles
from leastwise.base.errors import InputError
from leastwise.verification.objective import compute_norm  # Unlike linalg's `norm`, it does not load numba.

_MIN_PANELS = 128  # Even at a low degree, f is sampled densely enough to detect a narrow feature.
_WARNING_ERROR = 1e-10  # A relative quadrature error above this is far beyond rounding, so the user is warned.
_MAX_ERROR = 1e-5  # Above this, even a single-precision f cannot account for the error.
_MAX_UNRESOLVED_FRACTION = 0.01  # If the smallest panels still hold this fraction of ‖f‖, then ∫ f² diverges.


def project_function(f: Callable[..., Any], degree: int, basis: str, domain: Domain) -> Approximation:
    """The orthogonal projection of f on the series of this degree."""
    low, high = domain
    periodic = basis == "fourier"

    def to_x(u: Array) -> Array:
        return low + (high - low) * (u if periodic else np.cos(np.pi / 2 * u) ** 2)

    # With at most one period of any term in a panel, its nodes interpolate that term to rounding.
    panels = Panels(_Sampler(f, domain), to_x, max(_MIN_PANELS, 1 << degree.bit_length()))
    # Up to a constant, the basis's weight times dx.
    measure = panels.weights * np.sin(np.pi * panels.nodes) if basis == "legendre" else panels.weights
    _require_convergence(panels, measure, to_x)

    # θ is 2πu for a Fourier series and πu for a polynomial, whose panels cover half a period.
    fft_length, k = panels.root_count * (1 if periodic else 2), np.arange(degree + 1)
    offsets = np.exp(2j * np.pi / fft_length * np.outer(k, NODES))
    spectra = np.fft.fft(panels.gather_to_roots(measure * panels.values), fft_length, axis=0)[: degree + 1]
    moments = (spectra * offsets.conj()).sum(axis=1)
    if basis == "legendre":
        coefficients, harmonics = _compute_legendre_series(np.pi * moments.real)
    else:
        harmonics = 2 * (moments if periodic else moments.real)
        coefficients = _compute_fourier_coefficients(harmonics, domain) if periodic else harmonics
        harmonics[0] /= 2

    # The error is integrated directly: ‖f‖² − Σ cₖ² would cancel below √ε.
    series = np.fft.ifft(harmonics[:, None] * offsets, fft_length, axis=0, norm="forward")[: panels.root_count].real
    error = compute_norm(np.sqrt(measure) * (panels.values - panels.interpolate_to_panels(series)))
    return Approximation(basis, domain, coefficients, error * math.sqrt((high - low) * (1 if periodic else np.pi / 2)))


def _compute_fourier_coefficients(harmonics: Array, domain: Domain) -> Array:
    """a₀, a₁, b₁, …, from aₖ − ibₖ with the phase measured from the start of the domain."""
    phases = np.arange(len(harmonics)) * (compute_angle(domain[0], domain) / (2 * np.pi)) % 1
    return np.delete((harmonics.conj() * np.exp(2j * np.pi * phases)).view(float), 1)


def _compute_legendre_series(moments: Array) -> tuple[Array, Array]:
    """The coefficients of Pₖ from the moments ∫ f Tₖ dt, and the same series in terms of Tₖ."""
    coefficients, harmonics = np.zeros((2, len(moments)))
    # Pₖ in terms of Tₖ, Tₖ₋₂, …, from Pₖ(cos θ) = Σⱼ gⱼ gₖ₋ⱼ cos (k − 2j)θ with gⱼ = (2j choose j) / 4ʲ.
    g = np.cumprod(np.append(1.0, 1 - 0.5 / np.arange(1, len(moments))))
    for k in range(len(moments)):
        cosines = g[: k // 2 + 1] * g[k::-1][: k // 2 + 1]
        cosines[: (k + 1) // 2] *= 2  # The terms j and k − j are equal.
        coefficients[k] = (k + 0.5) * (cosines @ moments[k::-2])
        harmonics[k::-2] += coefficients[k] * cosines
    return coefficients, harmonics


def _require_convergence(panels: Panels, measure: Array, to_x: Callable[[Array], Array]) -> None:
    f_norm = compute_norm(np.sqrt(measure) * panels.values)
    panel_errors = measure * panels.interpolation_error
    relative_error = f_norm and panel_errors.sum() / f_norm
    if relative_error <= _WARNING_ERROR:
        return
    location = f"x = {to_x(panels.nodes.flat[panel_errors.argmax()]):.6g}"
    unresolved_norm = compute_norm(np.sqrt(measure) * panels.interpolation_error)
    if not relative_error <= _MAX_ERROR or unresolved_norm > _MAX_UNRESOLVED_FRACTION * f_norm:
        raise InputError(
            f"the projection of f does not converge: near {location} it is not square-integrable, or is noisy, or"
            " oscillates too fast. Narrow the domain, or pass samples (x, y) instead."
        )
    message = f"f is noisy or singular near {location}: its coefficients have a relative error of {relative_error:.0e}"
    warnings.warn(message, RuntimeWarning, stacklevel=4)


class _Sampler:
    """Evaluates f on arrays, whether or not it is vectorised, and only strictly inside the domain."""

    def __init__(self, f: Callable[..., Any], domain: Domain) -> None:
        self.f, self.is_vectorized = f, True
        self.step = np.spacing(max(map(abs, domain)))
        self.low, self.high = np.nextafter(domain, domain[::-1])

    def __call__(self, x: Array) -> Array:
        x = np.clip(x, self.low, self.high)
        with np.errstate(all="ignore"):
            values = self._evaluate(x, self._evaluate_or_nan)
            # One point, such as 0 in sin(x)/x, does not change an integral: use a neighbouring value.
            if (non_finite := ~np.isfinite(values)).any():
                neighbors = x[non_finite] + np.where(x[non_finite] + self.step < self.high, self.step, -self.step)
                values[non_finite] = self._evaluate(neighbors, self.f)
        if not np.isfinite(values).all():
            i = np.argmin(np.isfinite(values))
            raise InputError(f"f must be finite in the domain, but f({x[i]:.17g}) is {values[i]}")
        return values

    def _evaluate(self, x: Array, evaluate_point: Callable[[float], Any]) -> Array:
        values: Any = None
        if self.is_vectorized:
            with suppress(Exception):  # If the cause was not the array argument, it is raised again below.
                values = self.f(x.copy())
            self.is_vectorized = np.shape(values) == x.shape
        if not self.is_vectorized:
            values = [evaluate_point(point) for point in x.tolist()]
        values = np.array(as_doubles("the values of f", values))
        if values.size != x.size:
            raise InputError(f"f must return one number for each x, but returns shape {values.shape[1:]}")
        return values.ravel()

    def _evaluate_or_nan(self, point: float) -> Any:
        with suppress(ArithmeticError, ValueError):
            return self.f(point)
        return math.nan
