"""Digits and verdicts, on problems whose solutions are known by construction."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leastwise import LinearProblem, NonlinearProblem, Reference
from leastwise.kit import compute_cost, compute_required_digits, judge

ROSENBROCK = NonlinearProblem(lambda x: np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), [-1.2, 1])
ROSENBROCK_REFERENCE = Reference(np.ones(2), 0.0)
# r = (x² − 1, (x − 1)/2): the cost is 0 at x = 1, and has a second minimum at the root of 8x² + 8x + 1 below −1/2.
TWO_MINIMA = NonlinearProblem(lambda x: np.array([x[0] ** 2 - 1, (x[0] - 1) / 2]), [-2.0])
SECOND_MINIMUM = [-(2 + math.sqrt(2)) / 4]


@given(st.integers(1, 13), st.integers(-150, 150))
def test_digits_any_scale_measure_worst_parameter(digits, exponent):
    expected = np.array([1.0, 3 * 10.0**exponent])
    problem = LinearProblem(np.diag(1 / expected), np.ones(2))
    x = expected * [1, 1 + 10.0**-digits]
    assert judge(problem, x, True, Reference(expected, 0.0)).digits == pytest.approx(digits, abs=0.01)


def test_digits_exact_solution_capped_at_reference_digits():
    assert judge(ROSENBROCK, [1, 1], True, Reference(np.ones(2), 0.0, digits=11)).digits == 11


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_digits_zero_parameter_relative_to_largest_term(unit):
    problem = LinearProblem(np.diag([1, unit]), [5, 0])
    assert judge(problem, [5, 5e-7 / unit], True, Reference(np.array([5.0, 0]), 0.0)).digits == pytest.approx(7)


def test_digits_symmetric_solution_is_canonicalized():
    problem = NonlinearProblem(lambda x: x**2 - 4, [1.0])
    assert judge(problem, [-2], True, Reference(np.array([2.0]), 0.0, canonical=np.abs)).digits == 16


@pytest.mark.parametrize(("attainable", "required"), [(15, 4), (5, 4), (3.5, 2.5), (0.3, 0)])
def test_required_digits_are_four_or_attainable_minus_one(attainable, required):
    assert compute_required_digits(Reference(None, 1.0, attainable=attainable)) == required


@pytest.mark.parametrize(
    ("x", "success", "verdict"),
    [
        ([1, 1], True, "solved"),
        ([1, 1], False, "solved"),
        ([1.00005, 1.00005], True, "solved"),
        ([1.001, 1.002001], True, "false-success"),
        ([-1.2, 1], True, "false-success"),
        ([-1.2, 1], False, "failed"),
    ],
)
def test_judge_success_flag_selects_only_failed_or_false_success(x, success, verdict):
    assert judge(ROSENBROCK, x, success, ROSENBROCK_REFERENCE).verdict == verdict


@pytest.mark.parametrize("x", [None, "text", [1], [[1, 1]], [1, np.nan], [np.inf, 1], [1j, 1], [1e200, 1]])
def test_judge_malformed_x_has_zero_digits(x):
    judgement = judge(ROSENBROCK, x, True, ROSENBROCK_REFERENCE)
    assert (judgement.verdict, judgement.digits) == ("false-success", 0)


def test_judge_second_minimum_is_other_minimum():
    assert judge(TWO_MINIMA, SECOND_MINIMUM, True, Reference(np.ones(1), 0.0)).verdict == "other-minimum"


@pytest.mark.parametrize("x", [None, np.array(SECOND_MINIMUM)])
def test_judge_cost_below_reference_is_solved(x):
    published = Reference(x, compute_cost(TWO_MINIMA, SECOND_MINIMUM), digits=6)
    judgement = judge(TWO_MINIMA, [1], True, published)
    assert (judgement.verdict, judgement.digits) == ("solved", 6)


def test_judge_infeasible_x_is_false_success():
    problem = LinearProblem(np.eye(2), [1, -1], bounds=(0, np.inf))
    reference = Reference(np.array([1.0, 0]), 0.5, unique=False)
    assert judge(problem, [1, -1], True, reference).verdict == "false-success"
    assert judge(problem, [1, -1e-17], True, reference).verdict == "solved"


def test_judge_basic_solution_is_other_minimum():
    problem, minimum_norm = LinearProblem(np.ones((3, 2)), [1, 2, 3]), Reference(np.ones(2), 1.0, unique=False)
    verdicts = [judge(problem, x, True, minimum_norm).verdict for x in ([1, 1], [2, 0], [2, 1])]
    assert verdicts == ["solved", "other-minimum", "false-success"]


def test_judge_zero_attainable_digits_requires_minimum():
    problem, reference = LinearProblem([[1, 1], [0, 1e-17]], [2, 1e-17]), Reference(np.ones(2), 0.0, attainable=0)
    assert judge(problem, [2, 0], True, reference).verdict == "solved"
    assert judge(problem, [0, 0], True, reference).verdict == "false-success"


def test_judge_small_residual_large_backward_error_is_false_success():
    problem, reference = LinearProblem([[1, 1], [0, 1e-10]], [2, 1e-10]), Reference(np.ones(2), 0.0, attainable=6)
    assert judge(problem, [2, 0], True, reference).verdict == "false-success"
    assert judge(problem, [1.01, 0.99], True, reference).verdict == "failed"


def test_judge_distant_x0_does_not_inflate_digits():
    problem = NonlinearProblem(lambda x: x**3 - 1, [1e7, 1e7])
    assert judge(problem, [1.5, 1.5], True, Reference(None, 0.0)).verdict == "false-success"
    assert judge(problem, [1 + 1e-9, 1], True, Reference(None, 0.0)).digits == pytest.approx(9, abs=0.2)


def test_judge_diverged_parameter_is_failed():
    problem = NonlinearProblem(lambda x: np.array([(x[0] - 1) / (1 + x[0] ** 2), 1]), [9])
    assert judge(problem, [1e12], False, Reference(np.ones(1), 0.5)).verdict == "failed"


def test_judge_no_reference_any_minimum_is_solved():
    assert [judge(TWO_MINIMA, x, True).verdict for x in (SECOND_MINIMUM, [0.5])] == ["solved", "false-success"]


def test_digits_multiple_rhs_measure_worst_column():
    problem = LinearProblem(np.eye(2), [[1, 2], [3, 4]])
    assert judge(problem, [[1, 2], [3, 4.004]], True, Reference(problem.b, 0.0)).digits == pytest.approx(3)


def test_judge_distinguishes_distant_minimum_from_divergence():
    distant = NonlinearProblem(lambda x: np.array([(x[0] - 1) * (x[0] - 1e5) / 1e5, np.tanh(x[0] - 1)]), [2.0])
    assert judge(distant, [1e5], True, Reference(np.ones(1), 0.0)).verdict == "other-minimum"
    # For large x the cost is ½(1 + 1/x)², which decreases without reaching a minimum.
    asymptotic = NonlinearProblem(lambda x: np.array([np.tanh(x[0] - 1) * (1 + 1 / x[0])]), [2.0])
    judgement = judge(asymptotic, [1e8], True, Reference(np.ones(1), 0.0))
    assert judgement.verdict == "failed"
    assert "diverges" in judgement.reason
