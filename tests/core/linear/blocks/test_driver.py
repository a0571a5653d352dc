"""Errors, result fields and memory use of a solve in blocks."""

import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import leastwise as lw
from leastwise import InputError
from leastwise.kit import Blocks, UnsupportedError
from leastwise_problems.matrices import draw_gaussian, draw_integers
from support import assert_allclose


@pytest.mark.parametrize("options", [{}, {"refine": False}, {"bounds": (0, 1)}, {"method": "householder"}])
@pytest.mark.parametrize(
    ("name", "index", "value"),
    [("A", (701, 2), np.nan), ("A", (0, 0), -np.inf), ("b", (999,), np.inf), ("weights", (512,), np.nan)],
)
def test_lstsq_nonfinite_entry_reports_first_index(move, name, index, value, options):
    arrays = {"A": draw_gaussian(1000, 3), "b": draw_gaussian(1000), "weights": np.zeros(1000)}
    arrays[name][index] = arrays[name][-1] = value
    A, b, weights = map(move, arrays.values())

    with pytest.raises(InputError) as caught:
        lw.lstsq(A, b, weights=weights, **options)

    assert str(caught.value) == f"{name} must be finite, but {name}{list(index)} is {value}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"b": np.ones(49)}, "A has 50 rows"),
        ({"b": ["a"] * 50}, "b must hold numbers"),
        ({"weights": np.ones(5)}, "one entry for each row"),
        ({"weights": -np.ones(50)}, "zero or more"),
        ({"weights": np.ones(50) * 1j}, "weights must be real"),
        ({"b": np.ones(50) * 1j, "bounds": (0, 1)}, "bounds need real"),
        ({"refien": True}, "Did you mean 'refine'"),
        ({"residual": "yes"}, "residual must be True, False or None"),
    ],
)
def test_lstsq_invalid_argument_raises_input_error(move, arguments, message):
    with pytest.raises(InputError, match=message):
        lw.lstsq(move(draw_gaussian(50, 3)), **{"b": np.ones(50)} | arguments)


def test_solve_linear_problem_with_list_rhs_is_accurate(move, to_numpy):
    A = draw_integers(300, 3)
    problem = lw.LinearProblem(move(A), (A @ [1, 2, 3]).tolist(), weights=np.arange(300))
    assert_allclose(to_numpy(lw.solve(problem).x), [1, 2, 3], 1e-14)


def test_linear_problem_invalid_input_raises_on_construction(move):
    A, b = move(np.ones((50, 3))), np.ones(50)
    with pytest.raises(InputError, match="A has 50 rows"):
        lw.LinearProblem(A, move(b[1:]))
    with pytest.raises(InputError, match="one entry for each row"):
        lw.LinearProblem(A, b, weights=move(b[1:]))
    with pytest.raises(InputError, match="bounds need real"):
        lw.LinearProblem(A, move(1j * b), bounds=(0, 1))


@pytest.mark.parametrize(("n", "backend"), [(20, "householder"), (160, "normal-equations")])
def test_lstsq_large_float32_array_reports_backend_that_ran(n, backend):
    A = np.random.default_rng(0).standard_normal((2**21 // n, n), np.float32)

    result = lw.lstsq(A, A.sum(axis=1, dtype=float))

    assert result.backend == result.route.split(",")[0] == backend
    assert_allclose(result.x, np.ones(n), 1e-12)


@pytest.mark.parametrize("solve", [lw.lstsq, lw.nnls])
def test_result_without_residual_releases_input_arrays(move, to_numpy, solve):
    A, b = move(draw_gaussian(3000, 4)), move(draw_gaussian(3000))
    references = weakref.ref(A), weakref.ref(b)

    result = solve(A, b, residual=False)
    del A, b
    gc.collect()

    assert [reference() for reference in references] == [None, None]
    assert result.residual is None
    assert len(saved := pickle.dumps(result)) < 5000
    assert np.array_equal(to_numpy(pickle.loads(saved).x), to_numpy(result.x))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, ">f4"])
@pytest.mark.parametrize("options", [{}, {"refine": True, "ridge": 1e-300}, {"bounds": (0, np.inf)}])
def test_lstsq_memory_map_is_never_copied_whole(mapped, monkeypatch, dtype, options):
    monkeypatch.setattr(Blocks, "entries_per_block", 2**14)
    monkeypatch.setattr("leastwise.base.threads.get_thread_count", lambda: 2)
    A, x = draw_integers(200_000, 12), np.arange(1.0, 13.0)
    A, b, weights = mapped(A.astype(dtype)), mapped((A @ x).astype(dtype)), mapped(np.full(len(A), 3, dtype))
    lw.lstsq(A[:5000], b[:5000], **options)  # Compiling takes memory too.

    tracemalloc.start()
    result = lw.lstsq(A, b, weights=weights, residual=False, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert_allclose(result.x, x, 1e-13)
    assert peak < 8 * len(b)  # Less than one column in double precision.


def test_residual_above_entry_limit_is_computed_only_on_request(mapped, monkeypatch):
    monkeypatch.setattr(Blocks, "residual_entry_limit", 1000)
    A, b = draw_gaussian(500, 3), draw_gaussian(500)

    by_default, requested = lw.lstsq(mapped(A), b), lw.lstsq(mapped(A), b, residual=True)

    assert by_default.residual is None
    assert_allclose(requested.residual, A @ requested.x - b, 0, 1e-14)
    assert_allclose(by_default.cost, requested.residual @ requested.residual / 2, 1e-14)


def test_lstsq_factors_exceed_memory_raises_unsupported_error():
    da = pytest.importorskip("dask.array")
    with pytest.raises(UnsupportedError, match=r"A has 1000000 columns, so its factors need .* GB"):
        lw.lstsq(da.ones((10**7, 10**6), chunks=10**6), da.ones(10**7))


_WITHOUT_EXTRAS = """
import sys
sys.modules.update(dask=None, distributed=None, array_api_compat=None)
import numpy as np, leastwise as lw
print(lw.lstsq(np.load(sys.argv[1], mmap_mode="r"), [2, 4, 6]).x)

class Lazy:
    __array__ = None
    def __dask_graph__(self): return {}

class Tensor:
    __array_namespace__ = __dlpack_device__ = None

for A in Lazy(), Tensor():
    try:
        lw.lstsq(A, [1.0])
    except ValueError as error:
        print(error)
"""


def test_lstsq_without_extras_reads_memory_map_and_reports_install_commands(tmp_path):
    np.save(tmp_path / "A.npy", np.array([[1], [2], [3]], np.int8))

    command = [sys.executable, "-c", _WITHOUT_EXTRAS, tmp_path / "A.npy"]
    x, no_dask, no_compat = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    assert x == "[2.]"
    assert 'pip install "dask[array,distributed]"' in no_dask
    assert "pip install array-api-compat" in no_compat
