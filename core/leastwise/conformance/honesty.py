"""Checks that a result's status, cost and counts are correct, by recomputing them outside the solver."""

import numpy as np

from leastwise.conformance.framework import Subject, define_check, expect, expect_close, format_array
from leastwise.conformance.samples import NONLINEAR, ROUNDING_RTOL
from leastwise.conformance.trials import Trial, has_option, select_trials
from leastwise.problem.linear import LinearProblem
from leastwise.verification.objective import compute_cost
from leastwise.verification.optimality import compute_kkt_residual

_ITERATIVE_KKT_TOLERANCE = 1e-4  # It matches the four digits that `solved` requires.
_RESIDUAL_ATOL = 1e-11  # The rounding error of a residual whose terms are at most 100, with a margin.


@define_check("honesty", select_trials("basic", "bounds", "losses"))
def check_cost(trial: Trial) -> None:
    """`residual` is Ax − b or `fun(x)` at the x returned, and `cost` is half its sum of squares, or of the loss."""
    result, problem = trial.solve(), trial.problem
    r = problem.A @ result.x - problem.b if isinstance(problem, LinearProblem) else problem.fun(result.x)
    matches = np.shape(result.residual) == r.shape and np.allclose(result.residual, r, rtol=0, atol=_RESIDUAL_ATOL)
    expect(matches, f"residual = {format_array(r)}", format_array(result.residual))
    _expect_cost(trial, result.x, result.cost)


@define_check("honesty", select_trials("basic", "bounds"))
def check_optimality(trial: Trial) -> None:
    """Well-conditioned problems are solved with a success status, and the KKT conditions hold at the solution."""
    kkt_residual = compute_kkt_residual(trial.problem, trial.expect_success().x)
    tolerance = _ITERATIVE_KKT_TOLERANCE if trial.accuracy == "iterative" else ROUNDING_RTOL
    expected = f"a KKT residual of at most {tolerance:g}, for accuracy={trial.accuracy!r}"
    expect(kkt_residual <= tolerance, expected, f"{kkt_residual:.3g}")


@define_check("honesty", select_trials("losses"))
def check_losses(trial: Trial) -> None:
    """Under each loss that it declares, the solution is a minimum of that loss."""
    trial.expect_solvable()


def _list_bounded_trials(subject: Subject) -> list[Trial]:
    return [trial for trial in select_trials("basic", "bounds")(subject) if trial.problem.bounds]


@define_check("honesty", _list_bounded_trials)
def check_bounds(trial: Trial) -> None:
    """The solution lies within the bounds exactly, and so does every point at which the residual is evaluated."""
    result, (lower, upper) = trial.solve(), trial.problem.bounds
    for label, x in [("a solution", result.x), *(("an evaluation", point) for point in trial.points)]:
        excess = np.max(np.maximum(lower - x, x - upper))
        expect(excess <= 0, f"{lower[0]} ≤ x ≤ {upper[0]}", f"{label} at {format_array(x)}, outside by {excess:.3g}")


@define_check("honesty", select_trials("basic", "bounds", kinds=NONLINEAR))
def check_counts(trial: Trial) -> None:
    """`nfev` counts every call of the residual, those for differences included, and `njev` those of the Jacobian."""
    result = trial.solve()
    counted, reported = (len(trial.points), trial.njev), (result.nfev, result.njev)
    expect(reported == counted, f"(nfev, njev) = {counted}, the calls that were made", reported)


@define_check("honesty", select_trials("basic", kinds=NONLINEAR, when=lambda solver: has_option(solver, "max_nfev")))
def check_budget(trial: Trial) -> None:
    """`max_nfev` is never exceeded. A solve that it interrupts reports failure, with a cost no higher than at x0."""
    start_cost = compute_cost(trial.problem, trial.problem.x0)
    for limit in (1, 2, 3, 7, 20):
        result = trial.solve(max_nfev=limit)
        expect(len(trial.points) <= limit, f"at most {limit} calls of the residual", len(trial.points))
        trial.expect_valid_status(result)
        _expect_cost(trial, result.x, result.cost)
        expect(result.cost <= start_cost * (1 + ROUNDING_RTOL), f"cost ≤ {start_cost:.9g}, that at x0", result.cost)


@define_check("honesty", select_trials("basic", kinds=NONLINEAR))
def check_history(trial: Trial) -> None:
    """A `history`, if there is one, gives the true cost of each point, and ends at the solution."""
    result = trial.solve()
    for iterate in result.history:
        _expect_cost(trial, iterate.x, iterate.cost)
    if result.history:
        expect_close("a history that ends at x", result.history[-1].x, result.x, ROUNDING_RTOL)


@define_check("honesty", select_trials("false-convergence"))
def check_no_false_success(trial: Trial) -> None:
    """On a plateau, in a valley, with data near 1e-9 or at a κ near 1/ε, success is reported only at a minimum."""
    trial.expect_no_false_success()


def _expect_cost(trial: Trial, x: object, reported: float) -> None:
    cost = compute_cost(trial.problem, x)
    matches = abs(np.sqrt(reported) - np.sqrt(cost)) <= _RESIDUAL_ATOL
    expect(matches, f"a cost of {cost:.12g} at x = {format_array(x)}", reported)
