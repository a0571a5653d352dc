"""LSMR (Fong and Saunders 2011), by SciPy, with a diagonal preconditioner.

It needs only products with A and Aᵀ and a few vectors. The damping Λ is stacked below A as √Λ, and the columns of the
stack are scaled to about unit norm. The iterations grow in proportion to the condition number after scaling.
"""

from typing import Any

import numpy as np

from leastwise import InputError
from leastwise.kit import Backend, DampedSolver
from leastwise.linalg import EPS, MIN_GRAM_DAMPING, Array, norm

_OUT_OF_ITERATIONS = 7  # SciPy's `istop`.
_BASE_ITERATIONS, _ITERATIONS_PER_COLUMN = 1000, 40  # Exact arithmetic needs n; loss of orthogonality, many times that.
_MAX_ITERATIONS = 20_000  # Limits the time before a large, ill-conditioned solve reports failure.


class Lsmr(DampedSolver):
    """`max_iter` limits each run. A solve takes a few: for x, to refine it, and to test the rank."""

    def __init__(self, max_iter: int | None = None) -> None:
        if max_iter is not None and not (isinstance(max_iter, int | np.integer) and max_iter > 0):
            raise InputError(f"max_iter must be a positive integer, not {max_iter!r}")
        self.max_iter = max_iter

    def load(self, A: Any) -> None:
        self.A, self.AT = A, A.T

    def factorise(self, damping: Array) -> bool:
        self.damping = damping
        return True

    def solve(self, g: Array, b: Array | None = None) -> Array:
        from scipy.sparse.linalg import LinearOperator, lsmr

        A, AT, (m, n) = self.A, self.AT, self.A.shape
        if not g.any():
            return np.zeros(n)
        diagonal = np.sqrt(self.damping if b is None else np.where(self.damping > MIN_GRAM_DAMPING, self.damping, 0.0))
        scales = 1 / np.hypot(1.0, diagonal)
        if b is not None and not diagonal[g != 0].any():
            shape, rhs = (m, n), b
            products = (lambda y: A @ (scales * y), lambda r: scales * (AT @ r))
        else:
            shape = (m + n, n)
            rhs = np.concatenate([np.zeros(m), g / diagonal] if b is None else [b, np.zeros(n)])
            products = (
                lambda y: np.concatenate([A @ (scales * y), (diagonal * scales) * y]),
                lambda r: scales * (AT @ r[:m] + diagonal * r[m:]),
            )
        rhs_norm = norm(rhs)
        # Without b, the stacked problem has a large residual however small g is, so make atol relative to g.
        tolerance = EPS if b is not None else self.tolerance * norm(scales * g) / rhs_norm
        limit = self.max_iter or min(_BASE_ITERATIONS + _ITERATIONS_PER_COLUMN * n, _MAX_ITERATIONS)
        stacked = LinearOperator(shape, *products, dtype=np.float64)
        y, reason, count = lsmr(stacked, rhs / rhs_norm, atol=tolerance, btol=0.0, conlim=0.0, maxiter=limit)[:3]
        self.iterations, self.converged = self.iterations + count, reason != _OUT_OF_ITERATIONS
        return np.asarray(scales * y * rhs_norm)


BACKEND = Backend(
    "lsmr",
    damped=Lsmr,
    takes={"sparse", "operator", "rank-deficient", "wide", "multiple", "complex"},
    accuracy="iterative",
    summary="LSMR with scaled columns. It needs only products with A and Aᵀ.",
    source="Fong and Saunders, SIAM Journal on Scientific Computing 33 (2011)",
)
