"""The loop of both Gram-Schmidt methods, which differ only in how they project one column."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise.kit import Reduction
from leastwise.linalg import Array, compute_rank_tolerance, norm


def orthogonalize(A: Array, b: Array, project: Callable[[Array, Array], Array], max_rank: int) -> Reduction:
    """Orthogonalise the columns of [A b] in turn, making at most `max_rank` vectors q.

    `project(Q, v)` removes from v its components along the rows of Q, and returns their coefficients. A column of which
    only rounding errors remain adds no q, which leaves R in echelon form.
    """
    m, n = A.shape
    columns = np.empty((n + b.size // m, m), A.dtype)
    columns[:n], columns[n:] = A.T, b.T
    R, rho = np.zeros((max_rank, len(columns)), A.dtype, order="F"), np.zeros(len(columns))
    tolerance, k = compute_rank_tolerance(m, n), 0
    with np.errstate(all="ignore"):
        for j, v in enumerate(columns):
            R[:k, j] = project(columns[:k], v)
            rho[j] = norm(v.view(np.float64))
            if j < n and k < max_rank and rho[j] > tolerance * norm(R[:, j].view(np.float64)):
                R[k, j] = rho[j]
                np.divide(v.view(np.float64), rho[j], out=columns[k].view(np.float64))
                k += 1
    R = R[: max(k, min(m, n))]
    c, residual_norm = (R[:, n], float(rho[n])) if b.ndim == 1 else (R[:, n:], rho[n:])
    return Reduction(R[:, :n].copy(), c.copy(), residual_norm, q=partial(_complete_basis, columns[:k].T, len(R)))


def _complete_basis(Q: Array, column_count: int) -> Array:
    """Q, with orthonormal columns added to match the rows of zeros in R."""
    k = Q.shape[1]
    return Q if k == column_count else np.hstack([Q, np.linalg.qr(np.pad(Q, [(0, 0), (0, column_count - k)])).Q[:, k:]])
