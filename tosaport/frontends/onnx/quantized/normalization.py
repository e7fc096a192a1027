"""Normalization of a quantized tensor by its own statistics, to about 24 bits, in int32."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tosaport.frontends.onnx.quantized.grid import StaysFloat
from tosaport.frontends.onnx.quantized.sums import Integers
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right, split_bits
from tosaport.tosa_builder.recipes.rescale import centered

_BITS = 29
"""Each row is shifted left until its largest deviation has this many bits."""

_HALF_BITS = 15
"""Squares are summed in two halves, so that the sums fit int32."""

_MAX_LENGTH = (1 << 16) - 1
_LONG = 1024
"""In a longer row, what rounding takes from each square can add up to a 16-bit step."""

_MOST_QUADRUPLINGS = 10


def standardized(
    b: Builder, x: Integers, axes: Sequence[int], epsilon: float, *, subtracts_mean: bool = True
) -> Integers:
    """d / sqrt(mean(d^2) + epsilon), where d is `x`, or `x` less its mean. A row of zeros stays zero."""
    length = math.prod(x.value.shape[axis] for axis in axes)
    stretch = length if subtracts_mean else 1
    if length > _MAX_LENGTH or stretch << x.value.dtype.bits > 1 << _BITS:
        raise StaysFloat(f"its statistics over {length} elements do not fit int32")
    floor = math.sqrt(epsilon) * stretch / float(x.scale)
    if not floor < (1 << _BITS) - 1:
        raise StaysFloat(f"its epsilon of {epsilon:g} does not fit its scale")
    deviations, largest = _deviations(b, x, axes, stretch, subtracts_mean)
    bits, lifted_floor = _headroom(b, largest, floor)
    deviations = shift_left(b, deviations, bits)
    mantissa, quadruplings = _sum_of_squares(b, deviations, lifted_floor, axes, length)
    products = b.mul(deviations, _inverse_root(b, mantissa), shift=_BITS)
    result = shift_right(b, products, b.sub(_MOST_QUADRUPLINGS, quadruplings), round=True)
    # These shifts leave d / sqrt(sum(d^2)), which is at most 1, times 2^27.5.
    return Integers(result, np.asarray(math.sqrt(length) * 2**-27.5), 1 << 28, error=2)


def _deviations(
    b: Builder, x: Integers, axes: Sequence[int], stretch: int, subtracts_mean: bool
) -> tuple[Value, Value]:
    """Times `stretch`, which makes them whole; and the size of each row's largest.

    The extremes are found before widening, as some NPUs cannot find those of an i32.
    """
    extremes = b.reduce("reduce_max", x.value, axes), b.reduce("reduce_min", x.value, axes)
    deviations, most, least = (centered(b, value, x.zero_point) for value in (x.value, *extremes))
    if subtracts_mean:
        total = b.reduce("reduce_sum", deviations, axes)
        deviations, most, least = (b.sub(b.mul(value, stretch), total) for value in (deviations, most, least))
    return deviations, b.maximum(most, b.sub(0, least))


def _headroom(b: Builder, largest: Value, floor: float) -> tuple[Value, Value]:
    """How far each row may be shifted left, and `floor`, the root of epsilon, shifted so."""
    least = max(math.ceil(floor), 1)
    bits, most_bits = b.sub(b.op("clz", b.maximum(largest, least)), 32 - _BITS), _BITS - least.bit_length()
    return bits, shift_right(b, round(math.ldexp(floor, most_bits)), b.sub(most_bits, bits))


def _sum_of_squares(
    b: Builder, deviations: Value, floor: Value, axes: Sequence[int], length: int
) -> tuple[Value, Value]:
    """Each row's sum of deviation^2 + floor^2, over 2^44 and times the power of 4 that gives it 30 or 31
    bits; and the exponent of that power."""

    def summed(x: Value) -> Value:
        return b.reduce("reduce_sum", x, axes)

    squares = b.add(b.mul(deviations, deviations, shift=_BITS), b.mul(floor, floor, shift=_BITS))
    high, low = map(summed, split_bits(b, squares, _HALF_BITS))
    if length > _LONG:
        rounded_away = shift_left(b, b.mul(deviations, deviations), 32 - _BITS)
        low = b.add(low, shift_right(b, summed(shift_right(b, rounded_away, 32 - _HALF_BITS)), _HALF_BITS))
    carry, low = split_bits(b, low, _HALF_BITS)
    # Only a row without deviations has a smaller sum, and its result is zero whatever that is.
    high = b.maximum(b.add(high, carry), 1 << 30 - 2 * _MOST_QUADRUPLINGS)
    quadruplings = shift_right(b, b.sub(b.op("clz", high), 1), 1)
    bits = shift_left(b, quadruplings, 1)
    fraction = shift_right(b, shift_left(b, low, _HALF_BITS), b.sub(2 * _HALF_BITS, bits))
    return b.add(shift_left(b, high, bits), fraction), quadruplings


def _inverse_root(b: Builder, x: Value) -> Value:
    """By Newton's method, from 31 fractional bits to 29. From 1/4 to 1, the first guess is within 9%."""
    guess = b.sub(round(2.13 * 2**29), b.mul(x, round(1.215 * 2**29), shift=31))
    for _ in range(3):
        near_one = b.mul(b.mul(x, guess, shift=31), guess, shift=29)
        guess = b.mul(guess, b.sub(3 << 29, near_one), shift=30)
    return guess
