"""NumPy's and SciPy's solvers for linear problems, with and without bounds."""

from typing import Any

import numpy as np

from leastwise.kit import LinearProblem, Result, Solver, Status
from leastwise.linalg import Array
from leastwise_plugins.peers.conversion import convert_bounds, convert_status


def solve_by_gelsd(problem: LinearProblem) -> Result:
    """The SVD, with singular values below ε·max(m, n) times the largest set to zero."""
    x, _, rank, _ = np.linalg.lstsq(problem.A, problem.b)
    return _make_result(problem, x, rank=int(rank))


def solve_by_gelsy(problem: LinearProblem) -> Result:
    """QR with column pivoting, then a complete orthogonal factorisation."""
    from scipy.linalg import lstsq

    x, _, rank, _ = lstsq(problem.A, problem.b, lapack_driver="gelsy")
    return _make_result(problem, x, rank=int(rank))


def solve_by_nnls(problem: LinearProblem) -> Result:
    """Lawson and Hanson's active-set method."""
    from scipy.optimize import nnls

    try:
        x, _ = nnls(problem.A, problem.b)
    except RuntimeError as error:  # Raised after 3n iterations, without the last iterate.
        return _make_result(problem, np.zeros(problem.A.shape[1]), Status.BUDGET_EXHAUSTED, message=str(error))
    return _make_result(problem, x)


def solve_by_lsq_linear(problem: LinearProblem) -> Result:
    """A reflective trust region, which is the default of `lsq_linear`."""
    from scipy.optimize import lsq_linear

    result = lsq_linear(problem.A, problem.b, convert_bounds(problem.bounds))
    return _make_result(problem, result.x, convert_status(result.status), message=result.message, nit=result.nit)


def _make_result(problem: LinearProblem, x: Array, status: Status = Status.CONVERGED, **fields: Any) -> Result:
    """The result at x. A routine that has no status reports success by returning."""
    residual = problem.A @ x - problem.b
    with np.errstate(over="ignore"):
        return Result(x, 0.5 * np.vecdot(residual.T, residual.T).real, residual, status, **fields)


_LAPACK_FIELDS: dict[str, Any] = {
    "kinds": {"linear"},
    "takes": {"rank-deficient", "wide", "complex", "multiple"},
    "known_failures": {"extreme-scales": "It finds the rank without column scaling, so drops columns of small norm."},
}
NUMPY_LSTSQ = Solver(
    "numpy-lstsq",
    solve_by_gelsd,
    summary="numpy.linalg.lstsq, at its defaults.",
    source="NumPy; LAPACK's gelsd",
    **_LAPACK_FIELDS,
)
SCIPY_GELSY = Solver(
    "scipy-gelsy",
    solve_by_gelsy,
    summary="scipy.linalg.lstsq with gelsy, at its defaults.",
    source="SciPy; LAPACK's gelsy",
    **_LAPACK_FIELDS,
)
SCIPY_NNLS = Solver(
    "scipy-nnls",
    solve_by_nnls,
    kinds={"nonnegative"},
    takes={"rank-deficient", "wide"},
    summary="scipy.optimize.nnls, at its defaults.",
    source="SciPy; Lawson and Hanson (1974)",
    known_failures={"extreme-scales": "Where the squares of the entries overflow or underflow, it returns a wrong x."},
)
SCIPY_LSQ_LINEAR = Solver(
    "scipy-lsq-linear",
    solve_by_lsq_linear,
    kinds={"nonnegative", "bounded"},
    takes={"rank-deficient", "wide"},
    accuracy="iterative",
    summary="scipy.optimize.lsq_linear, at its defaults.",
    source="SciPy; Branch, Coleman and Li (1999)",
    known_failures={
        "no-false-success": "Its tolerance on the gradient is absolute, so data of small magnitude pass at once.",
        "extreme-scales": "Its tolerances are absolute.",
    },
)
