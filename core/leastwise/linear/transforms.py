"""Rewrite a problem without its weights, ridge, complex data or stacking, `solve` that, and map the result back."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from leastwise.base.arrays import Array
from leastwise.linalg.transforms import append_identity, embed_matrix, embed_vector, extract_vector, scale_rows
from leastwise.problem.linear import LinearProblem
from leastwise.problem.result import Result, Status

Solve: TypeAlias = Callable[[LinearProblem], Result]

_MAX_RIDGE_ROWS = 4000  # An n × n identity of this order takes 128 MB.
_MAX_WIDE_RESIDUAL = 1e-8  # Relative to b. [A, √ridge·I] has full row rank, so more means that the ridge was dropped.
_MIN_RIDGE_SCALE = 1e-150  # Relative to √ridge. After division by less, its square could overflow.


def solve_weighted(problem: LinearProblem, solve: Solve, *, takes_wide: bool) -> Result:
    """Scale the rows by √w, and append √ridge·I as rows or, to keep a wide problem small, as columns."""
    m, n = problem.A.shape[-2:]
    A, b, sqrt_ridge, scale = _apply_weights(problem)
    use_columns = sqrt_ridge and m < n and takes_wide and problem.bounds is None
    if not (use_columns and (result := _solve_with_ridge_columns(problem, A, b, sqrt_ridge, solve))):
        if sqrt_ridge:
            zeros = np.zeros((len(b), n) if A.ndim == 3 else (n, *b.shape[1:]))
            A, b = append_identity(A, sqrt_ridge), np.concatenate([b, zeros], axis=A.ndim - 2)
        result = solve(problem.with_data(A, b))
        if scale != 1.0:
            with np.errstate(all="ignore"):
                result = result.replace(cost=np.multiply(result.cost, scale) * scale)
    with np.errstate(all="ignore"):
        product = problem.A @ result.x if A.ndim == 2 else (problem.A @ result.x[..., None])[..., 0]
        return result.replace(residual=product - problem.b)


def _solve_with_ridge_columns(problem: LinearProblem, A: Array, b: Array, factor: float, solve: Solve) -> Result | None:
    """Find the minimum-norm (x, s) with Ax + factor·s = b. Returns None if that fails and n ridge rows would fit."""
    (m, n), axis = A.shape[-2:], A.ndim - 2
    result = solve(problem.with_data(append_identity(A, factor, axis=-1), b))
    is_consistent = abs(result.residual).max(axis, initial=0.0) <= _MAX_WIDE_RESIDUAL * abs(b).max(axis, initial=0.0)
    if not (result.success and is_consistent.all() and result.is_minimum_norm):
        if n <= _MAX_RIDGE_ROWS:
            return None
        message = f"ridge={problem.ridge:g} is below the rounding error of A. Increase ridge or scale the columns of A."
        result = result.replace(status=Status.ILL_CONDITIONED, message=message)
    with np.errstate(all="ignore"):
        cost = 0.5 * (abs(math.sqrt(problem.ridge) * result.x) ** 2).sum(axis=axis)
    rank = None if result.rank is None else result.rank + n - m
    return result.replace(x=result.x.take(range(n), axis), cost=cost, rank=rank)


def _apply_weights(problem: LinearProblem) -> tuple[Array, Array, float, float]:
    """Return √w·A, √w·b and √ridge, each divided by `scale`, and `scale`: 1 unless they overflow or underflow."""
    A, b, sqrt_ridge, weights = problem.A, problem.b, math.sqrt(problem.ridge), problem.weights
    if weights is None:
        return A, b, sqrt_ridge, 1.0

    def divide_by(scale: float) -> tuple[Array, Array, float, float]:
        factors = np.sqrt(weights) / scale
        scaled_b = scale_rows(b, factors) if b.ndim == A.ndim else b * factors
        return scale_rows(A, factors), scaled_b, sqrt_ridge / scale, scale

    try:
        with np.errstate(over="raise", under="raise"):
            return divide_by(1.0)
    except FloatingPointError:
        with np.errstate(under="ignore"):
            return divide_by(compute_weight_scale(weights.max(), sqrt_ridge))


def compute_weight_scale(max_weight: float, sqrt_ridge: float) -> float:
    """Return the divisor that brings √w to at most 1 and keeps √ridge in range."""
    return max(math.sqrt(max_weight), _MIN_RIDGE_SCALE * sqrt_ridge)


def solve_as_real(problem: LinearProblem, solve: Solve) -> Result:
    """Solve for real and imaginary parts together. Norms are preserved, and every singular value appears twice."""
    axis = problem.A.ndim - 2
    return extract_result(solve(problem.with_data(embed_matrix(problem.A), embed_vector(problem.b, axis))), axis)


def extract_result(result: Result, axis: int) -> Result:
    """Convert the result of an embedded problem, whose residual may be None, to that of the complex one."""
    residual = None if result.residual is None else extract_vector(result.residual, axis)
    rank = None if result.rank is None else (result.rank + 1) // 2
    return result.replace(x=extract_vector(result.x, axis), residual=residual, rank=rank)


def match_rhs_shape(b: Any, **rows: Any) -> dict[str, Any]:
    """Lay out result fields like b, given each with a row (or a number) for every right-hand side."""
    if b.ndim == 2:
        return {name: value.T for name, value in rows.items()}
    return {name: value[0, ...] if value.ndim == 2 else float(value[0]) for name, value in rows.items()}


def solve_separately(problem: LinearProblem, solve: Solve) -> Result:
    """Loop over a stack or over right-hand sides. `status` is the worst of `statuses`."""
    A, b, is_stack = problem.A, problem.b, problem.A.ndim == 3
    pairs = zip(A, b) if is_stack else ((A, column) for column in np.ascontiguousarray(b.T))
    results = [solve(problem.with_data(*pair)) for pair in pairs]
    worst = min(results, key=lambda result: result.status)
    fields: dict[str, Any] = {"statuses": np.array([result.status for result in results])}
    # A solver may add fields of its own to a result, so the arrays to be stacked cannot be listed here.
    arrays = [name for name in dir(worst) if name[0] != "_" and isinstance(getattr(worst, name), np.ndarray)]
    for name in ("cost", "rank", "cond", *arrays) if is_stack else ("cost", *arrays):
        values: list[Any] = [getattr(result, name, None) for result in results]
        if all(value is not None for value in values):
            has_one_shape = len({np.shape(value) for value in values}) == 1
            fields[name] = np.stack(values, 0 if is_stack else -1) if has_one_shape else tuple(values)
    return worst.replace(nit=max(result.nit for result in results), **fields)


def solve_empty(problem: LinearProblem, method: str) -> Result:
    """With no equation, unknown or right-hand side, the solution is the minimum-norm x within the bounds."""
    A, b = problem.A, problem.b
    n, axis = A.shape[-1], A.ndim - 2
    x = np.zeros((len(A), n) if axis else (n, *b.shape[1:]), np.result_type(A, b))
    if problem.bounds is not None:
        x.swapaxes(axis, -1)[...] = np.clip(0.0, *problem.bounds)
    with np.errstate(all="ignore"):
        cost = 0.5 * (abs(b) ** 2).sum(axis=axis)
    rank = np.zeros(len(A), int) if axis else None if A.size else 0
    result = Result(x, cost, -b.astype(x.dtype), method=method, rank=rank)
    if problem.bounds is None:
        return result
    return result.replace(dual=np.zeros(x.shape), positive_set=x > 0, residual_norm_squared=2 * cost)
