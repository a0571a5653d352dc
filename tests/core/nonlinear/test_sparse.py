import bz2

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import leastwise as lw
from leastwise.kit import Method, UnsupportedError

pytestmark = pytest.mark.filterwarnings("error")
METHODS = ["auto", "lm-marquardt", "lm-levenberg", "lm-geodesic", "dogleg", "gauss-newton", "gradient-descent"]


class Chain:
    """Noisy observations of exp(xᵢ) and of xᵢ₊₁ − xᵢ."""

    def __init__(self, n):
        self.D = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
        self.x0, self.y = np.zeros(n), 2 + np.sin(np.arange(n))
        self.pattern = self.jac(self.x0)

    def fun(self, x):
        return np.concatenate([np.exp(x) - self.y, self.D @ x])

    def jac(self, x):
        return sparse.vstack([sparse.diags_array(np.exp(x)), self.D])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("jacobian_kind", ["given", "differences", "lsmr", "operator"])
def test_sparse_method_with_bounds_and_loss_matches_dense(method, jacobian_kind):
    chain, common_options = Chain(30), {"bounds": (0.0, 0.85), "loss": "soft_l1", "f_scale": 0.5}
    options = {
        "given": {"jac": chain.jac},
        "differences": {"jac_sparsity": chain.pattern},
        "lsmr": {"jac": chain.jac, "backend": "lsmr"},
        "operator": {"jac": lambda x: aslinearoperator(chain.jac(x))},
    }[jacobian_kind]

    def fun(x):
        assert 0 <= x.min() <= x.max() <= 0.85
        return chain.fun(x)

    result = lw.least_squares(fun, chain.x0, method=method, **options, **common_options)

    dense = lw.least_squares(fun, chain.x0, lambda x: chain.jac(x).toarray(), **common_options)
    assert (result.success, result.backend) == (
        True,
        "lsmr" if jacobian_kind in ("lsmr", "operator") else "sparse-direct",
    )
    assert (dense.x == 0.85).any()
    np.testing.assert_allclose(result.x, dense.x, atol=1e-7)


def test_sparse_evaluation_count_is_independent_of_size():
    chain = Chain(50_000)
    points = []

    differenced = lw.least_squares(chain.fun, chain.x0, jac_sparsity=chain.pattern)
    exact = lw.least_squares(chain.fun, chain.x0, lambda x: points.append(x.tobytes()) or chain.jac(x))

    assert differenced.success
    assert exact.success
    assert differenced.nfev < 150
    assert exact.njev == len(points) == len(set(points))
    np.testing.assert_allclose(differenced.x, exact.x, atol=1e-7)


def test_sparse_single_precision_model_converges():
    chain = Chain(300)

    result = lw.least_squares(
        lambda x: chain.fun(x.astype("f4")).astype("f4"), chain.x0 + 1, jac_sparsity=chain.pattern
    )

    assert result.success
    np.testing.assert_allclose(result.x, lw.least_squares(chain.fun, chain.x0, chain.jac).x, atol=1e-3)


def test_sparse_complex_residuals_converge():
    x = np.linspace(0.1, 1, 300)
    for options in (
        {"jac_sparsity": sparse.eye_array(300)},
        {"jac": lambda p: sparse.diags_array(1j * np.exp(1j * p))},
    ):
        result = lw.least_squares(lambda p: np.exp(1j * p) - np.exp(1j * x), np.zeros(300), **options)
        np.testing.assert_allclose(result.x, x, rtol=1e-10)


def test_sparse_boundary_value_problem_reaches_discretization_error():
    n = 20_000
    h, t = 1 / (n + 1), np.arange(1, n + 1) / (n + 1)
    L = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))

    result = lw.least_squares(lambda x: L @ x + h * h * (x + t + 1) ** 3 / 2, t * (t - 1), jac_sparsity=L)

    assert result.success
    np.testing.assert_allclose(result.x, 2 / (2 - t) - t - 1, atol=h * h)


@pytest.mark.parametrize("has_jacobian", [True, False])
def test_sparse_singular_jacobian_converges(has_jacobian):
    n = 400
    D = sparse.vstack([sparse.eye_array(n - k, n, k=k) - sparse.eye_array(n - k, n) for k in (1, 2)]).tocsr()
    y = 0.1 * np.random.default_rng(0).standard_normal(D.shape[0])
    options = {"jac": lambda x: D * np.cosh(D @ x)[:, None]} if has_jacobian else {"jac_sparsity": D}

    result = lw.least_squares(lambda x: np.sinh(D @ x) - y, np.cos(np.arange(n)), **options)

    assert result.success
    assert np.abs(D.T @ (np.cosh(D @ result.x) * result.residual)).max() < 1e-7


def test_sparse_pattern_missing_entries_is_not_success():
    chain = Chain(300)
    incomplete_pattern = sparse.vstack([sparse.eye_array(300), sparse.eye_array(299, 300)])

    assert not lw.least_squares(chain.fun, chain.x0, jac_sparsity=incomplete_pattern).success


