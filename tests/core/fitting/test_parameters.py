import functools

import numpy as np
import pytest

import leastwise as lw
from support import assert_allclose, make_perturbation

X = np.linspace(0.0, 5.0, 25)
Y = 3 * np.exp(-X / 1.3) + 0.5
TRUTH = {"a": 3.0, "tau": 1.3, "c": 0.5}
FORMULA = "a*exp(-x/tau) + c"


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def decay_jacobian(x, a, tau, c):
    return np.column_stack([np.exp(-x / tau), a * x / tau**2 * np.exp(-x / tau), np.ones_like(x)])


class Decay:
    def __call__(self, x, a, tau, c=0.0):
        return decay(x, a, tau, c)


@pytest.mark.parametrize(
    "model",
    [
        FORMULA,
        lw.Formula(FORMULA),
        decay,
        Decay(),
        functools.partial(decay, c=9.0),
        lambda x, *, a, tau, c: decay(x, a, tau, c),
        lambda x, **p: decay(x, **p),
    ],
)
def test_fit_dict_p0_sets_parameter_order(model):
    result = lw.fit(model, X, Y, {"c": 0, "a": 1, "tau": 1})
    assert result.names == tuple(result.params) == ("c", "a", "tau")
    assert_allclose(result.x, [0.5, 3, 1.3], rtol=1e-9)


def test_fit_sequence_p0_takes_names_from_signature():
    assert lw.fit(Decay(), X, Y, [1, 1]).names == ("a", "tau")
    assert lw.fit(lambda x, a, *p: decay(x, a, *p), X, Y, (1, 1, 0)).names == ("a", "p[1]", "p[2]")
    assert lw.fit(lambda x, k: k * x, X, Y, 1).names == ("k",)


@pytest.mark.parametrize("p0", [[1, 1, 0], {"c": 0, "a": 1, "tau": 1}])
def test_fit_jac_columns_follow_signature_order(p0):
    y = Y + 0.01 * make_perturbation(25, 3)
    exact, result = lw.fit(decay, X, y, p0, jac=decay_jacobian, sigma=1 + X), lw.fit(decay, X, y, p0, sigma=1 + X)
    assert exact.njev
    assert_allclose([exact.x, exact.stderr], [result.x, result.stderr], rtol=1e-6)


@pytest.mark.parametrize("model", [FORMULA, decay])
@pytest.mark.parametrize(
    "settings",
    [
        {"fixed": "c"},
        {"fixed": ["c"]},
        {"fixed": [2]},
        {"fixed": np.array([-1])},
        {"fixed": {"c": 0.4}, "p0": {"a": 1, "tau": 1, "c": 7}},
        {"fixed": {"c": 0.4}, "p0": {"a": 1, "tau": 1}},
        {"bounds": {"c": (0.4, 0.4)}},
        {"bounds": ([0, 0, 0.4], [9, 9, 0.4])},
    ],
)
def test_fit_fixed_parameter_matches_reduced_model(model, settings):
    reduced = lw.fit("a*exp(-x/tau) + 0.4", X, Y, {"a": 1, "tau": 1})
    result = lw.fit(model, X, Y, **({"p0": {"a": 1, "tau": 1, "c": 0.4}} | settings))
    assert (result.params["c"], result.free.tolist(), result.at_bound) == (0.4, [True, True, False], ())
    assert_allclose([result.x[:2], result.stderr[:2]], [reduced.x, reduced.stderr], rtol=1e-6)


def test_fit_all_parameters_fixed_only_evaluates():
    result = lw.fit(FORMULA, X, Y + 1, TRUTH, fixed=list(TRUTH))
    assert result.success
    assert_allclose([result.chisqr, result.dof], [25, 25], rtol=1e-14)


def test_fit_fixed_exponent_allows_negative_base():
    assert_allclose(
        lw.fit("a*(x - c)^n", X, 2 * (X - 1) ** 2, {"a": 1, "c": 2}, fixed={"n": 2}).x, [2, 1, 2], rtol=1e-10
    )


