"""A mock of the GPU for machines that have none: it runs the GPU compiler's output on the CPU.

Work on a stream is deferred until the stream is synchronised, and new memory holds garbage, so a buffer that is read or
reused too early gives a wrong result.
"""

import ctypes
import ctypes.util
import re
import threading
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np


def allocate_garbage(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return array


class Stream:
    def __init__(self):
        self.pending = []

    def synchronize(self):
        while self.pending:
            self.pending.pop(0)()


def enqueue(stream, work):
    stream.pending.append(work) if stream else work()


class Pinned(np.ndarray):
    pass


class DeviceArray:
    """Like CuPy's arrays, it refuses an implicit conversion to a NumPy array."""

    def __init__(self, memory):
        self.memory, self.shape, self.strides = memory, memory.shape, memory.strides
        self.dtype, self.ndim, self.size = memory.dtype, memory.ndim, memory.size
        self.__cuda_array_interface__ = memory.__array_interface__ | {"strides": memory.strides}

    def __array__(self, dtype=None, copy=None):
        raise TypeError("an implicit copy to the host")

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, item):
        return DeviceArray(self.memory[item])

    def is_c_contiguous(self):
        return self.memory.flags.c_contiguous

    def reshape(self, *newshape):
        return DeviceArray(self.memory.reshape(*newshape, copy=False))

    def copy_to_device(self, ary, stream=0):
        self._check_copy(ary, stream)
        enqueue(stream, lambda: np.copyto(self.memory, ary))

    def copy_to_host(self, ary=None, stream=0):
        ary = np.empty_like(self.memory) if ary is None else ary
        self._check_copy(ary, stream)
        enqueue(stream, lambda: np.copyto(ary, self.memory))
        return ary

    def _check_copy(self, ary, stream):
        assert (ary.shape, ary.dtype) == (self.shape, self.dtype)
        assert isinstance(ary, Pinned) or not stream


class Driver:
    """The functions of the `cuda` module that would call the driver."""

    def __init__(self):
        self.streams, self.gpus = [], [nullcontext()]

    def is_available(self):
        return True

    def get_current_device(self):
        return SimpleNamespace(id=0)

    def stream(self):
        self.streams.append(stream := Stream())
        return stream

    def synchronize(self):
        for stream in self.streams:
            stream.synchronize()

    def pinned_array(self, shape, dtype=np.float64):
        return allocate_garbage(shape, dtype).view(Pinned)

    def device_array(self, shape, dtype=np.float64):
        return DeviceArray(allocate_garbage(shape, dtype))

    def to_device(self, obj):
        return DeviceArray(np.array(obj))

    def as_cuda_array(self, obj):
        return self.from_cuda_array_interface(obj.__cuda_array_interface__, obj)

    def from_cuda_array_interface(self, desc, owner=None):
        return DeviceArray(np.asarray(SimpleNamespace(__array_interface__=desc, owner=owner)))


DRIVER_FUNCTIONS = [name for name in vars(Driver) if not name.startswith("_")]
_LIBDEVICE = {"isnand": "__isnan", "isinfd": "__isinf", "isfinited": "__finite"}
_RUNTIME = """
@block = global i32 0
declare double @llvm.powi.f64.i32(double, i32)
define double @powi(double %x, i32 %k) {
  %power = call double @llvm.powi.f64.i32(double %x, i32 %k)
  ret double %power
}
"""
_block_lock = threading.Lock()
_mlir_by_ltoir = {}


def install_mock(patch, cuda):
    """Replace the driver. Compiling and linking are real, and the intermediate code of each module is recorded."""
    from numba_cuda_mlir import mlir_optimization

    def optimize_and_record(result, optimize=mlir_optimization.optimize):
        optimize(result)
        _mlir_by_ltoir[result.metadata["ltoir"]] = result.metadata["mlir_module_optimized"]

    driver = Driver()
    for name in [*DRIVER_FUNCTIONS, "gpus"]:
        patch.setattr(cuda, name, getattr(driver, name))
    patch.setattr(mlir_optimization, "optimize", optimize_and_record)
    patch.setattr("numba_cuda_mlir.descriptor.MLIRDispatcher.__getitem__", _configure_launch)
    patch.setattr("leastwise.compiler.cuda.open_cache", lambda *_: None)


def _configure_launch(kernel, configuration):
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

    block_count, block_size, stream = configuration
    assert block_count > 0

    def launch(*arguments):
        assert all(type(argument) in (DeviceArray, int, float, bool) for argument in arguments)
        arguments = [getattr(argument, "memory", argument) for argument in arguments]
        metadata = kernel.compile(tuple(map(typeof, arguments))).metadata
        modules = metadata["ltoir"], *(item.data for item in metadata["linked_external_link_items"])
        _, entry, block_index = _compile_for_host(modules, metadata["func_name"])

        def run_threads():
            values = [value for argument in arguments for value in _marshal_argument(argument)]
            with _block_lock:
                for block_index.value in range(block_count * block_size):
                    entry(*values)

        enqueue(stream, run_threads)

    return launch


def _marshal_argument(argument):
    if not isinstance(argument, np.ndarray):
        return [{int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}[type(argument)](argument)]
    # A memref is its address twice, an offset, its shape and its strides.
    strides = [stride // argument.itemsize for stride in argument.strides]
    return map(ctypes.c_int64, [argument.ctypes.data, argument.ctypes.data, 0, *argument.shape, *strides])


def _translate_module(ltoir):
    """LLVM IR with one thread to a block, whose index is a global variable, and the C library for libdevice."""
    from numba_cuda_mlir._mlir import ir
    from numba_cuda_mlir.lowering_utilities import context, llvm_utils

    with context.get_context():
        module = ir.Module.parse(_mlir_by_ltoir[ltoir])
        text = llvm_utils.translate_to_llvmir_text(module.body.operations[0].operation)
    register = r"call [^@\n]*@llvm.nvvm.read.ptx.sreg.(\w+).x\(\)[^\n]*"
    values = {"tid": "add i32 0, 0", "ntid": "add i32 0, 1", "ctaid": "load i32, ptr @block"}
    text = re.sub(register, lambda match: values[match[1]], text).replace("ptx_kernel ", "")
    text = re.sub(r'(?m)^(target .*|declare .*@llvm\.nvvm.*)$|syncscope\("\w+"\)', "", text)
    return re.sub(r"@__nv_(\w+)", lambda match: "@" + _LIBDEVICE.get(match[1], match[1]), text)


@cache
def _compile_for_host(modules, name):
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.load_library_permanently(ctypes.util.find_library("m"))
    linked = llvm.parse_assembly(_RUNTIME)
    for ltoir in modules:
        linked.link_in(llvm.parse_assembly(_translate_module(ltoir) + "@block = external global i32"))
    for symbol in (*linked.functions, *linked.global_variables):
        if not (symbol.is_declaration or symbol.name in (name, "block")):
            symbol.linkage = "internal"
    engine = llvm.create_mcjit_compiler(linked, llvm.Target.from_default_triple().create_target_machine(opt=0))
    engine.finalize_object()
    block_index = ctypes.c_int32.from_address(engine.get_global_value_address("block"))
    return engine, ctypes.CFUNCTYPE(None)(engine.get_function_address(name)), block_index
