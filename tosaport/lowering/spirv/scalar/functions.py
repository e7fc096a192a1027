"""exp, log and the rest, from basic f32 arithmetic.

Vulkan's own are too loose: its sine may be off by 2^-11, and its pow is undefined for a negative base.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tosaport.lowering.spirv.opcodes import Glsl
from tosaport.lowering.spirv.scalar import wide
from tosaport.lowering.spirv.scalar.code import FLOAT, INT, Node
from tosaport.lowering.spirv.scalar.floats import (
    INFINITY,
    LEAST_NORMAL,
    divide,
    is_nan,
    magnitude_bits,
    to_float,
    to_integer,
    whole,
    with_sign_of,
)
from tosaport.tosa.numerics import ERF_COEFFICIENTS

_LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_SQRT_HALF_BITS, _TEN_BITS = 0x3F3504F3, 0x41200000
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F  # 2^168 / (2 pi)


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _limited(x: Node, low: float, high: float) -> Node:
    """NaN becomes `low`, so that the result can be made an integer."""
    return (x > high).select(high, (x > low).select(x, low))


def _power_of_two(n: Node) -> Node:
    return (n + 127 << 23).as_kind(FLOAT)


def _exp_less_one(r: Node) -> Node:
    """For |r| up to ln(2) / 2."""
    return r + r * r * _polynomial(r, [1 / math.factorial(power) for power in range(2, 8)])


def _split_exponent(x: Node) -> tuple[Node, Node]:
    """n and r such that x = n ln 2 + r."""
    n = (x * (1 / math.log(2))).glsl(Glsl.RoundEven)
    return to_integer(n), x - n * _LN2_HIGH - n * _LN2_LOW


def _scaled_exp(n: Node, r: Node) -> Node:
    """2^n * e^r. In two steps, since 2^n may be out of range."""
    half = n >> 1
    return (_exp_less_one(r) + 1.0) * _power_of_two(half) * _power_of_two(n - half)


def exp(x: Node) -> Node:
    return is_nan(x).select(x, _scaled_exp(*_split_exponent(_limited(x, -105.0, 89.0))))


def tanh(x: Node) -> Node:
    n, r = _split_exponent(magnitude_bits(x).minimum(_TEN_BITS).as_kind(FLOAT) * 2.0)
    scale = _power_of_two(n)
    grown = _exp_less_one(r) * scale + (scale - 1.0)
    return is_nan(x).select(x, with_sign_of(divide(grown, grown + 2.0), x))


def erf(x: Node) -> Node:
    limited = _limited(x, -4.2, 4.2)
    return is_nan(x).select(x, tanh(limited * _polynomial(limited * limited, ERF_COEFFICIENTS[::-1])))


def _split_logarithm(magnitude: Node) -> tuple[Node, Node]:
    """n and r such that ln x = n ln 2 + r, from the bits of a positive x."""
    # A device may flush subnormal floats, so those go by way of an integer.
    subnormal = magnitude < LEAST_NORMAL
    bits = subnormal.select(to_float(magnitude).as_kind(INT), magnitude)
    n = bits - _SQRT_HALF_BITS >> 23
    f = (bits - (n << 23)).as_kind(FLOAT) - 1.0
    s = f / (f + 2.0)
    # ln(1 + f) is 2 atanh(s). With 2s as f - sf, the division's error is only in the smaller part.
    series = s * s * _polynomial(s * s, [2 / odd for odd in range(3, 11, 2)])
    return to_float(n - subnormal.select(149, 0)), f - s * (f - series)


def _or_extreme_logarithm(magnitude: Node, finite: Node) -> Node:
    return magnitude.equals(0).select(
        -math.inf, (magnitude < INFINITY).select(finite, magnitude.as_kind(FLOAT))
    )


def log(x: Node) -> Node:
    bits, magnitude = x.as_kind(INT), magnitude_bits(x)
    n, r = _split_logarithm(magnitude)
    result = _or_extreme_logarithm(magnitude, n * _LN2_HIGH + (n * _LN2_LOW + r))
    return ((bits < 0) & (magnitude > 0)).select(math.nan, result)


def power(x: Node, y: Node) -> Node:
    magnitude = magnitude_bits(x)
    n, r = _split_logarithm(magnitude)
    estimate = y * _or_extreme_logarithm(magnitude, n + r * (1 / math.log(2)))
    twos = _limited(estimate, -160.0, 160.0).glsl(Glsl.RoundEven)
    # n has 8 bits, so its product with the top half of y is exact, and the large parts cancel exactly.
    y_top = (y.as_kind(INT) & 0xFFFFF000).as_kind(FLOAT)
    rest = (y_top * n - twos + (y - y_top) * n) * math.log(2) + y * r
    result = _scaled_exp(to_integer(twos), rest)
    result = (estimate > 150.0).select(math.inf, (estimate < -155.0).select(0.0, result))
    result = (is_nan(x) | is_nan(y)).select(math.nan, result)
    result = (y.equals(0.0) | x.equals(1.0) | (x.equals(-1.0) & ~is_nan(y))).select(1.0, result)
    is_whole, half = whole(y, Glsl.Floor).equals(y), y * 0.5
    result = (is_whole & ~whole(half, Glsl.Floor).equals(half)).select(with_sign_of(result, x), result)
    return ((x < 0.0) & (magnitude < INFINITY) & ~is_whole).select(math.nan, result)


def _root(x: Node, instruction: Glsl, subnormal_scale: float, of_zero: float, of_infinity: float) -> Node:
    bits, magnitude = x.as_kind(INT), magnitude_bits(x)
    subnormal = magnitude < LEAST_NORMAL  # which is 2^-150 times the integer 2 * magnitude
    root = subnormal.select(to_float(magnitude * 2), x).glsl(instruction)
    extreme = bits.equals(INFINITY).select(x.like(of_infinity), math.nan)
    extreme = magnitude.equals(0).select(with_sign_of(x.like(of_zero), x), extreme)
    return (bits - 1).below(INFINITY - 1).select(subnormal.select(root * subnormal_scale, root), extreme)


def sqrt(x: Node) -> Node:
    return _root(x, Glsl.Sqrt, 2.0**-75, of_zero=0.0, of_infinity=math.inf)


def rsqrt(x: Node) -> Node:
    return _root(x, Glsl.InverseSqrt, 2.0**75, of_zero=math.inf, of_infinity=0.0)


def _fraction_of_a_turn(magnitude: Node) -> wide.Wide:
    """2^64 times the fraction of x / (2 pi), from the bits of an x of 0.5 or more."""
    shift = (254 - (magnitude >> 23)).clamped(0, 128)
    words = [shift.like(_TURNS_PER_RADIAN >> 32 * position) for position in range(7)]
    window = words[:3]
    for skipped in range(1, 5):
        window = [
            (shift >= 32 * skipped).select(new, old)
            for new, old in zip(words[skipped:], window, strict=False)
        ]
    lower, upper = (wide.shift_right(wide.Wide(*window[at : at + 2]), shift & 31).lower for at in (0, 1))
    significand = magnitude & 0x7FFFFF | 0x800000
    return wide.multiply(wide.Wide(lower, upper), wide.extended(significand, signed=False))


def _sine(x: Node, quarter_turns: int) -> Node:
    """sin(|x| + quarter_turns * pi / 2)."""
    magnitude = magnitude_bits(x)
    lower, upper = _fraction_of_a_turn(magnitude)
    nearest = upper + (1 << 29) >> 30
    turns = to_float(upper - (nearest << 30)) + to_float(lower.shifted_in_zeros(8)) * 2.0**-24
    small = magnitude.as_kind(FLOAT) < 0.5
    r = small.select(magnitude.as_kind(FLOAT), turns * (math.tau * 2.0**-32))
    quadrant = small.select(0, nearest) + quarter_turns
    odd, even = ([(-1) ** k / math.factorial(2 * k + first) for k in range(5)] for first in (1, 0))
    result = (quadrant & 1).equals(0).select(r * _polynomial(r * r, odd), _polynomial(r * r, even))
    return (magnitude < INFINITY).select((quadrant & 2).equals(0).select(result, -result), math.nan)


def sin(x: Node) -> Node:
    result = _sine(x, 0)
    return (x.as_kind(INT) < 0).select(-result, result)


def cos(x: Node) -> Node:
    return _sine(x, 1)
