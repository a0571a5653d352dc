"""Rank is determined with the columns scaled, and the solution has minimum norm in the original variables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from linear_algebra import (
    METHODS,
    STABLE_METHODS,
    compute_exact_solution,
    compute_relative_error,
    make_conditioned_matrix,
    make_low_rank_matrix,
)
from support import assert_allclose, make_perturbation


def test_lstsq_non_unique_solution_has_minimum_norm():
    """Too few rows or dependent columns: true rank, true cost and the minimum-norm solution."""
    wide = np.array([[1.0, 20.0, 300.0, 0.0], [2.0, -10.0, 100.0, 5.0]])
    expected = wide.T @ [0.5, -0.25]  # lies in the row space
    result = lw.lstsq(wide, wide @ expected)
    assert result.success
    assert result.rank == 2
    assert_allclose(result.x, expected, rtol=0, atol=1e-9)

    group = np.arange(120) % 3
    A = np.column_stack([np.ones(120), group == 0, group == 1, group == 2])
    b = group + make_perturbation(120, 3)
    means = np.array([b[group == g].mean() for g in range(3)])
    intercept = means.sum() / 4
    result = lw.lstsq(A, b)
    assert result.success
    assert_allclose(result.x, [intercept, *(means - intercept)], rtol=0, atol=1e-10)
    assert_allclose(result.cost, 0.5 * np.sum((b - means[group]) ** 2), rtol=1e-10)
    assert result.rank == 3


@settings(max_examples=150)
@given(st.integers(1, 9), st.integers(1, 6), st.integers(0, 6), st.integers(0, 10**6), st.sampled_from(STABLE_METHODS))
def test_lstsq_any_shape_and_rank_matches_exact_arithmetic(m, n, rank, seed, method):
    rng = np.random.default_rng(seed)
    A, b = make_low_rank_matrix(m, n, rank, seed) * 2.0 ** rng.integers(-20, 21, n), rng.normal(size=m)
    x, expected_rank = compute_exact_solution(A, b)
    result = lw.lstsq(A, b, method=method)
    assert result.success
    assert result.rank == expected_rank
    assert compute_relative_error(result.x, x) < 1e-9
    assert_allclose(result.residual, A @ x - b, rtol=0, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_minimum_norm_repeated_large_column_ignores_rounding_error(method):
    u, v = make_perturbation(15, 3), make_perturbation(15, 7)
    result = lw.lstsq(np.column_stack([1e-10 * v, 1e10 * u, 1e10 * u]), 2 * u + v, method=method)
    assert_allclose(result.x, [1e10, 1e-10, 1e-10], rtol=1e-12)


@pytest.mark.parametrize("method", ["auto", "householder", "svd", "normal-equations"])
@pytest.mark.parametrize(("m", "n", "rank"), [(3000, 30, 29), (40, 900, 25), (400, 180, 90), (60, 70, 50)])
def test_rank_product_of_thin_factors_equals_inner_dimension(method, m, n, rank):
    rng = np.random.default_rng(0)
    left, right, b = rng.normal(size=(m, rank)), rng.normal(size=(rank, n)), rng.normal(size=(m, 2))
    result = lw.lstsq(left @ right, b, method=method)
    assert result.success
    assert result.rank == rank
    expected = right.T @ np.linalg.solve(right @ right.T, np.linalg.solve(left.T @ left, left.T @ b))
    assert compute_relative_error(result.x, expected) < 1e-9


def test_rank_dummy_variables_over_many_rows_is_deficient_by_one():
    group = np.arange(300_000) % 3
    A = np.column_stack([np.full(len(group), 0.1), group == 0, group == 1, group == 2])
    result = lw.lstsq(A, group + 1.0)
    assert result.rank == 3
    assert_allclose(A[:3] @ result.x, [1, 2, 3], rtol=1e-13)


@pytest.mark.parametrize("method", STABLE_METHODS)
def test_rank_kahan_matrix_is_deficient_by_one(method):
    n, cos = 130, 0.3
    kahan = (np.eye(n) - cos * np.triu(np.ones((n, n)), 1)) * ((1 - cos**2) ** (np.arange(n) / 2))[:, None]
    result = lw.lstsq(kahan, np.ones(n), method=method)
    assert result.rank == n - 1
    assert compute_relative_error(result.x, np.linalg.pinv(kahan, rtol=1e-12) @ np.ones(n)) < 1e-9


@pytest.mark.parametrize("shape", [(30, 3), (200, 12), (900, 60), (500, 170)])
@pytest.mark.parametrize("cond", [1, 1e3, 1e9])
def test_cond_scaled_columns_is_close_lower_bound(shape, cond):
    A, b = make_conditioned_matrix(*shape, cond)
    expected = np.linalg.cond(A / np.linalg.norm(A, axis=0))
    assert expected / 3 < lw.lstsq(A * np.geomspace(1, 1e9, shape[1]), b).cond < 1.001 * expected


@pytest.mark.parametrize("method", STABLE_METHODS)
def test_minimum_norm_with_cancellation_falls_back_to_scaled_columns(method):
    u, v, w = np.linalg.qr(make_low_rank_matrix(8, 3, 3)).Q.T
    # The two large columns differ only along v, and would reach it with entries of 1e11 in scaled variables.
    A = np.column_stack([1e30 * u, 1e30 * (u + 1e-11 * v), v])
    result = lw.lstsq(A, u + v + w, method=method)
    assert result.success
    assert_allclose(A @ result.x, u + v, rtol=0, atol=1e-9)
    assert "columns scaled" in result.message


def test_minimum_norm_zero_row_does_not_affect_x():
    A = np.array([[0, 0, 0], [1e-9, 2e-9, 2e-9]])
    assert_allclose(lw.lstsq(A, [200.0, 9e-9]).x, [1, 2, 2], rtol=1e-14)
