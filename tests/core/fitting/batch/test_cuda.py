"""`device="cuda"`: on a GPU if there is one, and otherwise with the GPU compiler's output run on the CPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import leastwise as lw
from core.fitting.batch import mock_gpu
from leastwise.compiler import kernels
from support import assert_allclose

DECAY, START = "a*exp(-x/tau) + c", {"a": 80.0, "tau": 1.0, "c": 5.0}
X = np.linspace(0.0, 6.0, 12)


def make_counts(*shape):
    rng = np.random.default_rng(0)
    a, tau = rng.uniform(300, 600, (*shape, 1)), rng.uniform(0.8, 2.0, (*shape, 1))
    return rng.poisson(a * np.exp(-X / tau) + 10).astype(np.uint16)


@pytest.fixture(scope="module")
def cuda():
    cuda = pytest.importorskip("numba_cuda_mlir.cuda", reason="numba-cuda-mlir is not installed")
    with pytest.MonkeyPatch.context() as patch:
        if not cuda.is_available():
            context = SimpleNamespace(device=SimpleNamespace(compute_capability=(9, 0)))
            patch.setattr("numba_cuda_mlir.numba_cuda.cudadrv.devices.get_context", lambda: context)
            mock_gpu.install_mock(patch, cuda)
        yield cuda


def assert_matches_cpu(batch, *arguments, **options):
    expected = lw.fit_many(*arguments, **options)
    x, stderr, cost, status = (
        array if isinstance(array, np.ndarray) else array.copy_to_host()
        for array in (batch.x, batch.stderr, batch.cost, batch.status)
    )
    assert np.array_equal(status, expected.status)
    solved = expected.success
    assert solved.any()
    assert_allclose(x[solved], expected.x[solved], rtol=1e-6)
    assert_allclose(stderr[solved], expected.stderr[solved], rtol=1e-3)
    assert_allclose(cost[solved], expected.cost[solved], rtol=1e-9)
    assert np.array_equal(np.isnan(x), np.isnan(expected.x))


@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": {"tau": (0.9, 1.3)}}, {"sigma": 1 + X, "absolute_sigma": True}, {"nan_policy": "omit"}],
    ids=lambda options: "-".join(options),
)
def test_fit_many_cuda_with_options_matches_cpu(cuda, options):
    Y = make_counts(2, 5).astype(float)
    Y[0, 1, 3], Y[1, 2] = np.nan, 100 + 5 * X  # A gap, and a line that the model rarrayes only at infinity.
    Y[1, 3, :] = np.inf
    batch = lw.fit_many(DECAY, X, Y, START, device="cuda", chunk_size=4, **options)
    assert_matches_cpu(batch, DECAY, X, Y, START, **options)
    assert_allclose(batch[0, 0].x, batch.x[0, 0], rtol=0)


def test_fit_many_cuda_other_functions_loss_and_method_match_cpu(cuda):
    formula = "a*exp(-x/tau) + c*(2 + tanh(x)*sin(x)*cos(x/tau) + erf(x)*log(2 + x)^tau/100 + max(x - 5, 0))"
    Y, options = make_counts(4).astype(int), {"loss": "poisson", "method": "lm-geodesic", "fixed": ["c"]}
    Y[1, 8:], Y[2, 3] = 0, -1
    batch = lw.fit_many(formula, X, Y, START, device="cuda", **options)
    assert list(batch.success) == [True, True, False, True]
    assert_matches_cpu(batch, formula, X, Y, START, **options)


def test_fit_many_cuda_pure_noise_has_statuses_of_cpu(cuda):
    """Most of these need the second pass. A long path depends on rounding, so a few may end differently."""
    Y = np.random.default_rng(0).normal(size=(500, len(X)))
    batch, expected = (lw.fit_many(DECAY, X, Y, START, device=device) for device in ("cuda", "cpu"))
    same = (batch.status == expected.status) & np.isclose(batch.cost, expected.cost, rtol=1e-4)
    assert len(set(expected.status[same])) > 1
    assert same.mean() > 0.9


def test_gather_rows_clipping_keeps_nan(cuda):
    from leastwise.compiler.cuda import GPU
    from leastwise.fitting.batch.cuda_input import gather_rows

    source, target = cuda.to_device(np.array([[np.nan, -5.0, 0.5, np.inf]])), cuda.device_array((1, 1, 4))
    kernels.link(gather_rows, {}, GPU)[1, 32, 0](source, 0, 0.0, 1.0, target, 0)
    assert np.array_equal(target.copy_to_host().ravel(), [np.nan, 0.0, 0.5, 1.0], equal_nan=True)


@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_fit_many_device_input_gives_device_output(cuda, nan_policy):
    rng = np.random.default_rng(1)
    Y, x, sigma = (
        make_counts(3, 3).astype(np.float32),
        X * rng.uniform(0.9, 1.1, (3, 3, 1)),
        rng.uniform(1, 2, (3, 3, 12)),
    )
    a, c = rng.uniform(50, 900, (3, 3)), rng.uniform(1, 9, (3, 1))
    Y[0, 1, 2], x[0, 2, 5], x[1, 0, 11], sigma[1, 1, 0], sigma[1, 2, 0], a[2, 0] = (
        np.nan,
        np.nan,
        np.inf,
        0,
        np.nan,
        np.nan,
    )
    options = {"nan_policy": nan_policy, "bounds": {"a": (100, 800)}, "chunk_size": 4}
    on_device = [cuda.to_device(array) for array in (x, Y, a, sigma)]
    batch = lw.fit_many(
        DECAY, *on_device[:2], START | {"a": on_device[2], "c": c}, sigma=on_device[3], device="cuda", **options
    )
    assert all(hasattr(array, "__cuda_array_interface__") for array in (batch.x, batch.stderr, batch.cost, batch.nit))
    assert_matches_cpu(batch, DECAY, x, Y, START | {"a": a, "c": c}, sigma=sigma, **options)
    assert f"{6 if nan_policy == 'propagate' else 3} not-finite" in repr(batch)
    assert batch.params["tau"].shape == batch.success.shape == (3, 3)
    assert np.array_equal(on_device[1].copy_to_host(), Y, equal_nan=True)
    with pytest.raises(lw.InputError, match="read back"):
        batch[0, 0]


def test_fit_many_integer_strided_and_shared_device_arrays_match_cpu(cuda):
    Y, table = make_counts(5), np.array([[300.0, 1.0]]) + np.arange(5)[:, None] / 10
    frames, columns = cuda.to_device(np.asfortranarray(Y)), cuda.to_device(table)
    start = {"a": columns[:, 0], "tau": columns[:, 1], "c": 5.0}
    batch = lw.fit_many(DECAY, cuda.to_device(X), frames, start, sigma=2.0, device="cuda")
    assert_matches_cpu(batch, DECAY, X, Y, START | {"a": table[:, 0], "tau": table[:, 1]}, sigma=2.0)


def test_fit_many_wrong_device_or_shape_names_the_argument(cuda):
    Y, to_device = make_counts(2, 3), cuda.to_device
    for changes, words in [
        ({"device": "cpu"}, "Y is on a GPU; pass device='cuda'"),
        ({"Y": Y, "sigma": to_device(np.ones(12))}, "sigma is on a GPU; put Y there too"),
        ({"Y": to_device(np.asfortranarray(Y))}, "C-contiguous"),
        ({"Y": to_device(Y + 0j)}, "real numbers"),
        ({"p0": START | {"a": to_device(np.ones(6))}}, r"a is on the GPU with shape \(6,\)"),
    ]:
        with pytest.raises(lw.InputError, match=words):
            lw.fit_many(**{"model": DECAY, "x": X, "Y": to_device(Y), "p0": START, "device": "cuda", **changes})


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_fit_many_cuda_output_has_the_library_of_y(cuda, library):
    if cuda.stream.__module__ == mock_gpu.__name__:
        pytest.skip("there is no NVIDIA GPU")
    xp, Y = pytest.importorskip(library), make_counts(100_000).astype(float)
    on_device = xp.asarray(Y) if library == "cupy" else xp.asarray(Y, device="cuda")
    batch = lw.fit_many(DECAY, X, on_device, START, device="cuda")
    assert type(batch.x) is type(batch.success) is type(on_device)
    assert_allclose(batch.x.tolist(), lw.fit_many(DECAY, X, Y, START).x, rtol=1e-6)


def test_fit_many_cuda_buffers_are_reused_across_threads_and_sizes(cuda, monkeypatch):
    monkeypatch.setattr("leastwise.base.threads.get_thread_count", lambda: 3)
    for fit_count, chunk_size in [(60, 7), (5, None), (90, 40)]:
        Y = make_counts(fit_count)
        batch = lw.fit_many(DECAY, X, Y, START, device="cuda", chunk_size=chunk_size)
        assert_matches_cpu(batch, DECAY, X, Y, START)


@pytest.mark.parametrize("chunk_size", [None, 4])
@pytest.mark.parametrize("fixed", [None, ["c"]])
def test_fit_many_contiguous_doubles_on_device_match_cpu_and_are_unchanged(cuda, chunk_size, fixed):
    Y, options = make_counts(9).astype(float), {"fixed": fixed, "bounds": {"a": (100, 500)}}
    Y[2], Y[4, 5], start = 7.0, np.nan, START | {"a": np.linspace(50, 900, 9)}
    batch = lw.fit_many(
        DECAY, X, on_device := cuda.to_device(Y), start, device="cuda", chunk_size=chunk_size, **options
    )
    assert_matches_cpu(batch, DECAY, X, Y, start, **options)
    assert np.array_equal(on_device.copy_to_host(), Y, equal_nan=True)


def test_fit_many_cuda_missing_extra_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda_mlir", None)
    with pytest.raises(lw.InputError, match=r'gpu extra.*pip install "numba-cuda-mlir\[cu13\]"'):
        lw.fit_many(DECAY, X, make_counts(2), START, device="cuda")


def test_fit_many_cuda_missing_gpu_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda_mlir", SimpleNamespace(cuda=SimpleNamespace(is_available=bool)))
    with pytest.raises(lw.InputError, match="no usable GPU"):
        lw.fit_many(DECAY, X, make_counts(2), START, device="cuda")
