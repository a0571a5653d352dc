"""Every plugin on the standard problems, a set at a time, scored as `leastwise compare` scores them."""

import warnings
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import leastwise as lw
from leastwise.kit import Case, Judgement, Problem, judge

from .discovery import list_plugins, list_problem_sets
from .harness import TimingSettings, count_digits_lost, find_or_skip, set_unit


@cache
def _select_cases(kind: str, selector: str, plugin: Any) -> list[Case]:
    return [
        case
        for name, case in lw.problems().items()
        if case.kind == kind and "timing" not in case.tags and (selector in case.tags or fnmatchcase(name, selector))
        if not plugin.get_unsupported_reason(case.problem)
    ]


class _Standard(TimingSettings):
    kind: str
    param_names = ("plugin", "problems")
    cases: list[Case] | None = None

    def setup(self, plugin: str, problems: str) -> None:
        if self.cases is None:
            warnings.simplefilter("ignore")  # Overflow is expected at distant starting points.
            self.solve_keywords = self.make_solve_keywords(find_or_skip(plugin))
            self.cases = _select_cases(self.kind, problems, self.solve_keywords["method"])
            outcomes = [(case, self.try_solve(case.problem)) for case in self.cases]
            self.outcomes = [
                (case, outcome) for case, outcome in outcomes if not isinstance(outcome, lw.UnsupportedError)
            ]
        if not self.outcomes:
            raise NotImplementedError(f"{plugin} supports none of these problems")
        if all(isinstance(outcome, Exception) for _, outcome in self.outcomes):
            raise self.outcomes[0][1]

    def make_solve_keywords(self, plugin: Any) -> dict[str, Any]:
        return {"method": plugin}

    def try_solve(self, problem: Problem) -> Any:
        """The result, or the exception, so that a crash counts as one failure and the set is still measured."""
        try:
            return lw.solve(problem, **self.solve_keywords)
        except Exception as error:
            return error

    def judge_outcomes(self) -> list[tuple[Case, Judgement]]:
        crashed = Judgement("crashed", "")
        return [
            (
                case,
                crashed
                if isinstance(outcome, Exception)
                else judge(case.problem, outcome.x, outcome.success, case.reference),
            )
            for case, outcome in self.outcomes
        ]

    def time_solve(self, *_: str) -> None:
        for case, _outcome in self.outcomes:
            self.try_solve(case.problem)

    @set_unit("digits")
    def track_digits_lost(self, *_: str) -> int:
        return sum(count_digits_lost(*pair) for pair in self.judge_outcomes())

    @set_unit("problems")
    def track_failures(self, *_: str) -> int:
        return sum(judgement.verdict != "solved" for _case, judgement in self.judge_outcomes())

    @set_unit("problems")
    def track_false_successes(self, *_: str) -> int:
        return sum(judgement.verdict == "false-success" for _case, judgement in self.judge_outcomes())


class Linear(_Standard):
    kind = "linear"
    params = list_plugins(kind), list_problem_sets(kind)


class Nonnegative(_Standard):
    kind = "nonnegative"
    params = list_plugins(kind), list_problem_sets(kind)


class Bounded(_Standard):
    kind = "bounded"
    params = list_plugins(kind), list_problem_sets(kind)


class Nonlinear(_Standard):
    kind = "nonlinear"
    params = list_plugins(kind), list_problem_sets(kind)

    @set_unit("calls")
    def track_evaluations(self, *_: str) -> int:
        """Calls of the function and its derivatives, counted outside the solver."""
        call_count = 0

        def count_calls(function: Callable[..., Any]) -> Callable[..., Any]:
            def wrapper(*arguments: Any) -> Any:
                nonlocal call_count
                call_count += 1
                return function(*arguments)

            return wrapper

        for case, _outcome in self.outcomes:
            problem: Any = case.problem
            functions = {name: getattr(problem, name) for name in ("fun", "jac", "hess")}
            self.try_solve(problem.replace(**{name: count_calls(f) for name, f in functions.items() if callable(f)}))
        return call_count


class InnerSolves(_Standard):
    """Each backend inside `lm-marquardt`."""

    kind = "nonlinear"
    params = list_plugins("linear", "backend"), ["nist/*"]

    def make_solve_keywords(self, plugin: Any) -> dict[str, Any]:
        return {"method": find_or_skip("lm-marquardt"), "backend": plugin}
