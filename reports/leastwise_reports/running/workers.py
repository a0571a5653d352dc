"""Worker processes, each monitored for its deadline and its memory, and replaced when it dies."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
from pebble import ProcessExpired, ProcessPool
from threadpoolctl import threadpool_limits

from leastwise_reports.records import Verdict
from leastwise_reports.running.tasks import TaskRunner
from leastwise_reports.running.timer import SETUP_TIMEOUT_SECONDS, SolveTimer
from leastwise_reports.selection import Plan

Task = tuple[Any, ...]
"""A method of `TaskRunner`, and its arguments."""
TaskGenerator = Generator[Task, Any, None]
"""Yields tasks for one worker, and is sent what each returned, or a `TaskFailure`."""

# A forked worker inherits closures and whatever a notebook has registered, and does not run the main script again.
START_METHOD = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
_POLL_INTERVAL_SECONDS = 0.05  # Trades the overshoot of a limit against the parent's CPU use.
_task_runner: TaskRunner


class TaskFailure(NamedTuple):
    """Why a task returned nothing."""

    verdict: Verdict
    reason: str


class Worker:
    """One process. It has a pool to itself, so that it can keep a problem built from one task to the next."""

    process: psutil.Process

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.context: Any = multiprocessing.get_context(START_METHOD)
        self.deadline = self.context.RawValue("d", 0.0)
        self.pool: ProcessPool | None = None

    def submit_task(self, task: Task) -> Future[Any]:
        """Start a task, and the process if there is none."""
        if self.pool is not None and not (self.pool.active and psutil.pid_exists(self.process.pid)):
            self.stop()  # It died while idle, so no task is marked as crashed.
        if self.pool is None:
            self.pool = ProcessPool(1, 0, _initialize_worker, (self.plan, self.deadline), self.context)
            self.process = psutil.Process(self.pool.schedule(os.getpid).result())
            self.max_rss = self.process.memory_info().rss + self.plan.suite.memory_limit * 2**20
        self.deadline.value = time.monotonic() + SETUP_TIMEOUT_SECONDS
        self.future: Future[Any] = self.pool.schedule(_run_task, task)
        return self.future

    def get_result(self) -> Any:
        """What the finished task returned."""
        try:
            return self.future.result()
        except ProcessExpired as error:
            cause = signal.strsignal(-error.exitcode) if error.exitcode < 0 else f"exit code {error.exitcode}"
            return self._abort_task("crashed", f"The process died: {cause}.")
        except Exception as error:
            return self._abort_task("crashed", f"{type(error).__name__}: {error}")

    def enforce_limits(self) -> TaskFailure | None:
        """Kill the process if it exceeds a limit, and return the reason."""
        suite = self.plan.suite
        if time.monotonic() > self.deadline.value:
            return self._abort_task("timed-out", f"No answer within the time limit of {suite.time_limit:g} s.")
        try:
            if self.process.memory_info().rss > self.max_rss:
                return self._abort_task("crashed", f"It exceeded the memory limit of {suite.memory_limit:g} MB.")
        except psutil.NoSuchProcess:
            # Pebble reports every death but an exit with code 0, which is what Fortran's STOP gives.
            if not wait([self.future], timeout=1).done:
                return self._abort_task("crashed", "The process died: exit code 0.")
        return None

    def stop(self) -> None:
        """Kill the process and its descendants."""
        if self.pool is not None:
            pool, self.pool = self.pool, None
            pool.stop()
            with suppress(psutil.Error, AttributeError):
                for process in (*self.process.children(recursive=True), self.process):
                    process.kill()
            pool.join()

    def _abort_task(self, verdict: Verdict, reason: str) -> TaskFailure:
        self.stop()
        return TaskFailure(verdict, reason)


def run_task_generators(assignments: Iterable[tuple[Worker, TaskGenerator]]) -> None:
    """Run the tasks of each generator on its worker, concurrently, until every generator is exhausted."""
    generators = dict(assignments)
    busy: dict[Future[Any], Worker] = {}

    def submit_next_task(worker: Worker, result: Any) -> None:
        with suppress(StopIteration):
            busy[worker.submit_task(generators[worker].send(result))] = worker

    for worker in generators:
        submit_next_task(worker, None)
    last_poll = time.monotonic()
    while busy:
        for future in wait(busy, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
            worker = busy.pop(future)
            submit_next_task(worker, worker.get_result())
        if time.monotonic() > last_poll + _POLL_INTERVAL_SECONDS:
            last_poll = time.monotonic()
            for future, worker in list(busy.items()):
                if not future.done() and (failure := worker.enforce_limits()):
                    submit_next_task(busy.pop(future), failure)


def _initialize_worker(plan: Plan, deadline: Any) -> None:
    global _task_runner
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr = devnull = open(os.devnull, "w")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(devnull.fileno(), descriptor)
    _task_runner = TaskRunner(plan, SolveTimer(deadline, plan.suite.time_limit))


def _run_task(method: Any, *arguments: Any) -> Any:
    try:
        return method(_task_runner, *arguments)
    except BaseException as error:  # Sent as text, since the parent may be unable to unpickle it.
        return TaskFailure("crashed", f"{type(error).__name__}: {error}")


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
