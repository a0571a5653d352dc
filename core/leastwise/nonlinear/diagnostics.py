"""The fields of a result that come from the iterates and from R, each computed when first read."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.linalg.covariance import compute_standard_errors
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Iterate, LazyValue


def compute_diagnostics(problem: NonlinearProblem, R: Array, m: int, error: float) -> dict[str, Any]:
    """The fields that follow from the factor R of a Jacobian with m rows and this relative error."""
    free = None if problem.bounds is None else problem.bounds[0] < problem.bounds[1]
    factor = R if free is None else np.where(free, R, 0.0)
    return {
        "factor": factor,
        "jacobian_error": error,
        "rank": LazyValue(_compute_rank, factor, m, error),
        "cond": LazyValue(_compute_condition, factor, free),
    }


def make_history_from_rows(rows: Array) -> tuple[Iterate, ...]:
    return make_history(zip(rows[:, :-2], rows[:, -2], rows[:, -1]))


def make_history(points: Iterable[tuple[Array, float, float]]) -> tuple[Iterate, ...]:
    """The history, from x, the residual norm and nfev at each accepted point."""
    iterates = tuple(Iterate(x, 0.5 * float(norm) * float(norm), int(nfev)) for x, norm, nfev in points)
    for iterate in iterates:
        iterate.x.flags.writeable = False
    return iterates


def _compute_rank(R: Array, m: int, error: float) -> int:
    W, errors = np.empty(R.shape, order="F"), np.empty(len(R))
    return compute_standard_errors(np.nan_to_num(R).copy("F"), m, error, W, errors)


def _compute_condition(R: Array, free: Array | None) -> float:
    columns = np.nan_to_num(R if free is None else R[:, free])
    norms = np.abs(np.hypot.reduce(columns, axis=0))
    values = np.linalg.svd(columns / np.where(norms, norms, 1.0), compute_uv=False).tolist()
    return 1.0 if not values else values[0] / values[-1] if values[-1] else math.inf
