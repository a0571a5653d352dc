import re

import numpy as np
import pytest

import leastwise
from leastwise_problems import nist, nist_linear
from support import assert_allclose

NONLINEAR = [case.name for case in nist.leastwise_problems() if "@" not in case.name]
LINEAR = [case.name for case in nist_linear.leastwise_problems()]
CASES = leastwise.problems()


def read_nist_file(shared_data, directory, name):
    text = (shared_data / "nist-strd" / directory / f"{name.split('/')[1]}.dat").read_text()
    return text, np.loadtxt(text.splitlines()[60:]).T


@pytest.mark.parametrize("name", NONLINEAR)
def test_nist_nonlinear_data_match_original_files(name, shared_data):
    import tomli

    text, (y, *predictors) = read_nist_file(shared_data, "nonlinear", name)
    first, second, x, stderr = np.loadtxt(re.findall(r"(?m)^\s*b\d+\s*=(.*)$", text)).T
    reference = CASES[name].reference
    with open(f"{nist.__path__[0]}/data/{name.split('/')[1]}.toml", "rb") as file:
        fit = tomli.load(file)["fit"]
    assert_allclose(fit["y"], y, 0)
    assert_allclose(list(fit["x"].values()) if isinstance(fit["x"], dict) else [fit["x"]], predictors, 0)
    assert_allclose([CASES[name].problem.x0, CASES[f"{name}@start2"].problem.x0], [first, second], 0)
    assert_allclose([reference.x, reference.stderr], [x, stderr], 0)
    assert 2 * reference.cost == float(re.search(r"Sum of Squares:\s*(\S+)", text)[1])


@pytest.mark.parametrize("name", LINEAR)
def test_nist_linear_data_match_original_files(name, shared_data):
    text, (y, *predictors) = read_nist_file(shared_data, "linear", name)
    problem, reference = CASES[name].problem, CASES[name].reference
    first = 0 if "NoInt" in name else 1
    assert_allclose(problem.b, y, 0)
    assert_allclose(problem.A.T[first : first + len(predictors)], predictors, 0)
    assert_allclose(
        [reference.x, reference.stderr], np.loadtxt(re.findall(r"(?m)^\s*B\d+ +(\S+ +\S+)\s*$", text), ndmin=2).T, 0
    )
    assert 2 * reference.cost == float(re.search(r"(?m)^Residual +\d+ +(\S+)", text)[1])


@pytest.mark.parametrize("name", [name for name in NONLINEAR if name != "nist/Lanczos1"])
def test_nist_model_reproduces_certified_cost_and_stderr(name):
    problem, reference = CASES[name].problem, CASES[name].reference
    r, J = problem.fun(reference.x), problem.jac(reference.x) * reference.x
    variance = r @ r / (J.shape[0] - J.shape[1])
    assert_allclose(r @ r / 2, reference.cost, 1e-9)
    assert_allclose(
        np.sqrt(variance) * np.linalg.norm(np.linalg.pinv(J), axis=1) * np.abs(reference.x), reference.stderr, 1e-7
    )


def test_nist_linear_attainable_digits_are_7_for_filip_and_13_otherwise():
    attainable = {name: CASES[name].reference.attainable for name in LINEAR}
    assert 7 < attainable.pop("nist-linear/Filip") < 8.5
    assert min(attainable.values()) > 13
