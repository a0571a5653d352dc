"""`fit_many`, and `nnls` with many right-hand sides."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.optimize

import leastwise as lw
from benchmarks.speed.nonlinear import PARAMETER_ERROR_FLOOR, compute_max_relative_error
from benchmarks.speed.timing import Row, SpeedCase, UnavailableError
from benchmarks.suite.models import (
    MODELS,
    PIXELS,
    PIXELS_BY_NAME,
    SPOT,
    SPOT_NOISE,
    Model,
    make_grid,
    make_spot_function,
    make_stacked_nnls_problem,
)
from leastwise.linalg import Array

_LOOP_FIT_COUNT = 500  # A Python loop is timed on this many fits and extrapolated, since all would take minutes.


def _make_fit_many_case(name: str, model: Model, x: Array, named_x: Any, fit_count: int, noise: float) -> SpeedCase:
    Y, x_true = model.make_data(x, fit_count, noise)

    def fit_in_loop() -> Array:
        return np.array([scipy.optimize.curve_fit(model.function, x, y, model.start)[0] for y in Y[:_LOOP_FIT_COUNT]])

    return SpeedCase(
        f"{name}, {fit_count} fits of {Y.shape[1]} points",
        lambda: lw.fit_many(model.formula, named_x, Y, model.p0, progress=False).x,
        {"curve_fit": fit_in_loop},
        lambda X: compute_max_relative_error(X[:_LOOP_FIT_COUNT], x_true),
        PARAMETER_ERROR_FLOOR,
        peer_work_fraction=_LOOP_FIT_COUNT / fit_count,
    )


def _make_spot_cases() -> Iterator[SpeedCase]:
    yield _make_fit_many_case("spot", SPOT, PIXELS, PIXELS_BY_NAME, 100_000, SPOT_NOISE)


def _make_curve_cases() -> Iterator[SpeedCase]:
    for name, m in [("decay", 30), ("decay", 200), ("hill", 40), ("peak", 64), ("ringdown", 100), ("doublet", 200)]:
        yield _make_fit_many_case(name, MODELS[name], make_grid(m), make_grid(m), 10_000, 0.03)


def _make_optimistix_cases() -> Iterator[SpeedCase]:
    if not find_spec("optimistix"):
        raise UnavailableError("needs `pip install optimistix`")
    jax, lineax, optimistix = map(import_module, ["jax", "lineax", "optimistix"])
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    (Y, x_true), function = SPOT.make_data(PIXELS, 10_000, SPOT_NOISE), make_spot_function(jax.numpy.exp)

    compute_error, start = partial(compute_max_relative_error, x_true=x_true), jax.numpy.array(SPOT.start, float)

    def run_leastwise() -> Array:
        return lw.fit_many(SPOT.formula, PIXELS_BY_NAME, Y, SPOT.p0, progress=False).x

    def make_peer(linear_solver: Any) -> Any:
        """Optimistix at the loosest tolerance that matches the error of leastwise, so that it does no extra work."""

        def fit_curve(y: Any, tolerance: float) -> Any:
            solver = optimistix.LevenbergMarquardt(rtol=tolerance, atol=tolerance, linear_solver=linear_solver)
            return optimistix.least_squares(lambda p, y: function(PIXELS, *p) - y, solver, start, y, throw=False).value

        compiled = jax.jit(jax.vmap(fit_curve, in_axes=(0, None)))

        def fit_all(tolerance: float) -> Array:
            # In chunks, since under `vmap` every fit iterates until the slowest has ended.
            return np.concatenate([compiled(chunk, tolerance) for chunk in np.split(Y, len(Y) // 1000)])

        tolerances = (tol for tol in np.logspace(-2, -9, 8) if compute_error(fit_all(tol)) <= required_error)
        return partial(fit_all, next(tolerances, 1e-9))

    required_error = max(compute_error(run_leastwise()), 1e-7)
    peers = {"QR": make_peer(lineax.QR()), "Cholesky": make_peer(lineax.Normal(lineax.Cholesky()))}
    yield SpeedCase(
        f"spot, {len(Y)} fits of 25 points", run_leastwise, peers, compute_error, required_error=required_error
    )


def _make_stacked_nnls_cases(name: str) -> Iterator[SpeedCase]:
    A, B = make_stacked_nnls_problem(name, 100_000)
    columns = np.ascontiguousarray(B.T[:5000])

    def compute_kkt_violation(X: Array) -> float:
        """Used instead of the forward error, since the relaxometry matrix determines few digits of x."""
        rhs = B[:, : X.shape[1]]
        negative_gradient = A.T @ (rhs - A @ X) / np.outer(np.linalg.norm(A, axis=0), np.linalg.norm(rhs, axis=0))
        return float(np.where(X > 0, np.abs(negative_gradient), negative_gradient).max()) if X.min() >= 0 else np.inf

    yield SpeedCase(
        f"{name} {len(A)}×{A.shape[1]}",
        lambda: lw.nnls(A, B).x,
        {"nnls": lambda: np.array([scipy.optimize.nnls(A, b)[0] for b in columns]).T},
        compute_kkt_violation,
        error_floor=1e-14,
        peer_work_fraction=len(columns) / B.shape[1],
    )


_CURVE_FIT_LOOP, _NNLS_LOOP = "a loop over `curve_fit`", "a loop over SciPy's `nnls`"
ROWS = [
    Row("fit_many/spots", "5×5 Gaussian spots, 5 parameters", _CURVE_FIT_LOOP, _make_spot_cases, min_speedup=200),
    Row(
        "fit_many/curves",
        "5 models, 3 to 8 parameters, 30 to 200 points",
        _CURVE_FIT_LOOP,
        _make_curve_cases,
        min_speedup=100,
    ),
    Row(
        "fit_many/optimistix",
        "the spots, at equal accuracy",
        "Optimistix under `jax.vmap`",
        _make_optimistix_cases,
        min_speedup=2,
    ),
    Row(
        "nnls/many-sides",
        "100×10, 1e5 right-hand sides",
        _NNLS_LOOP,
        partial(_make_stacked_nnls_cases, "random"),
        min_speedup=10,
    ),
    Row(
        "nnls/relaxometry",
        "32×60 decays, 1e5 right-hand sides",
        _NNLS_LOOP,
        partial(_make_stacked_nnls_cases, "relaxometry"),
        min_speedup=3,
    ),
]
