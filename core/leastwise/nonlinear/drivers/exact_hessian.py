"""The full Hessian for Newton's method: the problem's `hess`, or by differences."""

import math

import numpy as np

from leastwise.base.arrays import EPS, Array, as_doubles
from leastwise.base.errors import InputError
from leastwise.nonlinear.drivers.objective import Objective
from leastwise.nonlinear.finite_difference.dense import FiniteDifferences
from leastwise.nonlinear.state import State, Workspace

_MIN_RESPONSE = 1e3 * EPS  # Relative to the terms of r, so that a difference keeps three digits.
_MAX_RELATIVE_STEP = 1e-3  # A longer step would leave the truncation error above that.


def linearize_with_hessian(objective: Objective, w: Workspace, s: State) -> None:
    """`linearize`, which also leaves the full Hessian, JᵀJ + Σ rᵢ∇²rᵢ, in the workspace."""
    objective.linearize(w, s)
    hess = objective.evaluator.problem.hess
    if hess is not None and objective.row_weights is None:
        H = as_doubles("the Hessian", hess(w.x.copy()))
        if H.size != w.H.size:
            raise InputError(f"hess must return shape {w.H.shape}, but returned {H.shape}")
        w.H[:] = H.reshape(w.H.shape)
        return
    with np.errstate(all="ignore"):
        second = _compute_second_order_term(objective, w, s)
        w.H[:] = w.R.T @ w.R + np.nan_to_num(0.5 * (second + second.T), posinf=0.0, neginf=0.0)


def _compute_second_order_term(objective: Objective, w: Workspace, s: State) -> Array:
    """Σ rᵢ∇²rᵢ, by differencing Jᵀr in x with r held constant."""
    slopes = objective.weighted_r if objective.row_weights is None else objective.weighted_r * objective.row_weights
    gradient, second = objective.weighted_r @ objective.J, np.zeros_like(w.H)
    norms = np.linalg.norm(w.R, axis=0)
    response = max(math.sqrt(s["jacobian_error"]) * s["residual_norm"], _MIN_RESPONSE * (norms @ np.abs(w.x)))
    typical_size = np.maximum(np.abs(w.x), np.abs(w.start))
    for j, h in enumerate(np.minimum(response / norms, _MAX_RELATIVE_STEP * np.where(typical_size, typical_size, 1.0))):
        point = w.x.copy()
        point[j] += h if point[j] + h <= w.upper[j] else -h
        if w.lower[j] <= point[j] != w.x[j]:
            second[j] = (slopes @ _compute_unweighted_jacobian(objective, point) - gradient) / (point[j] - w.x[j])
    return second


def _compute_unweighted_jacobian(objective: Objective, x: Array) -> Array:
    if objective.evaluator.problem.jac is not None:
        return np.asarray(objective.convert_jacobian(objective.evaluator.jacobian(x)))
    assert objective.differences is not None
    differences = FiniteDifferences(
        objective.evaluator.evaluate_without_copy, objective.differences.lower, objective.differences.upper
    )
    differences.steps[:], columns = objective.differences.steps, np.empty(objective.J.shape[::-1])
    differences.compute_forward_differences(x, objective.evaluator.residual(x), columns)
    return columns.T
