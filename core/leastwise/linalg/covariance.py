"""Standard errors from the triangular factor of the Jacobian, and which parameters the data do not determine."""

import math

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import jitable, lean, noinline_kernel
from leastwise.linalg.rank import compute_rank_tolerance


@jitable
def compute_jacobian_tolerance(m: int, n: int, jacobian_error: float) -> float:
    """The rank tolerance for the factor of an m × n Jacobian. Accumulating m rows adds ε√m to `jacobian_error`."""
    return compute_rank_tolerance(m, n, jacobian_error + EPS * math.sqrt(m))


@noinline_kernel
def compute_standard_errors(R: Array, m: int, jacobian_error: float, W: Array, errors: Array) -> int:
    """Fill `errors` with √diag((RᵀR)⁻¹) for the factor R of a Jacobian of m rows, and return its rank, k. Overwrites R.

    This is Gram-Schmidt with column pivoting on R with unit columns, stopped when every remaining column's norm is
    within the rank tolerance. W starts as the identity and undergoes the same column operations. Its first k columns
    are then a square root of the covariance, and the others span the null space. A parameter with a component in the
    null space has an infinite error; so has a fixed one, whose column is zero.
    """
    n = len(errors)
    tolerance = compute_jacobian_tolerance(m, n, jacobian_error)
    for j in range(n):
        errors[j] = _normalize_column(R, j)
        if not math.isfinite(errors[j]):
            tolerance = math.inf  # R is not finite, so report rank 0.
        for i in range(n):
            W[i, j] = 1.0 if i == j else 0.0
    rank = 0
    for k in range(n):
        pivot, max_squared_norm = k, 0.0
        for j in range(k, n):
            squared_norm = _dot_columns(R, j, j)
            if squared_norm > max_squared_norm:
                pivot, max_squared_norm = j, squared_norm
        pivot_norm = math.sqrt(max_squared_norm)
        if pivot_norm <= tolerance:
            break
        rank += 1
        for i in range(n):
            R[i, pivot], R[i, k] = R[i, k], R[i, pivot] / pivot_norm
            W[i, pivot], W[i, k] = W[i, k], W[i, pivot] / pivot_norm
        for j in range(k + 1, n):
            projection = _dot_columns(R, k, j)
            for i in range(n):
                R[i, j] -= projection * R[i, k]
                W[i, j] -= projection * W[i, k]
    for i in range(n):
        variance, null_component = 0.0, 0.0
        for j in range(n):
            if j < rank:
                variance += W[i, j] ** 2
            else:
                null_component = max(null_component, abs(W[i, j]))
            W[i, j] /= errors[i]
        # An error of `tolerance` in R alone moves a null vector's entry by up to tolerance × the standard error.
        error = math.sqrt(variance)
        errors[i] = error / errors[i] if null_component <= tolerance * error else math.inf
    return rank


@lean
def _normalize_column(R: Array, j: int) -> float:
    """Scale column j to norm 1, unless it is zero, and return the divisor."""
    one_norm = 0.0
    for i in range(len(R)):
        one_norm += abs(R[i, j])  # Squares could overflow.
    if one_norm == 0.0:
        return 1.0
    for i in range(len(R)):
        R[i, j] /= one_norm
    two_norm = math.sqrt(_dot_columns(R, j, j))
    for i in range(len(R)):
        R[i, j] /= two_norm
    return one_norm * two_norm


@lean
def _dot_columns(R: Array, j: int, k: int) -> float:
    total = 0.0
    for i in range(len(R)):
        total += R[i, j] * R[i, k]
    return total
