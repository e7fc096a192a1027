"""Arithmetic on quantized tensors, with the roundings of TFLite's integer kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tosaport.ir import I8, I32, Array, DType, Quantization, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.pooling import sum_pool
from tosaport.tosa_builder.recipes.rescale import FixedScale, centered, rescale
from tosaport.tosa_builder.recipes.tables import every_value
from tosaport.tosa_builder.recipes.window import Window

MAX_KERNEL = 8192

_NUDGES = (0, *(sign << power for power in range(7) for sign in (1, -1)))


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
    b: Builder, x: Value, x_quantization: Quantization, y: Value, y_quantization: Quantization,
    output: Quantization, *, subtract: bool = False,
) -> Value:  # fmt: skip
    """x + y or x - y, for i8 or i16."""
    x, y = b.aligned(x, y)
    first, second, unit = common_lifts(x_quantization, y_quantization, 20 if x.dtype is I8 else 15)
    scale = FixedScale.nearest(unit / output.scale)
    lifts = _one_step_lifts(first, second, scale, subtract, output.zero_point) if x.dtype is I8 else None
    first, second = lifts or (first, second)
    terms = first.build(b, x, in_one_step=bool(lifts)), second.build(b, y, in_one_step=bool(lifts))
    total = b.sub(*terms) if subtract else b.add(*terms)
    return rescale(b, total, scale, x.dtype, output_zp=output.zero_point, rounding="DOUBLE_ROUND")


def _one_step_lifts(
    first: Lift, second: Lift, scale: FixedScale, subtract: bool, zero_point: int
) -> tuple[Lift, Lift] | None:
    """Lifts that give the kernel's result for every pair of i8 operands with one RESCALE each, if any do.

    An NPU scales each operand once for free, and pays for a second RESCALE with two passes in i32.
    """

    def outputs(left: Array, right: Array) -> Array:
        totals = left[:, None] - right if subtract else left[:, None] + right
        return np.asarray(np.clip(scale.apply(totals) + zero_point, I8.min, I8.max))

    left, right = first.results(), second.results()
    for amount in _NUDGES:
        lifts = first.nudged(amount), second.nudged(amount)
        one, other = (lift.results(in_one_step=True) for lift in lifts)
        rows, columns = one != left, other != right
        if np.array_equal(outputs(one[rows], other), outputs(left[rows], right)) and np.array_equal(
            outputs(one, other[columns]), outputs(left, right[columns])
        ):
            return lifts
    return None


def multiply(
    b: Builder, x: Value, x_zp: int, y: Value, y_zp: int, scale: FixedScale, output_zp: int, dtype: DType
) -> Value:
    if x_zp or y_zp or x.dtype is not y.dtype:
        x, y = centered(b, x, x_zp), centered(b, y, y_zp)
    return rescale(b, b.mul(x, y), scale, dtype, output_zp=output_zp, rounding="DOUBLE_ROUND")


def total(b: Builder, x: Value, zero_point: int, axes: Sequence[int]) -> Value:
    """The i32 sum of x - zero_point over `axes`, for the caller to rescale and then reshape.

    Over the middle axes of an i8, it is a convolution, which needs no i32 copy of the input.
    """
    summed = [axis for axis in sorted(axes) if x.shape[axis] > 1]
    if x.dtype is I8 and summed and summed[-1] < x.rank - 1:
        outer, sizes, inner = np.split(x.shape, [summed[0], summed[-1] + 1])
        kernel = (math.prod(sizes[:-1].tolist()), int(sizes[-1]))
        if math.prod(kernel) == math.prod(x.shape[axis] for axis in summed) and max(kernel) <= MAX_KERNEL:
            image = b.reshape(x, (outer.prod(), *kernel, inner.prod()))
            return sum_pool(b, image, Window.valid(kernel), input_zp=zero_point)
    return b.reduce("reduce_sum", centered(b, x, zero_point), summed)
