"""Routes for a solution with cancellation in Ax. Each returns None unless it may improve on the current candidate."""

import numpy as np

from leastwise import linalg
from leastwise.kit import LinearProblem
from leastwise.linalg import EPS, Array, compute_row_norms, has_wide_range, solve_reduced, view_as_rows
from leastwise_plugins.auto.linear.candidate import UNIFORM_RATIO, Candidate, make_unrefined
from leastwise_plugins.dense.householder.pivoted import reduce_for_pivoting

_SOLVED_RESIDUAL = 1e-11  # Relative to ‖b‖. A consistent system with a smaller residual counts as solved.
_MAX_UNIFORM_RESIDUAL = 1e-3  # With similar column norms, a smaller one is due to κ, which pivoting does not lower.
_NEGLIGIBLE_RESIDUAL = 1e-8  # A smaller residual, or change in it, does not show in a cost of ‖b‖².
_MIN_GAIN = 4  # The factor by which pivoting must lower the residual's bound, since its x is not refined.
_MIN_RESIDUAL_SHARE = 0.99  # Of that bound. A residual above it is not explained by the rounding of x.
_MIN_TRUNCATION_COND = 1e12  # Truncating a singular value σ adds σ|y| to the residual, and keeping it only ε|y|.
_RANK_TOLERANCES = (1e-13, 1e-12, 1e-11, 1e-10, 1e-9)  # From just above the default, one for each decade.


def solve_by_column_pivoting(problem: LinearProblem, current: Candidate) -> Candidate | None:
    """Pivoted QR of a wide A itself; None unless `current` has full rank and yet a large residual."""
    A, b, rhs_norms = problem.A, problem.b, compute_row_norms(view_as_rows(problem.b))
    if current.solution.rank < len(A) or (current.residual_norms <= _SOLVED_RESIDUAL * rhs_norms).all():
        return None
    norms, is_small = compute_row_norms(A.T), (current.residual_norms <= _MAX_UNIFORM_RESIDUAL * rhs_norms).all()
    if not norms.max() < np.inf or (is_small and not has_wide_range(norms, UNIFORM_RATIO)):
        return None
    pivoted = make_unrefined(A, b, solve_reduced(reduce_for_pivoting(A, b), len(A)))
    with np.errstate(all="ignore"):
        old, new = (c.residual_norms + EPS * compute_row_norms(c.solution.X * norms) for c in (current, pivoted))
        if not pivoted.solution.is_representable:  # Report that, if underflow may also have caused current's residual.
            limits = np.maximum(_MIN_RESIDUAL_SHARE * old, _NEGLIGIBLE_RESIDUAL * rhs_norms)
            return pivoted if (current.residual_norms > limits).any() else None
        return None if (old <= _MIN_GAIN * new).all() else pivoted


def solve_by_truncation(problem: LinearProblem, current: Candidate) -> Candidate | None:
    """Lower the rank, if x is so large that its own rounding error raises the cost."""
    A, b, solution = problem.A, problem.b, current.solution
    rhs_norms = compute_row_norms(view_as_rows(b))
    if not (solution.is_representable and linalg.has_cancellation(solution, current.residual_norms, rhs_norms)):
        return None
    # κ is that of the scaled matrix, so it can miss a small σ if the row or column norms differ greatly.
    is_badly_scaled = (has_wide_range(compute_row_norms(M), UNIFORM_RATIO) for M in (A, A.T))
    if solution.cond < _MIN_TRUNCATION_COND and not any(is_badly_scaled):
        return None
    reduction, best = reduce_for_pivoting(A, b), _recompute_residuals(A, b, current)
    for tolerance in _RANK_TOLERANCES:
        solution = solve_reduced(reduction, len(A), tolerance=tolerance)
        trial = _recompute_residuals(A, b, make_unrefined(A, b, solution))
        improves = (trial.residual_norms + _NEGLIGIBLE_RESIDUAL * rhs_norms < best.residual_norms)[:, None]
        if solution.is_representable and improves.any():
            X, r = np.where(improves, solution.X, best.solution.X), np.where(improves, trial.residuals, best.residuals)
            best = trial._replace(solution=solution._replace(X=X), residuals=r, residual_norms=compute_row_norms(r))
    return best if np.isfinite(best.residual_norms).all() else None


def _recompute_residuals(A: Array, b: Array, candidate: Candidate) -> Candidate:
    """The candidate with the residuals of its rounded X, computed in double-double."""
    residuals = linalg.DoubleDoubleResiduals(A, view_as_rows(b))
    residuals.update_gradients(np.ascontiguousarray(candidate.solution.X))
    return candidate._replace(residuals=residuals.r, residual_norms=compute_row_norms(residuals.r))
