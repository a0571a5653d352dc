"""Running work on several cores.

Kernels release the GIL, so Python threads suffice. Unlike numba's thread pool, they are safe after a fork and when
several of the caller's threads solve at once.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


@cache
def _find_blas_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def get_thread_count() -> int:
    """Return BLAS's current thread limit, so that threadpoolctl's limits and OMP_NUM_THREADS apply here too."""
    return min((pool.num_threads for pool in _find_blas_pools().lib_controllers), default=os.cpu_count() or 1)


def map_in_threads(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Compute `[function(item) for item in items]` in threads. Ctrl-C cancels the items not yet started."""
    worker_count = min(len(items), get_thread_count()) if len(items) > 1 else 1
    if worker_count == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(worker_count)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
