"""Fixtures for each location of a matrix. Each is a function that moves a NumPy array there, in several blocks."""

import itertools
from importlib.util import find_spec

import numpy as np
import pytest

from leastwise.kit import Blocks
from leastwise_plugins.distributed.array_api import DeviceBlock, DeviceBlocks, to_host


def set_device_block_size(monkeypatch, entry_count):
    """Make blocks small, and let SVQB factorise them as it does large ones."""
    monkeypatch.setattr(DeviceBlocks, "entries_per_block", entry_count)
    monkeypatch.setattr(DeviceBlocks, "entries_per_view", entry_count)
    monkeypatch.setattr(DeviceBlock, "min_svqb_aspect_ratio", 2)


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(Blocks, "entries_per_block", 2**9)
    names = itertools.count()

    def save_and_map(array):
        np.save(path := tmp_path / f"{next(names)}.npy", array)
        return np.load(path, mmap_mode="r")

    return save_and_map


@pytest.fixture
def chunked():
    da = pytest.importorskip("dask.array")
    return lambda array: da.from_array(array, (max(1, len(array) // 10), *array.shape[1:]))


@pytest.fixture
def strict(monkeypatch):
    """Arrays on this device raise an error when mixed with another device's, or converted to NumPy implicitly."""
    xp = pytest.importorskip("array_api_strict")
    set_device_block_size(monkeypatch, 2**9)
    with xp.ArrayAPIStrictFlags(boolean_indexing=False, data_dependent_shapes=False):  # Optional in the standard.
        yield lambda array: xp.asarray(array, device=xp.Device("device1"))


def _make_torch_converter(device, monkeypatch):
    torch = pytest.importorskip("torch", reason="needs a GPU and PyTorch" if device == "cuda" else "needs PyTorch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    set_device_block_size(monkeypatch, 2**9)
    return lambda array: torch.tensor(np.ascontiguousarray(array), device=device)


@pytest.fixture
def torch_cpu(monkeypatch):
    return _make_torch_converter("cpu", monkeypatch)


@pytest.fixture
def torch_cuda(monkeypatch):
    return _make_torch_converter("cuda", monkeypatch)


@pytest.fixture
def cupy(monkeypatch):
    cp = pytest.importorskip("cupy", reason="needs a GPU and CuPy")
    if not cp.cuda.is_available():
        pytest.skip("CuPy finds no GPU")
    set_device_block_size(monkeypatch, 2**9)
    return cp.asarray


# A library that is absent is reported once, by the tests that name it, and not as a skip of every test.
DEVICES = ["strict"] + ["torch_cpu", "torch_cuda"] * bool(find_spec("torch")) + ["cupy"] * bool(find_spec("cupy"))


@pytest.fixture(params=DEVICES)
def on_device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["mapped", "chunked", *DEVICES])
def move(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def to_numpy():
    return lambda array: array if isinstance(array, np.ndarray) else to_host(array)
