"""The reference of a linear problem: its exact solution, and the digits attainable in double precision."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kit import Case, LinearProblem, Reference
from leastwise.linalg import EPS, Array
from leastwise_problems.references.exact import solve_exactly
from leastwise_problems.references.sensitivity import count_digits


def make_exact_case(
    name: str, kind: str, build: Callable[[], LinearProblem], tags: str, source: str, cond: float | None = None
) -> Case:
    """A case whose reference is computed from the matrix as built, so it is valid for any BLAS and random stream."""
    source += "; solved in 250 digits"
    return Case(name, kind, build, partial(_build_reference, build, cond), tags=tags.split(), source=source)


def _build_reference(build: Callable[[], LinearProblem], cond: float | None) -> Reference:
    reference = compute_exact_reference(build())
    return reference if cond is None else dataclasses.replace(reference, cond=cond)


def compute_exact_reference(problem: LinearProblem) -> Reference:
    """The reference of a small problem with one right-hand side, and no weights or ridge."""
    A, b = problem.A, problem.b
    if np.iscomplexobj(A) or np.iscomplexobj(b):
        x, r, _ = solve_exactly(np.block([[A.real, -A.imag], [A.imag, A.real]]), np.concatenate([b.real, b.imag]))
        return make_linear_reference(problem, x[: len(x) // 2] + 1j * x[len(x) // 2 :], r)
    x, r, gradient = solve_exactly(A, b, problem.bounds)
    return make_linear_reference(problem, x, r, free=gradient == 0)


def make_linear_reference(
    problem: LinearProblem, x: Array, r: Array, free: Array | None = None, rank: int | None = None
) -> Reference:
    """The reference for a solution x with residual r. Unknowns outside the mask `free` have an active bound."""
    singular_values = np.linalg.svd(problem.A, compute_uv=False)
    A, y = (problem.A, x) if free is None else (problem.A[:, free], x[free])
    rank = _compute_exact_rank(A) if rank is None else rank
    residual_norm, b_norm = float(np.linalg.norm(r)), float(np.linalg.norm(problem.b))
    if unique := rank == len(y):
        error = _bound_parameter_error(A, y, residual_norm, b_norm)
    elif not y.any():
        error = 1.0
    else:
        s = np.linalg.svd(A, compute_uv=False)
        kappa, scaled_x_norm = s[0] / s[rank - 1], s[0] * np.linalg.norm(y)
        if problem.bounds:  # The error that is scored is that of the residual.
            error = 1 + (scaled_x_norm + kappa * residual_norm) / (b_norm or scaled_x_norm)
        else:  # It is that of the minimum-norm solution.
            error = kappa * (2 + kappa * residual_norm / scaled_x_norm)
    min_singular = singular_values[rank - 1 if problem.bounds is None else -1]
    cond = float(singular_values[0] / min_singular) if min_singular else None
    return Reference(x, residual_norm**2 / 2, attainable=count_digits(EPS * error), unique=unique, cond=cond)


def _bound_parameter_error(A: Array, x: Array, residual_norm: float, b_norm: float) -> float:
    """Wedin's bound over ε, for the worst parameter, with the columns scaled: δx = A⁺(δb − δA x) + (AᴴA)⁻¹δAᴴr."""
    norms = np.linalg.norm(A, axis=0)
    y = np.abs(x) * norms
    if not y.any():
        return 1.0
    _, s, Vh = np.linalg.svd(A / norms, full_matrices=False)
    s = np.maximum(s, EPS**2)  # Avoid division by zero; the error is then far above 1 in any case.
    pinv_norms, gram_inverse_norms = np.linalg.norm(Vh.T / s, axis=1), np.linalg.norm(Vh.T / s**2, axis=1)
    errors = pinv_norms * (b_norm + s[0] * np.linalg.norm(y)) + gram_inverse_norms * s[0] * residual_norm
    return float(np.max(errors / np.where(y > 0, y, y.max())))


def _compute_exact_rank(A: Array) -> int:
    """The rank of the doubles as stored, by elimination modulo a prime: a double is an integer times 2ᵏ."""
    if np.iscomplexobj(A):
        return _compute_exact_rank(np.block([[A.real, -A.imag], [A.imag, A.real]])) // 2
    prime = 2**61 - 1  # As 2⁶¹ ≡ 1, a power of two needs only its exponent modulo 61.
    fractions, exponents = np.frexp(A)
    M = np.ldexp(fractions, 53).astype(np.int64).astype(object) * 2 ** (exponents % 61).astype(object) % prime
    rank = 0
    while len(pivots := np.argwhere(M)):
        i, j = pivots[0]
        M = (M * M[i, j] - np.outer(M[:, j], M[i])) % prime
        rank += 1
    return rank
