"""Narrow floats, held as the f32 of the same value, and the rules for NaN.

Conversions use integer arithmetic, since Vulkan leaves the rounding of its own to the device.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tosaport.ir import BF16, F8E4M3, F8E5M2, F16, F32, DType
from tosaport.lowering.spirv.opcodes import Glsl, Opcode
from tosaport.lowering.spirv.scalar.code import BOOL, FLOAT, INT, Node

SIGN, MAGNITUDE, INFINITY, QUIET_NAN = 0x80000000, 0x7FFFFFFF, 0x7F800000, 0x7FC00000


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    largest: float
    has_infinity: bool


_FORMATS = {
    F16: _Format(10, 15, 65504, True),
    F8E5M2: _Format(2, 15, 57344, True),
    F8E4M3: _Format(3, 7, 448, False),
}


def is_nan(x: Node) -> Node:
    if x.is_constant:
        return x.code.constant(x.literal & MAGNITUDE > INFINITY, BOOL)
    return x.apply(Opcode.IsNan, type=BOOL)


def with_sign_of(magnitude: Node, model: Node) -> Node:
    return (magnitude.as_kind(INT) | model.as_kind(INT) & SIGN).as_kind(FLOAT)


def _is_zero(x: Node) -> bool:
    return x.is_constant and not x.literal & MAGNITUDE


def _zero_or_nan(is_defined: Node, sign: Node) -> Node:
    return is_defined.select(sign & SIGN, QUIET_NAN).as_kind(FLOAT)


# lavapipe takes x - x, 0 * x and 0 / x for 0 even when told not to, so these three spell that out.


def subtract(a: Node, b: Node) -> Node:
    return _zero_or_nan(a.as_kind(INT) & MAGNITUDE < INFINITY, a.code.constant(0)) if a is b else a - b


def multiply(a: Node, b: Node) -> Node:
    if not (_is_zero(a) or _is_zero(b)):
        return a * b
    bits = a.as_kind(INT) ^ b.as_kind(INT)
    return _zero_or_nan(bits & MAGNITUDE < INFINITY, bits)


def divide(a: Node, b: Node) -> Node:
    if not _is_zero(a):
        return a / b
    bits = a.as_kind(INT) ^ b.as_kind(INT)
    return _zero_or_nan(((bits & MAGNITUDE) - 1).below(INFINITY), bits)


def extremum(a: Node, b: Node, largest: bool, keep_nan: bool) -> Node:
    if a.is_constant:
        a, b = b, a
    if keep_nan and is_nan(b).high == 0:
        return (a < b if largest else a > b).select(b, a)
    return ((a > b if largest else a < b) | is_nan(a if keep_nan else b)).select(a, b)


def round_half_away(x: Node) -> Node:
    whole = x.glsl(Glsl.Trunc)
    return ((x - whole).glsl(Glsl.FAbs) >= 0.5).select(whole + with_sign_of(x.like(1.0), x), whole)


def rounded(x: Node, dtype: DType) -> Node:
    """The nearest value of `dtype`, ties to even."""
    if dtype is F32:
        return x
    bits = x.as_kind(INT)
    if dtype is BF16:
        return is_nan(x).select(QUIET_NAN, bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).as_kind(FLOAT)
    form = _FORMATS[dtype]
    # Adding this leaves exactly the format's precision in the sum, and the f32 addition rounds.
    exponent = (bits & INFINITY).clamped(128 - form.bias << 23, 129 + form.bias << 23)
    bulk = (exponent + (23 - form.fraction_bits << 23)).as_kind(FLOAT)
    magnitude = x.glsl(Glsl.FAbs) + bulk - bulk
    return with_sign_of(
        (magnitude > form.largest).select(math.inf if form.has_infinity else math.nan, magnitude), x
    )


def decode(bits: Node, dtype: DType) -> Node:
    """From the stored bits, sign-extended."""
    if dtype is F32 or dtype is BF16:
        return (bits << 32 - dtype.bits).as_kind(FLOAT)
    form, all_ones = _FORMATS[dtype], (1 << dtype.bits - 1) - 1
    magnitude = bits & all_ones
    aligned = magnitude << 23 - form.fraction_bits
    tiny = magnitude.apply(Opcode.ConvertSToF, type=FLOAT) * 2.0 ** (1 - form.bias - form.fraction_bits)
    finite = (magnitude < 1 << form.fraction_bits).select(
        tiny.as_kind(INT), aligned + (127 - form.bias << 23)
    )
    first_special = all_ones >> form.fraction_bits << form.fraction_bits if form.has_infinity else all_ones
    return ((magnitude < first_special).select(finite, aligned | INFINITY) | bits & SIGN).as_kind(FLOAT)


def encode(x: Node, dtype: DType) -> Node:
    """The bits to store, sign-extended, for a value that `dtype` can hold."""
    bits = x.as_kind(INT)
    if dtype is F32 or dtype is BF16:
        return bits >> 32 - dtype.bits
    form, all_ones = _FORMATS[dtype], (1 << dtype.bits - 1) - 1
    magnitude = bits & MAGNITUDE
    tiny = (magnitude.as_kind(FLOAT) * 2.0 ** (form.bias + form.fraction_bits - 1)).apply(
        Opcode.ConvertFToS, type=INT
    )
    normal = magnitude - (127 - form.bias << 23) >> 23 - form.fraction_bits
    infinity = all_ones >> form.fraction_bits << form.fraction_bits if form.has_infinity else all_ones
    stored = (magnitude < 128 - form.bias << 23).select(tiny, normal.minimum(infinity))
    return (magnitude > INFINITY).select(all_ones, stored) | bits >> 31 & ~all_ones
