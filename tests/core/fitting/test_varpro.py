import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import formula_problem, judge
from support import assert_allclose, make_perturbation

X = np.linspace(0.0, 4.0, 30)
Y = 3 * np.exp(-0.5 * X) - 2 * np.exp(-3 * X) + 0.01 * make_perturbation(30, 3)
FAR_START_CASES = [case for name, case in lw.problems().items() if name.startswith("nist/") and "@" not in name]


def make_two_decay_problem(**settings):
    return formula_problem("a*exp(-u*x) + b*exp(-v*x)", {"x": X}, Y, {"a": 1, "u": 1, "b": -1, "v": 4}, **settings)


@pytest.mark.parametrize("case", FAR_START_CASES, ids=lambda case: case.name)
def test_varpro_nist_far_starts_converge_for_any_linear_starts(case):
    x0 = case.problem.x0.copy()
    x0[list(case.problem.linear)] = 1.0
    result = lw.solve(case.problem.replace(x0=x0), method="varpro")
    assert result.success
    assert judge(case.problem, result.x, True, case.reference).digits >= 8


def test_varpro_history_is_independent_of_linear_starts():
    problem = make_two_decay_problem()
    near, far = (lw.solve(problem.replace(x0=[a, 1, -a, 4]), method="varpro").history[1:] for a in (1.0, 1e9))
    assert_allclose([point.x for point in far], [point.x for point in near], rtol=0)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("max_nfev", [None, 1, 2, 5, 9])
def test_varpro_respects_bounds_and_max_nfev(exact, max_nfev):
    problem, calls = make_two_decay_problem(bounds=([0.5, 0, -1.5, 0], [9, 9, 0, 9])), []
    recorded = problem.replace(
        fun=lambda x: calls.append(x.copy()) or problem.fun(x), jac=problem.jac if exact else None
    )
    result = lw.solve(recorded, method="varpro", max_nfev=max_nfev)
    assert result.nfev == len(calls) <= (max_nfev or np.inf)
    assert np.all((problem.bounds[0] <= calls) & (calls <= problem.bounds[1]))
    assert_allclose(result.residual, problem.fun(result.x), rtol=0, atol=1e-12)
    assert result.success == (max_nfev is None)
    if result.success:
        assert result.x[2] == -1.5
        assert_allclose(result.x, lw.solve(problem, method="lm-marquardt").x, rtol=1e-7)


def test_varpro_callback_receives_all_parameters_and_can_stop():
    problem, calls = make_two_decay_problem(), []
    result = lw.solve(problem, method="varpro", callback=lambda intermediate_result: calls.append(intermediate_result))
    assert_allclose(
        [point.cost for point in calls], [0.5 * np.sum(problem.fun(point.x) ** 2) for point in calls], rtol=1e-9
    )
    assert_allclose(calls[-1].x, result.x, rtol=1e-7)
    assert lw.solve(problem, method="varpro", callback=lambda x: len(x) == 4).status == lw.Status.STOPPED


def test_varpro_coalescing_terms_is_not_success():
    # x·exp(-x) is the limit of two decays with ever larger coefficients, and the best fit to these data lies beyond it.
    y = (X - 0.02 * X**3) * np.exp(-X)
    assert not lw.fit("a*exp(-u*x) + b*exp(-v*x)", X, y, {"u": 0.5, "v": 2}, method="varpro").success
