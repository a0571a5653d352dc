"""The data of a fit: validated, in double precision, and without the points that are masked or to be omitted."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from leastwise.base.arrays import Array, as_doubles, require_finite
from leastwise.base.errors import DataError, InputError, InputTypeError

_SYMMETRY_TOLERANCE = 1e-6  # In units of correlation; admits a covariance matrix computed in single precision.


class FitData(NamedTuple):
    """The points to fit.

    Attributes:
        x: An array, a dict of arrays, or any other object that a function takes.
        y: Of any shape; a vector once points have been omitted.
        whitening: 1/σ as a vector, or the lower Cholesky factor of a covariance matrix, or None.
        omitted: Flat indices, in the caller's y, of the omitted points.
    """

    x: Any
    y: Array
    whitening: Array | None
    omitted: tuple[int, ...] = ()

    def whiten(self, values: Array) -> Array:
        """A vector or a matrix with one row for each point, in units of the errors."""
        if self.whitening is None:
            return values
        if self.whitening.ndim == 1:
            return values * (self.whitening if values.ndim == 1 else self.whitening[:, None])
        from scipy.linalg import solve_triangular

        return solve_triangular(self.whitening, values, lower=True, check_finite=False)

    @property
    def sigma(self) -> Array | None:
        """The standard deviation of each point."""
        if self.whitening is None:
            return None
        return 1 / self.whitening if self.whitening.ndim == 1 else np.linalg.norm(self.whitening, axis=1)


def validate_data_options(nan_policy: str, nan_policies: tuple[str, ...], loss: str, sigma: Any) -> None:
    if nan_policy not in nan_policies:
        raise InputError(f"nan_policy must be {' or '.join(map(repr, nan_policies))}, not {nan_policy!r}")
    if loss == "poisson" and sigma is not None:
        raise InputError("loss='poisson' takes no sigma: the variance of a count is its mean")


def split_missing(array: Any, omit_nan: bool, dtype: Any = None) -> tuple[Array, Any]:
    """Return the values, and a mask of the masked or omitted ones. A scalar False stands for an empty mask."""
    values, masked = np.asarray(array, dtype), array.mask if hasattr(array, "filled") else np.False_
    return values, masked | np.isnan(values) if omit_nan else masked


def is_table(x: Any) -> bool:
    """Whether x holds columns by name, as a dict or a data frame does."""
    return type(x) is not np.ndarray and (isinstance(x, Mapping) or hasattr(x, "columns"))


def as_columns(x: Any, names: tuple[str, ...], shape: tuple[int, ...] | None = None) -> dict[str, Any]:
    """The predictors of a formula, each of the given shape, or else of their common shape."""
    if not is_table(x):
        if len(names) > 1:
            raise InputTypeError(f"x must be a dict of arrays with the keys {', '.join(map(repr, names))}")
        x = dict.fromkeys(names, x)
    if missing := [name for name in names if name not in x]:
        raise InputError(f"x has no column {missing[0]!r}")
    columns = {name: as_numbers(name, x[name], False) for name in names}
    if shape is None:
        max_ndim = max(column.ndim for column in columns.values())
        shape = tuple(map(max, zip(*(column.shape for column in columns.values() if column.ndim == max_ndim))))
    for name, column in columns.items():
        if column.shape != shape:
            columns[name] = match_shape(name, column, shape)
    return columns


def as_argument(x: Any) -> Any:
    """The x of a function. As in SciPy, anything but numbers is passed unchanged."""
    if is_table(x):
        return {name: _as_column(name, x[name]) for name in x}
    if hasattr(x, "__array__") or isinstance(x, list | tuple | range | int | float):
        return as_numbers("x", x, True)
    return x


def as_numbers(name: str, value: Any, allow_complex: bool) -> Array:
    """Convert to doubles, keeping any mask."""
    if type(value) is np.ndarray or not hasattr(value, "filled"):
        return as_doubles(name, value, allow_complex=allow_complex)
    values = as_doubles(name, np.ma.getdata(value), allow_complex=allow_complex)
    return np.ma.array(values, mask=value.mask) if np.ma.is_masked(value) else values


def match_shape(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    """Return one value for each point. A column may stand for a row, but is never broadcast against one."""
    if values.squeeze().shape == tuple(size for size in shape if size != 1):
        return values.reshape(shape)
    if values.size == 1 or (values.ndim == len(shape) and all(a in (1, b) for a, b in zip(values.shape, shape))):
        return (values.reshape(()) if values.size == 1 else values) * np.ones(shape)
    raise InputError(f"{name} has shape {values.shape}, but the points have shape {shape}")


def prepare_data(x: Any, y: Array, sigma: Any, nan_policy: str) -> FitData:
    """Validate the points, given x and y as numbers. The result may share memory with the caller's arrays."""
    if not y.size:
        raise InputError("y is empty")
    arrays = {"y": y}
    for name, column in x.items() if type(x) is dict else [("x", x)]:
        if isinstance(column, np.ndarray) and column.dtype.kind in "fc":
            arrays["x" if name == "x" else f"x[{name!r}]"] = column
    covariance = None
    if sigma is not None:
        sigma = as_numbers("sigma", sigma, False)
        if y.size > 1 and sigma.shape == (y.size, y.size):
            covariance, sigma = sigma, sigma.diagonal().reshape(y.shape)
        elif sigma.shape != y.shape:
            sigma = match_shape("sigma", sigma, y.shape)
        arrays["sigma"] = sigma
    keep = None
    for array in arrays.values():
        if type(array) is not np.ndarray or np.count_nonzero(np.isfinite(array)) < array.size:
            keep = _find_usable_points(arrays, nan_policy)
            break
    if sigma is not None:
        require_positive_sigma(np.asarray(sigma), keep, "sigma" if covariance is None else "the diagonal of sigma")
    omitted: tuple[int, ...] = ()
    if keep is not None:
        omitted = tuple(np.flatnonzero(~keep).tolist())
        if type(x) is not dict and _find_point_axes(x, keep.shape) is None:
            raise InputError(f"points cannot be left out, since x has no axes that match the shape {keep.shape} of y")
        x = {name: _select_points(x[name], keep) for name in x} if type(x) is dict else _select_points(x, keep)
        y, sigma = np.asarray(y)[keep], None if sigma is None else np.asarray(sigma)[keep]
        covariance = None if covariance is None else covariance[np.ix_(keep.ravel(), keep.ravel())]
    if covariance is not None:
        return FitData(x, y, _factor_covariance(as_doubles("sigma", covariance)), omitted)
    return FitData(x, y, None if sigma is None else 1 / sigma.ravel(), omitted)


