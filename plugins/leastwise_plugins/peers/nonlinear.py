"""`scipy.optimize.least_squares` by each of its three methods, and `lmfit.minimize`."""

from typing import Any

import numpy as np

from leastwise.kit import Evaluator, NonlinearProblem, Result, Solver, Status, UnsupportedError
from leastwise.linalg import Array
from leastwise_plugins.peers.conversion import convert_bounds, convert_status


def solve_by_trf(problem: NonlinearProblem, *, max_nfev: int | None = None) -> Result:
    """A reflective trust region."""
    return _run_least_squares("trf", problem, max_nfev)


def solve_by_dogbox(problem: NonlinearProblem, *, max_nfev: int | None = None) -> Result:
    """A dogleg in a rectangular trust region."""
    return _run_least_squares("dogbox", problem, max_nfev)


def solve_by_lm(problem: NonlinearProblem, *, max_nfev: int | None = None) -> Result:
    """MINPACK's Levenberg-Marquardt."""
    return _run_least_squares("lm", problem, max_nfev)


def _run_least_squares(method: str, problem: NonlinearProblem, max_nfev: int | None) -> Result:
    """SciPy takes its own finite differences where the problem has no Jacobian."""
    from scipy.optimize import least_squares

    evaluator = Evaluator(problem)
    result = least_squares(
        (lambda x: _require_tall(evaluator.residual(x), len(x))) if method == "lm" else evaluator.residual,
        problem.x0,
        evaluator.jacobian if problem.jac else "2-point",
        convert_bounds(problem.bounds),
        method,
        loss=problem.loss,
        f_scale=problem.f_scale,
        jac_sparsity=problem.jac_sparsity,
        max_nfev=max_nfev,
    )
    return evaluator.result(result.x, convert_status(result.status), result.fun, message=result.message)


def solve_by_lmfit(problem: NonlinearProblem, *, max_nfev: int | None = None) -> Result:
    """lmfit's default method: MINPACK, with bounds enforced by a change of variables."""
    import lmfit

    evaluator, parameters = Evaluator(problem), lmfit.Parameters()
    for j, (start, lower, upper) in enumerate(zip(problem.x0, *evaluator.bounds)):
        parameters.add(f"p{j}", start, **({"min": lower, "max": upper} if lower < upper else {"vary": False}))
    free = np.flatnonzero(np.less(*evaluator.bounds))
    result = lmfit.minimize(
        lambda trial: _require_tall(evaluator.residual(_get_values(trial)), len(free)),
        parameters,
        max_nfev=max_nfev,
        Dfun=(lambda trial: evaluator.jacobian(_get_values(trial))[:, free]) if problem.jac else None,
    )
    status = Status.CONVERGED if result.success else Status.BUDGET_EXHAUSTED if result.aborted else Status.STALLED
    return evaluator.result(_get_values(result.params), status, message=result.message)


def _get_values(parameters: Any) -> Array:
    return np.array([parameter.value for parameter in parameters.values()])


def _require_tall(residual: Array, n: int) -> Array:
    """Return `residual` if it meets MINPACK's condition m ≥ n."""
    if len(residual) < n:
        sizes = f"there are {len(residual)} residuals and {n} parameters"
        raise UnsupportedError(f"MINPACK needs at least as many residuals as parameters; {sizes}. Use method='auto'.")
    return residual


def _make_scipy_solver(method: str, solve: Any, source: str, **fields: Any) -> Solver:
    summary = f"scipy.optimize.least_squares with {method}, at its defaults."
    return Solver(f"scipy-{method}", solve, accuracy="iterative", summary=summary, source=f"SciPy; {source}", **fields)


_TRUST_REGION_FIELDS = {
    "takes": {"bounds", "loss", "rank-deficient", "wide", "sparse"},
    "known_failures": {
        "budget": "Its max_nfev does not count the calls for finite differences.",
        "no-false-success": "It reports convergence at any small gradient or small step.",
        "extreme-scales": "Its tolerances and difference steps are absolute.",
    },
}
SCIPY_TRF = _make_scipy_solver("trf", solve_by_trf, "Branch, Coleman and Li (1999)", **_TRUST_REGION_FIELDS)
SCIPY_DOGBOX = _make_scipy_solver("dogbox", solve_by_dogbox, "Voglis and Lagaris (2004)", **_TRUST_REGION_FIELDS)
SCIPY_LM = _make_scipy_solver(
    "lm",
    solve_by_lm,
    "Moré (1978)",
    takes={"rank-deficient"},
    known_failures={
        "budget": "It makes more calls than max_nfev.",
        "no-false-success": "It reports convergence at any small step, on a plateau or far from the origin.",
    },
)
LMFIT = Solver(
    "lmfit",
    solve_by_lmfit,
    takes={"bounds", "rank-deficient"},
    accuracy="iterative",
    summary="lmfit.minimize, at its defaults.",
    source="lmfit; Moré (1978)",
    requires={"lmfit": "pip install lmfit"},
    known_failures={
        "optimality": "From a start on its bounds, it reports success away from the minimum.",
        "budget": "It makes more calls than max_nfev.",
        "no-false-success": "From a poor start it evaluates to NaN, and raises.",
        "nan-at-trial": "By default it raises at a residual that is not finite.",
    },
)
