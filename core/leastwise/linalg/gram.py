"""The Gram matrix JᵀJ of a matrix with few columns, accumulated in blocks of rows."""

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import kernel
from leastwise.linalg.vectors import dot, unsigned_range

_BLOCK_ROWS = 256  # A contiguous copy of this many rows of a dozen columns fits the first-level cache.


@kernel
def accumulate_gram(stored: Array, by_columns: bool, r: Array, R: Array, c: Array) -> None:
    """Write the upper triangle of JᵀJ into R and Jᵀr into c, for few columns. `stored` is J, or Jᵀ if `by_columns`."""
    m, n = len(r), len(c)
    block = np.empty((n, min(m, _BLOCK_ROWS)))
    for j in range(n):
        c[j] = 0.0
        for k in range(n):
            R[j, k] = 0.0
    for start in range(0, m, _BLOCK_ROWS):
        row_count, offset = min(_BLOCK_ROWS, m - start), np.uint64(start)
        for j in range(n):
            if by_columns:
                for i in unsigned_range(0, row_count):
                    block[j, i] = stored[j, offset + i]
            else:
                for i in unsigned_range(0, row_count):
                    block[j, i] = stored[offset + i, j]
        for j in range(n):
            c[j] += dot(block[j, :row_count], r[start : start + row_count])
            for k in range(j, n):
                R[j, k] += dot(block[j, :row_count], block[k, :row_count])
