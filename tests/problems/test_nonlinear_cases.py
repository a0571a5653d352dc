import warnings

import numpy as np
import pytest
from scipy.optimize import least_squares

import leastwise
from leastwise.kit import compute_cost, judge
from support import assert_allclose

CASES = {
    name: case
    for name, case in leastwise.problems().items()
    if case.kind == "nonlinear" and (name.split("/")[0] in ("nist", "mgh", "nonlinear", "variants") or "@300x9" in name)
}


@pytest.mark.parametrize("name", [name for name in CASES if "0x" not in name[-2:]])
def test_jacobian_agrees_with_differences(name):
    problem, solution = CASES[name].problem, CASES[name].reference.x
    for x in (0.9 * solution + 0.1 * problem.x0, 0.1 * solution + 0.9 * problem.x0):
        for j, column in enumerate(problem.jac(x).T):
            steps = np.outer((abs(x[j]) or 1) * np.logspace(-1, -12, 12), np.eye(len(x))[j])
            slopes = [(problem.fun(x + h) - problem.fun(x - h)) / ((x + h) - (x - h))[j] for h in steps]
            rounding = 1e-13 * np.linalg.norm(problem.fun(x)) / (abs(x[j]) or 1)
            assert np.linalg.norm(slopes - column, axis=1).min() <= 1e-6 * np.linalg.norm(column) + rounding


def test_problem_extreme_x_does_not_warn_raise_or_modify_x():
    with warnings.catch_warnings(action="error"):
        for case in CASES.values():
            problem = case.problem
            shape = problem.jac(problem.x0).shape
            for value in (0.0, 1e300, -1e300, np.inf, np.nan):
                x = np.full(len(problem.x0), value)
                x.flags.writeable = False
                assert (problem.fun(x).shape, problem.jac(x).shape) == (shape[:1], shape)


def test_residual_is_linear_in_declared_parameters():
    for case in CASES.values():
        if linear := list(case.problem.linear):
            x, step = case.reference.x, np.zeros(len(case.problem.x0))
            step[linear] = x[linear]
            change = case.problem.jac(x) @ step
            assert_allclose(
                case.problem.fun(x + step) - case.problem.fun(x), change, 0, atol=1e-9 * np.abs(change).max()
            )


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("nonlinear/") and "@" not in name])
def test_planted_cost_is_not_above_scipy_minimum(name):
    problem, reference = CASES[name].problem, CASES[name].reference
    x = reference.x
    lower, upper = problem.bounds or (-np.inf, np.inf)
    # SciPy is given the parameters and residuals near 1, real, and with no equal bounds.
    u, s = np.where(x, np.abs(x), 1), np.sqrt(reference.cost) or 1
    settings = {"loss": problem.loss, "f_scale": problem.f_scale / s, "bounds": (lower / u, upper / u + 1e-14)}

    def fun(z):
        r = problem.fun(u * z) / s
        return np.concatenate([r.real, r.imag])

    costs = []
    for fraction in (0.1, 0.5, 1):
        z = least_squares(fun, np.clip(x + fraction * (problem.x0 - x), lower, upper) / u, **settings).x
        costs.append(compute_cost(problem, u * z))
    assert min(costs) >= (1 - 1e-9) * reference.cost


SYMMETRIES = {
    "nist/Lanczos2": lambda b: b[[4, 5, 0, 1, 2, 3]],
    "nist/MGH17": lambda b: b[[0, 2, 1, 4, 3]],
    "nist/Gauss3": lambda b: b[[0, 1, 5, 6, 7, 2, 3, 4]] * [1, 1, 1, 1, -1, 1, 1, -1],
    "nist/ENSO": lambda b: b[[0, 1, 2, 6, 7, 8, 3, 4, 5]] * [1, 1, 1, -1, 1, -1, 1, 1, 1],
    "nist/ENSO@start2": lambda b: np.where(np.arange(9) == 3, 1 / (1 / b - 1), b),
    "nist/Eckerle4": lambda b: b * [-1, -1, 1],
    "mgh/powell-badly-scaled": lambda x: x[::-1],
    "mgh/osborne-1": lambda x: x[[0, 2, 1, 4, 3]],
    "mgh/biggs-exp6": lambda x: x[[1, 4, 3, 5, 0, 2]] * [1, 1, -1, -1, 1, 1],
    "mgh/osborne-2": lambda x: x[[0, 3, 1, 2, 4, 7, 5, 6, 10, 8, 9]],
    "mgh/chebyquad": lambda x: np.roll(x, 3),
    "nonlinear/chebyquad@10": lambda x: 1 - x,
    "nonlinear/distant-peak": lambda x: x * [1, 1, -1],
    "scaling/spectrum@300x9": lambda x: x[[1, 0, 2, 4, 3, 5, 7, 6, 8]] * [1, 1, 1, 1, 1, 1, -1, 1, 1],
}


@pytest.mark.parametrize("name", SYMMETRIES)
def test_canonical_symmetric_minimizer_has_full_digits(name):
    problem, reference = CASES[name].problem, CASES[name].reference
    equivalent = SYMMETRIES[name](reference.x)
    assert_allclose(compute_cost(problem, equivalent), reference.cost, 1e-8, atol=1e-28)
    assert judge(problem, equivalent, True, reference).digits >= min(reference.digits, 12)
    assert judge(problem, 1.01 * equivalent, True, reference).digits < 3


def test_canonical_reference_is_fixed_point():
    for case in CASES.values():
        if case.reference.canonical:
            assert_allclose(case.reference.canonical(case.reference.x), case.reference.x, 1e-14)
