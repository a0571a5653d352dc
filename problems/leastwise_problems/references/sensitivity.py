"""The digits of a nonlinear problem's minimiser that are attainable in double precision."""

from typing import Any

import numpy as np

from leastwise.kit import NonlinearProblem, Reference
from leastwise.linalg import EPS, Array

_MAX_DIGITS = 15.0  # The decimal digits that a double always preserves.
_DIFFERENCE_STEP = 1e-6  # Relative, and near ε^⅓, the optimum for central differences.
_NOISE_STEP = 1e-12  # Relative: it changes the rounding of r, while its square, the true second difference, is below ε.


def make_reference(problem: NonlinearProblem, x: Array, cost: float, **fields: Any) -> Reference:
    """The reference for a minimiser x, with the condition and the attainable digits filled in."""
    assert problem.jac is not None
    J = problem.jac(x)
    if "attainable" not in fields and fields.get("unique", True):
        fields["attainable"] = _estimate_attainable_digits(problem, x, J)
    s = np.linalg.svd(np.vstack([J.real, J.imag]) if np.iscomplexobj(J) else J, compute_uv=False)
    return Reference(x, cost, cond=float(s[0] / s[-1]) if s[-1] else None, **fields)


def count_digits(error: float) -> float:
    """The digits, from 0 to 15, that correspond to a relative error."""
    return round(float(np.log10(1 / np.clip(error, 10**-_MAX_DIGITS, 1))), 1)


def compute_curvature(problem: NonlinearProblem, x: Array) -> Array:
    """Σ rᵢ∇²rᵢ, the part of the Hessian that JᵀJ omits, by central differences of J."""
    assert problem.jac is not None
    r, h = np.conj(problem.fun(x)), _DIFFERENCE_STEP * _compute_scales(x)
    rows = [r @ (problem.jac(x + step) - problem.jac(x - step)) for step in np.diag(h)]
    return np.real(rows) / (2 * h[:, None])


def _estimate_attainable_digits(problem: NonlinearProblem, x: Array, J: Array) -> float:
    """Wedin's bound entry by entry, so independent of the units: δx = −H⁻¹(Jᵀδr + δJᵀr), with H the full Hessian.

    δJ is ε|J|. δr is ε(|J||x| + |r|), the rounding error of its terms, or the measured noise if that is larger.
    """
    free = np.ones(len(x), bool) if problem.bounds is None else (problem.bounds[0] < x) & (x < problem.bounds[1])
    if not free.any():
        return _MAX_DIGITS
    r = np.abs(problem.fun(x))
    terms = np.maximum(np.abs(J) @ np.abs(x) + r, _estimate_noise(problem, x) / EPS)
    norms = np.linalg.norm(J[:, free], axis=0)
    J = J[:, free] / norms
    H = np.real(J.conj().T @ J)
    if problem.loss == "linear":
        H += compute_curvature(problem, x)[np.ix_(free, free)] / np.outer(norms, norms)
    inverse = np.linalg.inv(H)
    error = EPS * (np.abs(inverse @ J.conj().T) @ terms + np.abs(inverse) @ (np.abs(J).T @ r)) / norms
    return count_digits(np.max(error / _compute_scales(x)[free]))


def _estimate_noise(problem: NonlinearProblem, x: Array) -> Array:
    """The rounding error in each residual, from its second differences."""
    values = np.array([problem.fun(x * (1 + _NOISE_STEP * k)) for k in range(10)])
    return np.abs(np.diff(values, 2, axis=0)).max(axis=0) / 4


def _compute_scales(x: Array) -> Array:
    """The magnitude to which each parameter's error is relative: |x[j]|, or max |x| where x[j] is zero."""
    return np.where(x != 0, np.abs(x), np.abs(x).max() or 1.0)
