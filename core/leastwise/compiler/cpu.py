"""Compiling for the CPU."""

from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

from leastwise.compiler.cache import open_cache


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, SciPy included, which doubles the time to a first answer.
        # The built-in kernels need only its memory manager.
        rtsys.initialize(context)
        with suppress(Exception):  # The entry needs a module that no longer exists.
            return self._load_overload(signature, context)


class _EntryPointCompiler(Compiler):  # type: ignore[misc]
    """Gives a kernel private copies of its callees, so that it rounds alike when fresh and when read from the cache.

    Shared symbols would resolve to any copy already loaded, whose sums may be in another order.
    """

    def compile_extra(self, function: FunctionType) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library.enable_object_caching()
        optimize = library._optimize_final_module
        library._optimize_final_module = lambda: self.optimize_module(library, optimize)
        return super().compile_extra(function)

    def optimize_module(self, library: Any, optimize: Callable[[], None]) -> None:
        optimize()
        for callee in library._final_module.functions:
            if callee.linkage.name == "linkonce_odr" and callee.name.startswith("_ZN"):  # Not numba's runtime.
                callee.linkage = "internal"


class _InnerCompiler(_EntryPointCompiler):
    """Defers optimisation to the caller that inlines the kernel, where the sizes of its arrays may be constants."""

    def optimize_module(self, library: Any, optimize: Callable[[], None]) -> None:
        pass


def compile_for_cpu(function: FunctionType, source: Any, from_python: bool) -> Callable[..., Any]:
    """numba's dispatcher for a function, with the options of the kernel that is its source."""
    compiled = numba.njit(
        function,
        pipeline_class=_EntryPointCompiler if from_python else _InnerCompiler,
        nogil=True,
        error_model="numpy",
        fastmath={"reassoc", "contract", "nsz"} if source.reorder else False,
        forceinline=source.inline,
        no_cpython_wrapper=not from_python,
        no_cfunc_wrapper=True,
        _nrt=source.allocates,
    )
    if str(function.__module__).partition(".")[0] not in ("leastwise", "leastwise_plugins"):
        compiled.targetctx.refresh()  # A third party's kernel may need the imports that `_Cache` skips.
    compiled._cache = open_cache(_Cache, function) or compiled._cache
    return compiled
