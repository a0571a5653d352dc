"""Products on SciPy's BLAS, which `dpotrf` also uses.

NumPy's has its own threads, and the two compete: with NumPy's AᵀA, a 1000 × 300 solve on two busy cores is 2× slower.
"""

from leastwise.kit import lean
from leastwise.linalg import Array


def multiply_vector(A: Array, x: Array) -> Array:
    """Ax, for a contiguous A in either order."""
    from scipy.linalg.blas import dgemv

    return dgemv(1.0, A, x) if A.flags.f_contiguous else dgemv(1.0, A.T, x, trans=1)


def form_gram(A: Array) -> Array:
    """AᵀA in row order, for a contiguous A in either order."""
    from scipy.linalg.blas import dsyrk

    G = dsyrk(1.0, A if A.flags.f_contiguous else A.T, trans=A.flags.f_contiguous, lower=1).T
    _symmetrize(G)
    return G


@lean
def _symmetrize(G: Array) -> None:
    for i in range(len(G)):
        for j in range(i):
            G[i, j] = G[j, i]
