"""The minimizer's slots in plain Python: for a user's functions, a dense Jacobian and any backend."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.base.storage import as_dense
from leastwise.compiler.kernels import kernel
from leastwise.linalg.qr import update_qr_row
from leastwise.linalg.reduction import undo_permutation
from leastwise.linear.backend_solve import reduce_with_checks
from leastwise.nonlinear.convergence import is_stationary
from leastwise.nonlinear.drivers.gram import reduce_by_gram
from leastwise.nonlinear.evaluator import Evaluator
from leastwise.nonlinear.finite_difference.dense import FiniteDifferences
from leastwise.nonlinear.loss import LINEAR, compute_weights
from leastwise.nonlinear.state import MATRIX_COUNT, VECTOR_COUNT, State, Workspace, make_workspace
from leastwise.problem.descriptors import Backend
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Iterate, Status
from leastwise.registry.calls import get_policy


def allocate_workspace(problem: NonlinearProblem, matrices: bool = True) -> Workspace:
    """A workspace with the problem's start and bounds."""
    n = len(problem.x0)
    w = make_workspace(np.zeros((VECTOR_COUNT, n)), np.zeros((MATRIX_COUNT, n * matrices, n * matrices)))
    w.x[:] = problem.x0
    w.lower[:], w.upper[:] = problem.bounds or (-np.inf, np.inf)
    return w


