"""The minimizer's slots for a sparse Jacobian: the user's, or by coloured differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import UnsupportedError
from leastwise.base.storage import as_sparse, can_be_dense, is_operator
from leastwise.compiler.kernels import link
from leastwise.linalg.sparse import replace_entries
from leastwise.linalg.transforms import scale_rows
from leastwise.nonlinear import convergence, interface, local_model
from leastwise.nonlinear.convergence import DECREASED, FLAT, INCREASED
from leastwise.nonlinear.drivers.objective import Objective
from leastwise.nonlinear.drivers.sparse_model import SparseModel
from leastwise.nonlinear.evaluator import OutOfBudget
from leastwise.nonlinear.finite_difference.dense import FiniteDifferences
from leastwise.nonlinear.finite_difference.sparse import SparseDifferences
from leastwise.nonlinear.parts import Parts
from leastwise.nonlinear.state import State, Workspace
from leastwise.problem.descriptors import Backend
from leastwise.problem.result import Status

_MAX_COORDINATE_PROBES = 50  # Each takes dozens of evaluations.
_MAX_HISTORY_ENTRIES = 30_000_000  # 240 MB. Beyond it, every other iterate is dropped.
_MIN_STAGNATION_SIZE = 200  # With fewer parameters, iterating until the budget is exhausted is cheap.
_STAGNATION_STEPS, _STAGNATION_RATE = 6, 1e-5  # The window, and the relative reduction in cost for each step in it.
_STAGNATION_MESSAGE = (
    "The cost is falling by less than a part in 1e5 a step, but the point is not stationary: the Jacobian is singular,"
    " and some parameters may be drifting to infinity. Bound or fix them, accept this level with ftol=1e-4, or go on"
    " with a smaller ftol."
)


def can_stay_sparse(parts: Parts, backend: Backend | None, shape: tuple[int, int], J: Any) -> bool:
    """Whether this method and backend work without R. If not, the problem must be small enough to be dense."""
    if backend and is_operator(J) and "operator" not in backend.takes:
        raise UnsupportedError(f"{backend.name!r} does not take a Jacobian that is an operator. Use backend='auto'.")
    if backend and not backend.damped:
        reason = f"the backend {backend.name!r} needs a dense Jacobian. Use backend='auto'"
    elif not parts.matrix_free:
        reason = f"{parts.name!r} needs dense n × n matrices (it is not matrix_free). Use method='auto'"
    else:
        return True
    if backend and backend.damped:
        raise UnsupportedError(f"the backend {backend.name!r} has no dense factor, but {reason}.")
    if not can_be_dense(max(shape), shape[1]):
        raise UnsupportedError(f"the Jacobian is sparse and large, {shape[0]} × {shape[1]}, but {reason}.")
    return False


class SparseObjective(Objective):
    """One solve with no n × n matrix."""

    def __init__(self, dense: Objective, parts: Parts) -> None:
        vars(self).update(vars(dense))
        self.model = SparseModel(self.backend, self.ftol or 0.0, parts.sparse_step)
        self.probe_count, self.message = 0, ""
        self.recent: list[tuple[float, float]] = []  # The residual norm and the cosine at each step.
        evaluation = {interface.evaluate_trial: Objective.evaluate_trial}
        self.probe_one = link(convergence.probe_coordinate, evaluation)
        self.probe = link(convergence.probe_trial, evaluation)

    def get_slots(self) -> dict[Any, Callable[..., Any]]:
        """The replacement of each slot that reads R."""
        step: dict[Any, Any] = {interface.compute_direction: self.model.step.compute_step} if self.model.step else {}
        return step | {
            interface.record_step: SparseObjective.record_step,
            local_model.compute_column_norms: self.model.compute_column_norms,
            local_model.build_reduced_model: self.model.build_reduced_model,
            local_model.solve_damped: self.model.solve_damped,
            local_model.solve_normal_equations: self.model.solve_normal_equations,
            local_model.compute_curvature: self.model.compute_curvature,
            convergence.probe_coordinate: SparseObjective.probe_coordinate,
            convergence.probe_null_space: SparseObjective.probe_null_space,
        }

    def convert_jacobian(self, J: Any) -> Any:
        return as_sparse("the Jacobian", J) if isinstance(J, np.ndarray) else J

    def apply_weights(self, J: Any, row_weights: Array) -> Any:
        return scale_rows(J, row_weights)

    def reduce(self, J: Any, r: Array, w: Workspace) -> None:
        if not (is_operator(J) or np.isfinite(J.data).all()):
            differences = SparseDifferences(self.evaluator.evaluate_without_copy, w.lower, w.upper, J)
            fallback = differences.compute_jacobian(w.x, self.r)
            fallback = fallback if self.row_weights is None else self.apply_weights(fallback, self.row_weights)
            J = self.J = replace_entries(J, np.where(np.isfinite(J.data), J.data, fallback.data))
        self.model.load(J, r)
        self.backend_name = self.model.backend.name if self.model.backend else None

    def probe_coordinate(self, w: Workspace, s: State, j: int) -> int:
        """As in `convergence`, for the first few parameters. The remaining zero columns are probed together."""
        self.probe_count += 1
        if self.probe_count <= _MAX_COORDINATE_PROBES:
            return int(self.probe_one(self, w, s, j))
        if self.probe_count == _MAX_COORDINATE_PROBES + 1:
            self.remaining_outcome = self._probe_zero_columns(w, s)
        return FLAT if w.norms[j] and self.remaining_outcome != DECREASED else self.remaining_outcome

    def probe_null_space(self, w: Workspace, s: State) -> bool:
        """Probe along the singular vector of the smallest singular value."""
        direction = self.model.min_singular_vector / self.model.t * w.free_scale * s["residual_norm"]
        for k in range(7):
            w.trial[:] = w.x + 0.01 * (-3.0) ** k * direction
            if self.probe(self, w, s, True) == DECREASED:
                return True
        return False

    def record_step(self, w: Workspace, s: State) -> bool:
        self.probe_count = 0
        if len(self.history) * len(w.x) > _MAX_HISTORY_ENTRIES:
            del self.history[1:-1:2]
        if not super().record_step(w, s):
            return False
        self.recent.append((float(s["residual_norm"]), float(s["cosine"])))
        if len(w.x) > _MIN_STAGNATION_SIZE and s["rank_deficiency"] and self._is_stagnating():
            self.stop_status, self.message = Status.STALLED, _STAGNATION_MESSAGE
            return False
        return True

    def predict_reduction(self, w: Workspace, s: State) -> float:
        """If J is singular the model overestimates the reduction, so use the squared norm of the scaled gradient."""
        return (
            float(np.sum((w.cosines * (w.free_scale != 0)) ** 2))
            if s["rank_deficiency"]
            else super().predict_reduction(w, s)
        )

    def _is_stagnating(self) -> bool:
        """Whether the last few steps have reduced neither the cost nor the cosine appreciably."""
        if len(self.recent) <= _STAGNATION_STEPS:
            return False
        norms, cosines = np.transpose(self.recent[-_STAGNATION_STEPS - 1 :])
        rate = (1 - (norms[-1] / norms[0]) ** 2) / _STAGNATION_STEPS
        slow = rate < (_STAGNATION_RATE if self.ftol is None else min(self.ftol, _STAGNATION_RATE))
        return bool(slow and cosines[-2:].min() > max(0.7 * cosines[:2].min(), 1e-4))

    def verify_status(self, status: Status, w: Workspace, s: State) -> tuple[Status, str]:
        """The status and its message. A success needs converged linear solves and a complete `jac_sparsity`."""
        if status is not Status.CONVERGED or s["residual_norm"] <= 4 * s["noise"]:
            return status, self.message or status.advice
        if not self.model.solves_converged:
            return Status.BUDGET_EXHAUSTED, "The linear solves have not converged. Try a backend that factorises J."
        try:
            differences = None if self.evaluator.problem.jac else self.differences
            if isinstance(differences, SparseDifferences) and (row := differences.find_inconsistent_row()) is not None:
                row //= 1 + self.evaluator.is_complex
                return Status.STALLED, f"Residual {row} seems to depend on a parameter that jac_sparsity leaves out."
        except OutOfBudget:
            status = Status.BUDGET_EXHAUSTED
        return status, status.advice

    def _probe_zero_columns(self, w: Workspace, s: State) -> int:
        """INCREASED, as for a single zero column, if the cost never changes; FLAT if they are on a plateau."""
        zero_columns, typical_size = (w.norms == 0) & (w.lower < w.upper), np.maximum(np.abs(w.x), np.abs(w.start))
        outcomes = set()
        for factor in (1e-3, -1e-3, 0.5, -0.5, -0.9, -0.99, -2.0, 10.0, -10.0, 1e3, -1e3):
            w.trial[:] = w.x + zero_columns * factor * np.copysign(np.where(typical_size > 0, typical_size, 1.0), w.x)
            outcomes.add(self.probe(self, w, s, True))
            if DECREASED in outcomes:
                return DECREASED
        return INCREASED if outcomes == {FLAT} and w.norms.any() else FLAT

    def _get_differences(self, w: Workspace) -> FiniteDifferences:
        if self.differences is None:
            evaluator, pattern = self.evaluator, self.evaluator.problem.jac_sparsity
            if evaluator.problem.jac is not None:
                if is_operator(self.J):
                    return _NoiseOnly(evaluator.evaluate_without_copy, w.lower, w.upper)
                pattern = self.J
            elif pattern is None:  # J is dense, but the backend has no dense factor.
                pattern = as_sparse("jac_sparsity", np.ones((len(self.r), len(w.x))))
            elif evaluator.is_complex:
                pattern = pattern[np.repeat(np.arange(pattern.shape[0]), 2)]
            self.differences = SparseDifferences(evaluator.evaluate_without_copy, w.lower, w.upper, pattern)
        return self.differences


class _NoiseOnly(FiniteDifferences):
    """An operator has no pattern to take differences on, so its residuals are taken to be in double precision."""

    def calibrate_steps(self, x: Array, r: Array, *, far: bool = True) -> Array:
        return np.empty((len(r), 0))
