"""Float arithmetic that every device does alike. A narrow float is held as the f32 of the same value.

Vulkan leaves the direction of rounding to the device, lets a division be off by 2.5 units in the last place,
and lets GLSL's instructions ignore NaN, infinity and -0 in every mode. So much of this works on the bits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tosaport.ir import BF16, F8E4M3, F8E5M2, F16, F32, DType
from tosaport.lowering.spirv.opcodes import Glsl, Opcode
from tosaport.lowering.spirv.scalar.code import FLOAT, INT, Node

SIGN, MAGNITUDE, INFINITY, QUIET_NAN = 0x80000000, 0x7FFFFFFF, 0x7F800000, 0x7FC00000
LEAST_NORMAL = 1 << 23
_ALWAYS_WHOLE = 127 + 23 << 23


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    largest: float
    has_infinity: bool

    def first_special(self, all_ones: int) -> int:
        """The least stored magnitude that is not a finite number."""
        return all_ones >> self.fraction_bits << self.fraction_bits if self.has_infinity else all_ones


_FORMATS = {
    F16: _Format(10, 15, 65504, True),
    F8E5M2: _Format(2, 15, 57344, True),
    F8E4M3: _Format(3, 7, 448, False),
}


def magnitude_bits(x: Node) -> Node:
    return x.as_kind(INT) & MAGNITUDE


def absolute(x: Node) -> Node:
    return magnitude_bits(x).as_kind(FLOAT)


def is_nan(x: Node) -> Node:
    return magnitude_bits(x) > INFINITY


def to_float(n: Node) -> Node:
    return n.apply(Opcode.ConvertSToF, type=FLOAT)


def to_integer(x: Node) -> Node:
    """Only for an `x` that `has_integer`: with any other, even if unused, a kernel may do anything at all."""
    return x.apply(Opcode.ConvertFToS, type=INT)


def has_integer(x: Node, bits: int, signed: bool) -> Node:
    """Whether `x`, less its fraction, fits in `bits`."""
    low, high = (-1 << bits - 1, (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    too_large = (x.as_kind(INT) < 0).select(_least_float_from(1 - low), _least_float_from(high + 1))
    return magnitude_bits(x) < too_large


def _least_float_from(number: int) -> int:
    """The bits of the least f32 that is `number` or more."""
    nearest = np.float32(number)
    return int(nearest.view(np.int32)) + (int(nearest) < number)


def with_sign_of(magnitude: Node, model: Node) -> Node:
    return (magnitude.as_kind(INT) | model.as_kind(INT) & SIGN).as_kind(FLOAT)


def _is_zero(x: Node) -> bool:
    return x.is_constant and not x.literal & MAGNITUDE


def _zero_or_nan(is_defined: Node, sign: Node) -> Node:
    return is_defined.select(sign & SIGN, QUIET_NAN).as_kind(FLOAT)


# lavapipe takes x - x, 0 * x and 0 / x for 0 even when told not to, so these three spell that out.


def subtract(a: Node, b: Node) -> Node:
    return _zero_or_nan(magnitude_bits(a) < INFINITY, a.code.constant(0)) if a is b else a - b


def multiply(a: Node, b: Node) -> Node:
    if not (_is_zero(a) or _is_zero(b)):
        return a * b
    bits = a.as_kind(INT) ^ b.as_kind(INT)
    return _zero_or_nan(bits & MAGNITUDE < INFINITY, bits)


def _divide_roughly(a: Node, b: Node) -> Node:
    if not _is_zero(a):
        return a / b
    bits = a.as_kind(INT) ^ b.as_kind(INT)
    return _zero_or_nan(((bits & MAGNITUDE) - 1).below(INFINITY), bits)


def divide(a: Node, b: Node) -> Node:
    """Rounded to nearest, where both operands and the result are normal numbers."""
    if b.is_constant and not b.literal % LEAST_NORMAL and 0 < (exponent := b.literal >> 23 & 0xFF) < 254:
        return a * b.code.word(b.literal & SIGN | 254 - exponent << 23, FLOAT)
    (top, top_exponent), (bottom, bottom_exponent) = _unpacked(a), _unpacked(b)
    doubling = (top < bottom).select(1, 0)
    exponent_bits = top_exponent - bottom_exponent - doubling + 127
    magnitude = _rounded_ratio(top << doubling, bottom) + (exponent_bits - 1 << 23)
    quotient = (magnitude | (a.as_kind(INT) ^ b.as_kind(INT)) & SIGN).as_kind(FLOAT)
    normal = [(bits - 1).below(254) for bits in (top_exponent, bottom_exponent, exponent_bits)]
    return (normal[0] & normal[1] & normal[2]).select(quotient, _divide_roughly(a, b))


def _unpacked(x: Node) -> tuple[Node, Node]:
    """The significand, of 24 bits, and the biased exponent."""
    return x.as_kind(INT) & LEAST_NORMAL - 1 | LEAST_NORMAL, magnitude_bits(x) >> 23


def _rounded_ratio(top: Node, bottom: Node) -> Node:
    """The integer nearest to 2^23 * top / bottom, which is never a tie. Remainders are small, and exact."""
    inverse = 1.0 / to_float(bottom)
    estimate = to_integer(to_float(top) * inverse * 2.0**23)
    estimate += to_integer(to_float((top << 23) - estimate * bottom) * inverse)
    twice_the_rest = (top << 23) - estimate * bottom << 1
    return estimate + (twice_the_rest > bottom).select(1, (twice_the_rest < -bottom).select(-1, 0))


def extremum(a: Node, b: Node, largest: bool, keep_nan: bool) -> Node:
    if a.is_constant:
        a, b = b, a
    if keep_nan and is_nan(b).high == 0:
        return (a < b if largest else a > b).select(b, a)
    return ((a > b if largest else a < b) | is_nan(a if keep_nan else b)).select(a, b)


def whole(x: Node, direction: Glsl) -> Node:
    return (magnitude_bits(x) < _ALWAYS_WHOLE).select(with_sign_of(absolute(x.glsl(direction)), x), x)


def round_half_away(x: Node) -> Node:
    truncated = whole(x, Glsl.Trunc)
    return (absolute(x - truncated) >= 0.5).select(truncated + with_sign_of(x.like(1.0), x), truncated)


def rounded(x: Node, dtype: DType) -> Node:
    """The nearest value of `dtype`, ties to even."""
    if dtype is F32:
        return x
    bits = x.as_kind(INT)
    if dtype is BF16:
        return is_nan(x).select(QUIET_NAN, bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).as_kind(FLOAT)
    form = _FORMATS[dtype]
    magnitude = magnitude_bits(x).minimum(129 + form.bias << 23)
    # The bits of the distance between the format's values here. It is a power of two, so scaling is exact.
    step = (magnitude & INFINITY).maximum(128 - form.bias << 23) - (form.fraction_bits << 23)
    steps = (magnitude.as_kind(FLOAT) * ((254 << 23) - step).as_kind(FLOAT)).glsl(Glsl.RoundEven)
    nearest = absolute(steps * step.as_kind(FLOAT))
    nearest = (nearest > form.largest).select(math.inf if form.has_infinity else math.nan, nearest)
    return with_sign_of(is_nan(x).select(math.nan, nearest), x)


def decode(bits: Node, dtype: DType) -> Node:
    """From the stored bits, sign-extended."""
    if dtype is F32 or dtype is BF16:
        return (bits << 32 - dtype.bits).as_kind(FLOAT)
    form, all_ones = _FORMATS[dtype], (1 << dtype.bits - 1) - 1
    magnitude = bits & all_ones
    aligned = magnitude << 23 - form.fraction_bits
    tiny = to_float(magnitude) * 2.0 ** (1 - form.bias - form.fraction_bits)
    finite = (magnitude < 1 << form.fraction_bits).select(
        tiny.as_kind(INT), aligned + (127 - form.bias << 23)
    )
    is_finite = magnitude < form.first_special(all_ones)
    return (is_finite.select(finite, aligned | INFINITY) | bits & SIGN).as_kind(FLOAT)


def encode(x: Node, dtype: DType) -> Node:
    """The bits to store, sign-extended, for a value that `dtype` can hold."""
    bits = x.as_kind(INT)
    if dtype is F32 or dtype is BF16:
        return bits >> 32 - dtype.bits
    form, all_ones = _FORMATS[dtype], (1 << dtype.bits - 1) - 1
    magnitude, least_normal = magnitude_bits(x), 128 - form.bias << 23
    tiny = to_integer(
        magnitude.minimum(least_normal).as_kind(FLOAT) * 2.0 ** (form.bias + form.fraction_bits - 1)
    )
    normal = magnitude - (127 - form.bias << 23) >> 23 - form.fraction_bits
    stored = (magnitude < least_normal).select(tiny, normal.minimum(form.first_special(all_ones)))
    return (magnitude > INFINITY).select(all_ones, stored) | bits >> 31 & ~all_ones
