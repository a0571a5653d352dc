"""A progress bar that appears only once a run has lasted `PROGRESS_DELAY_SECONDS`."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

PROGRESS_DELAY_SECONDS = 1.0  # A shorter run needs no bar, and is spared the import of rich.


@contextmanager
def open_progress_bar(total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a thread-safe function that counts completed fits. By default only a terminal or notebook gets a bar."""
    show_time = time.monotonic() + PROGRESS_DELAY_SECONDS if show is None else 0.0
    if show is None:
        show = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    lock, completed = threading.Lock(), 0
    bars: list[Any] = []

    def update_progress(count: int) -> None:
        nonlocal completed
        with lock:
            completed += count
            if show and not bars and time.monotonic() >= show_time:
                from rich.console import Console
                from rich.progress import MofNCompleteColumn, Progress

                columns = *Progress.get_default_columns(), MofNCompleteColumn()
                bars.append(stack.enter_context(Progress(*columns, console=Console(stderr=True))))
                bars[0].add_task("Fitting", total=total)
            for bar in bars:
                bar.update(bar.task_ids[0], completed=completed)

    with ExitStack() as stack:
        yield update_progress
