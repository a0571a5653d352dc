"""`fit_many` on a GPU: its rate on Gaussian spots, and the time to compile a formula."""

import timeit
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.speed.nonlinear import compute_max_relative_error
from benchmarks.speed.resources import Metric, time_in_subprocess
from benchmarks.speed.timing import UnavailableError
from benchmarks.suite.models import PIXELS, PIXELS_BY_NAME, SPOT, SPOT_NOISE

_DISTINCT_SPOTS, _REPEATS = 100_000, 100  # Planting a solution in each of 1e7 spots would take minutes.
_MAX_ERROR = 1e-6  # The six digits to which a batch agrees with `fit`.
_fit_spots = partial(lw.fit_many, SPOT.formula, PIXELS_BY_NAME, p0=SPOT.p0, device="cuda", progress=False)


def _import_cupy() -> Any:
    if not (find_spec("cupy") and find_spec("numba_cuda_mlir") and import_module("cupy").cuda.is_available()):
        raise UnavailableError("needs a GPU, CuPy and the gpu extra")
    return import_module("cupy")


def _measure_rates() -> Iterator[Metric]:
    cupy, (Y, x_true) = _import_cupy(), SPOT.make_data(PIXELS, _DISTINCT_SPOTS, SPOT_NOISE)
    for description, xp, target in [("NumPy in and out", np, 35), ("on the device", cupy, 300)]:
        spots = xp.tile(xp.asarray(Y), (_REPEATS, 1))
        batch = _fit_spots(spots)
        error = compute_max_relative_error(cupy.asnumpy(batch.x[-_DISTINCT_SPOTS:]), x_true)
        if not (batch.success.all() and error <= _MAX_ERROR):
            raise ArithmeticError(f"the error is {error:.1e}: {batch.message}")
        seconds = min(timeit.repeat(partial(_fit_spots, spots), number=1, repeat=4))
        yield Metric(f"1e7 5×5 spots, {description}", 1e-6 * len(spots) / seconds, "million fits/s", minimum=target)


def _measure_compilation() -> Iterator[Metric]:
    _import_cupy()
    source = "import leastwise as lw\nlw.fit_many({!r}, x, np.tile({}, (100, 1)), {}, device='cuda')"
    start, peak = {"a": 3, "m": 2.5, "w": 0.7, "b": 1, "c": 1}, "2*np.exp(-((x - 2.4)/0.8)**2) + x + 1 + 0.01*y"
    gaussian, lorentzian = "a*exp(-((x - m)/w)^2) + b*x + c", "a/(1 + ((x - m)/w)^2) + b*x + c"
    with TemporaryDirectory() as cache_directory:
        for description, formula, data, limit in [
            ("first `fit_many` ever of 5 parameters", gaussian, peak, None),
            ("a new formula, in a new process", lorentzian, peak, 20),
            ("that formula in a later process", lorentzian, peak, None),
            ("first data ever that need the second pass", gaussian, "0*x", None),
            ("such data with another formula", lorentzian, "0*x", None),
        ]:
            seconds = time_in_subprocess(source.format(formula, data, start), cache_directory)
            yield Metric(description, seconds, "s", limit)


METRICS = {"gpu/fit_many": _measure_rates, "gpu/compile": _measure_compilation}
