"""Runs the checks that apply to a subject, and reports their outcomes."""

import shlex
import traceback
import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from leastwise.base.errors import InputError
from leastwise.base.text import sanitize_text, suggest_name
from leastwise.conformance import accuracy, contract, hard_input, honesty, problems
from leastwise.conformance.framework import Check, Item, Mismatch, NonTermination, Subject
from leastwise.registry.plugin import format_exception

CHECKS = {
    check.name: check
    for module in (contract, honesty, accuracy, hard_input, problems)
    for check in vars(module).values()
    if isinstance(check, Check)
}
_MAX_LISTED_ITEMS = 4  # Further failing items are only counted, so that they fit on one line of the report.


class CheckFailure(AssertionError):
    """A plugin failed a check. The message gives the input, the expected outcome and how to reproduce it."""


class Outcome(NamedTuple):
    """The result of one check.

    Attributes:
        subject: The name of the solver, backend or collection.
        check: The name of the check.
        failure: The failure report; empty if the check passed.
        excuse: The reason for an expected failure; empty if none is expected.
    """

    subject: str
    check: str
    failure: str
    excuse: str

    @property
    def ok(self) -> bool:
        """Whether the check passed, or failed as expected. An expected failure that passes is not ok."""
        return bool(self.failure) == bool(self.excuse)

    def __str__(self) -> str:
        heading = f"{sanitize_text(self.subject)}: {self.check}"
        if not self.excuse:
            return f"{heading} failed.\n{self.failure}" if self.failure else f"{heading} passed."
        status = "failed as expected" if self.failure else "passed, so remove it from the expected failures"
        return f"{heading} {status} ({sanitize_text(self.excuse)})"


class Task(NamedTuple):
    """One check of one subject. Calling it raises `CheckFailure` if the check fails."""

    subject: Subject
    check: Check
    xfail_reason: str

    def run(self) -> Outcome:
        """Run the check on each of its items, and describe the first that fails."""
        failures: list[tuple[Item, BaseException]] = []
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            for item in self.check.select_items(self.subject):
                try:
                    self.check.run(item)
                except (Exception, SystemExit) as error:
                    failures.append((item, error))
                    if isinstance(error, NonTermination):
                        break
        report = self._format_report(failures) if failures else ""
        return Outcome(self.subject.name, self.check.name, report, self.xfail_reason)

    def __call__(self) -> None:
        __tracebackhide__ = True
        if (outcome := self.run()).failure:
            raise CheckFailure(str(outcome._replace(excuse="")))

    def __repr__(self) -> str:
        return f"{self.subject.name}-{self.check.name}"

    def _format_report(self, failures: list[tuple[Item, BaseException]]) -> str:
        (item, error), others = failures[0], [item.description.partition(":")[0] for item, _ in failures[1:]]
        remainder = f" and {len(others) - _MAX_LISTED_ITEMS} more" if len(others) > _MAX_LISTED_ITEMS else ""
        expected, actual = error.args if isinstance(error, Mismatch) else ("no exception", error)
        lines = {
            "rule": self.check.summary,
            "given": item.description + (item.variation and f"; {item.variation}"),
            "expected": expected,
            "got": _format_with_location(actual) if isinstance(actual, BaseException) else actual,
            "also on": ", ".join(others[:_MAX_LISTED_ITEMS]) + remainder,
            "rerun": f"leastwise check {shlex.quote(self.subject.name)} --only {self.check.name}",
            "in Python": item.code + (item.variation and f"  # But with this change: {item.variation}"),
        }
        return "\n".join(f"{label:>11}: {sanitize_text(text)}" for label, text in lines.items() if str(text))


def plan_tasks(subjects: list[Subject], expected_failures: Mapping[str, str], only: Collection[str] = ()) -> list[Task]:
    """The checks that apply, each with any reason from `expected_failures` or the descriptor's `known_failures`."""
    tasks = []
    for subject in subjects:
        applicable = [check for check in CHECKS.values() if check.select_items(subject)]
        reasons = getattr(subject, "known_failures", {})
        _require_reasons("known_failures", reasons, [check.name for check in applicable])
        tasks += [Task(subject, check, reasons.get(check.name, "")) for check in applicable]
    names = [task.check.name for task in tasks]
    _require_reasons("expected_failures", expected_failures, names)
    _require_applicable("only", only, names)
    tasks = [task._replace(xfail_reason=expected_failures.get(task.check.name, task.xfail_reason)) for task in tasks]
    return [task for task in tasks if not only or task.check.name in only]


def _require_reasons(argument: str, reasons: Mapping[str, str], applicable: list[str]) -> None:
    if not isinstance(reasons, Mapping):
        raise InputError(f"{argument} must map the name of each check to the reason, not be a {type(reasons).__name__}")
    _require_applicable(argument, reasons, applicable)
    for name, reason in reasons.items():
        if not (isinstance(reason, str) and reason.strip()):
            raise InputError(f"{argument} must give a reason for {name!r}, not {reason!r}")


def _require_applicable(argument: str, names: Collection[str], applicable: list[str]) -> None:
    for name in names:
        if name not in CHECKS:
            hint = suggest_name(str(name), CHECKS, "`leastwise check --list` shows the checks.")
            raise InputError(f"{argument} names {name!r}, which is not a check. {hint}")
        if name not in applicable:
            raise InputError(f"{argument} names {name!r}, which does not apply to this plugin")


def _format_with_location(error: BaseException) -> str:
    """The exception, and the innermost line of its traceback that is outside leastwise and its dependencies."""
    frames = list(traceback.walk_tb(error.__traceback__))
    libraries = ("leastwise", "numpy", "scipy", "numba", "concurrent")
    external = [entry for entry in frames if entry[0].f_globals.get("__name__", "").partition(".")[0] not in libraries]
    frame, line = (external or frames)[-1]
    return f"{format_exception(error)} (at {frame.f_code.co_filename}, line {line})"
