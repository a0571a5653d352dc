import numpy as np
import pytest

import leastwise as lw
from support import BAD_INPUT, assert_allclose, contains_any, make_perturbation

X = np.linspace(0.0, 5.0, 12)
Z = make_perturbation(12, 2)
Y = 1 + 2 * X + 0.1 * make_perturbation(12, 5)
P0 = {"a": 0.0, "b": 1.0}
BOTH_FORMS = pytest.mark.parametrize("line", ["a + b*x", lambda x, a, b: a + b * x], ids=["formula", "function"])


def replace_entry(values, index, value):
    values = np.array(values)
    values[index] = value
    return values


@BOTH_FORMS
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": replace_entry(Y, 4, np.nan)}, r"y\[4\] is nan; nan_policy"),
        ({"x": replace_entry(X, 2, np.inf), "nan_policy": "omit"}, r"x\[2\] is inf"),
        ({"y": np.full(12, np.nan), "nan_policy": "omit"}, "no point is left"),
        ({"x": X[:-1]}, r"shape \(11,\), but the points have shape \(12,\)"),
        ({"x": [], "y": []}, "y is empty"),
        ({"y": ["a"] * 12}, "y must hold numbers"),
        ({"sigma": replace_entry(np.ones(12), [3, 7], 0)}, r"zero at 2 of 12 points \(index 3, 7\)"),
        ({"sigma": -1.0}, "negative"),
        ({"sigma": np.ones(5)}, "sigma has shape"),
        ({"sigma": np.ones((12, 12))}, "positive definite"),
        ({"sigma": np.tril(np.ones((12, 12)))}, "symmetric"),
        ({"nan_policy": "propagate"}, "nan_policy"),
        ({"y": -Y, "loss": "poisson"}, "counts"),
    ],
)
def test_fit_invalid_data_raises_input_error(line, change, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(line, **({"x": X, "y": Y, "p0": P0} | change))


@BOTH_FORMS
@pytest.mark.parametrize("where", ["x", "y", "sigma"])
@pytest.mark.parametrize("masked", [False, True])
def test_fit_missing_point_is_omitted_from_all_arrays(line, where, masked):
    data = {"x": X, "y": Y, "sigma": 1 + X}
    clean = lw.fit(line, p0=P0, **{name: np.delete(values, 3) for name, values in data.items()})
    data["sigma"] = replace_entry(data["sigma"], 3, 0.0)  # An invalid sigma is ignored in an omitted row.
    data[where] = (
        np.ma.masked_invalid(replace_entry(data[where], 3, np.inf)) if masked else replace_entry(data[where], 3, np.nan)
    )
    result = lw.fit(line, p0=P0, nan_policy="raise" if masked else "omit", **data)
    assert_allclose([result.x, result.stderr], [clean.x, clean.stderr], rtol=0)
    assert (result.omitted, result.points) == ((3,), 11)


def test_fit_omitted_point_drops_covariance_row_and_column():
    C = 0.5 ** np.abs(np.subtract.outer(X, X))
    clean = lw.fit("a + b*x", X[1:], Y[1:], P0, sigma=C[1:, 1:])
    assert_allclose(
        lw.fit("a + b*x", X, replace_entry(Y, 0, np.nan), P0, sigma=C, nan_policy="omit").x, clean.x, rtol=1e-14
    )


@BOTH_FORMS
@pytest.mark.parametrize(("x", "y"), [(X[:, None], Y), (X, Y[:, None]), (X.reshape(3, 4), Y.reshape(3, 4))])
def test_fit_column_vector_is_not_broadcast_against_row(line, x, y):
    assert_allclose(lw.fit(line, x, y, P0).x, np.polyfit(X, Y, 1)[::-1], rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "x"),
    [
        ("a*u + b*v", {"v": Z, "u": X, "label": list("abcdefghijkl")}),
        (lambda x, a, b: a * x["u"] + b * x["v"], {"v": Z, "u": X, "label": np.array(list("abcdefghijkl"))}),
        (lambda x, a, b: a * x[0] + b * x[1], (X, Z)),
        (lambda x, a, b: x @ [a, b], np.column_stack([X, Z])),
    ],
)
def test_fit_omitted_point_keeps_predictors_aligned(model, x):
    result = lw.fit(model, x, replace_entry(3 * X - 2 * Z, 5, np.nan), P0, nan_policy="omit")
    assert_allclose(result.x, [3, -2], rtol=1e-9)
    assert_allclose(result.predict(x), 3 * X - 2 * Z, rtol=1e-9)


