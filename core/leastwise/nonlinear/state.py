"""The minimizer's state: vectors and matrices in a `Workspace`, and scalars in one record, the `State`."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import jitable
from leastwise.problem.result import Status


class Model(NamedTuple):
    """The local problem that a step is given: minimise ½‖Rp + c‖², which is gᵀp + ½pᵀRᵀRp and a constant.

    It has no bounds and no units. The variables are scaled by D and the residuals to length 1, and R is never
    singular: c has no component in a direction that the Jacobian does not determine, or that a bound blocks.
    """

    R: Array
    """Upper triangular, n × n, with RᵀR = JᵀJ."""
    c: Array
    g: Array
    """The gradient, Rᵀc."""
    gauss_newton: Array
    """The shortest p that minimises the model."""
    H: Array
    """The Hessian, if the method has one of its own."""
    memory: Array
    """n numbers for the step to keep from one call to the next; zero at first."""
    T: Array
    """A matrix for scratch work, as u and v are vectors. `solve_damped` overwrites all three."""
    u: Array
    v: Array


class Workspace(NamedTuple):
    """The arrays of one solve. Near x, ‖r(x + d)‖² ≈ ‖Rd + c‖² and a constant."""

    x: Array
    trial: Array
    start: Array
    lower: Array
    upper: Array
    c: Array
    norms: Array  # Of the columns of J.
    max_norms: Array  # Their running maximum.
    cosines: Array  # Of the angle between r and each column: the gradient, without units.
    D: Array
    free_scale: Array  # 1/D for a parameter that this step may move, and 0 for one in the active set.
    p: Array  # The step, in the model's variables.
    last_step: Array  # For quasi-Newton updates, with the gradient before that step.
    gradient: Array
    probe: Array  # A point a fraction of the way along the step.
    second_order: Array  # Jᵀ(r − its linear model)/‖r‖ at the probe.
    R: Array
    H: Array
    model: Model


VECTOR_COUNT, MATRIX_COUNT = 22, 5


@jitable
def make_workspace(v: Array, M: Array) -> Workspace:
    """Name the rows of v, VECTOR_COUNT × n, and of M, MATRIX_COUNT × n × n."""
    model = Model(M[2], v[16], v[17], v[18], M[3], v[19], M[4], v[20], v[21])
    return Workspace(
        v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10], v[11], v[12], v[13], v[14], v[15],
        M[0], M[1], model,
    )  # fmt: skip


State: TypeAlias = Any

_FLOAT_FIELDS = (
    *("xtol", "first_radius", "restraint", "straight_steps", "grow", "shrink"),  # The options.
    *("good_ratio", "poor_ratio", "accept_ratio"),
    "row_count",
    *("residual_norm", "initial_norm", "restart_norm"),  # ‖r‖, or √(2·cost) under a loss. Squares could overflow.
    *("noise", "noise_factor"),  # The norm of the errors in r, and its ratio to rounding in double precision.
    "jacobian_error",  # Relative to each column.
    "cosine",  # Of the angle between r and the range of J: zero at a stationary point, in any units.
    "projected_norm",  # The norm of the projection of r on that range.
    *("condition_estimate", "min_condition_estimate"),  # A lower bound on κ of the scaled Jacobian.
    "relative_change",  # The largest relative change of a parameter in the Gauss-Newton step.
    *("radius", "step_fraction"),  # The step size of the trust region, and of the line search.
    "step_norm",  # ‖Dd‖ for the trial step d.
    *("slope", "predicted_reduction"),  # Its reduction in cost over ‖r‖², to first order and by the model.
    *("best_norm", "best_cosine"),  # At the last iteration that made progress above the noise.
)
_INTEGER_FIELDS = (
    *("rank_deficiency", "min_rank_deficiency"),  # The number of free columns that depend on earlier ones.
    "stall_count",  # Consecutive steps that made no progress above the noise.
    "needs_reset",  # D and the step size are to be initialised again.
    *("clipped", "previous_clipped"),  # A bound shortened the trial step; and the last accepted one.
    "final_step",  # The trial step is expected to meet the tolerance.
    "at_noise_floor",  # The gradient is within the errors of r and J.
    "probed_cost",  # J alone did not prove x stationary.
    "gram_is_current",  # In a batch: the last evaluation, which also summed JᵀJ, was at x.
    *("iterations", "nfev", "njev", "budget"),
)


class _Record(np.void):  # type: ignore[misc]
    """Gives attribute access to a kernel that runs as plain Python. `np.record` would slow `s["noise"]` down too."""

    def __getattr__(self, name: str) -> Any:
        if name not in _FLOAT_FIELDS and name not in _INTEGER_FIELDS:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


_FIELDS = [(name, "f8") for name in _FLOAT_FIELDS] + [(name, "i8") for name in _INTEGER_FIELDS]
STATE = np.dtype((_Record, _FIELDS), align=True)

# The values of `Status` with which the minimizer ends, as the plain integers that kernels return.
CONVERGED, BUDGET_EXHAUSTED, STALLED = int(Status.CONVERGED), int(Status.BUDGET_EXHAUSTED), int(Status.STALLED)
PLATEAU, DIVERGED = int(Status.PLATEAU), int(Status.DIVERGED)
NOT_FINITE, STOPPED = int(Status.NOT_FINITE), int(Status.STOPPED)
