"""The tasks of a worker process: building a problem, solving it, judging the answer and timing the solve."""

import copy
import importlib
import math
import random
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

import numpy as np
import scipy.optimize  # noqa: F401  Imported before any solve, so that no solver's time includes it.

import leastwise as lw
from leastwise.kit import (
    Backend,
    Judgement,
    NonlinearProblem,
    Problem,
    Reference,
    compute_cost,
    compute_orthogonality_loss,
    compute_required_digits,
    judge,
    sanitize_text,
)
from leastwise.linalg import Array
from leastwise_reports.records import MAX_MAGNITUDE, Landscape, ProblemInfo, Run, Verdict
from leastwise_reports.running.recorder import EvaluationRecorder
from leastwise_reports.running.timer import SolveTimer
from leastwise_reports.selection import Plan, SolverConfig

_MAX_STORED_UNKNOWNS = 12  # A longer x is left out, to keep results.json small.
_GRID_SIZE = 56  # Points per axis of a contour plot; trades smoothness against the size of results.json.
_REPEAT_BUDGET_SECONDS = 0.01  # Optional repeats stop here, since a longer timing has little noise.
_MAX_Q_ENTRIES = 1_000_000  # Forming a larger Q would take much longer than the solve.


def make_empty_run(problem: str, config: SolverConfig, verdict: Verdict, reason: str = "") -> Run:
    """The record of a run that gave no answer."""
    backend = config.algorithm if isinstance(config.algorithm, Backend) else config.backend
    run = Run(sanitize_text(problem), sanitize_text(config.algorithm.name), verdict, 0.0, label=config.label)
    run.backend, run.reason = sanitize_text(backend.name) if backend else None, sanitize_text(reason)
    return run


class TaskRunner:
    """Runs the tasks of one worker. `row` indexes `plan.cases`, and `column` indexes `plan.configs`."""

    def __init__(self, plan: Plan, timer: SolveTimer) -> None:
        self.plan, self.timer = plan, timer
        self._build_problem = lru_cache(1)(lambda row: plan.cases[row].build())  # Keep one only: some are large.

    def describe_problem(self, row: int, info: ProblemInfo) -> ProblemInfo:
        """Fill in the fields of `info` that need the built problem or its reference."""
        problem = self._build_problem(row)
        if isinstance(problem, NonlinearProblem):
            info.rows, info.unknowns = int(np.size(problem.fun(problem.x0.copy()))), len(problem.x0)
        else:
            info.rows, info.unknowns = map(int, problem.A.shape)
        if reference := self.plan.cases[row].reference:
            info.reference, info.required_digits = "known", float(compute_required_digits(reference))
            info.cost, info.cond = _keep_finite(reference.cost), _round_magnitude(reference.cond)
            if info.unknowns == 2 and info.kind == "nonlinear" and reference.x is not None:
                info.solution = float(reference.x[0]), float(reference.x[1])
        return info

    def solve_and_judge(self, row: int, column: int) -> Run:
        """Solve once, with the evaluations counted, and judge the answer."""
        case, config, problem = self.plan.cases[row], self.plan.configs[column], self._build_problem(row)
        run = make_empty_run(case.name, config, "crashed")
        problem_copy = self._copy_for_solver(problem)
        recorder = EvaluationRecorder(problem_copy) if isinstance(problem_copy, NonlinearProblem) else None
        try:
            if reason := config.algorithm.get_unsupported_reason(problem_copy):
                raise lw.UnsupportedError(reason)
            result = self._solve(recorder.problem if recorder else problem_copy, config)
            x, run.success = np.asarray(result.x), bool(result.success)
            run.status, run.message = sanitize_text(result.status), sanitize_text(result.message)
            run.backend = sanitize_text(result.backend, 200) if result.backend else run.backend
            run.iterations = min(max(int(result.nit or 0), 0), 2**53)
        except lw.UnsupportedError as error:
            return make_empty_run(case.name, config, "not-applicable", str(error))
        run.seconds = self.timer.seconds
        if self.timer.is_cold and self.plan.suite.repeats != 0:
            with suppress(Exception):
                run.seconds = self.measure_time(row, column, 1, 1)
        if recorder:
            run.nfev, run.njev, run.nhev = recorder.calls.values()
            run.history, run.path = recorder.sample_history(), recorder.sample_path()
        elif isinstance(config.algorithm, Backend):
            run.orthogonality_loss = _measure_orthogonality_loss(problem_copy, config.algorithm)
        _apply_judgement(run, judge(problem, x, run.success, case.reference))
        # With no reference, `rejudge_runs` needs x later.
        if run.cost is not None and (x.size <= _MAX_STORED_UNKNOWNS or case.reference is None):
            run.x = np.ravel(x.astype(np.result_type(x, float))).view(float).tolist()
        return run

    def rejudge_runs(self, row: int, runs: list[Run], cost: float) -> list[Run]:
        """Score answers against the lowest minimum that any solver found."""
        problem = self._build_problem(row)
        for run in runs:
            x = _restore_solution(problem, run)
            _apply_judgement(run, judge(problem, x, bool(run.success), Reference(None, cost)))
        return runs

    def measure_time(self, row: int, column: int, min_repeats: int, max_repeats: int) -> float:
        """The minimum time of `min_repeats` solves, and of up to `max_repeats` within the repeat budget."""
        times: list[float] = []
        is_warm = False
        while len(times) < min_repeats or (len(times) < max_repeats and sum(times) < _REPEAT_BUDGET_SECONDS):
            self._solve(self._copy_for_solver(self._build_problem(row)), self.plan.configs[column])
            if self.timer.is_cold and not is_warm:
                is_warm = True
            else:
                times.append(self.timer.seconds)
        return min(times)

    def sample_cost_grid(self, row: int, points: list[tuple[float, float]]) -> Landscape:
        """The cost on a grid over a box that contains these points."""
        problem = self._build_problem(row)
        low, high = np.min(points, axis=0), np.max(points, axis=0)
        margin = 0.15 * np.maximum(high - low, np.where(high > low, 0, 1) + 1e-3 * np.abs(low))
        xs, ys = np.linspace(low - margin, high + margin, _GRID_SIZE).T
        costs = [[_compute_log_cost(problem, x, y) for x in xs] for y in ys]
        return Landscape((float(xs[0]), float(xs[-1])), (float(ys[0]), float(ys[-1])), costs)

    def _copy_for_solver(self, problem: Problem) -> Problem:
        """Copy the problem, so that a solver that overwrites it affects neither the judge nor the next solver."""
        if not isinstance(problem, NonlinearProblem):
            return copy.deepcopy(problem)
        return problem.replace() if self.plan.suite.jacobian else problem.replace(jac=None, hess=None)

    def _solve(self, problem: Problem, config: SolverConfig) -> lw.Result:
        for module in config.algorithm.requires:
            importlib.import_module(module)
        random.seed(self.plan.suite.seed)
        np.random.seed(self.plan.suite.seed)  # noqa: NPY002  For plugins that use the global generator.
        solve, backend = lw.solve, config.backend or "auto"
        with self.timer.measure_solve():
            return solve(problem, method=config.algorithm, backend=backend, **config.options)


