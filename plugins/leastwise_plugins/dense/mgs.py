"""Modified Gram-Schmidt.

Each coefficient is computed after the earlier projections are subtracted, so ‖I − QᵀQ‖ grows only as κε. Treating b
as one more column, instead of forming Qᵀb, nevertheless makes the solution backward stable.
"""

import numpy as np

from leastwise.kit import Backend, Reduction, kernel
from leastwise.linalg import Array
from leastwise_plugins.dense.gram_schmidt import orthogonalize


@kernel(reorder=True)
def project_modified(Q: Array, v: Array) -> Array:
    coefficients = np.zeros(len(Q), Q.dtype)
    for k in range(len(Q)):
        coefficient = coefficients[k]
        for i in range(len(v)):
            coefficient += Q[k, i].conjugate() * v[i]
        for i in range(len(v)):
            v[i] -= coefficient * Q[k, i]
        coefficients[k] = coefficient
    return coefficients


def reduce_by_mgs(A: Array, b: Array) -> Reduction:
    # In a wide matrix, m nearly orthogonal vectors leave a remainder, so allow up to 3m to span it.
    return orthogonalize(A, b, project_modified, min(A.shape[1], 3 * len(A)))


BACKEND = Backend(
    "mgs",
    reduce_by_mgs,
    takes={"rank-deficient", "wide", "multiple", "complex"},
    summary="Modified Gram-Schmidt on [A b]. Q loses orthogonality as κε.",
    source="Björck (1967); Björck and Paige (1992)",
)
