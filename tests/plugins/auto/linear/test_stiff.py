"""`auto` keeps the digits that only small rows determine."""

import numpy as np
import pytest

import leastwise as lw
from linear_algebra import (
    compute_exact_solution,
    compute_relative_error,
    make_low_rank_matrix,
)
from support import assert_allclose, make_perturbation


@pytest.mark.parametrize("weight", [1e8, 1e14, 1e30, 1e100])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [1, 0, 3, 2]])
def test_auto_powell_reid_problem_is_accurate_in_any_row_order(weight, order):
    A = np.array([[0, 2, 1], [weight, weight, 0], [weight, 0, weight], [0, 1, 1]])[order]
    b = np.array([1, 2 * weight, 3 * weight, 5])[order]
    result = lw.lstsq(A, b)
    assert result.success
    assert result.rank == 3
    assert_allclose(result.x, compute_exact_solution(A, b)[0], rtol=1e-13)


@pytest.mark.parametrize("refine", [None, False])
@pytest.mark.parametrize("weight", [2.0**60, 2.0**120, 2.0**400])
def test_auto_repeated_stiff_weights_act_as_constraints(weight, refine):
    A, b, weights = make_low_rank_matrix(30, 5, 5, seed=1), make_perturbation(30, 4), np.ones(30)
    A[20], b[20] = A[7], b[7]
    weights[[7, 20, 29]] = weight
    result = lw.lstsq(A, b, weights=weights, refine=refine)
    roots = np.sqrt(weights)
    assert result.rank == 5
    assert compute_relative_error(result.x, compute_exact_solution(A * roots[:, None], b * roots)[0]) < 1e-12


def test_auto_unknown_in_small_rows_only_is_accurate_without_refinement():
    A, b = make_low_rank_matrix(20, 3, 3, seed=2), make_perturbation(20, 5)
    A[:10] *= [2.0**45, 2.0**45, 0]
    b[:10] *= 2.0**45
    assert_allclose(lw.lstsq(A, b, refine=False).x, compute_exact_solution(A, b)[0], rtol=1e-12)


@pytest.mark.parametrize("weight", [2.0**40, 2.0**80, 2.0**200])
def test_auto_inconsistent_large_rows_do_not_affect_small_rows(weight):
    A, b = make_low_rank_matrix(20, 4, 4, seed=3), make_perturbation(20, 5)
    A[[2, 9, 11, 17, 18]] = weight * make_low_rank_matrix(5, 4, 2, seed=4)
    b[[2, 9, 11, 17, 18]] *= weight
    assert compute_relative_error(lw.lstsq(A, b).x, compute_exact_solution(A, b)[0]) < 1e-11


def test_auto_tiny_ridge_on_dependent_columns_gives_minimum_norm_solution():
    A, b = make_low_rank_matrix(12, 4, 2), make_perturbation(12, 3)
    assert compute_relative_error(lw.lstsq(A, b, ridge=1e-40).x, compute_exact_solution(A, b)[0]) < 1e-11
