"""Data near overflow or underflow, scaled to unit size by powers of two."""

from collections.abc import Callable

import numpy as np

from leastwise.kit import LinearProblem, Result, Status
from leastwise.linalg import EPS

_MAX_FLOAT = np.finfo(np.float64).max
_MAX_UNSCALING_ERROR = 4 * EPS  # Unscaling is exact unless x overflows or underflows, so allow only rounding error.


@np.errstate(over="ignore", under="ignore")
def solve_rescaled(solve: Callable[[LinearProblem], Result], problem: LinearProblem) -> Result:
    """Solve for one right-hand side in units in which each column of A, and the initial residual, is about 1."""
    assert problem.bounds is not None
    problem.require_finite()
    A, b, (lower, upper) = problem.A, problem.b, problem.bounds
    column_max, start = abs(A).max(axis=0), np.clip(0.0, lower, upper)
    nonzero = column_max > 0
    # Work with exponents, since the products themselves may overflow.
    column_exponents = np.frexp(column_max)[1]
    exponents = np.append(np.frexp(b[b != 0])[1], (column_exponents + np.frexp(start)[1])[nonzero & (start != 0)])
    b_exponent = exponents.max() if len(exponents) else 0
    shift = np.where(nonzero, column_exponents - b_exponent, 0)

    scaled = problem.with_data(np.ldexp(A, -column_exponents), np.ldexp(b, -b_exponent))
    scaled.bounds = scaled_lower, scaled_upper = np.ldexp(lower, shift), np.ldexp(upper, shift)
    result = solve(scaled)

    # Bounds that underflow lose digits, and may become equal. Then the sign of the dual selects the active one.
    x = np.clip(np.ldexp(result.x, -shift), np.maximum(lower, -_MAX_FLOAT), np.minimum(upper, _MAX_FLOAT))
    x = np.where((result.x == scaled_lower) & (result.dual < 0), lower, x)
    x = np.where((result.x == scaled_upper) & (result.dual > 0), upper, x)
    rounded_x = np.ldexp(x, shift)
    residual, status = scaled.A @ rounded_x - scaled.b, result.status
    error = abs(rounded_x - result.x).max(where=nonzero, initial=0.0)
    if error > _MAX_UNSCALING_ERROR * abs(result.x).max(where=nonzero, initial=1.0):
        status = Status.NOT_FINITE
    return result.replace(
        x=x,
        cost=float(np.ldexp(0.5 * (residual @ residual), 2 * b_exponent)),
        residual=np.ldexp(residual, b_exponent),
        dual=np.ldexp(-residual @ scaled.A, column_exponents + b_exponent),
        status=status,
    )
