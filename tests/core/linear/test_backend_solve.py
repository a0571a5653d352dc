"""A solve by a named backend reports ill-conditioning, and gives any backend every feature."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import Backend, Reduction
from linear_algebra import (
    compute_relative_error,
    make_conditioned_matrix,
    make_low_rank_matrix,
)
from support import assert_allclose


@pytest.mark.parametrize("method", ["cgs", "normal-equations"])
@pytest.mark.parametrize("cond", [1e8, 1e9, 1e10, 1e12])
@pytest.mark.parametrize("shape", [(100, 10), (6, 2), (8, 20)])
def test_unstable_backend_no_correct_digit_is_ill_conditioned(method, cond, shape):
    A, b = make_conditioned_matrix(*shape, cond)
    result = lw.lstsq(A, b, method=method)
    assert result.status is lw.Status.ILL_CONDITIONED or compute_relative_error(result.x, lw.lstsq(A, b).x) < 1e-4


def test_stable_backend_large_residual_and_cond_is_ill_conditioned():
    result = lw.lstsq(*make_conditioned_matrix(100, 10, 1e11, residual=1.0), method="householder")
    assert result.status is lw.Status.ILL_CONDITIONED


def reduce_by_numpy_qr(A, b):
    assert b.ndim == 1
    assert A.dtype == b.dtype == float
    Q, R = np.linalg.qr(A)
    return Reduction(R, Q.T @ b)


def test_minimal_backend_supports_complex_weighted_and_multiple_rhs():
    backend = Backend("custom", reduce_by_numpy_qr)
    A, B = make_low_rank_matrix(9, 4, 3) * (1 + 2j), make_low_rank_matrix(9, 2, 2, seed=1)
    options = {"weights": np.arange(9.0), "ridge": 0.0}
    result, expected = lw.lstsq(A, B, method=backend, **options), lw.lstsq(A, B, **options)
    assert (result.method, result.rank, result.success) == ("custom", 3, True)
    assert_allclose(result.x, expected.x, rtol=1e-11)
    assert_allclose(result.cost, expected.cost, rtol=1e-11)
    assert_allclose(
        np.matmul(*lw.qr(make_low_rank_matrix(9, 4, 4), method=backend)),
        make_low_rank_matrix(9, 4, 4),
        rtol=0,
        atol=1e-11,
    )


@pytest.mark.parametrize(
    "returned", [(np.eye(2), np.ones(2)), Reduction(np.eye(3), np.ones(3)), Reduction(np.eye(2), np.ones(5))]
)
def test_backend_invalid_reduction_raises_plugin_error(returned):
    with pytest.raises(lw.PluginError, match="'custom'"):
        lw.lstsq(np.ones((5, 2)), np.ones(5), method=Backend("custom", lambda A, b: returned))
