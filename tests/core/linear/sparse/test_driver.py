"""Sparse matrices and operators give the same solutions as dense ones, or report failure."""

import pickle

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import leastwise as lw
from leastwise.kit import Backend, DampedSolver, UnsupportedError

pytestmark = pytest.mark.filterwarnings("error")
ROUTES = {
    "sparse-direct": lambda A, b, **options: lw.lstsq(sparse.csr_array(A), b, method="sparse-direct", **options),
    "lsmr": lambda A, b, **options: lw.lstsq(sparse.coo_matrix(A), b, method="lsmr", **options),
    "operator": lambda A, b, **options: lw.lstsq(aslinearoperator(A), b, **options),
}
for_each_route = pytest.mark.parametrize("solve", ROUTES.values(), ids=ROUTES)


def make_difference_matrix(n):
    return sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n), format="csr")


def make_integer_matrix(rng, m, n, density=0.4):
    return rng.integers(-9, 10, (m, n)) * (rng.random((m, n)) < density) * 1.0


@pytest.mark.parametrize(
    ("name", "residual_norm", "x_norm", "nonnegative_residual_norm"),
    [("illc1033", 0.7521578687, 10302.3152, 1939.596184), ("well1850", 1.278139346, 16184.10251, 1648.178898)],
)
def test_lstsq_harwell_boeing_matches_reference(shared_data, name, residual_norm, x_norm, nonnegative_residual_norm):
    A, b = (scipy.io.mmread(shared_data / "harwell-boeing" / f"{name}{end}.mtx") for end in ("", "_rhs1"))
    b = np.ravel(b)

    result, bounded = lw.lstsq(A, b), lw.nnls(A, b)

    assert (result.success, result.backend, result.rank) == (True, "sparse-direct", A.shape[1])
    assert (norm(result.residual), norm(result.x)) == pytest.approx((residual_norm, x_norm), rel=1e-9)
    np.testing.assert_allclose(result.x, lw.lstsq(A.toarray(), b, refine=True).x, rtol=1e-13)
    assert (bounded.success, bounded.backend) == (True, "sparse-direct")
    assert norm(bounded.residual) == pytest.approx(nonnegative_residual_norm, rel=1e-9)


@for_each_route
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    m=st.integers(1, 25),
    n=st.integers(1, 25),
    kinds=st.sets(st.sampled_from(["weights", "ridge", "complex A", "complex b", "several", "repeats", "units"])),
)
def test_lstsq_any_shape_and_option_matches_dense_minimum_norm(solve, seed, m, n, kinds):
    rng, options = np.random.default_rng(seed), {}
    A = make_integer_matrix(rng, m, n) + (1j * make_integer_matrix(rng, m, n) if "complex A" in kinds else 0)
    b = rng.standard_normal((m, 3) if "several" in kinds else m) * (1 + 2j if "complex b" in kinds else 1)
    if "repeats" in kinds:
        A[:, -1], A[-1] = 2 * A[:, 0], A[0]
        A[:, -1] = 2 * A[:, 0]
    if "units" in kinds:
        A *= 2.0 ** rng.integers(-4, 5, n)
    if "weights" in kinds:
        options["weights"] = rng.integers(0, 4, m) ** 2.0
    if "ridge" in kinds:
        options["ridge"] = 0.25

    result, dense = solve(A, b, **options), lw.lstsq(A, b, **options)

    assert result.success
    assert norm(result.x - dense.x) <= 1e-8 * norm(dense.x) + 1e-14
    np.testing.assert_allclose(result.residual, A @ result.x - b, atol=1e-10)
    np.testing.assert_allclose(result.cost, dense.cost, rtol=1e-9, atol=1e-16)


@pytest.mark.parametrize("route", ["sparse-direct", "lsmr"])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(seed=st.integers(0, 10**6), m=st.integers(1, 25), n=st.integers(1, 20), box=st.booleans(), exact=st.booleans())
def test_lstsq_with_bounds_is_feasible_and_matches_dense_cost(route, seed, m, n, box, exact):
    rng = np.random.default_rng(seed)
    A = make_integer_matrix(rng, m, n) * 2.0 ** rng.integers(-3, 4, n)
    lower = rng.choice([-np.inf, -1.0, 0.0, 0.25], n) if box else np.zeros(n)
    upper = np.maximum(lower, rng.choice([np.inf, 0.25, 1.0, 1e9], n)) if box else np.full(n, np.inf)
    b = A @ np.clip(rng.integers(-2, 3, n), lower, upper) if exact else 10 * rng.standard_normal(m)

    result = ROUTES[route](A, b, bounds=(lower, upper))

    assert result.success
    assert (lower <= result.x).all()
    assert (result.x <= upper).all()
    assert result.cost == pytest.approx(lw.lstsq(A, b, bounds=(lower, upper)).cost, rel=1e-9, abs=1e-16)


class DenseInverse(DampedSolver):
    def load(self, A):
        self.gram = (A.T @ A).toarray()

    def factorise(self, damping):
        self.inverse = np.linalg.inv(self.gram + np.diag(damping))
        return True

    def solve(self, g, b=None):
        return self.inverse @ g


