"""A sparse direct solve: LDLᵀ of AᵀA + Λ in an approximate minimum degree order, by QDLDL.

The order and the pattern of L are computed once, and serve every Λ and every matrix of the same pattern. Dense rows C
would make AᵀA dense, so they border it instead:

    [ BᵀB + Λ   Cᵀ ] [p]   [g]
    [ C        −I  ] [q] = [0],    where B holds the other rows.

Forming AᵀA loses singular values below about 1e-7. Where they matter, SuperLU factorises Björck's augmented system
[αI A; Aᵀ −Λ/α] with pivoting, which is slower but does not square the condition number.
"""

from typing import Any

import numpy as np

from leastwise.kit import Backend, DampedSolver, kernel
from leastwise.linalg import MIN_GRAM_DAMPING, Array, estimate_front_width, find_dense_rows

Compressed = tuple[Array, Array, Array]  # indptr, indices and data.

_ALPHA = 1e-10  # Best near the smallest singular value, which is 1e-14 to 1e-7 wherever the augmented system helps.
_MAX_PIVOTED_FRONT = 1500  # With a wider front, the fill-in from pivoting could exhaust time and memory.
_MIN_LDL_DAMPING = MIN_GRAM_DAMPING / 10  # Less would be lost in the rounding error of AᵀA.
_BORDER_REFINEMENTS = 2  # B alone may be singular, and the border is then eliminated on a tiny pivot.


class SparseDirect(DampedSolver):
    """Keeps the ordering and the symbolic factorisation while the sparsity pattern is unchanged."""

    A: Any = None
    gram: Any
    ldl: Any
    lu: Any

    def load(self, A: Any) -> None:
        from scipy import sparse

        last, self.A = self.A, A
        if last is None or not (np.array_equal(last.indptr, A.indptr) and np.array_equal(last.indices, A.indices)):
            self.dense_rows = find_dense_rows(A)
            self.gram = self.ldl = None
        B = A[~self.dense_rows] if self.dense_rows.any() else A
        columns = B.tocsc()
        csr, csc = (B.indptr, B.indices, B.data), (columns.indptr, columns.indices, columns.data)
        if self.gram is None:
            indices, starts = _find_gram_pattern(*csr[:2], *csc[:2])
            self.gram = sparse.csc_array((np.empty(len(indices)), indices, starts), shape=(A.shape[1],) * 2)
            self.gram.sort_indices()
        self.K = self.gram
        _fill_gram(csr, csc, (self.K.indptr, self.K.indices, self.K.data))
        if B is not A:
            C = A[self.dense_rows]
            self.K = sparse.block_array([[self.K, C.T], [None, -sparse.eye_array(C.shape[0])]], format="csc")
        self.diagonal_indices = self.K.indptr[1 : A.shape[1] + 1] - 1
        self.diagonal = self.K.data[self.diagonal_indices]

    def factorise(self, damping: Array) -> bool:
        import qdldl

        self.lu = None
        if damping.min() < _MIN_LDL_DAMPING:
            return self._factor_augmented(damping)
        self.K.data[self.diagonal_indices] = self.diagonal + damping
        if self.ldl is not None:
            self.ldl.update(self.K, upper=True)
            return True
        try:
            self.ldl = qdldl.Solver(self.K, upper=True)
        except RuntimeError:  # A pivot is exactly zero.
            return self.factorise(10 * damping)
        return True

    def solve(self, g: Array, b: Array | None = None) -> Array:
        m, n = self.A.shape
        if self.lu is not None:
            return np.asarray(self.lu.solve(np.concatenate([np.zeros(m), g / -_ALPHA]))[m:])
        K = self.K
        if K is self.gram:
            return np.asarray(self.ldl.solve(g))
        rhs = np.concatenate([g, np.zeros(K.shape[0] - n)])
        p = self.ldl.solve(rhs)
        for _ in range(_BORDER_REFINEMENTS):
            p += self.ldl.solve(rhs - (K @ p + K.T @ p - K.diagonal() * p))
        return np.asarray(p[:n])

    def _factor_augmented(self, damping: Array) -> bool:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        A = self.A
        if self.dense_rows.any() or estimate_front_width(A) > _MAX_PIVOTED_FRONT:
            return False
        blocks = [[_ALPHA * sparse.eye_array(A.shape[0]), A], [A.T, sparse.diags_array(damping / -_ALPHA)]]
        try:
            self.lu = splu(sparse.block_array(blocks, format="csc"))
        except RuntimeError:  # Exactly singular.
            return False
        return True


@kernel
def _find_gram_pattern(row_starts: Array, columns: Array, column_starts: Array, rows: Array) -> tuple[Array, Array]:
    """Return the CSC pattern of the upper triangle of AᵀA + I. Stored zeros count, so that it can be reused."""
    n = len(column_starts) - 1
    starts, indices = np.zeros(n + 1, np.int64), np.empty(0, np.int64)
    for is_writing in (False, True):  # The first pass counts the entries.
        indices, seen, count = np.empty(starts[n], np.int64), np.full(n, -1), 0
        for j in range(n):
            for i in rows[column_starts[j] : column_starts[j + 1]]:
                for k in columns[row_starts[i] : row_starts[i + 1]]:
                    if k < j and seen[k] != j:
                        if is_writing:
                            indices[count] = k
                        seen[k], count = j, count + 1
            if is_writing:
                indices[count] = j
            starts[j + 1] = count = count + 1
    return indices, starts


@kernel
def _fill_gram(csr: Compressed, csc: Compressed, gram: Compressed) -> None:
    """Fill that triangle. The sums are compensated, or the error of a long column's would exceed the damping."""
    row_starts, columns, by_row = csr
    column_starts, rows, by_column = csc
    starts, pattern, entries = gram
    sums, errors = np.zeros(len(starts)), np.zeros(len(starts))
    for j in range(len(starts) - 1):
        for a in range(column_starts[j], column_starts[j + 1]):
            for b in range(row_starts[rows[a]], row_starts[rows[a] + 1]):
                k = columns[b]
                if k <= j:
                    term = by_column[a] * by_row[b] - errors[k]
                    total = sums[k] + term
                    sums[k], errors[k] = total, (total - sums[k]) - term
        for index in range(starts[j], starts[j + 1]):
            k = pattern[index]
            entries[index], sums[k], errors[k] = sums[k], 0.0, 0.0


BACKEND = Backend(
    "sparse-direct",
    damped=SparseDirect,
    takes={"sparse", "rank-deficient", "wide", "multiple", "complex"},
    summary="Sparse LDLᵀ of AᵀA, or LU of the augmented system, refined in doubled precision.",
    source="Björck, Numerical Methods for Least Squares Problems (1996), chapter 6",
)
