"""The sparse backends, and the choice that `auto` makes between them."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import leastwise as lw
from core.linear.sparse.test_driver import make_difference_matrix
from leastwise.kit import judge

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", [name for name in lw.problems() if name.startswith("sparse/")])
def test_auto_sparse_collection_matches_reference(name):
    case = lw.problems()[name]

    result = lw.solve(case)

    assert result.success
    np.testing.assert_allclose(result.x, case.reference.x, rtol=1e-9, atol=1e-9)
    assert "timing" in case.tags or judge(case.problem, result.x, True, case.reference).verdict == "solved"


def test_auto_large_fill_in_selects_lsmr():
    assert lw.solve("sparse/random@20000").backend == "lsmr"
    assert lw.solve("sparse/smoothing@10000").backend == "sparse-direct"


def test_direct_dense_row_keeps_memory_linear():
    n = 20_000
    A, x = sparse.vstack([make_difference_matrix(n), np.ones((1, n))]), np.sin(np.arange(n))
    lw.lstsq(make_difference_matrix(3), [1, 2])

    tracemalloc.start()
    result = lw.lstsq(A, A @ x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert result.success
    np.testing.assert_allclose(result.x, x, atol=1e-10)
    assert peak < 2000 * n


def test_lsmr_max_iter_reached_reports_budget_exhausted():
    A = make_difference_matrix(3000)

    result = lw.lstsq(aslinearoperator(A.T), np.cos(np.arange(3000) / 500), max_iter=20)

    assert (result.status, result.nit) == (lw.Status.BUDGET_EXHAUSTED, 20)
    assert "max_iter" in result.message
    assert "method='sparse-direct'" in result.message
