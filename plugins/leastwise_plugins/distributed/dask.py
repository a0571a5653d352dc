"""Tall-skinny QR of a Dask array.

Each chunk of rows is reduced to a triangle by the worker that holds it, and the triangles are merged in a tree whose
shape depends on the chunks alone. Every task is a pure function of its inputs, so a scheduler may run it anywhere, or
run it again after a worker has died, and the result is bitwise the same.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from leastwise.kit import BlockBackend, Blocks, Equations, Reduction
from leastwise.linalg import Block, as_sized, get_location

T = TypeVar("T")

_MAX_CHUNK_ENTRIES = 2**24  # 128 MB, Dask's default chunk size.


class DaskBlocks(Blocks):
    """A Dask array, recomputed in each pass by the current scheduler."""

    name, storage = "dask", "chunked"
    residual_entry_limit = 2**20  # The residual costs another pass, and crosses the network.

    def __init__(self, A: Any, b: Any, weights: Any = None) -> None:
        import dask.array as da

        super().__init__(da.asarray(as_sized("A", A)), b, weights)

    def convert_input(self, name: str, array: Any) -> Any:
        return as_sized(name, array) if get_location(array) == "chunked" else super().convert_input(name, array)

    def load_array(self, array: Any) -> Any:
        return array if isinstance(array, np.ndarray) else array.compute()

    def find_weight_range(self) -> tuple[float, float]:
        import dask

        min_weight, max_weight = dask.compute(self.weights.min(), self.weights.max())
        return float(min_weight), float(max_weight)

    def map_reduce(self, function: Callable[[Block], T], combine: Callable[[Sequence[T]], T]) -> T:
        import dask.array as da

        A = self.A if self.A.numblocks[1] == 1 else _merge_column_chunks(self.A)
        others = [_match_row_chunks(array, A.chunks[0]) for array in (self.b, self.weights) if array is not None]
        arguments = [part for array in (A, *others) for part in (array, "ij"[: array.ndim])]
        meta, merge = np.empty((0, 0), object), partial(_merge_results, combine)
        # With no index contracted, Dask can fuse the creation of a chunk and its reduction into one task.
        parts = da.blockwise(partial(_reduce_chunk, function, combine), "ij", *arguments, align_arrays=False, meta=meta)
        tree = da.reduction(
            parts, _pass_through, merge, 0, dtype=object, split_every=self.fan_in, concatenate=False, meta=meta
        )
        return tree.to_delayed().item().compute()[0]  # Computed as an array, the result would be converted to numbers.


def _merge_column_chunks(A: Any) -> Any:
    """Give each chunk all columns, and split its rows so that it stays within _MAX_CHUNK_ENTRIES."""
    max_rows = max(_MAX_CHUNK_ENTRIES // A.shape[1], A.shape[1])
    rows = tuple(min(max_rows, size - start) for size in A.chunks[0] for start in range(0, size, max_rows))
    return A.rechunk({0: rows, 1: -1})


def _match_row_chunks(array: Any, rows: tuple[int, ...]) -> Any:
    import dask.array as da

    chunks = (rows, *array.shape[1:])
    # name=False avoids hashing the contents, which would cost a pass over them.
    return da.from_array(array, chunks, name=False) if isinstance(array, np.ndarray) else array.rechunk(chunks)


def _reduce_chunk(function: Any, combine: Any, A: Any, b: Any, weights: Any = None) -> tuple[Any, ...]:
    """Return the result of one chunk in a tuple, which is empty if the chunk is."""
    return (Blocks(A, b, weights).map_reduce_serially(function, combine),) if A.shape[0] else ()


def _pass_through(part: Any, **_: Any) -> Any:
    return part


def _merge_results(combine: Any, parts: Any, **_: Any) -> tuple[Any, ...]:
    results = [result for part in (parts if isinstance(parts, list) else [parts]) for result in part]
    return (combine(results),) if results else ()


def reduce(A: Any, b: Any) -> Reduction:
    return Equations(DaskBlocks(A, b)).compute_reduction()


BACKEND = BlockBackend(
    "dask",
    reduce,
    split=DaskBlocks,
    takes={"rank-deficient", "wide", "multiple", "chunked"},
    summary="Householder QR of each chunk of a Dask array on its worker, and then of their triangles.",
    source="Demmel, Grigori, Hoemmen and Langou, SIAM Journal on Scientific Computing 34 (2012)",
    requires={"dask": 'pip install "dask[array,distributed]"'},
)
