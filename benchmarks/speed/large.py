"""Sparse problems from published files, and Dask arrays."""

import bz2
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.linalg
import scipy.optimize
import scipy.sparse
from scipy.sparse.linalg import lsmr, lsqr, splu, spsolve

import leastwise as lw
from benchmarks.speed.reference_solutions import compute_relative_error, make_linear_problem, refine_solution
from benchmarks.speed.timing import Row, SpeedCase, UnavailableError
from leastwise.linalg import Array

_PeerFactory = Callable[[Any, Array], dict[str, Callable[[], Any]]]


def _find_file(data_directory: Path | None, name: str) -> Path:
    if not (data_directory and (path := next(data_directory.rglob(name), None))):
        raise UnavailableError(f"needs `{name}` under `--data`")
    return path


def _make_least_squares_peers(A: Any, b: Array) -> dict[str, Callable[[], Any]]:
    peers: dict[str, Any] = {"dense gelsy": lambda: scipy.linalg.lstsq(A.toarray(), b, lapack_driver="gelsy")[0]}
    for tol in (1e-10, 1e-12, 1e-14):
        peers[f"lsqr at {tol}"] = lambda tol=tol: lsqr(A, b, atol=tol, btol=tol, conlim=0, iter_lim=10**5)[0]
        peers[f"lsmr at {tol}"] = lambda tol=tol: lsmr(A, b, atol=tol, btol=tol, conlim=0, maxiter=10**5)[0]
    return peers


def _make_superlu_peers(A: Any, b: Array) -> dict[str, Callable[[], Any]]:
    m, n = A.shape

    def solve_augmented() -> Any:
        K = scipy.sparse.block_array([[scipy.sparse.eye_array(m), A], [A.T, None]], format="csc")
        return spsolve(K, np.concatenate([b, np.zeros(n)]))[m:]

    def solve_normal_equations() -> Any:
        solve = splu((A.T @ A).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve
        x = solve(A.T @ b)
        return x + solve(A.T @ (b - A @ x))

    return {"normal equations, refined": solve_normal_equations, "augmented system": solve_augmented}


def _make_harwell_boeing_case(data_directory: Path | None, name: str, make_peers: _PeerFactory) -> SpeedCase:
    A = scipy.sparse.csr_array(scipy.io.mmread(_find_file(data_directory, f"{name}.mtx")))
    b = np.asarray(scipy.io.mmread(_find_file(data_directory, f"{name}_rhs1.mtx"))).ravel()
    x_true, _ = refine_solution(A.toarray(), b, np.zeros(A.shape[1]))
    return SpeedCase(
        name,
        lambda: lw.lstsq(A, b).x,
        make_peers(A, b),
        partial(compute_relative_error, x_true=x_true),
        required_error=1e-10,
    )


def _make_harwell_boeing_cases(data_directory: Path | None, make_peers: _PeerFactory) -> Iterator[SpeedCase]:
    return (_make_harwell_boeing_case(data_directory, name, make_peers) for name in ("illc1033", "well1850"))


def _read_bundle_adjustment(path: Path) -> tuple[Callable[[Array], Array], Array, Any]:
    """The residual function, the start and the Jacobian's pattern, from a "Bundle Adjustment in the Large" file."""
    numbers = np.array(bz2.decompress(path.read_bytes()).split(), float)
    camera_count, _, observation_count = numbers[:3].astype(int)
    observations = numbers[3 : 3 + 4 * observation_count].reshape(observation_count, 4)
    x0 = numbers[3 + 4 * observation_count :]
    camera, point = observations[:, :2].T.astype(int)

    def compute_residual(x: Array) -> Array:
        C, X = x[: 9 * camera_count].reshape(-1, 9)[camera], x[9 * camera_count :].reshape(-1, 3)[point]
        angle = np.linalg.norm(C[:, :3], axis=1, keepdims=True)
        axis, cos, sin = C[:, :3] / angle, np.cos(angle), np.sin(angle)
        P = cos * X + sin * np.cross(axis, X) + (1 - cos) * np.vecdot(axis, X)[:, None] * axis + C[:, 3:6]
        p = -P[:, :2] / P[:, 2:]
        r2 = np.vecdot(p, p)
        return (p * (C[:, 6] * (1 + r2 * (C[:, 7] + r2 * C[:, 8])))[:, None] - observations[:, 2:]).ravel()

    columns = np.hstack([9 * camera[:, None] + np.arange(9), 9 * camera_count + 3 * point[:, None] + np.arange(3)])
    indices = np.repeat(columns, 2, axis=0).ravel()
    pattern = scipy.sparse.csr_array((np.ones(len(indices)), indices, 12 * np.arange(2 * observation_count + 1)))
    return compute_residual, x0, pattern


def _make_ladybug_cases(data_directory: Path | None) -> Iterator[SpeedCase]:
    compute_residual, x0, pattern = _read_bundle_adjustment(_find_file(data_directory, "problem-49-7776-pre.txt.bz2"))
    target_cost = np.inf

    def run_trf() -> Any:
        nonlocal target_cost
        result = scipy.optimize.least_squares(compute_residual, x0, jac_sparsity=pattern, x_scale="jac", ftol=1e-4)
        target_cost = result.cost
        return result.x

    def stop_at_target_cost(intermediate_result: Any) -> None:
        if intermediate_result.cost <= target_cost:
            raise StopIteration

    yield SpeedCase(
        "Ladybug (the error is the cost)",
        lambda: lw.least_squares(compute_residual, x0, jac_sparsity=pattern, callback=stop_at_target_cost).x,
        {"trf": run_trf},
        lambda x: float(np.sum(compute_residual(x) ** 2) / 2),
    )


def _make_dask_cases() -> Iterator[SpeedCase]:
    if not find_spec("dask"):
        raise UnavailableError("needs `pip install '.[dask]'`")
    import dask.array as da

    # Repeating one chunk 40 times keeps the solution. Each repeat is a copy, so the data exceed the CPU caches.
    chunk, chunk_rhs, x_true, error_floor = make_linear_problem(100_000, 50)
    A = da.concatenate([da.from_array(chunk.copy(), chunk.shape, name=False) for _ in range(40)]).persist()
    b = da.from_array(np.tile(chunk_rhs, 40), len(chunk_rhs)).persist()
    peers = {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(A, b)[0].compute()}
    yield SpeedCase(
        "4e6×50", lambda: lw.lstsq(A, b).x, peers, partial(compute_relative_error, x_true=x_true), error_floor
    )


def make_rows(data_directory: Path | None) -> list[Row]:
    """The rows, whose files are searched for recursively under `data_directory`."""
    description = "illc1033 and well1850, to 10 digits"
    lsqr_cases = partial(_make_harwell_boeing_cases, data_directory, _make_least_squares_peers)
    superlu_cases = partial(_make_harwell_boeing_cases, data_directory, _make_superlu_peers)
    return [
        Row("sparse/surveys", description, "best of `lsqr`, `lsmr`, dense `gelsy`", lsqr_cases, min_speedup=5),
        Row("sparse/superlu", description, "SuperLU on the refined normal or the augmented equations", superlu_cases),
        Row(
            "sparse/ladybug",
            "23,769 unknowns, to the peer's cost",
            "SciPy's `trf`",
            partial(_make_ladybug_cases, data_directory),
            min_speedup=3,
        ),
        Row("dask", "4e6×50 in 40 chunks, on threads", "`dask.array.linalg.lstsq`", _make_dask_cases, min_speedup=4),
    ]
