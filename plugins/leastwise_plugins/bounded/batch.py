"""Many right-hand sides, or a stack of matrices: compiled solves, in chunks, on all cores."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from leastwise.kit import LinearProblem, Result
from leastwise.linalg import Array, map_in_threads, slice_rows
from leastwise_plugins.bounded.lockstep import LANE_COUNT, can_use_lockstep, pivot_in_lockstep
from leastwise_plugins.bounded.result import CONVERGED, OUT_OF_RANGE, QR_ROUTE, BoundedResult, get_status
from leastwise_plugins.dense.householder import reduce_by_householder

_MAX_CHUNK_SIZE = 512  # The data of this many small problems stay in cache.
_MAX_CHUNK_OPERATIONS = 4_000_000  # A few milliseconds, since Ctrl-C has to wait for the chunks that are running.


def solve_batch(
    problem: LinearProblem,
    max_iter: int,
    solve_members: Callable[..., None],
    solve_single: Callable[[LinearProblem, int], Result],
    pivoting: bool = False,
) -> Result:
    """Solve by the kernel `solve_members`, and then by `solve_single` each member that is out of range.

    With `pivoting`, the members may start with every variable free, and exchange many at a time.
    """
    assert problem.bounds is not None
    A, b, (lower, upper) = problem.A, problem.b, problem.bounds
    (m, n), stacked = A.shape[-2:], A.ndim == 3
    k = len(b) if stacked else b.shape[1]
    x, dual, residual, outcome = outputs = _allocate_outputs(k, m, n, "C" if stacked else "F")

    def solve_matrices(chunk: slice) -> None:
        views = tuple(array[chunk] for array in outputs)
        solve_members(_as_c_array(A[chunk]), _as_c_array(b[chunk]), lower, upper, pivoting, max_iter, views)

    @np.errstate(all="ignore")  # A member that overflows is marked OUT_OF_RANGE.
    def solve_columns(chunk: slice) -> None:
        C, (x, dual, residual, outcome) = project_rhs(chunk), (array[chunk] for array in outputs)
        unsolved: slice | Array = slice(None)
        if lockstep:
            x.T[:], dual.T[:], nits = pivot_in_lockstep(R, _as_c_array(C), lower, upper, max_iter)
            outcome[:, 0], outcome[:, 1], unsolved = CONVERGED, nits, np.flatnonzero(nits < 0)
        if len(rhs := _as_c_array(C.T[unsolved])):
            buffers = _allocate_outputs(len(rhs), len(R), n)
            solve_members(R[None], rhs, lower, upper, pivoting, max_iter, buffers)
            x[unsolved], dual[unsolved], _, outcome[unsolved] = buffers
        r = A @ x.T
        r -= b[:, chunk]
        residual.T[:], outcome[:, 2] = r, 0.5 * np.einsum("ij,ij->j", r, r)

    if stacked:
        _solve_in_chunks(solve_matrices, k, m * n * min(m, n))
    else:
        R, project_rhs = _reduce_to_triangle(A, b)
        lockstep = pivoting and k >= LANE_COUNT and can_use_lockstep(R)
        _solve_in_chunks(solve_columns, k, n * max(m, len(R) ** 2 // 4))
    for i in np.flatnonzero(outcome[:, 0] < OUT_OF_RANGE // 2):
        problem.require_finite()
        single = solve_single(problem.with_data(A[i], b[i]) if stacked else problem.with_data(A, b[:, i]), max_iter)
        x[i], dual[i], residual[i], outcome[i] = (
            single.x,
            single.dual,
            single.residual,
            (single.status, single.nit, single.cost),
        )

    statuses, nit, cost = outcome[:, 0].astype(np.int8), int(outcome[:, 1].max(initial=0)), outcome[:, 2].copy()
    status = get_status(statuses.min(initial=CONVERGED))
    if stacked:
        return BoundedResult(x, cost, residual, status, route=QR_ROUTE, nit=nit, dual=dual, statuses=statuses)
    route = f"block-pivoting, then {QR_ROUTE}" if lockstep else QR_ROUTE
    return BoundedResult(
        x.T, cost, residual.T, status, route=route, nit=nit, dual=dual.T, statuses=statuses, _tableau=R
    )


def _allocate_outputs(k: int, m: int, n: int, order: Literal["C", "F"] = "C") -> tuple[Array, ...]:
    """x, the dual, the residual and the outcome (status, nit, cost), with a row for each of k problems."""
    return tuple(np.zeros((k, width), order=order) for width in (n, n, m, 3))


def _reduce_to_triangle(A: Array, B: Array) -> tuple[Array, Callable[[slice], Array]]:
    """R, and a function that gives any columns of QᵀB."""
    m, n = A.shape
    if m <= n:
        return np.array(A, order="C"), lambda chunk: B[:, chunk]
    if B.shape[1] <= n:
        R, C = reduce_by_householder(A, B)[:2]
        return _as_c_array(R), lambda chunk: C[:, chunk]
    Q, R = np.linalg.qr(A)
    return _as_c_array(R), lambda chunk: Q.T @ B[:, chunk]


def _solve_in_chunks(solve: Callable[[slice], None], k: int, operation_count: int) -> None:
    """Call `solve` on slices that cover k problems of `operation_count` operations each."""
    map_in_threads(solve, list(slice_rows(k, max(1, min(_MAX_CHUNK_SIZE, _MAX_CHUNK_OPERATIONS // operation_count)))))


def _as_c_array(array: Array) -> Array:
    """The array in the one layout that the kernels are compiled for."""
    return array if array.flags.carray else np.array(array, order="C")
