"""The error estimate of the differences bounds their error, however the residual is rounded."""

import zlib

import numpy as np
import pytest

import leastwise as lw
from leastwise.nonlinear.finite_difference.dense import FiniteDifferences

T = np.linspace(-2.0, 2.0, 9)
RATES = np.array([10.0, 1.0])
STEEP_PROBLEMS = [
    "jennrich-sampson@10x",
    "jennrich-sampson@100x",
    "brown-almost-linear@100x",
    "chebyquad@100x",
    "powell-badly-scaled@10x",
]
# Each maps the point c to (fun, jac, x). One rounding error dominates, so it often cancels in a fourth difference.
CANCELING_NOISE = {
    "dominant-row": lambda c: (
        lambda x: np.exp(RATES * x) - np.exp(RATES * (30 * c)),
        lambda x: (RATES * np.exp(RATES * x))[:, None],
        30 * c,
    ),
    "small-parameter": lambda c: (
        lambda x: np.exp(x) * [1, 1e-30],
        lambda x: np.exp(x) * np.array([[1], [1e-30]]),
        1e-6 * c,
    ),
    "rounded-offset": lambda c: (
        lambda x: np.tanh(0.1 * x - 1e8 * c - T),
        lambda x: 0.1 / np.cosh(0.1 * x - 1e8 * c - T)[:, None] ** 2,
        1e9 * c,
    ),
}
HIDDEN_NOISE = {
    "cancellation": lambda c: (lambda x: np.exp(x) - 1, np.exp, 1e-7 * c),
    "single-precision": lambda c: (lambda x: np.exp(x).astype(np.float32), np.exp, c),
}


def perturb_last_bit(fun, seed):
    """`fun` as another maths library might round it: each value is moved by -1, 0 or 1 ulp, as a function of x."""

    def perturbed(x):
        r = fun(x)
        return r + np.spacing(r) * np.random.default_rng([seed, zlib.crc32(x.tobytes())]).integers(-1, 2, len(r))

    return perturbed


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The search for a step overflows these functions.
@pytest.mark.parametrize("name", STEEP_PROBLEMS)
def test_check_jacobian_steep_function_with_any_last_bit_is_accepted(name):
    problem, rng = lw.problems()[f"mgh/{name}"].problem, np.random.default_rng(0)
    for seed in range(15):
        for x in (problem.x0, problem.x0 * rng.uniform(0.95, 1.05, len(problem.x0))):
            for fun in (problem.fun, perturb_last_bit(problem.fun, seed)):
                check = lw.check_jacobian(fun, x, problem.jac)
                assert check, (seed, x, check.message)


@pytest.mark.parametrize("name", [*CANCELING_NOISE, *HIDDEN_NOISE])
def test_check_jacobian_one_dominant_rounding_error_is_accepted(name):
    for c in np.random.default_rng(0).uniform(1, 2, 60):
        fun, jac, x = (CANCELING_NOISE | HIDDEN_NOISE)[name](c)
        check = lw.check_jacobian(fun, [x], jac)
        assert check, (c, check.message)


@pytest.mark.parametrize("name", CANCELING_NOISE)
def test_calibrate_steps_canceling_noise_keeps_error_estimate_valid(name):
    for c in np.random.default_rng(0).uniform(1, 2, 60):
        fun, jac, x = CANCELING_NOISE[name](c)
        x, differences = np.array([x]), FiniteDifferences(fun, np.array([-np.inf]), np.array([np.inf]))
        J = differences.calibrate_steps(x, fun(x))
        error = np.hypot.reduce(J - jac(x)) / np.hypot.reduce(jac(x))
        assert error <= max(30 * differences.relative_error, 1e-7), c  # The tolerance of check_jacobian.


@pytest.mark.parametrize("name", ["mgh/rosenbrock", "mgh/bard", "mgh/jennrich-sampson", "nist/Misra1a", "nist/Thurber"])
def test_check_jacobian_column_wrong_by_1e_minus_5_is_rejected(name):
    problem = lw.problems()[name].problem
    for j, is_wrong in enumerate(np.eye(len(problem.x0), dtype=bool)):
        scales = 1 + 1e-5 * is_wrong
        check = lw.check_jacobian(perturb_last_bit(problem.fun, j), problem.x0, lambda x, s=scales: problem.jac(x) * s)
        assert np.array_equal(check.errors > check.tolerances, is_wrong)
