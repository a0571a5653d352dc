"""Powell's dogleg.

The step follows two straight legs, from x to the model's minimum along −g (the Cauchy point) and on to the
Gauss-Newton point, as far as the trust radius allows. Unlike a damped step it needs no further solve.
"""

import math

from leastwise.kit import Method, Model, compute_curvature, lean
from leastwise.linalg import Array, copy_scaled, dot_unrolled, norm_unrolled


@lean
def compute_dogleg_step(model: Model, radius: float, p: Array) -> None:
    if norm_unrolled(model.gauss_newton) <= radius:
        copy_scaled(p, 1.0, model.gauss_newton)
        return
    gradient_norm = norm_unrolled(model.g)
    copy_scaled(p, -1.0 / gradient_norm, model.g)
    cauchy_norm = gradient_norm / compute_curvature(model, p)
    copy_scaled(p, min(cauchy_norm, radius), p)
    if cauchy_norm >= radius:
        return
    leg = model.u
    for j in range(len(p)):
        leg[j] = model.gauss_newton[j] - p[j]
    copy_scaled(leg, 1.0 / norm_unrolled(leg), leg)
    # The positive root of ‖p + t·leg‖ = Δ, in the form that does not cancel.
    projection, slack = dot_unrolled(p, leg), (radius - cauchy_norm) * (radius + cauchy_norm)
    t = slack / (projection + math.sqrt(projection * projection + slack))
    for j in range(len(p)):
        p[j] += t * leg[j]


_SUMMARY = "Powell's dogleg in a trust region."
METHOD = Method("dogleg", compute_dogleg_step, matrix_free=True, summary=_SUMMARY, source="Powell (1970)")
