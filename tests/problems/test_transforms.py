import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import leastwise
from leastwise.kit import Case, LinearProblem, NonlinearProblem, Reference, compute_cost, compute_kkt_residual, judge
from leastwise_problems import perturbed, rescaled
from leastwise_problems.references.linear import compute_exact_reference
from support import assert_allclose

CASES = leastwise.problems()
NAMES = ["nist/MGH17", "mgh/bard", "nonlinear/capped-rate", "nonlinear/outliers-cauchy", "nonlinear/impedance"]
seeds = st.integers(0, 1000)


@given(st.sampled_from(NAMES), seeds)
def test_perturbed_changes_x0_by_at_most_60_percent(name, seed):
    x0, perturbed_x0 = CASES[name].problem.x0, perturbed(CASES[name], seed).problem.x0
    assert 0 < np.max(np.abs(perturbed_x0 / x0 - 1)) <= 0.6
    assert_allclose(perturbed(CASES[name], seed).problem.x0, perturbed_x0, 0)
    assert (perturbed(CASES[name], seed + 1).problem.x0 != perturbed_x0).any()


@given(st.sampled_from(NAMES), seeds)
def test_rescaled_problem_is_equivalent(name, seed):
    old = perturbed(CASES[name], seed)
    new = rescaled(old, seed)
    factor = new.reference.cost / old.reference.cost
    assert_allclose(new.problem.x0 / new.reference.x, old.problem.x0 / old.reference.x, 1e-15)
    assert_allclose(
        compute_cost(new.problem, new.problem.x0), factor * compute_cost(old.problem, old.problem.x0), 1e-10
    )
    assert_allclose(new.reference.other_costs, factor * np.array(old.reference.other_costs), 1e-15)
    assert compute_kkt_residual(new.problem, new.reference.x) < 1e-10


def test_rescaled_transforms_hessian_stderr_and_canonical():
    old, new = CASES["nist/MGH17"], rescaled(CASES["nist/MGH17"])
    u, factor = old.reference.x / new.reference.x, new.reference.cost / old.reference.cost
    assert_allclose(new.problem.hess(new.problem.x0), factor * np.outer(u, u) * old.problem.hess(old.problem.x0), 1e-12)
    assert_allclose(new.reference.stderr * u, old.reference.stderr, 1e-15)
    assert judge(new.problem, old.reference.x[[0, 2, 1, 4, 3]] / u, True, new.reference).digits == 11
    assert 1e3 < u.max() / u.min() <= 1e14


@pytest.mark.parametrize("name", ["linear/hilbert@12", "linear/wide@1e3", "linear/repeated-column", "bounded/mixed"])
def test_rescaled_linear_problem_has_exact_reference(name):
    case = rescaled(perturbed(CASES[name]), 3)
    assert_allclose(case.reference.x, compute_exact_reference(case.problem).x, 0)


def test_rescaled_weights_and_ridge_preserve_optimality():
    problem = LinearProblem(np.eye(2), [2, 6], weights=[1, 3], ridge=1.0)
    case = rescaled(Case("mine", "linear", lambda: problem, lambda: Reference(np.array([1, 4.5]), 14.5)))
    assert_allclose(compute_cost(case.problem, case.reference.x), case.reference.cost, 1e-15)
    assert compute_kkt_residual(case.problem, case.reference.x) < 1e-15


def test_rescaled_sparse_jacobian_without_reference_is_consistent():
    problem = NonlinearProblem(lambda x: 3 * x, [1, 2], lambda x: 3 * sparse.identity(2, format="csr"))
    case = rescaled(Case("mine", "nonlinear", lambda: problem))
    assert (case.name, case.reference) == ("mine@rescaled0", None)
    assert_allclose(case.problem.jac(case.problem.x0) @ case.problem.x0, case.problem.fun(case.problem.x0), 1e-15)


def test_perturbed_negative_seed_raises():
    with pytest.raises(leastwise.InputError, match="seed"):
        perturbed(CASES["mgh/bard"], -1)
