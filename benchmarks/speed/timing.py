"""Timing leastwise and its peers on one problem under equal conditions, and checking their errors."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_LEASTWISE = "leastwise"
_ROUND_COUNT = 4  # Interleaved rounds expose every call to the same changes in machine load.
_MIN_ROUND_SECONDS = 0.03  # A short call is repeated for this long in each round, so that its minimum is stable.
_MAX_TOTAL_SECONDS = 1.5  # A call that has used this much is not repeated, which bounds the time of the table.


class UnavailableError(Exception):
    """A row cannot be measured on this machine. The message says what it needs."""


@dataclass(frozen=True)
class SpeedCase:
    """One problem, with the calls that solve it.

    Attributes:
        compute_error: The error of a call's output against a reference that none of the calls supplied.
        error_floor: An error that counts as zero, since rounding the data perturbs the solution as much.
        peer_work_fraction: The part of the work that a peer is given, where a loop over all of it would take minutes.
        required_error: The error that leastwise must reach, and that a peer must reach to be compared.
    """

    name: str
    leastwise_call: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    compute_error: Callable[[Any], float]
    error_floor: float = 0.0
    peer_work_fraction: float = 1.0
    required_error: float | None = None


@dataclass(frozen=True)
class CaseResult:
    """The time and error of leastwise, the time of the fastest peer, and the minimum error of any peer."""

    name: str
    seconds: float
    error: float
    peer: str
    peer_seconds: float
    peer_error: float
    is_accurate: bool

    @property
    def speedup(self) -> float:
        """The time of the fastest peer divided by that of leastwise."""
        return self.peer_seconds / self.seconds


@dataclass(frozen=True)
class Row:
    """Cases that share targets for the geometric mean and the minimum of their speedups. A target of 0 is unset."""

    name: str
    description: str
    peer_description: str
    make_cases: Callable[[], Iterator[SpeedCase]]
    min_mean_speedup: float = 0.0
    min_speedup: float = 0.0


@dataclass
class _TimedCall:
    function: Callable[[], Any]
    times: list[float] = field(default_factory=list)
    output: Any = None

    def run_round(self) -> None:
        if sum(self.times) > _MAX_TOTAL_SECONDS:
            return
        wait_for_idle_threads()
        end = time.perf_counter() + _MIN_ROUND_SECONDS
        while (start := time.perf_counter()) < end:
            output = self.function()
            self.times.append(time.perf_counter() - start)
            self.output = output  # Freeing the previous output is not timed.


def wait_for_idle_threads() -> None:
    """Wait up to 0.5 s for CPU use to fall below 10%, since spinning BLAS threads would slow the next call."""
    for _ in range(50):
        cpu_seconds = time.process_time()
        time.sleep(0.01)
        if time.process_time() - cpu_seconds < 0.001:
            return


def measure_case(case: SpeedCase) -> CaseResult:
    """Time the calls in interleaved rounds, and keep the minimum time of each."""
    calls = {name: _TimedCall(function) for name, function in {**case.peers, _LEASTWISE: case.leastwise_call}.items()}
    for round_index in range(_ROUND_COUNT):
        for call in calls.values():
            call.run_round()
        if round_index == 0:  # The first round of leastwise may include compilation.
            calls[_LEASTWISE].times.clear()
    seconds = {name: min(call.times) for name, call in calls.items()}
    errors = {name: float(case.compute_error(call.output)) for name, call in calls.items()}
    errors = {name: math.inf if math.isnan(error) else error for name, error in errors.items()}
    peers = [name for name in case.peers if case.required_error is None or errors[name] <= case.required_error]
    if not peers:
        raise UnavailableError(f"no peer reaches an error of {case.required_error:g} on {case.name}")
    peer, peer_error = min(peers, key=seconds.__getitem__), min(errors[name] for name in peers)
    error, peer_seconds = errors[_LEASTWISE], seconds[peer] / case.peer_work_fraction
    is_accurate = error < math.inf and error <= (case.required_error or max(peer_error, case.error_floor))
    return CaseResult(case.name, seconds[_LEASTWISE], error, peer, peer_seconds, peer_error, is_accurate)
