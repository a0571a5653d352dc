import gc
import pickle
import signal

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import leastwise as lw
from leastwise import Status
from leastwise.kit import Method, line_search
from support import assert_allclose

DECAY, START = "a*exp(-x/tau) + c", {"a": 80.0, "tau": 1.0, "c": 5.0}
X = np.linspace(0.0, 6.0, 37)


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def make_curves(*shape, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    true_parameters = np.array([100.0, 1.3, 10.0]) * rng.uniform(0.6, 1.5, (*shape, 3))
    clean = decay(X, *np.moveaxis(true_parameters, -1, 0)[..., None])
    return clean + noise * rng.normal(size=clean.shape), true_parameters


def assert_matches_fit(batch, index, single_fit):
    assert batch.success[index] == single_fit.success
    assert_allclose(batch.x[index], single_fit.x, rtol=1e-6)
    assert_allclose(batch.stderr[index], single_fit.stderr, rtol=1e-3)
    assert_allclose(batch.cost[index], single_fit.cost, rtol=1e-9)


@pytest.mark.parametrize("method", ["auto", "lm-marquardt", "lm-geodesic", "bfgs"])
def test_fit_many_compiled_matches_fit(method):
    Y, _ = make_curves(30)
    start = {"a": 10.0, "tau": 4.0, "c": 0.0}
    batch = lw.fit_many(DECAY, X, Y, start, method=method)
    assert batch.compiled
    assert batch.success.all()
    for k, y in enumerate(Y):
        assert_matches_fit(batch, k, lw.fit(DECAY, X, y, start, method=method))
    assert_allclose(batch.x[0], lw.least_squares(lambda p: decay(X, *p) - Y[0], [10, 4, 0], method=method).x, rtol=1e-6)


def test_fit_many_limited_max_nfev_matches_fit_history():
    Y, _ = make_curves(5)
    for max_nfev in (2, 3, 4):
        batch = lw.fit_many(DECAY, X, Y, START, method="lm-marquardt", max_nfev=max_nfev)
        assert (batch.status == Status.BUDGET_EXHAUSTED).all()
        assert_allclose(
            batch.x[3], lw.fit(DECAY, X, Y[3], START, method="lm-marquardt").history[max_nfev - 1].x, rtol=1e-10
        )


@pytest.mark.parametrize("unit", [1.0, 1e-200, 1e200])
def test_fit_many_exact_data_recovers_parameters_at_any_scale(unit):
    Y, true_parameters = make_curves(50, noise=0.0)
    batch = lw.fit_many(DECAY, X, unit * Y, {"a": 80 * unit, "tau": 1.0, "c": 0.0})
    assert batch.success.all()
    assert_allclose(batch.x, true_parameters * [unit, 1, unit], rtol=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": {"tau": (0.9, 1.2), "c": (0, None)}},
        {"fixed": ["c"]},
        {"bounds": {"c": (5, 5)}},
        {"sigma": np.linspace(0.5, 2.0, 37)},
        {"sigma": 2.0, "absolute_sigma": True},
        {"loss": "soft_l1", "f_scale": 2.0},
        {"loss": "huber"},
        {"loss": "cauchy", "f_scale": 5.0},
        {"loss": "poisson"},
    ],
    ids=lambda options: "-".join(map(str, options)),
)
def test_fit_many_options_match_fit(options):
    Y = np.random.default_rng(1).poisson(make_curves(12, noise=0.0)[0]).astype(np.uint16)
    batch = lw.fit_many(DECAY, X, Y, START, method="lm-marquardt", **options)
    assert batch.success.all()
    for k, y in enumerate(Y):
        assert_matches_fit(batch, k, lw.fit(DECAY, X, y, START, method="lm-marquardt", **options))


