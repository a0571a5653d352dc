"""Least squares from damped solves alone, by iterative refinement.

S is A with its columns scaled by powers of two, and M = SᵀS + λI with λ tiny. As for a dense matrix, one iteration
serves a tall problem (d = 0) and, through the transpose, a wide one (b = 0):

    g = Sᵀr − d,    Δy = −M⁻¹g,    r ← r + SΔy,

with r and g in doubled precision. It shrinks the error along a singular value σ by λ/(σ² + λ), so the damping leaves
no bias. From a random y and b = d = 0 it ends at zero if S has full rank, and at a null vector if it has not.

`linalg.refinement` stops on a bound for the error, which needs R and κ. Here M may be nearly singular or solved
inexactly, and κ is unknown, so the iteration tests the backward error instead.
"""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.base.storage import is_operator
from leastwise.compiler.kernels import kernel
from leastwise.linalg.double_double import multiply_add, two_sum
from leastwise.linalg.refinement import STALL_RATIO
from leastwise.linalg.sparse import MIN_GRAM_DAMPING, compute_column_norms, divide_columns, transpose_matrix
from leastwise.linalg.vectors import norm
from leastwise.linear.sparse.damped import NEGLIGIBLE_DAMPING, DampedSolver

_MAX_STEPS = 80  # Twelve digits at the slowest contraction that STALL_RATIO allows.
_NEGLIGIBLE_STEP = 1e-3 * EPS  # Relative to ‖y‖. Below ε, so that the smaller entries of y converge too.
_BACKWARD_ERROR = 16 * EPS  # For each unit column: a few roundings in each product.
_TOLERANCE_MARGIN = 1e3  # For a residual that accumulates over several refinements.
_MAX_UNIFORM_RATIO = 4  # Scaling column norms that are this close would hardly improve κ.
_ZERO_NORM = 1e-6  # A random start has a null component this small with a probability of about 1e-6.
_ROW_SCALED_MARGIN = 1e-3  # Scaling the rows amplifies the rounding errors of the small ones.
_NULL_NORM = 1e-20  # Relative. A null component this small is far below rounding error.
_MAX_CG_STEPS = 300  # Each takes two refinements, so this limits the time spent before reporting failure.
_CG_GRADIENT_TOLERANCE = 1e-6  # If a second projection leaves less than this, the first left only rounding error.
_CG_STEP_TOLERANCE = 1e-13  # Relative to ‖x‖, and just above the rounding error of a step.
_POWER_STEPS = 3  # Enough for the order of magnitude of κ.


class Refined(NamedTuple):
    """The last iterate, and whether it is the exact solution for data within rounding error of those given."""

    y: Array
    r: Array
    g: Array
    is_solved: bool


