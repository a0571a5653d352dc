"""Vector and triangular operations for the nonlinear loop, where n is small and often a constant.

Unlike those of `vectors` and `triangular`, they keep the order of their sums, so a batch and a single fit round alike.
They also inline, unroll and compile for a GPU.
"""

import math

from leastwise.base.arrays import Array
from leastwise.compiler.kernels import lean, slot

MIN_SQUARABLE, MAX_SQUARABLE = 1e-140, 1e140  # Sums of squares of such numbers keep every digit.


@lean
def dot_unrolled(u: Array, v: Array) -> float:
    """uᵀv."""
    total = 0.0
    for j in range(len(u)):
        total += u[j] * v[j]
    return total


@lean
def norm_unrolled(v: Array) -> float:
    """‖v‖, for a vector in the model's variables, whose squares do not overflow."""
    return math.sqrt(dot_unrolled(v, v))


@lean
def copy_scaled(target: Array, factor: float, v: Array) -> None:
    """target = factor·v."""
    for j in range(len(target)):
        target[j] = factor * v[j]


@lean
def fill_vector(target: Array, value: float) -> None:
    for j in range(len(target)):
        target[j] = value


@slot
def compute_hypotenuse(a: float, b: float) -> float:
    h = math.sqrt(a * a + b * b)
    return h if MIN_SQUARABLE < h < MAX_SQUARABLE else math.hypot(a, b)  # hypot is safe at any scale, but slow.


@lean
def solve_upper(R: Array, x: Array) -> None:
    """Overwrite x with R⁻¹x."""
    n = len(x)
    for count in range(n):
        i = n - 1 - count
        total = x[i]
        for j in range(i + 1, n):
            total -= R[i, j] * x[j]
        x[i] = total * (1.0 / R[i, i])  # The reciprocal does not depend on the sum, so they overlap.


@lean
def solve_upper_transposed(R: Array, x: Array) -> None:
    """Overwrite x with R⁻ᵀx."""
    n = len(x)
    for i in range(n):
        x[i] *= 1.0 / R[i, i]
        for j in range(i + 1, n):
            x[j] -= R[i, j] * x[i]


@lean
def factor_cholesky(G: Array, min_pivot: float) -> bool:
    """Overwrite the upper triangle of G with R, where RᵀR = G.

    Returns False at a pivot that is no more than `min_pivot` times its diagonal entry of G.
    """
    n = len(G)
    for i in range(n):
        diagonal, row = G[i, i], G[i, i:]
        for k in range(i):
            factor, above = G[k, i] * (1.0 / G[k, k]), G[k, i:]
            for j in range(n - i):
                row[j] -= factor * above[j]
        if not row[0] > min_pivot * abs(diagonal):
            return False
    for i in range(n):  # The square roots come last, where they are independent and overlap.
        copy_scaled(G[i, i:], 1.0 / math.sqrt(G[i, i]), G[i, i:])
    return True