@pytest.mark.parametrize("model", [DECAY, decay], ids=["formula", "function"])
def test_fit_many_per_fit_arguments_match_fit(model):
    Y, true_parameters = make_curves(3, 4)
    rng = np.random.default_rng(2)
    x, sigma = X * rng.uniform(0.9, 1.1, (3, 4, 1)), rng.uniform(0.5, 2.0, (3, 1, 37))
    start = {"a": 1.1 * true_parameters[..., 0], "tau": 1.0, "c": true_parameters[..., 2]}
    batch = lw.fit_many(model, x, Y, start, sigma=sigma, fixed=["c"])
    assert batch.x.shape == batch.stderr.shape == (3, 4, 3)
    assert batch.params["tau"].shape == batch.success.shape == batch.nit.shape == (3, 4)
    for i, j in np.ndindex(3, 4):
        single_fit = lw.fit(
            DECAY, x[i, j], Y[i, j], START | {"c": true_parameters[i, j, 2]}, sigma=sigma[i, 0], fixed=["c"]
        )
        assert_matches_fit(batch, (i, j), single_fit)
        assert_matches_fit(batch, (i, j), batch[i, j])


def test_fit_many_threads_chunks_and_memory_order_give_identical_results(tmp_path):
    Y = np.round(make_curves(20, 30)[0]).astype(np.int16)
    expected = lw.fit_many(DECAY, X, Y.astype(float), START)
    np.save(tmp_path / "stack.npy", np.moveaxis(Y, -1, 0).copy())
    frames = np.moveaxis(np.load(tmp_path / "stack.npy", mmap_mode="r"), 0, -1)
    for data, threads, size in [(Y, 1, None), (Y, 2, 7), (frames, 2, 64), (np.asfortranarray(Y), 1, 1)]:
        with threadpool_limits(threads):
            batch = lw.fit_many(DECAY, X, data, START, chunk_size=size)
        assert np.array_equal(batch.x, expected.x)


@pytest.mark.parametrize("model", [DECAY, decay], ids=["formula", "function"])
def test_fit_many_invalid_curve_fails_only_its_own_fit(model):
    Y, _ = make_curves(8)
    sigma, tau = np.ones_like(Y), np.ones(8)
    clean = lw.fit_many(model, X, Y, START, sigma=sigma)
    Y[1, 5], Y[2, 0], sigma[3, 7], tau[4], Y[5] = np.nan, np.inf, 0.0, np.nan, X
    with np.errstate(all="ignore"):
        batch = lw.fit_many(model, X, Y, START | {"tau": tau}, sigma=sigma)
    assert list(batch.status[1:5]) == [Status.NOT_FINITE] * 4
    assert not batch.success[5]  # A straight line, which the model reaches only at infinity.
    assert np.isnan(batch.x[1:5]).all()
    assert np.array_equal(batch.x[[0, 6, 7]], clean.x[[0, 6, 7]])
    assert not batch[1].success
    assert "y[5] is nan" in batch[1].message
    assert "4 not-finite" in batch.message


def test_fit_many_masked_or_nan_points_are_omitted():
    Y, _ = make_curves(4)
    Y[1, [3, 9]], Y[2] = np.nan, np.nan
    for batch in (
        lw.fit_many(DECAY, X, Y, START, nan_policy="omit"),
        lw.fit_many(DECAY, X, np.ma.array(np.nan_to_num(Y, nan=-999), mask=np.isnan(Y)), START),
    ):
        assert_matches_fit(batch, 1, lw.fit(DECAY, X, Y[1], START, nan_policy="omit"))
        assert list(batch.success) == [True, True, False, True]
        assert batch[1].points == 35


def test_fit_many_undetermined_parameter_has_infinite_stderr():
    batch = lw.fit_many("a*tau*x + c", X, [2 * X + np.cos(9 * X)], START)
    assert list(np.isinf(batch.stderr[0])) == [True, True, False]


def test_fit_many_two_predictors_and_many_functions_recovers_parameters():
    y, x = np.mgrid[0.2:1:6j, 0.2:1:7j].reshape(2, -1)
    formula = "a*sin(w*x)*cos(y) + tanh(b*y)*x^b + log(a + y)*erf(x) + sqrt(w*x) + atan(abs(x - 0.5)*b) + max(x, y)"
    clean = lw.Formula(formula).bind("awb", "xy").value([x, y], [2.0, 3.0, 0.7])
    batch = lw.fit_many(formula, {"x": x, "y": y}, [clean], {"a": 2.2, "w": 2.8, "b": 0.9})
    assert_allclose(batch.x[0], [2.0, 3.0, 0.7], rtol=1e-11)


