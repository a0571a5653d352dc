"""The route that takes any problem: QR of A, or of Aᵀ if A is wide."""

import numpy as np

from leastwise import linalg
from leastwise.kit import LinearProblem
from leastwise.linalg import ScaledTriangle, compute_row_norms, is_in_safe_range, solve_reduced, view_as_rows
from leastwise_plugins.auto.linear.candidate import UNIFORM_RATIO, Candidate, make_refined, make_unrefined
from leastwise_plugins.auto.linear.cholesky import solve_by_singular_gram
from leastwise_plugins.dense.householder import reduce_by_householder
from leastwise_plugins.dense.householder.pivoted import reduce_for_pivoting
from leastwise_plugins.dense.normal_equations.semidefinite import factor_semidefinite

_MAX_WIDE_COND = 1e6  # Above this κ of Aᵀ, the scaling of A's columns may be its cause.
_MIN_COND_GAIN = 1e3  # Pivoted QR of a wide A is not refined, so it is used only if its κ is this much smaller.
_MAX_WORKING_COND = 1e7  # Above this, the residual κ²ε² at which working precision stalls is no longer ≪ ε.
_MIN_EXPONENT = -2200  # Below the exponent of any quotient of two doubles.


def solve_by_householder(problem: LinearProblem, double_double: bool) -> Candidate:
    """QR of A, or of Aᵀ if A is wide, at any rank and scale. Raises InputError for data that are not finite."""
    A, b = problem.A, problem.b
    (m, n), wide = A.shape, A.shape[0] < A.shape[1]
    reduction = reduce_by_householder(A.T, A.T[:, :0]) if wide else reduce_by_householder(A, b)
    triangle, Y = linalg.scale_triangle(reduction.R), view_as_rows(b if wide else reduction.c).copy()
    rho = 0.0 if wide else reduction.rho
    if not (is_in_safe_range(triangle.norms) and is_in_safe_range(np.hypot(compute_row_norms(Y), rho))):
        problem.require_finite()
        return _solve_rescaled(problem, double_double)
    contraction = linalg.compute_rank_tolerance(m, n) * triangle.cond
    if wide:
        return _solve_wide(problem, triangle, contraction, double_double)
    if contraction >= 1 and (solution := solve_reduced(reduction, m, triangle)).rank < n:
        return make_unrefined(A, b, solution)
    linalg.back_substitute(triangle.S, Y)
    contraction = contraction if double_double else 0.0
    return make_refined(A, b, triangle, Y / triangle.norms, contraction, double_double, "householder")


def _solve_wide(problem: LinearProblem, triangle: ScaledTriangle, contraction: float, double_double: bool) -> Candidate:
    """The triangle is that of Aᵀ. Its error can exceed A's small columns, which matters only if κ is large."""
    A, b = problem.A, problem.b
    if contraction >= 1:
        R = triangle.S * triangle.norms
        candidate = solve_by_singular_gram(A, b, factor_semidefinite(R.T @ R))
        return candidate or make_unrefined(A, b, solve_reduced(reduce_for_pivoting(A, b), len(A)))
    if triangle.cond > _MAX_WIDE_COND and linalg.has_wide_range(compute_row_norms(A.T), UNIFORM_RATIO):
        solution = solve_reduced(reduce_for_pivoting(A, b), len(A))
        if solution.rank == len(A) and _MIN_COND_GAIN * solution.cond < triangle.cond:
            return make_unrefined(A, b, solution)
    double_double |= triangle.cond > _MAX_WORKING_COND
    X = linalg.solve_seminormal(triangle, view_as_rows(b))
    return make_refined(A, b, triangle, X, contraction, double_double, "householder")


def _solve_rescaled(problem: LinearProblem, double_double: bool) -> Candidate:
    """Bring extreme data into range by powers of two, which is exact, and solve a copy."""
    A, b = problem.A, problem.b
    (m, n), B = A.shape, view_as_rows(b).copy()
    # Scaling the columns of a tall matrix, or the rows of a wide one, keeps the solution if the rank is full.
    row_shifts = np.frexp(abs(A).max(axis=1))[1] if m < n else np.zeros(m, np.int32)
    column_shifts = np.frexp(abs(A).max(axis=0))[1] if m >= n else np.zeros(n, np.int32)
    rhs_shifts = (np.frexp(B)[1] - row_shifts).max(axis=1, keepdims=True, where=B != 0, initial=_MIN_EXPONENT)
    with np.errstate(all="ignore"):
        scaled_A, scaled_B = np.ldexp(A, -row_shifts[:, None] - column_shifts), np.ldexp(B, -row_shifts - rhs_shifts)
        candidate = solve_by_householder(problem.with_data(scaled_A, scaled_B.T), double_double)
        if candidate.solution.rank < min(m, n) or (m < n and not candidate.step_count):
            reduction = reduce_for_pivoting(A, b)
            if np.isfinite(compute_row_norms(reduction.R.T)).all() and np.isfinite(reduction.c).all():
                return make_unrefined(A, b, solve_reduced(reduction, m))
        X, is_representable = linalg.scale_by_exponents(candidate.solution.X, rhs_shifts - column_shifts)
        norms = np.ldexp(candidate.solution.column_norms, column_shifts + row_shifts.max())
        solution = candidate.solution._replace(X=X, column_norms=norms, is_representable=is_representable)
        residuals = linalg.compute_residuals(A, b, X) if m < n else np.ldexp(candidate.residuals, rhs_shifts)
        return candidate._replace(solution=solution, residuals=residuals, residual_norms=compute_row_norms(residuals))
