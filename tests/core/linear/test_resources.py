"""Memory, threads and forks."""

import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import leastwise as lw
from linear_algebra import make_conditioned_matrix
from support import assert_allclose


def measure_peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1] - result.residual.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", ["auto", "householder"])
@pytest.mark.parametrize("shape", [(1_200_000, 1), (600_000, 2), (100_000, 20), (20_000, 50), (12_000, 200)])
@pytest.mark.parametrize("kind", ["C", "F", "strided", "singular"])
def test_lstsq_tall_matrix_allocates_under_a_quarter_of_A(method, shape, kind):
    A = np.random.default_rng(0).random(shape)
    A = np.asfortranarray(A) if kind == "F" else np.repeat(A, 2, axis=0)[::2] if kind == "strided" else A
    if kind == "singular":
        A[:, -1] = A[:, 0]
    b = A[:, 0] ** 2
    assert measure_peak_bytes(lambda: lw.lstsq(A, b, method=method)) <= A.nbytes / 4


@pytest.mark.parametrize("shape", [(100_000, 20), (30_000, 50)])
@pytest.mark.parametrize("form", ["weights", "ridge", "float32", "int32"])
def test_lstsq_weights_ridge_or_other_dtype_do_not_copy_tall_A(shape, form):
    rng = np.random.default_rng(0)
    A, x = rng.integers(-9, 10, shape).astype(form if "32" in form else float), rng.integers(1, 9, shape[1])
    b = A @ x.astype(float)
    keywords = {"weights": {"weights": 1 + rng.random(len(b))}, "ridge": {"ridge": 1e-12}}.get(form, {})
    assert measure_peak_bytes(lambda: lw.lstsq(A, b, **keywords)) <= A.nbytes / 4
    result = lw.lstsq(A, b, **keywords)
    assert_allclose(result.x, x, rtol=1e-13)
    assert_allclose(result.residual, 0.0, rtol=0, atol=1e-10)


def test_lstsq_wide_ridge_allocates_under_four_times_A():
    A = np.random.default_rng(0).random((10, 20_000))
    assert measure_peak_bytes(lambda: lw.lstsq(A, np.ones(10), ridge=1.0)) < 4 * A.nbytes


def test_lstsq_concurrent_calls_are_correct():
    problems = [
        make_conditioned_matrix(m, n, 100, seed) for seed in range(3) for m, n in [(20, 3), (70_000, 24), (500, 170)]
    ]
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda problem: lw.lstsq(*problem), problems):
            assert_allclose(result.x, 1.0, rtol=1e-12)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_lstsq_in_forked_child_after_threads_is_correct():
    A, b = make_conditioned_matrix(70_000, 24, 100)
    with threadpool_limits(2):
        lw.lstsq(A, b)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_allclose(pool.apply_async(lw.lstsq, (A, b)).get(60).x, 1.0, rtol=1e-12)
