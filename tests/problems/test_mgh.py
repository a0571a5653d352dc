import csv
from unittest import mock

import mpmath
import numpy as np
import pytest

import leastwise
from leastwise_problems.mgh.cases import OTHER_SIZES, STANDARD
from leastwise_problems.references.sensitivity import compute_curvature
from support import assert_allclose

CASES = leastwise.problems()
NAMES = [f"mgh/{key}" for key in STANDARD] + [f"nonlinear/{key}" for key in OTHER_SIZES]

# On an array of objects, NumPy calls the method that has its function's name.
METHODS = {"exp": mpmath.exp, "sin": mpmath.sin, "cos": mpmath.cos, "arctan": mpmath.atan}


def refine_minimizer(problem, x, steps=2):
    """The stationary point near x and its cost, by Newton's method with the gradient in 60 digits."""
    methods = {name: lambda value, f=f: f(value) for name, f in METHODS.items()}
    J = problem.jac(x)
    H = J.T @ J + compute_curvature(problem, x)
    with mpmath.workdps(60), mock.patch.multiple(mpmath.mpf, create=True, **methods):
        x, h = np.array([mpmath.mpf(value) for value in x]), mpmath.mpf(10) ** -30
        for _ in range(steps):
            r = problem.fun(x)
            gradient = np.array([r @ (problem.fun(x + h * e) - r) / h for e in np.eye(len(x))], dtype=float)
            x = x - np.linalg.solve(H, gradient)
        r = problem.fun(x)
        return x.astype(float), float(r @ r / 2)


@pytest.mark.parametrize("name", NAMES)
def test_mgh_minimizer_is_stationary_to_machine_precision(name):
    problem, reference = CASES[name].problem, CASES[name].reference
    if not problem.fun(reference.x).any():
        assert reference.cost == 0
    elif "linear-rank-1" in name:  # The Hessian is singular, and the paper gives the minimum in closed form.
        m = 10
        expected = (m * m + 3 * m - 6) / (2 * m - 3) if "edges" in name else m * (m - 1) / (2 * m + 1)
        assert_allclose([4 * reference.cost, 2 * np.sum(problem.fun(reference.x) ** 2)], expected, 1e-15)
    else:
        x, cost = refine_minimizer(problem, reference.x)
        # A round-number minimiser, as for Gulf, is that of the problem before its constants were rounded.
        assert_allclose(reference.x, x, 1e-14 if name in ("mgh/gulf", "mgh/biggs-exp6") else 3e-16, atol=1e-25)
        assert_allclose(reference.cost, cost, 1e-15, atol=1e-30)


def test_mgh_starts_and_minima_match_published_values(shared_data):
    numbers = {key: number for number, key in enumerate(STANDARD, 1)}
    with (shared_data / "mgh-minima.csv").open() as file:
        rows = {(int(row["number"]), int(row["n"])): row for row in csv.DictReader(file)}
    for name in NAMES:
        problem, reference = CASES[name].problem, CASES[name].reference
        row = rows.pop((numbers[name.split("/")[1].split("@")[0]], len(problem.x0)))
        r = problem.fun(problem.x0)
        published = sorted(map(float, [row["published_min_sumsq"], *row["other_known_minima"].split()]))
        assert len(r) == int(row["m"])
        assert_allclose(r @ r, float(row["sumsq_at_start"]), 1e-9)
        assert_allclose(2 * np.array([reference.cost, *reference.other_costs]), published, 1e-5)
    assert not rows


def test_mgh_far_starts_scale_nonzero_x0_and_shift_zero_x0():
    assert CASES["mgh/rosenbrock@100x"].problem.x0.tolist() == [-120, 100]
    assert CASES["mgh/helical-valley@10x"].problem.x0.tolist() == [-10, 0, 0]
    assert [set(CASES[f"mgh/watson{start}"].problem.x0) for start in ("", "@10x", "@100x")] == [{0}, {10}, {100}]