class Objective:
    """One solve's residual, Jacobian and history."""

    ftol: float | None = None
    stop_status = Status.STOPPED
    """The status, if `record_step` ends the solve."""

    def __init__(self, evaluator: Evaluator, backend: Backend | None, callback: Callable[[Iterate], bool] | None):
        self.evaluator, self.backend, self.callback = evaluator, backend, callback
        self.r, self.residual_norm = evaluator.first_residual()
        self.trial_r = self.r
        self.history = [(evaluator.problem.x0.copy(), self.residual_norm, 1)]
        self.differences: FiniteDifferences | None = None
        self.backend_name = backend.name if backend else None
        self.gram_backend = None if backend else get_policy().select_gram_backend()
        self.calibrated_at = math.inf
        self.first_jacobian: Any = None
        """J at the start, if it was evaluated early to learn its storage."""

    def evaluate_trial(self, w: Workspace, s: State) -> float:
        self.trial_r = self.evaluator.evaluate_without_copy(w.trial.copy()).copy()
        return self.evaluator.compute_norm(self.trial_r)

    def record_step(self, w: Workspace, s: State) -> bool:
        self.r, norm = self.trial_r, float(s["residual_norm"])
        self.history.append((w.x.copy(), norm, self.evaluator.nfev))
        if self.callback and self.callback(Iterate(w.x.copy(), 0.5 * norm * norm, self.evaluator.nfev)):
            return False
        if self.ftol and self._is_within_ftol(w, s):
            self.stop_status = Status.CONVERGED
            return False
        return True

    def linearize(self, w: Workspace, s: State) -> None:
        J, r = self.compute_jacobian(w, s), self.r
        self.row_weights = None
        if self.evaluator.loss != LINEAR:
            self.row_weights, r = np.empty_like(r), np.empty_like(r)
            scales = self.evaluator.get_loss_scales(r)
            compute_weights(self.evaluator.loss, self.r, scales, s["cosine"], self.row_weights, r)
            J = self.apply_weights(J, self.row_weights)
        self.J, self.weighted_r = J, r
        self.reduce(J, r, w)

    def compute_jacobian(self, w: Workspace, s: State) -> Any:
        if self.evaluator.problem.jac is not None:
            s["jacobian_error"] = EPS
            J, self.first_jacobian = self.first_jacobian, None
            J = self.evaluator.jacobian(w.x) if J is None else J
            return self.convert_jacobian(J)
        differences = self.differences or self._get_differences(w)
        J = differences.compute_jacobian(w.x, self.r)
        s["jacobian_error"], s["noise_factor"] = differences.relative_error, differences.noise_factor
        return J

    def convert_jacobian(self, J: Any) -> Any:
        """The user's Jacobian, in the storage that this objective needs."""
        return J if type(J) is np.ndarray else as_dense(J)

    def apply_weights(self, J: Any, row_weights: Array) -> Any:
        with np.errstate(all="ignore"):
            return row_weights[:, None] * J

    def reduce(self, J: Any, r: Array, w: Workspace) -> None:
        """Write `w.R` and `w.c`: by the user's backend, or else through JᵀJ where that is safe."""
        if self.gram_backend and reduce_by_gram(self.gram_backend, J, r, w):
            self.backend_name = self.gram_backend.name
            return
        if not np.isfinite(J).all():
            J = self.J = self._replace_nonfinite_columns(J, w)
        backend = self.backend or get_policy().select_backend(J)
        self.backend_name = backend.name
        R, c, _, permutation = reduce_with_checks(backend, J, r)[:4]
        R = np.array(undo_permutation(R, permutation), dtype=np.float64, order="C")
        _triangularize(R, np.array(c, dtype=np.float64), w.R, w.c)

    def refine_jacobian(self, w: Workspace, s: State, stalled: bool) -> bool:
        differences, noise_factor, norm = self.differences, s["noise_factor"], s["residual_norm"]
        if differences and not differences.is_central and self.evaluator.problem.jac is None:
            error = differences.estimate_error()
            may_suffice = not stalled and noise_factor <= 1
            if may_suffice and _is_forward_accurate(w.x, w.lower, w.upper, w.norms, w.free_scale, s.base, error):
                return False
            differences.is_central = True
            if error > 1e-5 or noise_factor > 1 or not w.norms[w.lower < w.upper].all():
                self._calibrate(w, s)
        # Measure the noise here if it could explain a stall, or if the estimate comes from another point.
        elif norm < 0.999 * self.calibrated_at and (noise_factor > 1 or (stalled and not is_stationary(w, s))):
            self._calibrate(w, s)
            if s["noise_factor"] == noise_factor:
                return False
        else:
            return False
        # Restore the radius, which may have shrunk only because J was inaccurate.
        step_norm = min(np.linalg.norm(w.model.gauss_newton) * norm, np.hypot.reduce(w.D * w.x))
        s["radius"], s["step_fraction"] = max(s["radius"], norm, step_norm), 1.0
        s["projected_norm"], s["best_norm"] = 0.0, math.inf
        return True

    def evaluate_curvature(self, w: Workspace, s: State) -> None:
        with np.errstate(all="ignore"):
            change = self.evaluator.evaluate_without_copy(w.probe.copy()) - self.r
            nonlinear_part = (change if self.row_weights is None else change * self.row_weights) - self.J @ (
                w.probe - w.x
            )
            w.second_order[:] = (nonlinear_part / s["residual_norm"]) @ self.J

    def predict_reduction(self, w: Workspace, s: State) -> float:
        """The relative reduction in cost that the Gauss-Newton model predicts."""
        return float(s["cosine"] ** 2)

    def _is_within_ftol(self, w: Workspace, s: State) -> bool:
        """Whether the actual and the predicted relative reduction in cost are both at most `ftol`."""
        actual_reduction = 1 - (s["residual_norm"] / self.history[-2][1]) ** 2
        if max(actual_reduction, self.predict_reduction(w, s)) > (self.ftol or 0.0) or s["probed_cost"]:
            return False
        # A parameter with a negligible column needs the probes of `check_convergence`.
        effects = w.norms * np.maximum(np.maximum(np.abs(w.x), np.abs(w.start)), w.x == 0)
        return bool((effects > 1e-6 * s["residual_norm"])[w.lower < w.upper].all())

    def _get_differences(self, w: Workspace) -> FiniteDifferences:
        self.differences = self.differences or FiniteDifferences(self.evaluator.evaluate_without_copy, w.lower, w.upper)
        return self.differences

    def _calibrate(self, w: Workspace, s: State) -> None:
        differences = self._get_differences(w)
        differences.bounds_noise_below = self.evaluator.problem.jac is None
        differences.calibrate_steps(w.x, self.r)
        self.calibrated_at, s["noise_factor"] = s["residual_norm"], differences.noise_factor

    def _replace_nonfinite_columns(self, J: Array, w: Workspace) -> Array:
        """Replace columns that are not finite, as that of √x is at 0, by differences."""
        fallback = self._get_differences(w).compute_jacobian(w.x, self.r)
        fallback = fallback if self.row_weights is None else self.apply_weights(fallback, self.row_weights)
        return np.nan_to_num(np.where(np.isfinite(J).all(axis=0), J, fallback))


@kernel
def _triangularize(rows: Array, rhs: Array, R: Array, c: Array) -> None:
    """Rotate a backend's factor, which may be permuted or have fewer than n rows, into R. O(n²) if triangular."""
    R[:], c[:] = 0.0, 0.0
    for i in range(len(rhs)):
        update_qr_row(R, c, rows[i], rhs[i])


@kernel
def _is_forward_accurate(
    x: Array, lower: Array, upper: Array, norms: Array, free: Array, states: Array, error: float
) -> bool:
    """Whether an error of this size in J leaves eight digits of x, and five of its standard errors."""
    s = states[0]
    if s.residual_norm <= 4 * s.noise:
        return True
    if s.rank_deficiency or error * s.condition_estimate > 3e-6:
        return False
    for j in range(len(x)):
        # x moves by (JᵀJ)⁻¹ δJᵀr, in which the m errors add at random.
        shift = error * s.condition_estimate**2 * s.residual_norm / (norms[j] * math.sqrt(s.row_count))
        if (not norms[j] and lower[j] < upper[j]) or (free[j] and shift > max(s.xtol, 3e-9) * abs(x[j])):
            return False
    return True
