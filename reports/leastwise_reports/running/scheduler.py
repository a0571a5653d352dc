"""Scheduling the tasks: first every solve, in parallel, and then the timings, one at a time."""

import os
from collections.abc import Iterator
from typing import cast

import numpy as np
from rich.progress import Progress

from leastwise.kit import Case, sanitize_text
from leastwise_reports.records import MAX_PROBLEM_FIGURES, Kind, ProblemInfo, Run
from leastwise_reports.running.journal import Journal
from leastwise_reports.running.tasks import TaskRunner, make_empty_run
from leastwise_reports.running.workers import TaskFailure, TaskGenerator, Worker, run_task_generators
from leastwise_reports.selection import Plan

_MAX_RETIMED_SECONDS = 0.005  # Rankings ignore the times of unsolved runs, so only cheap ones are repeated.
_MAX_DEFAULT_WORKERS = 8  # Each worker loads its own copy of the compiled kernels.
_DEFAULT_MAX_REPEATS = 3  # The minimum of three times is unaffected by one interruption.


class Scheduler:
    """Fills the grid of runs, writing each to the journal."""

    def __init__(self, plan: Plan, journal: Journal, finished: list[Run], progress: Progress) -> None:
        self.plan, self.journal, self.progress = plan, journal, progress
        self.problems = [_make_problem_info(case) for case in plan.cases]
        # Repeat crashed runs, since whatever interrupted the comparison may have caused the crash.
        resumed = {(run.problem, run.label): run for run in finished if run.verdict != "crashed"}
        self.grid: dict[tuple[int, int], Run] = {}
        for row, info in enumerate(self.problems):
            for column, config in enumerate(plan.configs):
                if info.kind not in config.algorithm.kinds:
                    reason = f"It does not solve {info.kind} problems."
                    self.grid[row, column] = make_empty_run(info.name, config, "not-applicable", reason)
                elif (info.name, config.label) in resumed:
                    self.grid[row, column] = resumed[info.name, config.label]
        worker_count = min(plan.suite.workers or _count_default_workers(), len(plan.cases))
        self.workers = [Worker(plan) for _ in range(worker_count)]

    def run(self) -> list[Run]:
        """Every run, in the order of the plan."""
        run_count = len(self.problems) * len(self.plan.configs) - len(self.grid)
        self.progress_task = self.progress.add_task("Solving", total=run_count)
        rows = iter(range(len(self.problems)))
        try:
            run_task_generators((worker, self._solve_rows(rows, k)) for k, worker in enumerate(self.workers))
            for worker in self.workers[1:]:
                worker.stop()
            run_task_generators([(self.workers[0], self._sample_landscapes())])
            run_task_generators([(self.workers[0], self._time_runs())])
        finally:
            for worker in self.workers:
                worker.stop()
        return [self.grid[cell] for cell in sorted(self.grid)]

    def _solve_rows(self, rows: Iterator[int], worker_index: int) -> TaskGenerator:
        """Solve each problem taken from `rows`, an iterator that all the workers share."""
        # Each worker begins with a different solver, so that on a cold cache they compile different kernels.
        count = len(self.plan.configs)
        columns = np.roll(range(count), -worker_index * count // len(self.workers)).tolist()
        for row in rows:
            info = yield TaskRunner.describe_problem, row, self.problems[row]
            for column in [column for column in columns if (row, column) not in self.grid]:
                run: Run | TaskFailure
                if isinstance(info, TaskFailure):
                    run = TaskFailure("crashed", f"The problem could not be built. {info.reason}")
                else:
                    run = yield TaskRunner.solve_and_judge, row, column
                if isinstance(run, TaskFailure):
                    run = make_empty_run(self.problems[row].name, self.plan.configs[column], *run)
                    run.seconds = self.plan.suite.time_limit if run.verdict == "timed-out" else 0.0
                self._store_run(row, column, run)
            if not isinstance(info, TaskFailure):
                self.problems[row] = info
                if info.reference == "none":
                    yield from self._rejudge_by_min_cost(row)

    def _rejudge_by_min_cost(self, row: int) -> TaskGenerator:
        judged_runs = {column: run for column, run in self._get_row(row).items() if run.cost is not None}
        minima = [run.cost for run in judged_runs.values() if run.verdict == "solved" and run.cost is not None]
        if minima:
            runs = yield TaskRunner.rejudge_runs, row, list(judged_runs.values()), min(minima)
            if not isinstance(runs, TaskFailure):
                self.problems[row].reference, self.problems[row].cost = "best-found", min(minima)
                self.grid |= {(row, column): run for column, run in zip(judged_runs, runs)}

    def _sample_landscapes(self) -> TaskGenerator:
        """Sample the cost of a few two-parameter problems: the first variant of each that was solved."""
        paths = {row: [run for run in self._get_row(row).values() if run.path] for row in range(len(self.problems))}
        first_rows: dict[str, int] = {}
        for row, runs in paths.items():
            if any(run.verdict == "solved" for run in runs):
                first_rows.setdefault(self.problems[row].name.partition("@")[0], row)
        for row in list(first_rows.values())[:MAX_PROBLEM_FIGURES]:
            solved = [run.path for run in paths[row] if run.verdict == "solved"]
            # Use quantiles, so that one outlying path does not set the axis limits.
            low = np.quantile([np.min(path, axis=0) for path in solved], 0.15, axis=0, method="higher")
            high = np.quantile([np.max(path, axis=0) for path in solved], 0.85, axis=0, method="lower")
            landscape = yield TaskRunner.sample_cost_grid, row, [low, high, solved[0][0], solved[0][-1]]
            self.problems[row].landscape = None if isinstance(landscape, TaskFailure) else landscape

    def _time_runs(self) -> TaskGenerator:
        repeats = self.plan.suite.repeats
        pending = [(cell, run) for cell, run in sorted(self.grid.items()) if repeats != 0 and not run.timed_alone]
        cells = [cell for cell, run in pending if run.verdict == "solved" or 0 < run.seconds < _MAX_RETIMED_SECONDS]
        if cells:
            self.progress.update(self.progress_task, description="Timing", total=len(cells), completed=0)
        for cell in cells:
            seconds = yield TaskRunner.measure_time, *cell, repeats or 1, repeats or _DEFAULT_MAX_REPEATS
            run = self.grid[cell]
            if not isinstance(seconds, TaskFailure):
                run.seconds, run.timed_alone = seconds, True
            self._store_run(*cell, run)

    def _get_row(self, row: int) -> dict[int, Run]:
        return {column: self.grid[row, column] for column in range(len(self.plan.configs))}

    def _store_run(self, row: int, column: int, run: Run) -> None:
        run.seconds = float(f"{run.seconds:.4g}")
        self.grid[row, column] = run
        self.journal.add_run(run)
        self.progress.advance(self.progress_task)


def _make_problem_info(case: Case) -> ProblemInfo:
    name, source, tags = sanitize_text(case.name), sanitize_text(case.source), sorted(map(sanitize_text, case.tags))
    return ProblemInfo(name, cast(Kind, case.kind), tags, source, reference="none")


def _count_default_workers() -> int:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, _MAX_DEFAULT_WORKERS)
