"""Iteration limits, extreme scales, invalid input, and the fields of a result."""

import pickle

import numpy as np
import pytest

import leastwise as lw
from leastwise_plugins.bounded.block_pivoting import exchange_blocks
from support import assert_allclose

SHAPES = pytest.mark.parametrize("shape", [(20, 6), (6, 20), (500, 80), (80, 900)])


def make_problem(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(shape), rng.standard_normal(shape[0])


def test_lawson_hanson_identity_matrix_takes_one_iteration_per_free_variable():
    result = lw.nnls(np.eye(5), [3.0, -1.0, 2.0, 0.0, 1.0], method="nnls")
    assert (result.nit, result.x.tolist(), result.dual.tolist()) == (3, [3, 0, 2, 0, 1], [0, -1, 0, 0, 0])


def test_lawson_hanson_several_candidates_frees_largest_dual_first():
    result = lw.nnls(np.eye(3), [1.0, 3.0, 2.0], method="nnls", max_iter=2)
    assert result.x.tolist() == [0, 3, 2]


def test_lawson_hanson_infeasible_subproblem_removes_free_variable():
    A = np.array([[1.0, 1.0, 0.0], [1.0, 0.0, 1.0], [0.5, 0.0, 0.0]])
    b = np.array([1.0, 1.2, -0.1])
    assert lw.nnls(A, b, method="nnls", max_iter=1).positive_set.tolist() == [True, False, False]
    assert_allclose(lw.nnls(A, b, method="nnls").x, [0, 1, 1.2], rtol=1e-15)


def test_lawson_hanson_nearly_dependent_candidate_is_rejected():
    result = lw.nnls([[1.0, -1.0], [0.0, 1e-15]], [1.0, 1.0], method="nnls")
    assert result.success
    assert result.x.tolist() == [1, 0]


def test_lawson_hanson_default_max_iter_allows_more_than_3n_iterations():
    t = np.linspace(0, 1, 200)
    A = np.exp(-0.5 * ((t[:, None] - t[::2]) / 0.0275) ** 2)
    result = lw.nnls(A, A.sum(axis=1), method="nnls")
    assert result.success
    assert result.nit > 3 * 100


@SHAPES
@pytest.mark.parametrize("max_iter", [0, 1])
def test_nnls_at_max_iter_returns_budget_exhausted_and_feasible_x(method, shape, max_iter):
    A, b = make_problem(shape, seed=3)
    result = lw.nnls(A, b, method=method, max_iter=max_iter)
    assert (result.success, result.status, result.nit) == (False, lw.Status.BUDGET_EXHAUSTED, max_iter)
    assert "max_iter" in result.message
    assert result.x.min() >= 0
    assert_allclose(result.residual, A @ result.x - b, rtol=0, atol=1e-13)


@pytest.mark.parametrize("options", [{"maxiter": 5}, {"max_iter": -1}, {"max_iter": 2.5}, {"max_iter": "9"}])
def test_nnls_invalid_option_raises_with_name(method, options):
    with pytest.raises(lw.InputError, match="max_iter"):
        lw.nnls(*make_problem((5, 2)), method=method, **options)


@SHAPES
@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_nnls_non_finite_entry_raises_with_index(method, shape, non_finite):
    A, b = make_problem(shape)
    with pytest.raises(lw.InputError, match=r"b\[4\]"):
        lw.nnls(A, np.where(np.arange(len(b)) == 4, non_finite, b), method=method)
    A[3, 2] = non_finite
    with pytest.raises(lw.InputError, match=r"A\[3, 2\]"):
        lw.nnls(A, b, method=method)


@SHAPES
@pytest.mark.parametrize(("A_scale", "b_scale"), [(1e300, 1e300), (1e-300, 1e-300), (1e-170, 1.0), (1.0, 1e200)])
def test_nnls_extreme_scales_give_same_fit(method, shape, A_scale, b_scale):
    A, b = make_problem(shape)
    result = lw.nnls(A * A_scale, b * b_scale, method=method)
    assert result.success
    assert_allclose(A @ (result.x * (A_scale / b_scale)), A @ lw.nnls(A, b).x, rtol=0, atol=1e-12)
    assert_allclose(result.residual / b_scale, lw.nnls(A, b).residual, rtol=0, atol=1e-12)


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_nnls_unrepresentable_solution_returns_not_finite(method, scale):
    result = lw.nnls(np.eye(2) / scale, np.full(2, scale), method=method)
    assert result.status == lw.Status.NOT_FINITE
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize("huge", [1e20, 1e308])
def test_lstsq_huge_bounds_match_unbounded_solution(box_method, huge):
    A, b = make_problem((20, 6))
    assert_allclose(lw.lstsq(A, b, bounds=(-huge, huge), method=box_method).x, np.linalg.lstsq(A, b)[0], rtol=1e-12)


@pytest.mark.parametrize("scale", [1.0, 1e200])
def test_lstsq_tiny_bounds_returns_active_bound_exactly(box_method, scale):
    result = lw.lstsq(np.eye(2), [scale, -scale], bounds=(1e-300, 2e-300), method=box_method)
    assert result.success
    assert result.x.tolist() == [2e-300, 1e-300]


@SHAPES
def test_lstsq_all_bounds_equal_returns_bounds(box_method, shape):
    (A, b), x = make_problem(shape), np.linspace(-1, 1, shape[1])
    result = lw.lstsq(A, b, bounds=(x, x), method=box_method)
    assert result.success
    assert result.x.tolist() == x.tolist()


@SHAPES
def test_nnls_read_only_strided_input_gives_same_fit(method, shape):
    A, b = make_problem(shape)
    views = np.repeat(A, 2, axis=1)[:, ::2], np.repeat(b, 2)[::2]
    for view in views:
        view.flags.writeable = False
    assert_allclose(lw.nnls(*views, method=method).residual, lw.nnls(A, b).residual, rtol=0, atol=1e-12)


def test_lstsq_bounds_with_ridge_and_weights_matches_closed_form(box_method):
    result = lw.lstsq(np.eye(3), [4.0, -1.0, 9.0], bounds=(0, 5), weights=[3, 1, 9], ridge=1.0, method=box_method)
    assert_allclose(result.x, [3, 0, 5], rtol=1e-15)


@pytest.mark.parametrize("shape", [(20, 6), (500, 80)])
def test_result_after_input_is_overwritten_keeps_rank_and_cond(method, shape):
    A, b = make_problem(shape)
    expected = np.linalg.cond(A / np.linalg.norm(A, axis=0))
    result = lw.nnls(A, b, method=method)
    A[:] = b[:] = 0

    copy = pickle.loads(pickle.dumps(result))

    assert copy.rank == shape[1]
    assert_allclose(copy.cond, expected, rtol=1e-10)
    assert copy.positive_set.tolist() == (result.x > 0).tolist()
    assert not copy.positive_set.flags.writeable


def test_rank_repeated_column_counts_once():
    A, b = make_problem((20, 6))
    assert lw.nnls(np.column_stack([A, 3 * A[:, 0]]), b).rank == 6


def test_block_pivoting_well_conditioned_needs_fewer_iterations_than_lawson_hanson():
    A, b = make_problem((600, 200))
    result = lw.nnls(A, b, method="block-pivoting")
    assert result.route == "block-pivoting"
    assert result.nit < 10 < result.positive_set.sum() <= lw.nnls(A, b, method="nnls").nit


def test_exchange_blocks_cycle_stops_unsolved():
    def solve_always_infeasible(free, x):
        return -1.0 * free, 1.0 * ~free

    zero = np.zeros(3)
    result = exchange_blocks(solve_always_infeasible, zero, zero > 0, zero, zero + np.inf, zero, 1000)
    assert not result.solved
    assert result.nit < 10


@pytest.mark.parametrize("b", [np.zeros(2), np.zeros((2, 64))])
def test_lstsq_underflowing_residual_is_minimized(box_method, b):
    A = 1e-50 * np.array([[1.0, 1.0], [0.0, 1.0]])
    result = lw.lstsq(A, b, bounds=([2e-300, -np.inf], np.inf), method=box_method)
    assert np.all(result.x[0] == 2e-300)
    assert_allclose(result.x[1], -1e-300, rtol=1e-14)
