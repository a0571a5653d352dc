"""Access to the GPU, and to arrays that are stored on it."""

from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import UnsupportedError


def open_gpu() -> Any:
    """Return the compiler's `cuda` module, or raise `UnsupportedError` if it or a GPU is missing."""
    try:
        from numba_cuda_mlir import cuda
    except ImportError as error:
        raise UnsupportedError(
            f"device='cuda' needs the gpu extra ({error}). Install it with: pip install \"numba-cuda-mlir[cu13]\""
        ) from None
    if not cuda.is_available():
        raise UnsupportedError(
            "device='cuda' found no usable GPU. It needs an NVIDIA card whose driver shows in nvidia-smi, and the CUDA"
            " libraries that come with numba-cuda-mlir[cu13]. Leave out device to fit on the CPU"
        )
    return cuda


def is_on_gpu(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def to_host(array: Any) -> Array:
    return open_gpu().as_cuda_array(array).copy_to_host()
