"""The result of a bounded solve, and the option that all bounded solvers have."""

from typing import Any

import numpy as np

from leastwise import InputError
from leastwise.kit import LazyField, Result, Status
from leastwise.linalg import Array, compute_rank_tolerance

QR_ROUTE = "lawson-hanson"
CONVERGED, BUDGET_EXHAUSTED, STALLED = map(int, (Status.CONVERGED, Status.BUDGET_EXHAUSTED, Status.STALLED))
OUT_OF_RANGE = -100  # A kernel adds this to its status if the data need scaling or are not finite.
_MIN_EIGENVALUE_RATIO = 1e-13  # A smaller eigenvalue of AᵀA has under three digits, so the rank is unknown.
_MAX_ITERATIONS = 2**62  # Leaves room to count in a kernel's 64-bit integers.
_STATUSES = {int(status): status for status in Status}
_MESSAGES = {
    Status.BUDGET_EXHAUSTED: "The limit on iterations was reached, and x is the best point so far. Raise max_iter.",
    Status.STALLED: "The KKT violation exceeds its tolerance: columns of A are almost dependent. Pass a small ridge.",
    Status.NOT_FINITE: "The solution x is too large or too small for double precision. Change the units of A or b.",
}


def _compute_singular_values(result: "BoundedResult") -> Array | None:
    """Those of A with unit columns that exceed the rank tolerance; None if the solve did not determine them."""
    if (QA := result._tableau) is not None and np.isfinite(QA).all():
        n = len(result.x)
        norms = np.hypot.reduce(QA[:, :n], axis=0, initial=0.0)
        s = np.linalg.svd(QA[:, :n] / np.where(norms > 0, norms, 1.0), compute_uv=False)
        return s[s > compute_rank_tolerance(len(result.residual), n)]
    if (G := result._gram) is not None:
        norms = np.sqrt(G.diagonal())
        nonzero = norms > 0
        eigenvalues = np.linalg.eigvalsh(G[nonzero][:, nonzero] / np.outer(norms[nonzero], norms[nonzero]))
        if eigenvalues.min(initial=np.inf) > _MIN_EIGENVALUE_RATIO * eigenvalues.max(initial=0.0):
            return np.sqrt(eigenvalues[::-1])
    return None


class BoundedResult(Result):
    """A `Result` that also says which bounds are active. Derived fields are computed when first read."""

    message = LazyField(lambda result: _MESSAGES.get(result.status, result.status.advice))
    _sigma = LazyField(_compute_singular_values)
    rank = LazyField(lambda result: None if (s := result._sigma) is None else len(s))
    cond = LazyField(lambda result: None if (s := result._sigma) is None else float(s[0] / s[-1]) if len(s) else np.inf)
    dual: Array
    """Aᵀ(b − Ax): zero for a free variable, at most zero at a lower bound, at least zero at an upper one."""
    positive_set = LazyField(lambda result: result.x > 0)
    """Where x > 0, as a mask."""
    residual_norm_squared = LazyField(lambda result: 2 * result.cost)
    """‖Ax − b‖², which is twice the cost."""
    _tableau = LazyField(lambda result: None)
    """An array whose first n columns are QᵀA, in any order and scale, for some orthogonal Q; or None."""
    _gram = LazyField(lambda result: None)
    """AᵀA, or None."""


def get_status(code: int) -> Status:
    """`Status(code)`, in a tenth of the time."""
    return _STATUSES[code]


def parse_max_iter(max_iter: Any, n: int) -> int:
    """Validate `max_iter`, or return the default. Lawson and Hanson's 3n is too few for overlapping columns."""
    if max_iter is None:
        return 1000 + 100 * n
    if not isinstance(max_iter, int | np.integer) or isinstance(max_iter, bool) or max_iter < 0:
        raise InputError(f"max_iter must be a non-negative integer, not {max_iter!r}")
    return min(int(max_iter), _MAX_ITERATIONS)
