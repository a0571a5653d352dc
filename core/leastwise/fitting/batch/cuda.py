"""Running a batch on an NVIDIA GPU: streamed from the host in chunks, or on arrays that are on the device already."""

import math
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from queue import LifoQueue
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import InputError
from leastwise.compiler.kernels import link
from leastwise.fitting.batch.device import is_on_gpu, open_gpu
from leastwise.fitting.batch.job import Job
from leastwise.nonlinear.drivers.batch import Batch, BatchOutput, Runner, allocate_output
from leastwise.nonlinear.drivers.formula_kernels import FormulaKernels
from leastwise.nonlinear.parts import Parts

STREAMED_VALUES = 2**21  # Data values in a chunk from the host: enough fits to fill the GPU, in 16 MB of pinned memory.
_CONVERTED_VALUES = 2**26  # Data values converted at a time on the device, which takes 512 MB.
_STREAM_COUNT = 8  # Enough threads copying to pinned memory to saturate PCIe.
_launch_lock = threading.Lock()  # The first launch of a kernel compiles it.


class _StreamBuffers:
    """A stream, with pairs of arrays in pinned and in device memory. They are kept, since pinning is slow."""

    def __init__(self) -> None:
        self.stream = open_gpu().stream()
        self.pairs: dict[str, tuple[Array, Any]] = {}

    def get_pair(self, name: str, like: Array) -> tuple[Array, Any]:
        pair = self.pairs.get(name)
        if pair is None or len(pair[0]) < len(like) or pair[0].shape[1:] != like.shape[1:]:
            cuda, layout = open_gpu(), (like.shape, like.dtype)
            pair = self.pairs[name] = cuda.pinned_array(*layout), cuda.device_array(*layout)
        return pair if len(pair[0]) == len(like) else (pair[0][: len(like)], pair[1][: len(like)])

    def upload(self, name: str, array: Array) -> Any:
        pinned, on_device = self.get_pair(name, array)
        pinned[...] = array
        on_device.copy_to_device(pinned, stream=self.stream)
        return on_device


@cache
def _get_buffer_pool(device_id: int) -> LifoQueue[_StreamBuffers]:
    pool: LifoQueue[_StreamBuffers] = LifoQueue()
    for _ in range(_STREAM_COUNT):
        pool.put(_StreamBuffers())
    return pool


def _run_passes(make_kernel: Callable[[bool], Any], buffers: _StreamBuffers, pending: Any, *arguments: Any) -> None:
    """Run the first pass on every fit, and queue the second for those that it lists in `pending`, if there are any."""
    from leastwise.compiler.cuda import launch_kernel

    stream, pinned_count = buffers.stream, buffers.get_pair("count", np.zeros(1, np.int32))[0]
    count = buffers.upload("count", np.zeros(1, np.int32))
    with _launch_lock:
        launch_kernel(make_kernel(True), len(pending), stream, *arguments, pending, count)
    count.copy_to_host(pinned_count, stream=stream)
    stream.synchronize()
    if pinned_count[0]:
        with _launch_lock:
            launch_kernel(make_kernel(False), int(pinned_count[0]), stream, *arguments, pending, count)


def make_gpu_runner(parts: Parts, kernels: FormulaKernels, n: int) -> Runner:
    """Each calling thread takes its own stream, so that the copies of one chunk overlap the fits of another."""
    cuda = open_gpu()
    from leastwise.nonlinear.drivers.cuda import make_fit_kernel

    device_id = cuda.get_current_device().id
    make_kernel, pool = partial(make_fit_kernel, parts, kernels, n), _get_buffer_pool(device_id)

    def run_batch(batch: Batch, settings: Array, output: BatchOutput) -> None:
        buffers = pool.get()
        try:
            with cuda.gpus[device_id]:  # A new thread would otherwise use the first GPU.
                data = map(buffers.upload, Batch._fields[:6], batch[:6])
                inputs = *data, batch.loss, batch.f_scale, batch.absolute_sigma, buffers.upload("settings", settings)
                pairs = list(map(buffers.get_pair, BatchOutput._fields, output))
                pending = buffers.get_pair("pending", output.nit)[1]
                _run_passes(make_kernel, buffers, pending, *inputs, *(on_device for _, on_device in pairs))
                for pinned, on_device in pairs:
                    on_device.copy_to_host(pinned, stream=buffers.stream)
                buffers.stream.synchronize()
            for array, (pinned, _) in zip(output, pairs):
                array[...] = pinned
        finally:
            pool.put(buffers)

    return run_batch


