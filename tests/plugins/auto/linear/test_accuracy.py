"""`auto` refines to the exact solution of the data, and is never worse than Householder QR."""

import mpmath
import numpy as np
import pytest

import leastwise as lw
from linear_algebra import EPS, compute_exact_solution, compute_relative_error, make_conditioned_matrix
from support import assert_allclose


@pytest.mark.parametrize("cond", [1e2, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("residual", [0.0, 1e-6, 1.0])
def test_auto_large_residual_matches_mpmath(cond, residual):
    A, b = make_conditioned_matrix(40, 6, cond, residual=residual)
    with mpmath.workdps(80):
        expected = np.array(mpmath.lu_solve(mpmath.matrix(A), mpmath.matrix(b)).tolist(), float)[:, 0]
    result = lw.lstsq(A, b)
    assert result.success
    # Double-double replaces ε by ε² in the κ² term of Wedin's bound.
    assert compute_relative_error(result.x, expected) < 4 * EPS + (cond * EPS) ** 2 * residual / abs(expected).max()


@pytest.mark.parametrize("cond", [1e2, 1e8, 1e12])
def test_auto_wide_problem_gives_refined_minimum_norm_solution(cond):
    A, b = make_conditioned_matrix(4, 9, cond)
    assert compute_relative_error(lw.lstsq(A, b).x, compute_exact_solution(A, b)[0]) < 8 * EPS


def make_integer_problem(m, n, bits):
    """Integers, with κ near 2^bits and a residual that is exactly orthogonal to A."""
    rng = np.random.default_rng(m + n)
    half = rng.integers(-8, 9, (m // 2, n)) + rng.integers(1, 9, (m // 2, 1)) * 2.0**bits
    x, noise = rng.integers(1, 9, n).astype(float), rng.integers(-99, 99, m // 2)
    return np.vstack([half, half]), np.concatenate([half @ x + noise, half @ x - noise]), x


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda A: np.repeat(A, 2, axis=1)[:, ::2]])
@pytest.mark.parametrize(
    ("m", "n", "bits"), [(3002, 33, 0), (3002, 33, 30), (40_000, 7, 25), (800, 170, 8), (800, 170, 28)]
)
def test_auto_up_to_a_million_entries_is_accurate_to_all_digits(layout, m, n, bits):
    A, b, x = make_integer_problem(m, n, bits)
    result = lw.lstsq(layout(A), b)
    assert_allclose(result.x, x, rtol=2 * EPS)
    assert_allclose(result.residual, A @ x - b, rtol=0, atol=1e-12)


def test_auto_refine_option_above_a_million_entries_uses_double_double():
    A, b, x = make_integer_problem(120_000, 10, 20)
    unrefined, refined = lw.lstsq(A, b), lw.lstsq(A, b, refine=True)
    assert (unrefined.route, refined.route) == ("householder", "householder, refined in doubled precision")
    assert_allclose(refined.x, x, rtol=2 * EPS)


def test_auto_large_problem_with_no_correct_digit_is_refined_by_default():
    A, b, x = make_integer_problem(120_000, 10, 28)
    b += np.repeat([2.0**34, -(2.0**34)], 60_000)
    assert_allclose(lw.lstsq(A, b).x, x, rtol=1e-12)


@pytest.mark.parametrize("shape", [(3000, 170), (170, 3000), (2000, 20)])
@pytest.mark.parametrize("cond", [1.5, 1e2, 1e4, 1e5, 1e6, 1e7, 1e10])
def test_auto_working_precision_meets_householder_error_bound(shape, cond):
    A, b = make_conditioned_matrix(*shape, cond)
    B = np.column_stack([b, -2 * b])
    result, expected = lw.lstsq(A, B, refine=False), lw.lstsq(A, B, refine=True).x
    assert np.linalg.norm(result.x - expected) <= 10 * cond * EPS * np.linalg.norm(expected)
    assert np.linalg.norm(A @ result.x - B) <= 20 * EPS * np.linalg.norm(expected)


def test_auto_nist_linear_sets_average_at_least_13_5_digits():
    cases = [case for name, case in lw.problems().items() if name.startswith("nist-linear/")]
    errors = [abs(lw.solve(case).x / case.reference.x - 1).max() for case in cases]
    assert len(cases) == 11
    assert np.mean(-np.log10(np.maximum(errors, 1e-15))) >= 13.5
