"""The two execution paths of a batch: compiled, or interpreted with one call of `fit` for each curve."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leastwise.base.arrays import Array, require_positive_integer
from leastwise.base.errors import DataError
from leastwise.base.threads import get_thread_count, map_in_threads
from leastwise.expression.model import Formula, bind_formula
from leastwise.fitting.batch.cuda import STREAMED_VALUES, make_gpu_runner
from leastwise.fitting.batch.job import Job
from leastwise.fitting.batch.progress import open_progress_bar
from leastwise.nonlinear.drivers.batch import BatchOutput, allocate_output
from leastwise.nonlinear.drivers.batch_cpu import make_cpu_runner
from leastwise.nonlinear.drivers.formula_kernels import FormulaKernels, generate_kernels
from leastwise.nonlinear.method import Method
from leastwise.nonlinear.options import make_settings
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import STATE
from leastwise.problem.descriptors import Policy, Solver
from leastwise.problem.nonlinear import LOSSES
from leastwise.problem.result import Status
from leastwise.registry.manager import REGISTRY
from leastwise.registry.validation import require_options

Attempts = list[Mapping[str, Any]]  # The options of each attempt at a compiled fit.

_MAX_COMPILED_PARAMETERS = 20  # The code grows as n³; beyond this, compiling takes longer than most batches run.
_DEFAULT_XTOL = 2e-8  # Looser than a single fit's: it saves iterations, and still agrees with `fit` to six digits.
_DEFAULT_NFEV_FACTOR = 100  # max_nfev is this × (n + 1): small, so that fits that cannot converge take little time.
_CHUNK_VALUES = 2**18  # Data values in a chunk: enough to amortise Python's overhead, few enough to stay in cache.
_CHUNKS_PER_THREAD, _MIN_CHUNK_SIZE = 4, 256  # More chunks balance the load, but each has Python's overhead.
_INTERPRETED_CHUNK_SIZE = 16  # Only sets how often the progress bar is updated.


def select_solver(job: Job, method: str | Solver, options: dict[str, Any]) -> tuple[Solver, Attempts, str | None]:
    """Return the solver, its attempts, and why it cannot run compiled. A compiled policy runs its attempts' method."""
    solver = compiled = method if isinstance(method, Solver) else REGISTRY.find(method, "solvers")
    attempts: Attempts = [options]
    if isinstance(solver, Policy):
        pairs = solver.list_attempts(options)
        compiled, attempts = REGISTRY.find(pairs[0][0], "solvers"), [attempt for _, attempt in pairs]
    slow_reason = _find_slow_reason(job, compiled, options)
    return solver if slow_reason else compiled, attempts, slow_reason


def prepare_compiled_fit(job: Job, method: Solver, attempts: Attempts) -> tuple[Parts, FormulaKernels, Array]:
    """Return the method's parts, the formula's kernels, and the initial state of each attempt."""
    assert isinstance(method, Method)
    assert isinstance(job.model, Formula)
    settings = np.zeros(len(attempts), STATE)
    for index, attempt in enumerate(attempts):
        options = {"xtol": _DEFAULT_XTOL, **attempt}
        require_options(method.name, options, method.options)
        max_nfev = options.pop("max_nfev", _DEFAULT_NFEV_FACTOR * (len(job.parameters.names) + 1))
        require_positive_integer("max_nfev", max_nfev)
        settings[index : index + 1] = make_settings(method.parts, **options)
        settings["budget"][index] = max_nfev
    model = bind_formula(job.model.text, job.parameters.names, tuple(job.x), job.parameters.fixed)
    return method.parts, generate_kernels(model, LOSSES.index(job.loss)), settings


def fit_in_memory(
    job: Job, method: str | Solver, options: dict[str, Any], device: str, chunk_size: int | None, progress: bool | None
) -> BatchOutput:
    """Fit a job whose arrays are on the host, chunk by chunk."""
    solver, attempts, slow_reason = select_solver(job, method, options)
    m, n = job.Y.shape[-1], len(job.parameters.names)
    if slow_reason:
        size = chunk_size or _INTERPRETED_CHUNK_SIZE
    else:
        parts, kernels, settings = prepare_compiled_fit(job, solver, attempts)
        run_batch = (make_gpu_runner if device == "cuda" else make_cpu_runner)(parts, kernels, n)
        balanced_size = max(-(-job.fit_count // (_CHUNKS_PER_THREAD * get_thread_count())), _MIN_CHUNK_SIZE)
        size = chunk_size or max(
            1, STREAMED_VALUES // m if device == "cuda" else min(_CHUNK_VALUES // m, balanced_size)
        )
    output = allocate_output(job.fit_count, n)

    def fit_chunk(first: int) -> None:
        stop = min(first + size, job.fit_count)
        if slow_reason:
            for k in range(first, stop):
                for array, value in zip(output, _fit_interpreted(job, k, solver, options)):
                    array[k] = value
        else:
            run_batch(job.make_batch(first, stop), settings, BatchOutput(*(array[first:stop] for array in output)))
        update_progress(stop - first)

    with open_progress_bar(job.fit_count, progress) as update_progress:
        if slow_reason:  # A user's function need not be thread-safe, and would hold the GIL in any case.
            for first in range(0, job.fit_count, size):
                fit_chunk(first)
        else:
            map_in_threads(fit_chunk, range(0, job.fit_count, size))
    return output


def _find_slow_reason(job: Job, method: Solver, options: dict[str, Any]) -> str | None:
    if not isinstance(job.model, Formula):
        return "the model is a function and not a formula"
    if isinstance(method, Method) and method.parts.needs_hessian:
        return f"{method.name!r} needs second derivatives"
    if not (isinstance(method, Method) and method.parts.is_compilable):
        return f"{method.name!r} is not made wholly of kernels"
    if len(job.parameters.names) > _MAX_COMPILED_PARAMETERS:
        return f"there are more than {_MAX_COMPILED_PARAMETERS} parameters"
    return next((f"a {name} was given" for name in ("backend", "callback") if name in options), None)


def _fit_interpreted(job: Job, k: int, method: Solver, options: dict[str, Any]) -> tuple[Any, ...]:
    """Return fit k's entries of a `BatchOutput`."""
    try:
        result = job.fit_curve(k, method=method, **options)
        return result.x, result.stderr, result.cost, result.status, result.nit, result.nfev
    except DataError:
        return np.nan, np.nan, np.nan, Status.NOT_FINITE, 0, 0
