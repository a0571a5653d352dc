"""The singular value decomposition: the most reliable test of rank, and so the minimum-norm reference.

With D the column norms, AD⁻¹ = UΣVᵀ. Singular values at the level of rounding are dropped, which leaves the equations
ΣVᵀDx = Uᵀb, returned in triangular form. As in Chan's method, a tall matrix is first reduced by QR.
"""

import numpy as np

from leastwise.kit import Backend, Reduction
from leastwise.linalg import Array, compute_rank_tolerance, compute_row_norms
from leastwise_plugins.dense.householder import reduce_by_householder


def reduce_by_svd(A: Array, b: Array) -> Reduction:
    reduction = reduce_by_householder(A, b)
    norms = compute_row_norms(reduction.R.T)
    if not np.isfinite(norms).all():
        return reduction
    norms[norms == 0] = 1.0
    U, s, Vt = np.linalg.svd(reduction.R / norms, full_matrices=False)
    rank = int(np.count_nonzero(s > compute_rank_tolerance(*A.shape)))
    c = U.T @ reduction.c
    rho = np.hypot(reduction.rho, np.hypot.reduce(c[rank:], axis=0, initial=0.0))
    s[rank:] = c[rank:] = 0.0
    # The product would leave rounding errors in a column of zeros.
    Q, S = np.linalg.qr(s[:, None] * Vt * reduction.R.any(axis=0))
    return Reduction(S * norms, Q.T @ c, rho, rank=rank)


BACKEND = Backend(
    "svd",
    reduce_by_svd,
    takes={"rank-deficient", "wide", "multiple"},
    summary="Singular value decomposition, with the columns scaled.",
    source="Golub and Reinsch (1970); Chan (1982)",
)
