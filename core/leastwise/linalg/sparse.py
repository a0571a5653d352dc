"""Operations on a `csr_array` or a `LinearOperator` that never make it dense. Scaling keeps the sparsity pattern."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.storage import is_operator
from leastwise.compiler.kernels import kernel

MIN_GRAM_DAMPING = 1e-13  # The smallest damping that exceeds the rounding errors in AᵀA, for unit columns.
_PROBE_COUNT = 16  # The relative error of an estimated norm is about 1/√(2·16).
_DENSE_ROW_FACTOR, _MIN_DENSE_ROW = 10, 300  # COLAMD's rule of 10√n entries; a block of 300² in AᵀA is harmless.
_MAX_DENSE_ROW_FRACTION = 0.25  # Of n. A larger border costs about as much as a dense AᵀA.
_DENSE_COLUMN_FACTOR = 10  # Times the median count. Such a column would dominate the bandwidth on its own.


def make_operator(shape: tuple[int, int], matvec: Callable[[Array], Any], rmatvec: Callable[[Array], Any]) -> Any:
    """Build a real `LinearOperator` from its products with vectors."""
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator(shape, lambda x: matvec(x.ravel()), lambda y: rmatvec(y.ravel()), dtype=np.float64)


def transpose_matrix(A: Any) -> Any:
    return A.T if is_operator(A) else A.T.tocsr()


def replace_entries(A: Any, entries: Array) -> Any:
    """Return the matrix with A's pattern and these entries."""
    return type(A)((entries, A.indices, A.indptr), shape=A.shape)


def divide_columns(A: Any, divisors: Array) -> Any:
    """Return A·diag(divisors)⁻¹. An infinite divisor zeroes its column."""
    if is_operator(A):
        return make_operator(A.shape, lambda x: A.matvec(x / divisors), lambda y: A.rmatvec(y) / divisors)
    return replace_entries(A, A.data / divisors[A.indices])


def compute_column_norms(A: Any) -> Array:
    """Exact for a matrix. For an operator, the root mean square of Aᵀz over a few random z, good to about 20%."""
    if not is_operator(A):
        return compute_grouped_norms(A.data, A.indices, A.shape[1])
    rng, norms = np.random.default_rng(0), np.zeros(A.shape[1])
    for _ in range(_PROBE_COUNT):
        norms = np.hypot(norms, A.rmatvec(rng.standard_normal(A.shape[0])) / math.sqrt(_PROBE_COUNT))
    return norms


@kernel
def compute_grouped_norms(values: Array, groups: Array, count: int) -> Array:
    """Return the norm of each group of values, without overflow or underflow; NaN if a value is not finite."""
    maxima, squares = np.full(count, 1e-300), np.zeros(count)  # Nonzero, as they are divisors.
    for k in range(len(values)):
        maxima[groups[k]] = max(maxima[groups[k]], abs(values[k]))
    for k in range(len(values)):
        squares[groups[k]] += (values[k] / maxima[groups[k]]) ** 2
    return maxima * np.sqrt(squares)


def find_dense_rows(A: Any) -> Array:
    """Return a mask of the few rows, if any, that would make a large AᵀA dense on their own."""
    n = A.shape[1]
    is_dense: Array = np.diff(A.indptr) > max(_DENSE_ROW_FACTOR * math.sqrt(n), _MIN_DENSE_ROW)
    return is_dense & (np.count_nonzero(is_dense) < _MAX_DENSE_ROW_FRACTION * n)


def estimate_front_width(A: Any) -> int:
    """Estimate the order of the largest dense block in a factorisation of AᵀA. The work is about its cube.

    Dense rows and columns are eliminated last, and each counts for one. The rest is measured by its bandwidth in
    the Cuthill-McKee order, which is near the size of a separator in a mesh, and near n in a random pattern.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n = A.shape[1]
    counts = np.bincount(A.indices, minlength=n)
    dense_columns = counts > _DENSE_COLUMN_FACTOR * np.median(counts[counts > 0] if A.nnz else 0)
    dense_rows = find_dense_rows(A)
    rest = replace_entries(A, np.ones(A.nnz, np.int8))[~dense_rows][:, ~dense_columns]
    rest = rest[np.diff(rest.indptr) > 1]
    bandwidth = 0
    if rest.nnz:
        order = reverse_cuthill_mckee(sparse.block_array([[None, rest.T], [rest, None]], format="csr"), True)
        positions, starts = np.argsort(order[order < rest.shape[1]])[rest.indices], rest.indptr[:-1]
        bandwidth = (np.maximum.reduceat(positions, starts) - np.minimum.reduceat(positions, starts)).max()
    return min(int(bandwidth + dense_columns.sum() + dense_rows.sum()) + 1, int(n))
