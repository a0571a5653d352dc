from pathlib import Path

import numpy as np
import pytest

import leastwise as lw
from leastwise.kit import Solver
from leastwise_reports import load_results


@pytest.fixture(scope="session")
def fixture_directory():
    return Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def saved_results(fixture_directory):
    """A real comparison, with every verdict and the data for every kind of figure."""
    return load_results(fixture_directory / "results.json")


@pytest.fixture
def cases():
    """Three problems x − k = 0, from x = 10."""

    def make_case(k):
        problem = lw.NonlinearProblem(lambda x: x - k, [10.0], lambda x: np.eye(1))
        return lw.Case(f"toy/{k}", "nonlinear", lambda: problem, lambda: lw.Reference(np.array([float(k)]), 0.0))

    return [make_case(k) for k in (1, 2, 3)]


@pytest.fixture
def make_solver():
    """Makes a solver that takes one Newton step, after calling `before_solve` with the problem."""

    def make(name, before_solve=lambda problem: None):
        def solve(problem, *, error=0.0):
            before_solve(problem)
            x = problem.x0 - problem.fun(problem.x0) + error
            return lw.Result(x, 0.0, problem.fun(x), nfev=99)

        return Solver(name, solve)

    return make
