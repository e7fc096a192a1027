"""Softmax over the last axis as TFLite's integer kernels compute it, in ops that an NPU has."""

from __future__ import annotations

import numpy as np

from tosaport.errors import Refusal
from tosaport.ir import I8, I16, I32, Array, DType, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes import fixed_point
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right
from tosaport.tosa_builder.recipes.fixed_point_tables import exp_of_negative
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, FixedScale, centered, rescale
from tosaport.tosa_builder.recipes.tables import interpolate, look_up_words

DIFFERENCE_BITS = 5
SUM_BITS = 12
"""The integer bits of an input's distance below its row's maximum, and of the sum of their powers."""

_LEAST_SAFE_SHIFT = 17
"""With a smaller one, RESCALE cannot take every distance between two i16."""


def input_radius(integer_bits: int, scale: FixedScale) -> int:
    """The largest input that `scale` keeps within a fixed-point number of `integer_bits`."""
    return ((1 << integer_bits) - 1 << 31 - integer_bits) >> 31 - int(scale.shift[0])


def _difference_scale(real_scale: float) -> FixedScale:
    scale = FixedScale.nearest(min(real_scale * (1 << 31 - DIFFERENCE_BITS), I32.max))
    if not real_scale > 0 or scale.shift[0] > 31:
        raise Refusal(f"beta times the input's scale is {real_scale:g}, too small for the integer kernel")
    return scale


def _below_maximum(b: Builder, x: Value) -> Value:
    return b.sub(centered(b, x), centered(b, b.reduce("reduce_max", x, [-1])))


def _scaled_differences(scale: FixedScale) -> tuple[Array, Array]:
    """For -255 to 0: each in Q5, and whether the kernel counts it at all."""
    differences = np.arange(-255, 1)
    counted = differences >= -input_radius(DIFFERENCE_BITS, scale)
    shifted = np.where(counted, differences, 0) << 31 - int(scale.shift[0])
    return (shifted * scale.multiplier + (1 << 30)) >> 31, counted


def _powers(b: Builder, x: Value, scale: FixedScale) -> tuple[Value, Value]:
    """e^(x - maximum) in Q0, and its sum in Q12."""
    scaled, counted = _scaled_differences(scale)
    places = rescale(b, _below_maximum(b, x), UNIT_SCALE, I8, output_zp=I8.max)
    powers = look_up_words(b, places, exp_of_negative(scaled, DIFFERENCE_BITS) * counted)
    return powers, b.reduce("reduce_sum", shift_right(b, powers, SUM_BITS, round=True), [-1])


def softmax_8(b: Builder, x: Value, real_scale: float, dtype: DType) -> Value:
    """From i8, where `real_scale` is beta times its scale, to i8 or i16 spanning [0, 1)."""
    powers, total = _powers(b, x, _difference_scale(real_scale))
    inverse, zeros = fixed_point.reciprocal(b, total)
    shares = shift_right(b, fixed_point.multiply(b, powers, inverse), b.sub(SUM_BITS, zeros))
    return rescale(b, shares, UNIT_SCALE.doubled(dtype.bits - 31), dtype, output_zp=dtype.min)


def log_softmax_8(b: Builder, x: Value, real_scale: float) -> Value:
    """From i8 to i8 with the scale 1/16 and the zero point 127."""
    scale = _difference_scale(real_scale)
    radius, differences = input_radius(DIFFERENCE_BITS, scale), _below_maximum(b, x)
    logarithm = fixed_point.logarithm(b, _powers(b, x, scale)[1], SUM_BITS, DIFFERENCE_BITS)
    reverse = FixedScale.nearest(2.0 ** int(scale.shift[0]) / scale.multiplier)
    least = rescale(b, b.add(logarithm, I32.min), reverse, I32, rounding="DOUBLE_ROUND")
    counted = b.greater(differences, b.maximum(least, -radius - 1))
    shifted = shift_left(b, b.select(counted, differences, 0), 31 - int(scale.shift[0]))
    result = b.sub(fixed_point.multiply(b, shifted, scale.multiplier), logarithm)
    result = fixed_point.divide_by_power_of_two(b, result, 31 - DIFFERENCE_BITS - 4)
    return b.select(counted, rescale(b, result, UNIT_SCALE, I8, output_zp=I8.max), I8.min)


def softmax_16(b: Builder, x: Value, scale: FixedScale, exp_table: Array, inverse_table: Array) -> Value:
    """`scale` maps a distance below the maximum to the inputs of `exp_table`, whose last is distance 0.
    `inverse_table` has 1 / (1 + x) over [0, 1]."""
    distances = _below_maximum(b, x)
    if scale.shift[0] < _LEAST_SAFE_SHIFT:
        # All that is beyond the table is alike, so limiting both factors changes nothing but an overflow.
        scale = FixedScale(scale.multiplier, np.maximum(scale.shift, 14))
        distances = b.maximum(distances, -(1 << int(scale.shift[0]) - 14))
    distances = rescale(b, distances, scale, I32, rounding="DOUBLE_ROUND")
    powers = centered(b, interpolate(b, rescale(b, b.add(distances, I16.max), UNIT_SCALE, I16), exp_table))
    total = b.reduce("reduce_sum", powers, [-1])
    zeros = b.op("clz", total)
    normalized = shift_right(b, shift_left(b, total, b.sub(zeros, 1)), 14, round=True)
    inverse = interpolate(b, rescale(b, b.sub(normalized, 3 << 15), UNIT_SCALE, I16), inverse_table)
    shares = shift_right(b, b.mul(powers, centered(b, inverse)), b.sub(31, zeros), round=True)
    return rescale(b, shares, UNIT_SCALE, I16)
