"""Circular and hyperbolic functions, and their inverses, to a few units in the last place of f32."""

from __future__ import annotations

import math

import numpy as np

from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide, square_root
from tosaport.tosa_builder.recipes.elementwise import elementwise, has_sign_bit, negated_where, polynomial
from tosaport.tosa_builder.recipes.powers import log1p

_LN2 = math.log(2)
_ONE_IS_LOST = 2.0**13
"""Beyond this, x * x + 1 is x * x."""


@elementwise(np.tan)
def tan(b: Builder, x: Value) -> Value:
    return divide(b, b.op("sin", x), b.op("cos", x))


def _angle_of_slope(b: Builder, slope: Value) -> Value:
    """For a slope of 0 or more. Two reflections bring it under tan(pi / 8), where the series is short."""
    is_steep = b.greater(slope, 1)
    shallow = b.select(is_steep, b.op("reciprocal", slope), slope)
    is_past_eighth = b.greater(shallow, math.tan(math.pi / 8))
    small = b.select(is_past_eighth, divide(b, b.sub(shallow, 1), b.add(shallow, 1)), shallow)
    angle = b.mul(small, polynomial(b, b.mul(small, small), [(-1) ** k / (2 * k + 1) for k in range(8)]))
    angle = b.select(is_past_eighth, b.add(angle, math.pi / 4), angle)
    return b.select(is_steep, b.sub(math.pi / 2, angle), angle)


@elementwise(np.arctan)
def atan(b: Builder, x: Value) -> Value:
    return negated_where(b, b.greater(0, x), _angle_of_slope(b, b.op("abs", x)))


@elementwise(np.arctan2)
def atan2(b: Builder, y: Value, x: Value) -> Value:
    rise, run = b.op("abs", y), b.op("abs", x)
    # Two zeros, or two infinities, have no quotient.
    slope = b.select(b.equal(rise, run), b.cast(b.greater(rise, 0), x.dtype), divide(b, rise, run))
    angle = _angle_of_slope(b, slope)
    return negated_where(b, has_sign_bit(b, y), b.select(has_sign_bit(b, x), b.sub(math.pi, angle), angle))


@elementwise(np.arcsin)
def asin(b: Builder, x: Value) -> Value:
    return atan(b, b.mul(x, b.op("rsqrt", b.mul(b.sub(1, x), b.add(1, x)))))


@elementwise(np.arccos)
def acos(b: Builder, x: Value) -> Value:
    return b.mul(_angle_of_slope(b, square_root(b, divide(b, b.sub(1, x), b.add(1, x)))), 2)


def _exponential_halves(b: Builder, size: Value) -> tuple[Value, Value]:
    """e^size / 2 and e^-size / 2. The first is finite wherever cosh is."""
    root = b.op("exp", b.mul(size, 0.5))
    rising = b.mul(b.mul(root, 0.5), root)
    return rising, b.mul(b.op("reciprocal", rising), 0.25)


@elementwise(np.sinh)
def sinh(b: Builder, x: Value) -> Value:
    size = b.op("abs", x)
    series = b.mul(x, polynomial(b, b.mul(x, x), [1 / math.factorial(odd) for odd in (1, 3, 5, 7, 9)]))
    large = negated_where(b, b.greater(0, x), b.sub(*_exponential_halves(b, size)))
    return b.select(b.greater(1, size), series, large)


@elementwise(np.cosh)
def cosh(b: Builder, x: Value) -> Value:
    return b.add(*_exponential_halves(b, b.op("abs", x)))


@elementwise(np.arcsinh)
def asinh(b: Builder, x: Value) -> Value:
    size, square = b.op("abs", x), b.mul(x, x)
    near = log1p(b, b.add(size, divide(b, square, b.add(square_root(b, b.add(square, 1)), 1))))
    result = b.select(b.greater(size, _ONE_IS_LOST), b.add(b.op("log", size), _LN2), near)
    return negated_where(b, b.greater(0, x), result)


@elementwise(np.arccosh)
def acosh(b: Builder, x: Value) -> Value:
    excess = b.sub(x, 1)
    near = log1p(b, b.add(excess, b.mul(square_root(b, excess), square_root(b, b.add(x, 1)))))
    return b.select(b.greater(x, _ONE_IS_LOST), b.add(b.op("log", x), _LN2), near)


@elementwise(np.arctanh)
def atanh(b: Builder, x: Value) -> Value:
    return b.mul(b.sub(log1p(b, x), log1p(b, b.negate(x))), 0.5)