def _as_column(name: Any, column: Any) -> Any:
    """Convert a numeric array to doubles, and leave booleans, strings and scalars unchanged."""
    with suppress(ValueError):  # Not rectangular, or not numbers.
        if (array := np.asarray(column)).ndim:
            column = column if hasattr(column, "filled") else array
            return column if array.dtype == bool else as_numbers(str(name), column, True)
    return column


def _find_point_axes(array: Any, shape: tuple[int, ...]) -> slice | None:
    """The axes that run over the points: the last ones, as in SciPy, or else the first."""
    if isinstance(array, np.ndarray) and array.ndim >= len(shape):
        for axes in (slice(array.ndim - len(shape), None), slice(len(shape))):
            if array.shape[axes] == shape:
                return axes
    return None


def _find_usable_points(arrays: dict[str, Array], nan_policy: str) -> Array:
    shape = arrays["y"].shape
    keep = np.ones(shape, dtype=bool)
    views = {}
    for name, array in arrays.items():
        if (axes := _find_point_axes(array, shape)) is None:
            require_finite(name, as_doubles(name, array, allow_complex=True))
            continue
        other_axes = tuple(set(range(array.ndim)).difference(range(array.ndim)[axes]))
        values, missing = split_missing(array, nan_policy == "omit")
        views[name] = other_axes, values
        keep &= ~np.broadcast_to(missing, values.shape).any(axis=other_axes)
    for name, (other_axes, values) in views.items():
        kept = np.where(np.expand_dims(keep, other_axes), values, 0.0)
        try:
            require_finite(name, kept)
        except DataError as error:
            advice = "; nan_policy='omit' leaves such points out" if np.isnan(kept[~np.isfinite(kept)][0]) else ""
            raise DataError(f"{error}{advice}") from None
    if not keep.any():
        raise DataError("no point is left to fit: every one is masked or NaN")
    return keep


def _select_points(array: Any, keep: Array) -> Any:
    axes = _find_point_axes(array, keep.shape)
    return array if axes is None else np.asarray(array)[..., keep] if axes.stop is None else np.asarray(array)[keep]


def require_positive_sigma(sigma: Array, keep: Array | None, name: str) -> None:
    invalid = sigma <= 0 if keep is None else (sigma <= 0) & keep
    if count := int(np.count_nonzero(invalid)):
        indices = np.flatnonzero(invalid)
        raise DataError(
            f"{name} must be positive, but is {'zero or negative' if sigma[invalid].any() else 'zero'} at {count} of"
            f" {sigma.size} points (index {', '.join(map(str, indices[:5]))}{', ...' * (count > 5)})."
            " Omit them or, for counts, use loss='poisson'"
        )


def _factor_covariance(covariance: Array) -> Array:
    require_finite("sigma", covariance)
    scale = np.sqrt(covariance.diagonal())
    if np.abs((covariance - covariance.T) / scale / scale[:, None]).max() > _SYMMETRY_TOLERANCE:
        raise InputError("sigma is a covariance matrix, and so must be symmetric")
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise InputError("sigma is a covariance matrix, and so must be positive definite") from None
