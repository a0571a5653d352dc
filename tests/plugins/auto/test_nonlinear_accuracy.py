"""The default method on NIST's and Moré, Garbow and Hillstrom's problems."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import judge
from leastwise_problems import perturbed, rescaled


def get_collection(name):
    return [case for case in lw.problems().values() if case.name.startswith(f"{name}/")]


def solve_cases(cases, *, jacobian, method="auto"):
    """Yield each case with its result and judgement. No verdict may be a false success."""
    for case in cases:
        problem = case.problem if jacobian else case.problem.replace(jac=None, hess=None, linear=())
        result = lw.solve(problem, method=method)
        judgement = judge(case.problem, result.x, result.success, case.reference)
        assert judgement.verdict != "false-success", case.name
        yield case, result, judgement


def is_listed_minimum(case, result, judgement):
    other_costs = case.reference.other_costs
    return judgement.verdict == "solved" or any(
        result.cost == pytest.approx(cost, rel=1e-5, abs=0) for cost in other_costs
    )


def test_auto_nist_without_jacobian_reaches_six_digits():
    runs = list(solve_cases(get_collection("nist"), jacobian=False))
    digits = np.array([judgement.digits for _, _, judgement in runs])
    assert len(digits) == 54
    assert digits.min() >= 6
    assert digits.mean() >= 8.8
    assert sum(result.nfev for _, result, _ in runs) <= 12_000
    assert all(result.success for _, result, _ in runs)


def test_auto_nist_with_jacobian_reaches_eight_digits():
    digits = np.array([judgement.digits for _, _, judgement in solve_cases(get_collection("nist"), jacobian=True)])
    assert digits.min() >= 8
    assert digits.mean() >= 10.3


def test_lm_marquardt_nist_with_jacobian_solves_53_of_54():
    runs = solve_cases(get_collection("nist"), jacobian=True, method="lm-marquardt")
    assert sum(judgement.digits >= 6 for _, _, judgement in runs) >= 53


def test_auto_mgh_without_jacobian_reaches_listed_minima():
    assert sum(is_listed_minimum(*outcome) for outcome in solve_cases(get_collection("mgh"), jacobian=False)) >= 96


def test_auto_mgh_perturbed_and_rescaled_reaches_listed_minima():
    cases = [rescaled(perturbed(case, seed), seed) for case in get_collection("mgh") for seed in (100, 101, 102)]
    assert np.mean([is_listed_minimum(*outcome) for outcome in solve_cases(cases, jacobian=False)]) >= 0.94
