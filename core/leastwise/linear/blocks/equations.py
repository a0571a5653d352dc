"""A problem in blocks as real equations that include the weights and the ridge."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, Concatenate, ParamSpec

import numpy as np

from leastwise.base.arrays import Array
from leastwise.base.errors import InputError, InputTypeError
from leastwise.base.storage import is_complex
from leastwise.linalg.block import Block, Factor, merge_bands, merge_factors, merge_nonfinite, sum_double_double
from leastwise.linalg.reduced import compute_row_norms
from leastwise.linalg.reduction import Reduction
from leastwise.linear.blocks.source import Blocks, Combine, T
from leastwise.linear.transforms import compute_weight_scale
from leastwise.problem.linear import require_nonnegative_weights
from leastwise.registry.calls import get_policy

P = ParamSpec("P")

_MAX_NORM, _DOWN_SHIFT = 1e305, 40  # Near overflow. Times 2⁻⁴⁰, a column of any finite entries has a smaller norm.
_MIN_NORM, _UP_SHIFT = 1e-290, 100  # ε times this is near underflow. The shift makes every subnormal entry normal.
_MAX_NORM_TO_SHIFT_UP = 1e250  # Stays far below _MAX_NORM after that shift.


class Equations:
    """2^exponent·[√w·A; √ridge·I] x ≈ 2^exponent·[√w·b; 0]. Each call is a pass over A; X has a row for each x."""

    def __init__(self, blocks: Blocks, ridge: float = 0.0, *, is_transposed: bool = False) -> None:
        self.blocks, self.sqrt_ridge, self.exponent = blocks, math.sqrt(ridge), 0
        self.is_transposed, self.backend = is_transposed, get_policy().select_backend(None)
        self.m, self.n = (size * (1 + blocks.is_complex) for size in blocks.A.shape)
        self.k = math.prod(blocks.b.shape[1:])
        if blocks.weights is not None:
            if is_complex(blocks.weights):
                raise InputTypeError("weights must be real, but is complex")
            min_weight, max_weight = blocks.find_weight_range()
            if not (math.isfinite(min_weight) and math.isfinite(max_weight)):
                self.require_finite()
            require_nonnegative_weights(min_weight)
            self.exponent = -math.frexp(compute_weight_scale(max_weight, self.sqrt_ridge))[1]

    def factor_blocks(self) -> tuple[Factor, Array]:
        """Return the factor and `Block.sum_log_magnitudes`. Data near overflow or underflow take a second pass."""
        merge = partial(_merge_factors_and_sums, reduce := self.backend.reduce)
        factor, log_sums = self._run_pass(merge, Block.compute_factor_and_sums, reduce)
        norms = np.concatenate([compute_row_norms(factor.R.T), factor.compute_rhs_norms()])
        if not norms.max() < _MAX_NORM:
            self.require_finite()
            self.exponent -= _DOWN_SHIFT
        elif norms.min(where=norms > 0, initial=1.0) < _MIN_NORM and norms.max() < _MAX_NORM_TO_SHIFT_UP:
            self.exponent += _UP_SHIFT
        else:
            return factor, log_sums
        return self._run_pass(merge, Block.compute_factor_and_sums, reduce)

    def compute_reduction(self) -> Reduction:
        """Reduce real blocks, as a backend's `reduce` does."""
        with np.errstate(all="ignore"):
            R, C, rho = (np.ldexp(part, -self.exponent) for part in self.factor_blocks()[0][:3])
        return Reduction(R, C[:, 0], float(rho[0])) if self.blocks.b.ndim == 1 else Reduction(R, C, rho)

    def compute_normal_equations(self) -> list[Array]:
        """Return AᵀA, BᵀA and `Block.sum_log_magnitudes`."""
        return np.split(self._run_pass(_sum_arrays, Block.compute_normal_equations), [self.n, -2])

    def compute_gradient(self, X: Array) -> Array:
        """Return Aᵀ(Ax − b) as a row for each x."""
        return np.array(self._run_pass(_sum_arrays, Block.compute_gradient, X), order="C")

    def compute_double_double_gradient(self, X: Array, X_low: Array, *scales: Array) -> Array:
        """The same at X + X_low in doubled precision. `scales` are powers of two for the columns of A and of B."""
        G = self._run_pass(sum_double_double, Block.compute_double_double_gradient, X, X_low, *scales)
        return np.array(G[0], order="C")

    def compute_residual_norms(self, X: Array) -> Array:
        """Return ‖Ax − b‖ for each x."""
        return np.sqrt(self._run_pass(_sum_arrays, Block.sum_squared_residuals, X))

    def compute_residuals(self, X: Array) -> Any:
        """Return the caller's Ax − b, unweighted and possibly complex, as a column for each x."""
        function = partial(_call_quietly, partial(_list_residuals, X))
        return self.blocks.xp.concat(self.blocks.map_reduce(function, _concatenate_lists))

    def find_row_size_range(self, units: Array) -> list[float]:
        """Return the min and max 1-norm of the nonzero rows of A/units; empty if there is none."""
        sizes = self._run_pass(_concatenate_lists, Block.find_row_size_range, units)
        return [min(sizes), max(sizes)] if sizes else []

    def factor_row_bands(self, units: Array) -> list[Factor]:
        """Return a factor for each band of rows of similar size, the largest first."""
        reduce = self.backend.reduce
        return list(self._run_pass(partial(merge_bands, reduce), Block.factor_row_bands, reduce, units).values())

    def require_finite(self) -> None:
        """Raise an error that gives the index of the first NaN or infinity."""
        for name, row, column, value in self.blocks.map_reduce(Block.find_nonfinite, merge_nonfinite)[0]:
            row, column = (column, row) if self.is_transposed else (row, column)
            index = f"{row}, {column}" if getattr(self.blocks, name).ndim == 2 else row
            raise InputError(f"{name} must be finite, but {name}[{index}] is {value}")

    def _run_pass(
        self, combine: Combine[T], method: Callable[Concatenate[Block, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Combine a method of `Block`, or its override, over all blocks and the ridge."""
        # Partials rather than closures, which Dask takes about 2 ms longer to serialise in each pass.
        call, combine = methodcaller(method.__name__, *args, **kwargs), partial(_call_quietly, combine)
        apply = partial(_call_quietly, partial(_call_on_real_block, call, self.exponent))
        result = self.blocks.map_reduce(apply, combine)
        if not self.sqrt_ridge:
            return result
        return combine([result, apply(Block(self.sqrt_ridge * np.eye(self.n), np.zeros((self.n, self.k))))])


def _call_quietly(function: Callable[[Any], T], argument: Any) -> T:
    # Overflow and NaN are detected in the results. The error state is per thread, so it is set in the worker.
    with np.errstate(all="ignore"):
        return function(argument)


def _call_on_real_block(function: Callable[[Block], T], exponent: int, block: Block) -> T:
    return function(block.to_real_unweighted(exponent))


def _list_residuals(X: Array, block: Block) -> list[Any]:
    return [block.compute_residuals(X)]


def _merge_factors_and_sums(reduce: Any, parts: Sequence[tuple[Factor, Array]]) -> tuple[Factor, Array]:
    factors, log_sums = zip(*parts)
    return merge_factors(reduce, factors), np.sum(log_sums, axis=0)


def _sum_arrays(parts: Sequence[Array]) -> Array:
    return np.sum(parts, axis=0)


def _concatenate_lists(parts: Sequence[list[T]]) -> list[T]:
    return [item for part in parts for item in part]
