"""The slots of `local_model`, by a backend's damped solves instead of R.

S is J with unit columns, and t holds their norms in the model's variables, so that q = t·p and the damped step solves
(SᵀS + λ/t²)q = −Sᵀr/‖r‖. A parameter in the active set gets a huge damping, which keeps the pattern and its ordering.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.base.storage import is_operator
from leastwise.linalg.sparse import MIN_GRAM_DAMPING, compute_column_norms, divide_columns, estimate_front_width
from leastwise.linalg.vectors import norm
from leastwise.linear.sparse.damped import NEGLIGIBLE_DAMPING, DampedSolver
from leastwise.nonlinear.iteration import MIN_COLUMN_NORM
from leastwise.nonlinear.parts import SparseStep
from leastwise.nonlinear.state import Model, State, Workspace
from leastwise.problem.descriptors import Backend
from leastwise.registry.calls import get_policy

_ACTIVE_DAMPING, _MAX_DAMPING = 1e30, 1e200  # The first makes a step vanish in rounding; the second avoids overflow.
_MIN_DIVISOR = 1e-300  # Curvatures are divided by, so they must not underflow to zero.
_MIN_COSINE = 1e-2  # Above this cosine x is far from stationary, which needs no Gauss-Newton step to confirm.
_GAUSS_NEWTON_TOLERANCE, _DAMPED_TOLERANCE = 1e-8, 1e-4  # Only the Gauss-Newton step decides convergence.
_MAX_JACOBIAN_ERROR = 1e-6  # The damping that a larger error calls for would bias the step.
_DAMPING_MARGIN = 10  # With σ² this far above the damping, one correction removes the bias.
_ERROR_GAIN = 0.01  # J must have become this much more accurate before its rank is tested again.
_MAX_PIVOTED_WORK = 1e9  # (m + n)·width²: about a second for a factorisation with pivoting.
_INVERSE_ITERATIONS, _START_PERTURBATION = 3, 1e-3  # The perturbation reaches a singular vector that is new.


class SparseModel:
    """The linear model of one solve."""

    def __init__(self, backend: Backend | None, ftol: float, make_step: Callable[..., SparseStep] | None) -> None:
        self.backend, self.min_damping, self.solves_converged = backend, MIN_GRAM_DAMPING, True
        self.step = make_step(self._solve_damped) if make_step else None
        self.min_cosine = max(_MIN_COSINE, math.sqrt(ftol))
        self.singular_at_error = math.inf  # The error of J when an undamped factorisation last found it singular.

    def load(self, J: Any, r: Array) -> None:
        self.norms, self.r = compute_column_norms(J), r
        self.S = divide_columns(J, np.where(self.norms > MIN_COLUMN_NORM, self.norms, np.inf))
        self.solver.load(self.S)

    @cached_property
    def width(self) -> float:
        return math.inf if is_operator(self.S) else estimate_front_width(self.S)

    @cached_property
    def solver(self) -> DampedSolver:
        self.backend = self.backend or get_policy().select_backend(self.S)
        assert self.backend.damped is not None
        self.iterative = self.backend.accuracy == "iterative"
        self.min_singular_vector = np.random.default_rng(0).standard_normal(len(self.norms))
        return self.backend.damped()

    def compute_column_norms(self, w: Workspace, s: State) -> None:
        w.norms[:], w.cosines[:] = self.norms, self.S.T @ (self.r / s["residual_norm"])

    def build_reduced_model(self, w: Workspace, s: State) -> None:
        self.free = w.free_scale != 0
        self.t = np.where(self.free, w.norms * w.free_scale, 1.0)
        self.g, residual_norm = -w.cosines * self.free, s["residual_norm"]
        if self.step:
            is_far = not (s["cosine"] < self.min_cosine or s["probed_cost"]) and self.g.any()
            min_cosine = self.min_cosine if is_far else math.inf
            if cosine := self.step.start_iteration(w.model, s["radius"] / residual_norm, min_cosine):
                s["cosine"] = min(cosine, 1.0)
                return
        self.solver.tolerance = _GAUSS_NEWTON_TOLERANCE
        sigma = self._factorize_with_min_damping(float(s["jacobian_error"]))
        singular = sigma * sigma < self.min_damping
        q = self.solver.solve(self.g)
        self.solves_converged = self.solver.converged
        if not (singular or self.iterative):
            q += self.solver.solve(self.min_damping * q)  # Remove the bias of the damping.
        s["cosine"] = min(math.sqrt(abs(self.g @ q)), 1.0)
        if singular:  # Remove what the errors in J put into its null space.
            q = self.solver.solve(self.S.T @ (self.S @ q) * self.free)
        s["rank_deficiency"] = singular or not self.solves_converged
        s["condition_estimate"] = 1 / max(sigma, math.sqrt(self.min_damping))
        w.model.gauss_newton[:] = q * self.free / self.t
        if self.step and singular and residual_norm == s["initial_norm"] and s["cosine"] > self.min_cosine:
            # With J singular, a first radius of ‖Dx‖ is usually far too long, and each halving costs a factorisation.
            # ‖r‖ is the longest step needed if the columns are orthogonal.
            s["radius"] = min(s["radius"], s["first_radius"] * residual_norm)

    def solve_damped(self, model: Model, damping: float, p: Array) -> float:
        if self.step:
            self.step.reset()
        return self._solve_damped(model, damping, p)

    def solve_normal_equations(self, model: Model, v: Array) -> None:
        v[:] = self.solver.solve(v * self.free / self.t) * self.free / self.t

    def compute_curvature(self, model: Model, p: Array) -> float:
        change = norm(self.S @ (p * self.t * self.free))
        return max(change * change, _MIN_DIVISOR)

    def _solve_damped(self, model: Model, damping: float, p: Array) -> float:
        self.solver.tolerance = _DAMPED_TOLERANCE
        if damping:
            self._factorize(self.min_damping + np.minimum(damping / self.t**2, _MAX_DAMPING))
            p[:] = self.solver.solve(self.g) * self.free / self.t
        else:
            p[:] = model.gauss_newton
        solved = p.copy()
        self.solve_normal_equations(model, solved)
        return max(float(p @ solved), _MIN_DIVISOR)

    def _factorize(self, damping: Array | float) -> bool:
        diagonal = np.where(self.free, damping, _ACTIVE_DAMPING)
        return self.solver.factorise(diagonal) or not self.solver.factorise(diagonal + MIN_GRAM_DAMPING)

    def _factorize_with_min_damping(self, error: float) -> float:
        """Factorise with the least damping that the `error` of J allows, and return the least singular value of S."""
        damping = max(MIN_GRAM_DAMPING, min(error, _MAX_JACOBIAN_ERROR) ** 1.5)
        if self.iterative or not self.free.any():
            self._factorize(MIN_GRAM_DAMPING)
            return 1.0
        m, n = self.S.shape[0], np.count_nonzero(self.free)
        if self.min_damping != NEGLIGIBLE_DAMPING:
            self.min_damping, sigma = damping, self._estimate_min_singular_value(damping)
            is_decided = sigma**2 > _DAMPING_MARGIN * damping or m < n or error > _ERROR_GAIN * self.singular_at_error
            if is_decided or (m + n) * self.width**2 > _MAX_PIVOTED_WORK:
                return sigma
        sigma = self._estimate_min_singular_value(NEGLIGIBLE_DAMPING)
        # Errors in a singular J raise its least singular value only by their part outside its range.
        if sigma > max(4 * error * math.sqrt(max(m - n + 1, 1) / m), 100 * EPS):
            self.min_damping = NEGLIGIBLE_DAMPING
            return sigma
        self.min_damping, self.singular_at_error = damping, error
        return self._estimate_min_singular_value(damping)

    def _estimate_min_singular_value(self, damping: float) -> float:
        """By inverse iteration from `min_singular_vector`, which it updates."""
        if not self._factorize(damping):
            return 0.0
        v = self.min_singular_vector + _START_PERTURBATION * np.random.default_rng(0).standard_normal(len(self.free))
        for _ in range(_INVERSE_ITERATIONS):
            v = self.solver.solve(v * self.free) * self.free
            v /= norm(v)
        if not np.isfinite(v).all():
            return 0.0
        self.min_singular_vector = v
        return norm(self.S @ v)
