"""Multiplies integers by real factors, rounding once to the nearest, within what RESCALE defines."""

from __future__ import annotations

import numpy as np

from tosaport.frontends.onnx.quantized.grid import StaysFloat
from tosaport.ir import I32, I48, Array, DType, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.rescale import FixedScale, centered, rescale

SAFE_BITS = 29
"""RESCALE is defined wherever its exact result needs no more bits than this."""

SATURATING = 1 << 17
"""So many steps from the zero point, every quantized type has saturated."""

MOST_LOSS = 1 / 8
"""In steps of a layer's result: how far bits that are dropped before the last rounding may move it."""


def scaled(
    b: Builder,
    x: Value,
    factors: Array,
    bounds: Array | int,
    dtype: DType,
    *,
    input_zp: int = 0,
    output_zp: int = 0,
    limit: int = SATURATING,
    step: int = 1,
) -> Value:
    """(x - input_zp) * factors + output_zp, saturated to `dtype`.

    `bounds` limit |x - input_zp|, for an i48 by channel. `factors` broadcast to the shape of `x`. A product
    beyond `limit` may be clamped to about that. `step` units of the result are one step of the layer's.
    """
    bound = int(np.max(bounds))
    if x.dtype is I48:
        x, factors, bound = _narrowed(b, x, factors, np.asarray(bounds), step)
    largest = float(np.abs(factors).max())
    if not largest < 1 << SAFE_BITS - 1:
        raise StaysFloat(f"it scales its integers by {largest:g}")
    factors = _one_if_equal(factors)
    axes = [axis for axis in range(-factors.ndim, 0) if factors.shape[axis] > 1]
    if len(axes) > 1:
        x, factors, bound = _evened_out(b, centered(b, x, input_zp), factors, bound, step)
        input_zp, axes = 0, []
    elif factors.min() < 0:
        x, factors, input_zp = b.mul(centered(b, x, input_zp), np.sign(factors)), np.abs(factors), 0
    if bound * float(factors.max()) >= 1 << SAFE_BITS:
        limits = np.minimum(np.ceil(limit / np.maximum(factors, 1e-30)), I32.max)
        x, input_zp = b.maximum(b.minimum(centered(b, x, input_zp), limits), -limits), 0
    channels = b.move_axis(x, axes[0], -1) if axes else x
    scale = FixedScale.nearest(factors.ravel())
    result = rescale(b, channels, scale, dtype, input_zp=input_zp, output_zp=output_zp)
    return b.move_axis(result, -1, axes[0]) if axes else result


def _one_if_equal(values: Array) -> Array:
    return np.asarray(values.flat[0]) if values.min() == values.max() else values


def _narrowed(b: Builder, x: Value, factors: Array, bounds: Array, step: int) -> tuple[Value, Array, int]:
    """An i48 takes only a 16-bit multiplier, too coarse for a 16-bit result but exact for a shift.

    Each channel drops only the bits that it must: a nearly dead one may have a huge bias.
    """
    dropped = _one_if_equal(np.maximum(np.frexp(bounds)[1] - 30, 0))
    factors = np.ldexp(factors, dropped)
    check_loss(float(np.abs(factors * (dropped > 0)).max()) / 2, step)
    narrow = rescale(b, x, FixedScale.nearest(np.ldexp(1.0, -dropped), bits=16), I32)
    return narrow, factors, int((bounds >> dropped).max()) + 1


def _evened_out(b: Builder, x: Value, factors: Array, bound: int, step: int) -> tuple[Value, Array, int]:
    """Applies the ratios of `factors` that vary along several axes, and leaves RESCALE one factor."""
    largest, gained = np.abs(factors).max(), max(SAFE_BITS - bound.bit_length(), 0)
    ratios, factor = np.rint(np.ldexp(factors / largest, 30)), np.ldexp(largest, -gained)
    check_loss(float(factor), step)
    return b.mul(x, ratios, shift=30 - gained), np.asarray(factor), bound << gained


def check_loss(units: float, step: int) -> None:
    """For an error of `units`, of which `step` make one step of the layer's result."""
    if units > MOST_LOSS * step:
        raise StaysFloat("its result's steps are too fine for int32 arithmetic on its operands")
