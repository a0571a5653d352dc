"""A tall block is factorised by matrix products, as accurately as by Householder QR."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm

import leastwise as lw
from block_fixtures import set_device_block_size
from leastwise.linalg import EPS
from leastwise_plugins.distributed import array_api, svqb
from leastwise_problems.matrices import draw_gaussian, draw_integers, make_conditioned_matrix, make_rhs
from leastwise_problems.references.exact import solve_exactly
from linear_algebra import compute_relative_error
from support import assert_allclose


@pytest.fixture
def factor(on_device):
    def factor_on_device(A, b):
        return svqb.factor_by_svqb(array_api.open_blocks(on_device(A), on_device(b)).read_block(slice(0, len(A))))

    return factor_on_device


@settings(max_examples=40)
@given(n=st.integers(1, 12), power=st.integers(0, 14), grading=st.sampled_from([0, 100]), seed=st.integers(0, 99))
def test_factor_by_svqb_is_backward_stable_in_each_column(factor, n, power, grading, seed):
    scales = 2.0 ** np.random.default_rng(seed).integers(-grading, grading + 1, n)
    A, b = make_conditioned_matrix(400, n, 10.0**power), draw_gaussian(400, seed=seed)

    R, C, rho, row_count = factor(A * scales, b)

    assert row_count == 400
    assert not np.tril(R, -1).any()
    actual = np.block([[R / scales, C], [np.zeros(n), rho]])
    # By Weyl's inequality, a backward error of cε moves no singular value by more than cε‖[A b]‖.
    expected = np.linalg.svd(np.column_stack([A, b / norm(b)]), compute_uv=False)
    assert_allclose(np.linalg.svd(actual / np.append(np.ones(n), norm(b)), compute_uv=False), expected, 0, 30 * EPS)


@pytest.mark.parametrize("cond", [1, 1e3, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("relative_residual", [0, 1e-6, 1])
def test_factor_by_svqb_error_is_that_of_lapack_qr(factor, cond, relative_residual):
    errors = []
    for n in range(3, 9):  # The geometric mean over several problems, since a single error varies tenfold.
        A = make_conditioned_matrix(300, n, cond)
        b = make_rhs(A, draw_gaussian(n), relative_residual)
        (R, C, _, _), expected = factor(A, b), solve_exactly(A, b)[0]
        lapack = np.linalg.qr(np.column_stack([A, b]), mode="r")
        solutions = np.linalg.solve(R, C[:, 0]), np.linalg.solve(lapack[:n, :n], lapack[:n, n])
        errors.append([compute_relative_error(x, expected) + EPS for x in solutions])

    error, lapack_error = np.exp(np.log(errors).mean(axis=0))
    assert error <= 4 * lapack_error


@settings(max_examples=40)
@given(rank=st.integers(1, 5), seed=st.integers(0, 99), kind=st.sampled_from(["product", "rows", "columns"]))
def test_lstsq_exactly_dependent_columns_reports_rank(on_device, to_numpy, monkeypatch, rank, seed, kind):
    set_device_block_size(monkeypatch, 2**14)
    left = np.eye(rank)[np.arange(900) % rank] if kind == "rows" else draw_integers(900, rank, seed=seed)
    right = np.eye(rank)[:, np.arange(8) % rank] if kind == "columns" else draw_integers(rank, 8, seed=seed)
    A, x = left @ right, draw_integers(rank, seed=seed + 1) @ right

    result = lw.lstsq(on_device(A), on_device(A @ x), method="array-api")

    assert result.rank == np.linalg.matrix_rank(right)
    assert compute_relative_error(to_numpy(result.x), x) < 1e-11


@pytest.mark.parametrize(("m", "group_count"), [(700, 16), (5000, 34), (30_000, 7)])
def test_lstsq_indicator_columns_with_sequential_sums_reports_rank(on_device, to_numpy, monkeypatch, m, group_count):
    """Emulates a library whose error is proportional to m, in WᵀW and in R."""
    set_device_block_size(monkeypatch, 2**27)
    to_host, rng = array_api.to_host, np.random.default_rng(m)

    def to_host_with_error(array):
        M = to_host(array)
        if M.ndim < 2 or not 1 < M.shape[0] == M.shape[1]:
            return M
        error = m * EPS / 4 * rng.uniform(-1, 1, M.shape)
        if np.tril(M, -1).any():
            return M + (error + error.T) * np.outer(M.diagonal() ** 0.5, M.diagonal() ** 0.5)
        return M + np.triu(error) * norm(M, axis=0)

    monkeypatch.setattr(array_api, "to_host", to_host_with_error)
    groups, means = np.arange(m) % group_count, np.arange(group_count, dtype=float)
    A, intercept = np.column_stack([np.ones(m), np.eye(group_count)[groups]]), means.sum() / (group_count + 1)

    result = lw.lstsq(on_device(A), on_device(means[groups]))

    assert result.rank == group_count
    assert compute_relative_error(to_numpy(result.x), np.append(intercept, means - intercept)) < 10 * m * EPS


def test_factor_by_svqb_zero_column_and_rhs_stay_zero(factor):
    A = make_conditioned_matrix(200, 4, 1e9) * [1, 0, 1, 1]
    R, C, rho, _ = factor(A, np.zeros(200))
    assert not np.concatenate([R[:, 1], C[:, 0], rho]).any()
    assert_allclose(R.T @ R, A.T @ A, 0, 20 * EPS)


@pytest.mark.parametrize("scale", [1e-200, 1e-100, 1e100, 1e200, np.nan, np.inf])
def test_factor_by_svqb_out_of_range_returns_none(factor, scale):
    A, b = draw_gaussian(50, 3), draw_gaussian(50)
    with np.errstate(all="ignore"):
        assert factor(A * [1, scale, 1], b) is None
        assert factor(A, b * scale) is None


def test_lstsq_svqb_round_limit_falls_back_to_library_qr(on_device, to_numpy, monkeypatch):
    monkeypatch.setattr(svqb, "_MAX_ROUNDS", 0)
    A = make_conditioned_matrix(200, 4, 1e6)
    result = lw.lstsq(on_device(A), on_device(A.sum(axis=1)), method="array-api")
    assert_allclose(to_numpy(result.x), np.ones(4), 1e7 * EPS)


@pytest.mark.parametrize(("cond", "max_transfers"), [(1, 5), (1e9, 12)])
def test_lstsq_large_matrix_makes_few_transfers(on_device, to_numpy, monkeypatch, cond, max_transfers):
    A, x, counts, to_host = make_conditioned_matrix(60_000, 20, cond), np.ones(20), Counter(), array_api.to_host
    set_device_block_size(monkeypatch, 2**27)
    monkeypatch.setattr(array_api, "to_host", lambda array: counts.update(["transfers"]) or to_host(array))

    result = lw.lstsq(on_device(A), on_device(A @ x))

    assert counts["transfers"] <= max_transfers
    assert "doubled" not in result.route
    assert compute_relative_error(to_numpy(result.x), x) <= 10 * cond * EPS


def test_lstsq_refinement_of_block_in_slices_is_exact_to_rounding(on_device, to_numpy, monkeypatch):
    monkeypatch.setattr(array_api.DeviceBlocks, "entries_per_view", 2**27)
    A, b = make_conditioned_matrix(700, 4, 1e9), draw_gaussian(700)
    assert_allclose(to_numpy(lw.lstsq(on_device(A), on_device(b), refine=True).x), solve_exactly(A, b)[0], 4 * EPS)
