import math
import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre

import leastwise as lw
from support import assert_allclose

BASES = ["chebyshev", "legendre", "fourier"]


def compute_bessel_series(degree):
    """exp(x) = I₀(1) + 2 Σ Iₖ(1) Tₖ(x)."""
    return np.array([float(mpmath.besseli(k, 1)) * (2 if k else 1) for k in range(degree + 1)])


@pytest.mark.parametrize("exp", [np.exp, math.exp])
@pytest.mark.parametrize("degree", [0, 3, 20, 200])
def test_chebyshev_exp_coefficients_are_bessel_values(exp, degree):
    assert_allclose(lw.approximate(exp, degree).coefficients, compute_bessel_series(degree), 0, 1e-15)


def test_legendre_exp_coefficients_are_spherical_bessel_values():
    exact = [(2 * k + 1) * float(mpmath.sqrt(mpmath.pi / 2) * mpmath.besseli(k + 0.5, 1)) for k in range(21)]
    assert_allclose(lw.approximate(np.exp, 20, basis="legendre").coefficients, exact, 0, 5e-15)


@pytest.mark.parametrize("domain", [None, (0, 2 * np.pi), (1, 1 + 2 * np.pi)])
def test_fourier_square_wave_matches_closed_form_on_any_period(domain):
    series = lw.approximate(lambda x: np.sign(np.sin(x)), 101, basis="fourier", domain=domain)
    k = np.arange(1, 102)
    assert_allclose(series.b[1:], 4 / (np.pi * k) * (k % 2), 0, 1e-14)
    assert_allclose(series.a, 0, 0, 1e-14)
    assert_allclose(series.error**2, 2 * np.pi - np.pi * np.sum(series.b**2), 1e-11)


jumps = st.floats(-0.999, 0.999) | st.sampled_from([0.0, 1e-9, -1e-13, 0.5 + 1e-7, 1 / 64 - 1e-6])


@given(jumps)
def test_approximate_step_at_any_position_matches_closed_form(c):
    def step(x):
        return x > c

    k = np.arange(1, 31)
    fourier = lw.approximate(step, 30, basis="fourier", domain=(-1, 1))
    assert_allclose(fourier.a, np.append(1 - c, -np.sin(k * np.pi * c) / (k * np.pi)), 0, 1e-14)
    assert_allclose(fourier.b[1:], (np.cos(k * np.pi * c) - (-1.0) ** k) / (k * np.pi), 0, 1e-14)
    theta = np.arccos(c)
    assert_allclose(
        lw.approximate(step, 30).coefficients, np.append(theta, 2 * np.sin(k * theta) / k) / np.pi, 0, 2e-14
    )
    P = legendre.legvander(c, 31)[0]
    assert_allclose(
        lw.approximate(step, 30, basis="legendre").coefficients, np.append(1 - c, P[:-2] - P[2:]) / 2, 0, 5e-14
    )


def test_approximate_abs_at_high_degree_matches_closed_form():
    j = np.arange(1, 2001)
    exact = np.zeros(4001)
    exact[0], exact[2::2] = 2 / np.pi, 4 / np.pi * (-1.0) ** (j + 1) / (4 * j**2 - 1)
    assert_allclose(lw.approximate(np.abs, 4000).coefficients, exact, 0, 1e-15)

    central = np.cumprod(1 - 0.5 / j)
    exact[0], exact[2::2] = 0.5, (-1.0) ** (j + 1) * (4 * j + 1) * central / ((2 * j - 1) * (2 * j + 2))
    assert_allclose(lw.approximate(np.abs, 4000, basis="legendre").coefficients, exact, 0, 1e-13)


@pytest.mark.parametrize("degree", [2, 8, 11])
def test_error_below_sqrt_eps_equals_tail_norm(degree):
    tail = compute_bessel_series(30)[degree + 1 :]
    assert_allclose(lw.approximate(np.exp, degree).error, np.sqrt(np.pi / 2 * np.sum(tail**2)), 1e-13, 1e-16)


def test_error_is_integrated_over_domain():
    assert_allclose(lw.approximate(lambda x: x, 0, basis="legendre", domain=(0, 6)).error, math.sqrt(18), 1e-14)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_approximate_is_scale_invariant(basis, scale):
    unscaled, scaled = (lw.approximate(lambda x, s=s: s * abs(x - 0.3), 6, basis=basis) for s in (1, scale))
    assert_allclose(scaled.coefficients / scale, unscaled.coefficients, 0, 1e-14)
    assert_allclose(scaled.error / scale, unscaled.error, 1e-12)


