"""A large matrix with fewer rows than columns is read by blocks of columns."""

import numpy as np
import pytest
from numpy.linalg import norm

import leastwise as lw
from leastwise import InputError
from leastwise.kit import Blocks
from leastwise.linalg import EPS
from leastwise_problems.matrices import draw_gaussian, draw_integers, make_conditioned_matrix
from leastwise_problems.references.exact import solve_exactly
from support import assert_allclose


@pytest.fixture(autouse=True)
def no_wide_size_limit(monkeypatch):
    monkeypatch.setattr("leastwise.linear.blocks.driver._MAX_WIDE_IN_MEMORY", 0)


@pytest.fixture
def load_guard(monkeypatch):
    load_array = Blocks.load_array

    def load_unless_A(self, array):
        assert array is not self.A
        return load_array(self, array)

    monkeypatch.setattr(Blocks, "load_array", load_unless_A)


@pytest.mark.usefixtures("load_guard")
@pytest.mark.parametrize("cond", [1, 1e5])
def test_wide_full_rank_error_is_linear_in_cond(move, to_numpy, cond):
    A, b = make_conditioned_matrix(4, 60, cond).astype(np.float32), draw_gaussian(4)

    result = lw.lstsq(move(A), move(b))

    x = solve_exactly(A.astype(float), b)[0]
    assert result.rank == 4
    assert norm(to_numpy(result.x) - x) <= 10 * cond * EPS * norm(x)


@pytest.mark.usefixtures("load_guard")
def test_wide_dependent_rows_with_ridge_is_solved_in_blocks(move, to_numpy):
    A, B, weights = draw_integers(5, 3) @ draw_integers(3, 50), draw_gaussian(5, 2), np.array([1.0, 4, 0, 9, 1])

    result = lw.lstsq(move(A), move(B), weights=move(weights), ridge=4.0)

    assert result.rank == 50
    for k, b in enumerate(B.T):
        sqrt_weights = np.sqrt(weights)
        x, r, _ = solve_exactly(
            np.vstack([A * sqrt_weights[:, None], 2 * np.eye(50)]), np.append(b * sqrt_weights, np.zeros(50))
        )
        assert norm(to_numpy(result.x)[:, k] - x) <= 1e-11 * norm(x)
        assert_allclose(result.cost[k], r @ r / 2, 1e-12)
        assert_allclose(to_numpy(result.residual)[:, k], A @ x - b, 0, 1e-11)


@pytest.mark.parametrize("size", [1.0, 2.0**-600, 2.0**600])
def test_wide_rank_set_by_small_columns_matches_in_memory_solve(move, to_numpy, size):
    A, b = size * np.hstack([np.ones((3, 30)), 2.0**-70 * draw_integers(3, 10)]), np.array([1.0, 2, 3])
    assert_allclose(to_numpy(lw.lstsq(move(A), move(b)).x), lw.lstsq(A, b).x, 1e-13)


@pytest.mark.parametrize("size", [2.0**-600, 2.0**600])
def test_wide_extreme_scale_is_accurate(move, to_numpy, size):
    A, b = draw_integers(3, 40), np.array([1.0, 2, 3])
    assert_allclose(to_numpy(lw.lstsq(move(size * A), move(b)).x) * size, solve_exactly(A, b)[0], 0, 1e-16)


def test_wide_nonfinite_entry_reports_index(move):
    A = draw_gaussian(3, 400)
    A[2, 317] = np.nan
    with pytest.raises(InputError, match=r"A\[2, 317\] is nan"):
        lw.lstsq(move(A), np.ones(3))
