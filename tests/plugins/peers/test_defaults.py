"""Each peer returns the solution and the success flag of a direct call to its library."""

import numpy as np
import pytest
import scipy.linalg
from scipy import optimize

import leastwise as lw
from leastwise.testing import sample

DIRECT_CALLS = {
    "numpy-lstsq": ("linear/repeated-column", lambda p: np.linalg.lstsq(p.A, p.b)[0]),
    "scipy-gelsy": ("linear/complex", lambda p: scipy.linalg.lstsq(p.A, p.b, lapack_driver="gelsy")[0]),
    "scipy-nnls": ("nonnegative/plain", lambda p: optimize.nnls(p.A, p.b)[0]),
    "scipy-lsq-linear": ("bounded/plain", lambda p: optimize.lsq_linear(p.A, p.b, p.bounds).x),
}


@pytest.mark.parametrize("name", DIRECT_CALLS)
def test_linear_peer_at_defaults_equals_direct_call(name):
    problem, _ = sample(DIRECT_CALLS[name][0])
    np.testing.assert_array_equal(lw.solve(problem, method=name).x, DIRECT_CALLS[name][1](problem))


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
@pytest.mark.parametrize("name", ["nonlinear/plain", "nonlinear/plain@differences", "nonlinear/plateau"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_scipy_peer_at_defaults_matches_solution_success_and_message(method, name):
    problem, _ = sample(name)
    expected = optimize.least_squares(problem.fun, problem.x0, problem.jac or "2-point", method=method)

    result = lw.solve(problem, method=f"scipy-{method}")

    np.testing.assert_array_equal(result.x, expected.x)
    assert (result.success, result.message) == (expected.success, expected.message)


def test_lmfit_peer_with_bounds_and_fixed_parameter_equals_direct_call():
    lmfit = pytest.importorskip("lmfit")
    problem, _ = sample("nonlinear/plain@differences")
    parameters = lmfit.Parameters()
    parameters.add_many(("a", 0.5, False), *((name, 0.5, True, -5, 5) for name in "bcde"))
    expected = lmfit.minimize(lambda p: problem.fun(np.array(list(p.valuesdict().values()))), parameters)

    result = lw.solve(problem.replace(bounds=([0.5] + [-5] * 4, [0.5] + [5] * 4)), method="lmfit")

    np.testing.assert_array_equal(result.x, list(expected.params.valuesdict().values()))


def test_scipy_peer_at_max_nfev_returns_budget_exhausted():
    result = lw.solve(sample("nonlinear/rosenbrock")[0], method="scipy-trf", max_nfev=3)
    assert result.status == lw.Status.BUDGET_EXHAUSTED


def test_scipy_peer_wide_problem_or_equal_bounds_raises_unsupported_error():
    with pytest.raises(lw.UnsupportedError, match="as many residuals"):
        lw.solve(sample("nonlinear/3x7")[0], method="scipy-lm")
    with pytest.raises(lw.UnsupportedError, match="equal bounds"):
        lw.lstsq(np.eye(2), [1, 2], bounds=([0, 1], [3, 1]), method="scipy-lsq-linear")
