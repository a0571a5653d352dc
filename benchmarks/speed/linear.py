"""`lstsq` and `nnls` on dense matrices."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
from numpy.linalg import norm

import leastwise as lw
from benchmarks.speed.reference_solutions import compute_relative_error, make_linear_problem, refine_solution
from benchmarks.speed.timing import Row, SpeedCase
from leastwise.linalg import EPS, Array

_LAPACK = "best of NumPy, `gelsd`, `gelsy`"


def _make_lstsq_case(m: int, n: int, order: Any = "C", method: str = "auto", **options: Any) -> SpeedCase:
    A, b, x_true, error_floor = make_linear_problem(m, n, **options)
    A = np.asarray(A, order=order)
    peers: dict[str, Callable[[], Any]] = {"NumPy": lambda: np.linalg.lstsq(A, b)[0]}
    if method == "auto":
        peers["gelsd"] = lambda: scipy.linalg.lstsq(A, b, lapack_driver="gelsd")[0]
        peers["gelsy"] = lambda: scipy.linalg.lstsq(A, b, lapack_driver="gelsy")[0]
    labels = (f"{'sides' if key == 'rhs_count' else key} {value:g}" for key, value in options.items())
    name = ", ".join([f"{m}×{n} {order}", *labels])
    return SpeedCase(
        name,
        lambda: lw.lstsq(A, b, method=method).x,
        peers,
        partial(compute_relative_error, x_true=x_true),
        error_floor,
    )


def _make_well_conditioned_cases() -> Iterator[SpeedCase]:
    yield _make_lstsq_case(2000, 50)
    yield _make_lstsq_case(5000, 120, "F")
    yield _make_lstsq_case(30_000, 8)
    yield _make_lstsq_case(50_000, 40, cond=100)
    yield _make_lstsq_case(100_000, 100, "F")
    yield _make_lstsq_case(1_000_000, 20)
    yield _make_lstsq_case(20_000, 500)
    yield _make_lstsq_case(4000, 2000)


def _make_ill_conditioned_cases() -> Iterator[SpeedCase]:
    yield _make_lstsq_case(2000, 50, cond=1e10)
    yield _make_lstsq_case(20_000, 100, "F", cond=1e10)
    yield _make_lstsq_case(300_000, 20, cond=1e10)
    yield _make_lstsq_case(5000, 500, cond=1e10)
    yield _make_lstsq_case(30_000, 60, cond=1e6)


def _make_rank_deficient_cases() -> Iterator[SpeedCase]:
    yield _make_lstsq_case(2000, 50, rank=40)
    yield _make_lstsq_case(20_000, 100, "F", rank=50)
    yield _make_lstsq_case(200_000, 30, rank=29)
    yield _make_lstsq_case(4000, 400, rank=300)


def _make_wide_cases() -> Iterator[SpeedCase]:
    yield _make_lstsq_case(50, 2000)
    yield _make_lstsq_case(100, 20_000, "F")
    yield _make_lstsq_case(500, 3000)


def _make_multiple_rhs_cases() -> Iterator[SpeedCase]:
    yield _make_lstsq_case(2000, 50, rhs_count=100)
    yield _make_lstsq_case(20_000, 60, "F", rhs_count=100)
    yield _make_lstsq_case(3000, 400, rhs_count=100)


def _make_small_cases() -> Iterator[SpeedCase]:
    yield _make_lstsq_case(20, 3)
    yield _make_lstsq_case(50, 5, "F")
    yield _make_lstsq_case(100, 8, cond=1e3)
    yield _make_lstsq_case(200, 10)


def _make_householder_cases() -> Iterator[SpeedCase]:
    yield _make_lstsq_case(1_000_000, 20, method="householder")
    yield _make_lstsq_case(100_000, 100, method="householder")


def _make_nnls_problem(kind: str, m: int, n: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    if kind == "random":
        return rng.standard_normal((m, n)), rng.standard_normal(m)
    if kind == "peaks":
        A = np.exp(-0.5 * ((np.linspace(0, n, m)[:, None] - np.arange(n)) / 2) ** 2)
        x = rng.random(n) * (rng.random(n) < 0.2)
    elif kind == "all-positive":
        A, x = rng.random((m, n)), 1 + rng.random(n)
    else:  # Positive entries, and a solution that is mostly zeros.
        A, x = rng.random((m, n)), rng.random(n) * (rng.random(n) < 0.1 * min(1, m / n))
    return A, A @ x + 0.01 * rng.standard_normal(m)


def _make_bounded_case(
    name: str, A: Array, b: Array, bounds: tuple[float, float], leastwise_call: Any, peers: Any
) -> SpeedCase:
    x_true, cond = refine_solution(A, b, leastwise_call(), *bounds)
    # Wedin's bound, with ‖Ax‖ as the lower bound on ‖A‖‖x‖.
    error_floor = 10 * EPS * cond * (1 + cond * norm(b - A @ x_true) / norm(A @ x_true))
    return SpeedCase(name, leastwise_call, peers, partial(compute_relative_error, x_true=x_true), float(error_floor))


def _make_nnls_case(kind: str, m: int, n: int, order: Any = "C", method: str = "auto") -> SpeedCase:
    A, b = _make_nnls_problem(kind, m, n)
    A = np.asarray(A, order=order)
    peers = {"nnls": lambda: scipy.optimize.nnls(A, b, maxiter=30 * n)[0]}
    return _make_bounded_case(
        f"{kind} {m}×{n} {order}", A, b, (0, np.inf), lambda: lw.nnls(A, b, method=method).x, peers
    )


def _make_large_nnls_cases() -> Iterator[SpeedCase]:
    for kind in ("random", "all-positive", "peaks"):
        yield _make_nnls_case(kind, 2000, 200)
        yield _make_nnls_case(kind, 4000, 500, "F")
    yield _make_nnls_case("sparse answer", 20_000, 200)
    yield _make_nnls_case("sparse answer", 200, 2000)
    yield _make_nnls_case("sparse answer", 500, 3000, "F")


def _make_small_nnls_cases() -> Iterator[SpeedCase]:
    for kind, m, n in [("random", 30, 8), ("all-positive", 30, 8), ("peaks", 100, 20), ("all-positive", 100, 20)]:
        yield _make_nnls_case(kind, m, n)
    yield _make_nnls_case("random", 200, 50, "F")
    yield _make_nnls_case("peaks", 200, 50)


def _make_lawson_hanson_cases() -> Iterator[SpeedCase]:
    for kind in ("random", "all-positive", "peaks"):
        yield _make_nnls_case(kind, 2000, 200, method="nnls")


def _make_box_case(m: int, n: int, order: Any, limit: float, **options: Any) -> SpeedCase:
    A, b, *_ = make_linear_problem(m, n, **options)
    A, bounds = np.asarray(A, order=order), (-limit, limit)
    peers = {
        name: partial(lambda name: scipy.optimize.lsq_linear(A, b, bounds, name).x, name) for name in ("trf", "bvls")
    }
    return _make_bounded_case(
        f"{m}×{n} {order}, within ±{limit}", A, b, bounds, lambda: lw.lstsq(A, b, bounds=bounds).x, peers
    )


def _make_box_cases() -> Iterator[SpeedCase]:
    yield _make_box_case(200, 20, "C", 0.7)
    yield _make_box_case(1000, 100, "F", 1.5)
    yield _make_box_case(2000, 60, "C", 0.7, cond=100)
    yield _make_box_case(5000, 500, "C", 0.7)


ROWS = [
    Row(
        "lstsq/well-conditioned",
        "2000×50 to 1e6×20 and 4000×2000",
        _LAPACK,
        _make_well_conditioned_cases,
        min_mean_speedup=5,
        min_speedup=2,
    ),
    Row(
        "lstsq/ill-conditioned",
        "κ = 1e6 and 1e10, 2000×50 to 3e5×20 and 5000×500",
        _LAPACK,
        _make_ill_conditioned_cases,
        min_speedup=2,
    ),
    Row("lstsq/rank-deficient", "2000×50 to 2e5×30 and 4000×400", _LAPACK, _make_rank_deficient_cases, min_speedup=2),
    Row("lstsq/wide", "50×2000 to 100×20000 and 500×3000", _LAPACK, _make_wide_cases, min_speedup=2),
    Row(
        "lstsq/many-sides",
        "100 right-hand sides, 2000×50 to 20000×60 and 3000×400",
        _LAPACK,
        _make_multiple_rhs_cases,
        min_speedup=2,
    ),
    Row("lstsq/small", "20×3 to 200×10", _LAPACK, _make_small_cases, min_speedup=1),
    Row(
        "lstsq/householder",
        '`method="householder"`, 1e6×20 and 1e5×100',
        "NumPy",
        _make_householder_cases,
        min_speedup=2,
    ),
    Row("lstsq/bounded", "200×20 to 5000×500", "best of `lsq_linear`'s methods", _make_box_cases, min_speedup=5),
    Row(
        "nnls/large",
        "2000×200 and up: random, all-positive, peaks, wide",
        "SciPy's `nnls`",
        _make_large_nnls_cases,
        min_mean_speedup=6,
        min_speedup=1.5,
    ),
    Row("nnls/small", "30×8 to 200×50", "SciPy's `nnls`", _make_small_nnls_cases, min_speedup=1),
    Row("nnls/lawson-hanson", '`method="nnls"`, 2000×200', "SciPy's `nnls`", _make_lawson_hanson_cases, min_speedup=1),
]