class ScaledSystem:
    """One real matrix or operator, for any number of right-hand sides. A column given the norm 0 is excluded."""

    def __init__(self, A: Any, norms: Array, solver: DampedSolver, is_iterative: bool) -> None:
        self.included, self.solver, self.is_iterative = norms > 0, solver, is_iterative
        max_norm = norms.max() or 1.0
        # With one scale for all columns, the minimum-norm y is also the minimum-norm x.
        self.is_uniform = max_norm / _MAX_UNIFORM_RATIO <= norms.min(where=self.included, initial=max_norm)
        exponents = np.round(np.log2(np.where(self.included & ~self.is_uniform, norms, max_norm)))
        self.scales = np.exp2(exponents.clip(-1022, 1023))
        self.S = divide_columns(A, np.where(self.included, self.scales, np.inf))
        self.tolerance = _BACKWARD_ERROR * math.sqrt(int(self.included.sum()) or 1)
        self.loose_tolerance = _TOLERANCE_MARGIN * self.tolerance
        self.step_count, self.is_exhausted = 0, False  # Whether the solver has reached its iteration limit.
        solver.load(self.S)
        self._set_damping(MIN_GRAM_DAMPING)

    @cached_property
    def rank_status(self) -> Literal["full", "deficient", "unresolved"]:
        """`unresolved` if a singular value is nonzero but too small to resolve. Computing it may lower the damping."""
        start = np.random.default_rng(0).standard_normal(len(self.included)) * self.included
        y, r, _, _ = self.refine_solution(start=start, stop_norm=_ZERO_NORM)
        if norm(y) <= _ZERO_NORM:
            return "full"
        # Test with the rows scaled too, or a y that is null only for the largest rows would pass.
        row_norms = compute_column_norms(transpose_matrix(self.S))
        row_scaled_norm = norm(r / np.where(row_norms > 0, row_norms, 1.0))
        if max(norm(r), _ROW_SCALED_MARGIN * row_scaled_norm) <= self.tolerance * norm(y):
            return "deficient"
        if not self.is_iterative:
            is_factored = self._set_damping(NEGLIGIBLE_DAMPING)
            if is_factored and norm(self.refine_solution(start=start, stop_norm=_ZERO_NORM).y) <= _ZERO_NORM:
                return "full"
            self._set_damping(MIN_GRAM_DAMPING)
        return "unresolved"

    def estimate_condition(self) -> float:
        """Return a lower bound for κ, by power iteration on u and inverse iteration on v."""
        u = v = np.random.default_rng(1).standard_normal(len(self.included)) * self.included
        S, ST = self.S, self.S.T
        for _ in range(_POWER_STEPS):
            u, v = ST @ (S @ (u / norm(u))), self.solver.solve(v / norm(v))
        return max(float(np.divide(norm(S @ u) * norm(v), norm(u) * norm(S @ v))), 1.0)

    def refine_solution(
        self,
        b: Array | None = None,
        d: Array | None = None,
        start: Array | None = None,
        *,
        stop_norm: float = 0.0,
        in_row_space: bool = False,
    ) -> Refined:
        """Solve Sᵀ(Sy − b) = d, stopping early if ‖y‖ falls to `stop_norm`."""
        m, n = self.S.shape
        y = np.zeros(n) if start is None else start.copy()
        r, r_low, offset = np.zeros(m) if b is None else -b, np.zeros(m), np.zeros(n) if d is None else -d
        g, previous_size = self._update_residual(y, r, r_low, offset), math.inf
        is_solved = not g.any()
        for _ in range(_MAX_STEPS):
            if is_solved and (self.is_iterative or not g.any()):
                break
            step = self.solver.solve(-g, -r if d is None else None)
            if in_row_space and not self.is_iterative:  # SᵀSM⁻²g is the same step, less its error in the null space.
                step = self.S.T @ (self.S @ self.solver.solve(step))
            size = norm(step if in_row_space else self.S @ step)
            if not size < STALL_RATIO * previous_size:
                break
            y += step
            self.step_count += 1
            g, previous_size = self._update_residual(step, r, r_low, offset), size
            y_norm, r_norm = norm(y), norm(r)
            is_solved = norm(g) <= self.tolerance * r_norm or (d is None and r_norm <= self.tolerance * y_norm)
            self.is_exhausted |= not (is_solved or self.solver.converged)
            if y_norm <= stop_norm or norm(step) <= _NEGLIGIBLE_STEP * y_norm or not self.solver.converged:
                break
        return Refined(y, r, g, is_solved)

    def minimize_norm(self, start: Array) -> tuple[Array, bool]:
        """Subtract from `start` the null vector that minimises ‖y/scales‖. Returns y and whether that converged.

        Where the scales differ, the vector is computed by conjugate gradients within the null space.
        """
        y = start - self._project_on_null_space(start)
        units = self.scales.min(where=self.included, initial=np.inf) / self.scales * self.included
        direction, previous_size, was_small, is_converged = np.zeros(len(y)), math.inf, False, bool(self.is_uniform)
        for _ in range(0 if self.is_uniform else _MAX_CG_STEPS):
            # Project twice, since the gradient may be no larger than the rounding errors of the first projection.
            projected = self._project_on_null_space(units * units * y)
            size = norm(gradient := self._project_on_null_space(projected))
            if is_converged := size <= _CG_GRADIENT_TOLERANCE * norm(projected) or self.is_exhausted:
                break
            direction, previous_size = (size / previous_size) ** 2 * direction - gradient, size
            direction_norm = norm(x_direction := units * direction)
            change = (x_direction / direction_norm) @ (units * y) if direction_norm else 0.0
            y -= change / (direction_norm or 1.0) * direction
            is_small = abs(change) <= _CG_STEP_TOLERANCE * norm(units * y)
            if is_converged := is_small and was_small:
                break
            was_small = is_small
        is_null = norm(self.S @ (y - start)) <= self.loose_tolerance * norm(start)
        return (y, is_converged and not self.is_exhausted) if is_null else (start, False)

    def _project_on_null_space(self, y: Array) -> Array:
        size = norm(y)
        return self.refine_solution(start=y / size, stop_norm=_NULL_NORM, in_row_space=True).y * size if size else y

    def _set_damping(self, damping: float) -> bool:
        return self.solver.factorise(np.where(self.included, damping, 1.0))

    def _update_residual(self, step: Array, r: Array, r_low: Array, offset: Array) -> Array:
        """Add S·step to r, and return Sᵀr + offset."""
        S = self.S
        if not is_operator(S):
            return _update_double_double(S.indptr, S.indices, S.data, step, r, r_low, offset)
        r += S.matvec(step)
        return np.asarray(S.rmatvec(r) + offset)


@kernel
def _update_double_double(
    starts: Array, columns: Array, entries: Array, step: Array, r: Array, r_low: Array, offset: Array
) -> Array:
    g, g_low = offset.copy(), np.zeros(len(offset))
    for i in range(len(r)):
        high, low = r[i], r_low[i]
        for k in range(starts[i], starts[i + 1]):
            high, low = multiply_add(high, low, entries[k], step[columns[k]], 0.0)
        high, low = two_sum(high, low)
        r[i], r_low[i] = high, low
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            g[j], g_low[j] = multiply_add(g[j], g_low[j], entries[k], high, low)
    return g + g_low
