"""Helpers shared by all tests."""

import numpy as np

BAD_INPUT = (ValueError, TypeError)


def make_perturbation(n, k):
    """Return n deterministic noise-like values in [-1, 1], independent of any random generator."""
    i = np.arange(n)
    return ((k * i * i + 7 * i + k) % 23 - 11) / 11


def assert_allclose(actual, expected, rtol, atol=0.0):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)


def contains_any(error, *words):
    return any(word in str(error).lower() for word in words)