@pytest.mark.parametrize("basis", BASES)
def test_series_of_smooth_function_reproduces_it(basis):
    def f(x):
        return np.exp(np.sin(np.pi * x))

    series = lw.approximate(f, 60, basis=basis, domain=(100.5, 102.5))
    x = np.linspace(100.5, 102.5, 12).reshape(3, 4)
    assert_allclose(pickle.loads(pickle.dumps(series))(x), f(x), 2e-12)
    assert isinstance(series(101), float)


@pytest.mark.parametrize(
    ("f", "domain", "mean"),
    [
        (math.log, (0, 1), -1),
        (np.sqrt, (0, 1), 2 / 3),
        (lambda x: math.log(abs(x)), (-1, 1), -1),
        (lambda x: math.sin(x) / x, (-1, 1), float(mpmath.si(1))),
        (lambda x: abs(x) ** -0.25, (-1, 1), 4 / 3),
        (lambda x: 1 if x < 0.25 else 0, (0, 1), 0.25),
        (lambda x: 3, (0, 1), 3),
        (lambda x: 0 * x, (0, 1), 0),
        (lambda x: np.sin(5000 * x) ** 2, (0, np.pi), 0.5),
    ],
)
def test_approximate_singular_or_scalar_function_has_correct_mean(f, domain, mean):
    assert_allclose(lw.approximate(f, 2, basis="legendre", domain=domain).coefficients[0], mean, 1e-11)
    assert_allclose(lw.approximate(f, 2, basis="fourier", domain=domain).a[0] / 2, mean, 1e-11)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(
    "f", [lambda x: 1 / (x - 0.3), lambda x: abs(x) ** -0.5, lambda x: np.random.default_rng(0).random(x.shape)]
)
def test_approximate_divergent_projection_raises_input_error(f, basis):
    with pytest.raises(lw.InputError, match="does not converge"):
        lw.approximate(f, 4, basis=basis)


def test_approximate_endpoint_logarithm_is_exact_at_zero_and_warns_elsewhere():
    k = np.arange(1, 7)
    exact = np.append(-np.log(4), -2 * (-1.0) ** k / k)
    assert_allclose(lw.approximate(np.log, 6, domain=(0, 1)).coefficients, exact, 0, 1e-13)
    with pytest.warns(RuntimeWarning, match="near x = -1"):
        series = lw.approximate(lambda x: np.log((1 + x) / 2), 6)
    assert_allclose(series.coefficients, exact, 0, 1e-7)


def test_approximate_single_precision_function_warns():
    with pytest.warns(RuntimeWarning, match="have a relative error of"):
        series = lw.approximate(lambda x: np.exp(x).astype(np.float32), 5)
    assert_allclose(series.coefficients, compute_bessel_series(5), 0, 1e-7)


def test_approximate_function_exception_propagates():
    with pytest.raises(ValueError, match=r"math domain error|expected a"):
        lw.approximate(math.sqrt, 3)


@pytest.mark.parametrize("basis", ["chebyshev", "legendre"])
def test_to_powers_is_correctly_rounded(basis):
    coefficients = np.random.default_rng(0).normal(size=13)
    series = lw.Approximation(basis, (-9.0, -3.0), coefficients, 0.0)
    with mpmath.workdps(80):
        term = mpmath.chebyt if basis == "chebyshev" else mpmath.legendre
        nodes = [mpmath.mpf(i) / 7 for i in range(1, 14)]
        values = [sum(c * term(k, (x + 6) / 3) for k, c in enumerate(coefficients.tolist())) for x in nodes]
        exact = mpmath.lu_solve(mpmath.matrix([[x**k for k in range(13)] for x in nodes]), values)
    assert series.to_powers().tolist() == [float(power) for power in exact]
    assert_allclose(series.to_numpy()(-4.0), series(-4.0), 1e-13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.approximate(np.exp, -1), "degree"),
        (lambda: lw.approximate(np.exp, 2.5), "degree"),
        (lambda: lw.approximate(np.exp, 10**9), "degree"),
        (lambda: lw.approximate(np.exp, 2, basis="hermite"), "basis"),
        (lambda: lw.approximate(np.exp, 2, domain=(1, 1)), "domain"),
        (lambda: lw.approximate(np.exp, 2, domain=(0, np.inf)), "domain"),
        (lambda: lw.approximate(np.log, 2), "finite"),
        (lambda: lw.approximate(lambda x: 1j * x, 2), "real"),
        (lambda: lw.approximate(lambda x: [x, x], 2), "one number"),
        (lambda: lw.approximate(np.exp, 2, basis="fourier").to_powers(), "not a polynomial"),
        (lambda: lw.approximate(np.exp, 90, domain=(0, 1e-6)).to_powers(), "range of doubles"),
    ],
)
def test_approximate_invalid_input_raises_input_error(call, message):
    with pytest.raises(lw.InputError, match=message):
        call()
