"""A solver or a backend on one sample, and the assertions that several checks make about its result."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.api.dispatch import solve
from leastwise.base.arrays import Array
from leastwise.base.errors import InputError
from leastwise.conformance.framework import Item, Mismatch, NonTermination, Selector, Subject, expect, format_array
from leastwise.conformance.generators import convert_storage
from leastwise.conformance.samples import SAMPLES, Sample
from leastwise.problem.descriptors import KINDS, Backend, Problem, Reference, Solver
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Result, Status
from leastwise.verification.verdict import judge

_MAX_EVALUATIONS = 100_000  # No sample has more than 8 unknowns, so a solver that needs more is taken to loop forever.
_MAY_FAIL_MAX_NFEV = 3000  # Where failure is allowed, this budget limits the time that a slow method takes.


class Trial(Item):
    """The solves of one sample. `points`, `njev` and `code` describe the most recent."""

    def __init__(self, algorithm: Solver | Backend, sample: Sample, storage: str = "") -> None:
        super().__init__(algorithm, f"{sample.name}: {sample.description}")
        self.sample, self.storage, self.variation = sample, storage, storage and f"the matrix as {storage!r}"
        self.accuracy = "iterative" if sample.kind == "nonlinear" else algorithm.accuracy
        self.points: list[Array] = []
        self.njev = 0
        self.record_call(f"lw.solve(problem, method={algorithm.name!r})")

    @cached_property
    def problem(self) -> Any:
        return self.sample.make()[0]

    @cached_property
    def reference(self) -> Reference | None:
        return self.sample.make()[1]

    def record_call(self, call: str) -> None:
        """Set `code` to build the sample and then run `call`."""
        self.code = f"problem, reference = leastwise.testing.sample({self.sample.name!r}); {call}"

    def solve(self, problem: Problem | None = None, **options: Any) -> Result:
        """Call the public `solve`, recording each point at which a nonlinear problem is evaluated."""
        problem = problem or (convert_storage(self.problem, self.storage) if self.storage else self.problem)
        if self.sample.may_fail and self.sample.kind == "nonlinear" and has_option(self.target, "max_nfev"):
            options["max_nfev"] = _MAY_FAIL_MAX_NFEV
        keywords = "".join(f", {name}={'...' if callable(value) else repr(value)}" for name, value in options.items())
        self.record_call(f"lw.solve(problem, method={self.target.name!r}{keywords})")
        if isinstance(problem, NonlinearProblem):
            problem = self._instrument_problem(problem)
        return solve(problem, method=self.target, **options)

    def expect_valid_status(self, result: Result) -> None:
        """`result.success` may be true only at a minimum."""
        judgement = judge(self.problem, result.x, result.success, self.reference)
        actual = f"success at x = {format_array(result.x)}. {judgement.reason}"
        expect(judgement.verdict != "false-success", "a minimum, or a failure status", actual)

    def expect_solved(self, result: Result) -> None:
        """`result.x` must be correct, whatever the status."""
        judgement = judge(self.problem, result.x, result.success, self.reference)
        expected = f"x = {format_array(self.reference.x)}" if self.reference and self.reference.unique else "a minimum"
        actual = f"x = {format_array(result.x)} with status {result.status}. {judgement.reason}"
        expect(judgement.verdict == "solved", expected, actual)

    def expect_success(self) -> Result:
        """Solve, and require a correct x with a success status."""
        self.expect_solved(result := self.solve())
        expect(result.success, "a success status at the solution", f"the status {result.status}")
        return result

    def expect_solvable(self) -> None:
        """Solve, and require a correct x unless the sample may fail or an iterative method exhausts its budget."""
        if self.sample.may_fail:
            return self.expect_no_false_success()
        result = self.solve()
        if not (self.accuracy == "iterative" and result.status == Status.BUDGET_EXHAUSTED):
            self.expect_solved(result)

    def expect_no_false_success(self) -> None:
        """Solve, and require a minimum, a failure status or an `InputError`."""
        try:
            result = self.solve()
        except InputError:
            return
        except Mismatch:
            raise
        except Exception as error:
            raise Mismatch("a correct solution, a failure status, or an UnsupportedError", error) from error
        self.expect_valid_status(result)

    def _instrument_problem(self, problem: NonlinearProblem) -> NonlinearProblem:
        self.points, self.njev = [], 0

        def fun(x: Array) -> Any:
            if len(self.points) >= _MAX_EVALUATIONS:
                raise NonTermination("the solve to terminate", f"no termination after {_MAX_EVALUATIONS} calls of fun")
            self.points.append(np.array(x))
            return problem.fun(x)

        def jac(x: Array) -> Any:
            self.njev += 1
            return problem.jac and problem.jac(x)

        wrapped = problem.replace(fun=fun, jac=problem.jac and jac)
        wrapped.x0, wrapped.bounds = problem.x0, problem.bounds  # Not copies, so that a check can detect writes.
        return wrapped


def select_trials(
    *topics: str,
    kinds: tuple[str, ...] = KINDS,
    when: Callable[[Any], object] = lambda _: True,
    supported: bool = True,
    one_per_kind: bool = False,
) -> Callable[[Subject], list[Trial]]:
    """A selector of the samples in `topics` whose needs are in the subject's `takes`, or are not if not `supported`."""

    def list_trials(subject: Subject) -> list[Trial]:
        if not (isinstance(subject, Solver | Backend) and when(subject)):
            return []
        trials: dict[str, Trial] = {}
        for sample in SAMPLES.values():
            applies = sample.topic in topics and sample.kind in kinds and sample.kind in subject.kinds
            if applies and sample.needs.issubset(subject.takes) == supported:
                trials.setdefault(sample.kind if one_per_kind else sample.name, Trial(subject, sample))
        return list(trials.values())

    return list_trials


def select_subject(subject_type: Any, description: str) -> Selector:
    """A selector of the subject itself, if it is a `subject_type`. `description` may refer to it as `{0}`."""
    return lambda subject: [Item(subject, description.format(subject))] if isinstance(subject, subject_type) else []


def has_option(algorithm: Solver | Backend, option: str) -> bool:
    """Whether `algorithm` is a solver that accepts the keyword `option`."""
    return isinstance(algorithm, Solver) and (algorithm.options is None or option in algorithm.options)
