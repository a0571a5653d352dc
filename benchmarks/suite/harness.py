"""What the benchmarks share: skipping what a commit lacks, and the measure of accuracy."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import leastwise as lw
from leastwise.kit import Case, Judgement, find_descriptor

F = TypeVar("F", bound=Callable[..., Any])


class TimingSettings:
    """Settings for timing. asv calls `setup` before every sample, so what is slow in it must be cached."""

    warmup_time = 0.02
    repeat = (3, 50, 0.2)


def set_unit(name: str) -> Callable[[F], F]:
    """Name the unit of a `track_` benchmark."""

    def decorate(benchmark: F) -> F:
        benchmark.unit = name  # type: ignore[attr-defined]
        return benchmark

    return decorate


def find_or_skip(name: str) -> Any:
    """A plugin or problem. asv skips the benchmark if this commit or environment lacks it, but not if it is broken."""
    if name not in {*lw.solvers(), *lw.backends(), *lw.problems(), *(plugin.name for plugin in lw.broken_plugins())}:
        raise NotImplementedError(f"{name} is not installed")
    return find_descriptor(name)


def count_digits_lost(case: Case, judgement: Judgement) -> int:
    """The whole digits by which a solution falls short of what double precision can attain; all for no solution.

    asv treats lower as better and ignores NaN. It compares ratios, so fractions near zero would show as regressions.
    """
    if case.reference is None:
        return 0
    return math.floor(max(min(case.reference.attainable, case.reference.digits) - judgement.digits, 0))


def _preload_compiler() -> None:
    """asv forks every case from a process that has imported this, which saves each most of a second."""
    import scipy.optimize  # noqa: F401

    with suppress(Exception):  # The benchmarks that hit the same error will report it.
        lw.solvers(), lw.backends(), lw.problems()
        lw.lstsq([[1.0], [2.0]], [1.0, 1.0])
        lw.least_squares(lambda x: x * x - 2, [1.0])


_preload_compiler()