@pytest.mark.parametrize("bounds", [{"tau": (None, 1.0)}, (0, [np.inf, 1.0, np.inf])])
def test_fit_active_bound_is_listed_in_at_bound(bounds):
    result = lw.fit(FORMULA, X, Y, {"a": 1, "tau": 0.5, "c": 0}, bounds=bounds)
    assert (result.params["tau"], result.at_bound) == (1.0, ("tau",))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (FORMULA, {"p0": {"a": 1}}, "no start for 'tau'$"),
        (FORMULA, {"p0": {"tau": 1}, "method": "dogleg"}, "no start for 'a', 'c'"),
        (FORMULA, {"p0": {"tau": 1}, "fixed": "c"}, "no start for 'c'"),
        (FORMULA, {"p0": TRUTH | {"b": 1}}, "p0 names 'b'"),
        (FORMULA, {"p0": TRUTH | {"x": 1}}, "a predictor"),
        (FORMULA, {"p0": [3, 1, 0]}, "dict by name"),
        ("a*t", {"p0": {"a": 1}}, "uses no predictor"),
        ("a*x + b*t", {"x": {"t": X}, "p0": {"a": 1, "b": 1}}, "no column of that name"),
        ("a*b*x", {}, "no start for 'a', 'b', and as parameters .* would act as one"),
        ("a*e^(-k*x)", {"p0": {"k": 1}}, r"no start for 'e'.*exp\(u\)"),
        (FORMULA, {"p0": TRUTH, "weights": Y}, "pass sigma"),
        ("2*x", {}, "no parameter"),
        (decay, {}, "no start for 'a', 'tau', 'c'"),
        (decay, {"p0": [1, 1]}, "no start for 'c'"),
        (decay, {"p0": [1, 1, 1, 1]}, "takes 3"),
        (decay, {"p0": TRUTH | {"b": 1}}, "p0 names 'b'"),
        (decay, {"p0": [1, np.nan, 0]}, "'tau' starts at nan"),
        (decay, {"p0": TRUTH | {"c": [1, 2]}}, "'c' must be one number"),
        (decay, {"p0": TRUTH | {"c": "1"}}, "'c' must hold numbers"),
        (decay, {"p0": TRUTH, "bounds": {"tau": (2, 3)}}, "'tau' starts at 1.3, outside"),
        (decay, {"p0": TRUTH, "bounds": {"tau": (3, 0)}}, "bounds of 'tau' leave no value"),
        (decay, {"p0": TRUTH, "bounds": {"tau": 3}}, "bounds of 'tau' must be a pair"),
        (decay, {"p0": TRUTH, "bounds": {"t": (0, 3)}}, "bounds names 't'"),
        (decay, {"p0": TRUTH, "fixed": ["t"]}, "fixed names 't'"),
        (decay, {"p0": TRUTH, "fixed": [3]}, "indices of the 3"),
        (decay, {"p0": TRUTH, "fixed": [False, True, False]}, "not True and False"),
        (decay, {"p0": TRUTH, "starts": 0}, "starts"),
        (decay, {"p0": TRUTH, "starts": 2, "seed": -1}, "seed"),
        (decay, {"p0": TRUTH, "sigmas": 1}, "no option 'sigmas'"),
        (None, {"p0": TRUTH}, "model must be"),
    ],
)
def test_fit_invalid_parameters_raises_input_error(model, settings, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(model, **({"x": X, "y": Y} | settings))


def test_fit_model_exception_propagates():
    def failing_model(x, a):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        lw.fit(failing_model, X, Y, [1])


@pytest.mark.parametrize("method", ["auto", "varpro"])
@pytest.mark.parametrize("settings", [{}, {"loss": "soft_l1"}, {"loss": "poisson"}, {"bounds": {"a": (1, 5)}}])
def test_fit_linear_parameters_need_no_start(method, settings):
    result = lw.fit(FORMULA, X, Y, {"tau": 30}, method=method, **settings)
    assert result.success
    assert_allclose([result.params[name] for name in TRUTH], list(TRUTH.values()), rtol=1e-6)


def test_fit_product_with_one_factor_fixed_needs_no_start():
    for started, other in ("ab", "ba"):
        assert_allclose(lw.fit("a*b*x + 1", X, 6 * X + 1, fixed={started: 2}).params[other], 3, rtol=1e-12)


def wave(x, a, w):
    return a * np.sin(w * x)


@pytest.mark.parametrize("model", ["a*sin(w*x)", wave])
def test_fit_multistart_finds_global_minimum_reproducibly(model):
    y, settings = wave(X, 2, 7.3) + 0.05 * make_perturbation(25, 3), {"p0": {"a": 1, "w": 1}, "bounds": (0, [5, 12])}
    assert abs(lw.fit(model, X, y, **settings).params["w"] - 7.3) > 1
    result, repeated = (lw.fit(model, X, y, starts=20, seed=4, **settings) for _ in range(2))
    assert_allclose(result.x, [2, 7.3], rtol=1e-2)
    assert_allclose(repeated.start_costs, result.start_costs, rtol=0)
    assert_allclose(result.cost, result.start_costs.min(), rtol=1e-9)


@pytest.mark.parametrize("max_nfev", [None, 100])
def test_fit_multistart_respects_bounds_and_max_nfev(max_nfev):
    calls = []

    def model(x, a, k):
        calls.append(k)
        return a * np.sqrt(x + k) if k >= 0 else np.full_like(x, np.nan)

    result = lw.fit(model, X, np.sqrt(X + 1), [2, 2], bounds={"k": (-3, 3)}, starts=10, max_nfev=max_nfev)
    assert result.nfev == len(calls) <= (max_nfev or np.inf)
    assert np.abs(calls).max() <= 3
    assert_allclose(result.x, [1, 1], rtol=1e-8)


@pytest.mark.parametrize("term", ["b*u", "u*t*b", "b*t/u", "b + u", "-b*sin(t)*u", "t*(b - u)"])
@pytest.mark.parametrize("start", [{}, {"b": 1}])
def test_fit_missing_predictor_raises_input_error(term, start):
    with pytest.raises(lw.InputError, match=r"no start for .*'u'"):
        lw.fit(f"a*exp(-t/tau) + {term}", {"t": X}, Y, {"tau": 1} | start)


def test_fit_product_with_fixed_or_reused_factor_is_accepted():
    assert_allclose(lw.fit("a/tau*exp(-x/tau) + c", X, Y, {"tau": 1}).params["a"], 3 * 1.3, 1e-9)
    assert_allclose(lw.fit("a*gain*exp(-x/tau) + c", X, Y, {"tau": 1}, fixed={"gain": 2}).params["a"], 1.5, 1e-9)
