"""`auto` selects the route that suits the rank, and the backend that a result names has run."""

import sys
from fractions import Fraction

import numpy as np
import pytest

import leastwise as lw
from leastwise_plugins.auto.linear import small
from leastwise_plugins.dense.householder import eliminate_tile_column
from linear_algebra import (
    EPS,
    compute_relative_error,
    make_conditioned_matrix,
    make_low_rank_matrix,
)
from support import assert_allclose


def test_auto_condition_number_selects_backend():
    well_conditioned, ill_conditioned = (lw.lstsq(*make_conditioned_matrix(600, 200, cond)) for cond in (10, 1e10))
    assert (well_conditioned.method, well_conditioned.backend, ill_conditioned.method, ill_conditioned.backend) == (
        "auto",
        "normal-equations",
        "auto",
        "householder",
    )


@pytest.mark.parametrize(
    ("m", "n", "rank"), [(500, 200, 150), (200, 500, 199), (30, 3000, 20), (100, 10, 7), (8, 30, 5)]
)
def test_auto_well_determined_rank_uses_fast_route_accurately(m, n, rank):
    rng = np.random.default_rng(0)
    left, right = rng.integers(-9, 10, (m, rank)), rng.integers(-9, 10, (rank, n))
    right[:, 1] = 0
    A, x = left @ right, rng.integers(-9, 10, rank) @ right  # x lies in the row space, so it has minimum norm.
    result = lw.lstsq(A, A @ x)
    assert result.rank == rank
    assert result.backend == ("normal-equations" if A.size > 1000 else "householder")
    assert compute_relative_error(result.x, x) < 100 * EPS * result.cond


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("smallest", [1e-7, 1e-9, 1e-11])
def test_auto_singular_value_below_sqrt_eps_counts_in_rank(wide, smallest):
    rng = np.random.default_rng(0)
    U, V = np.linalg.qr(rng.normal(size=(400, 151))).Q, np.linalg.qr(rng.normal(size=(180, 151))).Q
    A = U * np.append(np.ones(150), smallest) @ V.T
    A = A.T if wide else A
    assert lw.lstsq(A, A.sum(axis=1)).rank == 151


@pytest.mark.parametrize("rate", [35, 38, 60])
def test_auto_cancellation_in_Ax_truncates_rank(rate):
    A, b = np.exp(-np.outer([0, 1], rate + np.array([0.0, 1, 2.5, 4]))), np.array([0.3, 1.0])
    result = lw.lstsq(A, b)
    residual = np.vectorize(Fraction)(A) @ np.vectorize(Fraction)(result.x) - b
    assert np.linalg.norm(residual.astype(float)) < 1 + 1e-9  # The residual of solving only the first equation.
    assert_allclose(result.residual, residual.astype(float), rtol=0, atol=1e-9)


def make_problem(m, n, kind):
    """The arguments of `lstsq` for a random problem of that kind."""
    rng = np.random.default_rng(0)
    A = make_low_rank_matrix(m, n, min(m, n) - 1) if kind == "singular" else rng.normal(size=(m, n))
    weights = {"weighted": 1 + rng.random(m), "stiff": np.append(1e60, np.ones(m - 1))}.get(kind)
    return {"A": A, "b": rng.normal(size=m), "weights": weights}


@pytest.mark.parametrize(
    ("m", "n", "kind", "route", "function"),
    [
        (3000, 30, "regular", "householder, refined in doubled precision", "reduce_by_householder"),
        (30, 3000, "regular", "householder, refined in doubled precision", "reduce_by_householder"),
        (3000, 30, "singular", "householder, shortest solution", "reduce_by_householder"),
        (20, 4, "stiff", "householder with row and column pivoting", "solve_stiff"),
        (60_000, 20, "weighted", "householder", "reduce_by_householder"),
        (600, 200, "regular", "normal-equations, refined in doubled precision", "factor_definite"),
        (600, 200, "singular", "normal-equations, shortest solution, refined", "factor_semidefinite"),
        (30, 3000, "singular", "normal-equations, shortest solution, refined", "factor_semidefinite"),
        (11_000, 160, "weighted", "normal-equations, refined in working precision", "factor_definite"),
    ],
)
def test_auto_each_route_calls_the_backend_that_it_names(m, n, kind, route, function):
    arguments, calls, previous = make_problem(m, n, kind), set(), sys.getprofile()
    lw.lstsq(**arguments)  # Compile first, since profiling the compiler is slow.
    sys.setprofile(lambda frame, event, _: calls.add((frame.f_globals.get("__name__"), frame.f_code.co_name)))
    try:
        result = lw.lstsq(**arguments)
    finally:
        sys.setprofile(previous)
    plugin = "leastwise_plugins.dense." + result.backend.replace("-", "_")
    assert result.route.startswith(route)
    assert any(name == function and module.startswith(plugin) for module, name in calls)


@pytest.mark.parametrize("kind", ["regular", "singular"])
def test_auto_small_route_calls_the_householder_kernel(kind, monkeypatch):
    columns = []

    def record_column(R, W, k, stop):
        columns.append(k)
        return eliminate_tile_column(R, W, k, stop)

    monkeypatch.setattr(small, "eliminate_tile_column", record_column)
    for name in ("_solve_full_rank", "_solve_rank_deficient"):  # Run them uncompiled, so that they see the wrapper.
        monkeypatch.setattr(small, name, getattr(small, name).function)
    result = lw.lstsq(**make_problem(20, 4, kind))
    assert result.backend == "householder"
    assert columns[-result.rank :] == list(range(result.rank))