def test_fit_image_data_keeps_shape():
    v, u = np.ogrid[:7, :9]
    image = 50 * np.exp(-((u - 4.2) ** 2 + (v - 2.9) ** 2) / 6)
    result = lw.fit("h*exp(-((u - a)^2 + (v - b)^2)/w)", {"u": u, "v": v}, image, {"a": 4, "b": 3, "w": 4})
    assert_allclose(list(result.params.values()), [4.2, 2.9, 6, 50], rtol=1e-10)
    assert_allclose([result.predict(), result.predict({"u": u, "v": v})], [image, image], rtol=1e-9)


def test_fit_pandas_input_matches_series_by_position_and_frames_by_name():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"t": X, "y": pandas.array(Y, dtype="Float64"), "who": "me"}, index=range(12, 0, -1))
    frame.loc[12, "y"] = pandas.NA
    expected = np.polyfit(X[1:], Y[1:], 1)[::-1]
    for model, x in (("a + b*x", frame.t), ("a + b*t", frame), (lambda d, a, b: a + b * d.t, frame[["t", "who"]])):
        assert_allclose(lw.fit(model, x, frame.y, pandas.Series(P0), nan_policy="omit").x, expected, rtol=1e-8)


def test_fit_function_accepts_arbitrary_x():
    assert_allclose(lw.fit(lambda _, a, b: a + b * X, None, Y, [0, 1]).x, np.polyfit(X, Y, 1)[::-1], rtol=1e-8)
    with pytest.raises(lw.InputError, match="cannot be left out"):
        lw.fit(lambda _, a, b: a + b * X, None, replace_entry(Y, 1, np.nan), [0, 1], nan_policy="omit")


def test_fit_non_numeric_dict_entries_are_passed_unchanged():
    def model(x, a, b):
        return np.where(~x["late"], a, b) * x["t"] ** len(range(x["power"]))

    y = replace_entry(np.where(X > 2, 3, 5) * X**2, 4, np.nan)
    assert_allclose(
        lw.fit(model, {"t": list(X), "late": X > 2, "power": 2}, y, [1, 1], nan_policy="omit").x, [5, 3], rtol=1e-9
    )


def test_fit_function_writes_to_x_receives_a_copy():
    def shifted(x, a, b):
        x -= a
        return b * x

    x = X.copy()
    assert_allclose(lw.fit(shifted, x, 2 * (X - 0.5), [1, 1]).x, [0.5, 2], rtol=1e-9)
    assert_allclose(x, X, rtol=0)


def test_fit_jac_writes_to_x_receives_a_copy():
    def jac(x, a, b):
        x -= a
        return np.column_stack([np.full(12, -b), x])

    assert_allclose(lw.fit(lambda x, a, b: b * (x - a), X, 2 * (X - 0.5), [1, 1], jac=jac).x, [0.5, 2], rtol=1e-9)


def test_fit_function_only_reads_x_receives_no_copy():
    arguments = []
    lw.fit(lambda x, a, b: arguments.append(x) or a + b * x, X, Y, P0)
    assert all(x is arguments[0] for x in arguments)


def test_fit_function_first_writes_to_x_on_a_later_call_receives_a_copy():
    def shifted(x, a, b):
        if a < 0.9:
            x -= a
            return b * x
        return b * (x - a)

    assert_allclose(lw.fit(shifted, X, 2 * (X - 0.5), [1, 1]).x, [0.5, 2], rtol=1e-9)


def test_fit_value_error_after_first_call_propagates_although_a_retry_succeeds():
    calls, error = [], ValueError("read-only")

    def model(x, a, b):
        calls.append(a)
        if len(calls) == 3:
            raise error
        return a + b * x

    with pytest.raises(ValueError, match="read-only") as caught:
        lw.fit(model, X, Y, P0)
    assert caught.value is error


