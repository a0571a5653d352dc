"""The choice of a block reader, by where A resides and by whether a solve in memory would have to copy it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.kit import Blocks, find_descriptor
from leastwise.linalg import get_location, get_thread_count

_MAX_COPIED_ENTRIES = 2**20  # A copy of 8 MB is harmless, and faster than several passes in blocks.
_MIN_ASPECT_RATIO = 64  # With fewer rows per column, the blocks and their factors are not much smaller than A.
_MIN_GRAM_COLUMNS = 160  # Empirical: from here AᵀA saves more over QR than the passes of its refinement cost.
_BLOCKS_PER_THREAD = 16  # So that the blocks of all threads, with their weighted copies, are a small part of A.
_BACKENDS = {"chunked": "dask", "array-api": "array-api"}


class InMemoryBlocks(Blocks):
    """A large, tall, real array that would otherwise be copied whole for its weights, ridge or dtype."""

    residual_entry_limit = math.inf

    def __init__(self, A: Any, b: Any, weights: Any) -> None:
        super().__init__(A, b, weights)
        block_count = _BLOCKS_PER_THREAD * max(2, get_thread_count())
        self.entries_per_block = min(Blocks.entries_per_block, A.nbytes // (8 * block_count))
        self.has_fast_products = A.shape[1] >= _MIN_GRAM_COLUMNS


def select_block_reader(A: Any, bounds: Any, weights: Any, ridge: Any, method: Any) -> Callable[..., Blocks] | None:
    """Return the function that opens A as blocks, or None if A is to be solved in memory."""
    if type(A) is not np.ndarray:
        if (location := get_location(A)) in _BACKENDS:
            return find_descriptor(_BACKENDS[location], "backends").split
        return Blocks if location == "mapped" else None
    if A.size <= _MAX_COPIED_ENTRIES or A.ndim != 2 or A.dtype.kind not in "biuf" or bounds is not None:
        return None
    needs_copy = weights is not None or np.any(ridge) or A.dtype != np.float64
    is_tall = len(A) >= _MIN_ASPECT_RATIO * A.shape[1]
    return InMemoryBlocks if needs_copy and is_tall and method in ("auto", "householder") else None
