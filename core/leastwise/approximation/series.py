"""A series in an orthogonal basis: what `approximate` returns."""

import decimal
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Legendre, chebyshev, legendre, polynomial

from leastwise.base.arrays import Array, as_doubles
from leastwise.base.errors import InputError

Domain = tuple[float, float]

MAX_POWER_DEGREE = 1000  # The leading coefficient of Tₙ is 2ⁿ⁻¹, and doubles end at 2¹⁰²⁴.
_POWER_DIGITS = 60  # Leaves the 16 digits of a double after the sums in `to_powers` cancel up to 44.


@dataclass(frozen=True, eq=False, repr=False)
class Approximation:
    """A Chebyshev, Legendre or Fourier series. Call it to evaluate it.

    Attributes:
        basis: `chebyshev`, `legendre` or `fourier`.
        domain: The interval that is mapped to [−1, 1], or one period.
        coefficients: c₀, c₁, … of Σ cₖTₖ(t) or Σ cₖPₖ(t); or a₀, a₁, b₁, a₂, b₂, … of
            a₀/2 + Σ aₖ cos kωx + bₖ sin kωx, with ω = 2π / period.
        error: For a function, the L² norm of f − series over the domain, with the basis's weight. For samples, the
            2-norm of the residuals.
    """

    basis: str
    domain: Domain
    coefficients: Array
    error: float

    def __post_init__(self) -> None:
        self.coefficients.flags.writeable = False

    def __call__(self, x: Any) -> Any:
        """The series at x, a number or an array."""
        x = as_doubles("x", x)
        if self.basis == "fourier":
            terms = self.a - 1j * self.b
            terms[0] /= 2
            return polynomial.polyval(np.exp(1j * compute_angle(x, self.domain)), terms).real
        clenshaw = chebyshev.chebval if self.basis == "chebyshev" else legendre.legval
        return clenshaw(map_to_unit_interval(x, self.domain), self.coefficients)

    @property
    def degree(self) -> int:
        """The highest k in the series."""
        return (len(self.coefficients) - 1) // (2 if self.basis == "fourier" else 1)

    @property
    def a(self) -> Array:
        """a₀, …, aₙ of a Fourier series."""
        return np.append(self.coefficients[0], self._get_harmonics()[0::2])

    @property
    def b(self) -> Array:
        """b₀ = 0, b₁, …, bₙ of a Fourier series."""
        return np.append(0.0, self._get_harmonics()[1::2])

    def to_numpy(self) -> Chebyshev | Legendre:
        """The polynomial as NumPy's class, for its derivatives, integrals and roots."""
        self._require_polynomial()
        return (Chebyshev if self.basis == "chebyshev" else Legendre)(self.coefficients, self.domain)

    def to_powers(self) -> Array:
        """The coefficients of 1, x, x², …, converted in 60-digit arithmetic because the sums cancel."""
        self._require_polynomial()
        if self.degree > MAX_POWER_DEGREE:
            raise InputError(f"to_powers needs a degree of at most {MAX_POWER_DEGREE}, not {self.degree}")
        with decimal.localcontext(decimal.Context(prec=_POWER_DIGITS)):
            low, high = map(decimal.Decimal, self.domain)
            slope, intercept = 2 / (high - low), -(high + low) / (high - low)
            total, previous_term, term = np.zeros((3, self.degree + 1), dtype=object)
            term[0] = decimal.Decimal(1)
            for k, coefficient in enumerate(self.coefficients.tolist()):
                total += decimal.Decimal(coefficient) * term
                t_term = intercept * term + slope * np.append(0, term[:-1])
                if self.basis == "legendre":
                    next_term = ((2 * k + 1) * t_term - k * previous_term) / (k + 1)
                else:
                    next_term = 2 * t_term - previous_term if k else t_term
                previous_term, term = term, next_term
        powers = total.astype(float)
        if any(exact and not np.finfo(float).tiny <= abs(power) < math.inf for exact, power in zip(total, powers)):
            raise InputError("the coefficients of the powers of x are beyond the range of doubles; rescale x")
        return powers

    def __repr__(self) -> str:
        low, high = self.domain
        return f"<{self.basis.title()} series of degree {self.degree} on [{low:g}, {high:g}], error {self.error:.3g}>"

    def _get_harmonics(self) -> Array:
        if self.basis != "fourier":
            raise AttributeError("only a Fourier series has a and b; use coefficients")
        return self.coefficients[1:]

    def _require_polynomial(self) -> None:
        if self.basis == "fourier":
            raise InputError("a Fourier series is not a polynomial; its coefficients are a and b")


def map_to_unit_interval(x: Array, domain: Domain) -> Array:
    """x mapped to t in [−1, 1], by differences so that a domain far from zero loses no digits."""
    low, high = domain
    return ((x - low) - (high - x)) / (high - low)


def compute_angle(x: Any, domain: Domain) -> Any:
    """ωx, reduced exactly to one period."""
    period = domain[1] - domain[0]
    return 2 * np.pi * (np.fmod(x, period) / period)


def make_basis_matrix(basis: str, x: Array, degree: int, domain: Domain) -> Array:
    """The terms of the series at x, one in each column, in the order of the coefficients."""
    if basis != "fourier":
        make_vandermonde = chebyshev.chebvander if basis == "chebyshev" else legendre.legvander
        return make_vandermonde(map_to_unit_interval(x, domain), degree)
    angles = np.outer(compute_angle(x, domain), np.arange(1, degree + 1))
    matrix = np.full((len(x), 2 * degree + 1), 0.5)
    np.cos(angles, out=matrix[:, 1::2])
    np.sin(angles, out=matrix[:, 2::2])
    return matrix
