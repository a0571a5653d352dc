"""Robust losses and the Poisson likelihood, as weights on the rows of the linear model.

The cost is ½ Σ ρᵢ. If ½ρᵢ has slope sᵢ and curvature hᵢ in rᵢ, its quadratic model is the least-squares problem with
rows √hᵢ Jᵢ and residuals sᵢ/√hᵢ. For a robust loss the true curvature vanishes or turns negative at an outlier, so it
is kept above `curvature_floor` times sᵢ/rᵢ. A floor of 1 gives iteratively reweighted least squares, which is safe
from any start. As the floor falls to 0 near the solution, the iteration becomes Newton's method.
"""

import math

from leastwise.base.arrays import Array
from leastwise.compiler.functions import log1p
from leastwise.compiler.kernels import kernel, lean
from leastwise.problem.nonlinear import LOSSES

LINEAR, SOFT_L1, HUBER, CAUCHY, ARCTAN, POISSON = range(len(LOSSES))
_MIN_POISSON_MEAN = 1e-14  # The weight 1/√μ of a smaller mean would magnify its rounding error above the noise in r.
_MIN_CURVATURE_FLOOR = 1e-6  # It keeps the weights positive, and slows Newton's method by only that ratio.


@lean
def compute_loss(loss: int, r: float, scale: float) -> float:
    """ρ, in units of f_scale² if the loss is robust. `scale` is f_scale, or for Poisson the count observed."""
    if loss == POISSON:  # The deviance, 2(μ − y − y log(μ/y)) with μ = y + r.
        if r + scale < 0.0:
            return math.inf
        return 2.0 * max(r - scale * log1p(r / scale), 0.0) + 0.0 * r if scale else 2.0 * r
    z = (r / scale) * (r / scale)
    if loss == SOFT_L1:
        return 2.0 * z / (1.0 + math.sqrt(1.0 + z))
    if loss == HUBER:
        return z if z <= 1.0 else 2.0 * abs(r / scale) - 1.0
    if loss == CAUCHY:
        return log1p(z)
    return math.atan(z) + 0.0 * r if loss == ARCTAN else z


@lean
def compute_weight(loss: int, r: float, scale: float, curvature_floor: float) -> tuple[float, float]:
    """The weight √h of the row, and its weighted residual s/√h."""
    if loss == POISSON:  # Fisher's scoring: h is the expected curvature, 1/μ.
        root = 1.0 / math.sqrt(max(r + scale, _MIN_POISSON_MEAN))
        return root, r * root if scale else 1.0 / root
    z = (r / scale) * (r / scale)
    if loss == SOFT_L1:
        secant, curvature_ratio = 1.0 / math.sqrt(1.0 + z), 1.0 / (1.0 + z)
    elif loss == HUBER:
        secant, curvature_ratio = (1.0, 1.0) if z <= 1.0 else (1.0 / math.sqrt(z), 0.0)
    elif loss == CAUCHY:
        secant, curvature_ratio = 1.0 / (1.0 + z), 2.0 / (1.0 + z) - 1.0
    elif loss == ARCTAN:
        secant, curvature_ratio = 1.0 / (1.0 + z * z), 4.0 / (1.0 + z * z) - 3.0
    else:
        secant, curvature_ratio = 1.0, 1.0
    curvature_ratio = max(curvature_ratio, curvature_floor)
    return math.sqrt(secant * curvature_ratio), r * math.sqrt(secant / curvature_ratio)


@lean
def get_curvature_floor(cosine: float) -> float:
    """The curvature floor, which falls with the last point's distance from stationarity."""
    return min(max(cosine, _MIN_CURVATURE_FLOOR), 1.0)


@kernel
def sum_losses(loss: int, r: Array, scales: Array) -> float:
    total = 0.0
    for i in range(len(r)):
        total += compute_loss(loss, r[i], scales[i])
    return total


@kernel
def compute_weights(loss: int, r: Array, scales: Array, cosine: float, weights: Array, weighted: Array) -> None:
    for i in range(len(r)):
        weights[i], weighted[i] = compute_weight(loss, r[i], scales[i], get_curvature_floor(cosine))
