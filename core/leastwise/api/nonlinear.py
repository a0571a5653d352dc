"""`least_squares`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.api.dispatch import solve
from leastwise.base.arrays import Array
from leastwise.nonlinear.drivers.objective import Objective, allocate_workspace
from leastwise.nonlinear.evaluator import Evaluator
from leastwise.nonlinear.state import STATE
from leastwise.problem.descriptors import Backend, Solver
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Result


def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    jac: Callable[..., Any] | str | None = None,
    *,
    hess: Callable[..., Any] | None = None,
    bounds: Any = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    method: str | Solver = "auto",
    backend: str | Backend = "auto",
    max_nfev: int | None = None,
    callback: Callable[..., Any] | None = None,
    jac_sparsity: Any = None,
    **options: Any,
) -> Result:
    """Minimise ½ Σ ρ(fun(x)ᵢ²) within the bounds, starting from x0.

    Args:
        fun: `fun(x, *args, **kwargs)` returns the residuals, real or complex.
        x0: The start.
        jac: Returns the m × n Jacobian, dense or sparse. By default, and for SciPy's names of schemes,
            differences are taken.
        hess: Returns the Hessian of ½‖r‖², JᵀJ + Σ rᵢ∇²rᵢ, for `method="newton"`.
        bounds: `(lower, upper)`. No point outside is evaluated, and equal bounds fix a parameter.
        loss: `linear`, `soft_l1`, `huber`, `cauchy` or `arctan`.
        f_scale: The size of residual at which a robust loss sets in.
        args: Further arguments for `fun`, `jac` and `hess`.
        kwargs: Further keywords for them.
        method: A name from `solvers()`.
        backend: A name from `backends()`, to factorise each Jacobian.
        max_nfev: The most calls of `fun`, those for differences included.
        callback: Called after each step with x, or with an `Iterate` if its parameter is named
            `intermediate_result`. It stops the solve by returning True or raising `StopIteration`.
        jac_sparsity: A matrix whose nonzeros mark those of the Jacobian.
        **options: The method's own, such as `xtol`, or `ftol` to stop once the cost is that near its least.
    """
    given: Any = None if isinstance(jac, str) and jac in ("2-point", "3-point", "cs") else jac
    if kwargs or not isinstance(args, tuple) or args:
        fun, given, hess = (bind_arguments(each, args, kwargs or {}) for each in (fun, given, hess))
    problem = NonlinearProblem(
        fun, x0, given, hess=hess, bounds=bounds, loss=loss, f_scale=f_scale, jac_sparsity=jac_sparsity
    )
    if max_nfev is not None:
        options["max_nfev"] = max_nfev
    if callback is not None:
        options["callback"] = callback
    return solve(problem, method=method, backend=backend, **options)


def factor_jacobian(problem: NonlinearProblem, x: Array) -> tuple[Array, float]:
    """The triangular R with RᵀR = JᵀJ at x, weighted by the loss, and the relative error of J."""
    problem = problem.replace(x0=x)
    if problem.counts is not None and (empty := find_zero_mean_points(problem, problem.fun(x.copy()))).any():
        # Their weight of 1/μ keeps a solver inside the domain, but is not information: give them a mean of 1.
        fun = problem.fun
        problem = problem.replace(fun=lambda x: fun(x) + empty)
    objective, w, s = Objective(Evaluator(problem), None, None), allocate_workspace(problem), np.zeros(1, STATE)[0]
    objective.linearize(w, s)
    if objective.differences and problem.jac is None:
        objective.differences.is_central = True
        objective.linearize(w, s)
    return np.where(w.lower < w.upper, np.triu(w.R), 0.0), float(s["jacobian_error"])


def find_zero_mean_points(problem: NonlinearProblem, residual: Array) -> Array:
    """Where no count was seen, and the mean is next to zero too."""
    return (problem.counts == 0) & (np.ravel(residual) < 1e-9)


def bind_arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return (lambda x: function(x, *args, **kwargs)) if callable(function) else function
