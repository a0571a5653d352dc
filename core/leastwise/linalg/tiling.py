"""Partitioning a matrix into blocks of rows that fit the cache."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.base.arrays import Array

CACHED_ENTRIES = 2**16  # 512 KB of doubles, which fit the second-level cache.


def slice_rows(m: int, block_rows: int) -> Iterator[slice]:
    """Consecutive slices of at most `block_rows` indices that cover range(m)."""
    return (slice(start, min(start + block_rows, m)) for start in range(0, m, block_rows))


def allocate_aligned(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no vector load crosses a line boundary."""
    buffer = np.zeros(math.prod(shape) + 8)
    return np.ndarray(shape, buffer=buffer, offset=-buffer.ctypes.data % 64)
