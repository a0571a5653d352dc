"""The arguments of `fit_many`, validated, and split into chunks without copying whole arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.base.arrays import Array, as_doubles, require_finite
from leastwise.base.errors import InputError, InputTypeError
from leastwise.expression.model import Formula
from leastwise.fitting.batch.device import is_on_gpu, to_host
from leastwise.fitting.calls import fit
from leastwise.fitting.data import require_positive_sigma, split_missing
from leastwise.fitting.parameters import Parameters
from leastwise.fitting.result import FitResult
from leastwise.nonlinear.drivers.batch import Batch
from leastwise.problem.nonlinear import LOSSES


@dataclass(frozen=True)
class Job:
    """Many fits of one model.

    Y, sigma, the starts and each predictor have as many axes as Y where they differ between fits, and otherwise one.

    Attributes:
        x: The predictors by name; for a function that takes a single array, under the name None.
        shared_x: Names of the predictors that every call of a function receives unchanged, whatever their shape.
    """

    model: Formula | Callable[..., Any]
    parameters: Parameters
    x: dict[Any, Any]
    shared_x: set[Any]
    Y: Any
    sigma: Any
    absolute_sigma: bool
    omit_nan: bool
    loss: str
    f_scale: float

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.Y.shape[:-1])

    @property
    def fit_count(self) -> int:
        return math.prod(self.shape)

    def get_rows(self, array: Any, first: int, stop: int) -> Any:
        """Return the rows of fits `first` to `stop`, counted in C order, or the one row that all fits share."""
        if array.ndim == 1:
            return array[None]
        if array.shape[:-1] == self.shape and isinstance(array, np.ndarray) and array.flags.c_contiguous:
            return array.reshape(-1, array.shape[-1])[first:stop]
        index = np.unravel_index(np.arange(first, stop), self.shape)
        return array[tuple(i if size > 1 else 0 * i for i, size in zip(index, array.shape))]

    def make_batch(self, first: int, stop: int) -> Batch:
        """Convert fits `first` to `stop` to doubles. Invalid values become NaN, which fails only their own fit."""
        Y, missing = split_missing(self.get_rows(self.Y, first, stop), self.omit_nan, np.float64)
        columns = []
        for column in self.x.values():
            values, missing_x = split_missing(self.get_rows(column, first, stop), self.omit_nan, np.float64)
            columns.append(values if np.isfinite(values).all() else np.where(np.isfinite(values), values, np.nan))
            missing = missing | missing_x
        weights = np.ones((1, self.Y.shape[-1]))
        if self.sigma is not None:
            sigma, missing_sigma = split_missing(self.get_rows(self.sigma, first, stop), self.omit_nan, np.float64)
            missing = missing | missing_sigma
            with np.errstate(all="ignore"):
                weights = weights * np.where((sigma > 0) & (sigma < np.inf), 1 / sigma, np.nan)
        if missing.any():
            Y, weights = np.where(missing, 0.0, Y), np.where(missing, 0.0, weights)
        lower, upper, intervals = self.get_bounds()
        starts = np.clip(self.get_rows(self.parameters.start, first, stop), *np.transpose(intervals))
        X = np.stack(np.broadcast_arrays(*columns, weights[:1])[:-1], axis=1)
        return Batch(X, Y, weights, starts, lower, upper, *self.get_options(), 0, 0)

    def get_bounds(self) -> tuple[Array, Array, list[tuple[float, float]]]:
        """`Batch.lower` and `Batch.upper`, and the interval for each parameter's start."""
        n = len(self.parameters.names)
        lower, upper = (np.full(n, side, dtype=float) for side in self.parameters.bounds or (-np.inf, np.inf))
        intervals = list(zip(lower.tolist(), upper.tolist()))
        lower[list(self.parameters.fixed)] = np.nan
        return lower, upper, intervals

    def get_options(self) -> tuple[int, float, bool]:
        """`Batch.loss`, `Batch.f_scale` and `Batch.absolute_sigma`."""
        return LOSSES.index(self.loss), self.f_scale, self.absolute_sigma or self.loss == "poisson"

    def fit_curve(self, k: int, start: Array | None = None, **options: Any) -> FitResult:
        """Call `fit` on curve k."""
        parameters = self.parameters
        x = {name: array if name in self.shared_x else self._get_row(array, k) for name, array in self.x.items()}
        if start is None:
            start = np.clip(self._get_row(parameters.start, k), *(parameters.bounds or (-np.inf, np.inf)))
        by_name = parameters.by_name or isinstance(self.model, Formula)
        return fit(
            self.model,
            x.get(None, x),
            self._get_row(self.Y, k),
            dict(zip(parameters.names, start)) if by_name else start,
            sigma=None if self.sigma is None else self._get_row(self.sigma, k),
            absolute_sigma=self.absolute_sigma,
            bounds=parameters.bounds,
            fixed=parameters.fixed,
            nan_policy="omit" if self.omit_nan else "raise",
            loss=self.loss,
            f_scale=self.f_scale,
            **options,
        )

    def _get_row(self, array: Any, k: int) -> Any:
        index = np.unravel_index(k, self.shape) if array.ndim > 1 else ()
        row = array[tuple(i if size > 1 else 0 for i, size in zip(index, array.shape))]
        return row.compute() if is_chunked(row) else row


def is_chunked(array: Any) -> bool:
    """Whether it is a Dask array."""
    return hasattr(array, "__dask_graph__") and hasattr(array, "chunks")


def as_real_array(name: str, value: Any) -> Any:
    """Validate an array of real numbers, without changing its dtype or its storage."""
    if is_on_gpu(value):
        array, dtype = value, np.dtype(value.__cuda_array_interface__["typestr"])
    else:
        array = value if isinstance(value, np.ndarray) or is_chunked(value) else np.asarray(as_doubles(name, value))
        dtype = array.dtype
    if dtype.kind not in "biuf":
        raise InputTypeError(f"{name} must hold real numbers, but holds {array.dtype}")
    return np.asarray(array) if isinstance(array, np.matrix) else array


def as_batch_argument(name: str, value: Any, shape: tuple[int, ...], omit_nan: bool) -> Any:
    """Validate an array against Y's `shape`: it is one row for all fits, or has as many axes as Y."""
    array = as_real_array(name, value)
    if is_on_gpu(array) and array.ndim < 2:
        array = to_host(array)
    array = array.reshape(-1) if array.ndim == 0 else array
    if array.ndim not in (1, len(shape)) or any(a not in (1, b) for a, b in zip(array.shape[::-1], shape[::-1])):
        raise InputError(
            f"{name} has shape {array.shape}, but must have shape {shape[-1:]} or {shape}, as Y does."
            " The points of each fit lie along the last axis; flatten an image into it"
        )
    if array.ndim == 1:
        array = array.compute() if is_chunked(array) else array
        # A 1-D array is shared by all fits, so raise an error instead of setting a per-fit status.
        values, missing = split_missing(array, omit_nan, np.float64)
        require_finite(name, np.where(missing, 1.0, values))
        if name == "sigma":
            require_positive_sigma(values, ~missing, name)
    return array
