"""BFGS, with a backtracking line search.

The Hessian is built from gradients alone, starting at diag(JᵀJ). After a step s that changed the gradient by y,

    H ← H − (Hs)(Hs)ᵀ/sᵀHs + yyᵀ/sᵀy,

which makes Hs = y. Powell's damping mixes Hs into y where sᵀy is too small, and so keeps H positive definite.
"""

from leastwise.kit import Method, lean, line_search
from leastwise.linalg import Array, dot_unrolled
from leastwise_plugins.nonlinear.newton import compute_newton_step

_MIN_CURVATURE = 0.2  # Powell's (1978) lower limit on sᵀy/sᵀHs.


@lean
def update_damped_bfgs(H: Array, s: Array, y: Array, Hs: Array) -> None:
    for i in range(len(s)):
        Hs[i] = dot_unrolled(H[i], s)
    sHs, sy = dot_unrolled(s, Hs), dot_unrolled(s, y)
    if not sHs > 0.0:
        return
    if sy < _MIN_CURVATURE * sHs:
        theta = (1 - _MIN_CURVATURE) * sHs / (sHs - sy)
        for i in range(len(s)):
            y[i] = theta * y[i] + (1.0 - theta) * Hs[i]
        sy = _MIN_CURVATURE * sHs
    for i in range(len(s)):
        for j in range(len(s)):
            H[i, j] += y[i] / sy * y[j] - Hs[i] / sHs * Hs[j]


_SUMMARY, _SOURCE = "Quasi-Newton, with Powell's damping.", "Broyden, Fletcher, Goldfarb and Shanno (1970)"
METHOD = Method("bfgs", compute_newton_step, line_search, hessian=update_damped_bfgs, summary=_SUMMARY, source=_SOURCE)
