import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import leastwise as lw
from leastwise_problems import nist
from support import assert_allclose, make_perturbation

# Lanczos1's residuals are rounding errors, so that no double-precision fit can reproduce its standard errors.
NIST = sorted(path for path in Path(nist.__file__).with_name("data").glob("*.toml") if path.stem != "Lanczos1")
X = np.linspace(0.0, 5.0, 20)
LINE = np.column_stack([np.ones(20), X])
Y = 1 + 2 * X + 0.3 * make_perturbation(20, 5)
BOTH_FORMS = pytest.mark.parametrize("line", ["a + b*x", lambda x, a, b: a + b * x], ids=["formula", "function"])


def as_function(text):
    code = compile(text.replace("^", "**"), "model", "eval")
    return np.errstate(all="ignore")(lambda x, **p: eval(code, vars(np) | x | p))


@pytest.mark.parametrize("form", [str, as_function])
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("path", NIST, ids=lambda path: path.stem)
def test_stderr_nist_problems_match_certified_values(path, start, form):
    file = tomli.loads(path.read_text("utf-8"))
    definition = file["fit"]
    x = definition["x"] if isinstance(definition["x"], dict) else {"x": definition["x"]}
    y = np.log(definition["y"]) if "response" in definition else definition["y"]
    result = lw.fit(form(definition["model"]), x, y, definition["starts"][start])
    assert result.success
    assert_allclose(result.stderr, file["reference"]["stderr"], rtol=1e-5)


@BOTH_FORMS
@pytest.mark.parametrize("absolute", [False, True])
def test_fit_correlated_errors_matches_generalized_least_squares(line, absolute):
    C = 0.04 * 0.6 ** np.abs(np.subtract.outer(np.arange(20), np.arange(20))) * np.outer(1 + X, 1 + X)
    covariance = np.linalg.inv(LINE.T @ np.linalg.solve(C, LINE))
    expected = covariance @ LINE.T @ np.linalg.solve(C, Y)
    chisqr = (Y - LINE @ expected) @ np.linalg.solve(C, Y - LINE @ expected)
    result = lw.fit(line, X, Y, {"a": 0, "b": 0}, sigma=C, absolute_sigma=absolute)
    assert_allclose(result.x, expected, rtol=1e-8)
    assert_allclose(result.chisqr, chisqr, rtol=1e-12)
    assert_allclose(result.covariance, covariance * (1 if absolute else chisqr / 18), rtol=1e-6)


@BOTH_FORMS
def test_statistics_straight_line_match_closed_forms(line):
    result, reference = lw.fit(line, X, Y, {"a": 0, "b": 0}), stats.linregress(X, Y)
    rss, t = np.sum((Y - reference.intercept - reference.slope * X) ** 2), stats.t.ppf(0.95, 18)
    assert_allclose(result.stderr, [reference.intercept_stderr, reference.stderr], rtol=1e-6)
    assert_allclose([result.r_squared, result.redchi], [reference.rvalue**2, rss / 18], rtol=1e-12)
    assert_allclose([result.aic, result.bic], 20 * math.log(rss / 20) + np.array([4, 2 * math.log(20)]), rtol=1e-12)
    for method in ("t", "profile"):
        assert_allclose(
            result.interval(0.9, method)["b"], reference.slope + t * reference.stderr * np.array([-1, 1]), rtol=1e-7
        )
    new = np.array([-1.0, 2.0, 9.0])
    leverage = 1 / 20 + (new - X.mean()) ** 2 / np.sum((X - X.mean()) ** 2)
    for kind, variance in (("confidence", leverage), ("prediction", 1 + leverage)):
        center, half_width = reference.intercept + reference.slope * new, t * np.sqrt(variance * rss / 18)
        assert_allclose(result.band(new, 0.9, kind), [center - half_width, center + half_width], rtol=1e-6)


def test_profile_interval_is_invariant_to_reparameterization():
    y = 0.3 * X + 2 * make_perturbation(20, 3)
    rate = lw.fit("a + b*x", X, y, {"a": 0, "b": 1}).interval()["b"]
    result = lw.fit("a + x/tau", X, y, {"a": 0, "tau": 1})
    assert rate[0] < 0 < rate[1]  # So the data allow any large tau.
    low, high = result.interval(method="profile", names="tau")["tau"]
    assert_allclose(low, 1 / rate[1], rtol=1e-6)
    assert high == math.inf


