"""Arrays on a device, such as CuPy's and PyTorch's, through the array API.

All arithmetic on A is done on its device, in float64, a block of rows at a time, so the workspace is bounded.
Only n × n factors and n-vectors are copied to the host, which estimates the rank, condition and error.
`auto` tries the normal equations first, since a device multiplies matrices far faster than it factorises them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from leastwise import InputTypeError, linalg
from leastwise.kit import BlockBackend, Blocks, Equations, Reduction
from leastwise.linalg import MAX_EXPONENT, Array, Block, Factor, is_complex, is_device_array, slice_rows
from leastwise_plugins.distributed.double_double import multiply_transposed
from leastwise_plugins.distributed.svqb import compute_max_error, factor_by_svqb


def to_host(array: Any) -> Array:
    from array_api_compat import is_cupy_array, is_torch_array, to_device

    if is_torch_array(array) or is_cupy_array(array):  # Only their latest releases cross devices through DLPack.
        return np.asarray(to_device(array, "cpu"))
    return np.from_dlpack(array, device="cpu")


def _detach_tensor(name: str, array: Any) -> Any:
    """Drop a tensor's autograd history and resolve its lazy conjugation: NumPy accepts neither."""
    if not hasattr(array, "__torch_function__"):
        return array
    if "sparse" in str(array.layout):
        raise InputTypeError(f"{name} is a sparse tensor; pass {name}.to_dense(), or a SciPy sparse matrix")
    return array.detach().resolve_conj().resolve_neg()


def _has_uncertain_rank(factor: Factor) -> bool:
    """Whether the rank would be lower if the library's QR had made its largest possible error."""
    reduction, m, n = Reduction(factor.R, np.zeros(len(factor.R))), factor.row_count, len(factor.R)
    min_rank = linalg.solve_reduced(reduction, m, tolerance=compute_max_error(m, n)).rank
    return min_rank < n and min_rank < linalg.solve_reduced(reduction, m).rank


