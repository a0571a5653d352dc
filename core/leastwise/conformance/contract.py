"""Checks of the calling contract of a solver or a backend: types, side effects, concurrency and exceptions."""

import inspect
import itertools
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.api.dispatch import solve
from leastwise.base.arrays import Array
from leastwise.conformance.framework import Item, Mismatch, define_check, expect, expect_close, format_array
from leastwise.conformance.samples import LINEAR, NONLINEAR, REPEAT_RTOL, SAMPLES, SOLUTION_RTOL
from leastwise.conformance.trials import Trial, has_option, select_subject, select_trials
from leastwise.nonlinear.method import Method
from leastwise.nonlinear.state import Model
from leastwise.problem.descriptors import Backend, Solver
from leastwise.problem.linear import LinearProblem
from leastwise.problem.result import Status
from leastwise.registry.manager import BrokenPlugin

_MAX_STEP_RATIO = 1.11  # Moré's Levenberg-Marquardt iteration accepts a step within 10% of the radius.

LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "read-only": lambda a: np.lib.stride_tricks.as_strided(a, writeable=False),
    "in Fortran order": lambda a: np.array(a, order="F"),
    "with negative strides": lambda a: np.stack([a[::-1], -a], axis=-1)[::-1, ..., 0],
}

_select_basic = partial(select_trials, "basic", one_per_kind=True)


@define_check("contract", select_subject(BrokenPlugin, "the plugin in {0.package}"))
def check_loading(item: Item) -> None:
    """The plugin imports, its hooks exist and return descriptors, and their names are unique."""
    raise Mismatch("a plugin that loads", item.target.reason)


@define_check("contract", select_subject(Solver | Backend, "the descriptor"))
def check_descriptor(item: Item) -> None:
    """`summary` and `source` are strings, `takes` applies to its `kinds`, and each of its options has a default."""
    algorithm = item.target
    for name in ("summary", "source"):
        expect(isinstance(getattr(algorithm, name), str), f"{name} to be a string", repr(getattr(algorithm, name)))
    expect(algorithm.kinds, "at least one kind of problem", "none")
    unused = set() if "nonlinear" in algorithm.kinds else {"bounds", "loss", "poisson"}
    unused |= set() if set(LINEAR) & set(algorithm.kinds) else {"multiple", "stacked"}
    unused.intersection_update(algorithm.takes)
    expect(not unused, f"capabilities of {' or '.join(sorted(algorithm.kinds))} problems", ", ".join(sorted(unused)))
    name, arguments = ("solve", ["problem"]) if isinstance(algorithm, Solver) else ("reduce", ["A", "b"])
    signature = inspect.signature(getattr(algorithm, name))
    try:
        signature.bind(*arguments)
    except TypeError:
        raise Mismatch(f"{name}({', '.join(arguments)}) to be a valid call", f"{name}{signature}") from None


@define_check("contract", select_trials("basic"))
def check_result(trial: Trial) -> None:
    """The result has the correct shapes and a `Status`, can be pickled, and shares no memory with the input."""
    result, problem = trial.solve(), trial.problem
    m, n = problem.A.shape if isinstance(problem, LinearProblem) else (len(problem.fun(problem.x0)), len(problem.x0))
    for name, shape in (("x", (n,)), ("residual", (m,))):
        value = getattr(result, name)
        is_valid = isinstance(value, np.ndarray) and value.shape == shape and value.dtype == float
        actual = f"{type(value).__name__} of shape {np.shape(value)} and type {np.asarray(value).dtype}"
        expect(is_valid, f"{name} to be a float64 array of shape {shape}", actual)
        is_view = any(np.shares_memory(value, array) for array in _get_input_arrays(problem).values())
        expect(not is_view, f"{name} to be a new array", "a view of the input")
    expect(isinstance(result.cost, float), "cost to be one float", repr(result.cost))
    expect(isinstance(result.status, Status), "status to be a Status", repr(result.status))
    expect(isinstance(result.message, str) and result.message, "a message", repr(result.message))
    try:
        pickle.dumps(result)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise Mismatch("a result that can be pickled", error) from None


@define_check("contract", select_trials("basic", "bounds"))
def check_inputs_unchanged(trial: Trial) -> None:
    """A, b, x0, the bounds and an array returned by `jac` are not modified."""
    for order in ("C", "F"):  # LAPACK overwrites an array only if it is in Fortran order.
        problem = trial.sample.make()[0]
        if isinstance(problem, LinearProblem):
            problem.A, trial.variation = np.array(problem.A, order=order), f"A in {order} order"
        arrays = _get_input_arrays(problem)
        copies = {name: array.copy() for name, array in arrays.items()}
        trial.solve(problem)
        if isinstance(trial.target, Backend) and not trial.target.damped:
            trial.target.reduce(arrays["A"], arrays["b"])
        for name, array in arrays.items():
            expect(np.array_equal(array, copies[name]), f"{name} to stay {format_array(copies[name])}", array)


@define_check("contract", _select_basic())
def check_memory_layouts(trial: Trial) -> None:
    """Read-only, Fortran-ordered and strided arrays give the same solution."""
    problem, expected = trial.problem, trial.solve().x
    for label, convert in LAYOUTS.items():
        trial.variation = f"every array {label}"
        if isinstance(problem, LinearProblem):
            variant = problem.with_data(convert(problem.A), convert(problem.b))
        else:
            variant = problem.replace(fun=_compose(convert, problem.fun), jac=_compose(convert, problem.jac))
        expect_close("x", trial.solve(variant).x, expected, SOLUTION_RTOL, "as for contiguous arrays")