def test_interval_stops_at_bound_or_domain_edge():
    y = 0.3 * X + 2 * make_perturbation(20, 3)
    bounded = lw.fit("a + b*x", X, y, {"a": 0, "b": 1}, bounds={"b": (0, None)})
    assert bounded.interval()["b"][0] == bounded.interval(method="profile")["b"][0] == 0
    low, high = lw.fit("a + sqrt(c)*x", X, y, {"a": 0, "c": 0.1}).interval(method="profile")["c"]
    assert_allclose([low, high], [0, bounded.interval()["b"][1] ** 2], rtol=1e-6, atol=1e-6)


def test_profile_interval_zero_counts_matches_likelihood_limit():
    # With no count in 4 channels, the deviance of a background b is 8b.
    result = lw.fit("a*x + b*(1 - x)", [0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 9, 7], {"a": 5, "b": 1}, loss="poisson")
    assert_allclose(result.interval(method="profile")["b"], [0, stats.chi2.ppf(0.95, 1) / 8], rtol=1e-6, atol=1e-9)
    assert_allclose(result.stderr, [2.0, 0.5], rtol=1e-6)  # √(8/2); and as if a count were expected in each of the 4.


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_profile_interval_single_parameter_matches_t_at_any_scale(unit):
    result = lw.fit("b*x", X, unit * Y, {"b": unit})
    assert_allclose(result.interval(method="profile")["b"], result.interval()["b"], rtol=1e-7)


@pytest.mark.parametrize("noise", ["gaussian", "poisson"])
def test_interval_and_band_have_nominal_coverage(noise):
    rng, truth, trials = np.random.default_rng(0), {"a": 40.0, "tau": 1.3, "c": 5.0}, 1500
    x = np.linspace(0.0, 6.0, 14)
    mean, covered_count = 40 * np.exp(-x / 1.3) + 5, np.zeros(5)
    for _ in range(trials):
        y, new_sample = rng.poisson(mean, (2, 14)) if noise == "poisson" else rng.normal(mean, 1.5, (2, 14))
        result = lw.fit("a*exp(-x/tau) + c", x, y, truth, loss="poisson" if noise == "poisson" else "linear")
        pairs = [*zip(truth.values(), result.interval().values())]
        pairs += [(mean, result.band()), (new_sample, result.band(kind="prediction"))]
        covered_count += [np.mean((low <= value) & (value <= high)) for value, (low, high) in pairs]
    assert_allclose(covered_count / trials, 0.95, rtol=0, atol=0.02)


def test_profile_interval_nonlinear_model_has_nominal_coverage():
    rng, x = np.random.default_rng(0), np.linspace(0.2, 3.0, 8)
    covered_count = 0
    for _ in range(600):
        result = lw.fit("top*x/(half + x)", x, rng.normal(5 * x / (2 + x), 0.15), {"top": 5, "half": 2})
        low, high = result.interval(method="profile", names=["half"])["half"]
        covered_count += low <= 2 <= high
    assert 0.93 <= covered_count / 600 <= 0.97


def test_fit_poisson_counts_matches_maximum_likelihood():
    counts, exposure = np.array([0, 3, 1, 0, 7, 4]), np.array([0.5, 2, 1, 1, 4, 3])
    rate = counts.sum() / exposure.sum()
    for model, p0 in (("rate*x", None), (lambda x, rate: rate * x, [5])):
        result = lw.fit(model, exposure, counts, p0, loss="poisson")
        assert_allclose([result.x[0], result.stderr[0]], [rate, math.sqrt(rate / exposure.sum())], rtol=1e-6)
        deviance = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, rate * exposure)).sum()
        assert_allclose(result.chisqr, deviance, rtol=1e-12)
    with pytest.raises(lw.InputError, match="no sigma"):
        lw.fit("rate*x", exposure, counts, sigma=1.0, loss="poisson")


@pytest.mark.parametrize("model", ["a + b*c*x + d*max(x - 9, 0)", lambda x, a, b, c, d: a + b * c * x + d * (x > 9)])
def test_stderr_is_infinite_only_for_undetermined_parameters(model):
    result, line = lw.fit(model, X, Y, dict.fromkeys("abcd", 1.5)), lw.fit("a + b*x", X, Y)
    assert_allclose(result.stderr, [line.stderr[0], np.inf, np.inf, np.inf], rtol=1e-5)
    assert result.dof == 18
    assert list(result.undetermined) == ["b", "c", "d"]
    assert "from c" in result.undetermined["b"]
    assert "no effect" in result.undetermined["d"]
    assert np.isinf(result.covariance[1:]).all()
    # The curve itself is determined, until x reaches the term that is zero at every data point.
    assert_allclose(result.band([3.0]), line.band([3.0]), rtol=1e-5)
    assert_allclose(result.band([10.0]), [[-np.inf], [np.inf]], rtol=0)


