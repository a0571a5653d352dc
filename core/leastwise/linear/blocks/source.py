"""The reader that splits A, b and the weights into blocks of rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import numpy as np

from leastwise.base.arrays import as_doubles
from leastwise.base.storage import is_complex
from leastwise.base.threads import get_thread_count, map_in_threads
from leastwise.linalg.block import Block
from leastwise.linalg.tiling import slice_rows
from leastwise.problem.descriptors import Backend

T = TypeVar("T")
Combine: TypeAlias = Callable[[Sequence[T]], T]

FAN_IN = 8  # Results combined at a time. More take more memory; fewer make the tree deeper.


class Blocks:
    """A, b and the weights as the caller gave them, read in blocks. This class reads whatever NumPy can slice.

    Attributes:
        name: What a result records as its backend; by default, the backend that reduced the blocks.
        storage: The capability that a backend declares if it takes these arrays.
        entries_per_block: The approximate size of a block.
        residual_entry_limit: The largest m·n·k for which the residual is computed by default.
        has_fast_products: Whether products with A are so much faster than QR that the normal equations are tried first.
    """

    name: str | None = None
    storage = "mapped"
    entries_per_block = 2**19
    residual_entry_limit: float = 2**27
    has_fast_products = False
    fan_in = FAN_IN
    xp: Any = np
    block_type = Block

    def __init__(self, A: Any, b: Any, weights: Any = None) -> None:
        self.A = A
        self.b = self.convert_input("b", b)
        self.weights: Any = None if weights is None else self.convert_input("weights", weights)
        self.is_complex = is_complex(A) or is_complex(self.b)

    def convert_input(self, name: str, array: Any) -> Any:
        """Convert b or the weights to an array that can be read together with A."""
        is_mapped = isinstance(array, np.memmap) and array.dtype.kind in "biufc"
        return array if is_mapped else as_doubles(name, array, allow_complex=True)

    def convert_output(self, array: Any) -> Any:
        """Convert a field of the result to the kind of array that the caller expects."""
        return array

    def load_array(self, array: Any) -> Any:
        """Load one of these arrays, or a slice of it, into NumPy."""
        return array

    def find_weight_range(self) -> tuple[float, float]:
        """Return the min and max weight; NaN if any weight is."""
        return float(self.xp.min(self.weights)), float(self.xp.max(self.weights))

    def map_reduce(self, function: Callable[[Block], T], combine: Combine[T]) -> T:
        """Call `function` on each block where it resides, and combine the results in an order fixed by the shapes."""
        slices = self.list_row_slices()
        # Each batch has FAN_IN blocks for each thread, so that few results wait to be combined.
        batches = (slices[batch] for batch in slice_rows(len(slices), FAN_IN * get_thread_count()))
        results = (map_in_threads(lambda rows: function(self.read_block(rows)), batch) for batch in batches)
        return _combine_in_tree(chain.from_iterable(results), combine)

    def map_reduce_serially(self, function: Callable[[Block], T], combine: Combine[T]) -> T:
        """`map_reduce` in the calling thread."""
        return _combine_in_tree((function(self.read_block(rows)) for rows in self.list_row_slices()), combine)

    def list_row_slices(self) -> list[slice]:
        """Return the rows of each block: at least FAN_IN·n, so that its factor is much smaller than it."""
        m, n = self.A.shape
        width = n + (self.b.shape[1] if self.b.ndim == 2 else 1)
        return list(slice_rows(m, max(self.entries_per_block // width, FAN_IN * n)))

    def read_block(self, rows: slice) -> Block:
        """Return these rows in double precision."""
        A, b = self.to_double("A", self.A[rows, ...]), self.to_double("b", self.b[rows, ...])
        weights = None if self.weights is None else self.to_double("weights", self.weights[rows])
        return self.block_type(A, b[:, None] if b.ndim == 1 else b, weights, self.xp)

    def to_double(self, name: str, array: Any) -> Any:
        """Convert a slice of one of these arrays to the float64 or complex128 array that a block holds."""
        return as_doubles(name, self.load_array(array), allow_complex=True)


def _combine_in_tree(results: Iterable[T], combine: Combine[T]) -> T:
    """Combine in order, FAN_IN at a time, so that memory and rounding error grow with the logarithm of the count."""
    levels: list[list[T]] = [[]]
    for result in results:
        levels[0].append(result)
        for depth, pending in enumerate(levels):
            if len(pending) < FAN_IN:
                break
            if depth + 1 == len(levels):
                levels.append([])
            levels[depth + 1].append(combine(pending))
            levels[depth] = []
    return combine([result for pending in reversed(levels) for result in pending])


@dataclass(frozen=True, eq=False)
class BlockBackend(Backend):
    """A backend for arrays that are not in the host's memory.

    Attributes:
        split: `split(A, b, weights)` returns them as `Blocks`, through which any further pass over A is made.
    """

    split: Callable[[Any, Any, Any], Blocks] = field(kw_only=True)
