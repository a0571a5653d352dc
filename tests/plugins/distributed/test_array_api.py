"""Arrays of other libraries are processed on their own device, where the result stays."""

import math
import tracemalloc

import numpy as np
import pytest

import leastwise as lw
from block_fixtures import set_device_block_size
from leastwise_plugins.distributed import array_api
from leastwise_problems.matrices import draw_gaussian, draw_integers, make_conditioned_matrix
from support import assert_allclose

A, x = draw_integers(3000, 4), np.array([1.0, 2.0, 3.0, 4.0])
OPTION_SETS = [
    {},
    {"refine": False},
    {"bounds": (0, 9)},
    {"method": "array-api"},
    {"weights": np.arange(3000), "ridge": 1.0},
]


@pytest.mark.parametrize("options", OPTION_SETS)
def test_lstsq_float32_device_input_returns_float64_on_device(on_device, options):
    matrix, double = on_device(A.astype(np.float32)), on_device(x)

    result = lw.lstsq(matrix, on_device((A @ x).astype(np.float32)), **options)

    assert result.backend == "array-api"
    for array in result.x, result.residual:
        assert (type(array), array.device, array.dtype) == (type(matrix), matrix.device, double.dtype)


@pytest.mark.parametrize("options", OPTION_SETS)
@pytest.mark.parametrize("cond", [10, 1e10])
def test_lstsq_host_transfers_do_not_grow_with_rows(on_device, monkeypatch, options, cond):
    sizes, to_host = [], array_api.to_host
    set_device_block_size(monkeypatch, 2**13)
    monkeypatch.setattr(array_api, "to_host", lambda array: sizes.append(math.prod(array.shape)) or to_host(array))

    assert lw.lstsq(
        on_device(make_conditioned_matrix(3000, 4, cond)), on_device(draw_gaussian(3000)), **options
    ).success

    assert 0 < max(sizes) <= 128 * 4  # A sample of the rows, at most.


@pytest.mark.parametrize(("cond", "route"), [(1e3, "normal-equations"), (1e8, "householder")])
def test_auto_on_device_uses_normal_equations_only_if_well_conditioned(on_device, cond, route):
    A = make_conditioned_matrix(3000, 4, cond)
    assert lw.lstsq(on_device(A), on_device(A @ x), refine=False).route.startswith(route)


@pytest.mark.parametrize("options", [{"refine": False}, {"refine": True}, {"method": "array-api"}])
def test_lstsq_workspace_does_not_grow_with_rows(strict, to_numpy, monkeypatch, options):
    set_device_block_size(monkeypatch, 2**13)
    A = draw_integers(200_000, 4)
    matrix, b = strict(A.astype(np.float32)), strict(A @ x)
    lw.lstsq(matrix[:100, :], b[:100], **options)

    tracemalloc.start()
    result = lw.lstsq(matrix, b, residual=False, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert_allclose(to_numpy(result.x), x, 1e-14)
    assert peak < 8 * len(A)


def test_lstsq_b_on_another_device_returns_x_on_device_of_A(strict, to_numpy):
    xp = pytest.importorskip("array_api_strict")
    result = lw.lstsq(strict(A), xp.asarray(A @ x, device=xp.Device("device2")))
    assert result.x.device == xp.Device("device1")
    assert_allclose(to_numpy(result.x), x, 1e-15)


def test_lstsq_device_without_float64_returns_numpy_array():
    xp = pytest.importorskip("array_api_strict", minversion="2.6")
    matrix, b = (xp.asarray(array.astype(np.float32), device=xp.Device("no_float64")) for array in (A, A @ x))

    result = lw.lstsq(matrix, b)

    assert type(result.x) is np.ndarray
    assert_allclose(result.x, x, 1e-15)


def test_lstsq_autograd_conjugate_or_bfloat16_tensor_is_accepted(torch_cpu):
    torch = pytest.importorskip("torch")
    b = torch_cpu(A @ x)

    assert_allclose(lw.lstsq(torch.nn.Parameter(torch_cpu(A)), b.clone().requires_grad_()).x, x, 1e-15)
    assert_allclose(lw.lstsq(torch_cpu(1j * A).conj(), b).x, 1j * x, 1e-15)
    assert_allclose(lw.lstsq(torch_cpu(A).bfloat16(), b).x, x, 1e-15)
    with pytest.raises(lw.InputError, match="sparse"):
        lw.lstsq(torch_cpu(A).to_sparse(), b)


@pytest.mark.parametrize("location", ["torch_cuda", "cupy"])
def test_lstsq_ten_million_rows_on_gpu_is_accurate(location, to_numpy, request, monkeypatch):
    move = request.getfixturevalue(location)
    monkeypatch.undo()
    A, x = move(draw_gaussian(10**7, 20)), np.arange(1.0, 21.0)

    for method in ("auto", "array-api"):
        assert_allclose(to_numpy(lw.lstsq(A, A @ move(x), method=method).x), x, 1e-12)
