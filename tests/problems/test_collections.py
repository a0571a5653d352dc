import fnmatch
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import leastwise
from leastwise.kit import compute_cost, compute_kkt_residual
from leastwise.problem.descriptors import KINDS
from support import assert_allclose

COLLECTIONS = ["nist", "nist_linear", "mgh", "linear", "nonnegative", "bounded", "nonlinear", "variants", "scaling"]
CASES = {
    name: case for name, case in leastwise.problems().items() if name.split("/")[0].replace("-", "_") in COLLECTIONS
}
SMALL = [name for name, case in CASES.items() if "timing" not in case.tags]
FAMILIES = list({name.split("@")[0]: name for name in reversed(CASES) if name.startswith("scaling/")}.values())


def test_classical_collections_have_expected_counts():
    counts = Counter(name.split("/")[0] for name in CASES)
    assert (counts["nist"], counts["nist-linear"], counts["mgh"]) == (54, 11, 105)
    assert len(SMALL) >= 330


def test_quick_tag_selects_few_cases_of_every_kind():
    quick = [case for case in CASES.values() if "quick" in case.tags]
    assert 25 <= len(quick) <= 35
    assert {case.kind for case in quick} == set(KINDS)


def test_sweeps_every_decade_has_stated_condition_number():
    for size in ("zero", "small", "large"):
        sweep = [CASES[name] for name in fnmatch.filter(CASES, f"linear/sweep-{size}@*")]
        assert [case.reference.cond for case in sweep] == [10.0**k for k in range(17)]
        assert_allclose([np.linalg.cond(case.problem.A) for case in sweep[:14]], np.logspace(0, 13, 14), 1e-2)


def test_basis_cases_orthogonal_are_better_conditioned_than_monomial():
    monomial, *orthogonal = (
        CASES[f"linear/basis-{name}@14"].reference for name in ("monomial", "legendre", "chebyshev")
    )
    for reference in orthogonal:
        assert_allclose(reference.cost, monomial.cost, 1e-6)
        assert reference.cond < 10 < 1e10 < monomial.cond


def test_entry_points_import_and_listing_are_lazy():
    script = f"""
import importlib, sys
modules = [importlib.import_module("leastwise_problems." + name) for name in {COLLECTIONS}]
assert not [name for name in sys.modules if name.endswith(".cases") or name == "numpy.random"]
assert not [case for module in modules for case in module.leastwise_problems() if "problem" in vars(case)]
assert not {{"numba", "scipy", "tomli", "numpy.random"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", SMALL + FAMILIES)
def test_reference_is_optimal_with_stated_cost(name):
    case = CASES[name]
    problem, reference = case.problem, case.reference
    J = problem.jac(reference.x) if case.kind == "nonlinear" else problem.A
    assert problem.kind == case.kind
    assert case.source
    assert 0 <= reference.attainable <= 15
    assert compute_kkt_residual(problem, reference.x) <= 10 ** (1 - min(reference.digits, 14))
    # Rounding x moves each residual by up to |J||x| times its relative error.
    rounding = 10 ** (1 - min(reference.digits, 15)) * np.linalg.norm(np.abs(J) @ np.abs(reference.x))
    assert_allclose(np.sqrt(compute_cost(problem, reference.x)), np.sqrt(reference.cost), 1e-10, rounding)


@pytest.mark.parametrize("name", SMALL)
def test_tags_match_problem_properties(name):
    case = CASES[name]
    problem, x = case.problem, case.reference.x
    J = problem.jac(x) if case.kind == "nonlinear" else problem.A
    assert ("bounded" in case.tags) == (problem.bounds is not None)
    assert ("wide" in case.tags) == (J.shape[0] < J.shape[1])
    assert ("complex" in case.tags) == np.iscomplexobj(J)
    if "zero-residual" in case.tags:
        assert case.reference.cost <= 1e-24 * np.sum(np.abs(J * x) ** 2)
    if "rank-deficient" in case.tags:
        assert np.linalg.matrix_rank(J) < J.shape[1]


@pytest.mark.parametrize("name", ["nist/Gauss1", "mgh/bard@10x", "nonnegative/low-rank", "nonlinear/impedance"])
def test_case_builders_can_be_pickled(name):
    case = CASES[name]
    build, answer = pickle.loads(pickle.dumps((case.build, case.answer)))
    assert_allclose(compute_cost(build(), answer().x), case.reference.cost, 1e-9)
