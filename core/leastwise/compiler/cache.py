"""The disk cache of compiled kernels, for the CPU and the GPU. A damaged or unwritable cache only costs compiling."""

from contextlib import suppress
from types import FunctionType
from typing import Any

from numba.core.caching import IndexDataCacheFile


class _GuardedFile(IndexDataCacheFile):  # type: ignore[misc]
    """numba numbers its data files in order, so two processes that save at once can leave the code for one key under
    the entry of another. Each file therefore holds its own key."""

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # There is no entry, or its file is truncated.
            stored_key, data = super().load(key)
            return data if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        with suppress(Exception):  # The disk is full or read-only.
            super().save(key, (key, data))

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}  # The next save replaces the damaged index.


def open_cache(cache_type: Any, function: FunctionType, *arguments: Any) -> Any:
    """A numba cache of that type on guarded files. None for a closure, whose cells are not in the fingerprint that
    names the function, or if no directory is writable."""
    with suppress(RuntimeError):
        if not function.__closure__:
            cache = cache_type(function, *arguments)
            stamp = cache._impl.locator.get_source_stamp()
            cache._cache_file = _GuardedFile(cache.cache_path, cache._impl.filename_base, stamp)
            return cache
