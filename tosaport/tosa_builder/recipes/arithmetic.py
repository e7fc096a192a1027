"""Division, remainders and roots, which TOSA has no ops for.

`exact` asks for the correctly rounded result, as a value must be before it is rounded or compared:
in f32, 41 * (1 / 41) is less than 1.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array, Value
from tosaport.tosa_builder.builder import Builder, Operand
from tosaport.tosa_builder.recipes.elementwise import (
    elementwise,
    is_finite,
    logical_and,
    negated_where,
    not_equal,
)
from tosaport.tosa_builder.recipes.rounding import round_to_bits

_REMAINDER_STEPS = 11
"""Each step takes 12 bits off the quotient, and an f32 quotient has up to 128."""


def multiply(b: Builder, x: Operand, y: Operand) -> Value:
    """In the operands' own type: narrow integers wrap."""
    x, y = b.aligned(x, y)
    return b.cast(b.mul(x, y), x.dtype)


@elementwise()
def absolute(b: Builder, x: Value) -> Value:
    return b.op("abs", x)


@elementwise()
def negative(b: Builder, x: Value) -> Value:
    return b.negate(x)


@elementwise(np.sign)
def sign(b: Builder, x: Value) -> Value:
    """Zeros and NaNs stay as they are."""
    return b.select(b.greater(x, 0), 1, b.select(b.greater(0, x), -1, x))


def _upper_half(b: Builder, x: Value) -> Value:
    """`x` rounded to 12 significant bits, scaled on the way so that nothing overflows."""
    return b.mul(round_to_bits(b, b.mul(x, 2.0**-13), 12), 2.0**13)


def _residual(b: Builder, x: Value, first: Value, second: Value) -> Value:
    """x - first * second, for a product near `x`. Each partial product is exact."""
    first_high, second_high = _upper_half(b, first), _upper_half(b, second)
    for left in (first_high, b.sub(first, first_high)):
        for right in (second_high, b.sub(second, second_high)):
            x = b.sub(x, b.mul(left, right))
    return x


def _corrected(b: Builder, estimate: Value, correction: Value) -> Value:
    return b.select(is_finite(b, correction), b.add(estimate, correction), estimate)


def _check_divisor(y: Array) -> None:
    if y.dtype.kind == "i" and not y.all():
        raise ModelError("an integer division by the constant 0")


def _fold_remainder(x: Array, y: Array) -> Any:
    _check_divisor(y)
    return np.fmod(x, y)


def _fold_quotient(x: Array, y: Array) -> Any:
    return (x - _fold_remainder(x, y)) // y if x.dtype.kind == "i" else x / y


@elementwise(_fold_quotient)
def divide(b: Builder, x: Value, y: Value, *, exact: bool = False) -> Value:
    """Integers round toward zero."""
    if not x.dtype.is_float:
        return b.op("intdiv", x, y)
    if y.data is not None and (np.abs(y.data[y.data != 0]) < np.finfo(np.float32).tiny).any():
        scale = np.where(np.abs(y.data) < 1, 2.0**24, 1)  # so that the reciprocal does not overflow
        x, y = b.mul(x, scale), b.mul(y, scale)
    inverse = b.op("reciprocal", y)
    quotient = b.mul(x, inverse)
    if not exact or (y.data is not None and (np.abs(np.frexp(y.data)[0]) == 0.5).all()):
        return quotient
    return _corrected(b, quotient, b.mul(_residual(b, x, quotient, y), inverse))


@elementwise(np.sqrt)
def square_root(b: Builder, x: Value, *, exact: bool = False) -> Value:
    inverse = b.op("rsqrt", x)
    root = b.op("reciprocal", inverse)
    if not exact:
        return root
    return _corrected(b, root, b.mul(_residual(b, x, root, root), b.mul(inverse, 0.5)))


@elementwise(_fold_remainder)
def remainder(b: Builder, x: Value, y: Value) -> Value:
    """Exact, with the sign of `x`, as C's % and fmod."""
    if x.dtype.is_float:
        return _float_remainder(b, x, y)
    divisor = b.select(b.equal(y, -1), 1, y)  # the least integer over -1 would overflow
    return b.sub(x, b.mul(b.op("intdiv", x, divisor), divisor))


def _float_remainder(b: Builder, x: Value, y: Value) -> Value:
    size, divisor = b.op("abs", x), b.op("abs", y)
    # The steps need room above the dividend, so the very largest go through as two halves.
    is_halved = b.greater_equal(size, 2.0**127)
    rest = b.select(is_halved, b.mul(size, 0.5), size)
    if divisor.data is None or (divisor.data < 1).any():
        # The quotient could overflow, so first take out a huge multiple of the divisor.
        multiple = b.select(b.greater(1, divisor), b.mul(divisor, 2.0**127), divisor)
        rest = _positive_remainder(b, rest, multiple)
    rest = _positive_remainder(b, rest, divisor)
    rest = b.select(is_halved, b.add(rest, rest), rest)
    rest = b.select(b.greater_equal(rest, divisor), b.sub(rest, divisor), rest)
    return negated_where(b, b.greater(0, x), rest)


def _positive_remainder(b: Builder, x: Value, y: Value) -> Value:
    high = b.select(b.greater(1, y), round_to_bits(b, y, 12), _upper_half(b, y))
    inverse, low, rest = b.op("reciprocal", y), b.sub(y, high), x
    for _ in range(_REMAINDER_STEPS):
        # A whole count of only 12 bits makes both products, and so both differences, exact.
        count = b.op("floor", b.add(_upper_half(b, b.mul(rest, inverse)), 0.5))
        rest = b.sub(b.sub(rest, b.mul(count, high)), b.mul(count, low))
    return b.select(b.greater(y, x), x, b.select(b.greater(0, rest), b.add(rest, y), rest))


def _opposes(b: Builder, rest: Value, y: Value) -> Value:
    return logical_and(b, not_equal(b, rest, 0), b.binary("logical_xor", b.greater(0, rest), b.greater(0, y)))


@elementwise()
def floor_remainder(b: Builder, x: Value, y: Value) -> Value:
    """Exact, with the sign of `y`, as Python's %."""
    rest = remainder(b, x, y)
    result = b.add(rest, b.select(_opposes(b, rest, y), y, 0))
    if not x.dtype.is_float:
        return result
    signed_zero = b.mul(b.clamp(y, -1, 1), 0)
    return b.select(b.equal(result, 0), signed_zero, result)


@elementwise()
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    """Floats give the floor of the exact quotient: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10."""
    quotient = divide(b, x, y, exact=True)
    if x.dtype.is_float:
        whole = b.op("floor", quotient)
        rest = _residual(b, x, whole, y)
        return b.sub(whole, b.cast(logical_and(b, is_finite(b, rest), _opposes(b, rest, y)), x.dtype))
    return b.sub(quotient, b.cast(_opposes(b, b.sub(x, b.mul(quotient, y)), y), x.dtype))


def lowest(x: Value) -> float:
    """The value of `x`'s type that no other is below."""
    return -math.inf if x.dtype.is_float else x.dtype.min


def highest(x: Value) -> float:
    return math.inf if x.dtype.is_float else x.dtype.max
