"""exp, log, sin and cos without calls or branches, so that a loop over them uses vector instructions.

The C library's take one number at a time. Each of these reduces its argument to a short interval, sums a Taylor series
there, and is within two units in the last place. `pow` and `tanh` are made of them. Each is a slot,
since a GPU has vector versions of its own.
"""

import math
from typing import Any

import numpy as np

from leastwise.compiler.kernels import Target, lean, primitive, slot

# Adding 1.5·2⁵² rounds a number to an integer, and leaves that in the low bits.
_ROUNDER = 1.5 * 2.0**52
# ln 2 and π/2 as sums of doubles.
_LN2, _LN2_LOW = 0.6931471805599453, 2.3190468138462996e-17
_HALF_PI, _HALF_PI_LOW, _HALF_PI_LOWEST = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33

_EXP_MIN, _EXP_MAX = -746.0, 710.0  # Beyond these, eˣ is 0 or infinite.
_TANH_SATURATION = 20.0  # Beyond this, tanh rounds to ±1.
_NEAR_SUBNORMAL = 1e-300  # Below this, the exponent bits may not hold the magnitude.
_MAX_PHASE = 1e15  # Beyond this, neighbouring doubles are an eighth of a radian apart.
_EXP = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_ATANH = tuple(1 / k for k in range(21, 1, -2))
_SIN = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(17, 1, -2))
_COS = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(16, 0, -2))


@primitive
def fma(target: Target) -> Any:
    """a·b + c, rounded once."""
    from numba import types
    from numba.extending import intrinsic

    def declare(context: Any, a: Any, b: Any, c: Any) -> Any:
        double = types.float64
        return double(double, double, double), lambda context, builder, signature, arguments: builder.fma(*arguments)

    return intrinsic(declare)


@lean
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = fma(total, x, coefficients[k])
    return total


@lean
def _to_bits(x: float) -> Any:
    return np.float64(x).view(np.int64)


@lean
def _from_bits(bits: Any) -> Any:
    return np.int64(bits).view(np.float64)


@lean
def _split_exp(x: float) -> tuple[Any, float]:
    """k and q, with eˣ = 2ᵏ(1 + q)."""
    x = _EXP_MIN if x < _EXP_MIN else _EXP_MAX if x > _EXP_MAX else x
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    k = rounded - _ROUNDER
    r = fma(-k, _LN2_LOW, fma(-k, _LN2, x))
    return _to_bits(rounded) - _to_bits(_ROUNDER), fma(r * r, _evaluate_polynomial(_EXP, r), r)


@slot
def exp(x: float) -> float:
    k, q = _split_exp(x)
    half = k >> 1  # 2ᵏ itself may be out of range where the result is not.
    return (1.0 + q) * _from_bits((half + 1023) << 52) * _from_bits((k - half + 1023) << 52)


@slot
def tanh(x: float) -> float:
    k, q = _split_exp(-2.0 * _TANH_SATURATION if abs(x) > _TANH_SATURATION else -2.0 * abs(x))
    power = _from_bits((k + 1023) << 52)
    expm1 = fma(power, q, power - 1.0)
    return math.copysign(expm1 / (2.0 + expm1), x)


@slot
def log(x: float) -> float:
    """With x = 2ᵏf and f near 1, log f = 2 atanh((f − 1)/(f + 1))."""
    size = abs(x)  # As in `pow`, so that a power and its derivative share the work.
    tiny = size < _NEAR_SUBNORMAL
    bits = _to_bits(size * 2.0**100 if tiny else size)
    k = (bits - _to_bits(math.sqrt(0.5))) >> 52
    u = _from_bits(bits - (k << 52)) - 1.0
    s = u / (2.0 + u)
    power = k - (100.0 if tiny else 0.0)
    # 2s = u − su, in which the leading term is exact.
    result = fma(power, _LN2, u + fma(s, fma(2.0 * s * s, _evaluate_polynomial(_ATANH, s * s), -u), power * _LN2_LOW))
    return result if 0.0 < x < math.inf else -math.inf if x == 0.0 else math.nan if x < 0.0 else x


@slot
def log1p(x: float) -> float:
    u = 1.0 + x
    return log(u) + ((x - (u - 1.0)) / u if 0.0 < u < math.inf else 0.0)  # The rounding error in u, to first order.


@slot
def pow(base: float, exponent: float) -> float:
    """Its relative error is ε times the size of the result's logarithm."""
    size = 1.0 if (exponent == 0.0) | (abs(base) == 1.0) else exp(exponent * log(abs(base)))
    is_integer, is_even = np.floor(exponent) == exponent, np.floor(0.5 * exponent) == 0.5 * exponent
    return size if (base >= 0.0) | is_even else -size if is_integer else math.nan


@lean
def _compute_sine(x: float, quarter_turns: int) -> float:
    rounded = fma(x, 1 / _HALF_PI, _ROUNDER)
    k = rounded - _ROUNDER
    r = fma(-k, _HALF_PI_LOWEST, fma(-k, _HALF_PI_LOW, fma(-k, _HALF_PI, x)))
    square, quadrant = r * r, _to_bits(rounded) + quarter_turns
    odd, even = (
        fma(r * square, _evaluate_polynomial(_SIN, square), r),
        fma(square, _evaluate_polynomial(_COS, square), 1.0),
    )
    value = even if quadrant & 1 else odd
    return (-value if quadrant & 2 else value) if abs(x) < _MAX_PHASE else math.nan


@slot
def sin(x: float) -> float:
    return _compute_sine(x, 0)


@slot
def cos(x: float) -> float:
    return _compute_sine(x, 1)