@pytest.mark.parametrize(
    ("model", "method", "reason"),
    [
        (decay, "auto", "function"),
        (DECAY, "newton", "second derivatives"),
        (DECAY, "scipy-trf", "kernels"),
        (DECAY, Method("plain", lambda model, radius, p: model.gauss_newton, line_search), "kernels"),
    ],
)
def test_fit_many_uncompilable_input_is_interpreted_with_slow_reason(model, method, reason):
    Y, _ = make_curves(3)
    batch = lw.fit_many(model, X, Y, START, method=method)
    assert not batch.compiled
    assert reason in batch.slow_reason
    assert "interpreted" in repr(batch)
    assert_allclose(batch.x, lw.fit_many(DECAY, X, Y, START).x, rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Y": X}, "fit\\(\\) takes a single curve"),
        ({"Y": np.ones((2, 37), complex)}, "real numbers"),
        ({"x": X[:-1]}, "x has shape"),
        ({"x": np.ones((5, 5)), "Y": np.ones((3, 5, 5))}, "flatten"),
        ({"x": np.where(X > 3, np.nan, X)}, "x must be finite"),
        ({"sigma": X}, r"sigma must be positive, but is zero at 1 of 37 points \(index 0\)"),
        ({"p0": START | {"a": np.ones(5)}}, "p0 has shape"),
        ({"p0": {"a": 1.0}}, "no start for 'tau'"),
        ({"xtoll": 1e-3}, "Did you mean 'xtol'"),
        ({"Y": [X, np.where(X > 3, np.nan, X)], "nan_policy": "raise"}, r"fit 1 .* y\[19\] is nan"),
        ({"max_nfev": 0}, "max_nfev"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"device": "tpu"}, "device"),
        ({"model": decay, "device": "cuda"}, "only compiled"),
        ({"model": decay, "xtoll": 1e-3}, "Did you mean 'xtol'"),
    ],
)
def test_fit_many_invalid_input_raises_input_error(changes, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit_many(**{"model": DECAY, "x": X, "Y": make_curves(2)[0], "p0": START, **changes})


def test_fit_many_empty_batch_returns_empty_arrays():
    assert lw.fit_many(DECAY, X, np.empty((0, 37)), START).x.shape == (0, 3)


def test_fit_batch_pickle_excludes_data():
    Y, _ = make_curves(200)
    batch = lw.fit_many(DECAY, X, Y, START)
    pickled = pickle.dumps(batch)
    assert len(pickled) < Y.nbytes / 2
    assert np.array_equal(pickle.loads(pickled).stderr, batch.stderr)


def test_fit_many_progress_enabled_shows_bar(capsys):
    lw.fit_many(DECAY, X, make_curves(50)[0], START, progress=True)
    assert "50/50" in capsys.readouterr().err


@pytest.mark.parametrize("threads", [1, 2])
def test_fit_many_keyboard_interrupt_skips_remaining_chunks(threads, request):
    accessed_indices = []
    gc.disable()  # Python drops an interrupt that arrives in one of the collector's callbacks, and Hypothesis has one.
    request.addfinalizer(gc.enable)

    class Interrupting(np.ndarray):
        def __getitem__(self, index):
            accessed_indices.append(index)
            if len(accessed_indices) == 20:
                signal.raise_signal(signal.SIGINT)
            return np.asarray(self)[index]

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with threadpool_limits(threads), pytest.raises(KeyboardInterrupt):
        lw.fit_many(DECAY, X, np.tile(make_curves(100)[0], (2000, 1)).view(Interrupting), START, chunk_size=200)
    signal.signal(signal.SIGINT, previous)
    assert len(accessed_indices) < 500


def test_fit_many_dask_array_matches_numpy_array():
    da = pytest.importorskip("dask.array")
    Y, true_parameters = make_curves(6, 10)
    start, sigma = START | {"a": true_parameters[..., 0]}, np.sqrt(np.abs(Y))
    batch = lw.fit_many(DECAY, X, da.from_array(Y, (4, 3, 20)), start, sigma=da.from_array(sigma, (2, 5, 37)))
    assert np.array_equal(batch.x, lw.fit_many(DECAY, X, Y, start, sigma=sigma).x)
    assert_matches_fit(batch, (5, -1), batch[5, -1])
