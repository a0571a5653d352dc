"""The conformance suite, for a plugin's own tests.

    @parametrize_with_checks("my-solver")
    def test_conformance(check):
        check()

The argument `plugin` is the name of a solver, a backend, a collection of problems or an entry point; a
descriptor, which need not be registered; or a list of these.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from leastwise.base.errors import InputError
from leastwise.base.text import suggest_name
from leastwise.conformance.samples import SAMPLES
from leastwise.conformance.subjects import resolve_subjects
from leastwise.conformance.suite import CheckFailure, Outcome, Task, plan_tasks
from leastwise.problem.descriptors import Problem, Reference

__all__ = ["CheckFailure", "Outcome", "check", "parametrize_with_checks", "sample"]


def parametrize_with_checks(plugin: Any, expected_failures: Mapping[str, str] | None = None) -> Callable[[Any], Any]:
    """A pytest decorator that passes each check that applies to the plugin as the argument `check`, to be called.

    Args:
        plugin: A name, a descriptor or a list of either.
        expected_failures: Checks that must fail, each with the reason, added to the descriptor's `known_failures`.
    """
    import pytest

    def make_parameter(task: Task) -> Any:
        xfail = pytest.mark.xfail(reason=task.xfail_reason, raises=CheckFailure, strict=True)
        return pytest.param(task, id=str(task), marks=[xfail] if task.xfail_reason else [])

    tasks = plan_tasks(resolve_subjects(plugin), expected_failures or {})
    return pytest.mark.parametrize("check", [make_parameter(task) for task in tasks])


def check(
    plugin: Any, expected_failures: Mapping[str, str] | None = None, *, only: Collection[str] = ()
) -> list[Outcome]:
    """Run the checks that apply to the plugin, and raise `CheckFailure` unless each passes or fails as expected.

    Args:
        plugin: A name, a descriptor or a list of either.
        expected_failures: Checks that must fail, each with the reason, added to the descriptor's `known_failures`.
        only: The names of the checks to run; by default all.
    """
    tasks = plan_tasks(resolve_subjects(plugin), expected_failures or {}, [only] if isinstance(only, str) else only)
    outcomes = [task.run() for task in tasks]
    if failed := [str(outcome) for outcome in outcomes if not outcome.ok]:
        raise CheckFailure("\n\n".join(failed))
    return outcomes


def sample(name: str) -> tuple[Problem, Reference | None]:
    """The problem that a failure report names, and its reference if that is known."""
    if name not in SAMPLES:
        raise InputError(f"there is no sample named {name!r}. {suggest_name(name, SAMPLES, '')}")
    return SAMPLES[name].make()
