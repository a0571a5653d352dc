"""`fit_many`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from leastwise.base.arrays import require_positive_integer
from leastwise.base.errors import DataError, InputError, UnsupportedError
from leastwise.expression.model import Formula
from leastwise.fitting.batch.chunked import fit_blocks
from leastwise.fitting.batch.cuda import fit_resident
from leastwise.fitting.batch.device import is_on_gpu, to_host
from leastwise.fitting.batch.execution import fit_in_memory, prepare_compiled_fit, select_solver
from leastwise.fitting.batch.job import Job, as_batch_argument, as_real_array, is_chunked
from leastwise.fitting.batch.result import FitBatch
from leastwise.fitting.calls import get_predictor_names
from leastwise.fitting.data import is_table, validate_data_options
from leastwise.fitting.parameters import parse_parameters
from leastwise.problem.descriptors import Solver
from leastwise.problem.nonlinear import as_loss
from leastwise.problem.result import Status


def fit_many(
    model: str | Formula | Callable[..., Any],
    x: Any,
    Y: Any,
    p0: Any,
    *,
    sigma: Any = None,
    absolute_sigma: bool = False,
    bounds: Any = None,
    fixed: Any = None,
    nan_policy: str = "propagate",
    loss: str = "linear",
    f_scale: float = 1.0,
    method: str | Solver = "auto",
    device: str = "cpu",
    chunk_size: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> FitBatch:
    """Fit one model to each of many curves. Arguments not described here are as in `fit`.

    Args:
        model: A formula, which is compiled; or a function, which is called from Python for one fit at a time.
        x: The predictor, or a dict of several. Each has shape (points,), or the shape of Y.
        Y: The curves, of shape (..., points) and any real type. It may be memory-mapped, masked, a Dask array,
            or on a GPU.
        p0: The starts. Each is a number, or an array with one for each fit; those are clipped to the bounds.
        sigma: A number, or an array of shape (points,) or that of Y.
        absolute_sigma: Do not rescale `sigma` by the residuals.
        bounds: The same for every fit.
        fixed: Parameters to hold at their start, which may differ from fit to fit.
        nan_policy: `"propagate"` fails the fit that has a NaN; `"omit"` omits the point; `"raise"` raises an error.
        loss: As in `fit`; `"poisson"` for counts.
        f_scale: The size of residual above which a robust loss departs from the square.
        method: A name from `solvers()`.
        device: `"cpu"` or `"cuda"`. If Y is on the GPU, the results stay there.
        chunk_size: How many fits are converted and run at a time. It does not affect the results.
        progress: Whether to show a bar. By default a terminal or notebook gets one after a second.
        **options: The method's options, and `max_nfev` for each fit.
    """
    validate_data_options(nan_policy, ("propagate", "omit", "raise"), loss, sigma)
    if device not in ("cpu", "cuda"):
        raise InputError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if chunk_size is not None:
        require_positive_integer("chunk_size", chunk_size)
    model, omit_nan = Formula(model) if isinstance(model, str) else model, nan_policy == "omit"
    _require_same_device(device, Y=Y, x=x, sigma=sigma, p0=p0, fixed=fixed)
    Y = as_real_array("Y", Y)
    if not (Y.ndim > 1 and Y.shape[-1] > 0):
        raise InputError(f"Y must have shape (..., points), but has shape {Y.shape}; fit() takes a single curve")
    x, shared_x = _parse_predictors(model, x, tuple(Y.shape), omit_nan)
    gpu_starts: dict[str, Any] = {}
    p0, fixed = (_extract_gpu_starts(starts, Y.ndim - 1, gpu_starts) for starts in (p0, fixed))
    parameters = parse_parameters(model, tuple(x) if isinstance(model, Formula) else (), p0, bounds, fixed, batch=True)
    parameters.require_starts()
    if parameters.start.ndim > 1:
        as_batch_argument(
            "p0 with fixed" if isinstance(fixed, Mapping) else "p0",
            parameters.start,
            (*Y.shape[:-1], len(parameters.names)),
            omit_nan,
        )
    sigma = None if sigma is None else as_batch_argument("sigma", sigma, tuple(Y.shape), omit_nan)
    job = Job(model, parameters, x, shared_x, Y, sigma, bool(absolute_sigma), omit_nan, *as_loss(loss, f_scale))
    options = {
        key: value for key, value in options.items() if value is not None and (key, value) != ("backend", "auto")
    }

    solver, attempts, slow_reason = select_solver(job, method, options)
    if device == "cuda" and slow_reason:
        raise UnsupportedError(f"device='cuda' runs only compiled fits, and {slow_reason}")
    if is_on_gpu(Y):
        if nan_policy == "raise":
            raise UnsupportedError("nan_policy='raise' needs the data on the host; check `status` instead")
        gpu_arrays = fit_resident(job, gpu_starts, *prepare_compiled_fit(job, solver, attempts), chunk_size)
        return FitBatch(parameters.names, *gpu_arrays, method=solver.name, slow_reason=None)  # type: ignore[misc]
    fit_job = partial(fit_in_memory, method=method, options=options, device=device, chunk_size=chunk_size)
    if any(map(is_chunked, (Y, sigma, *x.values()))):
        output = fit_blocks(job, partial(fit_job, progress=False))
    else:
        output = fit_job(job, progress=progress)
    arrays: Any = (array.reshape(job.shape + array.shape[1:]) for array in output)
    batch = FitBatch(parameters.names, *arrays, method=solver.name, slow_reason=slow_reason, job=job)  # type: ignore[misc]
    if nan_policy == "raise" and (batch.status == Status.NOT_FINITE).any():
        index = tuple(np.argwhere(batch.status == Status.NOT_FINITE)[0].tolist())
        raise DataError(f"fit {', '.join(map(str, index))} failed: {batch[index].message}")
    return batch


def _require_same_device(device: str, **arguments: Any) -> None:
    """Allow arrays on a GPU only if Y is on it too and `device` is "cuda"."""
    y_is_on_gpu = is_on_gpu(arguments["Y"])
    for name, argument in arguments.items():
        arrays = argument.values() if isinstance(argument, Mapping) else [argument]
        if any(map(is_on_gpu, arrays)) and not (device == "cuda" and y_is_on_gpu):
            advice = "pass device='cuda'" if y_is_on_gpu else "put Y there too and pass device='cuda'"
            raise InputError(f"{name} is on a GPU; {advice}, or copy it to the host")


def _extract_gpu_starts(starts: Any, batch_ndim: int, gpu_starts: dict[str, Any]) -> Any:
    """Move the starts that are GPU arrays into `gpu_starts`, and return `starts` with zeros as their placeholders."""
    if not isinstance(starts, Mapping):
        return starts
    host_starts = dict(starts)
    for name, start in starts.items():
        if is_on_gpu(start) and start.ndim:
            gpu_starts[name] = as_real_array(f"the value of {name!r}", start)
            host_starts[name] = np.zeros((1,) * batch_ndim)
        else:
            gpu_starts.pop(name, None)  # A value in `fixed` overrides one in `p0`.
            host_starts[name] = to_host(start) if is_on_gpu(start) else start
    return host_starts


def _parse_predictors(model: Any, x: Any, shape: tuple[int, ...], omit_nan: bool) -> tuple[dict[Any, Any], set[Any]]:
    """Return `Job.x` and `Job.shared_x`."""
    columns: dict[Any, Any]
    if isinstance(model, Formula):
        columns, shared = {name: x[name] if is_table(x) else x for name in get_predictor_names(model, x)}, set()
    else:
        columns = {name: x[name] for name in x} if is_table(x) else {None: x}
        shared = {name for name, column in columns.items() if np.shape(column) != shape}
    for name, column in columns.items():
        columns[name] = column if name in shared else as_batch_argument(name or "x", column, shape, omit_nan)
    return columns, shared
