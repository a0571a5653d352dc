"""`approximate`: check the arguments, then project a function or fit samples."""

import math
from typing import Any

import numpy as np

from leastwise.api.linear import lstsq
from leastwise.approximation.projection import project_function
from leastwise.approximation.series import Approximation, Domain, make_basis_matrix
from leastwise.base.arrays import as_doubles, require_finite
from leastwise.base.errors import InputError, InputTypeError
from leastwise.verification.objective import compute_norm

BASES = ("chebyshev", "legendre", "fourier")
MAX_DEGREE = 50_000  # The Legendre conversion is quadratic in the degree, and takes seconds here.
MAX_ENTRIES = 250_000_000  # Samples times coefficients: 2 GB.


def approximate(f: Any, degree: int, *, basis: str = "chebyshev", domain: Any = None) -> Approximation:
    """The best L² approximation of a function, or the least-squares fit to samples, in an orthogonal basis.

    Args:
        f: A real function of one variable, which may have jumps and kinks; or a pair of vectors `(x, y)`.
        degree: The highest degree, or the highest harmonic of a Fourier series.
        basis: `chebyshev` (weight 1/√(1−t²)), `legendre` or `fourier`.
        domain: `(low, high)`, which is one period of a Fourier series. By default the range of the samples; for a
            function (−1, 1), or (−π, π) in the Fourier basis.
    """
    if not (isinstance(basis, str) and basis in BASES):
        raise InputError(f"basis must be one of {', '.join(BASES)}, not {basis!r}")
    if isinstance(degree, bool) or not isinstance(degree, int | np.integer):
        raise InputTypeError(f"degree must be an integer, not {degree!r}")
    if not 0 <= degree <= MAX_DEGREE:
        raise InputError(f"degree must be from 0 to {MAX_DEGREE}, not {degree}")
    if not callable(f):
        return _fit_samples(f, int(degree), basis, domain)
    if domain is None:
        domain = (-math.pi, math.pi) if basis == "fourier" else (-1.0, 1.0)
    return project_function(f, int(degree), basis, _as_domain(domain))


def _fit_samples(samples: Any, degree: int, basis: str, domain: Any) -> Approximation:
    try:
        x, y = samples
    except (TypeError, ValueError):
        raise InputTypeError("f must be a function, or a pair of vectors (x, y)") from None
    x, y = as_doubles("x", x), as_doubles("y", y)
    if x.ndim != 1 or x.shape != y.shape:
        raise InputError(f"x and y must be vectors of one length, but have shapes {x.shape} and {y.shape}")
    require_finite("x", x)
    require_finite("y", y)
    term_count = 2 * degree + 1 if basis == "fourier" else degree + 1
    if len(x) < term_count:
        raise InputError(f"degree {degree} has {term_count} coefficients, but there are only {len(x)} samples")
    if len(x) * term_count > MAX_ENTRIES:
        raise InputError(f"{len(x)} samples times {term_count} coefficients is above the limit of {MAX_ENTRIES:,}")
    if domain is None and x.min() == x.max():
        raise InputError(f"x is {x[0]} in every sample, so it spans no domain")
    interval = _as_domain((x.min(), x.max()) if domain is None else domain)
    result = lstsq(make_basis_matrix(basis, x, degree, interval), y)
    if not result.success:
        raise InputError(f"the samples cannot be fitted at degree {degree}: {result.message}")
    if result.rank is not None and result.rank < term_count:
        raise InputError(f"these x determine only {result.rank} of the {term_count} coefficients; reduce the degree")
    return Approximation(basis, interval, np.array(result.x), compute_norm(result.residual))


def _as_domain(domain: Any) -> Domain:
    ends = as_doubles("domain", domain)
    if ends.shape != (2,) or not 0 < float(ends[1]) - float(ends[0]) < math.inf:
        raise InputError(f"domain must be a finite pair (low, high) with low < high, not {domain!r}")
    return float(ends[0]), float(ends[1])
