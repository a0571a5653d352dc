"""Bounded sparse least squares by an interior-point method, from damped solves alone.

Active-set methods change a few variables for each factorisation, which is too slow here. Mehrotra's interior-point
method (1992) needs some twenty factorisations of one pattern at any size and rank: its Newton step is a damped solve,
with the damping z/s of each bound's multiplier over its slack. Its last iterate identifies the active bounds. Those
variables are then fixed, the others are refined, and the Karush-Kuhn-Tucker conditions are checked.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.kit import DampedSolver, Status
from leastwise.linalg import EPS, MIN_GRAM_DAMPING, Array, Bounds, norm

_MAX_STEPS = 100  # Five times the usual number.
_MAX_EXCHANGES = 40  # Each costs a factorisation. More than a few means that the active set is cycling.
_MIN_SLACK, _MAX_SLACK = 1e-100, 1e30  # Outside these, z/s or the gap is useless, so the exchanges handle that bound.
_MIN_GAP = 1e-20  # The mean of s·z. Then min(s, z) is about 1e-10 or less, which separates active from inactive.
_MIN_STEP_LENGTH = 1e-8  # A shorter step makes no progress: the Newton direction is dominated by rounding error.
_BOUNDARY_FRACTION = 0.995  # The usual fraction of the step to the boundary, which keeps s and z positive.
_DUAL_TOLERANCE = 8 * EPS  # Relative to ‖r‖: the rounding error of Sᵀr, for columns of about unit norm.
_PRIMAL_TOLERANCE = 4 * EPS  # Relative to max|y|: the rounding error of the refined y.


def solve(A: Any, norms: Array, b: Array, bounds: Bounds, make_system: Callable[..., Any]) -> tuple[Array, Status, int]:
    """Return x, the status and the number of steps. `make_system(A, norms)` builds the core's `ScaledSystem`."""
    origin = np.clip(0.0, *bounds)
    system = make_system(A, norms * (bounds[0] < bounds[1]))
    b = b - A @ origin
    if not (b.any() and system.included.any()):
        return origin, Status.CONVERGED, 0
    # The unknowns y are x − origin, scaled to be about 1.
    scale = math.ldexp(1.0, math.frexp(norm(b) / math.sqrt(len(norms)))[1])
    lower, upper = (
        np.where(system.included, (bound - origin) * system.scales / scale, default)
        for bound, default in zip(bounds, (-np.inf, np.inf))
    )
    y, active, step_count = _run_mehrotra(system.S, b / scale, lower, upper, system.solver)
    y, status, exchange_count = _exchange_bounds(system, make_system, b / scale, lower, upper, y, active)
    x = np.where(y <= lower, bounds[0], np.where(y >= upper, bounds[1], origin + y * scale / system.scales))
    return np.clip(x, *bounds), status, step_count + exchange_count


def _run_mehrotra(S: Any, b: Array, lower: Array, upper: Array, solver: DampedSolver) -> tuple[Array, Array, int]:
    """Return y near the solution, its active bounds (−1 lower, 0 none, 1 upper) and the number of steps."""
    n, ST = len(lower), S.T
    margin = np.minimum((upper - lower) / 2, 1.0)
    y = np.clip(0.0, lower + margin, upper - margin)
    # Constraint k is s[k] = sign[k]·(y[j[k]] − bound) ≥ 0.
    slacks = np.concatenate([y - lower, upper - y])
    (indices,) = np.nonzero((slacks > _MIN_SLACK) & (slacks < _MAX_SLACK))
    j, sign, s = indices % n, np.where(indices < n, 1.0, -1.0), slacks[indices]
    z, step_count = 1 / s, 0

    def compute_newton_step(target: Array) -> tuple[Array, Array, Array, float]:
        """Return the step towards s·z = target, and the largest length ≤ 1 that keeps s and z nonnegative."""
        p = solver.solve(np.bincount(j, sign * target / s, n) - gradient)
        ds = sign * p[j]
        dz = (target - z * ds) / s - z
        return p, ds, dz, 1 / max(np.max(-ds / s), np.max(-dz / z), 1.0)

    while len(s) and step_count < _MAX_STEPS and (gap := s @ z / len(s)) > _MIN_GAP:
        ridge = min(gap, 1.0) / max(1.0, y @ y / n)  # Keeps y finite where the set of solutions is unbounded.
        gradient = ST @ (S @ y - b) + ridge * y
        if not solver.factorise(np.bincount(j, z / s, n) + ridge + MIN_GRAM_DAMPING):
            break
        _, ds, dz, length = compute_newton_step(np.zeros(len(s)))
        centering = ((s + length * ds) @ (z + length * dz) / (s @ z)) ** 3
        p, ds, dz, length = compute_newton_step(centering * gap - length * ds * dz)
        if not (np.isfinite(p).all() and length > _MIN_STEP_LENGTH and solver.converged):
            break
        length *= _BOUNDARY_FRACTION
        y, s, z, step_count = y + length * p, s + length * ds, z + length * dz, step_count + 1
    active = np.zeros(n)
    order = np.argsort(z / s)  # In a narrow box both bounds may have s < z. The one with larger z/s is written last.
    active[j[order]] = np.where(s < z, -sign, 0.0)[order]
    return y, active, step_count


def _exchange_bounds(
    system: Any, make_system: Callable[..., Any], b: Array, lower: Array, upper: Array, y: Array, active: Array
) -> tuple[Array, Status, int]:
    """Solve with the active variables fixed, and exchange those that violate the KKT conditions until none does."""
    S, ST, best = system.S, system.S.T, np.clip(y, lower, upper)
    for count in range(1, _MAX_EXCHANGES + 1):
        face = make_system(S, 1.0 * (system.included & (active == 0)))
        y = np.where(active < 0, lower, np.where(active > 0, upper, y))
        rhs = b - S @ (y * ~face.included)
        refined = face.refine_solution(rhs, start=y * face.included)
        if face.is_exhausted:
            return best, Status.BUDGET_EXHAUSTED, count
        is_resolved = face.rank_status != "unresolved"
        if is_resolved and not face.is_iterative:  # `rank_status` may have lowered the damping.
            refined = face.refine_solution(rhs, start=refined.y)
        y = np.where(face.included, refined.y, y)
        max_entry = np.abs(feasible := np.clip(y, lower, upper)).max()
        to_release = active * (ST @ refined.r) > _DUAL_TOLERANCE * norm(refined.r) + EPS * max_entry
        to_fix = np.abs(y - feasible) > _PRIMAL_TOLERANCE * max_entry
        if not (to_release.any() or to_fix.any()):
            return feasible, Status.CONVERGED if refined.is_solved and is_resolved else Status.ILL_CONDITIONED, count
        best = min(best, feasible, key=lambda point: norm(S @ point - b))
        active = np.where(to_fix, np.sign(y - feasible), active if to_fix.any() else active * ~to_release)
        y = feasible
    return best, Status.STALLED, _MAX_EXCHANGES
