import math

import numpy as np
import pytest

import leastwise as lw
from support import assert_allclose, make_perturbation

T = np.linspace(0.0, 4.0, 30)


def decay(p, t=T):
    return p[0] * np.exp(-p[1] * t) + p[2]


def decay_jacobian(p):
    return np.column_stack([np.exp(-p[1] * T), -p[0] * T * np.exp(-p[1] * T), np.ones(30)])


@pytest.mark.parametrize("origin", [0.0, 1e3, 1e6, 1.7e9, -1e12])
@pytest.mark.parametrize("width", [0.5, 40.0])
def test_differences_peak_at_large_offset_is_located(origin, width):
    t = origin + width * np.linspace(-5.0, 5.0, 65)

    def peak(p):
        return p[0] * np.exp(-0.5 * ((t - p[1]) / p[2]) ** 2)

    y = peak([8.0, origin + width / 4, width])
    result = lw.least_squares(lambda p: peak(p) - y, [7.0, origin, 1.3 * width])
    assert result.success
    # The accuracy of the centre is limited by the spacing of doubles at origin.
    assert_allclose(
        (result.x - [0, origin, 0]) / [1, width, width],
        [8, 0.25, 1],
        rtol=1e-8,
        atol=10 * np.spacing(abs(origin)) / width,
    )


@pytest.mark.parametrize(
    "model",
    [
        lambda p: decay(p).astype(np.float32),
        lambda p: decay(p.astype(np.float32), T.astype(np.float32)),
        lambda p: decay(p.astype(np.float32).astype(float)),
        lambda p: np.round(decay(p), 6),
        lambda p: (decay(p) + 1e9) - 1e9,
    ],
    ids=["output", "all-operations", "parameters", "rounded", "hidden-offset"],
)
@pytest.mark.parametrize("start", [[4.0, 1.0, 1.0], [1.0, 1.0, 0.0], [20.0, 0.1, -3.0]])
@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_differences_seven_digit_model_converges(model, start, noise):
    y = decay([6.0, 0.7, 1.5]) + noise * make_perturbation(30, 3)
    expected = lw.least_squares(lambda p: decay(p) - y, [6.0, 0.7, 1.5], decay_jacobian)
    result = lw.least_squares(lambda p: model(p) - y, start)
    assert result.success
    assert_allclose(result.x, expected.x, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-20, 1e9, 1e20])
def test_differences_unit_start_converges_at_any_data_scale(scale):
    y = scale * (2.0 + 3.0 * T)
    result = lw.least_squares(lambda p: p[0] + p[1] * T - y, [1.0, 1.0])
    assert result.success
    assert_allclose(result.x, [2 * scale, 3 * scale], rtol=1e-9)


def test_differences_parameter_without_effect_is_not_stepped_far():
    y = decay([3.0, 0.5, 0.0])
    result = lw.least_squares(lambda p: [p[0] * math.exp(-p[1] * t) for t in T] - y, [0.0, 1.0])
    assert_allclose(result.x, [3.0, 0.5], rtol=1e-9)


def test_differences_narrow_bounds_are_respected():
    def residual(p):
        assert 1.0 <= p[0] <= 1.0 + 1e-9
        return [1e9 * (p[0] - 1.0) - 0.5, p[1] - 2.0]

    result = lw.least_squares(residual, [1.0, 0.0], bounds=([1.0, -np.inf], [1.0 + 1e-9, np.inf]))
    assert result.success
    assert_allclose(result.x, [1.0 + 5e-10, 2.0], rtol=1e-14)


@pytest.mark.parametrize("x", [[6.0, 0.7, 1.5], [1e9, 1e-9, 0.0], [0.0, 0.0, 0.0], [1.0, 500.0, 1e6]])
def test_check_jacobian_correct_jacobian_is_accepted(x):
    assert lw.check_jacobian(decay, x, decay_jacobian)


def test_check_jacobian_wrong_entry_is_reported():
    def wrong_jacobian(p):
        J = decay_jacobian(p)
        J[7, 1] *= 1.001
        return J

    check = lw.check_jacobian(decay, [6.0, 0.7, 1.5], wrong_jacobian)
    assert not check
    assert "jac[7, 1]" in check.message
    assert list(check.errors > check.tolerances) == [False, True, False]
