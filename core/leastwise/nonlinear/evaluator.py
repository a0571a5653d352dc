"""Every call of a user's residual and Jacobian passes through here, to be counted and checked."""

import math
import sys
from typing import Any

import numpy as np

from leastwise.base.arrays import Array, Bounds, as_doubles, require_positive_integer
from leastwise.base.errors import DataError, InputError, NonFiniteResidualError
from leastwise.base.storage import as_operator, as_sparse, get_storage, is_operator
from leastwise.linalg.transforms import embed_rows
from leastwise.linalg.vectors import norm
from leastwise.nonlinear.finite_difference.dense import FiniteDifferences
from leastwise.nonlinear.loss import LINEAR, POISSON, sum_losses
from leastwise.problem.nonlinear import LOSSES, NonlinearProblem
from leastwise.problem.result import Result, Status

_DOUBLE = np.dtype(np.float64)


class OutOfBudget(Exception):
    """`max_nfev` calls of the residual have been made, and another was asked for."""


class Evaluator:
    """A problem's residual and Jacobian as real arrays of doubles, with counts.

    Complex residuals become pairs of real ones. With `max_nfev`, a call beyond that number raises `OutOfBudget`.
    """

    def __init__(self, problem: NonlinearProblem, max_nfev: int | None = None) -> None:
        if max_nfev is not None:
            require_positive_integer("max_nfev", max_nfev)
        self.problem, self.fun, self.loss = problem, problem.fun, LOSSES.index(problem.loss)
        self.nfev = self.njev = 0
        self.max_nfev = max_nfev or sys.maxsize
        self.shape: tuple[int, ...] | None = None
        self.jacobian_shape: tuple[int, int] | None = None
        self.is_complex = False

    @property
    def bounds(self) -> Bounds:
        """The problem's bounds, infinite where it has none."""
        n = len(self.problem.x0)
        return self.problem.bounds or (np.full(n, -np.inf), np.full(n, np.inf))

    def residual(self, x: Array) -> Array:
        """r(x), as a new array."""
        return self.evaluate_without_copy(np.array(x, dtype=np.float64)).copy()

    def evaluate_without_copy(self, x: Array) -> Array:
        """r(x) with no copy made: the function may keep or change x, and may reuse what it returns."""
        if self.nfev >= self.max_nfev:
            raise OutOfBudget
        self.nfev += 1
        r = self.fun(x)
        if type(r) is np.ndarray and r.dtype is _DOUBLE and r.shape == self.shape and not self.is_complex:
            return r
        return self._convert_residual(r)

    def first_residual(self) -> tuple[Array, float]:
        """r(x0) and its norm, which must be finite."""
        r = self.evaluate_without_copy(self.problem.x0.copy()).copy()
        residual_norm, pattern, m = self.compute_norm(r), self.problem.jac_sparsity, len(r) // (1 + self.is_complex)
        if pattern is not None and pattern.shape[0] != m:
            raise InputError(f"jac_sparsity must have {m} rows, one for each residual, but has shape {pattern.shape}")
        if not math.isfinite(residual_norm):
            if not np.isfinite(r).all():
                i = int(np.argmin(np.isfinite(r)))
                raise NonFiniteResidualError(i // (1 + self.is_complex), r[i])
            cause = "the model must be positive wherever counts were seen" if self.loss == POISSON else "it overflows"
            raise DataError(f"the cost is not finite at the start: {cause}")
        return r, residual_norm

    def jacobian(self, x: Array) -> Any:
        """J(x): the problem's `jac`, or central differences."""
        if self.problem.jac is None:
            x = np.array(x, dtype=np.float64)
            return FiniteDifferences(self.evaluate_without_copy, *self.bounds).calibrate_steps(x, self.residual(x))
        self.njev += 1
        J = self.problem.jac(np.array(x, dtype=np.float64))
        if type(J) is np.ndarray and J.dtype is _DOUBLE and J.shape == self.jacobian_shape:
            return J
        expected = (self.shape[0] // (1 + self.is_complex) if self.shape else -1, len(x))
        dense = type(J) is np.ndarray or get_storage(J) == "dense"
        if not dense:
            J = (as_operator if is_operator(J) else as_sparse)("the Jacobian", J)
        else:
            J = as_doubles("the Jacobian", J, allow_complex=True)
            if J.ndim < 2 and (J.size == expected[0] * expected[1] or not self.shape):
                J = J.reshape(expected)
        if self.shape and J.shape != expected:
            raise InputError(f"jac must return shape {expected}, a row for each residual, but returned {J.shape}")
        if self.is_complex:
            return np.stack([J.real, J.imag], axis=1).reshape(-1, len(x)) if dense else embed_rows(J)
        if J.dtype.kind == "c":
            raise InputError("jac returned complex values, but the residuals are real")
        return J

    def compute_norm(self, r: Array) -> float:
        """√(2·cost): the norm of r, or its equivalent under the loss."""
        if self.loss == LINEAR:
            return norm(r)
        unit = 1.0 if self.loss == POISSON else self.problem.f_scale
        return unit * math.sqrt(sum_losses(self.loss, r, self.get_loss_scales(r)))

    def get_loss_scales(self, r: Array) -> Array:
        """What the loss compares each residual with: f_scale, or the count observed."""
        counts = self.problem.counts
        if counts is not None and counts.shape != r.shape:
            raise InputError(f"there are {len(counts)} counts, but {len(r)} residuals")
        return np.full(len(r), self.problem.f_scale) if counts is None else counts

    def result(self, x: Array, status: Status, residual: Array | None = None, **fields: Any) -> Result:
        """The result at x, with its cost and the counts. The residual is evaluated unless it is given."""
        if residual is None:
            self.max_nfev += 1
            residual = self.residual(x)
        residual_norm = self.compute_norm(residual)
        residual = residual.view(np.complex128) if self.is_complex else residual
        fields["nfev"], fields["njev"] = self.nfev, self.njev
        return Result(np.array(x, dtype=np.float64), 0.5 * residual_norm * residual_norm, residual, status, **fields)

    def _convert_residual(self, returned: Any) -> Array:
        r = as_doubles("what fun returns", returned, allow_complex=True).ravel()
        if self.shape is None:
            if not r.size:
                raise InputError("fun returned no residuals")
            self.is_complex = r.dtype.kind == "c"
            self.shape = (len(r) * (1 + self.is_complex),)
            self.jacobian_shape = None if self.is_complex else (len(r), len(self.problem.x0))
        if self.is_complex:
            r = r.astype(np.complex128, copy=False).view(np.float64)
        elif r.dtype.kind == "c":
            # Python's ** turns complex outside its real domain, where NumPy's gives NaN.
            r = np.where(r.imag == 0, r.real, np.nan)
        if r.shape != self.shape:
            raise InputError(f"fun returned {self.shape[0]} residuals at first, and then {len(r)}")
        return r