def test_third_party_damped_solver_with_bounds_matches_dense_solution():
    rng = np.random.default_rng(0)
    A, b = make_integer_matrix(rng, 30, 8), rng.standard_normal(30)

    result = lw.nnls(sparse.csr_array(A), b, method=Backend("inverse", damped=DenseInverse, takes={"sparse"}))

    assert (result.success, result.backend) == (True, "inverse")
    np.testing.assert_allclose(result.x, lw.nnls(A, b).x, rtol=1e-12)


@for_each_route
@pytest.mark.parametrize("cond", [1e4, 1e7, 1e9, 1e11, 1e13])
@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_lstsq_ill_conditioned_is_accurate_or_fails(solve, cond, shape):
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.standard_normal((size, 12)))[0] for size in shape)
    A, x = U * np.geomspace(1, 1 / cond, 12) @ V.T, V @ np.ones(12)

    result = solve(A, A @ x)

    assert result.success or (cond > 1e4 and solve is not ROUTES["sparse-direct"])
    assert not result.success or norm(result.x - x) <= 100 * cond * 2.0**-52 * norm(x)


@for_each_route
def test_lstsq_stiff_rows_is_accurate_or_fails(solve):
    A, x = make_integer_matrix(np.random.default_rng(1), 20, 5, density=1), np.arange(1.0, 6)

    result = solve(A, A @ x, weights=np.r_[1e36, 1e36, np.ones(18)])

    assert not result.success or norm(result.x - x) < 1e-8


def test_lstsq_dependent_badly_scaled_columns_returns_minimum_norm():
    m, groups = 30_000, 300
    rng = np.random.default_rng(0)
    indicators = sparse.csr_array((np.ones(m), (np.arange(m), np.arange(m) % groups)))
    A = sparse.hstack([np.ones((m, 1)), indicators, 1e7 * rng.standard_normal((m, 1))])
    effects = rng.standard_normal(groups)
    x = np.r_[effects.sum(), effects, 1e-7]  # Orthogonal to the null vector (−1, 1, …, 1, 0).

    result = lw.lstsq(A, A @ x)

    assert (result.success, result.backend) == (True, "sparse-direct")
    np.testing.assert_allclose(result.x, x, rtol=1e-8)


def test_lstsq_large_null_space_with_many_scales_returns_minimum_norm():
    n, rng = 2000, np.random.default_rng(0)
    B, units = (
        sparse.vstack([make_difference_matrix(n), sparse.eye_array(n), sparse.eye_array(n)]),
        10 ** rng.uniform(-2, 2, n),
    )
    A, half = sparse.hstack([B, B * units]), rng.standard_normal(n)
    x = np.r_[half, units * half]

    result = lw.lstsq(A, A @ x)

    assert (result.success, result.backend) == (True, "sparse-direct")
    assert norm(result.x - x) <= 1e-10 * norm(x)


def test_lstsq_duplicate_entries_are_summed_without_modifying_input():
    A = sparse.csr_array((np.array([100, 3, 100], np.int8), [1, 0, 1], [0, 3, 3]), shape=(2, 2))

    result = pickle.loads(pickle.dumps(lw.lstsq(A, [40009, 0], method="sparse-direct")))

    np.testing.assert_allclose(result.x, [3, 200])
    assert A.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 2)])
def test_lstsq_empty_matrix_returns_zero(shape):
    for solve in (lw.lstsq, lw.nnls):
        result = solve(sparse.csr_array(shape), np.ones(shape[0]))
        assert result.success
        assert (result.x.tolist(), result.cost) == ([0.0] * shape[1], shape[0] / 2)


@pytest.mark.parametrize(
    ("A", "options", "message"),
    [
        (sparse.csr_array([[1, 0], [0, np.nan]]), {}, r"A\[1, 1\] is nan"),
        (sparse.eye_array(3), {}, "A has 3 rows"),
        (sparse.eye_array(2), {"method": "householder"}, "sparse"),
        (sparse.eye_array(2), {"method": "lsmr", "maxiter": 3}, "max_iter"),
        (sparse.eye_array(2), {"method": "lsmr", "max_iter": 0}, "max_iter"),
        (aslinearoperator(np.eye(2)), {"method": "sparse-direct"}, "operator"),
        (LinearOperator((2, 2), lambda x: x, dtype=float), {}, "rmatvec"),
        (LinearOperator((2, 2), lambda x: x, lambda y: y[::-1], dtype=float), {}, "conjugate transpose"),
    ],
)
def test_lstsq_invalid_sparse_input_raises_input_error(A, options, message):
    with pytest.raises(lw.InputError, match=message):
        lw.lstsq(A, [1.0, 2.0], **options)


def test_qr_sparse_matrix_or_damped_backend_raises_unsupported_error():
    for A, method in ((sparse.eye_array(2), "householder"), (np.eye(2), "lsmr")):
        with pytest.raises(UnsupportedError):
            lw.qr(A, method=method)
