"""From the solutions of a reduced problem to a result."""

from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.linalg.reduced import Solution
from leastwise.problem.result import Result, Status

_OUT_OF_RANGE = "The solution x or its residual lies outside the range of double precision. Rescale A or b."
_SCALED_MINIMUM_NORM = "Converged. x has minimum norm with the columns scaled: unscaled, cancellation raises the cost."


def make_result(solution: Solution, residuals: Array, residual_norms: Array, ndim: int, **fields: Any) -> Result:
    """The result, from the residuals and their norms, shaped for a b of `ndim` dimensions."""
    if not solution.is_minimum_norm:
        fields.update(message=_SCALED_MINIMUM_NORM, is_minimum_norm=False)
    if not (solution.is_representable and np.isfinite(residual_norms).all()):
        fields.update(status=Status.NOT_FINITE, message=_OUT_OF_RANGE)
    with np.errstate(over="ignore", under="ignore"):
        cost = 0.5 * residual_norms * residual_norms
    values = (solution.X[0], float(cost[0]), residuals[0]) if ndim == 1 else (solution.X.T, cost, residuals.T)
    return Result(*values, rank=solution.rank, cond=solution.cond, **fields)
