"""The default for a sparse matrix or an operator: factorise, unless that costs more than iterating."""

from typing import Any

from leastwise import solve as solve_problem
from leastwise.kit import Backend, LinearProblem, Result, find_descriptor, require_options
from leastwise.linalg import can_be_dense, estimate_front_width, get_storage

_MAX_FAST_FRONT = 400  # A front up to this wide is factorised in milliseconds.
_MAX_FAST_COLUMNS = 800  # With so few, even a dense factor is too fast for the front to be worth estimating.
_MAX_FRONT = 8000  # Beyond this the factors take gigabytes and many minutes, so the caller must name the method.
_MAX_JACOBIAN_FRONT = 2500  # A wider front takes seconds to factorise.
_MAX_FAST_JACOBIAN_COLUMNS = 1000  # Even a dense factor takes a fraction of a second.
_WORK_PER_ENTRY, _OVERHEAD_ENTRIES = 100, 20_000  # Empirical: an LSMR iteration's time, in the units of width³.
_MIN_ITERATIONS, _MAX_ITERATIONS = 50, 20_000  # Fewer would seldom converge; more is above LSMR's own limit.


def solve(problem: LinearProblem, max_iter: int | None = None, **unknown: Any) -> Result:
    """`max_iter` limits each run of LSMR."""
    require_options("auto", unknown, frozenset({"max_iter"}))
    if problem.storage == "operator":
        return solve_problem(problem, method="lsmr", max_iter=max_iter)
    result = _solve_sparse(problem, max_iter)
    if result.success and (result.rank is not None or problem.bounds is not None):
        return result
    if not can_be_dense(*problem.A.shape) or (max_iter and result.method == "lsmr"):
        return result
    # Dense factors reveal the rank, and resolve smaller singular values.
    A: Any = problem.A
    dense = LinearProblem.make_unchecked(A.toarray(), problem.b, problem.bounds, problem.weights, problem.ridge)
    return solve_problem(dense)


def _solve_sparse(problem: LinearProblem, max_iter: int | None) -> Result:
    A: Any = problem.A
    m, n = A.shape
    is_wide = m < n and problem.bounds is None
    width = 0 if (m if is_wide else n) <= _MAX_FAST_COLUMNS else estimate_front_width(A.T.tocsr() if is_wide else A)
    if width <= _MAX_FAST_FRONT:
        return solve_problem(problem, method="sparse-direct")
    if width > _MAX_FRONT:
        return solve_problem(problem, method="lsmr", max_iter=max_iter)
    # A random pattern fills its factors but is seldom ill-conditioned, so try LSMR for the time they would take.
    rhs_count = 1 if problem.b.ndim == 1 else max(problem.b.shape[1], 1)
    if (iterations := width**3 // (_WORK_PER_ENTRY * (A.nnz + _OVERHEAD_ENTRIES) * rhs_count)) >= _MIN_ITERATIONS:
        result = solve_problem(problem, method="lsmr", max_iter=max_iter or min(iterations, _MAX_ITERATIONS))
        if result.success:
            return result
    return solve_problem(problem, method="sparse-direct")


def select_jacobian_backend(J: Any) -> Backend:
    """Select the backend for the damped steps of a nonlinear solve, which factorises several times per iteration."""
    is_sparse, is_small = get_storage(J) == "sparse", J.shape[1] <= _MAX_FAST_JACOBIAN_COLUMNS
    is_direct = is_sparse and (is_small or estimate_front_width(J) <= _MAX_JACOBIAN_FRONT)
    return find_descriptor("sparse-direct" if is_direct else "lsmr", "backends")
