"""Arithmetic."""

from __future__ import annotations

import functools
import math

import numpy as np

from tosaport.frontends.onnx.elements import Tensor, float_facts
from tosaport.frontends.onnx.narrowing import is_checked_by_executor, of_numbers
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Stored, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, F64, I32, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import arithmetic, powers
from tosaport.tosa_builder.recipes.elementwise import is_finite, logical_and, widened
from tosaport.tosa_builder.recipes.rounding import convert

_LARGEST_F32 = float(np.finfo(np.float32).max)


@onnx_op("Add", since=7)
def add(b: Builder, x: Value, y: Value) -> Value:
    return b.add(x, y)


@onnx_op("Sub", since=7)
def sub(b: Builder, x: Value, y: Value) -> Value:
    return b.sub(x, y)


@onnx_op("Mul", since=7)
def mul(b: Builder, x: Tensor, y: Tensor, *, scope: Scope) -> Tensor:
    if is_checked_by_executor(scope, x.element):
        return Tensor.from_numbers(b, arithmetic.multiply(b, x.numbers(b), y.numbers(b)), x.element)
    return of_numbers(b, functools.partial(arithmetic.multiply, b), x, y)


@onnx_op("Div", since=7)
def div(b: Builder, x: Value, y: Value, *, node: Node, scope: Scope) -> Value:
    return arithmetic.divide(b, x, y, exact=scope.feeds_rounding(node))


@onnx_op("Mod", since=10)
def mod(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return (arithmetic.remainder if fmod else arithmetic.floor_remainder)(b, x, y)


@onnx_op("Sqrt", since=6)
def sqrt(b: Builder, x: Value, *, node: Node, scope: Scope) -> Value:
    return arithmetic.square_root(b, x, exact=scope.feeds_rounding(node))


@onnx_op("Pow", since=7)
def power(b: Builder, base: Tensor, exponent: Wide, *, node: Node, scope: Scope) -> Tensor:
    x, exact = widened(b, base.numbers(b)), scope.feeds_rounding(node)
    if x.dtype.is_float or not exponent.dtype.is_float:
        result = powers.power(b, x, b.cast(exponent, x.dtype if x.dtype.is_float else I64), exact=exact)
    else:
        result = _whole_base_to_float_power(b, x, exponent)
    return Tensor.from_numbers(b, result, base.element)


def _whole_base_to_float_power(b: Builder, x: Value, y: Value) -> Value:
    if x.data is not None and y.data is not None:
        return convert(b, powers.power(b, b.cast(x, F64), b.cast(y, F64)), x.dtype)
    # A whole exponent gives an exact integer, which f32 may be too short for.
    is_whole = logical_and(b, b.equal(y, b.op("floor", y)), is_finite(b, y))
    whole = powers.power(b, x, convert(b, b.select(is_whole, y, 0), I32))
    real = powers.power(b, b.cast(x, F32), b.cast(y, F32), exact=True)
    return b.select(is_whole, whole, convert(b, real, I32))


@onnx_op("Sum", since=6)
def total(b: Builder, *terms: Wide) -> Value:
    return functools.reduce(b.add, terms)


@onnx_op("Mean", since=6)
def mean(b: Builder, *terms: Wide, node: Node, scope: Scope) -> Value:
    return arithmetic.divide(b, total(b, *terms), len(terms), exact=scope.feeds_rounding(node))


@onnx_op("Max", since=6)
def maximum(b: Builder, *operands: Stored) -> Value:
    return functools.reduce(b.maximum, _bounded(b, operands, I32.min, I64.max))


@onnx_op("Min", since=6)
def minimum(b: Builder, *operands: Stored) -> Value:
    return functools.reduce(b.minimum, _bounded(b, operands, I64.min, I32.max))


def _bounded(b: Builder, operands: tuple[Value, ...], low: int, high: int) -> list[Value]:
    """An int64 constant that stands for "no bound" need not fit the i32 values that it meets."""
    if all(operand.data is not None for operand in operands):
        return list(operands)
    return [b.clamp(operand, low, high) if operand.dtype is I64 else operand for operand in operands]


@onnx_op("Clip", since=11)
def clip(b: Builder, x: Stored, low: Stored | None = None, high: Stored | None = None) -> Value:
    """An absent bound is the largest finite number, so an infinity does not pass it."""
    largest = float(float_facts(x.dtype.numpy).max) if x.dtype.is_float else math.inf
    lower, upper = _bound(low, -largest), _bound(high, largest)
    if not isinstance(lower, Value) and not isinstance(upper, Value):
        return clip_6(b, x, min=lower, max=upper)
    x = maximum(b, x, b.reshape(lower, ())) if isinstance(lower, Value) else b.clamp(x, low=lower)
    return minimum(b, x, b.reshape(upper, ())) if isinstance(upper, Value) else b.clamp(x, high=upper)


def _bound(bound: Value | None, default: float) -> Value | float:
    """As a number, where CLAMP can take it."""
    if bound is None:
        return default
    return bound if bound.data is None or np.isnan(bound.data).any() else bound.data.item()


@onnx_op("Clip", since=6)
def clip_6(b: Builder, x: Stored, *, min: float = -_LARGEST_F32, max: float = _LARGEST_F32) -> Value:
    """Where the bounds cross, the upper one wins."""
    return b.clamp(x, min if min <= max else max, max)
