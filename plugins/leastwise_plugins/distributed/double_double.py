"""A product of a matrix and a vector in doubled precision, in the array API, which has no fused multiply-add.

Each term is split exactly by Dekker's method (1971), and the terms are added in pairs with their rounding errors kept.
"""

from typing import Any

from leastwise.linalg import two_sum


def multiply_transposed(xp: Any, M: Any, v: Any, v_low: Any) -> tuple[Any, Any]:
    """Return Mᵀ(v + v_low) as a high and a low part. No entry may be within 2²⁷ of overflow."""
    high = M * v[:, None]
    (M1, M2), (v1, v2) = _split_mantissa(M), _split_mantissa(v[:, None])
    low = xp.sum(((M1 * v1 - high) + M1 * v2 + M2 * v1) + M2 * v2, axis=0) + v_low @ M
    del M1, M2
    while (count := high.shape[0]) > 1:
        half = count // 2
        sums, errors = two_sum(high[:half, :], high[half : 2 * half, :])
        high = xp.concat([sums, high[-1:, :]]) if count % 2 else sums
        low = low + xp.sum(errors, axis=0)
    return two_sum(high[0, :], low)


def _split_mantissa(a: Any) -> tuple[Any, Any]:
    """Split a into two terms of 26 bits each, whose products are exact."""
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high
