"""The vectorising exp, log, sin and so on, against mpmath and at the edges of their domains."""

import mpmath
import numpy as np
import pytest

from leastwise.compiler import functions

RNG = np.random.default_rng(0)
ANY_MAGNITUDE = RNG.choice([-1, 1], 400) * 10.0 ** RNG.uniform(-20, 14, 400)
EDGE_CASES = [0.0, -0.0, 1.0, -1.0, -2.0, 5e-324, 1e-310, 709.7, 710.0, -745.0, -746.0, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("exp", RNG.uniform(-700, 700, 400)),
        ("exp", RNG.uniform(-1, 1, 400)),
        ("log", 10.0 ** RNG.uniform(-320, 308, 400)),
        ("log", RNG.uniform(0.5, 2, 400)),
        ("log1p", ANY_MAGNITUDE[ANY_MAGNITUDE > -1]),
        ("tanh", ANY_MAGNITUDE),
        ("sin", ANY_MAGNITUDE),
        ("cos", ANY_MAGNITUDE),
        ("sin", np.pi * np.arange(1, 400)),
    ],
)
def test_elementary_function_error_is_within_two_epsilon(name, points):
    with mpmath.workdps(60):
        errors = [abs(getattr(functions, name)(x) / getattr(mpmath, name)(x) - 1) for x in points.tolist()]
    assert max(errors) <= 2 * 2.0**-52


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "sin", "cos"])
def test_elementary_function_edge_cases_match_numpy(name):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            [getattr(functions, name)(x) for x in EDGE_CASES], getattr(np, name)(EDGE_CASES), rtol=1e-15
        )


def test_pow_edge_cases_match_numpy():
    base, exponent = np.meshgrid([0.0, 0.3, 1.0, -1.0, -2.0, 7.5, np.inf, np.nan], [0.0, 0.5, -1.0, 2.0, 3.0, np.nan])
    with np.errstate(all="ignore"):
        actual = [functions.pow(a, b) for a, b in zip(base.ravel(), exponent.ravel())]
        np.testing.assert_allclose(actual, (base**exponent).ravel(), rtol=1e-14)
