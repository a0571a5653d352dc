"""Solutions compared with enumeration, construction and published figures."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm

import leastwise as lw
from leastwise.linalg import EPS
from support import assert_allclose

BOXES = np.array([(0, np.inf), (-np.inf, np.inf), (0, 1), (-1, 1), (0.5, 0.5), (-np.inf, -0.25), (0.1, 2)])
FAMILIES = ["gaussian", "ternary", "low-rank", "repeated"]


def make_matrix(family, m, n, rng):
    if family == "ternary":  # Full of ties and of exact zeros in the dual.
        return rng.integers(-1, 2, (m, n)).astype(float)
    if family == "low-rank":
        rank = max(1, min(m, n) // 2)
        return rng.integers(-3, 4, (m, rank)) @ rng.integers(-3, 4, (rank, n)).astype(float)
    if family == "repeated":
        return rng.standard_normal((m, n))[:, rng.integers(n, size=n)] * rng.choice([1, -1, 0, 2], n)
    if family == "peaks":
        return np.exp(-0.5 * ((np.linspace(0, 1, m)[:, None] - np.linspace(0, 1, n)) / rng.uniform(0.01, 0.2)) ** 2)
    return rng.standard_normal((m, n))


def enumerate_min_residual_norm(A, b, lower, upper):
    """min ‖Ax − b‖, by trying each variable free and at each of its bounds."""
    min_norm = np.inf
    for active_values in itertools.product(
        *({None, *(v for v in pair if np.isfinite(v))} for pair in zip(lower, upper))
    ):
        free = np.array([value is None for value in active_values])
        x = np.array([value or 0.0 for value in active_values])
        x[free] = np.linalg.lstsq(A[:, free], b - A @ x, rcond=1e-11)[0]
        min_norm = min(min_norm, norm(A @ np.clip(x, lower, upper) - b))
    return min_norm


def compute_kkt_violation(A, b, x, lower, upper):
    """The largest dual violation, relative to its column and to the terms of the residual."""
    norms, dual = norm(A, axis=0), A.T @ (b - A @ x)
    violations = np.maximum(dual * (x < upper), -dual * (x > lower)) / np.where(norms > 0, norms, 1)
    return violations.max() / (norm(b) + norms @ abs(x) or 1)


def make_conditioned_matrix(m, n, cond, rng):
    U, V = np.linalg.qr(rng.standard_normal((m, n + 1)))[0], np.linalg.qr(rng.standard_normal((n, n)))[0]
    return (U[:, :n] * np.geomspace(1, 1 / cond, n)) @ V


@settings(max_examples=60)
@given(st.sampled_from(FAMILIES), st.integers(1, 8), st.integers(1, 6), st.booleans(), st.integers(0, 2**32))
def test_nnls_small_problem_matches_enumeration(method, family, m, n, exact, seed):
    rng = np.random.default_rng(seed)
    A = make_matrix(family, m, n, rng)
    b = A @ rng.integers(0, 2, n) if exact else rng.integers(-3, 4, m).astype(float)

    result = lw.nnls(A, b, method=method)

    assert result.success
    assert result.x.min() >= 0
    assert_allclose(
        norm(A @ result.x - b),
        enumerate_min_residual_norm(A, b, np.zeros(n), np.full(n, np.inf)),
        rtol=1e-12,
        atol=1e-12,
    )


@settings(max_examples=60)
@given(st.sampled_from(FAMILIES), st.integers(1, 8), st.integers(1, 5), st.integers(0, 2**32))
def test_lstsq_box_bounds_matches_enumeration(box_method, family, m, n, seed):
    rng = np.random.default_rng(seed)
    A, b = make_matrix(family, m, n, rng), rng.integers(-3, 4, m).astype(float)
    lower, upper = BOXES[[2, *rng.integers(len(BOXES), size=n - 1)]].T

    result = lw.lstsq(A, b, bounds=(lower, upper), method=box_method)

    assert result.success
    assert np.all((lower <= result.x) & (result.x <= upper))
    assert_allclose(norm(A @ result.x - b), enumerate_min_residual_norm(A, b, lower, upper), rtol=1e-12, atol=1e-12)


@settings(max_examples=80)
@given(
    st.sampled_from([*FAMILIES, "peaks"]),
    st.sampled_from([(1, 40), (40, 1), (40, 25), (25, 60), (300, 120), (60, 700), (120, 120)]),
    st.sampled_from([0.0, 1e-9, 1.0]),
    st.sampled_from([0, 30, 450]),
    st.integers(0, 2**32),
)
def test_lstsq_any_shape_rank_and_scale_satisfies_kkt_conditions(box_method, family, shape, noise, max_exponent, seed):
    rng, (m, n) = np.random.default_rng(seed), shape
    A = make_matrix(family, m, n, rng)
    A[abs(A) < 1e-100] = 0  # So that scaling by powers of two is exact.
    b = A @ np.maximum(rng.standard_normal(n), 0) + noise * rng.standard_normal(m)
    lower, upper = BOXES[[0, *rng.choice(rng.integers(len(BOXES), size=2), n - 1)]].T
    column_scales, scale = (
        2.0 ** rng.integers(-max_exponent, max_exponent + 1, n),
        2.0 ** rng.integers(-max_exponent, max_exponent + 1),
    )
    bounds = lower * (scale / column_scales), upper * (scale / column_scales)

    result = lw.lstsq(A * column_scales, b * scale, bounds=bounds, method=box_method)

    assert result.success
    assert np.all((bounds[0] <= result.x) & (result.x <= bounds[1]))
    assert compute_kkt_violation(A, b, result.x * (column_scales / scale), lower, upper) < 1e-13


@pytest.mark.parametrize("shape", [(40, 12), (500, 80)])
@pytest.mark.parametrize("cond", [1e2, 1e4, 1e6, 1e8, 1e11])
def test_nnls_zero_residual_error_is_linear_in_condition_number(method, shape, cond):
    rng = np.random.default_rng(0)
    A = make_conditioned_matrix(*shape, cond, rng)
    x = np.maximum(rng.standard_normal(shape[1]), 0)  # With no residual, every zero has a zero dual too.

    result = lw.nnls(A, A @ x, method=method)

    assert result.success
    assert norm(result.x - x) <= 10 * cond * EPS * norm(x)


@pytest.mark.parametrize("shape", [(30, 8), (500, 80), (150, 900)])
@pytest.mark.parametrize("order", "CF")
def test_nnls_constructed_problem_recovers_solution_and_duals(method, shape, order):
    rng, (m, n) = np.random.default_rng(1), shape
    A, r = rng.standard_normal(shape), rng.standard_normal(m)
    x = rng.uniform(1, 2, n) * (np.arange(n) < min(m, n) // 4)
    dual = -rng.uniform(1, 2, n) * (x == 0)
    A += np.outer(r, dual - r @ A) / (r @ r)

    result = lw.nnls(np.asarray(A, order=order), A @ x + r, method=method)

    assert result.positive_set.tolist() == (x > 0).tolist()
    assert_allclose(result.x, x, rtol=1e-13)
    assert_allclose(result.dual, dual, rtol=0, atol=1e-11)
    assert_allclose(result.residual, -r, rtol=0, atol=1e-12)
    assert_allclose(result.residual_norm_squared, r @ r, rtol=1e-13)
    assert_allclose(result.cost, r @ r / 2, rtol=1e-13)


@pytest.mark.parametrize("seed", range(4))
def test_lstsq_numerically_singular_free_columns_do_not_increase_cost(box_method, seed):
    rng = np.random.default_rng(seed)
    A, b = make_matrix("peaks", 230, 190, rng), rng.standard_normal(230)
    lower = np.where(np.arange(190) % 3, -np.inf, 0.0)

    result = lw.lstsq(A, b, bounds=(lower, np.inf), method=box_method)

    assert norm(A @ result.x - b) < norm(b)


def test_nnls_xanes_mixture_matches_reference(method, shared_data):
    unknown, *standards = (
        np.loadtxt(shared_data / "field" / "gold-xanes" / f"{name}.dat")[:, :2].T
        for name in ["unknown", *(f"s{i}" for i in range(1, 7))]
    )
    energy, absorption = unknown[:, (unknown[0] >= 11870) & (unknown[0] <= 12030)]

    result = lw.nnls(
        np.column_stack([np.interp(energy, *standard) for standard in standards]), absorption, method=method
    )

    assert_allclose(result.x, [0.3137767, 0.4649976, 0.0592304, 0, 0.0676956, 0.0917490], rtol=1e-6)
    assert_allclose(result.residual_norm_squared, 1.5619043e-3, rtol=1e-7)


@pytest.mark.parametrize(("name", "residual_norm"), [("illc1033", 1939.596184), ("well1850", 1648.178898)])
def test_nnls_harwell_boeing_matrices_match_reference_residual_norm(method, shared_data, name, residual_norm):
    from scipy.io import mmread

    A, b = (mmread(shared_data / "harwell-boeing" / f"{name}{suffix}.mtx", spmatrix=False) for suffix in ("", "_rhs1"))

    result = lw.nnls(A.toarray(), np.ravel(b), method=method)

    assert result.success
    assert_allclose(norm(result.residual), residual_norm, rtol=1e-9)
