"""Kernels on an upper triangle: scaling, substitution and the condition number.

Several vectors are the rows of one array, so that each row of the triangle is read once for all of them.
"""

import math

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import kernel
from leastwise.linalg.vectors import norm, unsigned_range


@kernel
def normalize_columns(R: Array, norms: Array) -> None:
    """Scale the first len(norms) columns of R to unit norm, and write their original norms to `norms`."""
    n = len(norms)
    squares = np.zeros(n)
    for j in range(n):
        norms[j] = 2.0**-1020  # Not zero, so that a zero column can be divided by it.
    for i in range(len(R)):
        for j in range(n):
            norms[j] = max(norms[j], abs(R[i, j]))
    for i in range(len(R)):
        for j in range(n):
            R[i, j] /= norms[j]
            squares[j] += R[i, j] * R[i, j]
    for j in range(n):
        column_norm = math.sqrt(squares[j])
        norms[j] *= column_norm
        squares[j] = 1 / column_norm if column_norm else 0.0
    for i in range(len(R)):
        for j in range(n):
            R[i, j] *= squares[j]


@kernel(reorder=True)
def back_substitute(R: Array, Y: Array) -> None:
    """Overwrite each row y of Y with R⁻¹y."""
    n = Y.shape[1]
    for i in range(n - 1, -1, -1):
        for k in range(len(Y)):
            total = 0.0
            for j in unsigned_range(i + 1, n):
                total += R[i, j] * Y[k, j]
            Y[k, i] = (Y[k, i] - total) / R[i, i]


@kernel(reorder=True)
def forward_substitute(R: Array, Y: Array) -> None:
    """Overwrite each row y of Y with R⁻ᵀy."""
    n = Y.shape[1]
    for i in range(n):
        for k in range(len(Y)):
            Y[k, i] = y_i = Y[k, i] / R[i, i]
            for j in unsigned_range(i + 1, n):
                Y[k, j] -= y_i * R[i, j]


@kernel
def _compute_start_entry(j: int) -> float:
    """Entry j of a quasi-random start vector, unlikely to be orthogonal to a structured matrix's singular vectors."""
    phase = 0.6180339887498949 * (j + 1) * (j + 2)
    return phase - math.floor(phase) - 0.4


@kernel(reorder=True)
def estimate_condition(S: Array) -> float:
    """A lower bound on κ₂ of the leading square of S, whose columns have unit norm; infinite if it is singular.

    Two rounds of power iteration on SᵀS and on its inverse take O(n²).
    """
    n = len(S)
    V, product = np.empty((1, n)), np.empty(n)
    v = V[0]
    for j in range(n):
        v[j], product[j] = _compute_start_entry(j), 0.0
    inverse_norm = matrix_norm = 1.0
    for _ in range(2):
        forward_substitute(S, V)
        previous_norm = norm(v)
        back_substitute(S, V)
        inverse_norm = norm(v) / previous_norm
    for j in range(n):
        v[j] = _compute_start_entry(j)
    for _ in range(2):
        squares = 0.0
        for i in range(n):
            total = 0.0
            for j in unsigned_range(i, n):
                total += S[i, j] * v[j]
            squares += total * total
            for j in unsigned_range(i, n):
                product[j] += total * S[i, j]
        matrix_norm = norm(product) / math.sqrt(squares)
        for j in range(n):
            v[j], product[j] = product[j], 0.0
    estimate = max(inverse_norm, 1.0) * max(matrix_norm, 1.0)
    return estimate if inverse_norm < math.inf and matrix_norm < math.inf else math.inf
