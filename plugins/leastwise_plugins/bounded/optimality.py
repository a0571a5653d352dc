"""The convergence tests. Every test is relative to the columns' norms and to the size of the terms.

AᵀA squares the condition number, so a method that uses it only proposes steps. The residual r and the duals come
from A itself, and a small step updates r instead of recomputing it. Its rounding error is then a fixed perturbation of
b, of relative size ε, and the duals can fall to ε‖aⱼ‖‖r‖. When they do, or when r is below b's rounding error, x
exactly solves a problem whose columns and b are perturbed by a few ε: it is backward stable, like a solution by QR.
"""

import math

import numpy as np

from leastwise.kit import kernel, lean
from leastwise.linalg import EPS, Array

# With norms in this range, no product that the solvers form can overflow, or lose significant digits to underflow.
MIN_NORM, MAX_NORM = 1e-60, 1e60
MAX_REFINEMENTS = 4  # Each step multiplies the error by κ²ε, so this suffices up to κ of about 1e6.
_MAX_GROWTH = 1e7  # AᵀA cannot resolve an x this much larger than the data, whose rounding error would pass any test.
_MAX_SMALL_STEP = 0.5  # Relative to x. Updating r by a longer step would be less accurate than recomputing it.
TINY = 1e-300  # Positive, with a finite reciprocal, and negligible beside any value in range.


@lean
def compute_dual_violation(dual: float, x: float, lower: float, upper: float) -> float:
    """The rate at which the cost decreases in the better feasible direction of x. At most zero where x is optimal."""
    return max(dual if x < upper else -math.inf, -dual if x > lower else -math.inf)


@kernel
def compute_dual_violations(dual: Array, x: Array, lower: Array, upper: Array) -> Array:
    violations = np.empty(len(x))
    for j in range(len(x)):
        violations[j] = compute_dual_violation(dual[j], x[j], lower[j], upper[j])
    return violations


@lean
def is_stationary(w: Array, x: Array, lower: Array, upper: Array, norms: Array, tolerance: float) -> bool:
    """The Karush-Kuhn-Tucker conditions: no dual violation exceeds tolerance × ‖aⱼ‖."""
    satisfied = True
    for j in range(len(x)):
        satisfied &= (
            math.isfinite(w[j]) and compute_dual_violation(w[j], x[j], lower[j], upper[j]) <= tolerance * norms[j]
        )
    return satisfied


@lean
def compute_term_norm(norm: float, x: float) -> float:
    """‖aⱼxⱼ‖, protected from underflow: a sum of these is zero only where x is."""
    return norm * abs(x) + TINY * (x != 0.0)


@lean
def compute_scaled_norm(x: Array, norms: Array) -> float:
    """The norm of x, in units in which each column has norm 1."""
    squares = 0.0
    for j in range(len(x)):
        squares += (norms[j] * x[j]) ** 2
    return math.sqrt(squares)


@lean
def check_backward_error(
    w: Array, x: Array, lower: Array, upper: Array, norms: Array, m: int, data_norm: float, r_norm: float, steps: int
) -> tuple[bool, float]:
    """Whether a refined x has a backward error of a few ε, and the dual tolerance for the next step.

    `data_norm` is ‖b‖ plus the scaled norm of the feasible x nearest to zero. `steps` counts those taken.
    """
    tolerance, size = (4 + math.sqrt(m) / 4) * EPS, data_norm + compute_scaled_norm(x, norms)
    solved = r_norm <= tolerance * size or is_stationary(w, x, lower, upper, norms, tolerance * r_norm)
    solved &= size <= _MAX_GROWTH * data_norm
    # Until x has been refined once, a dual below tolerance × size is rounding error from b.
    return solved, tolerance * (size if steps < 2 else r_norm / 2)


@lean
def apply_step(x: Array, step: Array, lower: Array, upper: Array, norms: Array) -> bool:
    """Add a step to x, ending exactly on any bound that limited it. Returns whether the step was small."""
    for j in range(len(x)):
        if step[j] <= lower[j] - x[j]:
            x[j] = lower[j]
        elif step[j] >= upper[j] - x[j]:
            x[j] = upper[j]
        else:
            x[j] = min(max(x[j] + step[j], lower[j]), upper[j])
    return compute_scaled_norm(step, norms) <= _MAX_SMALL_STEP * compute_scaled_norm(x, norms)
