"""Each dense backend returns a valid reduction, and has the error that its theory predicts."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import leastwise as lw
from leastwise.kit import find_descriptor
from linear_algebra import (
    BACKENDS,
    EPS,
    STABLE_METHODS,
    compute_relative_error,
    make_conditioned_matrix,
    make_low_rank_matrix,
)
from support import assert_allclose, make_perturbation


def measure_orthogonality_loss(method, cond):
    Q, _ = lw.qr(make_conditioned_matrix(80, 12, cond)[0], method=method)
    return np.linalg.norm(Q.T @ Q - np.eye(12), 2)


@pytest.mark.parametrize(("method", "power"), [("cgs", 2), ("mgs", 1), ("householder", 0)])
def test_qr_loss_of_orthogonality_grows_with_expected_power_of_cond(method, power):
    conds = np.geomspace(1e3, 1e7, 9)
    losses = np.array([measure_orthogonality_loss(method, cond) for cond in conds])
    assert np.polyfit(np.log(conds), np.log(losses), 1)[0] == pytest.approx(power, abs=0.3)
    assert (losses < 10 * EPS * conds**power).all()


@pytest.mark.parametrize("method", ["cgs", "mgs", "householder"])
@pytest.mark.parametrize(
    ("m", "n", "rank"), [(9, 4, 4), (4, 4, 4), (3, 7, 3), (9, 4, 2), (5, 3, 0), (1, 1, 1), (0, 3, 0)]
)
@pytest.mark.parametrize("phase", [1, np.exp(1j)])
def test_qr_any_shape_and_rank_gives_thin_factors_of_A(method, m, n, rank, phase):
    A = make_low_rank_matrix(m, n, rank) * phase ** np.arange(m)[:, None] * phase ** np.arange(n)
    Q, R = lw.qr(A, method=method)
    assert (Q.shape, R.shape) == ((m, min(m, n)), (min(m, n), n))
    assert not np.tril(R, -1).any()
    assert_allclose(Q @ R, A, rtol=0, atol=1e-11)
    assert_allclose(Q.conj().T @ Q, np.eye(min(m, n)), rtol=0, atol=1e-11)


@pytest.mark.parametrize("method", ["normal-equations", "svd"])
def test_qr_backend_without_q_requires_full_rank(method):
    A = make_low_rank_matrix(9, 4, 4)
    Q, R = lw.qr(A, method=method)
    assert_allclose(Q @ R, A, rtol=0, atol=1e-11)
    assert_allclose(Q.T @ Q, np.eye(4), rtol=0, atol=1e-11)
    with pytest.raises(lw.UnsupportedError, match="full rank"):
        lw.qr(make_low_rank_matrix(9, 4, 2), method=method)


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(
    ("m", "n", "rank"), [(9, 5, 5), (9, 5, 2), (3, 7, 3), (3, 7, 1), (4, 2, 0), (1, 3, 1), (1300, 9, 9), (70_000, 3, 3)]
)
@pytest.mark.parametrize("order", "CF")
def test_reduce_any_shape_and_rank_preserves_sum_of_squares(name, m, n, rank, order):
    A, b, x = np.array(make_low_rank_matrix(m, n, rank), order=order), make_perturbation(m, 3), make_perturbation(n, 5)
    A[:, 1] = 0.0
    A.flags.writeable = b.flags.writeable = False
    R, c, rho, permutation = find_descriptor(name).reduce(A, b)[:4]
    assert not np.tril(R, -1).any()
    reduced = R @ (x if permutation is None else x[permutation]) - c
    assert_allclose(reduced @ reduced + rho**2, np.sum((A @ x - b) ** 2), rtol=1e-11)


@pytest.mark.parametrize("method", STABLE_METHODS)
@pytest.mark.parametrize("cond", [1e2, 1e6, 1e10, 1e13])
def test_stable_backend_zero_residual_error_is_linear_in_cond(method, cond):
    result = lw.lstsq(*make_conditioned_matrix(100, 10, cond), method=method)
    assert result.success
    assert compute_relative_error(result.x, np.ones(10)) <= 10 * cond * EPS


@pytest.mark.parametrize("method", ["cgs", "normal-equations"])
def test_unstable_backend_error_is_quadratic_in_cond(method):
    result = lw.lstsq(*make_conditioned_matrix(100, 10, 1e5), method=method)
    assert result.success
    assert 100 * 1e5 * EPS < compute_relative_error(result.x, np.ones(10)) < 10 * 1e10 * EPS


def test_householder_any_thread_count_gives_identical_bits():
    A, b = make_conditioned_matrix(70_000, 24, 1e3)
    with threadpool_limits(1):
        serial = find_descriptor("householder").reduce(A, b)
    with threadpool_limits(2):
        parallel = find_descriptor("householder").reduce(A, b)
    assert np.array_equal(serial.R, parallel.R)
    assert np.array_equal(serial.c, parallel.c)
