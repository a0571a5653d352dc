"""Newton's method on the full Hessian H = JᵀJ + Σ rᵢ∇²rᵢ, with a backtracking line search.

H is the problem's `hess`, or is found by differences. Where it is not positive definite, a shift of its diagonal turns
the step towards steepest descent (Nocedal and Wright, Algorithm 3.3). Convergence is quadratic at any residual.
"""

from leastwise.kit import Method, Model, lean, line_search
from leastwise.linalg import Array, copy_scaled, factor_cholesky, norm_unrolled, solve_upper, solve_upper_transposed

_MIN_PIVOT = 1e-15  # Relative to its diagonal entry. A smaller pivot is rounding error.
_MIN_SHIFT, _MAX_SHIFT = 1e-12, 1e30  # From just above rounding error to where only a NaN could fail.


@lean
def compute_newton_step(model: Model, radius: float, p: Array) -> None:
    """Solve (H + τ|diag H|)p = −g, with the first τ in 0, 1e-12, 1e-11, … that makes the matrix positive definite."""
    H, T, shift = model.H, model.T, 0.0
    copy_scaled(p, -1.0, model.g)
    while shift < _MAX_SHIFT:
        for i in range(len(p)):
            copy_scaled(T[i], 1.0, H[i])
            T[i, i] += shift * (abs(H[i, i]) if H[i, i] else 1.0)
        if factor_cholesky(T, _MIN_PIVOT):
            solve_upper_transposed(T, p)
            solve_upper(T, p)
            break
        shift = max(10 * shift, _MIN_SHIFT)
    copy_scaled(p, min(1.0, radius / norm_unrolled(p)), p)


_SUMMARY, _SOURCE = "Newton's method on the full Hessian.", "Nocedal and Wright (2006), section 3.4"
METHOD = Method("newton", compute_newton_step, line_search, hessian="exact", summary=_SUMMARY, source=_SOURCE)
