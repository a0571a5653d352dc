"""From a reduction to a solution, its rank, its condition number and an estimate of its error.

Nothing here reads A, so it applies to any storage. Vectors are rows: X has one for each right-hand side.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.compiler.kernels import kernel
from leastwise.linalg.minimum_norm import solve_minimum_norm
from leastwise.linalg.rank import compute_rank_tolerance
from leastwise.linalg.reduction import Reduction
from leastwise.linalg.triangular import back_substitute, estimate_condition, forward_substitute, normalize_columns
from leastwise.linalg.vectors import MAX_SAFE_SQUARE, MIN_SAFE_SQUARE, norm

_MAX_SAFE_EXPONENT = 800  # Multiplying by 2^±800 keeps a scaled solution in the normal range.
_MAX_UNDERFLOW_LOSS = 1e-12  # The fraction of a row's norm that may be lost to underflow.
_RESIDUAL_TOLERANCE, _RHS_TOLERANCE = 1e-3, 1e-8  # An error in Ax below this part of ‖r‖, or of ‖b‖, is negligible.


class ScaledTriangle(NamedTuple):
    """R = S diag(norms), where the columns of S have norm one or zero."""

    S: Array
    norms: Array
    cond: float  # κ(S); infinite unless S is square, triangular and invertible.


class Solution(NamedTuple):
    """The minimum-norm solutions of a problem, with the rank, κ and column norms of its matrix."""

    X: Array
    rank: int
    cond: float
    column_norms: Array
    is_representable: bool = True  # False if X overflowed or underflowed.
    is_minimum_norm: bool = True  # False if the norm was minimised with the columns scaled.


def scale_triangle(R: Array, *, triangular: bool = True) -> ScaledTriangle:
    """Scale the columns of a copy of R, and estimate the condition number."""
    S, norms = np.array(R, np.float64, order="C"), np.empty(R.shape[1])
    normalize_columns(S, norms)
    return ScaledTriangle(S, norms, estimate_condition(S) if triangular and len(S) == len(norms) else math.inf)


def solve_seminormal(triangle: ScaledTriangle, G: Array) -> Array:
    """(RᵀR)⁻¹g for each row g."""
    Y = np.divide(G, triangle.norms, order="C")
    forward_substitute(triangle.S, Y)
    back_substitute(triangle.S, Y)
    return Y / triangle.norms


def view_as_rows(b: Array) -> Array:
    """A view with each right-hand side as a row."""
    return b.T if b.ndim == 2 else b[None]


def solve_reduced(
    reduction: Reduction, m: int, triangle: ScaledTriangle | None = None, tolerance: float = 0.0
) -> Solution:
    """The minimum-norm solution of a real problem of m rows, at any scale and rank. `tolerance` may lower the rank."""
    S, norms, cond = triangle or scale_triangle(reduction.R, triangular=not np.tril(reduction.R, -1).any())
    n, Y = len(norms), np.ascontiguousarray(view_as_rows(reduction.c), np.float64)
    max_rank = min(m, n if reduction.rank is None else reduction.rank)
    tolerance = max(tolerance, compute_rank_tolerance(m, n))
    shifts = np.frexp(compute_row_norms(Y))[1][:, None]
    Y = np.ldexp(Y, -shifts, order="C")
    with np.errstate(all="ignore"):
        if cond * tolerance < 1 and max_rank == n:
            back_substitute(S, Y)
            rank, is_minimum_norm = n, True
        else:
            Y, rank, cond, is_minimum_norm = solve_minimum_norm(S, norms, Y, tolerance, max_rank)
        fractions, exponents = np.frexp(np.where(norms > 0, norms, 1.0))
        X, is_representable = scale_by_exponents(Y / fractions, shifts - exponents)
    if reduction.permutation is not None:
        inverse_permutation = np.argsort(reduction.permutation)
        X, norms = X.take(inverse_permutation, axis=1), norms[inverse_permutation]
    return Solution(X, rank, cond, norms, is_representable, is_minimum_norm)


def scale_by_exponents(Y: Array, exponents: Array) -> tuple[Array, bool]:
    """Y · 2^exponents, and whether each row is free of overflow and of significant underflow."""
    with np.errstate(all="ignore"):
        X = np.ldexp(Y, exponents)
        if exponents.min() > -_MAX_SAFE_EXPONENT and exponents.max() < _MAX_SAFE_EXPONENT:
            return X, True
        losses = compute_row_norms(np.ldexp(X, -exponents) - Y)
        return X, bool((losses <= _MAX_UNDERFLOW_LOSS * compute_row_norms(Y)).all())


def compute_row_norms(Y: Array) -> Array:
    """The 2-norm of each row, at any scale."""
    if not Y.flags.c_contiguous:  # Avoid a copy if the unscaled sums are in range.
        squares = np.einsum("ki,ki->k", Y, Y)
        if MIN_SAFE_SQUARE < squares.min() <= squares.max() < MAX_SAFE_SQUARE:
            return np.sqrt(squares)
    norms = np.empty(len(Y))
    _fill_row_norms(np.ascontiguousarray(Y), norms)
    return norms


@kernel
def _fill_row_norms(Y: Array, norms: Array) -> None:
    for k in range(len(Y)):
        norms[k] = norm(Y[k])


def estimate_error(solution: Solution, residual_norms: Array, accuracy: str = "backward-stable") -> float:
    """The relative error to expect in the scaled solution, by Wedin's bound, for the worst right-hand side.

    Where ‖x‖ < ‖r‖ the error is relative to ‖r‖, since x = 0 would otherwise never count as accurate.
    """
    with np.errstate(all="ignore"):
        ratios = residual_norms / (compute_row_norms(solution.X * solution.column_norms) + math.ulp(0.0))
    max_ratio, cond = min(1.0, float(ratios.max())), solution.cond
    return EPS * cond * (cond if accuracy == "squares-condition" else 1 + cond * max_ratio)


def has_cancellation(solution: Solution, residual_norms: Array, rhs_norms: Array) -> bool:
    """Whether the terms of Ax are so large that the rounding error of x changes the cost."""
    with np.errstate(all="ignore"):
        errors = EPS * compute_row_norms(solution.X * solution.column_norms)
        return not (errors <= _RESIDUAL_TOLERANCE * residual_norms + _RHS_TOLERANCE * rhs_norms).all()
