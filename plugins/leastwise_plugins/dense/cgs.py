"""Classical Gram-Schmidt.

Every coefficient of a column is computed from the original column: r = Qᵀa, then q ∝ a − Qr. That is two fast
matrix-vector products, but the errors already in Q are never projected out, and ‖I − QᵀQ‖ grows as κ²ε.
"""

from leastwise.kit import Backend, Reduction
from leastwise.linalg import Array
from leastwise_plugins.dense.gram_schmidt import orthogonalize


def project_classical(Q: Array, v: Array) -> Array:
    coefficients = (Q @ v.conj()).conj()
    v -= coefficients @ Q
    return coefficients


def reduce_by_cgs(A: Array, b: Array) -> Reduction:
    return orthogonalize(A, b, project_classical, min(A.shape))


BACKEND = Backend(
    "cgs",
    reduce_by_cgs,
    takes={"rank-deficient", "wide", "multiple", "complex"},
    accuracy="squares-condition",
    summary="Classical Gram-Schmidt. Q loses orthogonality as κ²ε.",
    source="Schmidt (1907); Giraud, Langou, Rozložník and van den Eshof (2005)",
)
