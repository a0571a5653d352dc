"""A solve in blocks is as accurate as one in memory, wherever the matrix resides."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.kit import Backend, Solver
from leastwise.linalg import EPS
from leastwise.testing import check
from leastwise_problems.matrices import (
    draw_gaussian,
    draw_integers,
    make_conditioned_matrix,
    make_order_one_vector,
    make_rhs,
)
from leastwise_problems.references.exact import solve_exactly
from linear_algebra import compute_relative_error
from support import assert_allclose


@pytest.mark.parametrize("residual_norm", [0, 1e-6, 1])
def test_lstsq_cond_1e10_is_exact_to_rounding(move, to_numpy, residual_norm):
    A = make_conditioned_matrix(2000, 10, 1e10)
    b = make_rhs(A, make_order_one_vector(10), residual_norm)

    result = lw.lstsq(move(A), move(b))

    assert result.success
    assert result.rank == 10
    assert_allclose(to_numpy(result.x), solve_exactly(A, b)[0], 4 * EPS)


@pytest.mark.parametrize("cond", [1, 1e2, 1e5, 1e7, 1e10, 1e12])
def test_lstsq_without_refinement_error_is_linear_in_cond(move, to_numpy, cond):
    A, x = make_conditioned_matrix(2000, 10, cond), make_order_one_vector(10)

    result = lw.lstsq(move(A), move(A @ x), refine=False)

    assert compute_relative_error(to_numpy(result.x), x) <= 10 * cond * EPS
    assert cond / 10 <= result.cond <= cond * 10


def test_lstsq_large_error_estimate_triggers_refinement(move, to_numpy, monkeypatch):
    monkeypatch.setattr("leastwise_plugins.auto.linear.blocks.MAX_CHEAP_ENTRIES", 0)
    A = make_conditioned_matrix(2000, 10, 1e9)
    b = make_rhs(A, make_order_one_vector(10), 1)

    assert_allclose(to_numpy(lw.lstsq(move(A), move(b)).x), solve_exactly(A, b)[0], 4 * EPS)


@pytest.mark.parametrize("refine", [None, False])
def test_lstsq_dependent_columns_returns_minimum_norm(move, to_numpy, refine):
    A, b = draw_integers(3000, 3) @ draw_integers(3, 6) * [1, 1, 1024, 1, 0, 1], draw_gaussian(3000)

    result = lw.lstsq(move(A), move(b), refine=refine)

    x, r, _ = solve_exactly(A, b)
    assert result.rank == 3
    assert compute_relative_error(to_numpy(result.x), x) < 1e-11
    assert_allclose(result.cost, r @ r / 2, 1e-13)


@pytest.mark.parametrize("refine", [None, False])
@pytest.mark.parametrize(
    ("A_exponent", "b_exponent"),
    [(1000, 1000), (1018, 1015), (-1060, -1060), (-600, 0), (0, -600), (0, 900), ([-500, 0, 500], 0)],
)
def test_lstsq_near_overflow_or_underflow_is_accurate(move, to_numpy, A_exponent, b_exponent, refine):
    A, x = draw_integers(1500, 3), np.array([1.0, -2.0, 3.0])

    result = lw.lstsq(move(np.ldexp(A, A_exponent)), move(np.ldexp(A @ x, b_exponent)), refine=refine)

    assert result.success
    assert_allclose(to_numpy(result.x), np.ldexp(x, np.subtract(b_exponent, A_exponent)), 1e-14)


@pytest.mark.parametrize("refine", [None, False])
@pytest.mark.parametrize("b_exponent", [600, -600])
def test_lstsq_unrepresentable_solution_fails(move, b_exponent, refine):
    A = draw_integers(100, 3)
    assert not lw.lstsq(
        move(np.ldexp(A, -b_exponent)), move(np.ldexp(A.sum(axis=1), b_exponent)), refine=refine
    ).success


@pytest.mark.parametrize("refine", [None, False])
@pytest.mark.parametrize("stiff_weight", [2.0**40, 2.0**80, 2.0**160])
def test_lstsq_repeated_stiff_rows_is_accurate(move, to_numpy, stiff_weight, refine):
    A, b, weights = draw_integers(900, 5), draw_integers(900), np.ones(900)
    A[7::100], b[7::100], weights[7::100] = [1, 2, 0, 1, -1], 3, stiff_weight
    A[850], b[850], weights[850] = [0, 1, 1, 1, 1], 1, stiff_weight

    result = lw.lstsq(move(A), move(b), weights=move(weights), refine=refine)

    sqrt_weights = np.sqrt(weights)
    assert result.rank == 5
    assert_allclose(to_numpy(result.x), solve_exactly(A * sqrt_weights[:, None], b * sqrt_weights)[0], 1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16, np.uint8, bool])
def test_lstsq_narrow_dtype_computes_in_float64(move, to_numpy, dtype, request):
    if dtype is np.float16 and "strict" in request.node.name:
        pytest.skip("the array API has no float16")
    A, b = (abs(30 * draw_gaussian(800, 4)) // 7).astype(dtype), draw_gaussian(800).astype(np.float32)

    x = to_numpy(lw.lstsq(move(A), move(b), refine=False).x)

    assert x.dtype == np.float64
    assert compute_relative_error(x, solve_exactly(A.astype(float), b.astype(float))[0]) < 1e-13


@pytest.mark.parametrize("bounds", [None, (0, np.inf), (-0.02, 0.01)])
@pytest.mark.parametrize(("scale", "ridge"), [(1, 0.0), (2.0**60, 2.0**64), (2.0**-60, 0.0)])
def test_lstsq_weights_ridge_bounds_and_multiple_rhs_matches_exact_solution(move, to_numpy, bounds, scale, ridge):
    A, B, weights = draw_gaussian(600, 5), draw_gaussian(600, 2), scale * draw_integers(600, low=0) ** 2

    result = lw.lstsq(move(A), move(B), weights=move(weights), ridge=ridge, bounds=bounds)

    sqrt_weights, box = np.sqrt(weights), bounds and tuple(np.full(5, bound) for bound in bounds)
    stacked = np.vstack([A * sqrt_weights[:, None], np.sqrt(ridge) * np.eye(5)])
    for k, b in enumerate(B.T):
        x, r, gradient = solve_exactly(stacked, np.append(b * sqrt_weights, np.zeros(5)), box)
        assert_allclose(to_numpy(result.x)[:, k], x, 0, 1e-15)
        assert_allclose(result.cost[k], r @ r / 2, 1e-13)
        assert_allclose(to_numpy(result.residual)[:, k], A @ x - b, 0, 1e-14)
        if bounds:
            assert_allclose(to_numpy(result.dual)[:, k], -gradient, 0, 1e-10 * scale)


@pytest.mark.parametrize("method", ["auto", "nnls", "bvls", "block-pivoting", "scipy-nnls"])
def test_nnls_any_method_solves_reduced_problem(move, to_numpy, method):
    A, b = draw_gaussian(700, 8), draw_gaussian(700)

    result = lw.nnls(move(A), move(b), method=method)

    x, r, _ = solve_exactly(A, b, (np.zeros(8), np.full(8, np.inf)))
    assert result.success
    assert_allclose(to_numpy(result.x), x, 1e-12)
    assert_allclose(result.cost, r @ r / 2, 1e-13)


@pytest.mark.parametrize(("complex_A", "complex_b"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("method", ["auto", "svd"])
def test_lstsq_complex_data_matches_normal_equations(move, to_numpy, complex_A, complex_b, method):
    A, b, weights = (
        draw_gaussian(500, 4, complex_=complex_A),
        draw_gaussian(500, complex_=complex_b),
        1 + abs(draw_integers(500)),
    )

    result = lw.lstsq(move(A), move(b), weights=move(weights), ridge=3.0, method=method)

    x = np.linalg.solve(A.conj().T * weights @ A + 3 * np.eye(4), A.conj().T * weights @ b)
    assert result.rank == 4
    assert_allclose(to_numpy(result.x), x, 1e-12)
    assert_allclose(to_numpy(result.residual), A @ x - b, 0, 1e-13)


@pytest.mark.parametrize("shape", [(3, 700), (4, 9, 2), (1, 1), (5, 5), (6, 0)])
def test_lstsq_wide_stacked_or_empty_matches_in_memory_solve(move, to_numpy, shape):
    A, b = draw_gaussian(*shape), draw_gaussian(*shape[:-1])

    result, expected = lw.lstsq(move(A), move(b)), lw.lstsq(A, b)

    assert_allclose(to_numpy(result.x), expected.x, 1e-13)
    assert_allclose(to_numpy(result.residual), expected.residual, 0, 1e-14)


@settings(max_examples=25)
@given(m=st.integers(6, 400), n=st.integers(1, 6), power=st.integers(0, 11), seed=st.integers(0, 99))
def test_lstsq_permuted_rows_is_exact_to_rounding(move, to_numpy, m, n, power, seed):
    A, b = make_conditioned_matrix(m, n, 10.0**power), draw_gaussian(m, seed=seed)
    order = np.random.default_rng(seed).permutation(m)

    assert (
        compute_relative_error(to_numpy(lw.lstsq(move(A[order]), move(b[order])).x), solve_exactly(A, b)[0]) <= 4 * EPS
    )


def test_auto_in_blocks_passes_conformance(move, to_numpy):
    def solve(problem):
        result = lw.lstsq(move(problem.A), move(problem.b), bounds=problem.bounds)
        return result.replace(x=to_numpy(result.x), residual=to_numpy(result.residual))

    takes = {"rank-deficient", "wide", "multiple", "complex", "unchecked"}
    outcomes = check(Solver("in-blocks", solve, kinds=("linear", "nonnegative", "bounded"), takes=takes))
    assert len(outcomes) > 15


@pytest.mark.parametrize(
    ("name", "location"), [("dask", "chunked"), ("array-api", "strict"), ("array-api", "torch_cpu")]
)
def test_block_backend_on_native_arrays_passes_conformance(name, location, request):
    move, backend = request.getfixturevalue(location), lw.backends()[name]

    outcomes = check(Backend(name, lambda A, b: backend.reduce(move(A), move(b)), takes=backend.takes))

    assert len(outcomes) > 15
