"""Linear least squares in 250 digits, on the doubles exactly as they are stored.

At this precision the normal equations are accurate. A ridge selects the minimum-norm solution of a rank-deficient
problem. `decimal` is used because it is the fastest multiple-precision arithmetic among the dependencies.
"""

from decimal import Decimal, localcontext

import numpy as np

from leastwise.linalg import Array, Bounds

_PRECISION = 250  # Digits: the ridge limits κ(AᵀA) to about 1e120, which leaves over 100.
_RIDGE = Decimal("1e-120")  # Relative to AᵀA: too small to change a full-rank solution in double precision.
_ZERO_TOLERANCE = Decimal("1e-60")  # Relative to ‖b‖: above the error that the ridge causes, below any true entry.


def _to_decimals(values: Array) -> Array:
    """The exact values, as an array of `Decimal`."""
    return np.asarray(np.frompyfunc(Decimal, 1, 1)(values))


def multiply_exactly(B: Array, C: Array) -> Array:
    """BC, not rounded."""
    with localcontext(prec=_PRECISION):
        return _to_decimals(B) @ _to_decimals(C)


def solve_exactly(A: Array, b: Array, bounds: Bounds | None = None) -> tuple[Array, Array, Array]:
    """The minimiser x of ‖Ax − b‖, its residual r and its gradient Aᵀr, each rounded once. A and b are real."""
    with localcontext(prec=_PRECISION):
        A, b = _to_decimals(A), _to_decimals(b)
        G, c = A.T @ A, A.T @ b
        norms, tolerance = np.sqrt(G.diagonal()), _ZERO_TOLERANCE * np.sqrt(b @ b)
        G[np.diag_indices_from(G)] += _RIDGE * (G.diagonal().max() or 1)
        x = _solve_definite(G, c) if bounds is None else _solve_active_set(G, c, bounds, tolerance * norms)
        r = A @ x - b
        gradient = A.T @ r
        # Restore the exact zeros that the ridge perturbed.
        x[abs(x) * norms.max() < tolerance] = r[abs(r) < tolerance] = gradient[abs(gradient) < tolerance * norms] = 0
        return x.astype(float), r.astype(float), gradient.astype(float)


def _solve_definite(G: Array, c: Array) -> Array:
    """G⁻¹c. A positive definite G needs no pivoting."""
    M = np.column_stack([G, c])
    for k in range(len(c)):
        M[k, k:] /= M[k, k]
        M[k + 1 :, k:] -= np.outer(M[k + 1 :, k], M[k, k:])
    x = M[:, -1]
    for k in reversed(range(len(c))):
        x[:k] -= M[:k, k] * x[k]
    return x


def _solve_active_set(G: Array, c: Array, bounds: Bounds, tolerance: Array) -> Array:
    """Minimise ½xᵀGx − cᵀx within the bounds, until the KKT conditions hold. It terminates since G is definite."""
    lower, upper = _to_decimals(np.array(bounds))
    x = np.clip(0 * c, lower, upper)
    free = (lower < x) & (x < upper)
    while True:
        step = 0 * c
        step[free] = _solve_definite(G[np.ix_(free, free)], c[free] - G[free] @ x)
        blocking = np.where(step > 0, upper, lower)
        fraction, j = min((((blocking[j] - x[j]) / step[j], j) for j in np.flatnonzero(step)), default=(1, 0))
        x += min(fraction, 1) * step
        if fraction < 1:
            x[j], free[j] = blocking[j], False
            continue
        descent = c - G @ x
        violation = np.where(~free & np.where(descent > 0, x < upper, x > lower), abs(descent) - tolerance, 0)
        if violation.max() <= 0:
            return x
        free[violation.argmax()] = True
