"""Reduce a linear problem to real, unweighted ones for a backend's damped solves, and build the result."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from leastwise.base.arrays import Array, Bounds
from leastwise.base.errors import InputError, UnsupportedError
from leastwise.base.storage import as_sparse
from leastwise.linalg.sparse import compute_column_norms, transpose_matrix
from leastwise.linalg.transforms import append_identity, embed_matrix, embed_vector, extract_vector, scale_rows
from leastwise.linalg.vectors import norm
from leastwise.linear.sparse.system import ScaledSystem
from leastwise.linear.transforms import match_rhs_shape
from leastwise.problem.descriptors import Backend, Solver
from leastwise.problem.linear import LinearProblem
from leastwise.problem.result import Result, Status
from leastwise.registry.calls import backends, get_policy
from leastwise.registry.validation import require_options, run_solver

MakeSystem: TypeAlias = Callable[[Any, Array], ScaledSystem]

_MAX_UNSCALED_RATIO = 1e6  # Of column norms. Without scaling, MIN_GRAM_DAMPING would dominate a smaller column.
_MESSAGES = {
    Status.BUDGET_EXHAUSTED: (
        "The iteration has not converged, and x is the best point so far. Raise max_iter, add a ridge, or for a"
        " sparse matrix use a direct method ({})."
    ),
    Status.ILL_CONDITIONED: (
        "A is too nearly rank-deficient for this method to confirm that x is the minimum-norm solution. Add a ridge,"
        " remove nearly dependent columns, or pass a dense array if one fits in memory."
    ),
    Status.STALLED: "The set of active bounds did not converge: columns of A are nearly dependent. Try a small ridge.",
    Status.NOT_FINITE: "The solution is too large for double precision. Change the units of A or b.",
}


class _Solutions(NamedTuple):
    """(x, status) for each right-hand side, with the rank and κ of A where they are known."""

    outcomes: list[tuple[Array, Status]]
    step_count: int
    rank: int | None = None
    cond: float | None = None


def solve_sparse(problem: LinearProblem, algorithm: Solver | Backend, options: dict[str, Any]) -> Result:
    """Solve a problem whose matrix is not dense, or one whose backend has no small R."""
    if reason := algorithm.get_unsupported_reason(problem):
        raise UnsupportedError(reason)
    problem.require_finite()
    if isinstance(algorithm, Backend):
        return _solve_by_backend(problem, algorithm, options)
    features = {
        "weighted": problem.weights is not None or problem.ridge,
        "multiple": problem.b.ndim == 2,
        "complex": "c" in (problem.A.dtype.kind, problem.b.dtype.kind),
    }
    if missing := [name for name, is_present in features.items() if is_present and name not in algorithm.takes]:
        raise UnsupportedError(f"{algorithm.name!r} does not take a {missing[0]} sparse problem. Use method='auto'.")
    return run_solver(algorithm, problem, options)


def _solve_by_backend(problem: LinearProblem, backend: Backend, options: dict[str, Any]) -> Result:
    if backend.damped is None:
        raise UnsupportedError(f"{backend.name!r} has no damped solve, which a sparse matrix needs")
    if options:
        require_options(backend.name, options, frozenset(inspect.signature(backend.damped).parameters))
    solver = backend.damped(**options)
    make_system = partial(ScaledSystem, solver=solver, is_iterative=backend.accuracy == "iterative")
    A, b = as_sparse("A", problem.A) if problem.storage == "dense" else problem.A, problem.b
    B, sqrt_ridge = b.T if b.ndim == 2 else b[None], math.sqrt(problem.ridge)
    with np.errstate(all="ignore"):
        factors = 1.0 if problem.weights is None else np.sqrt(problem.weights)
        real_A, real_B = _make_real_unweighted(A, B, factors)
        solutions = _solve_real(real_A, real_B, sqrt_ridge, problem.bounds, make_system)
        X = np.array([x for x, _ in solutions.outcomes]).reshape(len(real_B), real_A.shape[1])
        if "c" in (A.dtype.kind, b.dtype.kind):
            X = extract_vector(X, _get_embedding_axis(A))
        R = np.array([A @ x for x in X]).reshape(B.shape) - B
        cost = 0.5 * ((abs(R * factors) ** 2).sum(axis=1) + (abs(sqrt_ridge * X) ** 2).sum(axis=1))
        fields = match_rhs_shape(b, x=X, residual=R, cost=cost)
        if problem.bounds is not None:
            dual = np.array([A.T @ (-factors * factors * r) for r in R]).reshape(X.shape) - problem.ridge * X
            fields |= match_rhs_shape(b, dual=dual, positive_set=X > 0, residual_norm_squared=2 * cost)
    statuses = [status if np.isfinite(x).all() else Status.NOT_FINITE for x, status in solutions.outcomes]
    if b.ndim == 2 and len(X):
        fields["statuses"] = np.reshape(statuses, (len(X), -1)).min(axis=1)
    status = min(statuses, default=Status.CONVERGED)
    return Result(
        status=status,
        message=_format_message(status),
        method=backend.name,
        backend=backend.name,
        nit=solver.iterations or solutions.step_count,
        rank=solutions.rank and solutions.rank // (1 + (A.dtype.kind == "c")),
        cond=solutions.cond,
        **fields,
    )


def _format_message(status: Status) -> str:
    if status is not Status.BUDGET_EXHAUSTED:
        return _MESSAGES.get(status, status.advice)
    names = [name for name, backend in backends().items() if backend.damped and backend.accuracy != "iterative"]
    return _MESSAGES[status].format(" or ".join(f"method={name!r}" for name in names))


def _get_embedding_axis(A: Any) -> int:
    """A real A is not embedded: it solves for the real and imaginary parts of b as two right-hand sides."""
    return 1 if A.dtype.kind == "c" else 0


def _make_real_unweighted(A: Any, B: Array, factors: Any) -> tuple[Any, Array]:
    """Return the real matrix and right-hand sides (the rows of B), with each equation multiplied by its factor."""
    m, B = A.shape[0], B * factors
    if "c" in (A.dtype.kind, B.dtype.kind):
        A, B = embed_matrix(A) if A.dtype.kind == "c" else A, embed_vector(B, _get_embedding_axis(A))
    if m and isinstance(factors, np.ndarray):
        A = scale_rows(A, np.repeat(factors, A.shape[0] // m))
    return A, np.ascontiguousarray(B)


def _solve_real(A: Any, B: Array, sqrt_ridge: float, bounds: Bounds | None, make_system: MakeSystem) -> _Solutions:
    m, n = A.shape
    if not (m and n):
        return _Solutions([(np.clip(np.zeros(n), *bounds or (0, 0)), Status.CONVERGED)] * len(B), 0, 0)
    if sqrt_ridge and m < n and bounds is None:  # The minimum-norm (x, s) with Ax + √ridge·s = b.
        solutions = _solve_wide(append_identity(transpose_matrix(A), sqrt_ridge), B, make_system)
        return solutions._replace(outcomes=[(x[:n], status) for x, status in solutions.outcomes], rank=n)
    if sqrt_ridge:
        A, B = append_identity(A, sqrt_ridge), np.pad(B, ((0, 0), (0, n)))
    norms = _compute_finite_norms(A)
    if bounds is not None:
        results = [get_policy().solve_damped_bounded(A, norms, b, bounds, make_system) for b in B]
        return _Solutions([result[:2] for result in results], max((result[2] for result in results), default=0))
    if A.shape[0] < np.count_nonzero(norms):
        return _solve_wide(transpose_matrix(A), B, make_system)
    system = make_system(A, norms)
    runs = [_solve_tall_rhs(system, b) for b in B]
    can_retry = not (system.is_uniform or system.is_exhausted or all(is_solved for _, is_solved in runs))
    can_retry = can_retry and system.rank_status == "deficient"
    if can_retry and norms.max() < _MAX_UNSCALED_RATIO * norms[system.included].min():
        # `minimize_norm` fails on a large null space with many different scales. Without scaling, it is not needed.
        unscaled = make_system(A, norms.max() * system.included)
        retries = [_solve_tall_rhs(unscaled, b) for b in B]
        runs = [retry if retry[1] else run for run, retry in zip(runs, retries)]
    return _collect_solutions(system, runs)


def _solve_wide(AT: Any, B: Array, make_system: MakeSystem) -> _Solutions:
    system = make_system(AT, _compute_finite_norms(AT))
    return _collect_solutions(system, [_solve_wide_rhs(system, b) for b in B])


def _solve_tall_rhs(system: ScaledSystem, b: Array) -> tuple[Array, bool]:
    """Return the minimum-norm x that minimises ‖Ax − b‖, and whether it is verified."""
    scale = _compute_scale(b)
    if not system.is_iterative:
        _ = system.rank_status  # It sets the damping, so it comes before the solve.
    y, _, _, is_solved = system.refine_solution(b / scale)
    if is_solved and system.rank_status == "deficient" and not (system.is_iterative and system.is_uniform):
        y, is_solved = system.minimize_norm(y)
    return y * scale / system.scales, is_solved and system.rank_status != "unresolved"


def _solve_wide_rhs(system: ScaledSystem, b: Array) -> tuple[Array, bool]:
    """The same for a wide A, from the system of Aᵀ: project b on the range of A, and solve Ax = b."""
    b, is_projected = b * system.included, True
    if system.rank_status == "deficient":
        scale, row_scales = _compute_scale(b), system.scales / system.scales.max()
        y, is_projected = system.minimize_norm(b / scale * row_scales)
        b = y / row_scales * scale
    scale = _compute_scale(d := b / system.scales)
    _, x, g, is_solved = system.refine_solution(d=d / scale)
    if system.rank_status == "deficient":  # The projection's rounding error remains in g.
        is_solved = norm(g) <= system.loose_tolerance * (norm(x) + 1)
    return x * scale, is_projected and is_solved and system.rank_status != "unresolved"


def _collect_solutions(system: ScaledSystem, runs: list[tuple[Array, bool]]) -> _Solutions:
    failure = Status.BUDGET_EXHAUSTED if system.is_exhausted else Status.ILL_CONDITIONED
    outcomes = [(x, Status.CONVERGED if is_solved else failure) for x, is_solved in runs]
    if system.is_exhausted or system.rank_status != "full":
        return _Solutions(outcomes, system.step_count)
    rank = int(np.count_nonzero(system.included))
    cond = system.estimate_condition() if rank and not system.is_iterative else None
    return _Solutions(outcomes, system.step_count, rank, cond)


def _compute_scale(v: Array) -> float:
    """Round max|vᵢ| down to a power of two."""
    return math.ldexp(0.5, math.frexp(np.abs(v).max())[1])


def _compute_finite_norms(A: Any) -> Array:
    if not np.isfinite(norms := compute_column_norms(A)).all():
        raise InputError("the products of A, with any weights, must be finite, but they overflow or are NaN")
    return norms
