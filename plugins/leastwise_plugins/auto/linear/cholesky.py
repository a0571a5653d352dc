"""The fastest route for many columns: Cholesky of AᵀA, or of AAᵀ if A is wide, refined to the accuracy of QR."""

import numpy as np

from leastwise import linalg
from leastwise.kit import LinearProblem
from leastwise.linalg import Array, ScaledTriangle, is_in_safe_range, view_as_rows
from leastwise_plugins.auto.linear.candidate import Candidate, make_candidate, make_refined
from leastwise_plugins.dense.normal_equations import compute_gram, factor_definite, semidefinite
from leastwise_plugins.dense.normal_equations.semidefinite import SemidefiniteFactor

_MIN_SAMPLE_STRIDE = 8  # A denser sample of the rows costs too large a part of forming AᵀA.
_MAX_UNREFINED_COND = 2.5  # Up to this, κ² is so close to κ that refinement gains nothing.


def solve_by_cholesky(problem: LinearProblem, double_double: bool) -> Candidate | None:
    """The refined solution of the normal equations; None unless κ²ε is small enough for refinement to converge."""
    A, b = problem.A, problem.b
    wide, B = A.shape[0] < A.shape[1], view_as_rows(b)
    T, tolerance = A.T if wide else A, linalg.compute_rank_tolerance(*A.shape)
    # A sample of about 2n rows predicts most failures, before all of AᵀA is formed.
    stride = len(T) // (2 * T.shape[1] + 8)
    use_sample = stride >= _MIN_SAMPLE_STRIDE and T.size > linalg.CACHED_ENTRIES
    if use_sample and not _factor_gram_matrix(np.ascontiguousarray(T[::stride]), tolerance):
        return None
    if not (is_in_safe_range(linalg.compute_row_norms(B)) and (factor := _factor_gram_matrix(T, tolerance))):
        return None
    if isinstance(factor, SemidefiniteFactor):
        return solve_by_singular_gram(A, b, factor)
    X = linalg.solve_seminormal(factor, B if wide else B @ A)
    contraction = tolerance * factor.cond**2 if double_double or factor.cond > _MAX_UNREFINED_COND else 0.0
    return make_refined(A, b, factor, X, contraction, double_double, "normal-equations")


def _factor_gram_matrix(T: Array, tolerance: float) -> ScaledTriangle | SemidefiniteFactor | None:
    G, _ = compute_gram(T, T[:, :0])
    if not is_in_safe_range(np.sqrt(G.diagonal())):
        return None
    return factor_definite(G.T, tolerance) or semidefinite.factor_semidefinite(G)  # Gᵀ = G, in LAPACK's memory order.


def solve_by_singular_gram(A: Array, b: Array, factor: SemidefiniteFactor | None) -> Candidate | None:
    """The minimum-norm solution; None unless `factor` has the rank of A and is accurate enough to refine."""
    solved = factor and semidefinite.solve_semidefinite(A, view_as_rows(b), factor)
    route = "normal-equations, shortest solution, refined in working precision"
    return make_candidate(*solved, "normal-equations", route) if solved else None
