"""Softmax of a quantized tensor, to about 25 bits, from the ops that NPUs have."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tosaport.frontends.onnx.quantized.grid import Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.sums import Integers, Sum
from tosaport.ir import I8, I32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, centered, rescale
from tosaport.tosa_builder.recipes.tables import tabulate

_HALF_BITS = 14
"""An exponential has twice this many fractional bits, in two halves, so that their sums fit int32."""

_MAX_LENGTH = (1 << 16) - 1


def softmax(b: Builder, quantized: Quantized, axes: range) -> Sum:
    x, shape = Integers.of(quantized), quantized.value.shape
    length = math.prod(shape[axis] for axis in axes)
    if length > _MAX_LENGTH:
        raise StaysFloat(f"a softmax over {length} elements; sums in int32 allow {_MAX_LENGTH}")
    merged = b.reshape(x.value, (*shape[: axes[0]], length, *shape[axes[-1] + 1 :]))
    rows = b.move_axis(merged, axes[0], -1)
    high, low = _exponentials(b, rows, float(x.scale))
    result = b.reshape(b.move_axis(_normalized(b, high, low), -1, axes[0]), shape)
    return Sum((Integers(result, np.asarray(2.0**-30), 1 << 30, error=4),))


def _exponentials(b: Builder, rows: Value, scale: float) -> tuple[Value, Value]:
    """The upper and lower half of exp(x - max)."""
    top = rows.dtype.max
    below = b.sub(centered(b, rows), centered(b, b.reduce("reduce_max", rows, (-1,)), top))
    index = rescale(b, below, UNIT_SCALE, rows.dtype)

    def words(stored: Array) -> Array:
        return np.asarray(np.rint(np.ldexp(np.exp((stored - top) * scale), 2 * _HALF_BITS)), np.int64)

    return (
        _look_up(b, index, lambda stored: words(stored) >> _HALF_BITS),
        _look_up(b, index, lambda stored: words(stored) % (1 << _HALF_BITS)),
    )


def _look_up(b: Builder, index: Value, function: Callable[[Array], Array]) -> Value:
    """As i32, for results up to 2^14. An i8 TABLE gives 7 of the bits at a time."""
    if index.dtype is not I8:
        return tabulate(b, index, function, I32)
    upper = tabulate(b, index, lambda stored: (function(stored) >> 7) + I8.min)
    lower = tabulate(b, index, lambda stored: function(stored) % (1 << 7))
    return b.add(rescale(b, upper, UNIT_SCALE.doubled(7), I32, input_zp=I8.min), centered(b, lower))


def _normalized(b: Builder, high: Value, low: Value) -> Value:
    """Each exponential over its row's sum, with 30 fractional bits."""
    high_sum, low_sum = (b.reduce("reduce_sum", half, (-1,)) for half in (high, low))
    zeros = b.op("clz", b.add(high_sum, shift_right(b, low_sum, _HALF_BITS)))
    # The sum is at least 1. It is mantissa * 2^(exponent + 1), with a mantissa from 1/2 to 1.
    exponent = b.sub(31 - _HALF_BITS, zeros)
    mantissa = b.add(
        shift_left(b, high_sum, b.sub(zeros, 2)), shift_right(b, shift_left(b, low_sum, 1), exponent)
    )
    exponentials = b.add(shift_left(b, high, _HALF_BITS), low)
    return shift_right(b, b.mul(exponentials, _reciprocal(b, mantissa), shift=2 * _HALF_BITS), exponent)


def _reciprocal(b: Builder, x: Value) -> Value:
    """By Newton's method, from 30 fractional bits to 29. The first guess is within 1/17."""
    guess = b.sub(round(48 / 17 * 2**29), b.mul(x, round(32 / 17 * 2**29), shift=30))
    for _ in range(3):
        guess = b.mul(guess, b.sub(2 << 29, b.mul(x, guess, shift=30)), shift=29)
    return guess
