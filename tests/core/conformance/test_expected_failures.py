from dataclasses import replace

import pytest

import leastwise as lw
from core.conformance.faulty import FAULTS, make_linear, make_nonlinear, solve_correctly
from leastwise.testing import CheckFailure, check, parametrize_with_checks

DOUBLE_COST = FAULTS["cost"][0][0]


def list_check_names(plugin):
    return {case.values[0].check.name for case in parametrize_with_checks(plugin).args[1]}


def test_parametrize_with_checks_selects_by_capability():
    basic, capable = (
        list_check_names(make_linear(solve_correctly)),
        list_check_names(make_linear(solve_correctly, takes={"rank-deficient", "wide", "complex", "multiple"})),
    )
    assert capable - basic == {"rank-deficiency", "zero-columns", "wide", "complex", "several-sides"}
    assert basic - capable == {"refusals"}
    assert {"budget", "callback"}.isdisjoint(list_check_names(make_nonlinear(lambda problem: solve_correctly(problem))))


def test_check_expected_failure_from_argument_or_descriptor_is_accepted():
    [by_call] = check(DOUBLE_COST, {"cost": "Omits the factor 1/2."}, only="cost")
    [by_descriptor] = check(replace(DOUBLE_COST, known_failures={"cost": "Omits the factor 1/2."}), only="cost")
    assert by_call == by_descriptor
    assert by_call.failure
    assert by_call.excuse == "Omits the factor 1/2."


def test_check_expected_failure_that_passes_raises():
    with pytest.raises(CheckFailure, match="remove it from"):
        check(make_nonlinear(solve_correctly), {"cost": "Omits the factor 1/2."}, only="cost")


def test_parametrize_with_checks_expected_failure_is_strict_xfail():
    cases = parametrize_with_checks(DOUBLE_COST, {"cost": "Omits the factor 1/2."}).args[1]
    [marked] = [case for case in cases if case.marks]
    assert marked.marks[0].kwargs == {"reason": "Omits the factor 1/2.", "raises": CheckFailure, "strict": True}
    with pytest.raises(CheckFailure, match="expected: a cost of"):
        marked.values[0]()


@pytest.mark.parametrize(
    ("expected_failures", "message"),
    [
        ({"cost": " "}, "must give a reason"),
        ({"cost": None}, "must give a reason"),
        (["cost"], "must map"),
        ({"costs": "Why."}, "Did you mean 'cost'"),
        ({"reduction": "Why."}, "does not apply"),
    ],
)
def test_check_invalid_expected_failures_raises(expected_failures, message):
    with pytest.raises(lw.InputError, match=message):
        check(DOUBLE_COST, expected_failures)


@pytest.mark.parametrize("plugin", [None, 3, [], solve_correctly, [solve_correctly]])
def test_check_non_plugin_argument_raises(plugin):
    with pytest.raises(lw.InputTypeError, match="must be a name"):
        check(plugin)
