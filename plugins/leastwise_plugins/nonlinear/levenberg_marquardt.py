"""Levenberg-Marquardt: with Levenberg's scaling, with Marquardt's, and with geodesic acceleration.

Each step minimises ‖Jp + r‖ subject to ‖Dp‖ ≤ Δ, by finding the λ ≥ 0 in (JᵀJ + λDᵀD)p = −Jᵀr. With Levenberg's D = I
the path depends on the units of the parameters, but one whose column has decayed cannot diverge. Marquardt's D holds
the largest norm that each column of J has had, so the path does not depend on the units.

Geodesic acceleration takes the damped step v as the velocity on a path along which r changes linearly. With r″ the
second derivative of r along v, which costs one more evaluation, the acceleration solves (JᵀJ + λDᵀD)a = −Jᵀr″. The
step v + ½a follows a curved valley much further than v does.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from leastwise.kit import Method, Model, identity, lean, solve_damped, solve_normal_equations
from leastwise.linalg import Array, copy_scaled, norm, norm_unrolled

_MAX_SOLVES = 40  # Bisecting log λ this often covers the range of doubles. Newton's method needs two or three.
_MIN_LENGTH, _MAX_LENGTH = 0.9, 1.1  # The ‖p‖/Δ that end the iteration, as in Moré (1978).
_MAX_STRETCH = 1.12  # Just over 1/_MIN_LENGTH, so that an accepted p is scaled to the radius exactly.
_MIN_BRACKET_RATIO = 1e-4  # Of the next λ to its upper bound, while the lower bound is 0.
_MAX_ACCELERATION = 0.75  # Of 2‖a‖/‖v‖. Beyond it the Taylor series is unreliable (Transtrum and Sethna 2012).


@lean
def compute_damped_step(model: Model, radius: float, p: Array) -> None:
    """1/‖p(λ)‖ is concave and nearly linear, so Newton's method on 1/‖p‖ = 1/Δ finds λ quickly (Hebden 1973)."""
    copy_scaled(p, 1.0, model.gauss_newton)
    if norm_unrolled(p) <= radius:
        return
    low, high = 0.0, norm_unrolled(model.g) / radius
    damping = min(model.memory[0], high)
    for _ in range(_MAX_SOLVES):
        sensitivity = solve_damped(model, damping, p)
        step_norm = norm_unrolled(p)
        if _MIN_LENGTH * radius <= step_norm <= _MAX_LENGTH * radius:
            break
        low, high = (low, damping) if step_norm < radius else (damping, high)
        damping += (step_norm / radius - 1.0) * step_norm * step_norm / sensitivity
        damping = _safeguard_damping(damping, low, high)
    model.memory[0] = damping
    copy_scaled(p, min(_MAX_STRETCH, radius / norm_unrolled(p)), p)


@lean
def _safeguard_damping(damping: float, low: float, high: float) -> float:
    return damping if low < damping <= high else max(_MIN_BRACKET_RATIO * high, math.sqrt(low * high))


@lean
def add_acceleration(model: Model, second_order: Array, v: Array) -> bool:
    solve_normal_equations(model, second_order)
    if not 2.0 * norm_unrolled(second_order) <= _MAX_ACCELERATION * norm_unrolled(v):
        return False
    for j in range(len(v)):
        v[j] -= 0.5 * second_order[j]
    return True


_SPARSE_MIN_LENGTH, _SPARSE_MAX_LENGTH = 0.5, 1.5  # A looser test of ‖p‖/Δ, since each λ costs a factorisation.
_FIRST_DAMPING = 1e-3  # Of its upper bound ‖g‖/Δ, as in Moré (1978).
_MIN_SLOPE, _FLAT_SLOPE = 0.1, 0.01  # The first limits a Newton step; below the second, no λ would lengthen p.
_MAX_LOG_CHANGE = 7.0  # One Newton step changes λ by at most a factor of 1000.
_MIN_NORM, _MIN_DAMPING = 1e-150, 1e-100  # They keep the logarithms and the squares finite.
_MIN_SUBSTITUTE_LENGTH = 0.1  # Of Δ. A shorter damped step suggests that the Gauss-Newton step is within the radius.


