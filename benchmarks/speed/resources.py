"""Start-up time, compilation time, peak memory, and the growth of time with problem size."""

import os
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import leastwise as lw
from benchmarks.speed.reference_solutions import make_linear_problem
from benchmarks.speed.timing import Row, SpeedCase, wait_for_idle_threads
from benchmarks.suite.measurements import SETUP_SOURCE, make_first_call_source, measure_peak_memory
from benchmarks.suite.models import MODELS, PIXELS, PIXELS_BY_NAME, SPOT, SPOT_NOISE

SCIPY_CALLS = {
    "lstsq": "scipy.linalg.lstsq(A, y)",
    "nnls": "scipy.optimize.nnls(A, y)",
    "least_squares": "scipy.optimize.least_squares(lambda p: f(x, *p) - y, [1, 1])",
    "fit": "scipy.optimize.curve_fit(f, x, y, [1, 1])",
}


class Metric(NamedTuple):
    """A measurement, with its target if it has one: an upper `limit`, or a `minimum`."""

    description: str
    value: float
    unit: str
    limit: float | None = None
    minimum: float | None = None


def time_in_subprocess(source: str, cache_directory: str | None = None) -> float:
    """The seconds that `source` takes in a new interpreter that has imported NumPy."""
    script = f"{SETUP_SOURCE}\nimport time\nstart = time.perf_counter()\n{source}\nprint(time.perf_counter() - start)"
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache_directory} if cache_directory else None
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def _make_startup_cases() -> Iterator[SpeedCase]:
    for call, scipy_source in SCIPY_CALLS.items():
        peer = partial(time_in_subprocess, f"import scipy.linalg, scipy.optimize\n{scipy_source}")
        yield SpeedCase(
            call,
            partial(time_in_subprocess, make_first_call_source(call)),
            {"SciPy": peer},
            compute_error=lambda _: 0.0,
        )


def _measure_import() -> Iterator[Metric]:
    seconds = min(time_in_subprocess("import leastwise") for _ in range(5))
    yield Metric("`import leastwise`, after NumPy", 1e3 * seconds, "ms", 50)


def _measure_first_calls() -> Iterator[Metric]:
    for call in SCIPY_CALLS:
        with TemporaryDirectory() as cache_directory:
            seconds = time_in_subprocess(make_first_call_source(call), cache_directory)
            yield Metric(f"first `{call}` ever, compiling", seconds, "s", 10)


def _measure_formula_compilation() -> Iterator[Metric]:
    model = MODELS["peak"]
    source = f"import leastwise as lw\nlw.fit_many({model.formula!r}, x, np.tile(y, (100, 1)), {model.p0})"
    with TemporaryDirectory() as cache_directory:
        time_source = partial(time_in_subprocess, cache_directory=cache_directory)
        yield Metric("first `fit_many` ever, compiling", time_source(make_first_call_source("fit_many")), "s", 10)
        yield Metric("`fit_many` of a new formula, in a new process", time_source(source), "s", 5)
        yield Metric("`fit_many` of that formula in a later process", time_source(source), "s", 1)


def _measure_lstsq_memory() -> Iterator[Metric]:
    for order, cond in [("C", 1), ("F", 1), ("C", 1e10)]:
        A, b, *_ = make_linear_problem(500_000, 20, cond)
        solve = partial(lw.lstsq, np.asfortranarray(A) if order == "F" else A, b)
        solve()
        extra_bytes = measure_peak_memory(solve)[1] - b.nbytes
        description = f"`lstsq`, 5e5×20 {order}, κ = {cond:g}: peak memory beside the residual"
        yield Metric(description, 100 * max(extra_bytes, 0) / A.nbytes, "% of A", 25)


def _measure_growth() -> Iterator[Metric]:
    for cond in (1, 1e10):
        A, b, *_ = make_linear_problem(2_000_000, 20, cond)
        wait_for_idle_threads()
        short, long = (min(timeit.repeat(partial(lw.lstsq, A[:m], b[:m]), number=1)) for m in (len(A) // 10, len(A)))
        yield Metric(f"`lstsq`, κ = {cond:g}: time for 2e6×20 over time for 2e5×20", long / short, "×", 15)


def _measure_batch_memory() -> Iterator[Metric]:
    counts = np.maximum(SPOT.make_data(PIXELS, 10_000, SPOT_NOISE)[0], 0).round().astype(np.uint16)

    def measure_extra_megabytes(fit_count: int) -> float:
        Y = np.tile(counts, (fit_count // len(counts), 1))
        result, peak = measure_peak_memory(
            lambda: lw.fit_many(SPOT.formula, PIXELS_BY_NAME, Y, SPOT.p0, progress=False)
        )
        return (peak - sum(field.nbytes for field in vars(result).values() if isinstance(field, np.ndarray))) / 1e6

    lw.fit_many(SPOT.formula, PIXELS_BY_NAME, counts, SPOT.p0)
    baseline = measure_extra_megabytes(100_000)
    yield Metric("`fit_many`, 1e5 spots: peak memory beside input and output", baseline, "MB")
    yield Metric("`fit_many`, 1e7 spots: the same", measure_extra_megabytes(10_000_000), "MB", round(2 * baseline, 1))


ROWS = [
    Row(
        "start",
        "a new process, with a warm disk cache",
        "importing `scipy.optimize`",
        _make_startup_cases,
        min_speedup=0.5,
    )
]
METRICS: dict[str, Callable[[], Iterator[Metric]]] = {
    "import": _measure_import,
    "compile/first-call": _measure_first_calls,
    "compile/formula": _measure_formula_compilation,
    "memory/lstsq": _measure_lstsq_memory,
    "memory/fit_many": _measure_batch_memory,
    "growth": _measure_growth,
}
