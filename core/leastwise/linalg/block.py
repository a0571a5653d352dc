"""Computations on one block of rows, and the merging of their results. Only the residuals grow with the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from leastwise.base.arrays import Array
from leastwise.linalg.double_double import add_gradient, add_product, two_sum
from leastwise.linalg.reduced import compute_row_norms
from leastwise.linalg.reduction import Reduction
from leastwise.linalg.refinement import slice_tiles
from leastwise.linalg.transforms import embed_matrix, scale_rows

Reduce = Callable[[Array, Array], Reduction]
NonFinite = tuple[list[tuple[str, int, int, Any]], int]  # (array name, row, column, value) of entries; the row count.

BITS_PER_BAND = 8  # Rows within a factor of 2⁸ are factorised together, which costs the smaller ones at most 8 bits.
_SAMPLE_ROWS = 64  # Enough for the order of magnitude of a column, and little to copy from a device.
_ROW_SIZE_RANGE = (1e-300, 1e300)  # Keeps the logarithm of a zero or overflowed row finite.


class Factor(NamedTuple):
    """‖Ax − b‖² = ‖Rx − c‖² + ρ² for each column c of C, over `row_count` rows."""

    R: Array
    C: Array
    rho: Array
    row_count: int

    def compute_rhs_norms(self) -> Array:
        """Return ‖b‖ for each right-hand side."""
        return np.hypot(compute_row_norms(self.C.T), self.rho)


@dataclass(frozen=True)
class Block:
    """Rows of A, B and the weights, as NumPy arrays in double precision. B has a column for each right-hand side.

    For another library, override `to_host_array`, `to_block_array`, `compute_factor` and
    `compute_double_double_gradient`: the rest is written in the array API. X has a solution in each row.
    """

    A: Any
    B: Any
    weights: Any = None
    xp: Any = np

    def to_host_array(self, array: Any) -> Array:
        """Convert an array of this block's library to NumPy."""
        return array

    def to_block_array(self, array: Array) -> Any:
        """Convert a NumPy array to this block's library and device."""
        return array

    def to_real_unweighted(self, exponent: int) -> Self:
        """Return the equivalent real equations with no weights, times 2^exponent."""
        A, B, xp = self.A, self.B, self.xp
        if xp.complex128 in (A.dtype, B.dtype):
            A, B = (xp.astype(array, xp.complex128, copy=False) for array in (A, B))
        if self.weights is not None:
            A, B = (scale_rows(array, xp.sqrt(self.weights) * 2.0**exponent) for array in (A, B))
        elif exponent:
            A, B = A * 2.0**exponent, B * 2.0**exponent
        if A.dtype == xp.complex128:
            A, B = embed_matrix(A, xp), embed_matrix(B, xp)[:, ::2]
        return replace(self, A=A, B=B, weights=None)

    def find_nonfinite(self) -> NonFinite:
        """Find the first NaN or infinity in each array."""
        entries = []
        for name, array in (("A", self.A), ("b", self.B), ("weights", self.weights)):
            if array is not None and not self.xp.all(self.xp.isfinite(array)):
                values = self.to_host_array(array).reshape(array.shape[0], -1)
                row, column = np.argwhere(~np.isfinite(values))[0].tolist()
                entries.append((name, row, column, values[row, column]))
        return entries, self.A.shape[0]

    def compute_factor(self, reduce: Reduce) -> Factor:
        """Compute the triangular factor by the `reduce` of a backend that does not pivot."""
        R, C, rho = reduce(self.A, self.B)[:3]
        return Factor(R, C, np.asarray(rho), len(self.A))

    def sum_log_magnitudes(self) -> Array:
        """Return two rows: Σ log₂|aᵢⱼ| over a sample of each column's nonzero entries, and the size of that sample."""
        sample = abs(self.to_host_array(self.A[:: max(1, self.A.shape[0] // _SAMPLE_ROWS), :]))
        return np.stack([np.log2(np.where(sample > 0, sample, 1.0)).sum(axis=0), (sample > 0).sum(axis=0)])

    def compute_factor_and_sums(self, reduce: Reduce) -> tuple[Factor, Array]:
        return self.compute_factor(reduce), self.sum_log_magnitudes()

    def compute_normal_equations(self) -> Array:
        """Return AᵀA, BᵀA and `sum_log_magnitudes`, stacked as rows."""
        products = [self.to_host_array(left.T @ self.A) for left in (self.A, self.B)]
        return np.concatenate([*products, self.sum_log_magnitudes()])

    def compute_residuals(self, X: Array) -> Any:
        """Return Ax − b as a column for each x, on this block's device."""
        solutions = self.to_block_array(X.T)
        return self.xp.astype(self.A, solutions.dtype, copy=False) @ solutions - self.B

    def sum_squared_residuals(self, X: Array) -> Array:
        return self.to_host_array(self.xp.sum(self.compute_residuals(X) ** 2, axis=0))

    def compute_gradient(self, X: Array) -> Array:
        return self.to_host_array(self.compute_residuals(X).T @ self.A)

    def compute_double_double_gradient(self, X: Array, X_low: Array, A_scales: Array, B_scales: Array) -> Array:
        """Return the high and low parts of the gradient at X + X_low, with the columns of A and B scaled."""
        G = np.zeros((2, *X.shape))
        for rows in slice_tiles(*self.A.shape):
            W = np.multiply(self.A[rows].T, A_scales[:, None], order="C")
            for k, scale in enumerate(B_scales):
                r, r_low = self.B[rows, k] * -scale, np.zeros(W.shape[1])
                add_product(W, X[k], r, r_low)
                add_product(W, X_low[k], r, r_low)
                add_gradient(W, r, r_low, G[0, k], G[1, k])
        return G

    def find_row_size_range(self, units: Array) -> list[float]:
        """Return the min and max 1-norm of the nonzero rows of A/units; empty if there is none."""
        sizes = self._compute_row_sizes(units)
        max_size = float(self.xp.max(sizes))
        return [float(self.xp.min(self.xp.where(sizes > 0, sizes, max_size))), max_size] if max_size > 0 else []

    def factor_row_bands(self, reduce: Reduce, units: Array) -> dict[int, Factor]:
        """Compute a factor for each band of rows of similar size, keyed by the band's level."""
        xp = self.xp
        levels = xp.floor(xp.log2(xp.clip(self._compute_row_sizes(units), *_ROW_SIZE_RANGE)) / BITS_PER_BAND)
        # Sorted indices, since the array API makes boolean indexing and `unique_values` optional.
        order, start, factors = xp.argsort(levels, stable=True), 0, {}
        while start < order.shape[0]:
            level = int(levels[int(order[start])])
            stop = int(xp.count_nonzero(levels <= level))
            A, B = (xp.take(array, order[start:stop], axis=0) for array in (self.A, self.B))
            factors[level], start = replace(self, A=A, B=B).compute_factor(reduce), stop
        return factors

    def _compute_row_sizes(self, units: Array) -> Any:
        return self.xp.abs(self.A) @ self.to_block_array(1 / units)


def merge_factors(reduce: Reduce, factors: Sequence[Factor]) -> Factor:
    """Factorise the stacked triangles as one more block of rows."""
    if len(factors) == 1:
        return factors[0]
    R, C, rho, row_counts = zip(*factors)
    merged = Block(np.concatenate(R), np.concatenate(C)).compute_factor(reduce)
    return merged._replace(rho=np.hypot.reduce([merged.rho, *rho]), row_count=sum(row_counts))


def merge_bands(reduce: Reduce, parts: Sequence[dict[int, Factor]]) -> dict[int, Factor]:
    levels = sorted({level for part in parts for level in part}, reverse=True)
    return {level: merge_factors(reduce, [part[level] for part in parts if level in part]) for level in levels}


def merge_nonfinite(parts: Sequence[NonFinite]) -> NonFinite:
    entries, start = [], 0
    for part, row_count in parts:
        entries += [(name, start + row, column, value) for name, row, column, value in part]
        start += row_count
    return sorted(entries)[:1], start


def sum_double_double(parts: Sequence[Array]) -> Array:
    """Sum (high, low) pairs. The gradients of the blocks cancel, so their sum needs the low parts too."""
    high, low = parts[0]
    for part_high, part_low in parts[1:]:
        high, error = two_sum(high, part_high)
        low = low + (error + part_low)
    return np.stack(two_sum(high, low))
