"""Compiling for an NVIDIA GPU.

A long function can be compiled to LTO-IR on its own, and cached. Kernels that call it then only have to be linked.
"""

from collections.abc import Callable, Mapping
from functools import cache
from types import FunctionType
from typing import Any, cast

import numba_cuda_mlir
from numba_cuda_mlir import cuda, extending, types
from numba_cuda_mlir.caching import MLIRCache
from numba_cuda_mlir.tools import get_gpu_compute_capability

from leastwise.compiler.cache import open_cache
from leastwise.compiler.kernels import Kernel, Target, link, primitive

BLOCK_SIZE = 64  # Threads. A block keeps its registers until its slowest thread has ended, so it is small.
SYMBOL = SIGNATURE = CODE = None  # Bound by `declare_function`.


def _max(a: Any, b: Any, c: Any = None, d: Any = None) -> Any:
    """Keep a NaN in the first argument, as Python does. The GPU's `max` of two drops it; its `max` of more does not."""
    return max(a, b, b if c is None else c, b if d is None else d)


def _min(a: Any, b: Any, c: Any = None, d: Any = None) -> Any:
    return min(a, b, b if c is None else c, b if d is None else d)


def _len(array: Any) -> int:
    """The compiler's own `len` counts all the entries of a matrix, and not its rows."""
    return array.shape[0]


@cache
def make_target(module: str) -> Target:
    """The GPU, for one separately compiled module. Each has its own copies of its callees, under its own symbols."""

    def compile_callee(function: Any) -> Callable[..., Any]:
        callee = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
        callee.__name__ = callee.__qualname__ = f"{module}_{function.__qualname__}"
        return cuda.jit(callee, device=True, inline="never")  # The linker inlines it, in less time.

    def compile_kernel(function: FunctionType, source: Kernel, from_python: bool) -> Callable[..., Any]:
        # The compiler refuses a global that is called `len`, so the calls are renamed.
        names = tuple(f"_{name}" if f"_{name}" in builtins else name for name in function.__code__.co_names)
        function.__code__ = function.__code__.replace(co_names=names)
        function.__globals__.update(builtins)
        if source.allocates or not from_python:
            return compile_callee(function)
        compiled = cuda.jit(function, lto=True)
        compiled._cache = open_cache(MLIRCache, function, compiled.targetoptions) or compiled._cache
        return compiled

    builtins = {function.__name__: compile_callee(function) for function in (_max, _min, _len)}
    return Target(f"cuda-{module}", compile_kernel)


GPU = make_target("kernel")


def compile_function(root: Callable[..., Any], slots: Mapping[Any, Any], symbol: str, signature: Any) -> bytes:
    """The LTO-IR of a device function, under that symbol."""
    function = cast(Any, link(root, slots, make_target(symbol))).py_func
    disk_cache = open_cache(MLIRCache, function)
    key = symbol, str(signature), numba_cuda_mlir.__version__, get_gpu_compute_capability()
    if not (code := disk_cache and disk_cache._cache_file.load(key)):
        code, _ = cuda.compile(function, signature, output="ltoir", forceinline=True, abi_info={"abi_name": symbol})
        if disk_cache:
            disk_cache._cache_file.save(key, code)
    return code


def declare_function(symbol: str, signature: Any, *code: bytes) -> Kernel:
    """What a kernel calls to reach the function under that symbol. A kernel that Python launches needs its `code`."""
    return cast(Kernel, _declare).bind_globals(SYMBOL=symbol, SIGNATURE=signature, CODE=code)


@primitive
def _declare(target: Target) -> Any:
    return cuda.declare_device(SYMBOL, SIGNATURE, link=list(map(cuda.LTOIR, CODE or ())), abi="c")


def launch_kernel(kernel: Any, thread_count: int, stream: Any, *arguments: Any) -> None:
    kernel[-(-thread_count // BLOCK_SIZE), BLOCK_SIZE, stream](*arguments)


def register_named_tuples(*classes: type) -> None:
    """The compiler can pass a named tuple and read its fields, but has to be told how to construct one."""
    for cls in classes:
        register = extending.lower_builtin(cls, types.VarArg(types.Any))
        register(lambda builder, target, items, keywords: builder.lower_build_tuple_expr_assign(target, items))
    extending.refresh_registries()
