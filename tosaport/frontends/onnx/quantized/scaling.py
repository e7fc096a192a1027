"""Multiplies integers by real factors, rounding once to the nearest, within what RESCALE defines."""

from __future__ import annotations

import math

import numpy as np

from tosaport.frontends.onnx.quantized.grid import StaysFloat
from tosaport.ir import I32, I48, Array, DType, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.rescale import FixedScale, centered, rescale

SAFE_BITS = 29
"""RESCALE is defined wherever its exact result needs no more bits than this."""

SATURATING = 1 << 17
"""So many steps from the zero point, every quantized type has saturated."""


def scaled(
    b: Builder,
    x: Value,
    factors: Array,
    bound: int,
    dtype: DType,
    *,
    input_zp: int = 0,
    output_zp: int = 0,
    limit: int = SATURATING,
) -> Value:
    """(x - input_zp) * factors + output_zp, saturated to `dtype`.

    `bound` limits |x - input_zp|. `factors` broadcast to the shape of `x`. A product beyond `limit`
    may be clamped to about that.
    """
    if x.dtype is I48:
        x, factors, bound = _narrowed(b, x, factors, bound)
    largest = float(np.abs(factors).max())
    if not largest < 1 << SAFE_BITS - 1:
        raise StaysFloat(f"it scales its integers by {largest:g}")
    factors = np.asarray(factors.flat[0]) if factors.min() == factors.max() else factors
    axes = [axis for axis in range(-factors.ndim, 0) if factors.shape[axis] > 1]
    if len(axes) > 1 or factors.min() < 0:
        x, factors, bound = _evened_out(b, centered(b, x, input_zp), factors, bound)
        input_zp, axes = 0, []
    if bound * float(factors.max()) >= 1 << SAFE_BITS:
        limits = np.minimum(np.ceil(limit / np.maximum(factors, 1e-30)), I32.max)
        x, input_zp = b.maximum(b.minimum(centered(b, x, input_zp), limits), -limits), 0
    channels = b.move_axis(x, axes[0], -1) if axes else x
    scale = FixedScale.nearest(factors.ravel())
    result = rescale(b, channels, scale, dtype, input_zp=input_zp, output_zp=output_zp)
    return b.move_axis(result, -1, axes[0]) if axes else result


def _narrowed(b: Builder, x: Value, factors: Array, bound: int) -> tuple[Value, Array, int]:
    """An i48 takes only a 16-bit multiplier, too coarse for a 16-bit result but exact for a shift."""
    dropped = max(bound.bit_length() - 30, 0)
    narrow = rescale(b, x, FixedScale.nearest(math.ldexp(1, -dropped), bits=16), I32)
    return narrow, np.ldexp(factors, dropped), (bound >> dropped) + 1


def _evened_out(b: Builder, x: Value, factors: Array, bound: int) -> tuple[Value, Array, int]:
    """Applies the signs and ratios of `factors`, which RESCALE cannot, and leaves one positive factor."""
    largest, gained = np.abs(factors).max(), max(SAFE_BITS - bound.bit_length(), 0)
    ratios = np.rint(np.ldexp(factors / largest, 30))
    return b.mul(x, ratios, shift=30 - gained), np.asarray(np.ldexp(largest, -gained)), bound << gained
