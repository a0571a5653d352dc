"""Faults that people have reported in other solvers. Expected values come from trying every active set in 60 digits."""

import numpy as np

import leastwise as lw
from support import assert_allclose, make_perturbation


def test_nnls_tiny_entries_matches_reference():
    """Tiny matrix entries must not be mistaken for zero by a fixed tolerance."""
    A = 1e-20 * np.column_stack([make_perturbation(12, k) for k in (1, 2, 3, 5, 8)])
    b = A @ [3e11, -2e11, 1e11, -4e11, 2e11] + 1e-10 * make_perturbation(12, 9)
    result = lw.nnls(A, b)
    assert result.success
    assert np.all(result.x >= 0)
    assert_allclose(result.x, [0.0, 0.0, 112660738187.9, 0.0, 209736141668.1], rtol=1e-9, atol=1.0)
    assert_allclose(result.cost, 3.50765109197e-17, rtol=1e-9)


def test_nnls_repeated_and_zero_columns_matches_reference():
    """Repeated or all-zero columns must not crash the solver or falsify the cost."""
    u, v, w = [2.0, 1.0, 0.0, 1.0], [1.0, 1.0, 1.0, 0.0], [3.0, 0.0, -1.0, 2.0]
    A = np.column_stack([u, v, np.zeros(4), v, w, u])
    b = np.array([2.0, 4.0, 1.0, -1.0])
    result = lw.nnls(A, b)
    x = result.x
    assert result.success
    assert np.all(x >= 0)
    expected = [1.843330545079e-61, 2.333333333333, 0.0]
    assert_allclose([x[0] + x[5], x[1] + x[3], x[4]], expected, rtol=0, atol=1e-10)
    assert_allclose(result.cost, 2.833333333333, rtol=1e-10)

    result = lw.nnls(A, [-1.0, -2.0, 0.0, -2.0])  # Aᵀb ≤ 0, so x = 0.
    assert result.success
    assert_allclose(A @ result.x, np.zeros(4), rtol=0, atol=1e-12)
    assert_allclose(result.cost, 4.5, rtol=1e-12)


def test_nnls_overlapping_columns_converges_within_default_max_iter():
    """Overlapping columns of unequal size must not exhaust the iteration limit."""
    t = np.linspace(0.0, 1.0, 40)[:, None]
    gain = np.logspace(0, 3, 16)
    A = gain * np.exp(-0.5 * ((t - np.linspace(0.0, 1.0, 16)) / 0.09375) ** 2)
    weights = 1 + 0.5 * make_perturbation(16, 3)
    result = lw.nnls(A, A @ (weights / gain))
    assert result.success
    assert_allclose(result.x * gain, weights, rtol=1e-7)


def test_lstsq_bounded_small_entries_matches_reference():
    """Measuring the data in small units must not make a bounded solve stop early."""
    A = 1e-7 * np.column_stack([make_perturbation(10, k) for k in (2, 4, 6, 9)])
    b = A @ [1.8, 0.4, -0.7, 0.6] + 1e-8 * make_perturbation(10, 13)
    result = lw.lstsq(A, b, bounds=(np.zeros(4), np.ones(4)))
    assert result.success
    assert np.all((result.x >= 0) & (result.x <= 1))
    assert_allclose(result.x, [1.0, 0.1176470588235, 0.0, 1.0], rtol=0, atol=1e-8)
    assert_allclose(result.cost, 2.004139523578e-14, rtol=1e-7)


def test_lstsq_equal_bounds_fixes_parameter():
    """Equal lower and upper bounds must fix a parameter and leave the others free."""
    t = np.arange(8.0)
    A = np.column_stack([np.ones(8), t, t * t])
    b = 1.0 + 2.0 * t - 0.3 * t * t + 0.1 * make_perturbation(8, 4)
    bounds = ([-np.inf, 1.5, -np.inf], [np.inf, 1.5, np.inf])
    expected = [1.571169239565, 1.5, -0.233482398105]
    result = lw.lstsq(A, b, bounds=bounds)
    assert result.success
    assert result.x[1] == 1.5
    assert_allclose(result.x, expected, rtol=1e-9)
