import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from leastwise.nonlinear.finite_difference.sparse import SparseDifferences

pytestmark = pytest.mark.filterwarnings("error")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(seed=st.integers(0, 10**6), at_zero=st.booleans())
def test_sparse_differences_are_accurate_in_any_units(seed, at_zero):
    rng = np.random.default_rng(seed)
    A = sparse.random_array((30, 20), density=0.15, rng=rng, format="csr").ceil()
    units = 10.0 ** rng.integers(-7, 8, 20)
    x = rng.uniform(0.5, 1, 20) * units * (rng.random(20) < (0.7 if at_zero else 1))

    def fun(x):
        return A @ np.arctan(x / units) - 1

    differences = SparseDifferences(fun, np.full(20, -np.inf), np.full(20, np.inf), A)
    J = differences.calibrate_steps(x, fun(x))

    np.testing.assert_allclose(J.toarray() * units, A.toarray() / (1 + (x / units) ** 2), atol=1e-7)
