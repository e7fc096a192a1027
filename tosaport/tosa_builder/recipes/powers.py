"""Powers for any base and exponent, and exponentials and logarithms that stay accurate near zero."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tosaport.ir import F32, Array, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide, square_root
from tosaport.tosa_builder.recipes.elementwise import (
    elementwise,
    failing_unless,
    has_sign_bit,
    is_finite,
    logical_and,
    logical_or,
    negated_where,
    polynomial,
)
from tosaport.tosa_builder.recipes.rounding import is_odd

_LARGEST_MULTIPLIED_OUT = 16


def _fold_power(x: Array, y: Array) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.where(y >= 0, np.power(x, np.maximum(y, 0)), np.power(x, y & 1) * (np.abs(x) == 1))


@elementwise(_fold_power)
def power(b: Builder, x: Value, y: Value, *, exact: bool = False) -> Value:
    """As C's pow, whereas TOSA's POW takes only a positive base. Integers round toward zero."""
    if not x.dtype.is_float:
        return _integer_power(b, x, y)
    if y.data is None or y.size != 1:
        return _any_power(b, x, y)
    exponent = float(y.data.item())
    if exponent == 0:
        return b.full(x.shape, 1, x.dtype)
    if abs(exponent) == 0.5:
        # Unlike a root, the power is the same for -0 and -inf as for 0 and inf.
        base = b.select(b.equal(x, -math.inf), math.inf, x)
        return b.op("abs", square_root(b, base, exact=exact) if exponent > 0 else b.op("rsqrt", base))
    if not exponent.is_integer() or abs(exponent) > _LARGEST_MULTIPLIED_OUT:
        return _any_power(b, x, y)
    return _multiplied_out(b, x if exponent > 0 else b.op("reciprocal", x), int(abs(exponent)))


def _multiplied_out(b: Builder, x: Value, count: int) -> Value:
    if count == 1:
        return x
    root = _multiplied_out(b, x, count // 2)
    square = b.mul(root, root)
    return b.mul(square, x) if count % 2 else square


def _any_power(b: Builder, x: Value, y: Value) -> Value:
    size = b.op("abs", x)
    is_base_ordinary = logical_and(b, is_finite(b, x), b.greater(size, 0))
    is_exponent_finite = is_finite(b, y)
    ordinary = b.op("pow", b.select(is_base_ordinary, size, 1), b.select(is_exponent_finite, y, 0))
    limit = b.op("exp", b.mul(y, b.op("log", size)))
    result = b.select(logical_and(b, is_base_ordinary, is_exponent_finite), ordinary, limit)
    result = b.select(
        logical_or(b, b.equal(y, 0), logical_and(b, b.equal(size, 1), b.equal(y, y))), 1, result
    )
    result = b.select(b.equal(x, 1), 1, result)
    if x.data is not None and not np.signbit(x.data).any():
        return result
    has_fraction = b.greater(y, b.op("floor", y))
    is_odd_power = logical_and(b, b.op("logical_not", has_fraction), is_odd(b, y))
    result = negated_where(b, logical_and(b, has_sign_bit(b, x), is_odd_power), result)
    return b.select(logical_and(b, b.greater(0, x), is_base_ordinary, has_fraction), math.nan, result)


def _integer_power(b: Builder, x: Value, y: Value) -> Value:
    # Past an exponent of 31, and below 0, only a base of 1 or -1 needs more than the exponent's parity.
    parity = b.binary("bitwise_and", y, 1)
    count = b.select(logical_or(b, b.greater(0, y), b.greater(y, 31)), b.add(parity, 2), y)
    result, square = b.full((), 1, x.dtype), x
    for bit in range(5 if count.data is None else max(int(count.data.max()).bit_length(), 1)):
        has_bit = b.greater(b.binary("bitwise_and", count, 1 << bit), 0)
        result, square = b.mul(result, b.select(has_bit, square, 1)), b.mul(square, square)
    size = b.op("abs", b.cast(x, F32))
    result = b.select(logical_and(b, b.greater(0, y), b.greater(size, 1)), 0, result)
    logarithm = b.mul(b.op("log", b.maximum(size, 1)), b.cast(y, F32))
    return failing_unless(b, b.greater(31 * math.log(2) - 1e-5, logarithm), result)


@elementwise(np.log1p)
def log1p(b: Builder, x: Value) -> Value:
    ratio = divide(b, x, b.add(x, 2))
    series = b.mul(ratio, polynomial(b, b.mul(ratio, ratio), [2 / odd for odd in (1, 3, 5, 7)]))
    return b.select(b.greater(0.25, b.op("abs", x)), series, b.op("log", b.add(x, 1)))


@elementwise(np.expm1)
def expm1(b: Builder, x: Value) -> Value:
    series = b.mul(x, polynomial(b, x, [1 / math.factorial(order) for order in range(1, 7)]))
    return b.select(b.greater(0.25, b.op("abs", x)), series, b.sub(b.op("exp", x), 1))