def _apply_judgement(run: Run, judgement: Judgement) -> None:
    run.verdict, run.reason = cast(Verdict, judgement.verdict), judgement.reason
    run.digits = math.floor(100 * judgement.digits + 1e-9) / 100  # The offset absorbs the rounding of the product.
    run.cost, run.kkt_residual = _keep_finite(judgement.cost), _round_magnitude(judgement.kkt_residual)
    run.backward_error = _round_magnitude(judgement.backward_error)


def _restore_solution(problem: Problem, run: Run) -> Array:
    x = np.array(run.x, float)
    if isinstance(problem, NonlinearProblem):
        return x
    shape = (problem.A.shape[1], *problem.b.shape[1:])
    return (x if x.size == math.prod(shape) else x.view(complex)).reshape(shape)


def _measure_orthogonality_loss(problem: Any, backend: Backend) -> float | None:
    if isinstance(problem.A, np.ndarray) and problem.A.size <= _MAX_Q_ENTRIES:
        with suppress(Exception):  # The solve has been judged, and an error in forming Q does not change that.
            reduction = backend.reduce(problem.A, problem.b)
            if reduction.q or reduction.qr:  # Otherwise Q would be AR⁻¹, which is not the backend's own.
                return _round_magnitude(compute_orthogonality_loss(lw.qr(problem.A, method=backend)[0]))
    return None


def _compute_log_cost(problem: Problem, x: float, y: float) -> float | None:
    with suppress(ArithmeticError, ValueError):
        return _keep_finite(round(math.log10(compute_cost(problem, [x, y])), 3))
    return None


def _keep_finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _round_magnitude(value: Any) -> float | None:
    return float(f"{value:.3g}") if value is not None and 0 <= value < MAX_MAGNITUDE / 10 else None
