import numpy as np
import pytest

import leastwise as lw
from support import BAD_INPUT, assert_allclose, contains_any, make_perturbation


def test_fit_narrow_peak_at_large_offset_converges():
    """A peak position that is huge next to the peak width must still be fitted in full."""
    origin = 1.7e9
    t = origin + np.linspace(-20.0, 20.0, 61)

    def model(t, height, center, width):
        return height * np.exp(-0.5 * ((t - center) / width) ** 2)

    y = model(t, 8.0, origin + 1.5, 4.0) + 0.05 * make_perturbation(61, 2)
    result = lw.fit(model, t, y, p0=[7.0, origin, 5.0])
    assert result.success
    expected = [8.004343379715, 1.500013684285, 4.002190419974]
    assert_allclose(result.x - [0, origin, 0], expected, rtol=0, atol=1e-3)
    assert_allclose(result.stderr, [0.01273013208393, 0.00734977956944, 0.007349779616298], rtol=1e-2)


def test_fit_nan_at_start_raises_input_error():
    """A model that gives NaN at the start must not return the start as a solution."""
    x = np.linspace(1.0, 10.0, 10)

    def model(x, a, threshold):
        with np.errstate(all="ignore"):
            return a * np.sqrt(x - threshold)

    with pytest.raises(BAD_INPUT) as caught:
        lw.fit(model, x, model(x, 2.0, 0.5), p0=[1.0, 2.5])
    assert contains_any(caught.value, "nan", "finite")


def test_fit_flat_start_reports_no_false_success():
    """If no parameter has any effect at the start, staying there is not a success."""
    x = np.linspace(640.0, 670.0, 31)

    def model(x, height, center, width):
        with np.errstate(all="ignore"):
            return height * np.exp(-0.5 * ((x - center) / width) ** 2)

    result = lw.fit(model, x, model(x, 9.0, 656.0, 3.0), p0=[1.0, 1.0, 1.0])
    if result.success:
        assert_allclose(np.abs(result.x), [9.0, 656.0, 3.0], rtol=1e-6)
    else:
        assert result.message


def test_fit_single_precision_model_converges():
    """A model that returns float32 needs a derivative step large enough to change its value."""
    t = np.linspace(0.0, 4.0, 30)
    y = 6.0 * np.exp(-0.7 * t) + 1.5

    def model(t, a, k, c):
        return (a * np.exp(-k * t) + c).astype(np.float32)

    result = lw.fit(model, t, y, p0=[4.0, 1.0, 1.0])
    assert result.success
    assert_allclose(result.x, [6.0, 0.7, 1.5], rtol=1e-4)
