"""`least_squares` and `fit`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize

import leastwise as lw
from benchmarks.speed.timing import Row, SpeedCase
from benchmarks.suite.models import MODELS, make_grid
from leastwise.linalg import Array

PARAMETER_ERROR_FLOOR = 1e-10  # Counts as zero: the cost is constant to rounding within about 1e-8 of its minimum.

Curve = tuple[Callable[[Array], Array], Callable[[Array], Array], Array, Array]
"""A function, its Jacobian, the true parameters, and a starting point."""


def compute_max_relative_error(x: Array, x_true: Array) -> float:
    """The largest relative error of any parameter, in as many fits as `x` has."""
    return float(np.abs(x / x_true[: len(x)] - 1).max())


def _make_decay(m: int, n: int) -> Curve:
    t = make_grid(m)

    def jac(p: Array) -> Array:
        e = np.exp(-p[1] * t)
        return np.column_stack([e, -p[0] * t * e, np.ones(m)])

    return lambda p: p[0] * np.exp(-p[1] * t) + p[2], jac, np.array([3, 0.8, 0.5]), np.array([1.0, 2, 1])


def _make_spectrum(m: int, n: int) -> Curve:
    """n/3 Lorentzian lines: their heights, then centres, then widths."""
    k, rng = n // 3, np.random.default_rng(0)
    t, centres = np.linspace(0, k + 1, m), np.arange(1.0, k + 1)

    def fun(p: Array) -> Array:
        return p[:k] @ (1 / (1 + ((t - p[k : 2 * k, None]) / p[2 * k :, None]) ** 2))

    def jac(p: Array) -> Array:
        heights, locations, widths = p.reshape(3, k, 1)
        z = (t - locations) / widths
        lines = 1 / (1 + z * z)
        slopes = 2 * heights / widths * z * lines**2
        return np.concatenate([lines, slopes, z * slopes]).T

    x_true = np.concatenate([rng.uniform(1, 2, k), centres + rng.uniform(-0.1, 0.1, k), rng.uniform(0.15, 0.25, k)])
    return fun, jac, x_true, np.concatenate([np.full(k, 0.9), centres, np.full(k, 0.3)])


def _make_neuron(m: int, n: int) -> Curve:
    """tanh(Wp): a dense Jacobian that is cheap to evaluate relative to its factorisation."""
    rng = np.random.default_rng(0)
    W, x_true = rng.standard_normal((m, n)) / np.sqrt(n), rng.uniform(0.5, 1.5, n)
    return lambda p: np.tanh(W @ p), lambda p: (1 - np.tanh(W @ p) ** 2)[:, None] * W, x_true, np.full(n, 0.3)


def _make_least_squares_case(
    make_curve: Callable[[int, int], Curve], m: int, n: int, has_jacobian: bool, bounded: bool
) -> SpeedCase:
    model, jac, x_true, x0 = make_curve(m, n)
    # With bounds, every fifth parameter ends on one. The residual is chosen to give this gradient there.
    is_active = bounded & (np.arange(n) % 5 == 0)
    J, noise = jac(x_true), 0.03 * np.random.default_rng(1).standard_normal(m)
    gradient = 0.02 * is_active * np.sign(x0 - x_true) / np.diag(np.linalg.inv(J.T @ J))
    y = model(x_true) - noise - np.linalg.lstsq(J.T, gradient - J.T @ noise)[0]
    options: dict[str, Any] = {"jac": jac} if has_jacobian else {}
    if bounded:
        options["bounds"] = np.where(gradient > 0, x_true, 0), np.where(gradient < 0, x_true, np.inf)

    def solve(least_squares: Callable[..., Any], **method: str) -> Any:
        return least_squares(lambda p: model(p) - y, x0, **options, **method).x

    methods = ["trf"] if bounded else ["lm", "trf"]
    peers: dict[str, Any] = {name: partial(solve, scipy.optimize.least_squares, method=name) for name in methods}
    name = ", ".join([f"{make_curve.__name__.removeprefix('_make_')} {m}×{n}", *options])
    return SpeedCase(
        name,
        partial(solve, lw.least_squares),
        peers,
        partial(compute_max_relative_error, x_true=x_true),
        PARAMETER_ERROR_FLOOR,
    )


def _make_least_squares_cases() -> Iterator[SpeedCase]:
    sizes = [
        (_make_decay, 50, 3),
        (_make_decay, 5000, 3),
        (_make_spectrum, 300, 9),
        (_make_spectrum, 2000, 30),
        (_make_neuron, 20_000, 20),
    ]
    for make_curve, m, n in sizes:
        for has_jacobian in (True, False):
            for bounded in (False, True):
                yield _make_least_squares_case(make_curve, m, n, has_jacobian, bounded)
    yield _make_least_squares_case(_make_decay, 1_000_000, 3, has_jacobian=True, bounded=False)
    yield _make_least_squares_case(_make_decay, 1_000_000, 3, has_jacobian=False, bounded=False)
    yield _make_least_squares_case(_make_spectrum, 3000, 300, has_jacobian=True, bounded=False)
    yield _make_least_squares_case(_make_neuron, 1500, 300, has_jacobian=False, bounded=False)
    yield _make_least_squares_case(_make_neuron, 1500, 300, has_jacobian=True, bounded=True)


def _make_fit_case(name: str, m: int, formula: bool) -> SpeedCase:
    model, x = MODELS[name], make_grid(m)
    (y,), (x_true,) = model.make_data(x, 1)
    formula_or_function, p0 = (model.formula, model.p0) if formula else (model.function, model.start)

    def run_leastwise() -> Any:
        result = lw.fit(formula_or_function, x, y, p0)
        return result.x, result.stderr  # Evaluates the lazy stderr, since `curve_fit` computes its covariance.

    peers: dict[str, Any] = {"curve_fit": lambda: scipy.optimize.curve_fit(model.function, x, y, model.start)}
    return SpeedCase(
        f"{name}, {m} points",
        run_leastwise,
        peers,
        lambda output: compute_max_relative_error(output[0], x_true),
        PARAMETER_ERROR_FLOOR,
    )


def _make_fit_cases(formula: bool) -> Iterator[SpeedCase]:
    for m in (50, 1000, 30_000):
        for name in MODELS:
            yield _make_fit_case(name, m, formula)
    yield _make_fit_case("decay", 1_000_000, formula)
    yield _make_fit_case("peak", 1_000_000, formula)


_FIT_DESCRIPTION = "5 models, 3 to 8 parameters, 50 to 1e6 points"
ROWS = [
    Row(
        "least_squares",
        "with and without Jacobian or bounds, 50 to 1e6 residuals, 3 to 300 parameters",
        "best of SciPy's `lm`, `trf`",
        _make_least_squares_cases,
        min_mean_speedup=2.5,
        min_speedup=1.3,
    ),
    Row(
        "fit/formula",
        _FIT_DESCRIPTION,
        "`curve_fit`",
        partial(_make_fit_cases, formula=True),
        min_mean_speedup=2,
        min_speedup=1,
    ),
    Row("fit/callable", _FIT_DESCRIPTION, "`curve_fit`", partial(_make_fit_cases, formula=False), min_mean_speedup=1.2),
]