class DeviceBlock(Block):
    """Rows on a device."""

    min_svqb_aspect_ratio = 256  # With fewer rows per column, the host's eigenvectors cost more than the device's QR.

    def to_host_array(self, array: Any) -> Array:
        return to_host(array)

    def to_block_array(self, array: Array) -> Any:
        return self.xp.asarray(np.array(array, order="C"), device=self.A.device)

    def compute_factor(self, reduce: Any) -> Factor:
        (m, n), xp = self.A.shape, self.xp
        if m >= self.min_svqb_aspect_ratio * n and (factor := factor_by_svqb(self)):
            return factor
        augmented = xp.concat([self.A, self.B], axis=1)
        maxima = to_host(xp.max(xp.abs(augmented), axis=0))
        # A library's QR may overflow or underflow, so scale each column to about 1, exactly, by a power of two.
        exponents = np.clip(np.frexp(maxima)[1], -MAX_EXPONENT, MAX_EXPONENT)
        is_finite, augmented = np.isfinite(maxima).all(), augmented * self.to_block_array(np.ldexp(1.0, -exponents))
        R = to_host(xp.linalg.qr(augmented)[1]) if is_finite else np.full((1, len(maxima)), np.nan)
        factor = Factor(R[:n, :n], R[:n, n:], np.hypot.reduce(abs(R[n:, n:]), axis=0, initial=0.0), m)
        if is_finite and m > n and _has_uncertain_rank(factor):
            factor = factor_by_svqb(replace(self, A=augmented[:, :n], B=augmented[:, n:])) or factor
        R, C, rho = np.ldexp(factor.R, exponents[:n]), *(np.ldexp(M, exponents[n:]) for M in (factor.C, factor.rho))
        return Factor(R, C, rho, m)

    def compute_double_double_gradient(self, X: Array, X_low: Array, A_scales: Array, B_scales: Array) -> Array:
        xp, to_device, G = self.xp, self.to_block_array, np.zeros((2, *X.shape))
        if len(slices := list(slice_rows(self.A.shape[0], max(1, DeviceBlocks.entries_per_block // X.shape[1])))) > 1:
            parts = (replace(self, A=self.A[rows, :], B=self.B[rows, :]) for rows in slices)  # Limits the temporaries.
            gradients = [part.compute_double_double_gradient(X, X_low, A_scales, B_scales) for part in parts]
            return linalg.sum_double_double(gradients)
        for k, scale in enumerate(B_scales):
            augmented = xp.concat([self.A, self.B[:, k : k + 1]], axis=1) * to_device(np.append(A_scales, scale))
            x, x_low = to_device(np.append(X[k], -1.0)), to_device(np.append(X_low[k], 0.0))
            r, r_low = multiply_transposed(xp, augmented.T, x, x_low)
            G[0, k], G[1, k] = map(to_host, multiply_transposed(xp, augmented[:, :-1], r, r_low))
        return G


class DeviceBlocks(Blocks):
    """Arrays that are read on the device of A, where the result is left too."""

    name = storage = "array-api"
    entries_per_block = 2**23  # 64 MB, so that the cost of launching kernels is small beside their work.
    entries_per_view = 2**27  # 1 GB where a block is not a copy, since each costs transfers and O(n³) on the host.
    residual_entry_limit = np.inf
    has_fast_products = True
    block_type = DeviceBlock
    map_reduce = Blocks.map_reduce_serially  # The current device and stream belong to the calling thread.

    def __init__(self, A: Any, b: Any, weights: Any, xp: Any) -> None:
        self.xp = xp
        super().__init__(A, b, weights)
        if A.dtype == xp.float64 and weights is None and not self.is_complex:
            self.entries_per_block = self.entries_per_view

    def convert_input(self, name: str, array: Any) -> Any:
        if type(array) is type(self.A) and array.device == self.A.device:
            return array
        return self.convert_output(super().convert_input(name, to_host(array) if is_device_array(array) else array))

    def convert_output(self, array: Any) -> Any:
        return self.xp.asarray(np.array(array), device=self.A.device) if isinstance(array, np.ndarray) else array

    def load_array(self, array: Any) -> Any:
        return to_host(self.to_double("array", array))

    def find_weight_range(self) -> tuple[float, float]:
        weights = self.to_double("weights", self.weights)
        return float(self.xp.min(weights)), float(self.xp.max(weights))

    def to_double(self, name: str, array: Any) -> Any:
        return self.xp.astype(array, self.xp.complex128 if is_complex(array) else self.xp.float64, copy=False)


class HostBlocks(Blocks):
    """Arrays on a device that has no float64. Their blocks are copied to the host, and the result stays there."""

    def convert_input(self, name: str, array: Any) -> Any:
        return super().convert_input(name, self.load_array(array))

    def load_array(self, array: Any) -> Any:
        return to_host(array) if is_device_array(array) else array


def open_blocks(A: Any, b: Any, weights: Any = None) -> Blocks:
    from array_api_compat import array_namespace

    xp = array_namespace(A)
    A, b, weights = map(_detach_tensor, ("A", "b", "weights"), (A, b, weights))
    has_float64 = "float64" in xp.__array_namespace_info__().dtypes(device=A.device, kind="real floating")
    return DeviceBlocks(A, b, weights, xp) if has_float64 else HostBlocks(A, b, weights)


def reduce(A: Any, b: Any) -> Reduction:
    return Equations(open_blocks(A, b)).compute_reduction()


BACKEND = BlockBackend(
    "array-api",
    reduce,
    split=open_blocks,
    takes={"rank-deficient", "wide", "multiple", "array-api"},
    summary="QR by blocks of rows on the device that holds A, as a CuPy or PyTorch array, in float64.",
    source="Demmel, Grigori, Hoemmen and Langou, SIAM Journal on Scientific Computing 34 (2012)",
    requires={"array_api_compat": "pip install array-api-compat"},
)
