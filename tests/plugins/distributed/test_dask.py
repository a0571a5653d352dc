"""Dask arrays and data frames with irregular or unknown chunks, on the local scheduler."""

import numpy as np
import pytest

import leastwise as lw
from leastwise import InputError
from leastwise.kit import Backend, Reduction
from leastwise.linalg import EPS
from leastwise_problems.matrices import draw_gaussian, make_conditioned_matrix, make_order_one_vector
from leastwise_problems.references.exact import solve_exactly
from support import assert_allclose

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

A, b = draw_gaussian(200, 6), draw_gaussian(200)


@pytest.mark.parametrize("chunks", [(-1, -1), (1, -1), (4, 6), (70, 4), ((0, 90, 0, 0, 110), (1, 5)), ((199, 1, 0), 6)])
@pytest.mark.parametrize("b_chunks", [-1, 33])
def test_lstsq_any_chunks_is_exact_to_rounding(chunks, b_chunks):
    result = lw.lstsq(da.from_array(A, chunks), da.from_array(b, b_chunks), weights=da.ones(200, chunks=41))

    x, r, _ = solve_exactly(A, b)
    assert type(result.x) is np.ndarray
    assert result.backend == "dask"
    assert_allclose(result.x, x, 2 * EPS)
    assert_allclose(result.residual, r, 0, 1e-14)


def test_lstsq_unknown_chunk_sizes_solves_without_modifying_input():
    lazy_A, lazy_b = da.from_array(A, (3, 6)), da.from_array(b, 3)
    filtered = lazy_A[lazy_b > 0]

    result = lw.lstsq(filtered, lazy_b[lazy_b > 0])

    assert_allclose(result.x, solve_exactly(A[b > 0], b[b > 0])[0], 2 * EPS)
    assert np.isnan(filtered.shape[0])


def test_linear_problem_unknown_chunk_sizes_has_shape_and_needs():
    lazy_A, lazy_b = da.from_array(A, (3, 6)), da.from_array(b, 3)
    is_kept = da.arange(200, chunks=3) < 4

    problem = lw.LinearProblem(lazy_A[is_kept], lazy_b[is_kept])

    assert (problem.A.shape, problem.needs) == ((4, 6), {"wide"})
    assert_allclose(lw.solve(problem).x, lw.lstsq(A[:4], b[:4]).x, 1e-13)


class FakeFrame:
    """The interface of a Dask data frame or series, whose module needs pyarrow. Its length is lazy."""

    __array__ = None

    def __init__(self, array):
        self.array = da.from_array(array, (70, *array.shape[1:]))[da.ones(200, dtype=bool, chunks=70)]
        self.shape = (dask.delayed(200), *array.shape[1:])

    def __dask_graph__(self):
        return self.array.dask

    def to_dask_array(self):
        return self.array


@pytest.mark.parametrize("solve", [lw.lstsq, lw.nnls, lambda A, b: lw.solve(lw.LinearProblem(A, b, bounds=(-1, 0)))])
def test_solve_data_frame_matches_in_memory_solve(solve):
    result = solve(FakeFrame(A), FakeFrame(b))

    assert result.backend == "dask"
    assert_allclose(result.x, solve(A, b).x, 1e-12)


def test_lstsq_masked_entries_raises_input_error():
    with pytest.raises(InputError, match="A has masked entries"):
        lw.lstsq(da.ma.masked_greater(da.from_array(A, (50, 6)), 2), b)


@pytest.mark.parametrize("solve", [lw.lstsq, lw.nnls])
def test_solve_b_derived_from_A_computes_each_chunk_once(solve):
    computed = []

    def make_chunk(block_id):
        computed.append(block_id[0])
        return draw_gaussian(20_000, 6, seed=block_id[0])

    lazy = da.map_blocks(make_chunk, chunks=((20_000,) * 12, (6,)), meta=np.empty((0, 0)))
    result = solve(lazy, lazy @ np.arange(1.0, 7.0))

    assert sorted(computed) == list(range(12))
    assert result.residual is None
    assert_allclose(result.x, np.arange(1.0, 7.0), 1e-13)


def test_lstsq_large_matrix_at_cond_1e10_matches_in_memory_accuracy():
    A, x = make_conditioned_matrix(100_000, 20, 1e10), make_order_one_vector(20)
    lazy, b = da.from_array(A, (7000, 20)), A @ x

    exact = lw.lstsq(A, b, refine=True).x

    assert np.linalg.norm(lw.lstsq(lazy, b).x - exact) <= 1e10 * EPS * np.linalg.norm(x)
    assert_allclose(lw.lstsq(lazy, b, refine=True).x, exact, 4 * EPS)


def test_lstsq_any_local_scheduler_is_bitwise_equal():
    solutions = []
    for scheduler in ("threads", "synchronous"):
        with dask.config.set(scheduler=scheduler):
            solutions.append(lw.lstsq(da.from_array(A, (7, 6)), b, method="dask").x)
    assert np.array_equal(*solutions)
    assert_allclose(solutions[0], solve_exactly(A, b)[0], 1e-12)


def test_backend_declaring_chunked_receives_dask_arrays():
    def reduce(A, b):
        Q, R = da.linalg.tsqr(A[:, ::-1])
        R, c, rho = dask.compute(R, Q.T @ b, da.linalg.norm(b - Q @ (Q.T @ b)))
        return Reduction(R, c, rho, permutation=np.arange(6)[::-1])

    result = lw.lstsq(
        da.from_array(A, (50, 6)), da.from_array(b, 50), method=Backend("tsqr", reduce, takes={"chunked"})
    )

    x, r, _ = solve_exactly(A, b)
    assert (result.method, result.backend) == ("tsqr", "tsqr")
    assert_allclose(result.x, x, 1e-12)
    assert_allclose(result.cost, r @ r / 2, 1e-14)


@pytest.mark.parametrize("method", ["auto", "dask", "svd"])
def test_rank_of_million_equal_rows_is_one(method):
    row = np.array([0.1, 0.7, 1 / 3])

    result = lw.lstsq(da.ones((10**6, 3), chunks=(300_000, 3)) * row, da.ones(10**6), method=method)

    assert (result.success, result.rank) == (True, 1)
    assert_allclose(result.x, row / (row @ row), 1e-12)
