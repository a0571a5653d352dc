"""Scaling, offsets and the order of rows do not change the solution."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from linear_algebra import (
    METHODS,
    compute_exact_solution,
    compute_relative_error,
    make_conditioned_matrix,
    make_low_rank_matrix,
)
from support import assert_allclose, make_perturbation


def test_lstsq_badly_scaled_columns_keep_full_rank():
    """A full-rank matrix must not lose rank because its columns have different scales."""
    pressure = 1e6 * np.arange(1.0, 21.0)
    A = np.column_stack([np.ones(20), pressure, pressure**2, pressure**3])
    b = A @ [4.0, 3e-7, -2e-14, 5e-22] + 0.01 * make_perturbation(20, 3)
    result = lw.lstsq(A, b)
    assert result.success
    expected = [3.990195703162, 3.038526554597e-07, -2.036470612603e-14, 5.093817431279e-22]
    assert_allclose(result.x, expected, rtol=1e-9)
    assert_allclose(result.cost, 0.0003514691865121, rtol=1e-9)
    assert result.rank == 4


def test_lstsq_timestamp_offset_keeps_slope():
    """A large offset in x must not flatten a straight-line fit."""
    t = 1.75e9 + 10.0 * np.arange(30)
    A = np.column_stack([np.ones(30), t])
    b = 20.0 + 0.02 * (t - t[0]) + 0.05 * make_perturbation(30, 5)
    result = lw.lstsq(A, b)
    assert result.success
    assert_allclose(result.x, [-35004404.11023, 0.02000252806148], rtol=1e-6)
    assert_allclose(result.cost, 0.01672965370154, rtol=1e-5)
    assert result.rank == 2


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(METHODS), st.sampled_from([(12, 4), (700, 5), (1500, 40)]))
def test_lstsq_column_scaling_and_row_permutation_preserve_solution(seed, method, shape):
    rng = np.random.default_rng(seed)
    A, b = make_conditioned_matrix(*shape, 30, seed, residual=0.1)
    scales, scale, order = 10 ** rng.uniform(-12, 12, shape[1]), 10 ** rng.uniform(-12, 12), rng.permutation(len(b))
    result = lw.lstsq((A * scales)[order], scale * b[order], method=method)
    assert result.success
    assert result.rank == shape[1]
    assert_allclose(result.x * scales / scale, 1.0, rtol=1e-11)
    assert_allclose(result.cost, 0.005 * scale**2, rtol=1e-11)
    assert_allclose(result.cond, lw.lstsq(A, b, method=method).cond, rtol=0.5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("A_exponent", "b_exponent"), [(-990, -990), (990, 990), (-990, 0), (990, 0), (0, 990), (0, -990)]
)
@pytest.mark.parametrize(("m", "n", "rank"), [(9, 4, 4), (9, 4, 2), (3, 7, 3), (3, 7, 2)])
def test_lstsq_extreme_scale_matches_exact_solution(method, A_exponent, b_exponent, m, n, rank):
    A, b = make_low_rank_matrix(m, n, rank), make_perturbation(m, 3)
    result = lw.lstsq(np.ldexp(A, A_exponent), np.ldexp(b, b_exponent), method=method)
    x, expected_rank = compute_exact_solution(A, b)
    assert result.success
    assert result.rank == expected_rank
    assert compute_relative_error(np.ldexp(result.x, A_exponent - b_exponent), x) < 1e-10
    assert_allclose(np.ldexp(result.residual, -b_exponent), A @ x - b, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("shape", [(6, 2), (2, 6)])
def test_lstsq_unrepresentable_solution_is_not_finite(method, scale, shape):
    A, b = make_conditioned_matrix(*shape, 3)
    result = lw.lstsq(A * scale, b / scale, method=method)
    assert result.status is lw.Status.NOT_FINITE
    assert "range" in result.message
