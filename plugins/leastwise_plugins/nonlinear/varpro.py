"""Variable projection.

If r(α, c) = r₀(α) + Φ(α)c is linear in the parameters c, their best values for any α come from linear least squares.
What remains is to minimise ‖P(α)r₀(α)‖ over α alone, where P projects on the complement of the range of Φ. That has
fewer unknowns, needs no start for c, and avoids the curved valley in which c must follow α. Its Jacobian
is taken as P·∂r/∂α (Kaufman), which leaves out a term orthogonal to the residual, and so gives the exact gradient.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

import leastwise as lw
from leastwise import Iterate
from leastwise.kit import Backend, Evaluator, NonlinearProblem, OutOfBudget, Result, Solver, Status
from leastwise.linalg import Array

INNER_METHOD = "lm-marquardt"
_NEAR_OVERFLOW = 1e300
_MAX_CANCELLATION = 1e3  # Terms this much larger than their sum, with J singular, have merged.


class Projection:
    """The problem in α. It stores the full parameters at every point evaluated, and the best of them."""

    def __init__(self, evaluator: Evaluator, r: Array) -> None:
        problem = evaluator.problem
        self.evaluator, self.x0 = evaluator, problem.x0
        self.lower, self.upper = evaluator.bounds
        self.linear = np.isin(np.arange(len(self.x0)), problem.linear) & (self.lower < self.upper)
        self.bounds = self.lower[self.linear], self.upper[self.linear]
        self.iterates: dict[bytes, Iterate] = {}
        self.best_x, self.best_r, self.best_norm = self.x0, r, evaluator.compute_norm(r)
        self.constant_norm = math.inf
        """‖r₀‖ at the best point."""

    def residual(self, alpha: Array) -> Array:
        x = np.empty_like(self.x0)
        x[~self.linear], x[self.linear] = alpha, np.clip(0.0, *self.bounds)  # From c = 0, nothing cancels in r₀.
        r = self.evaluator.residual(x)
        basis = self.compute_basis(x, r)
        if not (np.isfinite(r).all() and np.isfinite(basis).all()):
            return np.full_like(r, np.nan)
        with np.errstate(all="ignore"):
            best = lw.lstsq(basis, basis @ x[self.linear] - r, bounds=self.bounds)
        if not np.isfinite(best.x).all():
            return np.full_like(r, np.nan)
        x[self.linear], residual_norm = best.x, self.evaluator.compute_norm(best.residual)
        self.iterates[alpha.tobytes()] = Iterate(x, best.cost, self.evaluator.nfev)
        if residual_norm < self.best_norm:
            self.best_x, self.best_r, self.best_norm = x, best.residual, residual_norm
            self.constant_norm = self.evaluator.compute_norm(r)
        return best.residual

    def compute_basis(self, x: Array, r: Array) -> Array:
        """Φ. Without a Jacobian, differences give it, and a long step is best since they have no truncation error."""
        if self.evaluator.problem.jac is not None:
            return self.evaluator.jacobian(x)[:, self.linear]
        columns = []
        for j in np.flatnonzero(self.linear):
            shifted, size = x.copy(), max(abs(self.x0[j]), abs(self.best_x[j])) or 1.0
            shifted[j] = min(x[j] + size, self.upper[j]) if x[j] < self.upper[j] else max(x[j] - size, self.lower[j])
            with np.errstate(all="ignore"):
                columns.append((self.evaluator.residual(shifted) - r) / (shifted[j] - x[j]))
        return np.column_stack(columns)

    def jacobian(self, alpha: Array) -> Array:
        x = self.get_full_iterate(alpha).x
        J = self.evaluator.jacobian(x)
        # A coefficient on its bound does not vary with α.
        free_basis = J[:, self.linear & (self.lower < x) & (x < self.upper)]
        if not (free_basis.size and np.isfinite(J).all()):
            return J[:, ~self.linear]
        return lw.lstsq(free_basis, -J[:, ~self.linear]).residual

    def is_diverging(self, result: Result) -> bool:
        """Whether the coefficients diverge, which the problem in α alone cannot show.

        Either one is about to overflow, or two terms have merged and cancel, as in a(e⁻ᵘˣ − e⁻ᵛˣ) for u → v.
        """
        c = np.abs(result.x[self.linear])
        if c.max() > _NEAR_OVERFLOW > np.abs(self.x0).max():
            return True
        assert result.factor is not None
        terms = c * np.hypot.reduce(result.factor[:, self.linear], axis=0)
        singular = result.rank != np.count_nonzero(self.lower < self.upper)
        return bool(singular and terms.max() > _MAX_CANCELLATION * self.constant_norm)

    def get_full_iterate(self, alpha: Array) -> Iterate:
        if alpha.tobytes() not in self.iterates:
            self.residual(alpha)
        return self.iterates[alpha.tobytes()]

    def minimize(self, callback: Callable[..., Any] | None, options: dict[str, Any]) -> tuple[list[Iterate], Status]:
        """The iterates of the problem in α, and its status."""
        alpha = self.x0[~self.linear]
        if not np.isfinite(self.residual(alpha)).all():
            return [], Status.NOT_FINITE
        if not len(alpha):
            return [self.get_full_iterate(alpha)], Status.CONVERGED
        jac = None if self.evaluator.problem.jac is None else self.jacobian
        reduced = NonlinearProblem(
            self.residual, alpha, jac, bounds=(self.lower[~self.linear], self.upper[~self.linear])
        )
        result = lw.solve(
            reduced,
            method=INNER_METHOD,
            restraint=1.0,
            callback=_wrap_callback(callback, lambda point: self.get_full_iterate(point.x)),
            **options,
        )
        return [self.get_full_iterate(point.x) for point in result.history], result.status


def solve(
    problem: NonlinearProblem,
    *,
    backend: Backend | str = "auto",
    max_nfev: int | None = None,
    callback: Callable[..., Any] | None = None,
) -> Result:
    """Minimise over α, and then solve the full problem for the last digits, the status and the errors."""
    evaluator, options = Evaluator(problem, max_nfev), {"backend": backend}
    lower, upper = evaluator.bounds
    if problem.loss != "linear" or not any(lower[j] < upper[j] for j in problem.linear):
        result = lw.solve(problem, method=INNER_METHOD, backend=backend, max_nfev=max_nfev, callback=callback)
        return result.replace(method="varpro")

    r, residual_norm = evaluator.first_residual()
    projection, path = Projection(evaluator, r), [Iterate(problem.x0.copy(), 0.5 * residual_norm * residual_norm, 1)]
    try:
        steps, status = projection.minimize(callback, options)
    except OutOfBudget:
        steps, status = [], Status.BUDGET_EXHAUSTED
    path += steps
    nfev = evaluator.nfev
    # Divergence is measured from the start, so a new solve from a diverged α could report a minimum.
    if status in (Status.STOPPED, Status.DIVERGED) or nfev == max_nfev:
        status = status if status in (Status.STOPPED, Status.DIVERGED) else Status.BUDGET_EXHAUSTED
        return evaluator.result(
            projection.best_x, status, np.array(projection.best_r), history=tuple(path), nit=len(steps)
        )

    def add_nfev(point: Iterate) -> Iterate:
        return point._replace(nfev=nfev + point.nfev)

    result = lw.solve(
        problem.replace(x0=projection.best_x),
        method=INNER_METHOD,
        backend=backend,
        max_nfev=None if max_nfev is None else max_nfev - nfev,
        callback=_wrap_callback(callback, add_nfev),
    )
    if result.success and projection.is_diverging(result):
        result = result.replace(status=Status.DIVERGED)
    path += map(add_nfev, result.history[1:])
    counts = {"nfev": nfev + result.nfev, "njev": evaluator.njev + result.njev, "nit": len(path) - 1}
    return result.replace(method="varpro", history=tuple(path), **counts)


def _wrap_callback(callback: Callable[..., Any] | None, translate: Callable[[Iterate], Iterate]) -> Any:
    """The user's callback, called with each iterate of an inner solve translated to the full problem."""

    def call(intermediate_result: Any) -> Any:
        assert callback is not None
        if isinstance(intermediate_result, Iterate):
            point = translate(intermediate_result)
            return callback(intermediate_result=point._replace(x=point.x.copy()))
        return callback(translate(Iterate(intermediate_result, 0.0, 0)).x.copy())

    return wraps(callback)(call) if callable(callback) else callback


SOLVER = Solver(
    "varpro",
    solve,
    takes={"bounds", "loss", "poisson", "rank-deficient", "wide", "complex", "linear-starts"},
    accuracy="iterative",
    summary="Variable projection: eliminates the parameters that enter linearly.",
    source="Golub and Pereyra (1973); Kaufman (1975)",
)
