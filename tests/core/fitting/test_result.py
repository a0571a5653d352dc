import copy
import pickle

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.fitting.summary import format_with_error
from support import assert_allclose, make_perturbation

X = np.linspace(0.0, 5.0, 25)
Y = 3 * np.exp(-X / 1.3) + 0.05 * make_perturbation(25, 3)
P0 = {"a": 1, "tau": 1}


def decay(x, a, tau):
    return a * np.exp(-x / tau)


@pytest.mark.parametrize("model", ["a*exp(-x/tau)", decay])
def test_fit_result_owns_data_and_is_immutable(model):
    x, y, sigma = X.copy(), Y.copy(), 1 + X
    result = lw.fit(model, x, y, P0, sigma=sigma)
    x[:], y[:], sigma[:] = 0, 0, 1
    result.params["a"] = 0
    assert result.summary() == lw.fit(model, X, Y, P0, sigma=1 + X).summary()
    assert_allclose(result.predict(), decay(X, **result.params), rtol=1e-14)
    with pytest.raises(ValueError, match="read-only"):
        result.stderr[0] = 0
    with pytest.raises(AttributeError):
        result.stderr = None


@pytest.mark.parametrize("sigma", [None, np.eye(25)])
def test_fit_result_pickled_formula_keeps_all_features(sigma):
    result = lw.fit("a*exp(-x/tau)", X, Y, P0, sigma=sigma)
    loaded = pickle.loads(pickle.dumps(result))
    assert repr(loaded) == repr(result)
    assert loaded.interval(method="profile") == result.interval(method="profile")


def test_fit_result_pickled_lambda_loses_only_predictions():
    result = lw.fit(lambda x, a, tau: decay(x, a, tau), X, Y, P0)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(result))))
    assert (repr(loaded), loaded.interval()) == (repr(result), result.interval())
    with pytest.raises(lw.InputError, match="pickling"):
        loaded.predict(X)
    assert_allclose(copy.deepcopy(result).predict(X), result.predict(), rtol=0)


def test_fit_result_pickled_importable_function_keeps_predictions():
    result = lw.fit(np.multiply, X, Y, [1])
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(X), result.predict(), rtol=0)


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (1.23456, 0.0123, ("1.235", "0.012")),
        (1.23456, 0.0996, ("1.23", "0.10")),
        (54153.65, 123.4, ("54150", "120")),
        (-0.0004, 2.0, ("0.0", "2.0")),
        (3.9936e18, 6.6e15, ("3.9936e+18", "0.0066e+18")),
        (3.99799e-10, 1.04e-12, ("3.998e-10", "0.010e-10")),
        (1700000001.50001, 0.00735, ("1700000001.5000", "0.0073")),
        (2.0, 3e-17, ("2.00000000000000", "3e-17")),
        (2.5, np.inf, ("2.5", "inf")),
    ],
)
def test_format_with_error_rounds_value_to_error(value, error, expected):
    assert format_with_error(value, error) == expected


@given(st.floats(-1e300, 1e300), st.floats(1e-300, 1e300))
def test_format_with_error_any_input_rounds_within_error(value, error):
    texts = format_with_error(value, error)
    assert max(map(len, texts)) < 30
    assert_allclose(float(texts[0]), value, rtol=1e-14, atol=0.051 * error)
    assert_allclose(float(texts[1]), error, rtol=0.051)


def test_summary_problematic_fit_contains_warnings():
    p0 = {"a": 1, "b": 0, "c": 0, "d": 1, "e": 0}
    model = "a + b*(x + 50) + c*x^2 + d*max(x - 9, 0) + e*x^3"
    text = lw.fit(model, X, np.ma.masked_greater(Y, 2.7), p0, bounds={"c": (None, 0)}, fixed="e").summary()
    for phrase in ("at a bound", "undetermined: it has no effect", "fixed", "a and b -0.99", "24 points (1 left out)"):
        assert phrase in text
    assert "FAILED: budget-exhausted" in repr(lw.fit(decay, X, Y, P0, max_nfev=2))


def test_repr_html_escapes_names():
    html = lw.fit(lambda x, **p: p["<script>"] * x, X, Y, {"<script>": 1})._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "<lambda>" not in html


@pytest.fixture
def plot_renderer():
    matplotlib.use("agg")
    from matplotlib import pyplot

    def render(result, **labels):
        figure = result.plot(**labels)
        figure.canvas.draw()
        return figure.axes

    yield render
    pyplot.close("all")


def test_plot_shows_data_curve_band_and_residuals(plot_renderer):
    result = lw.fit("a*exp(-x/tau)", X[::-1], Y[::-1], P0, sigma=0.05)
    top, bottom = plot_renderer(result, xlabel=r"$\nosuch$")
    points, curve = top.lines
    assert_allclose(points.get_ydata(), Y[::-1], rtol=0)
    assert_allclose(curve.get_ydata(), decay(np.sort(curve.get_xdata()), *result.x), rtol=1e-14)
    assert_allclose(bottom.lines[0].get_ydata(), (Y - decay(X, *result.x))[::-1] / 0.05, rtol=1e-10)
    assert "95% confidence" in [text.get_text() for text in top.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        ("a*u + tau*v", {"u": X, "v": X**2}, Y),
        (lambda x, a, tau: a * X + tau + 0 * x, X, Y),
        (lambda x, a, tau: a * np.cumsum(x) + tau, X, Y),
        (lambda x, a, tau: a + 1j * tau * x, X, Y + 1j * X),
    ],
)
def test_plot_curve_passes_through_fitted_values(plot_renderer, model, x, y):
    result = lw.fit(model, x, y, P0)
    points, curve = plot_renderer(result)[0].lines[:2]
    assert_allclose(np.interp(points.get_xdata(), *curve.get_data()), result.predict().real, rtol=1e-12)
