"""Each failure mode has its own status, and none is reported as a success."""

import numpy as np
import pytest

import leastwise as lw
from leastwise import Status
from leastwise.kit import is_minimum
from support import assert_allclose, make_perturbation

T = np.linspace(1.0, 8.0, 15)
METHODS = ["auto", "lm-marquardt", "lm-levenberg", "lm-geodesic", "dogleg", "gauss-newton", "newton", "bfgs"]


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


@pytest.mark.parametrize("method", METHODS)
def test_status_constant_residual_is_plateau(method):
    assert lw.least_squares(lambda x: [1.0, 2.0], [3.0], method=method).status is Status.PLATEAU


@pytest.mark.parametrize("has_jacobian", [False, True])
@pytest.mark.parametrize("center", [-30.0, -8.0, 1e4])
def test_status_peak_far_from_data_is_solved_or_plateau(center, has_jacobian):
    t = np.linspace(0.0, 20.0, 81)

    def peak(c):
        return np.exp(-0.5 * (t - c) ** 2)

    jac = (lambda c: (t - c) * peak(c)) if has_jacobian else None
    result = lw.least_squares(lambda c: peak(c) - peak(10.0), [center], jac, method="lm-marquardt")
    assert result.x[0] == pytest.approx(10.0) if result.success else result.status is Status.PLATEAU


@pytest.mark.parametrize("method", ["auto", "lm-marquardt", "dogleg", "gauss-newton"])
def test_status_minimum_at_infinity_is_diverged(method):
    y = T + 0.02 * T**2  # Convex data, which a saturating curve fits best as both parameters tend to infinity.
    result = lw.least_squares(lambda p: p[0] * T / (p[1] + T) - y, [5.0, 5.0], bounds=(0, np.inf), method=method)
    assert result.status is Status.DIVERGED
    assert "infinity" in result.message


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_nfev", [1, 2, 5, 20])
def test_status_max_nfev_counts_every_call_and_is_not_exceeded(method, max_nfev):
    calls = []
    result = lw.least_squares(lambda x: calls.append(1) or rosenbrock(x), [-1.2, 1.0], method=method, max_nfev=max_nfev)
    assert result.status is Status.BUDGET_EXHAUSTED
    assert result.nfev == len(calls) == max_nfev
    assert_allclose(result.residual, rosenbrock(result.x), rtol=0)
    assert result.cost <= 12.1 * (1 + 1e-15)


@pytest.mark.parametrize("method", METHODS)
def test_status_jacobian_of_wrong_sign_is_not_success(method):
    result = lw.least_squares(lambda x: x - [1.0, 2.0], [5.0, 5.0], lambda x: -np.eye(2), method=method)
    assert not result.success


def test_status_edge_of_domain_is_stalled():
    result = lw.least_squares(lambda x: [x[0] + 1 if x[0] >= 1 else np.nan], [3.0])
    assert result.status is Status.STALLED
    assert_allclose(result.x, 1.0, rtol=1e-6)


def test_status_discontinuity_is_not_treated_as_noise():
    def residual(x):  # The iterates reach the discontinuity at x₀ = 1 while |x₁| can still decrease.
        return [x[0], x[1], 0 if x[0] >= 1 else 50]

    result = lw.least_squares(residual, [3.0, 6.0], method="lm-marquardt")
    assert result.success == (abs(result.x[1]) < 1e-4)


def test_status_symmetric_start_separates_terms_and_succeeds():
    t = np.linspace(0.0, 5.0, 40)
    y = 3 * np.exp(-2 * t) + np.exp(-0.3 * t)
    result = lw.least_squares(lambda p: p[0] * np.exp(-p[1] * t) + p[2] * np.exp(-p[3] * t) - y, np.ones(4))
    assert result.success
    assert_allclose(sorted(result.x[[1, 3]]), [0.3, 2.0], rtol=1e-8)


@pytest.mark.parametrize("start", [1.0, 1e-3, 0.0])
def test_status_minimum_with_zero_jacobian_is_success(start):
    result = lw.least_squares(lambda x: [x[0] ** 2 + 1], [start], lambda x: [[2 * x[0]]])
    assert result.success
    assert_allclose(result.cost, 0.5, rtol=1e-9)


def test_status_start_at_maximum_reaches_minimum():
    result = lw.least_squares(lambda x: [x[0] ** 2 - 4], [0.0], lambda x: [[2 * x[0]]])
    assert result.success
    assert_allclose(abs(result.x), 2.0, rtol=1e-12)


def test_status_multiple_root_at_origin_is_success():
    result = lw.least_squares(lambda x: x**2, [1.0, -2.0], lambda x: np.diag(2 * x))
    assert result.success
    assert np.abs(result.x).max() < 1e-30


def test_status_amplitude_passing_near_zero_is_not_a_root():
    y = 1.0 + 0.1 * make_perturbation(15, 2)
    result = lw.least_squares(lambda p: p[0] * np.exp(400 / T[::-1] + 1) - y, [1.0], method="lm-marquardt")
    column = np.exp(400 / T[::-1] - 400)
    assert_allclose(result.x, np.exp(-401) * (column @ y) / (column @ column), rtol=1e-6)


def test_status_redundant_parameters_succeed_with_reduced_rank():
    result = lw.least_squares(lambda p: p[0] * p[1] * T - 6e8 * (T + 0.1 * make_perturbation(15, 5)), [1.0, 1.0])
    assert result.success
    assert result.rank == 1


def test_status_poisson_mean_near_zero_succeeds_only_at_minimum():
    t = np.linspace(0.0, 6.0, 30)
    for counts in np.random.default_rng(0).poisson(3 * np.exp(-t) + 0.05, (40, 30)):

        def residual(p, counts=counts):
            with np.errstate(all="ignore"):
                return p[0] * np.exp(-t / p[1]) + p[2] - counts

        problem = lw.NonlinearProblem(residual, [1.0, 1.0, 0.1], loss="poisson", counts=counts)
        result = lw.solve(problem, method="lm-marquardt")
        assert not result.success or is_minimum(problem, result.x)


def test_status_huge_derivative_at_cusp_does_not_stop_other_parameters():
    def residual(x):
        return [np.sqrt(x[0] - 1) + 1, np.exp(x[1]) - 2]

    def jacobian(x):
        return np.diag([0.5 / np.sqrt(x[0] - 1 + 1e-100), np.exp(x[1])])

    result = lw.least_squares(residual, [1.1, 6.0], jacobian, bounds=([1, -np.inf], np.inf), method="lm-marquardt")
    assert result.success
    assert_allclose(result.x, [1.0, np.log(2)], rtol=1e-8)
