"""Reference solutions of linear problems, independent of the solvers being timed."""

import numpy as np
import scipy.linalg
from numpy.linalg import norm

from leastwise.linalg import EPS, Array

_KKT_TOLERANCE = 1e-12  # Above the rounding error of the scaled gradient, and far below the effect of a wrong face.


def compute_relative_error(x: Array, x_true: Array) -> float:
    """The normwise relative error of x."""
    return float(norm(x - x_true) / norm(x_true))


def make_linear_problem(
    m: int, n: int, cond: float = 1, rank: int = 0, rhs_count: int = 0
) -> tuple[Array, Array, Array, float]:
    """A, b, the minimum-norm solution, and the error due to rounding, (10 + √rank)κε.

    A is Gaussian, times a matrix that gives it the `cond` or the `rank`. The solution is in its row space.
    """
    rng, rhs_shape = np.random.default_rng(0), (rhs_count,) if rhs_count else ()
    k = rank or min(m, n)
    if rank or cond > 1:
        U, V = (np.linalg.qr(rng.standard_normal((size, k))).Q for size in (k, n))
        A = rng.standard_normal((m, k)) @ ((U * np.geomspace(1, 1 / cond, k)) @ V.T)
        x = V @ rng.standard_normal((k, *rhs_shape))
    else:
        A = rng.standard_normal((m, n))
        x = A.T @ rng.standard_normal((m, *rhs_shape)) if m < n else rng.standard_normal((n, *rhs_shape))
    # Duplicate some equations with opposite errors, so that the residual is exactly orthogonal to the columns of A.
    duplicate_count = (m - k + 19) // 20
    A[m - duplicate_count :] = A[:duplicate_count]
    errors = rng.standard_normal((duplicate_count, *rhs_shape)) / cond
    b = A.astype(np.longdouble) @ x
    b[:duplicate_count] += errors
    b[m - duplicate_count :] -= errors
    aspect_ratio_root = np.sqrt(k / (m if rank else max(m, n)))
    return A, b.astype(float), x, (10 + np.sqrt(k)) * EPS * cond * (1 + aspect_ratio_root) / (1 - aspect_ratio_root)


def refine_solution(A: Array, b: Array, x: Array, lower: float = -np.inf, upper: float = np.inf) -> tuple[Array, float]:
    """The optimum on the face of the box that `x` lies on, refined in extended precision, and that face's κ.

    Raises ArithmeticError unless it meets the KKT conditions, so a wrong `x` cannot become the reference.
    """
    free = (lower < x) & (x < upper)
    Q, R = np.linalg.qr(A[:, free])
    A_extended, z = A.astype(np.longdouble), x.astype(np.longdouble)
    for _ in range(3):
        z[free] += scipy.linalg.solve_triangular(R, Q.T @ (b - A_extended @ z).astype(float))
    negative_gradient = (b - A_extended @ z) @ A_extended / (norm(A, axis=0) * norm(b))
    violations = np.where(free, np.abs(negative_gradient), np.where(x <= lower, negative_gradient, -negative_gradient))
    if violations.max() > _KKT_TOLERANCE or z.min() < lower - _KKT_TOLERANCE or z.max() > upper + _KKT_TOLERANCE:
        raise ArithmeticError(
            f"x is not on the optimal face of [{lower}, {upper}]: KKT violation {violations.max():.1e}"
        )
    return z.astype(float), float(np.linalg.cond(R))
