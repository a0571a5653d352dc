"""The default for nonlinear problems: Levenberg-Marquardt, with retries if its result is not a regular minimum.

Most problems end at the first attempt. If that one stalls, diverges or ends at a singular Jacobian, its long first
steps are the usual cause, so the next attempts restart with restrained steps. Failing that, the start may be wrong by
orders of magnitude, and its best multiple is tried. The result of lowest cost is returned.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import leastwise as lw
from leastwise.kit import (
    Evaluator,
    NonlinearProblem,
    OutOfBudget,
    Result,
    Status,
    find_descriptor,
    require_options,
    select_best_result,
)
from leastwise.linalg import Array

_MAX_SPARSE_RETRY_SIZE = 200  # A larger sparse problem is not retried: attempts are long, and J is usually singular.
_BASE_ITERATIONS, _ITERATIONS_PER_PARAMETER = 400, 10  # An attempt that needs more is usually in the wrong basin.
_TOTAL_ATTEMPTS = 8  # The default budget, in attempts: enough for every retry, and a long last one.
_STRAIGHT_STEPS = 4  # A distant start needs a few damped steps. Only a valley needs more, and gains from correction.
_SHORT_FIRST_RADIUS = 0.1  # Changes each parameter by at most a tenth, to stay in the basin of the start.
_START_EXPONENTS = (0, -1, 1, -2, 2, -3, 3)  # A wrong SI prefix is a factor of up to 1000.
_VARPRO_OPTIONS = frozenset({"backend", "callback"})

_Retry = tuple[NonlinearProblem, str, dict[str, Any]]


def solve(problem: NonlinearProblem, max_nfev: int | None = None, **options: Any) -> Result:
    """If the linear parameters had no start, variable projection comes first, since it needs none."""
    if not (problem.estimated_starts and problem.loss == "linear" and _VARPRO_OPTIONS.issuperset(options)):
        return _solve_with_retries(problem, max_nfev, options)
    first = lw.solve(problem, method="varpro", max_nfev=max_nfev, **options)
    if first.success or first.status is Status.STOPPED or first.nfev == max_nfev:
        return first
    second = _solve_with_retries(problem, max_nfev and max_nfev - first.nfev, options)
    return select_best_result([first, second]).replace(nfev=first.nfev + second.nfev, njev=first.njev + second.njev)


def list_attempts(options: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """For a compiled batch: Marquardt's method, and again with restrained steps unless the user set `max_nfev`."""
    attempts = [options] if "max_nfev" in options else [options, {**options, "restraint": 1.0}]
    return [("lm-marquardt", attempt) for attempt in attempts]


def _solve_with_retries(problem: NonlinearProblem, max_nfev: int | None, options: dict[str, Any]) -> Result:
    n = len(problem.x0)
    if options:
        require_options("auto", options, find_descriptor("lm-marquardt").options)
    budget = (_BASE_ITERATIONS + _ITERATIONS_PER_PARAMETER * n) * (1 if problem.jac else n + 1)
    limit = budget if max_nfev is None or (isinstance(max_nfev, (int, np.integer)) and max_nfev > budget) else max_nfev
    first = lw.solve(problem, method="lm-geodesic", max_nfev=limit, straight_steps=_STRAIGHT_STEPS, **options)
    if _is_final(first):
        return first

    results, evaluator = [first], Evaluator(problem, max_nfev or _TOTAL_ATTEMPTS * budget)
    evaluator.nfev = first.nfev  # It counts the calls of all attempts.
    for retry, method, settings in _list_retries(problem, results, evaluator, _VARPRO_OPTIONS.issuperset(options)):
        if (limit := min(settings.pop("max_nfev", budget), evaluator.max_nfev - evaluator.nfev)) <= 0:
            break
        results.append(lw.solve(retry, method=method, max_nfev=limit, **(settings | options)))
        evaluator.nfev += results[-1].nfev
        if results[-1].status is Status.STOPPED or _is_final(select_best_result(results)):
            break
    totals = {count: sum(getattr(result, count) for result in results) for count in ("nit", "njev")}
    stopped = {"status": Status.STOPPED} if results[-1].status is Status.STOPPED else {}
    return select_best_result(results).replace(nfev=evaluator.nfev, **totals, **stopped)


def _is_final(result: Result) -> bool:
    return result.status is Status.STOPPED or (result.success and result.is_regular)


def _list_retries(
    problem: NonlinearProblem, results: list[Result], evaluator: Evaluator, allow_varpro: bool
) -> Iterator[_Retry]:
    """Each retry depends on the `results` so far, to which the caller appends."""
    if len(problem.x0) <= _MAX_SPARSE_RETRY_SIZE or results[0].factor is not None:
        if allow_varpro and problem.linear and problem.loss == "linear" and not results[0].success:
            yield problem, "varpro", {}
        yield problem, "lm-marquardt", {"restraint": 1.0}
        yield problem, "lm-geodesic", {"restraint": 1.0, "first_radius": _SHORT_FIRST_RADIUS}
        if not select_best_result(results).success and ((start := _rescale_start(evaluator)) != problem.x0).any():
            yield problem.replace(x0=start), "lm-geodesic", {"restraint": 1.0}
    if (best := select_best_result(results)).status is Status.BUDGET_EXHAUSTED:
        yield problem.replace(x0=best.x), "lm-geodesic", {"max_nfev": evaluator.max_nfev}


def _rescale_start(evaluator: Evaluator) -> Array:
    """The multiple of x0 by a power of ten, clipped to the bounds, at which the cost is lowest."""
    x0 = evaluator.problem.x0

    def compute_norm(x: Array) -> float:
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(evaluator.compute_norm(evaluator.residual(x)), nan=np.inf))

    try:
        return min((np.clip(10.0**k * x0, *evaluator.bounds) for k in _START_EXPONENTS), key=compute_norm)
    except OutOfBudget:
        return x0