@pytest.mark.parametrize("m", [5, 300, 100_000])
@pytest.mark.parametrize("text", ["a*exp(b - k*x)", "a*exp(-(k + b)*x)", "(a + b)*exp(-k*x)", "a*exp(-x*k/b)"])
@pytest.mark.parametrize("form", [str, as_function])
def test_undetermined_detects_redundancy_at_any_point_count(form, text, m):
    x = np.linspace(0.0, 3.0, m)
    result = lw.fit(
        form(text), {"x": x}, 3 * np.exp(-1.1 * x) + 0.01 * make_perturbation(m, 3), {"a": 2.1, "b": 0.7, "k": 0.9}
    )
    assert "b" in result.undetermined
    assert len(result.undetermined) == 2


def test_stderr_ill_conditioned_fit_is_accurate():
    result, centered = lw.fit("a + b*x", 1.7e9 + X, Y), lw.fit("a + b*x", X, Y)
    assert_allclose(result.stderr[1], centered.stderr[1], rtol=1e-5)


def test_stderr_zero_dof_is_finite_only_with_absolute_sigma():
    result = lw.fit("a + b*x", [0, 1], [1, 3], sigma=0.5)
    assert np.isinf(result.stderr).all()
    assert "degree of freedom" in result.undetermined["a"]
    assert result.interval()["a"] == (-np.inf, np.inf)
    assert_allclose(
        lw.fit("a + b*x", [0, 1], [1, 3], sigma=0.5, absolute_sigma=True).stderr, [0.5, math.sqrt(0.5)], rtol=1e-14
    )


@BOTH_FORMS
def test_covariance_fixed_parameter_is_zero_and_keeps_dof(line):
    result = lw.fit(line, X, Y, {"a": 1, "b": 0}, fixed="a")
    slope = X @ (Y - 1) / (X @ X)
    assert_allclose(result.covariance, [[0, 0], [0, np.sum((Y - 1 - slope * X) ** 2) / 19 / (X @ X)]], rtol=1e-6)
    assert result.interval(method="profile")["a"] == (1, 1)
    assert not result.undetermined


@given(st.integers(-170, 170), st.integers(-100, 100))
def test_stderr_scales_with_data_units(y_power, x_power):
    y, u, v = 3 * np.exp(-X / 1.3) + 0.05 * make_perturbation(20, 7), 10.0**y_power, 10.0**x_power
    unscaled = lw.fit("a*exp(-x/tau)", X, y, {"a": 2, "tau": 1})
    scaled = lw.fit("a*exp(-x/tau)", v * X, u * y, {"a": 2 * u, "tau": v})
    assert_allclose(scaled.stderr / [u, v], unscaled.stderr, rtol=1e-7)
    assert_allclose(
        [scaled.correlation[0, 1], scaled.r_squared], [unscaled.correlation[0, 1], unscaled.r_squared], rtol=1e-7
    )


@pytest.mark.parametrize("method", ["scipy-trf", "varpro", "dogleg", "newton"])
def test_stderr_is_independent_of_method(method):
    y = 3 * np.exp(-X / 1.3) + 0.05 * make_perturbation(20, 7)
    default, other = (lw.fit("a*exp(-x/tau)", X, y, {"a": 2, "tau": 1}, method=name) for name in ("auto", method))
    assert_allclose(other.stderr, default.stderr, rtol=1e-5)


def test_prediction_band_unequal_errors_requires_sigma():
    result = lw.fit("a + b*x", X, Y, sigma=0.1 + X)
    with pytest.raises(lw.InputError, match="sigma"):
        result.band([1.0], kind="prediction")
    assert_allclose(result.band(X, kind="prediction", sigma=0.1 + X), result.band(kind="prediction"), rtol=1e-14)


def test_band_point_outside_domain_is_nan_only_there():
    result = lw.fit(np.errstate(all="ignore")(lambda x, a, b: a + b * np.sqrt(x)), X, Y, [1, 1])
    low, _ = result.band([-1.0, 2.0])
    assert np.isnan(low[0])
    assert_allclose(low[1], result.band(2.0)[0], rtol=1e-9)


