import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from support import assert_allclose, make_perturbation

METHODS = ["auto", "lm-marquardt", "lm-levenberg", "lm-geodesic", "dogleg", "gauss-newton", "newton", "bfgs"]
RHO = {
    "soft_l1": (lambda z: 2 * (np.sqrt(1 + z) - 1), lambda z: 1 / np.sqrt(1 + z)),
    "huber": (lambda z: np.where(z <= 1, z, 2 * np.sqrt(z) - 1), lambda z: 1 / np.sqrt(np.maximum(z, 1))),
    "cauchy": (np.log1p, lambda z: 1 / (1 + z)),
    "arctan": (np.arctan, lambda z: 1 / (1 + z * z)),
}


@settings(max_examples=25)
@pytest.mark.parametrize("method", [*METHODS, "gradient-descent"])
@given(seed=st.integers(0, 10**6), n=st.integers(1, 7))
def test_bounds_active_solution_is_reached_with_feasible_evaluations(method, seed, n):
    rng = np.random.default_rng(seed)
    A, side = rng.normal(size=(4 * n + 3, n)), rng.integers(-1, 2, n)
    x = np.where(side == 0, rng.uniform(0.1, 0.9, n), side > 0)
    # The gradient at x is −side, so each variable with side ≠ 0 has an active bound.
    b = A @ x + np.linalg.pinv(A).T @ side

    def residual(p):
        assert np.all((p >= 0) & (p <= 1))
        return A @ p - b

    result = lw.least_squares(residual, rng.choice([0.0, 0.5, 1.0], n), bounds=(0, 1), method=method)
    assert result.success
    assert_allclose(result.x, x, rtol=0, atol=1e-6)
    assert np.array_equal(result.x[side != 0], x[side != 0])


def test_bounds_many_active_need_few_iterations():
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(200, 80)), rng.normal(size=200)
    result = lw.least_squares(lambda x: A @ x - b, np.ones(80), lambda x: A, bounds=(0, np.inf))
    assert_allclose(result.x, lw.nnls(A, b).x, rtol=0, atol=1e-10)
    assert result.nit < 20


def test_bounds_infinite_derivative_on_bound_converges():
    def jacobian(x):
        with np.errstate(divide="ignore"):
            return 0.5 / np.sqrt(x)

    result = lw.least_squares(lambda x: np.sqrt(x) - 2, [0.0], jacobian, bounds=(0, 9))
    assert result.success
    assert_allclose(result.x, 4.0, rtol=1e-12)


def test_bounds_all_parameters_fixed_succeeds():
    result = lw.least_squares(lambda x: x - 5, [1.0, 2.0], bounds=([1, 2], [1, 2]))
    assert (result.success, result.cost, result.rank) == (True, pytest.approx(12.5), 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loss", RHO)
def test_loss_minimum_matches_scipy_definition(loss, method):
    t = np.linspace(0.0, 10.0, 40)
    A, y = np.column_stack([np.ones(40), t]), 5.0 + 3.0 * t + 0.2 * make_perturbation(40, 3)
    y[[5, 17, 30]] += [40.0, -60.0, 90.0]
    result = lw.least_squares(lambda p: A @ p - y, [4.5, 3.1], loss=loss, f_scale=0.3, method=method)
    rho, rho_derivative = RHO[loss]
    z = (result.residual / 0.3) ** 2
    assert result.success
    assert_allclose(result.residual, A @ result.x - y, rtol=1e-12)
    assert_allclose(result.cost, 0.5 * 0.09 * rho(z).sum(), rtol=1e-12)
    assert_allclose(A.T @ (rho_derivative(z) * result.residual), 0.0, rtol=0, atol=1e-5)
    assert_allclose(result.x, [5.0, 3.0], rtol=0.02)


def test_poisson_loss_constant_model_gives_mean():
    counts = np.array([0.0, 3.0, 1.0, 0.0, 7.0])
    result = lw.solve(lw.NonlinearProblem(lambda p: np.exp(p[0]) - counts, [3.0], loss="poisson", counts=counts))
    positive_counts = counts[counts > 0]
    assert_allclose(np.exp(result.x), 2.2, rtol=1e-9)
    assert_allclose(result.cost, np.sum(positive_counts * np.log(positive_counts / 2.2)), rtol=1e-12)


def test_bounds_equal_fix_parameter():
    """Equal lower and upper bounds must fix a parameter and leave the others free."""
    t = np.arange(8.0)
    A = np.column_stack([np.ones(8), t, t * t])
    b = 1.0 + 2.0 * t - 0.3 * t * t + 0.1 * make_perturbation(8, 4)
    bounds = ([-np.inf, 1.5, -np.inf], [np.inf, 1.5, np.inf])
    expected = [1.571169239565, 1.5, -0.233482398105]
    result = lw.lstsq(A, b, bounds=bounds)
    assert result.success
    assert result.x[1] == 1.5
    assert_allclose(result.x, expected, rtol=1e-9)
    result = lw.least_squares(lambda p: A @ p - b, [1.0, 1.5, 1.0], bounds=bounds)
    assert result.success
    assert result.x[1] == 1.5
    assert_allclose(result.x, expected, rtol=1e-5)


def test_bounds_start_on_bound_converges():
    """A start on a bound must move off it, without evaluating outside the bounds."""
    t = np.linspace(0.0, 4.0, 25)
    y = 350.0 * np.exp(-t) + 120.0 * np.sqrt(t)

    def residual(p):
        assert np.all(p >= 0)
        return p[0] * np.exp(-t) + p[1] * np.sqrt(t) - y

    result = lw.least_squares(residual, [0.0, 0.0], bounds=([0.0, 0.0], [np.inf, np.inf]))
    assert result.success
    assert_allclose(result.x, [350.0, 120.0], rtol=1e-6)


def test_huber_loss_distant_start_converges():
    """A convex robust loss must converge even when every point starts as an outlier."""
    t = np.linspace(0.0, 10.0, 40)
    y = 5000.0 + 30.0 * t + 0.05 * make_perturbation(40, 3)
    y[[5, 17, 30]] += [40.0, -60.0, 90.0]

    def residual(p):
        return p[0] + p[1] * t - y

    result = lw.least_squares(residual, [1.0, 1.0], loss="huber", f_scale=0.1)
    assert result.success
    assert_allclose(result.x, [4999.997334048, 30.00021187136], rtol=0, atol=1e-3)
