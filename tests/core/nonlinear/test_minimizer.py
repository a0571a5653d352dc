"""What the minimiser gives every method: a trust region, bounds, losses, and a Python and a compiled driver."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import Method, line_search
from support import assert_allclose

T = np.linspace(0.0, 4.0, 30)


@pytest.mark.parametrize("grow", [2.0, 3.0])
def test_trust_region_accurate_model_grows_radius_by_factor(grow):
    result = lw.least_squares(lambda x: x - 1e3, [0.0], method="lm-levenberg", first_radius=1e-3, grow=grow)
    steps = np.diff([point.x[0] for point in result.history[:6]])
    assert_allclose(steps, grow ** np.arange(5), rtol=1e-6)


def test_trust_region_rejected_step_is_halved_without_repeating_points():
    trial_points = []

    def residual(x):
        trial_points.append(x[0])
        return np.arctan(x - 100)

    lw.least_squares(residual, [110.0], lambda x: 1 / (1 + (x - 100) ** 2), method="lm-marquardt", first_radius=100)
    steps = 110 - np.array(trial_points[1:4])
    assert_allclose(steps[1:] / steps[:-1], 0.5, rtol=0.11)
    assert len(set(trial_points)) == len(trial_points)


def write_step(model, radius, p):
    p[:] = np.linalg.solve(model.R, -model.c)


def return_step(model, radius, p):
    return np.linalg.solve(model.R, -model.c)


@pytest.mark.parametrize("step", [write_step, return_step])
def test_method_with_numpy_step_supports_bounds_and_losses(step):
    y = 2.0 * T + 1.0
    y[3] += 100
    result = lw.least_squares(
        lambda p: p[0] * T + p[1] - y,
        [0, 0],
        bounds=(-5, 1.5),
        loss="huber",
        method=Method("custom", step, line_search),
    )
    inliers = np.arange(30) != 3  # The Huber loss has slope 1 at the outlier, and is quadratic at the other points.
    assert result.success
    assert_allclose(result.x, [1.5, min(1.5, (np.sum((y - 1.5 * T)[inliers]) + 1) / 29)], rtol=1e-9)


@pytest.mark.parametrize("method", ["lm-marquardt", "lm-geodesic", "dogleg", "bfgs"])
@pytest.mark.parametrize("name", ["nist/Misra1a", "nist/Rat42", "nist/Chwirut2", "nist/Lanczos3"])
def test_compiled_driver_iterates_match_python_driver(name, method):
    problem = lw.problems()[name].problem
    compiled = lw.solve(problem, method=method)
    interpreted = lw.solve(problem, method=method, callback=lambda x: False)
    assert (compiled.status, compiled.rank, compiled.history[4].nfev) == (
        interpreted.status,
        interpreted.rank,
        interpreted.history[4].nfev,
    )
    assert_allclose(
        [point.x for point in compiled.history[:5]], [point.x for point in interpreted.history[:5]], rtol=1e-8
    )
    assert_allclose(compiled.x, interpreted.x, rtol=1e-8)
    assert_allclose(compiled.residual, problem.fun(compiled.x), rtol=0)
    assert_allclose(compiled.factor, interpreted.factor, rtol=1e-5)
