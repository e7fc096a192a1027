"""Comparisons, boolean logic and bit operations."""

from __future__ import annotations

import math
from typing import Literal

from tosaport.frontends.onnx.elements import UINT32, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Stored, Wide, onnx_op
from tosaport.ir import BOOL, F32, I32, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import failing_unless, is_nan, logical_and, logical_or, widened


@onnx_op("Equal", since=7)
def equal(b: Builder, x: Stored, y: Stored) -> Value:
    return b.equal(x, y)


@onnx_op("Greater", since=7)
def greater(b: Builder, x: Stored, y: Stored) -> Value:
    return b.greater(x, y)


@onnx_op("GreaterOrEqual", since=12)
def greater_or_equal(b: Builder, x: Stored, y: Stored) -> Value:
    return b.greater_equal(x, y)


@onnx_op("Less", since=7)
def less(b: Builder, x: Stored, y: Stored) -> Value:
    return b.greater(y, x)


@onnx_op("LessOrEqual", since=12)
def less_or_equal(b: Builder, x: Stored, y: Stored) -> Value:
    return b.greater_equal(y, x)


@onnx_op("IsNaN", since=9)
def is_not_a_number(b: Builder, x: Stored) -> Value:
    return is_nan(b, x)


@onnx_op("IsInf", since=10)
def is_infinite(b: Builder, x: Wide, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    detects = {math.inf: detect_positive, -math.inf: detect_negative}
    found = [b.equal(x, infinity) for infinity, is_wanted in detects.items() if is_wanted]
    return logical_or(b, *found) if found else b.full(x.shape, 0, BOOL)


@onnx_op("Where", since=9)
def where(b: Builder, condition: Value, x: Stored, y: Stored) -> Value:
    if x.dtype.is_float and x.dtype.bits == 8:
        return b.cast(b.select(condition, b.cast(x, F32), b.cast(y, F32)), x.dtype)
    return b.select(condition, x, y)


@onnx_op("Not")
def logical_not(b: Builder, x: Value) -> Value:
    return b.op("logical_not", x)


@onnx_op("And", "Or", "Xor", since=7)
def logical(b: Builder, x: Value, y: Value, *, node: Node) -> Value:
    return b.binary(f"logical_{node.op_type.lower()}", x, y)


def _bits(b: Builder, x: Tensor) -> Value:
    """Like the numbers, but a uint32 may fill all 32 bits."""
    if x.element is UINT32:
        return b.binary("bitwise_xor", x.value, I32.min)
    return x.numbers(b)


@onnx_op("BitwiseNot", since=18)
def bitwise_not(b: Builder, x: Tensor) -> Tensor:
    return Tensor.from_numbers(b, b.op("bitwise_not", _bits(b, x)), x.element)


@onnx_op("BitwiseAnd", "BitwiseOr", "BitwiseXor", since=18)
def bitwise(b: Builder, x: Tensor, y: Tensor, *, node: Node) -> Tensor:
    name = f"bitwise_{node.op_type.removeprefix('Bitwise').lower()}"
    return Tensor.from_numbers(b, b.binary(name, _bits(b, x), _bits(b, y)), x.element)


@onnx_op("BitShift", since=11)
def bit_shift(b: Builder, x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """A shift by a negative amount, or by the type's width or more, leaves only the fill."""
    bits, amount = b.aligned(widened(b, _bits(b, x)), widened(b, _bits(b, y)))
    width = bits.dtype.bits
    is_inside = logical_and(b, b.greater_equal(amount, 0), b.greater(width, amount))
    safe = b.select(is_inside, amount, width - 1)
    if direction == "RIGHT" and not x.element.is_unsigned:
        return Tensor.from_numbers(b, b.binary("arithmetic_right_shift", bits, safe), x.element)
    result = b.select(is_inside, b.binary(f"logical_{direction.lower()}_shift", bits, safe), 0)
    if direction == "LEFT" and x.element.bits == 64 and result.dtype is not I64:
        loses_nothing = b.equal(b.binary("arithmetic_right_shift", result, safe), bits)
        is_cleared = logical_or(b, b.greater(0, amount), b.greater_equal(amount, 64))
        result = failing_unless(b, logical_or(b, loses_nothing, is_cleared), result)
    return Tensor.from_numbers(b, result, x.element)