def test_fit_constant_model_returns_mean_and_standard_error():
    for model in ("c", lambda x, c: c):
        result = lw.fit(model, X, Y, {"c": 0})
        assert_allclose([result.x[0], result.stderr[0]], [Y.mean(), Y.std(ddof=1) / np.sqrt(12)], rtol=1e-6)
        assert result.predict([1, 2, 3]).shape == (3,)


def test_fit_complex_point_counts_twice_in_dof():
    result = lw.fit(
        lambda s, r, ind: r + s * ind, 1j * X, 3 + 0.4j * X + 0.01 * Z, [1, 1], sigma=0.1, absolute_sigma=True
    )
    assert result.dof == 22
    assert_allclose(result.stderr, 0.1 / np.sqrt([12, X @ X]), rtol=1e-6)


def test_fit_narrow_dtypes_uses_double_precision():
    """Small-integer or single-precision storage must not lower the working precision."""
    x = np.arange(0, 250, 10, dtype=np.uint8)  # x * x would wrap around
    y = (3 * x.astype(np.int32) ** 2 + 7).astype(np.float32)
    result = lw.fit(lambda x, a, c: a * (x * x) + c, x, y, p0=[1, 1])
    assert result.success
    assert_allclose(result.x, [3.0, 7.0], rtol=1e-6)

    year = np.arange(1995, 2025)
    A = np.column_stack([np.ones(30), year]).astype(np.float32)
    b = (0.25 * year - 3).astype(np.float32)  # exactly representable
    result = lw.lstsq(A, b)
    assert result.success
    assert_allclose(result.x, [-3.0, 0.25], rtol=1e-8)


def test_fit_zero_sigma_raises_input_error():
    """An error bar of zero must raise an error that names sigma, not return an unfitted result."""
    x = np.arange(8.0)
    counts = np.array([41.0, 24.0, 12.0, 8.0, 3.0, 2.0, 0.0, 1.0])
    with pytest.raises(BAD_INPUT) as caught:
        lw.fit(lambda x, a, k: a * np.exp(-k * x), x, counts, p0=[30, 1], sigma=np.sqrt(counts))
    assert contains_any(caught.value, "sigma")


def test_fit_omitted_nan_rows_keep_sigma_aligned():
    """Dropping NaN rows must keep sigma aligned and count only the remaining points."""
    x = np.linspace(0.5, 7.0, 14)
    sigma = 0.02 + 0.01 * np.arange(14)

    def model(x, top, half):
        return top * x / (half + x)

    y = model(x, 5.0, 2.0) + sigma * make_perturbation(14, 4)
    y[[2, 9]] = np.nan
    with pytest.raises(BAD_INPUT):
        lw.fit(model, x, y, p0=[4.0, 1.0], sigma=sigma)
    result = lw.fit(model, x, y, p0=[4.0, 1.0], sigma=sigma, nan_policy="omit")
    assert result.success
    assert_allclose(result.x, [5.061218256585, 2.050937602814], rtol=1e-5)
    assert_allclose(result.stderr, [0.05892958679785, 0.04681905654797], rtol=1e-3)
    result = lw.fit(model, x, y, p0=[4.0, 1.0], sigma=sigma, absolute_sigma=True, nan_policy="omit")
    assert_allclose(result.stderr, [0.1023358135841, 0.08130493532071], rtol=1e-3)
    assert np.isnan(y[[2, 9]]).all()


def test_fit_masked_points_are_omitted():
    """Masked entries must be left out, never fitted as if they were data."""
    x = np.arange(12.0)
    y = 1.0 + 0.5 * x + 0.05 * make_perturbation(12, 6)
    y[[3, 10]] = -999.0
    result = lw.fit(lambda x, a, b: a + b * x, x, np.ma.masked_equal(y, -999.0), p0=[2.0, 1.0])
    assert result.success
    assert_allclose(result.x, [1.022327930467, 0.4948437867043], rtol=1e-5)
    assert_allclose(result.stderr, [0.01411199697416, 0.002239717386132], rtol=1e-3)


def test_fit_complex_data_keeps_imaginary_part():
    """Complex data must be fitted in full, not truncated to its real part."""
    w = np.linspace(1.0, 10.0, 10)
    result = lw.fit(lambda w, r, ind: r + 1j * w * ind, w, 3.0 + 0.4j * w, p0=[1.0, 1.0])
    assert result.success
    assert_allclose(result.x, [3.0, 0.4], rtol=1e-6)
