"""A figure of a fit: the data, the curve with its band, and the residuals."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.fitting.curves import Curve
from leastwise.problem.result import Result

_DATA_COLOR, _FIT_COLOR, _IMAGINARY_COLOR = "#1f4e79", "#d55e00", "#009e73"
_SMALL_MARKER_COUNT, _RASTER_COUNT = 200, 2000  # From this many points markers overlap, and then error bars do too.
_LARGE_COUNT = 20_000  # From this many, it is slow to search for the legend's position or draw the curve at every x.
_LOG_MEDIAN_RATIO, _LOG_RANGE = 0.3, 300  # x that is this skewed and this wide, like dilutions, gets a log axis.
_GRID_SIZE, _GRID_TOLERANCE = 500, 1e-3  # Each is about a pixel: of the x axis, and of the curve's range.
_MIN_MEAN = 1e-300  # Avoids dividing a residual by a Poisson mean of zero.


def plot_fit(
    result: Result, curve: Curve, loss: str, get_band: Callable[..., Any], level: float, xlabel: Any, ylabel: Any
) -> Any:
    """Return a figure against the predictor if there is one, and against the point's index if there are several."""
    from matplotlib import pyplot

    figure, (top, bottom) = pyplot.subplots(2, sharex=True, height_ratios=(3, 1), figsize=(7, 5), layout="constrained")
    data, predict = curve.data, partial(curve.predict, p=result.x)
    name, x = next(iter(data.x.items())) if type(data.x) is dict and len(data.x) == 1 else (None, data.x)
    has_predictor = isinstance(x, np.ndarray) and x.shape == data.y.shape and x.dtype.kind == "f"
    y, residual, sigma = data.y.ravel(), -result.residual, data.sigma
    x = x.ravel() if has_predictor else np.arange(len(y))
    if loss == "poisson":
        residual = residual / np.sqrt(np.maximum(predict(None).ravel(), _MIN_MEAN))
    if has_predictor and np.median(x) < _LOG_MEDIAN_RATIO * np.mean(x) and 0 < _LOG_RANGE * x.min() < x.max():
        top.set_xscale("log")

    grid, grid_argument = _make_curve_grid(predict, name, x, top.get_xscale()) if has_predictor else (x, None)
    order = np.argsort(grid, kind="stable")
    grid, values = grid[order], predict(grid_argument).ravel()[order]
    fit_label = "fit" if result.success else f"fit ({result.status})"
    parts: list[tuple[Any, str, str, str | None]] = [(np.real, _DATA_COLOR, "", fit_label)]
    if np.iscomplexobj(residual):
        parts = [(np.real, _DATA_COLOR, ", real", fit_label), (np.imag, _IMAGINARY_COLOR, ", imaginary", None)]
    for get_part, color, suffix, label in parts:
        _plot_points(top, x, get_part(y), sigma, color=color, label=f"data{suffix}")
        _plot_points(bottom, x, get_part(residual), None, color=color)
        top.plot(grid, get_part(values), color=_FIT_COLOR, linewidth=1.5, zorder=3, label=label)
    if len(parts) == 1 and result.success:
        low, high = (edge.ravel()[order] for edge in get_band(grid_argument, level))
        limits = top.get_ylim()  # A very wide band must not rescale the y axis.
        top.fill_between(grid, low, high, color=_FIT_COLOR, alpha=0.25, lw=0, label=f"{100 * level:g}% confidence")
        top.set_ylim(limits)
    bottom.axhline(0.0, color=_FIT_COLOR, linewidth=1)

    title = " ".join(curve.label.split())
    top.set_title(title if len(title) <= 80 else f"{title[:77]}...", fontsize="medium", parse_math=False)
    top.set_ylabel(ylabel or "y", parse_math=False)
    top.legend(frameon=False, loc="best" if len(y) < _LARGE_COUNT else "upper right")
    bottom.set_xlabel(xlabel or (name or "x" if has_predictor else "point"), parse_math=False)
    bottom.set_ylabel("data − fit" if sigma is None and loss != "poisson" else "(data − fit) / σ")
    figure.align_ylabels()
    return figure


def _make_curve_grid(predict: Callable[[Any], Array], name: str | None, x: Array, scale: str) -> tuple[Array, Any]:
    """Return the abscissae of the curve, and the same as an argument of `predict`."""
    uniform = (np.geomspace if scale == "log" else np.linspace)(x.min(), x.max(), _GRID_SIZE)
    grid = np.union1d(uniform, x) if x.size < _LARGE_COUNT else uniform
    grid_argument = grid if name is None else {name: grid}
    # Use x itself if the function holds arrays as long as the data, or depends on all of x, as a convolution does.
    with suppress(ValueError, IndexError):
        grid_values, fitted_values = predict(grid_argument), predict(None).ravel()
        max_deviation = np.abs(np.interp(x, grid, grid_values) - fitted_values).max()
        if max_deviation <= _GRID_TOLERANCE * np.abs(fitted_values - fitted_values.mean()).max():
            return grid, grid_argument
    return x, None


def _plot_points(axes: Any, x: Array, y: Array, sigma: Array | None, **style: Any) -> None:
    is_raster = len(x) >= _RASTER_COUNT
    style["markersize"] = 1.0 if is_raster else 2.0 if len(x) >= _SMALL_MARKER_COUNT else 4.0
    axes.errorbar(x, y, None if is_raster else sigma, fmt="o", elinewidth=0.7, rasterized=is_raster, **style)