def test_stderr_zero_estimate_is_accurate():
    """A parameter whose best value is zero must still get the right uncertainty."""
    x = np.linspace(-2.0, 2.0, 21)
    y = 3.0 + 0.02 * np.cos(7 * x)  # symmetric, so the best slope is zero

    def model(x, level, slope):
        return level + slope * x

    result = lw.fit(model, x, y, p0=[1.0, 1.0])
    assert result.success
    assert_allclose(result.x, [3.001250312105, 0.0], rtol=0, atol=1e-6)
    assert_allclose(result.stderr, [0.003159897101788, 0.002609199157947], rtol=1e-3)


def test_stderr_badly_scaled_parameters_is_accurate():
    """Parameters of very different size must not make an uncertainty collapse to zero."""
    t = np.linspace(0.0, 6.0, 30)

    def model(t, density, rate):
        return 1e-18 * density * np.exp(-rate * t)

    y = model(t, 4e18, 0.6) + 0.02 * make_perturbation(30, 8)
    result = lw.fit(model, t, y, p0=[3e18, 0.5], bounds=([0.0, 0.0], [np.inf, np.inf]))
    assert result.success
    assert_allclose(result.x, [3.993577034223e18, 0.6018575838579], rtol=1e-5)
    assert_allclose(result.stderr, [6619329664962000.0, 0.001516406189768], rtol=1e-3)


def test_stderr_redundant_parameters_is_not_small():
    """Parameters that the data cannot separate must not get small error bars."""
    x = np.linspace(1.0, 8.0, 15)
    y = 6.0 * x + 0.1 * make_perturbation(15, 5)
    result = lw.fit(lambda x, a, b: a * b * x, x, y, p0=[2.0, 2.0], bounds=([0, 0], [50, 50]))
    assert_allclose(result.x[0] * result.x[1], (x @ y) / (x @ x), rtol=1e-6)
    assert not np.any(result.stderr < 10.0)  # infinite, NaN or huge are all acceptable

    def model(x, slope, kink):
        return slope * x + kink * np.maximum(x - 10, 0)  # no point lies beyond the kink

    result = lw.fit(model, x, y, p0=[2.0, 2.0], bounds=([0, 0], [50, 50]))
    assert_allclose(result.x[0], (x @ y) / (x @ x), rtol=1e-6)
    assert not result.stderr[1] < 10.0


@pytest.mark.parametrize("level", [2.0, 0.1, -7e20])
@pytest.mark.parametrize("sigma", [None, 0.3])
def test_fit_constant_data_leaves_lifetime_undetermined(level, sigma):
    result = lw.fit("a*exp(-x/tau) + c", X, np.full(20, level), {"a": level / 2, "tau": 1, "c": 0}, sigma=sigma)
    assert list(result.undetermined) == ["tau"]
    assert result.stderr[1] == np.inf
    assert_allclose(result.params["c"], level, 1e-14)


def test_fit_poisson_mean_at_zero_advises_bounds_that_succeed():
    x = np.linspace(0, 6, 30)
    counts = np.random.default_rng(0).poisson(3 * np.exp(-x) + 0.05, (20, 30))
    model, start = "a*exp(-x/tau) + c", {"a": 1, "tau": 1, "c": 0.1}
    fits = [lw.fit(model, x, y, start, loss="poisson") for y in counts]
    advised = [y for y, fit in zip(counts, fits) if "Bound the amplitude" in fit.message]
    assert advised
    assert all(lw.fit(model, x, y, start, loss="poisson", bounds=(0, None)).success for y in advised)


@pytest.mark.parametrize("distance", np.geomspace(1e-10, 1e-17, 15))
@pytest.mark.parametrize("method", ["auto", "scipy-trf"])
def test_rank_nearly_dependent_columns_agrees_with_statistics(method, distance):
    x = {"u": 1 + X, "v": (1 + X) * (1 + distance * make_perturbation(20, 3))}
    original = lw.fit("a*u + b*v", x, Y, {"a": 1, "b": 1}, method=method)
    results = [original, pickle.loads(pickle.dumps(original)), original.replace(nit=0)]
    assert not any("_uncertainty" in vars(result) for result in results)  # The rank is computed on first use.
    for result in results:
        assert result.rank == original.rank == result.points - result.dof
        assert np.isfinite(result.stderr).all() == (result.rank == 2)
        likelihood_term = 20 * math.log(result.chisqr / 20)
        assert_allclose([result.aic, result.bic], likelihood_term + result.rank * np.array([2, math.log(20)]), 1e-12)
    # The tolerance for 20 rows is 1.5e-14.
    assert original.rank in ((2,) if distance > 5e-14 else (1,) if distance < 5e-15 else (1, 2))
