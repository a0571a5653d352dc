"""The measures that need no reference."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import nnls

from leastwise import LinearProblem, NonlinearProblem
from leastwise.kit import compute_cost, compute_kkt_residual, compute_orthogonality_loss, is_minimum, judge
from leastwise.linalg import EPS

seeds, exponents = st.integers(0, 10**6), st.integers(-100, 100)


def compute_backward_error(problem, x):
    return judge(problem, x, success=True).backward_error


@pytest.mark.parametrize(
    ("loss", "rho"),
    [
        ("linear", 9),
        ("soft_l1", 2 * (math.sqrt(10) - 1)),
        ("huber", 5),
        ("cauchy", math.log(10)),
        ("arctan", math.atan(9)),
    ],
)
def test_compute_cost_each_loss_matches_definition(loss, rho):
    problem = NonlinearProblem(lambda x: x, [6.0], loss=loss, f_scale=2)
    assert compute_cost(problem, [6.0]) == pytest.approx(0.5 * 4 * rho)
    assert compute_cost(problem, [0.0], residual=np.array([6.0])) == pytest.approx(0.5 * 4 * rho)


def test_compute_cost_poisson_is_half_deviance_minimized_at_mean():
    counts = np.array([0.0, 1, 5])
    problem = NonlinearProblem(lambda x: x - counts, [1.0], loss="poisson", counts=counts)
    assert compute_cost(problem, [2.0]) == pytest.approx(math.log(1 / 2) + 5 * math.log(5 / 2))
    assert (is_minimum(problem, [2.0]), is_minimum(problem, [2.1])) == (True, False)


def test_cost_and_is_minimum_include_weights_and_ridge():
    problem = LinearProblem(np.ones((2, 1)), [1, 4], weights=[1, 2], ridge=6.0)
    assert compute_cost(problem, [1.0]) == pytest.approx(0.5 * (2 * 9 + 6))
    assert (is_minimum(problem, [1.0]), is_minimum(problem, [3.0])) == (True, False)


@given(seeds, exponents, st.booleans())
def test_is_minimum_linear_is_scale_invariant(seed, exponent, is_complex):
    rng = np.random.default_rng(seed)
    Q = np.linalg.qr(rng.normal(size=(9, 5)) + (1j * rng.normal(size=(9, 5)) if is_complex else 0))[0]
    units, size = 10.0 ** rng.integers(-12, 12, 4), 10.0**exponent
    A, x = Q[:, :4] @ (np.eye(4) + np.triu(rng.random((4, 4)))) * units * size, (1 + rng.random(4)) / units
    problem = LinearProblem(A, A @ x + size * Q[:, 4])

    assert is_minimum(problem, x)
    assert max(compute_kkt_residual(problem, x), compute_backward_error(problem, x)) < 20 * EPS
    x[rng.integers(4)] *= 1.01
    assert not is_minimum(problem, x)
    assert min(compute_kkt_residual(problem, x), compute_backward_error(problem, x)) > 1e-4


@given(seeds)
def test_is_minimum_rank_deficient_ignores_null_space_rounding(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(20, 2)) @ rng.normal(size=(2, 6)), rng.normal(size=20)
    assert is_minimum(LinearProblem(A, b), np.linalg.pinv(A, rcond=1e-10) @ b)


@given(seeds, exponents, st.booleans())
def test_is_minimum_nonlinear_is_scale_invariant(seed, exponent, exact):
    rng = np.random.default_rng(seed)
    t, units, size = np.linspace(0, 2, 9), 10.0 ** rng.integers(-12, 12, 2), 10.0**exponent

    def compute_jacobian(a, k):
        return np.column_stack([np.exp(-k * t), -a * t * np.exp(-k * t)])

    # Noise orthogonal to the Jacobian keeps the minimum at (2, 1).
    y = 2 * np.exp(-t) + 0.1 * np.linalg.qr(np.column_stack([compute_jacobian(2, 1), rng.normal(size=9)]))[0][:, 2]
    jac = (lambda x: size * compute_jacobian(*x * units) * units) if exact else None
    problem = NonlinearProblem(lambda x: size * (x[0] * units[0] * np.exp(-x[1] * units[1] * t) - y), 1 / units, jac)

    assert is_minimum(problem, [2, 1] / units)
    assert not is_minimum(problem, [2, 1.002] / units)


def test_is_minimum_at_bound_depends_on_gradient_sign():
    problem = LinearProblem(np.eye(2), [2, -1], bounds=(0, 5))
    assert [is_minimum(problem, x) for x in ([2, 0], [2, 1e-12], [0, 0], [2, -1])] == [True, True, False, False]
    assert compute_kkt_residual(problem, [2, 0]) == 0
    assert compute_kkt_residual(problem, [0, 0]) == pytest.approx(2 / math.sqrt(5))


@pytest.mark.parametrize("rate", [60, 1e4, 1e40])
def test_is_minimum_plateau_of_any_width_is_false(rate):
    t = np.arange(1.0, 6)
    y = 3 * (1 - np.exp(-0.5 * t))
    assert not is_minimum(NonlinearProblem(lambda x: x[0] * (1 - np.exp(-x[1] * t)) - y, [1, 1]), [y.mean(), rate])


def test_is_minimum_insensitive_parameter_finds_descent_in_others():
    problem = NonlinearProblem(lambda x: np.array([1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001]), [0, 100])
    assert not is_minimum(problem, [0, 100])


def test_is_minimum_at_maximum_is_false():
    assert not is_minimum(NonlinearProblem(lambda x: 1 - x**2, [3.0]), [0.0])


def test_is_minimum_singular_jacobian_is_true():
    assert is_minimum(NonlinearProblem(lambda x: 1 + x**2, [3.0]), [1e-7])
    assert is_minimum(NonlinearProblem(lambda x: x**2, [3.0]), [1e-9])


def test_is_minimum_large_offset_detects_error_in_other_parameter():
    problem = NonlinearProblem(lambda x: x - [1.7e9, 2], [1.7e9, 1])
    assert not is_minimum(problem, [1.7e9, 1])


def test_is_minimum_wrong_jacobian_finds_descent():
    assert not is_minimum(NonlinearProblem(lambda x: x - 2, [1.0], lambda x: -np.eye(1)), [1.0])


def test_is_minimum_bounded_evaluates_only_feasible_points():
    points = []
    assert is_minimum(NonlinearProblem(lambda x: points.append(x[0]) or x + 1, [2.0], bounds=(1, 3)), [1.0])
    assert 1 <= min(points) <= max(points) <= 3


@pytest.mark.parametrize("n", [10, 3000])
def test_is_minimum_sparse_jacobian_matches_dense(n):
    J = sparse.vstack([sparse.eye(n), 2 * sparse.eye(n)]).tocsr()
    problem = NonlinearProblem(lambda x: J @ x - 5, np.ones(n), lambda x: J)
    assert (is_minimum(problem, np.full(n, 3.0)), is_minimum(problem, np.full(n, 3.1))) == (True, False)


@given(seeds)
def test_backward_error_estimate_is_within_sqrt_two_of_exact(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(7, 3)), rng.normal(size=7)
    A /= np.linalg.norm(A, axis=0)
    x = np.linalg.lstsq(A, b)[0] + 1e-4 * rng.normal(size=3)
    # The formula of Waldén, Karlson and Sun (1995).
    r = b - A @ x
    phi = np.linalg.norm(r) / np.linalg.norm(x)
    expected = min(phi, np.linalg.svd(np.hstack([A, phi * (np.eye(7) - np.outer(r, r) / (r @ r))]))[1][-1])

    assert 0.999 <= expected / np.linalg.norm(A, 2) / compute_backward_error(LinearProblem(A, b), x) <= math.sqrt(2)


def test_orthogonality_loss_two_columns_equals_cosine():
    assert compute_orthogonality_loss(np.array([[1, 0.6], [0, 0.8]])) == pytest.approx(0.6)


@given(seeds)
def test_is_minimum_ill_conditioned_near_bounds_is_false(seed):
    rng = np.random.default_rng(seed)
    A = np.exp(-np.outer(np.linspace(0, 1, 20), [1, 2, 3, 4, 5]))
    problem = LinearProblem(A, A @ [0, 1, 0, 0, 1], bounds=(0, np.inf))
    # The minimiser subject to x ≥ floor.
    floor = rng.uniform(0.001, 0.1, 5)
    x = floor + nnls(A, problem.b - A @ floor)[0]
    assert not is_minimum(problem, x)


def test_is_minimum_nonfinite_jacobian_uses_differences():
    problem = NonlinearProblem(lambda x: [x[0] - x[1], 1e-4 * (x[0] - 2)], [1, 1], lambda x: np.full((2, 2), np.nan))
    assert (is_minimum(problem, [1, 1]), is_minimum(problem, [2, 2])) == (False, True)
