"""Many right-hand sides, and stacks."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import leastwise as lw
from leastwise.linalg import EPS
from support import assert_allclose


def make_decay_matrix(m, n):
    return np.exp(-np.linspace(10, 320, m)[:, None] / np.geomspace(10, 2000, n))


def assert_matches_single_solves(result, members, axis, bounds):
    assert result.success
    assert set(result.statuses) == {lw.Status.CONVERGED}
    for i in range(0, len(members), 7):
        A, b = members[i]
        expected, size = lw.lstsq(A, b, bounds=bounds, method="bvls"), abs(b).max() + 1
        assert_allclose(A @ result.x.take(i, axis) - b, expected.residual, rtol=0, atol=1e-11 * size)
        assert_allclose(result.residual.take(i, axis), expected.residual, rtol=0, atol=1e-11 * size)
        assert_allclose(result.dual.take(i, axis), expected.dual, rtol=0, atol=1e-10 * size)
        assert_allclose(result.cost[i], expected.cost, rtol=1e-10, atol=1e-20)


@pytest.mark.parametrize("bounds", [(0, np.inf), (-0.1, 0.2), (0.5, 2)])
@pytest.mark.parametrize(("m", "n", "k"), [(40, 10, 1), (40, 10, 5), (40, 10, 700), (9, 9, 70), (8, 20, 70)])
@pytest.mark.parametrize("smooth", [False, True])
def test_lstsq_multiple_rhs_matches_single_solves(box_method, bounds, m, n, k, smooth):
    rng = np.random.default_rng(0)
    A = make_decay_matrix(m, n) if smooth else rng.standard_normal((m, n))
    B = A @ rng.standard_normal((n, k)) + 0.01 * rng.standard_normal((m, k))
    B[:, 7::21] = 0

    result = lw.lstsq(A, B, bounds=bounds, method=box_method)

    assert (result.x.shape, result.residual.shape, result.cost.shape) == ((n, k), (m, k), (k,))
    assert bounds[0] <= result.x.min() <= result.x.max() <= bounds[1]
    assert_matches_single_solves(result, [(A, b) for b in B.T], 1, bounds)


@pytest.mark.parametrize("shape", [(1, 5, 3), (600, 12, 4), (30, 3, 7)])
def test_nnls_stack_matches_single_solves(method, shape):
    rng = np.random.default_rng(0)
    A, b = rng.standard_normal(shape), rng.standard_normal(shape[:2])

    result = lw.nnls(A, b, method=method)

    assert result.positive_set.shape == (shape[0], shape[2])
    assert_matches_single_solves(result, list(zip(A, b)), 0, (0, np.inf))


@pytest.mark.parametrize("cond", [1e1, 3e3, 1e8])
def test_nnls_multiple_rhs_error_is_linear_in_condition_number(cond):
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.standard_normal((m, 10)))[0] for m in (50, 10))
    A, X = (U * np.geomspace(1, 1 / cond, 10)) @ V, np.maximum(rng.standard_normal((10, 500)), 0)

    errors = np.linalg.norm(lw.nnls(A, A @ X).x - X, axis=0)

    assert np.all(errors <= 10 * cond * EPS * np.linalg.norm(X, axis=0))


def test_nnls_rhs_with_extreme_scales_gives_scaled_solutions(method):
    rng = np.random.default_rng(0)
    A, B, scales = rng.standard_normal((20, 4)), rng.standard_normal((20, 80)), np.geomspace(1e-300, 1e300, 80)
    assert_allclose(lw.nnls(A, B * scales, method=method).x / scales, lw.nnls(A, B).x, rtol=0, atol=1e-14)
    assert_allclose(lw.nnls(A * 1e-200, B, method=method).x * 1e-200, lw.nnls(A, B).x, rtol=0, atol=1e-14)


def test_nnls_one_failed_rhs_sets_only_its_status():
    result = lw.nnls(np.eye(2), [[1.0, 1.0], [0.0, 2.0]], method="nnls", max_iter=1)
    assert not result.success
    assert result.statuses.tolist() == [lw.Status.CONVERGED, lw.Status.BUDGET_EXHAUSTED]
    assert result.x[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_nnls_non_finite_batch_entry_raises_with_index(method, non_finite):
    rng = np.random.default_rng(0)
    A, B, stack = rng.random((9, 3)), rng.random((9, 100)), rng.random((100, 9, 3))
    stack[50, 2, 1] = non_finite
    with pytest.raises(lw.InputError, match=r"A\[50, 2, 1\]"):
        lw.nnls(stack, B.T, method=method)
    with pytest.raises(lw.InputError, match=r"A\[2, 1\]"):
        lw.nnls(stack[50], B, method=method)
    B[4, 70] = non_finite
    with pytest.raises(lw.InputError, match=r"b\[4, 70\]"):
        lw.nnls(A, B, method=method)


def test_nnls_any_thread_count_gives_identical_solution():
    rng = np.random.default_rng(0)
    A, B = rng.random((30, 6)), rng.random((30, 3000))
    with threadpool_limits(1):
        single_threaded_x = lw.nnls(A, B).x
    with threadpool_limits(2):
        assert np.array_equal(lw.nnls(A, B).x, single_threaded_x)
