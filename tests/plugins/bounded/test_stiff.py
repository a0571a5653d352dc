"""With a few very large rows, `auto` keeps the digits that the small rows determine."""

from fractions import Fraction

import numpy as np
import pytest

import leastwise as lw
from linear_algebra import compute_relative_error, solve_exactly


def solve_bounded_exactly(A, b, lower, upper, start):
    """Murty's least-index rule in rational arithmetic, which terminates for any A of full column rank."""
    A, b, x = (np.vectorize(Fraction, otypes=[object])(v) for v in (A, b, start))
    free = (lower < start) & (start < upper)
    while True:
        x[free] = solve_exactly(A[:, free], b - A[:, ~free] @ x[~free])[0] if free.any() else []
        dual = (b - A @ x) @ A
        infeasible = np.where(free, (x < lower) | (x > upper), ((dual > 0) & (x < upper)) | ((dual < 0) & (x > lower)))
        if not infeasible.any():
            return x.astype(float)
        j = infeasible.argmax()
        x[j], free[j] = Fraction(min(max(x[j], lower), upper)), not free[j]


def make_stiff_problem(seed, weight):
    """Random rows, the equation Σx = 1 times `weight`, and for an odd seed a second large row with zeros."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 7)
    A, b = rng.random((3 * n, n)), rng.random(3 * n)
    A[-1], b[-1] = weight, weight
    if seed % 2:
        A[n], b[n] = weight * rng.integers(-1, 2, n), weight * rng.choice([0.25, 3])
    return A, b


@pytest.mark.parametrize("weight", [1e3, 1e6, 1e10, 1e15, 1e40])
@pytest.mark.parametrize("upper", [np.inf, 0.375])
def test_lstsq_stiff_rows_matches_exact_solution(weight, upper):
    for seed in range(12):
        A, b = make_stiff_problem(seed, weight)
        result = lw.lstsq(A, b, bounds=(0, upper))
        assert result.success
        assert compute_relative_error(result.x, solve_bounded_exactly(A, b, 0, upper, result.x)) < 1e-13


@pytest.mark.parametrize("weight", [1e6, 1e20])
def test_nnls_stiff_rows_with_multiple_rhs_matches_exact_solution(weight):
    A, b = make_stiff_problem(0, weight)
    B = np.random.default_rng(0).random((len(b), 5))
    B[-1] = weight
    result = lw.nnls(A, B)
    assert result.success
    assert abs(result.residual - (A @ result.x - B))[:-1].max() < 1e-13
    for x, b in zip(result.x.T, B.T):
        assert compute_relative_error(x, solve_bounded_exactly(A, b, 0, np.inf, x)) < 1e-13


def test_nnls_stack_with_stiff_member_matches_exact_solution():
    (A, b), (stiff, c) = make_stiff_problem(0, 1.0), make_stiff_problem(0, 1e20)
    result = lw.nnls(np.stack([A, stiff]), np.stack([b, c]))
    assert compute_relative_error(result.x[1], solve_bounded_exactly(stiff, c, 0, np.inf, result.x[1])) < 1e-13
    assert result.positive_set.shape == result.dual.shape == result.x.shape


@pytest.mark.parametrize("weight", [1e6, 1e20])
def test_nnls_large_stiff_problem_recovers_constructed_solution(weight):
    rng = np.random.default_rng(0)
    A, x = rng.integers(0, 9, (900, 40)).astype(float), rng.multinomial(32, np.ones(40) / 40) / 32
    A[-1] = weight
    result = lw.nnls(A, np.append(A[:-1] @ x, weight))
    assert result.success
    assert compute_relative_error(result.x, x) < 1e-13


@pytest.mark.parametrize("shape", [(20, 3), (20, 30), (400, 100)])
@pytest.mark.parametrize("size", [1e8, 1e16, 1e100])
def test_nnls_huge_rhs_in_zero_row_changes_only_its_residual(shape, size):
    rng = np.random.default_rng(0)
    A, b = rng.random(shape), rng.random(shape[0])
    expected, result = lw.nnls(A, b), lw.nnls(np.insert(A, 0, 0.0, axis=0), np.insert(b, 0, size))
    assert result.success
    np.testing.assert_allclose(result.residual, [-size, *expected.residual], rtol=1e-15, atol=1e-13)
    assert result.cost == pytest.approx(0.5 * size**2 + expected.cost, rel=1e-15)
