"""Validating a caller's numbers and converting them to double precision."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from leastwise.base.errors import DataError, InputError, InputTypeError

Array: TypeAlias = NDArray[Any]
Bounds: TypeAlias = tuple[Array, Array]

EPS = 2.0**-52
MAX_EXPONENT = 1000  # A power of two up to this, and its reciprocal, are normal doubles.
_SCALARS = (int, float)
_DOUBLE = np.dtype(np.float64)


def as_doubles(name: str, value: Any, *, allow_complex: bool = False) -> Array:
    """Return `value` as float64 (or complex128), without a copy if it is that already."""
    if type(value) is np.ndarray and value.dtype is _DOUBLE:
        return value
    if hasattr(value, "_mask") and np.any(value._mask):
        raise InputError(f"{name} has masked entries; remove them first")
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and value is not None:
            array = array.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputTypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "c":
        if not allow_complex:
            raise InputTypeError(f"{name} must be real, but is complex")
        return array.astype(np.complex128, copy=False)
    if array.dtype.kind not in "biuf":
        raise InputTypeError(f"{name} must hold numbers, but holds {'None' if value is None else array.dtype}")
    return array.astype(np.float64, copy=False)


def require_finite(name: str, array: Array) -> None:
    """Raise a `DataError` that gives the index of the first NaN or infinity."""
    finite = np.isfinite(array)
    if np.count_nonzero(finite) < finite.size:
        index = np.unravel_index(np.argmin(finite), array.shape)
        entry = f"{name}[{', '.join(map(str, index))}]" if index else "it"
        raise DataError(f"{name} must be finite, but {entry} is {array[index]}")


def require_positive_integer(name: str, value: Any) -> None:
    if not (isinstance(value, (int, np.integer)) and value > 0):
        raise InputError(f"{name} must be a positive integer, not {value!r}")


def as_bounds(bounds: Any, n: int) -> Bounds | None:
    """Convert SciPy's `(lower, upper)` or `Bounds` to two new vectors of length n; None if all are infinite."""
    if bounds is None:
        return None
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        bounds = bounds.lb, bounds.ub
    try:
        low, high = bounds
    except (TypeError, ValueError):
        raise InputError("bounds must be a pair (lower, upper), each a number or one number per unknown") from None
    if type(low) in _SCALARS and type(high) in _SCALARS and -math.inf < high >= low < math.inf:  # Fast path: (0, inf).
        return None if low == -math.inf and high == math.inf else (np.full(n, float(low)), np.full(n, float(high)))
    lower, upper = _expand_bound("lower", low, -np.inf, n), _expand_bound("upper", high, np.inf, n)
    feasible = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if not feasible.all():
        j = int(np.argmin(feasible))
        raise InputError(f"bounds leave no value for x[{j}]: lower is {lower[j]} and upper is {upper[j]}")
    return None if lower.max(initial=-np.inf) == -np.inf and upper.min(initial=np.inf) == np.inf else (lower, upper)


def _expand_bound(name: str, bound: Any, default: float, n: int) -> Array:
    if isinstance(bound, list | tuple):
        bound = [default if value is None else value for value in bound]
    values = as_doubles(f"the {name} bounds", default if bound is None else bound)
    if values.shape not in ((), (1,), (n,)):
        raise InputError(f"the {name} bounds have shape {values.shape}, but there are {n} unknowns")
    return np.full(n, values)
