"""Averages and linear resizes of a quantized tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tosaport.frontends.onnx.channels_first import pool_window, to_first, to_last
from tosaport.frontends.onnx.limits import check_parts
from tosaport.frontends.onnx.quantized.grid import Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.scaling import SAFE_BITS, scaled
from tosaport.frontends.onnx.quantized.sums import Integers, Sum
from tosaport.frontends.onnx.resizing import Resizing
from tosaport.ir import I8, I32, Array, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.pooling import sum_pool, tap_counts
from tosaport.tosa_builder.recipes.quantized import total
from tosaport.tosa_builder.recipes.resize import fit_linear, resize2d
from tosaport.tosa_builder.recipes.slicing import take


def _sums(value: Value, x: Integers, count: int, divisors: Any) -> Sum:
    if x.bound * count > I32.max:
        raise StaysFloat(f"a sum of {count} elements does not fit int32")
    return Sum((Integers(value, x.scale / divisors, x.bound * count),))


def average_pool(b: Builder, quantized: Quantized, *, count_include_pad: int = 0, **geometry: Any) -> Sum:
    x = Integers.of(quantized)
    spatial = x.value.shape[2:]
    window, declared = pool_window(spatial, **geometry)
    check_parts(sum(window.kernel))
    counts = np.maximum(tap_counts(window, spatial, declared.padding if count_include_pad else None), 1)
    sums = to_first(b, sum_pool(b, to_last(b, x.value), window, input_zp=x.zero_point))
    return _sums(sums, x, math.prod(window.kernel), np.moveaxis(counts, -1, 1))


def reduced(b: Builder, quantized: Quantized, axes: Sequence[int], shape: Shape, *, is_mean: bool) -> Sum:
    """The mean or the sum over `axes`, as `shape`."""
    x = Integers.of(quantized)
    value, count = x.value, math.prod(x.value.shape[axis] for axis in axes)
    if value.rank > 2 and sorted(axes) == list(range(2, value.rank)):
        value, axes = to_last(b, value), range(1, value.rank - 1)
    return _sums(b.reshape(total(b, value, x.zero_point, axes), shape), x, count, count if is_mean else 1)


def interpolated(b: Builder, quantized: Quantized, resizing: Resizing) -> Sum:
    x = Integers.of(quantized)
    if resizing.extrapolates:
        raise StaysFloat("it samples outside its input")
    is_plain = resizing.is_plain_linear and all(axis.is_unchanged for axis in resizing.axes[:2])
    fits = is_plain and fit_linear(x.value.shape[2:], [axis.sampling() for axis in resizing.axes[2:]])
    if fits and x.value.dtype is I8:
        unit = math.prod(fit.numerator for fit in fits)
        sums = to_first(b, resize2d(b, to_last(b, x.value), fits, "BILINEAR"))
        return Sum((Integers(sums, x.scale / unit, -I8.min * unit),), -x.scale * x.zero_point)
    bits = SAFE_BITS - 1 - x.bound.bit_length()  # cubic filters overshoot
    fine = scaled(b, x.value, np.asarray(2.0**bits), x.bound, I32, input_zp=x.zero_point)
    roundings = 0
    for index, axis in enumerate(resizing.axes):
        if not axis.is_unchanged:
            indices, weights = resizing.filter_taps(axis)
            fine, roundings = _filtered(b, fine, index, indices, weights), roundings + indices.shape[1]
    return Sum((Integers(fine, x.scale * 2.0**-bits, 1 << SAFE_BITS + 1, error=roundings / 2),))


def _filtered(b: Builder, x: Value, index: int, indices: Array, weights: Array) -> Value:
    if np.abs(weights).sum(axis=1).max() > 1.5:
        raise StaysFloat("its filter overshoots too far")
    fixed = np.rint(np.ldexp(weights, 30)).reshape(*weights.shape, *[1] * (x.rank - 1 - index))
    taps = range(indices.shape[1])
    return reduce(b.add, [b.mul(take(b, x, index, indices[:, tap]), fixed[:, tap], shift=30) for tap in taps])
