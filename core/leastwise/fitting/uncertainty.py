"""The parameters' uncertainties, from the Jacobian at the solution."""

import math
from functools import cached_property

import numpy as np

from leastwise.base.arrays import Array
from leastwise.linalg.covariance import compute_jacobian_tolerance, compute_standard_errors

_NULL_TOLERANCE = 1e-6  # Relative error allowed in a null vector, which may come from finite differences.


class Uncertainty:
    """The covariance s²(RᵀR)⁻¹, restricted to the parameters that the data determine.

    Args:
        R: The triangular factor of the Jacobian.
        jacobian_error: The relative error of its columns.
        m: The number of real residuals.
        fixed: Indices of the parameters that were not fitted.
        residual_norm: √(2·cost), from which s is estimated; None if the errors of the data are known, so that s is 1.
    """

    def __init__(self, R: Array, jacobian_error: float, m: int, fixed: tuple[int, ...], residual_norm: float | None):
        self.R, self.fixed = R, fixed
        self.tolerance = compute_jacobian_tolerance(m, len(R), jacobian_error)
        W, self.unit_errors = np.empty(R.shape, order="F"), np.empty(len(R))
        self.rank = compute_standard_errors(R.copy("F"), m, float(jacobian_error), W, self.unit_errors)
        self.covariance_root, self.null_space, self.dof = W[:, : self.rank], W[:, self.rank :], m - self.rank
        self.scale = 1.0 if residual_norm is None else residual_norm / math.sqrt(self.dof) if self.dof > 0 else math.inf

    @property
    def stderr(self) -> Array:
        errors = [self.scale * error if error < math.inf else error for error in self.unit_errors.tolist()]
        for j in self.fixed:
            errors[j] = 0.0
        return np.array(errors)

    @cached_property
    def free(self) -> Array:
        return np.array([j not in self.fixed for j in range(len(self.R))])

    @cached_property
    def separable(self) -> Array:
        """Which parameters' columns of the Jacobian are independent of the others."""
        return np.isfinite(self.unit_errors)

    @cached_property
    def determined(self) -> Array:
        return self.separable & (self.scale < math.inf)

    @property
    def correlation(self) -> Array:
        rows = np.full(self.covariance_root.shape, np.nan)
        rows[self.separable] = self.covariance_root[self.separable] / self.unit_errors[self.separable, None]
        correlation = np.where(np.outer(self.separable, self.separable), np.clip(rows @ rows.T, -1.0, 1.0), np.nan)
        np.fill_diagonal(correlation, np.where(self.separable, 1.0, np.nan))
        return correlation

    @property
    def covariance(self) -> Array:
        stderr = self.stderr
        with np.errstate(all="ignore"):
            covariance = np.outer(stderr, stderr) * self.correlation
        fill_values = np.where(np.outer(self.free, self.free), np.inf, 0.0)
        return np.where(np.outer(self.determined, self.determined), covariance, fill_values)

    def propagate_errors(self, J: Array) -> Array:
        """The standard error of each quantity whose gradient is a row of J."""
        with np.errstate(all="ignore"):
            errors = np.hypot.reduce(J @ self.covariance_root, axis=1, initial=0.0)
            null_component = np.abs(J @ self.null_space).max(axis=1, initial=0.0)
            # A quantity is determined only if its gradient is orthogonal to the null space, to within `noise`.
            term_size = (np.abs(J) @ np.abs(self.null_space)).max(axis=1, initial=0.0)
            noise = self.tolerance * errors + _NULL_TOLERANCE * term_size
            return np.where((null_component > noise) | (self.scale == math.inf), np.inf, self.scale * errors)

    def explain_undetermined(self, names: tuple[str, ...]) -> dict[str, str]:
        """Why each free parameter with an infinite error has one."""
        reasons = {}
        magnitudes = np.abs(self.null_space)
        in_null_vector = magnitudes > _NULL_TOLERANCE * magnitudes.max(axis=1, keepdims=True, initial=0.0)
        for j in np.flatnonzero(self.free & ~self.determined):
            is_coupled = (in_null_vector & in_null_vector[j]).any(axis=1) & ~self.separable
            dependent = [names[k] for k in np.flatnonzero(is_coupled) if k != j]
            if not np.isfinite(self.R).all():
                reasons[names[j]] = "the derivatives are not finite here"
            elif self.separable[j]:
                reasons[names[j]] = "no degree of freedom is left to estimate the noise"
            elif not self.R[:, j].any():
                reasons[names[j]] = "it has no effect on the model here"
            else:
                shown = ", ".join(dependent[:5]) + ", ..." * (len(dependent) > 5)
                reasons[names[j]] = f"the data cannot separate it from {shown or 'the others'}"
        return reasons