@define_check("contract", _select_basic())
def check_determinism(trial: Trial) -> None:
    """The same input gives the same bits, whatever was solved in between."""
    first = trial.solve().x.copy()
    solve(SAMPLES[f"{trial.sample.kind}/exact"].make()[0], method=trial.target)
    second = trial.solve().x
    expect(np.array_equal(first, second), "the same x twice", f"a difference of {format_array(second - first)}")


@define_check("contract", _select_basic())
def check_re_entrancy(trial: Trial) -> None:
    """A solve is unaffected by a later one, one in another thread, or one nested in the residual function."""
    problem, run = trial.problem, partial(solve, method=trial.target)
    if isinstance(problem, LinearProblem):
        other = problem.with_data(problem.A[::-1], -problem.b)
    else:
        other = problem.replace(fun=lambda x: problem.fun(-x), jac=None)
    earlier = run(problem)
    solutions = [earlier.x.copy(), run(other).x.copy()]
    expect(np.array_equal(earlier.x, solutions[0]), "a later solve not to modify result.x", "a modified x")
    trial.variation = "solved concurrently with another problem, in four threads"
    with ThreadPoolExecutor(4) as pool:
        for k, x in enumerate(pool.map(lambda task: run(task).x.copy(), [problem, other] * 8)):
            expect_close("x", x, solutions[k % 2], REPEAT_RTOL, "as in an isolated solve")
    if not isinstance(problem, LinearProblem):
        trial.variation = "the second and third calls of fun each run another solve"
        x = trial.solve(problem.replace(fun=_inject_action(problem.fun, (2, 3), lambda: run(other)))).x
        expect_close("x", x, solutions[0], REPEAT_RTOL, "as in an isolated solve")


@define_check("contract", select_trials("basic", kinds=NONLINEAR))
def check_exceptions(trial: Trial) -> None:
    """An exception from the residual or the Jacobian reaches the caller unchanged, `KeyboardInterrupt` included."""
    trial.solve()
    for name, count in (("fun", len(trial.points)), ("jac", trial.njev)):
        for call_number in sorted({1, 2, 3, count}.intersection(range(1, count + 1))):
            for error_type in (ValueError, ZeroDivisionError, KeyboardInterrupt):
                _expect_propagation(trial, name, call_number, error_type("injected"))


@define_check("contract", _select_basic(kinds=NONLINEAR, when=partial(has_option, option="callback")))
def check_callback(trial: Trial) -> None:
    """A callback that raises `StopIteration` stops the solve, with the status `stopped`."""
    calls = []

    def stop_solve(x: Array) -> None:
        calls.append(x)
        raise StopIteration

    status = trial.solve(callback=stop_solve).status
    actual = f"{len(calls)} calls and the status {status}"
    expect(len(calls) == 1 and status == Status.STOPPED, "one call of the callback and the status stopped", actual)


@define_check("contract", _select_basic(when=lambda algorithm: isinstance(algorithm, Method)))
def check_steps(trial: Trial) -> None:
    """A `Method`'s step is finite, is a descent direction within the radius, and does not modify the model."""

    def verify_step(model: Model, radius: float, p: Array) -> None:
        copies = {name: getattr(model, name).copy() for name in ("R", "c", "g", "gauss_newton")}
        p[:] = np.nan
        trial.target.step_function(model, radius, p)
        expect(np.isfinite(p).all(), "a finite step in every entry of p, which was NaN before the call", p)
        for name, copy in copies.items():
            expect(np.array_equal(getattr(model, name), copy), f"model.{name} to be unchanged", "a modified array")
        step_norm = np.linalg.norm(p)
        expect(step_norm <= _MAX_STEP_RATIO * radius, f"‖p‖ ≤ {radius:.6g}, the radius", f"{step_norm:.6g}")
        expect(model.g @ p < 0, "a descent direction, with gᵀp < 0", f"gᵀp = {model.g @ p:.6g}")

    options: dict[str, Any] = {"first_radius": 0.01} if "first_radius" in trial.target.options else {}
    trial.variation = ", ".join(f"{name}={value}" for name, value in options.items())
    solve(trial.problem, method=replace(trial.target, step=verify_step, matrix_free=False), **options)


def _get_input_arrays(problem: Any) -> dict[str, Array]:
    arrays = dict(zip(("the lower bound", "the upper bound"), problem.bounds or ()))
    if isinstance(problem, LinearProblem):
        return arrays | {"A": problem.A, "b": problem.b}
    return arrays | {"x0": problem.x0} | ({"the Jacobian": problem.jac(problem.x0)} if problem.jac else {})


def _compose(outer: Callable[[Array], Array], inner: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: outer(inner(x))


def _inject_action(function: Callable[[Array], Any], call_numbers: tuple[int, ...], action: Callable[[], Any]) -> Any:
    """Wrap `function` to run `action` before the calls in `call_numbers`, which count from 1."""
    counter = itertools.count(1)

    def wrapper(x: Array) -> Any:
        if next(counter) in call_numbers:
            action()
        return function(x)

    return wrapper


def _expect_propagation(trial: Trial, name: str, call_number: int, injected: BaseException) -> None:
    def raise_error() -> None:
        raise injected

    trial.variation = f"call {call_number} of {name} raises {injected!r}"
    function = _inject_action(getattr(trial.problem, name), (call_number,), raise_error)
    try:
        result = trial.solve(trial.problem.replace(**{name: function}))
    except BaseException as error:
        if error is injected:
            return
        if isinstance(error, KeyboardInterrupt):  # A real Ctrl-C.
            raise
        raise Mismatch("that same exception", repr(error)) from None
    raise Mismatch("that same exception", f"a result with status {result.status}")
