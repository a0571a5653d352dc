"""Starts that the user did not give: for linear parameters, and for a multi-start within the bounds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.api.dispatch import solve
from leastwise.api.linear import lstsq
from leastwise.base.arrays import Array
from leastwise.base.errors import InputError
from leastwise.nonlinear.attempts import select_best_result
from leastwise.nonlinear.evaluator import Evaluator
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Result, Status

_MIN_TERM_FRACTION = 1e-3  # Of the mean count: keeps each term positive, but too small to distort the start.
_LOG_SCALE_RATIO = 100  # Above this ratio of the bounds, under 10% of uniform draws would be in the lowest decade.
_ZERO_COST_RATIO = 1e-28  # Of the cost at the start. It is a residual of 45ε, the rounding error of an exact fit.


def estimate_linear_starts(problem: NonlinearProblem, x0: Array, linear: Sequence[int]) -> Array:
    """Return x0 with the `linear` parameters at their least-squares values, given the others."""
    assert problem.jac is not None
    x, columns = x0.copy(), list(linear)
    lower, upper = (side[columns] for side in Evaluator(problem).bounds)
    x[columns] = np.clip(0.0, lower, upper)
    r, J = problem.fun(x), problem.jac(x)[:, columns]
    if not (np.isfinite(r).all() and np.isfinite(J).all()):
        return x0  # The solver will report which residual is not finite.
    b, counts = J @ x[columns] - r, problem.counts
    x[columns] = lstsq(J, b, bounds=(lower, upper)).x
    if counts is not None and (problem.fun(x) + counts).min() <= 0:
        # A Poisson mean must be positive, as it is if the terms and their coefficients are.
        with np.errstate(all="ignore"):
            min_coefficients = np.nan_to_num(_MIN_TERM_FRACTION * counts.mean() / np.abs(J).max(axis=0), posinf=0.0)
        x[columns] = lstsq(J, b, bounds=(np.clip(min_coefficients, lower, upper), upper)).x
    return x


def draw_starts(problem: NonlinearProblem, count: int, seed: Any) -> Array:
    """A Latin hypercube of starts, so that each parameter's whole range is tried.

    Between two bounds the draws are uniform, or log-uniform if the bounds have one sign and are over two decades apart.
    Otherwise they run from a tenth to ten times the start, or over ±1 about a start of zero, as far as a bound allows.
    """
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed must be a non-negative integer or a Generator, not {seed!r}") from None
    columns = []
    for start, lower, upper in zip(problem.x0, *Evaluator(problem).bounds):
        fraction = (rng.permutation(count) + rng.random(count)) / count
        bounded = math.isfinite(lower) and math.isfinite(upper)
        ends = (lower, upper) if bounded else (start / 10, start * 10) if start else (-1.0, 1.0)
        a, b = np.clip(ends, lower, upper)
        same_sign = np.sign(a) == np.sign(b) != 0
        if same_sign and (not bounded or max(abs(a), abs(b)) > _LOG_SCALE_RATIO * min(abs(a), abs(b))):
            values = np.sign(a) * abs(a) ** (1 - fraction) * abs(b) ** fraction
        else:
            values = a * (1 - fraction) + b * fraction
        columns.append(np.clip(values, lower, upper))
    return np.column_stack(columns)


def solve_multistart(problem: NonlinearProblem, starts: int, seed: Any, options: dict[str, Any]) -> Result:
    """Solve from the given start and from `starts` − 1 others. `max_nfev` is shared among them."""
    draws = draw_starts(problem, starts - 1, seed)
    results = [solve(problem, **options)]
    nfev, max_nfev = results[0].nfev, options.get("max_nfev")
    for x0 in draws:
        if results[-1].status == Status.STOPPED or nfev + 2 > (max_nfev or math.inf):
            break
        with np.errstate(all="ignore"):
            has_linear_starts = problem.linear and problem.loss in ("linear", "poisson")
            trial = problem.replace(x0=estimate_linear_starts(problem, x0, problem.linear) if has_linear_starts else x0)
            evaluator, nfev = Evaluator(trial), nfev + 1
            if not math.isfinite(evaluator.compute_norm(evaluator.residual(trial.x0))):
                continue
            results.append(solve(trial, **(options | {"max_nfev": max_nfev - nfev} if max_nfev else options)))
        nfev += results[-1].nfev
    costs, njev = np.array([result.cost for result in results]), sum(result.njev for result in results)
    zero_cost = _ZERO_COST_RATIO * results[0].history[0].cost if results[0].history else 0.0
    return select_best_result(results, zero_cost).replace(nfev=nfev, njev=njev, start_costs=costs)
