"""Each method has the convergence rate and the invariances of its algorithm, and works with each backend."""

from itertools import pairwise

import numpy as np
import pytest

import leastwise as lw
from support import assert_allclose, make_perturbation

T = np.linspace(0.0, 4.0, 30)
METHODS_WITH_BACKEND = ["gauss-newton", "lm-levenberg", "lm-marquardt", "lm-geodesic", "dogleg", "newton"]


def large_residual(x):
    """Dennis and Schnabel's example: the minimum is at 0, where Gauss-Newton converges at the rate ½."""
    return np.array([x[0] + 1, 0.5 * x[0] ** 2 + x[0] - 1])


def large_residual_jacobian(x):
    return np.array([[1.0], [x[0] + 1]])


def compute_iterate_errors(method, **options):
    result = lw.least_squares(large_residual, [0.3], large_residual_jacobian, method=method, **options)
    assert result.success
    return [abs(point.x[0]) for point in result.history]


@pytest.mark.parametrize("hess", [None, lambda x: [[1 + (x[0] + 1) ** 2 + large_residual(x)[1]]]])
def test_newton_large_residual_converges_quadratically(hess):
    pairs = [
        (error, next_error)
        for error, next_error in pairwise(compute_iterate_errors("newton", hess=hess))
        if error > 1e-6
    ]
    assert 3 <= len(pairs) <= 5
    assert all(next_error <= 1.6 * error**2 for error, next_error in pairs)  # f‴/2f″ = 3/2 at the minimum.


def test_gauss_newton_large_residual_converges_linearly():
    rates = [
        next_error / error
        for error, next_error in pairwise(compute_iterate_errors("gauss-newton"))
        if 1e-7 < error < 1e-3
    ]
    assert len(rates) > 10
    assert_allclose(rates, 0.5, rtol=1e-2)


def test_bfgs_large_residual_converges_superlinearly():
    rates = [next_error / error for error, next_error in pairwise(compute_iterate_errors("bfgs")) if error > 1e-7]
    assert rates[-1] < 1e-3


def test_newton_indefinite_hessian_converges():
    result = lw.least_squares(lambda x: [x[0] ** 2 - 1, 0.1 * x[1]], [0.1, 1.0], method="newton")
    assert result.success
    assert_allclose(result.x, [1.0, 0.0], rtol=0, atol=1e-10)


def test_gradient_descent_successive_steps_are_orthogonal():
    A = np.diag([1.0, 5.0])
    result = lw.least_squares(lambda x: A @ x - 1, [20.0, 1.0], lambda x: A, method="gradient-descent")
    steps = np.diff([point.x for point in result.history[:12]], axis=0)
    steps /= np.linalg.norm(steps, axis=1)[:, None]
    assert_allclose(np.sum(steps[1:] * steps[:-1], axis=1), 0.0, rtol=0, atol=1e-9)
    assert result.success


def compute_iterates(method, units):
    def residual(z):
        x = z * units
        return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])

    def jacobian(z):
        return np.array([[-20 * z[0] * units[0], 10], [-1, 0]]) * units

    result = lw.least_squares(residual, [-1.2, 1.0] / units, jacobian, method=method)
    return np.array([point.x * units for point in result.history[:6]])


def test_lm_iterates_are_scale_invariant_only_with_marquardt_scaling():
    unscaled, scaled = np.ones(2), np.array([1e-3, 1e4])
    assert_allclose(compute_iterates("lm-marquardt", scaled), compute_iterates("lm-marquardt", unscaled), rtol=1e-9)
    assert not np.allclose(
        compute_iterates("lm-levenberg", scaled), compute_iterates("lm-levenberg", unscaled), rtol=1e-2
    )


def test_lm_geodesic_curved_valley_needs_fewer_iterations():
    def count_iterations(method):
        result = lw.least_squares(lambda x: [1e3 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1.44], method=method)
        assert_allclose(result.x, 1.0, rtol=1e-9)
        return result.nit

    assert count_iterations("lm-geodesic") < count_iterations("lm-marquardt") / 3


@pytest.mark.parametrize("backend", ["cgs", "mgs", "householder", "normal-equations", "svd"])
@pytest.mark.parametrize("method", METHODS_WITH_BACKEND)
def test_method_with_any_backend_converges(method, backend):
    y = 6.0 * np.exp(-0.7 * T) + 1.5
    result = lw.least_squares(lambda p: p[0] * np.exp(-p[1] * T) + p[2] - y, [4, 1, 1], method=method, backend=backend)
    assert (result.success, result.method, result.backend) == (True, method, backend)
    assert_allclose(result.x, [6.0, 0.7, 1.5], rtol=1e-9)

    y = 6.0 * T + 0.1 * make_perturbation(30, 5)
    result = lw.least_squares(lambda p: p[0] * p[1] * T - y, [2.0, 1.0], method=method, backend=backend)
    assert_allclose(result.x[0] * result.x[1], T @ y / (T @ T), rtol=1e-7)


def test_gauss_newton_singular_jacobian_takes_minimum_norm_step():
    A = np.array([[1.0, 1.0], [2.0, 2.0]])
    result = lw.least_squares(lambda x: A @ x - [2, 4], [0.0, 0.0], lambda x: A, method="gauss-newton")
    assert_allclose(result.history[1].x, [1.0, 1.0], rtol=1e-12)
