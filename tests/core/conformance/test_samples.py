import pytest
from hypothesis import given
from hypothesis import strategies as st

from leastwise.conformance.generators import make_matrix, plant_solution
from leastwise.conformance.samples import SAMPLES
from leastwise.kit import compute_cost, compute_kkt_residual, is_minimum
from leastwise.problem.descriptors import KINDS
from leastwise.testing import sample


def test_sample_reference_is_minimum_with_stated_cost():
    for name in SAMPLES:
        problem, reference = sample(name)
        # An at-trial sample is undefined at the first point away from x0, which here would be the solution.
        if reference is not None and not name.partition("@")[0].endswith("-at-trial"):
            assert is_minimum(problem, reference.x), name
            assert compute_cost(problem, reference.x) == pytest.approx(reference.cost, rel=1e-9, abs=1e-25), name


@given(st.sampled_from(KINDS), st.integers(3, 9), st.integers(0, 9), st.booleans(), st.integers(-50, 50))
def test_plant_solution_any_shape_and_scale_satisfies_kkt(kind, n, extra_rows, box, power):
    A = make_matrix(n + extra_rows, n, 10.0)
    problem, reference = plant_solution(kind, A, box=box and kind == "nonlinear", scale=10.0**power, units=3.0**-power)
    assert compute_kkt_residual(problem, reference.x) < 1e-14