def fit_resident(
    job: Job, gpu_starts: dict[str, Any], parts: Parts, kernels: FormulaKernels, settings: Array, size: int | None
) -> list[Any]:
    """Fit a Y that is on the GPU, and return the output there, as arrays of Y's library."""
    cuda = open_gpu()
    from leastwise.compiler.cuda import GPU, launch_kernel
    from leastwise.fitting.batch.cuda_input import convert_sigma, gather_rows
    from leastwise.nonlinear.drivers.cuda import make_fit_kernel

    names, m, allocate = job.parameters.names, job.Y.shape[-1], _get_allocator(job.Y)
    Y, X = _as_matrix(job, "Y", job.Y, m), [_as_matrix(job, name, column, m) for name, column in job.x.items()]
    sigma = np.ones(1) if job.sigma is None else _as_matrix(job, "sigma", job.sigma, m)
    p0 = [
        _as_matrix(job, name, gpu_starts[name], None) if name in gpu_starts else job.parameters.start[..., j : j + 1]
        for j, name in enumerate(names)
    ]
    lower, upper, intervals = job.get_bounds()
    options = cuda.to_device(lower), cuda.to_device(upper), *job.get_options(), cuda.to_device(settings)
    output = allocate_output(job.fit_count, len(names), allocate)

    def stack_rows(sources: list[Any], width: int, per_fit: bool, bounds: Any = None) -> Any:
        """The chunk of each source as doubles, fits × sources × width. Shared sources give one row unless `per_fit`."""
        bounds = bounds or [(-math.inf, math.inf)] * len(sources)
        shape = stop - first if per_fit or any(source.ndim > 1 for source in sources) else 1, len(sources), width
        sources = [source if is_on_gpu(source) else _get_host_rows(job, source, first, stop) for source in sources]
        if shape[0] == 1 and not any(map(is_on_gpu, sources)):  # One copy, instead of a copy and a launch for each.
            rows = [np.broadcast_to(np.clip(source[0], *pair), width) for source, pair in zip(sources, bounds)]
            return cuda.to_device(np.array([rows]))
        target = cuda.as_cuda_array(allocate(shape, np.float64))
        for j, source in enumerate(sources):
            arguments = (source, first) if is_on_gpu(source) else (cuda.to_device(source), 0)
            launch_kernel(link(gather_rows, {}, GPU), shape[0] * width, 0, *arguments, *bounds[j], target, j)
        return target

    uses_y_in_place = Y.dtype == np.float64 and Y.is_c_contiguous() and not job.omit_nan
    converts_rows = not uses_y_in_place or any(source.ndim > 1 for source in (*X, sigma))
    size = size or max(1, _CONVERTED_VALUES // m if converts_rows else job.fit_count)
    views, pool = [cuda.as_cuda_array(array) for array in output], _get_buffer_pool(cuda.get_current_device().id)
    cuda.synchronize()  # Wait for whatever is still writing the input.
    buffers = pool.get()
    try:
        for first in range(0, job.fit_count, size):
            stop = min(first + size, job.fit_count)
            x, y = (
                stack_rows(X, m, False),
                Y[first:stop] if uses_y_in_place else stack_rows([Y], m, True).reshape(-1, m),
            )
            weights = stack_rows([sigma], m, job.omit_nan or len(x) > 1).reshape(-1, m)
            starts = stack_rows(p0, 1, False, intervals).reshape(-1, len(names))
            launch_kernel(link(convert_sigma, {}, GPU), weights.size, 0, x, y, weights, job.omit_nan)
            pending = cuda.as_cuda_array(allocate((stop - first,), np.int32))
            arguments = x, y, weights, starts, *options, *(view[first:stop] for view in views)
            cuda.synchronize()
            _run_passes(partial(make_fit_kernel, parts, kernels, len(names)), buffers, pending, *arguments)
            cuda.synchronize()
    finally:
        pool.put(buffers)
    return [array.reshape(job.shape + tuple(array.shape[1:])) for array in output]


def _get_host_rows(job: Job, array: Array, first: int, stop: int) -> Array:
    return np.ma.filled(job.get_rows(array, first, stop).astype(np.float64, order="C"), np.nan)


def _as_matrix(job: Job, name: str, array: Any, width: int | None) -> Any:
    """A view of a device array with a row of `width` values, or of one, for each fit. A host array is unchanged."""
    if not is_on_gpu(array):
        return array
    view, shape = open_gpu().as_cuda_array(array), (*job.shape, width) if width else job.shape
    if view.shape != shape:
        raise InputError(f"{name} is on the GPU with shape {view.shape}, but there it must have shape {shape}")
    if width and view.ndim == 2:
        return view
    if view.ndim == 1:  # A column of a table of starts, at any stride.
        interface = view.__cuda_array_interface__ | {"shape": (*shape, 1), "strides": 2 * view.strides}
        return open_gpu().from_cuda_array_interface(interface, owner=view)
    if not view.is_c_contiguous():
        raise InputError(f"{name} is on the GPU with several axes of fits, and so must be C-contiguous")
    return view.reshape(job.fit_count, width or 1)


def _get_allocator(like: Any) -> Callable[[tuple[int, ...], Any], Any]:
    """The `empty(shape, dtype)` of the library of `like`, whose memory pool is faster than the driver."""
    if (cupy := sys.modules.get("cupy")) and isinstance(like, cupy.ndarray):
        return cupy.empty
    if (torch := sys.modules.get("torch")) and isinstance(like, torch.Tensor):
        return lambda shape, dtype: torch.empty(shape, dtype=getattr(torch, dtype.__name__), device=like.device)
    return open_gpu().device_array
