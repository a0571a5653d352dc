"""What a route returns, and its two final stages: with refinement or without."""

import math
from typing import NamedTuple

import numpy as np

from leastwise import linalg
from leastwise.kit import Result, make_result
from leastwise.linalg import EPS, Array, ScaledTriangle, Solution, compute_row_norms, estimate_error

MAX_CHEAP_ENTRIES = 2**20  # Of A, times the right-hand sides. Up to this, double-double refinement is the default.
MAX_UNREFINED_ERROR = 1e-2  # Above this error estimate it is the default at any size.
_MAX_ENTRY_ERROR = 1e-12  # With no entry of x less accurate than this, a test for stiff rows is not worth a pass.
_ENTRY_ERROR_FACTOR = 1e-4  # Empirical: the normwise bound, applied to the smallest term of Ax, is that pessimistic.
_MAX_CONTRACTION = 0.5  # Above this, refinement may stall before it reaches working precision.
UNIFORM_RATIO = 1e3 * (1 - EPS)  # Norms that differ by less than 1e3 hide at most three digits of a singular value.


class Candidate(NamedTuple):
    """The solution from one route, with its residuals and an estimate of its relative error."""

    solution: Solution
    residuals: Array
    residual_norms: Array
    error: float
    backend: str
    route: str
    step_count: int = 0
    is_double_double: bool = False  # Whether it was refined in double-double.

    def estimate_entry_error(self) -> float:
        """The relative error of the unknown with the smallest term in Ax, which only small rows may determine."""
        X, norms = self.solution.X, self.solution.column_norms
        if self.is_double_double or not norms.any():
            return self.error
        with np.errstate(all="ignore"):
            terms = abs(X * norms)[:, norms > 0]
            ratios = np.maximum(terms.max(axis=1), self.residual_norms) / (terms.min(axis=1) + math.ulp(0.0))
        return self.error * max(1.0, _ENTRY_ERROR_FACTOR * float(ratios.max()))

    def needs_stiffness_test(self, full_rank: int) -> bool:
        """Whether rank or digits were lost, as they are when the rows differ greatly in size."""
        if not (self.solution.is_representable and self.solution.rank):
            return False
        return not (self.solution.rank == full_rank and self.estimate_entry_error() <= _MAX_ENTRY_ERROR)

    def to_result(self, ndim: int) -> Result:
        """As a result of `auto`, for a b of `ndim` dimensions."""
        fields = {"method": "auto", "backend": self.backend, "route": self.route, "nit": self.step_count}
        return make_result(self.solution, self.residuals, self.residual_norms, ndim, **fields)


def make_candidate(solution: Solution, r: Array, backend: str, route: str, norms: Array | None = None) -> Candidate:
    """A candidate with the error estimate of a backward stable method. Out of core, r is empty and `norms` is given."""
    norms = compute_row_norms(r) if norms is None else norms
    return Candidate(solution, r, norms, estimate_error(solution, norms), backend, route)


def make_unrefined(A: Array, b: Array, solution: Solution, route: str = "householder") -> Candidate:
    """The candidate for a solution from QR alone."""
    route += ", shortest solution" if solution.rank < min(A.shape) else ""
    return make_candidate(solution, linalg.compute_residuals(A, b, solution.X), "householder", route)


def make_refined(
    A: Array, b: Array, triangle: ScaledTriangle, X: Array, contraction: float, double_double: bool, backend: str
) -> Candidate:
    """Refine X, unless `contraction` is zero. If A is wide, the triangle is that of Aᵀ and the solution is AᵀX."""
    (m, n), B = A.shape, linalg.view_as_rows(b)
    residuals_class = linalg.DoubleDoubleResiduals if double_double else linalg.Residuals
    residuals = residuals_class(A.T, np.zeros((len(B), n)), B) if m < n else residuals_class(A, B)
    update = residuals.update_gradients
    step, count = linalg.refine_solution(triangle, X, update, contraction) if contraction else (X, 0)
    r = residuals.update(step)
    if m < n:
        solution, r = Solution(r, m, triangle.cond, np.full(n, triangle.norms.max())), linalg.compute_residuals(A, b, r)
    else:
        solution = Solution(X, n, triangle.cond, triangle.norms)
    route = f"{backend}, refined in {'doubled' if double_double else 'working'} precision" if count else backend
    candidate = make_candidate(solution, r, backend, route)
    error = EPS * (1 + candidate.error) if double_double and contraction < _MAX_CONTRACTION else candidate.error
    return candidate._replace(error=error, step_count=count, is_double_double=double_double and count > 0)
