"""The inputs that `lstsq` accepts, and its errors for the others."""

import pickle

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import Solver
from linear_algebra import METHODS, make_conditioned_matrix, make_low_rank_matrix
from support import BAD_INPUT, assert_allclose, contains_any


def test_lstsq_non_finite_input_error_names_the_cause():
    """Infinity or NaN in the input must be reported as such, not as a failure to converge."""
    A = np.column_stack([np.ones(5), np.arange(5.0), np.arange(5.0) ** 2])
    b = np.array([1.0, 2.0, np.nan, 4.0, 6.0])
    with pytest.raises(BAD_INPUT) as error:
        lw.lstsq(A, b)
    assert contains_any(error.value, "nan", "finite")
    A[3, 1] = np.inf
    with pytest.raises(BAD_INPUT) as error:
        lw.lstsq(A, np.ones(5))
    assert contains_any(error.value, "inf", "finite")


def test_lstsq_float32_input_is_solved_in_double_precision():
    """Single-precision storage must not lower the working precision."""
    year = np.arange(1995, 2025)
    A = np.column_stack([np.ones(30), year]).astype(np.float32)
    b = (0.25 * year - 3).astype(np.float32)  # exactly representable
    result = lw.lstsq(A, b)
    assert result.success
    assert_allclose(result.x, [-3.0, 0.25], rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (2000, 30), (30, 2000), (400, 170), (4, 6, 3)])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("name", "Ab")
def test_lstsq_non_finite_entry_error_names_its_index(method, shape, value, name):
    data = {"A": np.random.default_rng(0).normal(size=shape), "b": np.ones(shape[:-1])}
    index = (2,) * data[name].ndim
    data[name][index] = value
    with pytest.raises(lw.InputError, match=rf"{name}\[{', '.join(map(str, index))}\] is {value}"):
        lw.lstsq(**data, method=method)


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"A": np.ones(3)}, "A must be a matrix"),
        ({"b": np.ones(4)}, "A has 3 rows"),
        ({"b": 1.0}, "b must have shape"),
        ({"A": np.ones((2, 3, 2))}, "stack"),
        ({"A": [["a", "b"]] * 3}, "A must hold numbers"),
        ({"weights": [1, 2]}, "weights must have one entry"),
        ({"weights": [1, -2, 1]}, "weights must be zero or more"),
        ({"weights": [1, np.nan, 1]}, r"weights\[1\]"),
        ({"weights": [1, 0, 1], "b": [1, np.nan, 1]}, r"b\[1\]"),
        ({"A": np.ones((3, 2)) * 1j, "b": np.array([1, 1j, np.inf])}, r"b\[2\]"),
        ({"ridge": -1}, "ridge"),
        ({"ridge": np.nan}, "ridge"),
        ({"ridge": [1, 2]}, "ridge"),
        ({"b": np.ones(3) * 1j, "bounds": (0, 1)}, "bounds need real"),
        ({"refin": True}, "Did you mean 'refine'"),
        ({"refine": "yes"}, "refine must be"),
        ({"method": "svd", "refine": True}, "no option 'refine'"),
        ({"method": "svd", "bounds": (0, 1)}, "bounded"),
    ],
)
def test_lstsq_invalid_argument_error_names_it(changes, pattern):
    with pytest.raises(lw.InputError, match=pattern):
        lw.lstsq(**{"A": np.ones((3, 2)), "b": np.ones(3)} | changes)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(9, 3), (3, 9)])
@pytest.mark.parametrize("columns", [(), (1,), (3,)])
@pytest.mark.parametrize(("imaginary_A", "imaginary_b"), [(0, 0), (1j, 1j), (0, 1j), (1j, 0)])
def test_lstsq_weights_ridge_complex_and_multiple_rhs_match_normal_equations(
    method, shape, columns, imaginary_A, imaginary_b
):
    rng = np.random.default_rng(0)
    A = rng.normal(size=shape) + imaginary_A * rng.normal(size=shape)
    b = rng.normal(size=(len(A), *columns)) + imaginary_b * rng.normal(size=(len(A), *columns))
    weights = np.arange(len(A))
    result = lw.lstsq(A, b, weights=weights, ridge=0.7, method=method)
    adjoint = A.conj().T * weights
    x = np.linalg.solve(adjoint @ A + 0.7 * np.eye(shape[1]), adjoint @ b)
    assert (result.x.shape, result.rank, result.success) == (x.shape, shape[1], True)
    assert_allclose(result.x, x, rtol=1e-10)
    assert_allclose(result.residual, A @ x - b, rtol=1e-9)
    assert_allclose(result.cost, 0.5 * (weights @ abs(A @ x - b) ** 2 + 0.7 * np.sum(abs(x) ** 2, axis=0)), rtol=1e-10)


