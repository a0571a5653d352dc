"""The types of a check: the subject under test, the items selected from it, and the exception for a failure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from leastwise.problem.descriptors import Backend, Case, Solver
from leastwise.registry.manager import BrokenPlugin


class Collection(NamedTuple):
    """Test problems that are checked together."""

    name: str
    cases: Sequence[Case]


Subject: TypeAlias = Solver | Backend | Collection | BrokenPlugin


@dataclass
class Item:
    """One input of a check, with the text that a failure report shows for it."""

    target: Any  # The solver, backend, case or broken plugin under test.
    description: str
    code: str = ""  # A line of Python that reproduces the behaviour, if there is one.
    variation: str = ""  # How the check has modified the input.


Selector: TypeAlias = Callable[[Subject], Sequence[Item]]


class Check(NamedTuple):
    """One requirement, stated in `summary`. It applies to a subject if `select_items` returns any items."""

    name: str
    group: str
    summary: str
    select_items: Selector
    run: Callable[[Any], None]


def define_check(group: str, select_items: Selector) -> Callable[[Callable[[Any], None]], Check]:
    """Turn the function `check_a_b` into the check `a-b`, with the first line of its docstring as the summary."""

    def make_check(run: Callable[[Any], None]) -> Check:
        name = run.__name__.removeprefix("check_").replace("_", "-")
        return Check(name, group, (run.__doc__ or "").partition("\n")[0], select_items, run)

    return make_check


class Mismatch(Exception):
    """A failed expectation. Its arguments are the expected and the actual outcome."""


class NonTermination(Mismatch):
    """A solve that exceeded the evaluation limit. The check's remaining items are skipped."""


def expect(condition: object, expected: str, actual: object) -> None:
    """Raise `Mismatch` unless `condition` holds."""
    if not condition:
        raise Mismatch(expected, format_array(actual) if isinstance(actual, np.ndarray) else actual)


def expect_close(name: str, actual: Any, expected: Any, rtol: float, context: str = "") -> None:
    """Raise `Mismatch` unless the arrays have the same shape and differ by at most rtol · max |expected|."""
    atol = rtol * np.abs(expected).max(initial=0.0)
    if not (np.shape(actual) == np.shape(expected) and np.all(np.abs(np.subtract(actual, expected)) <= atol)):
        raise Mismatch(f"{name} = {format_array(expected)} {context}".rstrip(), format_array(actual))


def format_array(value: Any) -> str:
    """An array or a number, on one line."""
    return " ".join(np.array2string(np.asarray(value), precision=9, threshold=10, separator=", ").split())
