"""Counting a solver's evaluations by wrapping the problem, and recording the points that lower the cost."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.kit import NonlinearProblem, compute_cost
from leastwise.linalg import Array
from leastwise_reports.records import MAX_MAGNITUDE, count_equivalent_evaluations

_MAX_HISTORY_POINTS, _MAX_PATH_POINTS = 24, 80  # Enough for a smooth curve, and keeps results.json small.


class EvaluationRecorder:
    """`problem` is the given one with its functions wrapped."""

    def __init__(self, problem: NonlinearProblem) -> None:
        self.original = problem
        self.calls = {"fun": 0, "jac": 0, "hess": 0}
        self.records: list[tuple[int, float]] = []
        self.points: list[Array] = []
        self.min_cost = MAX_MAGNITUDE  # Larger costs are not recorded.
        self.problem = problem.replace(fun=self._record_residual, jac=self._wrap("jac"), hess=self._wrap("hess"))

    def sample_history(self) -> list[tuple[int, float]]:
        """The lowest cost so far against the evaluations, subsampled evenly on a logarithmic axis."""
        if not self.records:
            return []
        work = np.array([work for work, _ in self.records])
        targets = np.geomspace(work[0], work[-1], _MAX_HISTORY_POINTS).round()
        kept = np.unique(np.searchsorted(work, targets, side="right") - 1)
        return [(self.records[k][0], float(f"{self.records[k][1]:.12g}")) for k in kept]

    def sample_path(self) -> list[tuple[float, float]]:
        """The points that lowered the cost, if there are two parameters: all the first ones, then a subsample."""
        later = np.geomspace(1, max(len(self.points), 1), _MAX_PATH_POINTS // 2).astype(int) - 1
        kept = [self.points[k] for k in sorted({*range(_MAX_PATH_POINTS // 2), *later}) if k < len(self.points)]
        return [(float(f"{x:.6g}"), float(f"{y:.6g}")) for x, y in kept if all(np.abs([x, y]) < MAX_MAGNITUDE)]

    def _record_residual(self, x: Array) -> Any:
        self.calls["fun"] += 1
        residual = self.original.fun(x)
        if (cost := compute_cost(self.original, x, residual)) < self.min_cost:
            self.min_cost = cost
            self.records.append((count_equivalent_evaluations(len(x), *self.calls.values()), cost))
            if len(x) == 2:
                self.points.append(np.real(x).copy())
        return residual

    def _wrap(self, name: str) -> Callable[[Array], Any] | None:
        function = getattr(self.original, name)

        def wrapper(x: Array) -> Any:
            self.calls[name] += 1
            return function(x)

        return wrapper if function else None