class _Trial(NamedTuple):
    damping: float
    step_norm: float
    slope: float  # −d log ‖p‖ / d log λ, which lies between 0 and 1.
    p: Array

    def predict_damping(self, radius: float) -> float:
        """The λ for this radius, by Newton's method on the logarithms: many singular values make ‖p‖ a power of λ."""
        change = math.log(self.step_norm / max(radius, _MIN_NORM)) / max(self.slope, _MIN_SLOPE)
        return max(self.damping * math.exp(min(max(change, -_MAX_LOG_CHANGE), _MAX_LOG_CHANGE)), _MIN_DAMPING)


class SparseDampedStep:
    """The damped step for a sparse Jacobian, with as few values of λ as possible."""

    def __init__(self, solve: Callable[[Model, float, Array], float]) -> None:
        self.solve, self.is_current = solve, False  # Whether `trial` belongs to this point, and is still factorised.
        self.trial: _Trial | None = None  # The last step, if it was damped.

    def reset(self) -> None:
        self.trial = None

    def start_iteration(self, model: Model, radius: float, min_cosine: float) -> float:
        """After a damped step, try another first: if it predicts a large reduction, Gauss-Newton's is not needed."""
        self.is_current = False
        if self.trial is None or min_cosine == math.inf:
            return 0.0
        trial = self._solve_trial(model, self.trial.predict_damping(radius), model.u)
        cosine = math.sqrt(abs(model.g @ trial.p))
        self.is_current = cosine > min_cosine and trial.step_norm > _MIN_SUBSTITUTE_LENGTH * radius
        if self.is_current:
            model.gauss_newton[:] = trial.p * max(1.0, 2 * radius / trial.step_norm)
        return cosine if self.is_current else 0.0

    def compute_step(self, model: Model, radius: float, p: Array) -> None:
        trial, low, high = self.trial, 0.0, norm(model.g) / radius
        if not (trial and self.is_current):
            if norm(model.gauss_newton) <= radius:
                p[:], self.trial = model.gauss_newton, None
                return
            damping = trial.predict_damping(radius) if trial else _FIRST_DAMPING * norm(model.g) / radius
            trial = self._solve_trial(model, damping, p)
        for _ in range(_MAX_SOLVES):
            damping, step_norm, slope, p[:] = trial
            is_long_enough = step_norm >= _SPARSE_MIN_LENGTH * radius or slope < _FLAT_SLOPE
            if is_long_enough and step_norm <= _SPARSE_MAX_LENGTH * radius:
                return
            low, high = (low, min(damping, high)) if step_norm < radius else (damping, high)
            trial = self._solve_trial(model, _safeguard_damping(trial.predict_damping(radius), low, high), p)

    def _solve_trial(self, model: Model, damping: float, p: Array) -> _Trial:
        sensitivity, step_norm = self.solve(model, damping, p), max(norm(p), _MIN_NORM)
        self.trial = _Trial(damping, step_norm, damping * sensitivity / step_norm / step_norm, p.copy())
        self.is_current = True
        return self.trial


_make_method = partial(Method, step=compute_damped_step, matrix_free=True, sparse_step=SparseDampedStep)
LEVENBERG = _make_method(
    "lm-levenberg", scale=identity, summary="Levenberg-Marquardt in a ball.", source="Levenberg (1944); Moré (1978)"
)
MARQUARDT = _make_method(
    "lm-marquardt",
    summary="Levenberg-Marquardt, scaled by the Jacobian's columns.",
    source="Marquardt (1963); Moré (1978)",
)
GEODESIC = _make_method(
    "lm-geodesic",
    correction=add_acceleration,
    summary="Levenberg-Marquardt with geodesic acceleration.",
    source="Transtrum and Sethna (2012)",
)
