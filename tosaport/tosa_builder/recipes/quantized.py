"""Arithmetic on quantized tensors, with the roundings of TFLite's integer kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tosaport.ir import I8, I32, Array, DType, Quantization, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.pooling import MAX_KERNEL, sum_pool
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, FixedScale, centered, requantize, rescale
from tosaport.tosa_builder.recipes.tables import every_value
from tosaport.tosa_builder.recipes.window import Window

_NUDGES = (0, *(sign << power for power in range(7) for sign in (1, -1)))
_DRIFT = 16
"""A bound on how far a sum moves: 4 for a nudge and 1 for a rounding of each term, and 1 for its own."""


class Lift(NamedTuple):
    """How an operand reaches a scale that it shares: less its zero point, shifted left, then scaled."""

    zero_point: int
    bits: int
    scale: FixedScale

    def results(self, *, in_one_step: bool = False) -> Array:
        """For every i8: in the kernel's two steps, or in one RESCALE."""
        values = every_value(I8) - self.zero_point
        if in_one_step:
            return self.scale.doubled(self.bits).apply(values, "SINGLE_ROUND")
        return self.scale.apply(values << self.bits)

    def nudged(self, amount: int) -> Lift:
        """A power of two needs only one step as it is."""
        multiplier, shift = self.scale
        moved = np.where(multiplier == 1 << 30, multiplier, np.minimum(multiplier + amount, I32.max))
        return self._replace(scale=FixedScale(moved, shift))

    def build(self, b: Builder, x: Value, *, in_one_step: bool = False) -> Value:
        """A power of two rounds nothing away, and a scale of at least 1/2 rounds only once."""
        multiplier, shift = int(self.scale.multiplier[0]), int(self.scale.shift[0])
        is_one_step = shift <= 31 or (multiplier == 1 << 30 and shift - 30 <= self.bits)
        if (in_one_step or is_one_step) and shift - self.bits >= x.dtype.bits + bool(self.zero_point):
            return rescale(b, x, self.scale.doubled(self.bits), I32, input_zp=self.zero_point)
        shifted = b.binary("logical_left_shift", centered(b, x, self.zero_point), self.bits)
        return rescale(b, shifted, self.scale, I32, rounding="DOUBLE_ROUND")


def common_lifts(first: Quantization, second: Quantization, bits: int) -> tuple[Lift, Lift, float]:
    """Lifts to twice the larger scale over 2^bits, and that scale."""
    twice = 2 * max(first.scale, second.scale)
    one, other = (Lift(q.zero_point, bits, FixedScale.nearest(q.scale / twice)) for q in (first, second))
    return one, other, math.ldexp(twice, -bits)


def add(
    b: Builder,
    x: Value,
    x_quantization: Quantization,
    y: Value,
    y_quantization: Quantization,
    output: Quantization,
    *,
    subtract: bool = False,
) -> Value:
    """x + y or x - y, for i8 or i16."""
    x, y = b.aligned(x, y)
    first, second, unit = common_lifts(x_quantization, y_quantization, 20 if x.dtype is I8 else 15)
    scale = FixedScale.nearest(unit / output.scale)
    lifts = _one_step_lifts(first, second, scale, subtract, output.zero_point) if x.dtype is I8 else None
    first, second = lifts or (first, second)
    terms = first.build(b, x, in_one_step=bool(lifts)), second.build(b, y, in_one_step=bool(lifts))
    total = b.sub(*terms) if subtract else b.add(*terms)
    if subtract and scale.shift[0] < 31:
        # SUB alone accepts so fine an output, as x - x has. Its shift then leaves only the sign.
        total, scale = b.select(b.greater(0, total), b.const(-1, I32), 1), UNIT_SCALE
    return requantize(b, total, scale, x.dtype, output_zp=output.zero_point)


def _one_step_lifts(
    first: Lift, second: Lift, scale: FixedScale, subtract: bool, zero_point: int
) -> tuple[Lift, Lift] | None:
    """Lifts that give the kernel's result for every pair of i8 operands with one RESCALE each, if any do.

    An NPU scales each operand once for free, and pays for a second RESCALE with two passes in i32.
    """
    sign = -1 if subtract else 1
    left, right = first.results(), sign * second.results()
    rows, columns = _pairs_near_ties(left, right, scale)
    if not rows.size:
        return first, second

    def outputs(left: Array, right: Array) -> Array:
        return np.asarray(np.clip(scale.apply(left[rows] + right[columns]) + zero_point, I8.min, I8.max))

    wanted = outputs(left, right)
    for amount in _NUDGES:
        one, other = first.nudged(amount), second.nudged(amount)
        found = outputs(one.results(in_one_step=True), sign * other.results(in_one_step=True))
        if np.array_equal(found, wanted):
            return one, other
    return None


def _pairs_near_ties(left: Array, right: Array, scale: FixedScale) -> tuple[Array, Array]:
    """The indices of the terms whose sum, once scaled, could round another way if it moved by _DRIFT.

    Fractions are counted in 65536ths, so that the whole part of a sum wraps away.
    """
    unit = math.ldexp(scale.multiplier[0], 16 - int(scale.shift[0]))
    margin = min(math.ceil(_DRIFT * unit) + 2, 1 << 15)
    from_tie = (left * unit + (1 << 15) + margin).astype(np.int64).astype(np.uint16)
    fractions = np.add.outer(from_tie, (right * unit).astype(np.int64).astype(np.uint16))
    return np.divmod(np.flatnonzero(fractions <= 2 * margin - 1), right.size)


def multiply(
    b: Builder, x: Value, x_zp: int, y: Value, y_zp: int, scale: FixedScale, output_zp: int, dtype: DType
) -> Value:
    if x_zp or y_zp or x.dtype is not y.dtype:
        x, y = centered(b, x, x_zp), centered(b, y, y_zp)
    return requantize(b, b.mul(x, y), scale, dtype, output_zp=output_zp)


def total(b: Builder, x: Value, zero_point: int, axes: Sequence[int]) -> Value:
    """The i32 sum of x - zero_point over `axes`, for the caller to rescale and then reshape.

    Over the middle axes of an i8, it is a convolution, which needs no i32 copy of the input.
    """
    summed = [axis for axis in sorted(axes) if x.shape[axis] > 1]
    if x.dtype is I8 and summed and summed[-1] < x.rank - 1:
        first, last = summed[0], summed[-1]
        kernel = (math.prod(x.shape[first:last]), x.shape[last])
        if math.prod(kernel) == math.prod(x.shape[axis] for axis in summed) and max(kernel) <= MAX_KERNEL:
            image = b.reshape(x, (math.prod(x.shape[:first]), *kernel, math.prod(x.shape[last + 1 :])))
            return sum_pool(b, image, Window.valid(kernel), input_zp=zero_point)
    return b.reduce("reduce_sum", centered(b, x, zero_point), summed)