@pytest.mark.parametrize(("scale", "weight"), [(1e-290, 1e-200), (1e290, 1e200)])
def test_lstsq_extreme_weights_do_not_overflow_or_underflow(scale, weight):
    A, b = make_conditioned_matrix(6, 2, 3)
    assert_allclose(lw.lstsq(A * scale, b * scale, weights=np.arange(1, 7) * weight).x, 1.0, rtol=1e-13)


@pytest.mark.parametrize("method", ["auto", "mgs"])
@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
@pytest.mark.parametrize("options", [{}, {"ridge": 0.5}, {"weights": "shared"}, {"weights": "own"}, {"phase": 1j}])
def test_lstsq_stack_matches_separate_solves(method, shape, options):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(5, *shape)) * options.get("phase", 1), rng.normal(size=(5, shape[0]))
    A[3] = make_low_rank_matrix(*shape, 2)
    weights = {None: None, "shared": rng.random(shape[0]), "own": rng.random(b.shape)}[options.get("weights")]
    shared = {"ridge": options.get("ridge", 0.0), "method": method}
    result = lw.lstsq(A, b, weights=weights, **shared)
    assert result.success
    for k in range(5):
        single = lw.lstsq(A[k], b[k], weights=weights if np.ndim(weights) < 2 else weights[k], **shared)
        for field in ("x", "cost", "residual", "rank", "cond"):
            assert_allclose(getattr(result, field)[k], getattr(single, field), rtol=1e-10, atol=1e-13)


def test_lstsq_stack_with_one_overflow_reports_separate_statuses():
    A, b = np.stack([np.eye(2), 1e-300 * np.eye(2)]), np.array([[1.0, 2.0], [1e300, 1e300]])
    result = lw.lstsq(A, b)
    assert not result.success
    assert result.statuses.tolist() == [lw.Status.CONVERGED, lw.Status.NOT_FINITE]
    assert result.x[0].tolist() == [1.0, 2.0]


@pytest.mark.parametrize("method", ["auto", "cgs"])
@pytest.mark.parametrize(
    ("A", "b", "x"),
    [
        ((0, 3), (0,), (3,)),
        ((3, 0), (3,), (0,)),
        ((0, 0), (0, 2), (0, 2)),
        ((4, 2), (4, 0), (2, 0)),
        ((0, 4, 2), (0, 4), (0, 2)),
    ],
)
@pytest.mark.parametrize("ridge", [0.0, 1.0])
def test_lstsq_empty_problem_has_zero_solution(method, A, b, x, ridge):
    result = lw.lstsq(np.ones(A), np.ones(b), ridge=ridge, method=method)
    assert result.success
    assert result.x.shape == x
    assert not result.x.any()
    assert np.array_equal(result.residual, -np.ones(b))
    assert np.sum(result.cost) == 0.5 * np.prod(b)


def test_lstsq_no_rows_gives_minimum_norm_within_bounds():
    result = lw.lstsq(np.ones((0, 3)), [], bounds=([1, -5, -3], [2, 5, -2]))
    assert result.x.tolist() == [1, 0, -2]
    assert result.dual.tolist() == [0, 0, 0]
    assert result.positive_set.tolist() == [True, False, False]


def test_solver_without_declared_features_receives_real_unweighted_problem():
    def solve(problem):
        assert (problem.A.ndim, problem.b.ndim, problem.A.dtype, problem.weights, problem.ridge) == (
            2,
            1,
            float,
            None,
            0,
        )
        x = np.linalg.lstsq(problem.A, problem.b)[0]
        residual = problem.A @ x - problem.b
        return lw.Result(x, 0.5 * residual @ residual, residual)

    A, B, options = (
        make_low_rank_matrix(8, 3, 3) * (1 - 1j),
        make_low_rank_matrix(8, 2, 2, seed=3),
        {"weights": np.arange(8), "ridge": 2},
    )
    result = lw.lstsq(A, B, method=Solver("custom", solve, kinds="linear"), **options)
    assert_allclose(result.x, lw.lstsq(A, B, **options).x, rtol=1e-11)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(6, 1), (1, 6), (1, 1), (1200, 30)])
def test_lstsq_result_owns_its_arrays_and_input_is_unchanged(method, shape):
    A, b = make_conditioned_matrix(*shape, 2)
    originals = A.copy(), b.copy()
    result = lw.lstsq(A, b, method=method)
    assert np.array_equal(A, originals[0])
    assert np.array_equal(b, originals[1])
    assert not any(np.shares_memory(output, array) for output in (result.x, result.residual) for array in (A, b))
    assert np.array_equal(pickle.loads(pickle.dumps(result)).x, result.x)
