"""A worker's timer. It pauses while numba compiles, and shares the solve's deadline with the parent process."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

SETUP_TIMEOUT_SECONDS = 300.0  # For building, compiling and judging: generous, since it only has to end a hang.


class SolveTimer(event.Listener):  # type: ignore[misc]
    """Times one solve after another.

    Args:
        deadline: A number in shared memory: the value of `time.monotonic` at which the parent kills this process.
        time_limit: The seconds allowed for one solve.
    """

    def __init__(self, deadline: Any, time_limit: float) -> None:
        self.deadline, self.time_limit = deadline, time_limit
        self.seconds = self.start_time = 0.0
        self.pause_depth = 1
        self.is_cold = False  # Whether the last solve imported or compiled anything, which a repeat would not.
        # numba holds this lock both to compile and to load from its cache.
        event.register("numba:compiler_lock", self)

    @contextmanager
    def measure_solve(self) -> Iterator[None]:
        """Time a block under `time_limit`, and store its time in `seconds`."""
        self.seconds, self.is_cold, module_count = 0.0, False, len(sys.modules)
        self.on_end(None)
        try:
            yield
        finally:
            self._pause()
            self.is_cold |= len(sys.modules) != module_count

    def on_start(self, _: object) -> None:
        """Pause, since numba has taken its compiler lock."""
        self._pause()
        self.is_cold = True

    def on_end(self, _: object) -> None:
        """Resume, unless an outer pause is still open."""
        self.pause_depth -= 1
        if self.pause_depth == 0:
            self.deadline.value = time.monotonic() + self.time_limit - self.seconds
            self.start_time = time.perf_counter()

    def _pause(self) -> None:
        self.pause_depth += 1
        if self.pause_depth == 1:
            self.seconds += time.perf_counter() - self.start_time
            self.deadline.value = time.monotonic() + SETUP_TIMEOUT_SECONDS
