"""The truncated conjugate gradients of Steihaug and Toint.

From p = 0, each conjugate-gradient iterate for RᵀRp = −g has a larger norm and a lower model cost than the last. So the
first crossing of ‖p‖ = Δ is a good trust-region step, and it takes only products with R and Rᵀ.
"""

import numpy as np

from leastwise.kit import Method, hookimpl

MAX_ITERATIONS_PER_UNKNOWN = 10  # One suffices in exact arithmetic, but rounding delays convergence.
RESIDUAL_TOLERANCE = 1e-8  # Relative to ‖c‖. At about √ε, the model's remaining cost is below rounding error.


def compute_steihaug_step(model, radius, p):
    p[:] = 0.0
    residual, gradient = model.c, model.g
    direction = -gradient
    for _ in range(MAX_ITERATIONS_PER_UNKNOWN * len(p)):
        R_direction = model.R @ direction
        step_size = (gradient @ gradient) / (R_direction @ R_direction)
        if np.linalg.norm(p + step_size * direction) >= radius:
            # The positive root of ‖p + t·direction‖ = Δ, in the form that avoids cancellation.
            p_dot_direction, slack = p @ direction, radius**2 - p @ p
            p += direction * slack / (p_dot_direction + np.sqrt(p_dot_direction**2 + slack * (direction @ direction)))
            return
        p += step_size * direction
        residual = residual + step_size * R_direction
        previous_gradient, gradient = gradient, model.R.T @ residual
        if np.linalg.norm(residual) <= RESIDUAL_TOLERANCE * np.linalg.norm(model.c):
            return
        direction = (gradient @ gradient) / (previous_gradient @ previous_gradient) * direction - gradient


@hookimpl
def leastwise_solvers():
    summary, source = "Conjugate gradients, cut off at the trust radius.", "Toint (1981); Steihaug (1983)"
    return [Method("steihaug", compute_steihaug_step, summary=summary, source=source)]
