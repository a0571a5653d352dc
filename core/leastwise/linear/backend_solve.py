"""A solve by a named backend, with no refinement, and a check of its accuracy."""

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.base.errors import PluginError
from leastwise.linalg import reduced
from leastwise.linalg.rank import compute_rank_tolerance
from leastwise.linalg.reduced import Solution, compute_row_norms, solve_reduced, view_as_rows
from leastwise.linalg.reduction import Reduction, undo_permutation
from leastwise.linalg.refinement import compute_residuals
from leastwise.linalg.transforms import embed_matrix, embed_vector
from leastwise.linalg.triangular import back_substitute, forward_substitute
from leastwise.linear.result import make_result
from leastwise.linear.transforms import extract_result
from leastwise.problem.descriptors import Backend
from leastwise.problem.result import Result, Status

_MAX_ERROR = 0.1  # A larger estimate of the relative error leaves no correct digit.
_CANCELLATION_COND = 1e12  # Above this κ, the rounding error of x can exceed the residual.
_NOISE = 100 * EPS  # The rounding error of a residual, relative to the norm of its terms.
_MAX_DECREMENT = 1e-7  # A Newton step from a minimum changes Ax by less than this fraction of ‖b‖,
_MAX_RESIDUAL_DECREMENT = 5e-4  # or this fraction of ‖r‖, which lowers the cost by its square.
_MAX_STEP = 5e-5  # A smaller relative step leaves four digits of x unchanged.
_MIN_ENTRY = 1e-3  # A smaller entry of the scaled x is compared with this fraction of the largest.
_NULL_MARGIN = 4  # Times the rank tolerance: a computed null vector has rounding errors of its own.


def reduce_with_checks(backend: Backend, A: Array, b: Array) -> Reduction:
    """`backend.reduce(A, b)`, or an error that says what is wrong with what it returned."""
    reduction = backend.reduce(A, b)
    if not isinstance(reduction, Reduction):
        raise PluginError(f"{backend.name!r} must return a Reduction, but returned {type(reduction).__name__}")
    R, c = np.asarray(reduction.R), np.asarray(reduction.c)
    if R.ndim != 2 or R.shape[1] != A.shape[1] or c.shape != (len(R), *b.shape[1:]):
        shapes = f"R of shape {R.shape} and c of shape {c.shape}, for A of shape {A.shape} and b of shape {b.shape}"
        raise PluginError(f"{backend.name!r} returned {shapes}")
    return reduction._replace(R=R, c=c)


def solve_by_backend(backend: Backend, A: Array, b: Array) -> Result:
    """Reduce the problem, solve it, and set the status from an estimate of the error."""
    reduction = reduce_with_checks(backend, A, b)
    if A.dtype.kind != "c":
        return _solve_and_check(backend, reduction, A, b)
    R = undo_permutation(reduction.R, reduction.permutation)
    real = Reduction(embed_matrix(R), embed_vector(reduction.c, 0))
    return extract_result(_solve_and_check(backend, real, embed_matrix(A), embed_vector(b, 0)), 0)


def _solve_and_check(backend: Backend, reduction: Reduction, A: Array, b: Array) -> Result:
    (m, n), name, B = A.shape, backend.name, view_as_rows(b)
    if not (np.isfinite(compute_row_norms(reduction.R.T.astype(np.float64))).all() and np.isfinite(reduction.c).all()):
        zero = Solution(np.zeros((len(B), n)), 0, np.inf, np.ones(n))
        result = make_result(zero, -B, compute_row_norms(B), b.ndim, method=name, backend=name)
        message = f"The factorisation by method={name!r} is not finite. Rescale A and b, or use 'auto'."
        return result.replace(status=Status.NOT_FINITE, message=message)
    solution = solve_reduced(reduction, m)
    residuals = compute_residuals(A, b, solution.X)
    residual_norms = compute_row_norms(residuals)
    result = make_result(solution, residuals, residual_norms, b.ndim, method=name, backend=name)
    if not result.success:
        return result
    rhs_norms = compute_row_norms(B)
    cancels = solution.cond > _CANCELLATION_COND and reduced.has_cancellation(solution, residual_norms, rhs_norms)
    if cancels or reduced.estimate_error(solution, residual_norms, backend.accuracy) > _MAX_ERROR:
        return result.replace(status=Status.ILL_CONDITIONED)
    if backend.accuracy == "backward-stable" and reduction.rank in (None, n):
        return result
    with np.errstate(all="ignore"):
        S = undo_permutation(reduced.scale_triangle(reduction.R, triangular=False).S, reduction.permutation)
        if _is_minimum(A, S, solution, residuals, rhs_norms):
            return result
    message = f"A (cond={solution.cond:.1e}) is too ill-conditioned for {name!r} to reach the minimum. Use 'auto'."
    return result.replace(status=Status.ILL_CONDITIONED, message=message)


def _is_minimum(A: Array, S: Array, solution: Solution, residuals: Array, rhs_norms: Array) -> bool:
    """Whether a Newton step would leave the cost unchanged, or change both Ax and x negligibly.

    S is R with unit columns, in A's order. If S is rank-deficient, its null vectors must be A's too: AᵀA cannot
    distinguish a singular value of √ε from zero.
    """
    (m, n), rank, norms = A.shape, solution.rank, solution.column_norms
    scales = np.maximum(rhs_norms, 1e-307)[:, None]  # Not zero, so that b = 0 can be divided by it.
    Y, R, norms = abs(solution.X * norms) / scales, residuals / scales, np.where(norms > 0, norms, np.inf)
    r_norms, y_norms = compute_row_norms(R), compute_row_norms(Y)
    noise = _NOISE * y_norms
    if rank == m < n:  # The system is consistent, so the residual itself is the Newton decrement.
        limits = np.minimum(_MAX_DECREMENT + noise, _MAX_STEP * np.maximum(y_norms, 1.0) / solution.cond)
        return bool((r_norms < limits).all())
    if rank == n == len(S) and not np.tril(S, -1).any():
        projected = np.divide(R @ A, norms, order="C")
        forward_substitute(S, projected)
        back_substitute(S, step := projected.copy())
    else:
        _, s, Vt = np.linalg.svd(S, full_matrices=False)
        root = Vt[:rank] / s[:rank, None]  # (SᵀS)⁺ = rootᵀ root
        projected = R @ A / norms @ root.T
        step, null = projected @ root, np.random.default_rng(0).standard_normal(n)
        null -= Vt[:rank] @ null @ Vt[:rank]
        for _ in range(2):  # The null vector of S has an error of κ²ε, which refinement against A removes.
            null -= A @ (null / norms) @ A / norms @ root.T @ root
        limit = _NULL_MARGIN * compute_rank_tolerance(m, n) * np.linalg.norm(null)
        if rank < n and not np.linalg.norm(A @ (null / norms)) <= limit:
            return False
    decrements = compute_row_norms(projected)
    is_flat = decrements <= _MAX_RESIDUAL_DECREMENT * r_norms + _NOISE + noise
    is_small = (abs(step) <= _MAX_STEP * np.maximum(Y, _MIN_ENTRY * Y.max(axis=1, keepdims=True))).all(axis=1)
    return bool((is_flat | (is_small & (decrements <= _MAX_DECREMENT))).all())
