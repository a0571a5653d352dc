"""The GPU's disk cache, as other processes see it. Compiling and linking need no GPU."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("numba_cuda_mlir", reason="numba-cuda-mlir is not installed")

SCRIPT = """
from types import SimpleNamespace
from numba_cuda_mlir import types
from numba_cuda_mlir.numba_cuda.cudadrv import devices
devices.get_context = lambda: SimpleNamespace(device=SimpleNamespace(compute_capability=(9, 0)))
from leastwise.compiler.cuda import GPU, compile_function, declare_function
from leastwise.compiler.kernels import lean, link

@lean
def double(x):
    return 2.0 * x

signature = types.float64(types.float64)
linked_double = declare_function("double", signature, compile_function(double, {}, "double", signature))

@lean
def convert(source, target):
    target[0] = linked_double(float(source[0]))

kernel = link(convert, {}, GPU)
for dtype in (types.float32, types.int32):
    compiled = kernel.compile((dtype[::1], types.float64[::1]))
    assert compiled.signature.args[0].dtype == dtype and compiled.metadata["cubin"].startswith(b"\\x7fELF")
print(len(kernel.stats.cache_hits))
"""


def test_gpu_cache_swapped_or_truncated_files_are_recompiled(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def count_cache_hits():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return int(subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=environment))

    assert (count_cache_hits(), count_cache_hits()) == (0, 2)
    first, second = tmp_path.rglob("*convert*.nbc")  # As a race between two processes leaves them.
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert count_cache_hits() == 0
    for file in tmp_path.rglob("*.nb[ci]"):
        file.write_bytes(file.read_bytes()[:100])
    assert (count_cache_hits(), count_cache_hits()) == (0, 2)
