import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from support import assert_allclose, make_perturbation

T = np.linspace(0.0, 4.0, 30)
Y = 6.0 * np.exp(-0.7 * T) + 1.5 + 0.05 * make_perturbation(30, 4)
exponents = st.floats(-12, 12)


def decay(p):
    return p[0] * np.exp(-p[1] * T) + p[2] - Y


@settings(max_examples=60)
@given(st.tuples(exponents, exponents, exponents), exponents, st.permutations(range(30)))
def test_solution_is_invariant_to_units_and_row_order(powers, power, order):
    units = 10.0 ** np.array(powers)
    result = lw.least_squares(lambda z: 10.0**power * decay(z * units)[order], [4.0, 1.0, 0.0] / units)
    assert result.success
    assert_allclose(result.x * units, lw.least_squares(decay, [4.0, 1.0, 0.0]).x, rtol=1e-8)


@settings(max_examples=30)
@given(st.tuples(exponents, exponents), exponents)
def test_residual_of_rank_deficient_problem_is_invariant_to_units(powers, power):
    units = 10.0 ** np.array(powers)
    result = lw.least_squares(lambda z: 10.0**power * (np.prod(z * units) * T - Y), [1.0, 2.0] / units)
    assert result.success
    assert_allclose(result.residual / 10.0**power, (T @ Y) / (T @ T) * T - Y, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("unit", "size"), [(1e-280, 1.0), (1e280, 1.0), (1.0, 1e-280), (1.0, 1e280), (1e250, 1e250)])
def test_solution_at_extreme_scales_is_unchanged(unit, size):
    result = lw.least_squares(lambda z: size * decay(z / unit), np.array([4.0, 1.0, 1.0]) * unit)
    assert result.success
    assert_allclose(result.x / unit, lw.least_squares(decay, [4.0, 1.0, 1.0]).x, rtol=1e-8)


def test_start_near_zero_converges():
    """A start that is tiny but not zero must work as well as a start at zero."""
    t = np.linspace(0.0, 3.0, 20)
    y = 2.0 + np.sin(t + 0.4)

    def model(t, level, phase):
        return level + np.sin(t + phase)

    result = lw.fit(model, t, y, p0=[1e-13, 1e-13])
    assert result.success
    assert_allclose(result.x, [2.0, 0.4], rtol=1e-6)
    result = lw.least_squares(lambda p: model(t, *p) - y, [1e-13, 1e-13])
    assert result.success
    assert_allclose(result.x, [2.0, 0.4], rtol=1e-6)


def test_tiny_residuals_do_not_stop_at_start():
    """Residuals in small units must not make the starting point look converged."""
    t = np.linspace(0.0, 5.0, 30)
    current = 1e-9 * (3.0 * np.exp(-0.8 * t) + 0.02 * make_perturbation(30, 6))

    def residual(p):
        return 1e-9 * p[0] * np.exp(-p[1] * t) - current

    result = lw.least_squares(residual, [2.0, 0.5])
    assert result.success
    assert_allclose(result.x, [3.004710438456, 0.8016477902721], rtol=1e-5)
    assert_allclose(result.cost, 1.555657440838e-21, rtol=1e-6)


def test_tiny_parameter_value_converges():
    """A parameter far below one needs a derivative step and stopping rule of its own size."""
    t = np.linspace(0.0, 2e-9, 40)
    y = 5.0 * np.exp(-t / 4e-10) + 0.03 * make_perturbation(40, 7)

    def residual(p):
        return p[0] * np.exp(-t / p[1]) - y

    result = lw.least_squares(residual, [4.0, 7e-10])
    assert result.success
    assert_allclose(result.x, [5.001522611824, 3.997992151118e-10], rtol=1e-5)


def test_trial_step_outside_domain_is_shortened():
    """NaN at a trial point must shorten the step, not end the solve."""
    t = np.linspace(1.0, 9.0, 17)
    y = 2.0 * np.log(t - 0.9)

    def residual(p):
        with np.errstate(all="ignore"):
            return p[0] * np.log(t - p[1]) - y

    result = lw.least_squares(residual, [1.0, -2.0])
    assert result.success
    assert_allclose(result.x, [2.0, 0.9], rtol=1e-6)
