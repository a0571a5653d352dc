import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from support import assert_allclose


def read_certified_dataset(shared_data, name):
    lines = (shared_data / "nist-strd" / "linear" / f"{name}.dat").read_text().splitlines()
    y, x = np.loadtxt(lines[60:]).T
    return x, y, [float(line.split()[1]) for line in lines[:60] if re.match(r"\s+B\d+\s+-?\d", line)]


@pytest.mark.parametrize("basis", ["chebyshev", "legendre"])
@pytest.mark.parametrize("name", ["Filip", "Pontius", "Norris", "Wampler2"])
def test_to_powers_nist_polynomials_match_eleven_digits(shared_data, name, basis):
    x, y, powers = read_certified_dataset(shared_data, name)
    assert_allclose(lw.approximate((x, y), len(powers) - 1, basis=basis).to_powers(), powers, 1e-11)


@given(st.sampled_from(["chebyshev", "legendre", "fourier"]), st.integers(0, 8), st.integers(0, 99))
def test_approximate_samples_of_series_recovers_coefficients(basis, degree, seed):
    rng = np.random.default_rng(seed)
    coefficients = rng.normal(size=2 * degree + 1 if basis == "fourier" else degree + 1)
    x = rng.uniform(3, 8, 200)
    y = lw.Approximation(basis, (3.0, 8.0), coefficients, 0.0)(x)
    assert_allclose(lw.approximate((x, y), degree, basis=basis, domain=(3, 8)).coefficients, coefficients, 0, 1e-12)


def test_fourier_samples_over_several_periods_use_absolute_phase():
    x = np.linspace(5, 40, 99)
    series = lw.approximate((x, 1 + 2 * np.cos(x) - 3 * np.sin(2 * x)), 2, basis="fourier", domain=(0, 2 * np.pi))
    assert_allclose(series.coefficients, [2, 2, 0, 0, -3], 0, 1e-13)


def test_error_for_samples_is_residual_norm():
    series = lw.approximate(([0, 1, 2], [0, 3, 0]), 1)
    assert series.domain == (0, 2)
    assert_allclose(series.error, np.sqrt(6), 1e-15)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (([1, 2], [1, 2]), "only 2 samples"),
        (([1, 1, 2, 2], [1, 2, 3, 4]), "only 2 of the 3"),
        (([1, 1, 1], [1, 2, 3]), "no domain"),
        (([1, 2, 3], [1, 2]), "one length"),
        (([1, 2, 3], [1, np.nan, 3]), r"y\[1\]"),
        (3.0, "pair"),
    ],
)
def test_approximate_invalid_samples_raises_input_error(samples, message):
    with pytest.raises(lw.InputError, match=message):
        lw.approximate(samples, 2)
