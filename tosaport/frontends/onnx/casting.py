"""ONNX's Cast, between any two element types."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import numpy as np

from tosaport.frontends.onnx.elements import BOOLEAN, FLOAT8E8M0, UINT32, Element, Tensor, float_facts
from tosaport.ir import F32, I32, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import logical_or, widened
from tosaport.tosa_builder.recipes.rounding import convert, round_half_away, round_half_even, round_to_bits

RoundMode: TypeAlias = Literal["up", "down", "nearest"]


def cast_tensor(
    b: Builder, x: Tensor, to: Element, *, saturate: bool = True, round_mode: RoundMode = "up"
) -> Tensor:
    """`saturate` and `round_mode` are Cast's attributes, for floats of 8 bits and fewer."""
    if x.element is to:
        return x
    if x.element.offset and x.element.bits < 32 and to.is_float:
        numbers = b.add(b.cast(x.value, F32), x.element.offset)
    elif x.element is UINT32 and x.value.data is None and to.bits <= 32 and not to.is_float:
        numbers = b.binary("bitwise_xor", x.value, I32.min)
    else:
        numbers = x.numbers(b)
    if to is FLOAT8E8M0:
        return Tensor(_power_of_two(b, b.cast(numbers, F32), saturate, round_mode), to)
    if to.is_float and to.bits <= 8:
        return Tensor(_small_float(b, b.cast(numbers, F32), to, saturate), to)
    if to.is_float or to is BOOLEAN:
        return Tensor(b.cast(numbers, to.held), to)
    if to is UINT32 and numbers.dtype.is_float and numbers.data is None:
        numbers = widened(b, numbers)
        numbers = b.select(b.greater_equal(numbers, 2.0**31), b.sub(numbers, 2.0**32), numbers)
    if to.bits < 8 and numbers.dtype.is_float:
        numbers = round_half_away(b, numbers)  # as onnxruntime does, for these types alone
    is_exact = numbers.data is not None
    whole = convert(b, numbers, I64 if is_exact else I32) if numbers.dtype.is_float else numbers
    return Tensor.from_numbers(b, whole, to)


def _small_float(b: Builder, x: Value, to: Element, saturate: bool) -> Value:
    facts = float_facts(to.numpy)
    largest, smallest = float(facts.max), float(facts.smallest_subnormal)
    if saturate or to.bits < 8:
        x = b.clamp(x, -largest, largest)
    if to.held is not F32:
        return b.cast(x, to.held)
    subnormal = b.mul(round_half_even(b, b.mul(x, 1 / smallest)), smallest)
    is_subnormal = b.greater(float(facts.smallest_normal), b.op("abs", x))
    rounded = b.select(is_subnormal, subnormal, round_to_bits(b, x, facts.nmant + 1))
    # Formats of under 8 bits have no NaN, and those of 8 bits here have no infinity.
    return b.select(b.greater_equal(largest, b.op("abs", rounded)), rounded, math.nan if to.bits == 8 else 0)


def _power_of_two(b: Builder, x: Value, saturate: bool, round_mode: RoundMode) -> Value:
    least, most = 2.0**-127, 2.0**127
    size = b.op("abs", x)
    inside = b.clamp(size, least, most)
    scale = b.select(b.greater(inside, 1), b.const(np.float32(2.0**-32)), 2.0**32)  # away from both ends
    scaled = b.mul(inside, scale)
    near = round_to_bits(b, scaled, 1)
    below = b.select(b.greater(near, scaled), b.mul(near, 0.5), near)
    goes_up = b.greater(scaled, below) if round_mode == "up" else b.greater_equal(scaled, b.mul(below, 1.5))
    result = below if round_mode == "down" else b.select(goes_up, b.mul(below, 2), below)
    # The least is subnormal, which arithmetic may flush to zero and a SELECT does not.
    result = b.select(b.greater_equal(least, size), least, b.mul(result, b.op("reciprocal", scale)))
    if saturate:
        return result
    return b.select(logical_or(b, b.greater(least, size), b.greater(size, most)), math.nan, result)
