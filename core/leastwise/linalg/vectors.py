"""Dot products and norms, as kernels that neither overflow nor underflow."""

import math

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import kernel, lean

MIN_SAFE_SQUARE, MAX_SAFE_SQUARE = 1e-280, 1e300  # A sum of squares in this range is free of underflow and overflow.
RESCALE_FACTOR = 2.0**600  # A power of two, and so exact, that brings any other sum of squares into range.


@lean
def unsigned_range(start: int, stop: int) -> range:
    """range(start, stop), unsigned. An index that might be negative keeps a loop from using vector instructions."""
    return range(np.uint64(start), np.uint64(stop))


@kernel(reorder=True)
def dot(u: Array, v: Array) -> float:
    """uᵀv."""
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@kernel
def norm(v: Array) -> float:
    """‖v‖ at any scale; NaN if an entry is not finite."""
    squares = dot(v, v)
    if MIN_SAFE_SQUARE < squares < MAX_SAFE_SQUARE:
        return math.sqrt(squares)
    scale = RESCALE_FACTOR if squares < 1.0 else 1 / RESCALE_FACTOR
    squares = 0.0
    for i in range(len(v)):
        squares += (scale * v[i]) * (scale * v[i]) + 0.0 * v[i]
    return math.sqrt(squares) / scale


@lean
def has_wide_range(sizes: Array, ratio: float) -> bool:
    """Whether the largest of `sizes` exceeds `ratio` times the smallest nonzero one, or one is not finite."""
    smallest, largest = math.inf, 0.0
    for size in sizes:
        if not size < math.inf:
            return True
        smallest, largest = min(smallest, size if size else math.inf), max(largest, size)
    return largest > ratio * smallest
