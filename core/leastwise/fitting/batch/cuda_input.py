"""Kernels that convert and validate input that is already on a GPU, as `Job.make_batch` does on the host."""

import math

import numpy as np
from numba_cuda_mlir import cuda

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import lean


@lean
def gather_rows(source: Array, first: int, low: float, high: float, target: Array, j: int) -> None:
    """target[k, j] = source[first + k], as doubles from low to high. An axis of length 1 is repeated."""
    k, i = divmod(cuda.grid(1), target.shape[2])
    if k < len(target):
        value = np.float64(source[first + k if len(source) > 1 else 0, i if source.shape[1] > 1 else 0])
        target[k, j, i] = min(max(value, low), high)


@lean
def convert_sigma(X: Array, Y: Array, weights: Array, omit_nan: bool) -> None:
    """Turn σ into weights, in place: 0 for an omitted point, and NaN for one that fails its fit."""
    k, i = divmod(cuda.grid(1), weights.shape[1])
    if k < len(weights):
        sigma = weights[k, i]
        missing, valid = math.isnan(sigma) or math.isnan(Y[k, i]), 0.0 < sigma < math.inf
        for j in range(X.shape[1]):
            x = X[k if len(X) > 1 else 0, j, i]
            missing, valid = missing or math.isnan(x), valid and math.isfinite(x)
        weights[k, i] = 1.0 / sigma if valid else math.nan
        if omit_nan and missing:
            Y[k, i] = weights[k, i] = 0.0
