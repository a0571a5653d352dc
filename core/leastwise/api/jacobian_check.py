"""`check_jacobian`: compare an analytic Jacobian with finite differences."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.api.nonlinear import bind_arguments
from leastwise.base.arrays import Array
from leastwise.base.errors import UnsupportedError
from leastwise.base.storage import as_dense, can_be_dense, get_storage
from leastwise.nonlinear.evaluator import Evaluator
from leastwise.nonlinear.finite_difference.dense import FiniteDifferences
from leastwise.nonlinear.finite_difference.steps import COLUMN_ERROR
from leastwise.problem.nonlinear import NonlinearProblem

_ERROR_MARGIN = 30  # The error estimate of a difference gives only its order of magnitude.
_STEP_DEPENDENCE_MARGIN = 2  # The change with the step is a direct sample of the error, so it needs less margin.
_MIN_TOLERANCE = 1e-7  # Allows for rounding errors in `jac` itself.
_MIN_RESOLVING_STEP = 1e-6  # Relative to max(|x|, 1). A column is unresolved if this step changes r by less than noise.


class JacobianCheck(NamedTuple):
    """The comparison of a Jacobian with finite differences. Its truth value is whether they agree."""

    errors: Array
    """The relative difference in each column."""
    tolerances: Array
    """The largest relative difference that the error of the finite differences explains, in each column."""
    message: str

    def __bool__(self) -> bool:
        return bool(np.all(self.errors <= self.tolerances))


def check_jacobian(
    fun: Callable[..., Any], x: Any, jac: Callable[..., Any], *, bounds: Any = None, args: Sequence[Any] = ()
) -> JacobianCheck:
    """Compare `jac` with central differences of `fun` at x, and report the entry with the largest discrepancy."""
    problem = NonlinearProblem(bind_arguments(fun, args, {}), x, bind_arguments(jac, args, {}), bounds=bounds)
    evaluator = Evaluator(problem)
    r, _ = evaluator.first_residual()
    lower, upper = evaluator.bounds
    given = evaluator.jacobian(problem.x0)
    if get_storage(given) != "dense" and not can_be_dense(*given.shape):
        raise UnsupportedError(f"a Jacobian of shape {given.shape} is too large to compare. Check a smaller instance.")
    given, differences = as_dense(given), FiniteDifferences(evaluator.evaluate_without_copy, lower, upper)
    measured = np.where(lower < upper, differences.calibrate_steps(problem.x0, r), given)
    with np.errstate(all="ignore"):
        discrepancies = np.nan_to_num(np.abs(given - measured), nan=np.inf, posinf=np.inf)
        norms = np.maximum(np.hypot.reduce(np.nan_to_num(np.abs(given)), axis=0), np.hypot.reduce(measured, axis=0))
        errors = np.hypot.reduce(discrepancies, axis=0) / np.where(norms, norms, 1.0)
        changes = [differences.measure_step_dependence(problem.x0, r, j, column) for j, column in enumerate(measured.T)]
        tolerances = np.maximum(_ERROR_MARGIN * differences.steps[COLUMN_ERROR], _MIN_TOLERANCE)
        tolerances = np.fmax(tolerances, _STEP_DEPENDENCE_MARGIN * np.divide(changes, norms))
    is_below_noise = norms * np.maximum(np.abs(problem.x0), 1.0) * _MIN_RESOLVING_STEP <= differences.noise
    tolerances[is_below_noise & ~measured.any(axis=0)] = 1.0
    j = int(np.argmax(errors / tolerances))
    if errors[j] <= tolerances[j]:
        return JacobianCheck(errors, tolerances, "The Jacobian agrees with differences.")
    i = int(np.argmax(discrepancies[:, j]))
    row = i // 2 if evaluator.is_complex else i
    message = f"jac[{row}, {j}] is {given[i, j]:.8g}, but differences give {measured[i, j]:.8g}."
    return JacobianCheck(errors, tolerances, message)