def test_sparse_unused_parameters_need_few_evaluations_and_plateau_is_detected():
    n, used_count = 3000, 10
    y = np.linspace(1, 2, 2 * used_count)

    def unused_residual(x):
        return np.tile(x[:used_count], 2) - y

    @np.errstate(over="ignore")
    def plateau_residual(x):
        return np.r_[unused_residual(x), np.exp(-x[used_count:]) - 0.5]

    pattern = sparse.vstack([sparse.eye_array(used_count, n)] * 2)
    unused_result = lw.least_squares(unused_residual, np.ones(n), jac_sparsity=pattern)
    pattern = sparse.vstack([pattern, sparse.eye_array(n - used_count, n, k=used_count)])
    plateau_result = lw.least_squares(plateau_residual, np.full(n, 900.0), jac_sparsity=pattern, max_nfev=3000)

    assert unused_result.success
    assert unused_result.nfev < 3000
    assert not plateau_result.success or np.allclose(plateau_result.x[used_count:], np.log(2))


def test_sparse_infinite_derivative_is_replaced_by_differences():
    def jac(x):
        with np.errstate(divide="ignore"):
            return sparse.diags_array(0.5 / np.sqrt(x))

    result = lw.least_squares(lambda x: np.sqrt(x) - 2, np.zeros(5), jac, bounds=(0, np.inf))

    np.testing.assert_allclose(result.x, 4)


def compute_custom_step(model, radius, p):
    p[:] = np.linalg.solve(model.R, -model.c)
    p *= min(1.0, radius / np.linalg.norm(p))


@pytest.mark.parametrize(
    "options",
    [{"method": "bfgs"}, {"method": "newton"}, {"method": Method("custom", compute_custom_step)}, {"backend": "svd"}],
)
def test_sparse_dense_only_method_or_backend_accepts_only_small_problems(options):
    small, large = Chain(6), Chain(5000)

    result = lw.least_squares(small.fun, small.x0, small.jac, **options)

    np.testing.assert_allclose(result.x, lw.least_squares(small.fun, small.x0).x, atol=1e-6)
    with pytest.raises(UnsupportedError, match="sparse and large"):
        lw.least_squares(large.fun, large.x0, large.jac, **options)


def test_matrix_free_method_with_python_step_raises_input_type_error():
    with pytest.raises(lw.InputTypeError, match="matrix_free=True needs step and correction to be kernels"):
        Method("custom", compute_custom_step, matrix_free=True)


@pytest.mark.parametrize(("shape", "pattern"), [((9, 4), "5 columns"), ((8, 5), "9 rows")])
def test_sparse_pattern_of_wrong_shape_raises_input_error(shape, pattern):
    with pytest.raises(lw.InputError, match=f"jac_sparsity must have {pattern}"):
        lw.least_squares(Chain(5).fun, np.zeros(5), jac_sparsity=np.ones(shape))


@pytest.mark.parametrize("dense", [True, False])
def test_ftol_stops_earlier_with_cost_within_tolerance(dense):
    chain = Chain(40)
    jac = (lambda x: chain.jac(x).toarray()) if dense else chain.jac

    loose, tight = (lw.least_squares(chain.fun, chain.x0, jac, **options) for options in ({"ftol": 1e-4}, {}))

    assert loose.success
    assert loose.nit < tight.nit
    assert loose.cost <= tight.cost * (1 + 1e-4)


@pytest.mark.parametrize(("options", "status"), [({"ftol": 1e-4}, "converged"), ({}, "stalled")])
def test_sparse_ladybug_terminates_below_scipy_cost(shared_data, options, status):
    numbers = np.array(bz2.decompress((shared_data / "bal/problem-49-7776-pre.txt.bz2").read_bytes()).split(), float)
    camera_count, _, observation_count = numbers[:3].astype(int)
    observations, x0 = (
        numbers[3 : 3 + 4 * observation_count].reshape(observation_count, 4),
        numbers[3 + 4 * observation_count :],
    )
    camera, point = observations[:, :2].T.astype(int)
    columns = np.hstack([9 * camera[:, None] + np.arange(9), 9 * camera_count + 3 * point[:, None] + np.arange(3)])
    pattern = sparse.csr_array(
        (np.ones(24 * observation_count), columns.repeat(2, 0).ravel(), 12 * np.arange(2 * observation_count + 1))
    )

    def fun(x):
        rotation, shift, (f, k1, k2), X = x[columns.T].reshape(4, 3, observation_count)
        angle = np.linalg.norm(rotation, axis=0)
        axis, cos = rotation / angle, np.cos(angle)
        P = cos * X + np.sin(angle) * np.cross(axis, X, axis=0) + (1 - cos) * (axis * X).sum(0) * axis + shift
        p = -P[:2] / P[2]
        square = (p * p).sum(0)
        return ((f * (1 + k1 * square + k2 * square**2) * p).T - observations[:, 2:]).ravel()

    result = lw.least_squares(fun, x0, jac_sparsity=pattern, **options)

    assert 2 * result.history[0].cost == pytest.approx(1701824.92)
    assert str(result.status) == status  # Some points drift to infinity, so no stationary point is reached.
    assert result.cost < 13408.99  # That of SciPy's trf with x_scale="jac" and ftol=1e-4.
    assert result.nfev < 1000
