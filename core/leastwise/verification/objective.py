"""The cost of a problem and its linear model at a point, recomputed from the problem's definition."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from leastwise.base.arrays import EPS, Array
from leastwise.problem.descriptors import Problem
from leastwise.problem.linear import LinearProblem
from leastwise.problem.nonlinear import NonlinearProblem

_MAX_DENSE_ENTRIES = 4_000_000  # A sparse matrix of up to 32 MB is made dense, as the SVD is more reliable than LSMR.
_ORIGIN_RATIO = 1e-3  # An x that has shrunk to this fraction of x0 may be converging to a root at the origin.
_DIFFERENCE_STEPS = np.logspace(-2, -10, 5)  # Relative steps that bracket ε^⅓, the optimum for central differences.
_MIN_DIFFERENCE = 1e3 * EPS  # A smaller relative change in the residual has fewer than three correct digits.

# ρ(z) and ρ'(z), for z = (r / f_scale)².
_LOSSES: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "soft_l1": lambda z: (2 * z / (np.sqrt(1 + z) + 1), 1 / np.sqrt(1 + z)),
    "huber": lambda z: (np.where(z <= 1, z, 2 * np.sqrt(z) - 1), 1 / np.sqrt(np.maximum(z, 1))),
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z)),
    "arctan": lambda z: (np.arctan(z), 1 / (1 + z * z)),
}


def compute_norm(v: Any) -> float:
    """‖v‖₂, without overflow or underflow."""
    magnitudes = np.abs(v)
    largest = float(magnitudes.max(initial=0.0))
    return largest * float(np.linalg.norm(magnitudes / largest)) if 0 < largest < np.inf else largest


def compute_cost(problem: Problem, x: Any, residual: Any = None) -> float:
    """The cost at x, with the problem's weights, ridge or loss, summed over right-hand sides; infinite if undefined.

    For a nonlinear problem, pass `problem.fun(x)` as `residual` to avoid evaluating it again.
    """
    if residual is None or not isinstance(problem, NonlinearProblem):
        with np.errstate(all="ignore"):
            return sum(0.5 * point.residual_norm * point.residual_norm for point in make_points(problem, x))
    if problem.loss == "linear" and type(residual) is np.ndarray and residual.dtype == np.float64:
        cost = 0.5 * float(np.vdot(residual, residual))  # A fast path: the reports call this at every evaluation.
        return cost if cost < math.inf else math.inf
    with np.errstate(all="ignore"):
        residual_norm = _apply_loss(problem, _split_complex(np.ravel(residual)))[0]
    return 0.5 * residual_norm * residual_norm


def get_solution_shape(problem: Problem) -> tuple[int, ...]:
    """(n,), or (n, k) for k right-hand sides."""
    return problem.x0.shape if isinstance(problem, NonlinearProblem) else (problem.A.shape[1], *problem.b.shape[1:])


def make_points(problem: Problem, x: Any) -> list["Point"]:
    """One point for each right-hand side."""
    x = np.array(x, complex if np.iscomplexobj(x) else float)
    if isinstance(problem, NonlinearProblem):
        return [NonlinearPoint(problem, x)]
    A, b = _as_matrix(problem.A), np.asarray(problem.b)
    B, X = (b[:, None], x[:, None]) if b.ndim == 1 else (b, x)
    if problem.weights is not None:
        row_scales = np.sqrt(np.broadcast_to(problem.weights, len(b)))
        A, B = _scale_rows(A, row_scales), row_scales[:, None] * B
    if problem.ridge:
        A, B = _append_identity(A, np.sqrt(problem.ridge)), np.vstack([B, np.zeros_like(X)])
    return [LinearPoint(problem, A, B[:, k], X[:, k]) for k in range(B.shape[1])]


class Point:
    """A problem at x, as the weighted linear model ‖Jp + r‖, which has the same gradient as the cost."""

    J: Any  # Dense, unless it is large and sparse.
    r: Array
    residual_norm: float  # √(2·cost). Unlike the cost, it is in range whenever the residuals are.

    def __init__(self, problem: Problem, x: Array) -> None:
        self.x, self.bounded = x, problem.bounds is not None
        self.lower, self.upper = problem.bounds or (np.full(len(x), -np.inf), np.full(len(x), np.inf))

    def compute_residual_norm(self, x: Array) -> float:
        """√(2·cost) at another x; infinite if undefined."""
        raise NotImplementedError

    def clip(self, x: Array) -> Array:
        return np.clip(x, self.lower, self.upper) if self.bounded else x

    @cached_property
    def D(self) -> Array:
        """The column norms of J, with 0 for a dense column whose norm is not finite."""
        if not isinstance(self.J, np.ndarray):
            return np.sqrt(np.asarray(abs(self.J).power(2).sum(axis=0))).ravel()
        largest = np.abs(self.J).max(axis=0, initial=0.0)
        return np.nan_to_num(largest * np.linalg.norm(self.J / np.where(largest > 0, largest, 1), axis=0), posinf=0)

    @cached_property
    def scaled_J(self) -> Any:
        """J D⁻¹."""
        if isinstance(self.J, np.ndarray):
            return np.divide(self.J, self.D, out=np.zeros_like(self.J), where=self.D > 0)
        return self.J.multiply(1 / np.where(self.D > 0, self.D, 1)).tocsc()

    @cached_property
    def gradient(self) -> Array:
        """D⁻¹Jᴴr, which has the units of the residuals."""
        return self.scaled_J.conj().T @ self.r

    @cached_property
    def x_scale(self) -> Array:
        """The magnitude to which a change in each parameter is relative."""
        return np.abs(self.x)

    @cached_property
    def scaled_x_norm(self) -> float:
        """‖Dx‖: a relative change of δ in x changes the residuals by about δ times this."""
        return compute_norm(self.D * self.x_scale)


class LinearPoint(Point):
    """One right-hand side of a linear problem, with the weights and the ridge applied to A and b."""

    def __init__(self, problem: LinearProblem, A: Any, b: Array, x: Array) -> None:
        super().__init__(problem, x)
        self.J, self.b, self.r = A, b, A @ x - b
        self.residual_norm = _replace_nan_by_inf(compute_norm(self.r))

    def compute_residual_norm(self, x: Array) -> float:
        return _replace_nan_by_inf(compute_norm(self.J @ x - self.b))


class NonlinearPoint(Point):
    """A nonlinear problem, with each residual weighted by the derivative of its loss."""

    def __init__(self, problem: NonlinearProblem, x: Array) -> None:
        super().__init__(problem, x)
        self.problem, self.residual = problem, _evaluate_residual(problem, x)
        self.residual_norm, self.row_scales = _apply_loss(problem, self.residual)
        self.r = self.row_scales * self.residual

    def compute_residual_norm(self, x: Array) -> float:
        try:
            return _apply_loss(self.problem, _evaluate_residual(self.problem, x))[0]
        except (ArithmeticError, ValueError):  # A trial point may be outside the domain of `fun`.
            return np.inf

    @cached_property
    def J(self) -> Any:
        if self.problem.jac is not None:
            J = _as_matrix(self.problem.jac(self.x.copy()))
            if isinstance(J, np.ndarray):
                J = _split_complex(J.reshape(-1, len(self.x))).copy()
                for j in np.flatnonzero(~np.isfinite(J).all(axis=0)).tolist():
                    J[:, j] = self._estimate_column(j)
        elif self.problem.jac_sparsity is None:
            J = np.column_stack([self._estimate_column(j) for j in range(len(self.x))])
        else:
            from scipy import sparse

            rows: list[Any] = [sparse.csr_array(self._estimate_column(j)[None]) for j in range(len(self.x))]
            J = _as_matrix(sparse.vstack(rows).T)
        return _scale_rows(J, self.row_scales)

    @cached_property
    def x_scale(self) -> Array:
        """|x|, or |x0| near a root at the origin, where no relative error is defined."""
        x, x0 = np.abs(self.x), np.abs(self.problem.x0)
        near_origin = x0.any() and (x <= _ORIGIN_RATIO * x0)[x0 > 0].all()
        return np.maximum(x, x0) if near_origin and self.compute_residual_norm(self.clip(0 * x)) == 0 else x

    def _estimate_column(self, j: int) -> Array:
        """Central differences within the bounds, at the step that agrees best with the next larger one."""
        columns = []
        for scale in (abs(self.x[j]), abs(self.problem.x0[j]), 1.0):
            for h in scale * _DIFFERENCE_STEPS:
                right, left = self.x.copy(), self.x.copy()
                right[j], left[j] = min(right[j] + h, self.upper[j]), max(left[j] - h, self.lower[j])
                change = _evaluate_residual(self.problem, right) - _evaluate_residual(self.problem, left)
                if _MIN_DIFFERENCE * compute_norm(self.residual) < compute_norm(change) < np.inf:
                    columns.append(change / (right[j] - left[j]))
            if len(columns) > 1:
                errors = [compute_norm(coarse - fine) / compute_norm(coarse) for coarse, fine in pairwise(columns)]
                return columns[int(np.argmin(errors)) + 1]
        return columns[0] if columns else np.zeros(len(self.residual))


def _evaluate_residual(problem: NonlinearProblem, x: Array) -> Array:
    return _split_complex(np.ravel(problem.fun(x.copy())))


def _apply_loss(problem: NonlinearProblem, r: Array) -> tuple[float, Array]:
    """√(2·cost), and the square roots of the weights w for which the gradient is Jᵀ(w r)."""
    if problem.loss == "linear":
        return _replace_nan_by_inf(compute_norm(r)), np.ones(len(r))
    if problem.counts is not None:  # The Poisson deviance.
        y, model = problem.counts, r + problem.counts
        deviance = 2 * np.sum(r - y * np.log1p(r / np.where(y > 0, y, np.inf))) if (model >= 0).all() else np.inf
        return _replace_nan_by_inf(np.sqrt(abs(deviance))), 1 / np.sqrt(np.where(model > 0, model, np.inf))
    rho, weights = _LOSSES[problem.loss]((r / problem.f_scale) ** 2)
    return _replace_nan_by_inf(problem.f_scale * np.sqrt(rho.sum())), np.sqrt(weights)


def _replace_nan_by_inf(value: float) -> float:
    return float(value) if math.isfinite(value) else np.inf


def _split_complex(values: Array) -> Array:
    return np.concatenate([values.real, values.imag]) if np.iscomplexobj(values) else values.astype(float, copy=False)


def _as_matrix(A: Any) -> Any:
    """A dense array, unless A is sparse and large."""
    if hasattr(A, "tocsc"):
        return A.toarray() if A.shape[0] * A.shape[1] <= _MAX_DENSE_ENTRIES else A.tocsc()
    return np.asarray(A @ np.eye(A.shape[1]) if hasattr(A, "matvec") else A)


def _scale_rows(A: Any, factors: Array) -> Any:
    return factors[:, None] * A if isinstance(A, np.ndarray) else A.multiply(factors[:, None]).tocsc()


def _append_identity(A: Any, factor: float) -> Any:
    if isinstance(A, np.ndarray):
        return np.vstack([A, factor * np.eye(A.shape[1])])
    from scipy import sparse

    return sparse.vstack([A, factor * sparse.eye(A.shape[1])]).tocsc()
