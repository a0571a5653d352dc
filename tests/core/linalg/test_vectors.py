"""Kernels on vectors."""

import numpy as np
import pytest

from leastwise.linalg import has_wide_range


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([], False), ([0, 0], False), ([0, 1, 100], False), ([101, 0, 1], True), ([1, np.inf], True), ([np.nan], True)],
)
def test_has_wide_range_ignores_zeros_and_rejects_non_finite_sizes(sizes, expected):
    assert has_wide_range(np.array(sizes, float), 100.0) == expected
