"""The accuracy table: `python -m benchmarks.accuracy`. Default settings, scored by the rule that `compare` uses."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import leastwise as lw
from leastwise.kit import Case, judge
from leastwise_problems import perturbed, rescaled

SEEDS = range(1000, 1010)
_COST_TOLERANCE = 1e-5  # The published costs of local minima have six digits.


class RunSummary(NamedTuple):
    digits: float
    call_count: int
    reached_minimum: bool
    """Whether it reached a published minimum, or a lower one."""
    is_false_success: bool


def list_cases(name: str) -> list[Case]:
    return [case for case in lw.problems().values() if case.name.startswith(f"{name}/")]


def run_case(case: Case, method: str, jacobian: bool) -> RunSummary:
    problem, reference, calls = case.problem, case.reference, []
    assert reference is not None
    minimal_problem = problem
    if isinstance(problem, lw.NonlinearProblem):
        # Only what a caller of least_squares would give: no Hessian, and no declared linear parameters.
        minimal_problem = lw.NonlinearProblem(
            lambda x: calls.append(1) or problem.fun(x), problem.x0, problem.jac if jacobian else None
        )
    try:
        result = lw.solve(minimal_problem, method=method)
    except ValueError:  # The start overflows, or a peer rejected a NaN.
        return RunSummary(0.0, len(calls), False, False)
    judgement = judge(problem, result.x, result.success, reference)
    is_other_minimum = any(abs(judgement.cost - cost) <= _COST_TOLERANCE * cost for cost in reference.other_costs)
    return RunSummary(
        judgement.digits,
        len(calls),
        judgement.verdict == "solved" or is_other_minimum,
        judgement.verdict == "false-success",
    )


def format_digits(runs: list[RunSummary], min_digits: int) -> str:
    digits = np.array([run.digits for run in runs])
    return f"{np.count_nonzero(digits >= min_digits)} of {len(runs)} to {min_digits} digits, mean {digits.mean():.1f}"


def compute_standard_error_digits(cases: Iterable[Case], jacobian: bool) -> float:
    """The minimum correct digits of any standard error."""
    max_error = 0.0
    for case in cases:
        problem, reference = case.problem, case.reference
        zeros = np.zeros(len(problem.fun(problem.x0)))
        jac = (lambda _, *p, problem=problem: problem.jac(np.array(p))) if jacobian else None
        fit = lw.fit(lambda _, *p, problem=problem: problem.fun(np.array(p)), zeros, zeros, problem.x0, jac=jac)
        # Terms may come out in another order.
        max_error = max(max_error, np.abs(np.sort(fit.stderr) / np.sort(reference.stderr) - 1).max())
    return float(-np.log10(max_error))


def format_column(linear_method: str, nonlinear_method: str) -> dict[str, str]:
    """The cells of one library's column, by row title."""
    nist, mgh = list_cases("nist"), list_cases("mgh")
    perturbed_cases = [rescaled(perturbed(case, seed), seed) for case in mgh for seed in SEEDS]
    linear_runs = [run_case(case, linear_method, False) for case in list_cases("nist-linear")]
    difference_runs, jacobian_runs, mgh_runs, perturbed_runs = (
        [run_case(case, nonlinear_method, jacobian) for case in cases]
        for cases, jacobian in ((nist, False), (nist, True), (mgh, False), (perturbed_cases, False))
    )
    runs = [*linear_runs, *difference_runs, *jacobian_runs, *mgh_runs, *perturbed_runs]
    call_count = sum(run.call_count for run in difference_runs)
    return {
        "NIST linear, mean digits": f"{np.mean([run.digits for run in linear_runs]):.1f}",
        "NIST nonlinear, no Jacobian": f"{format_digits(difference_runs, 6)}, {call_count:,} calls",
        "NIST nonlinear, exact Jacobian": format_digits(jacobian_runs, 8),
        "Moré-Garbow-Hillstrom, no Jacobian": f"{sum(run.reached_minimum for run in mgh_runs)} of {len(mgh_runs)}",
        "The same, moved and in random units": f"{np.mean([run.reached_minimum for run in perturbed_runs]):.1%}",
        "False successes in all of these": f"{sum(run.is_false_success for run in runs)} of {len(runs):,}",
    }


def main() -> None:
    leastwise_column, scipy_column = format_column("auto", "auto"), format_column("scipy-gelsy", "scipy-trf")
    print("| | leastwise | SciPy (`gelsy`, `trf`) |\n|---|---|---|")
    for title, cell in leastwise_column.items():
        print(f"| {title} | {cell} | {scipy_column[title]} |")
    certified = [case for case in list_cases("nist") if "Lanczos1" not in case.name]
    digits = [compute_standard_error_digits(certified, jacobian) for jacobian in (False, True)]
    print(f"| NIST standard errors, fewest digits | {digits[0]:.1f}; with an exact Jacobian {digits[1]:.1f} | |")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
