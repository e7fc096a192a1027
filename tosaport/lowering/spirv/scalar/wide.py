"""Integers of more than 32 bits, as two words, so that no kernel needs shaderInt64."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from tosaport.lowering.spirv.opcodes import Glsl, Opcode
from tosaport.lowering.spirv.scalar.code import FLOAT, INT, UINT, Code, Node, Pair


class Wide(NamedTuple):
    """A signed 64-bit integer."""

    lower: Node
    upper: Node


Scalar: TypeAlias = Node | Wide


def constant(code: Code, number: int) -> Wide:
    return Wide(code.constant(number), code.constant(number >> 32))


def extended(word: Node, signed: bool = True) -> Wide:
    return Wide(word, word >> 31 if signed else word.like(0))


def as_wide(number: Scalar) -> Wide:
    return number if isinstance(number, Wide) else extended(number)


def select(condition: Node, a: Wide, b: Wide) -> Wide:
    return Wide(condition.select(a.lower, b.lower), condition.select(a.upper, b.upper))


def add(a: Wide, b: Wide) -> Wide:
    lower = a.lower + b.lower
    return Wide(lower, a.upper + b.upper + lower.below(b.lower).select(1, 0))


def subtract(a: Wide, b: Wide) -> Wide:
    return Wide(a.lower - b.lower, a.upper - b.upper - a.lower.below(b.lower).select(1, 0))


def negated_if(condition: Node, a: Wide) -> Wide:
    return select(condition, subtract(constant(condition.code, 0), a), a)


def signed_product(a: Node, b: Node) -> Wide:
    lower = a * b
    if lower.high - lower.low < 0xFFFFFFFF and not (a.is_constant and b.is_constant):
        return extended(lower)  # it has a range, so it did not wrap
    extremes = [x * y >> 32 for x in (a.low, a.high) for y in (b.low, b.high)]
    product = a.apply(Opcode.SMulExtended, b, type=Pair(INT))
    return Wide(product.component(0), product.component(1).within(min(extremes), max(extremes)))


def unsigned_product(a: Node, b: Node) -> Wide:
    product = a.as_kind(UINT).apply(Opcode.UMulExtended, b.as_kind(UINT), type=Pair(UINT))
    return Wide(product.component(0).as_kind(INT), product.component(1).as_kind(INT))


def is_one_word(a: Wide) -> bool:
    return a.upper is a.lower >> 31


def multiply(a: Wide, b: Wide) -> Wide:
    if is_one_word(a) and is_one_word(b):
        return signed_product(a.lower, b.lower)
    lower, carry = unsigned_product(a.lower, b.lower)
    return Wide(lower, carry + a.lower * b.upper + a.upper * b.lower)


def less(a: Wide, b: Wide, signed: bool = True) -> Node:
    upper_less = a.upper < b.upper if signed else a.upper.below(b.upper)
    return upper_less | (a.upper.equals(b.upper) & a.lower.below(b.lower))


def equal(a: Wide, b: Wide) -> Node:
    return a.lower.equals(b.lower) & a.upper.equals(b.upper)


def shift_left(a: Wide, count: Node) -> Wide:
    part = count & 31
    # In two steps, since a shift by 32 is undefined.
    crossing = a.lower.shifted_in_zeros(1).shifted_in_zeros(31 - part)
    return select(
        count < 32, Wide(a.lower << part, a.upper << part | crossing), Wide(part.like(0), a.lower << part)
    )


def shift_right(a: Wide, count: Node, signed: bool = True) -> Wide:
    part = count & 31
    upper = a.upper >> part if signed else a.upper.shifted_in_zeros(part)
    if count.low >= 32:
        return extended(upper, signed)
    lower = a.lower.shifted_in_zeros(part) | a.upper << 1 << 31 - part
    return select(count < 32, Wide(lower, upper), extended(upper, signed))


def leading_zeros(a: Wide) -> Node:
    return a.upper.equals(0).select(63 - a.lower.glsl(Glsl.FindUMsb), 31 - a.upper.glsl(Glsl.FindUMsb))


def divide_unsigned(dividend: Wide, divisor: Wide) -> tuple[Wide, Wide]:
    """The quotient and remainder, by long division."""
    code = dividend.lower.code
    one = code.constant(1)

    def step(_: Node, words: list[Node]) -> list[Node]:
        bits, rest = Wide(*words[:2]), Wide(*words[2:])
        doubled = shift_left(rest, one)
        doubled = Wide(doubled.lower | bits.upper.shifted_in_zeros(31), doubled.upper)
        fits = (rest.upper < 0) | ~less(doubled, divisor, signed=False)
        lower, upper = shift_left(bits, one)
        return [lower | fits.select(1, 0), upper, *select(fits, subtract(doubled, divisor), doubled)]

    words = code.loop(64, [*dividend, *constant(code, 0)], step)
    return Wide(*words[:2]), Wide(*words[2:])


def to_float(a: Wide, signed: bool) -> Node:
    negative = a.upper < 0 if signed else a.upper.like(0) < 0
    magnitude = negated_if(negative, a)
    zeros = leading_zeros(magnitude).minimum(63)
    rest, top = shift_left(magnitude, zeros)
    # The dropped bits only break ties, so one bit stands for them all.
    rounded = (top | rest.equals(0).select(0, 1)).apply(Opcode.ConvertUToF, type=FLOAT)
    result = rounded * (127 + 32 - zeros << 23).as_kind(FLOAT)
    return negative.select(-result, result)


def from_float(x: Node) -> Wide:
    """Drops the fraction."""
    magnitude = x.glsl(Glsl.FAbs)
    upper = (magnitude * 2.0**-32).glsl(Glsl.Trunc)
    words = (
        part.apply(Opcode.ConvertFToU, type=UINT).as_kind(INT)
        for part in (magnitude - upper * 2.0**32, upper)
    )
    return negated_if(x < 0.0, Wide(*words))
