"""Products with a tile of A in double-double arithmetic, by Ogita, Rump and Oishi's error-free transformations (2005).

A number is carried as an unevaluated sum, high + low. The rows of the tile W are columns of A.
"""

from typing import Any

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.functions import fma
from leastwise.compiler.kernels import jitable, kernel

_LANES = 32  # Independent partial sums: enough to fill several vector registers.


@jitable
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b as rounded, and its exact rounding error (Knuth's TwoSum)."""
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


@kernel(inline=True)
def multiply_add(high: float, low: float, a: float, b: float, b_low: float) -> tuple[float, float]:
    """(high + low) + a (b + b_low)."""
    product = a * b
    high, error = two_sum(high, product)
    return high, low + (error + fma(a, b_low, fma(a, b, -product)))


@kernel
def add_product(W: Array, x: Array, r: Array, r_low: Array) -> None:
    """r + r_low += Ax."""
    for j in range(len(W)):
        factor = x[j]
        for i in range(len(r)):
            r[i], r_low[i] = multiply_add(r[i], r_low[i], W[j, i], factor, 0.0)
    for i in range(len(r)):
        r[i], r_low[i] = two_sum(r[i], r_low[i])


@kernel
def add_gradient(W: Array, r: Array, r_low: Array, g: Array, g_low: Array) -> None:
    """g + g_low += Aᵀ(r + r_low). The compiler must not reorder these sums, so they are vectorised by hand."""
    m = len(r)
    round_count = m // _LANES if m >= 2 * _LANES else 0
    highs, lows = np.zeros(_LANES), np.zeros(_LANES)
    for j in range(len(W)):
        high, low = g[j], g_low[j]
        for round_index in range(round_count):
            for lane in range(len(highs)):
                i = round_index * _LANES + lane
                highs[lane], lows[lane] = multiply_add(highs[lane], lows[lane], W[j, i], r[i], r_low[i])
        for lane in range(_LANES if round_count else 0):
            high, error = two_sum(high, highs[lane])
            low += error + lows[lane]
            highs[lane] = lows[lane] = 0.0
        for i in range(round_count * _LANES, m):
            high, low = multiply_add(high, low, W[j, i], r[i], r_low[i])
        g[j], g_low[j] = two_sum(high, low)
