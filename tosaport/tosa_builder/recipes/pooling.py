"""Pools over (N, *spatial, C), with any number of spatial axes, padding and dilation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from tosaport.errors import Refusal
from tosaport.ir import F32, I8, I32, Array, Shape, Value
from tosaport.tosa.accumulation import POOL_ACCUMULATORS
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.convolution import convolve, with_unit_height, without_unit_height
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.slicing import slice_along
from tosaport.tosa_builder.recipes.window import Window, pad_spatial, without_remainder

MAX_KERNEL = 8192
"""The longest side of a window at level 8K."""

_Pool2d = Callable[[Value, Window], Value]


def max_pool(b: Builder, x: Value, window: Window) -> Value:
    """Padding never wins."""
    pool = partial(_max_pool2d, b)
    if _is_native(window):
        return _natively(b, x, window, pool)
    return _axis_by_axis(b, x, window, pool, -math.inf if x.dtype.is_float else x.dtype.min)


def average_pool(
    b: Builder,
    x: Value,
    window: Window,
    *,
    counted_padding: Sequence[tuple[int, int]] | None = None,
    input_zp: int = 0,
    output_zp: int = 0,
) -> Value:
    """The divisor counts input elements, and as much of the window's padding as `counted_padding` names.

    Integers round as AVG_POOL2D does, and need a window that it can take.
    """
    pool = partial(_average_pool2d, b, input_zp, output_zp)
    if counted_padding and any(map(any, counted_padding)):
        pairs = list(zip(window.padding, counted_padding, strict=True))
        sides = [(min(own[0], counted[0]), min(own[1], counted[1])) for own, counted in pairs]
        rest = [(max(own[0] - counted[0], 0), max(own[1] - counted[1], 0)) for own, counted in pairs]
        x, window = pad_spatial(b, x, sides, input_zp), window.padded(rest)
    if _is_native(window):
        return _natively(b, x, window, pool)
    if not x.dtype.is_float:
        raise Refusal(f"an integer average over {window}, which AVG_POOL2D cannot take")
    means = _axis_by_axis(b, widened(b, x), window, pool, 0)
    correction = math.prod(window.kernel) / np.maximum(tap_counts(window, x.shape[1:-1]), 1)
    return b.cast(b.mul(means, correction) if (correction != 1).any() else means, x.dtype)


def global_average_pool(b: Builder, x: Value) -> Value:
    """The float mean over all spatial axes, which keep a size of 1."""
    spatial = x.shape[1:-1]
    if max(spatial) <= MAX_KERNEL:
        return average_pool(b, x, Window.valid(spatial))
    total = b.reduce("reduce_sum", b.cast(x, F32), range(1, x.rank - 1))
    return b.cast(b.mul(total, 1 / math.prod(spatial)), x.dtype)


def sum_pool(b: Builder, x: Value, window: Window, *, input_zp: int = 0) -> Value:
    """The sum of each window, less the zero points. Integers give i32."""
    pool = partial(_sum_pool2d, b, input_zp)
    if x.dtype is I8 and x.rank <= 4:
        return _natively(b, x, window, pool)
    if x.dtype.is_float:
        return _axis_by_axis(b, x, window, pool, 0)
    total = b.sub(b.cast(x, I32), input_zp) if input_zp else b.cast(x, I32)
    total = pad_spatial(b, total, window.padding)
    for axis, (count, step) in enumerate(zip(window.counts(x.shape[1:-1]), window.stride, strict=True)):
        taps = [
            slice_along(b, total, axis + 1, range(first, first + (count - 1) * step + 1, step))
            for first in range(0, window.extents[axis], window.dilation[axis])
        ]
        total = reduce(b.add, taps)
    return total


def tap_counts(
    window: Window, spatial: Shape, counted_padding: Sequence[tuple[int, int]] | None = None
) -> Array:
    """Each window's divisor in an average, shaped to broadcast against the pool's result."""
    sides = counted_padding or [(0, 0)] * len(spatial)
    per_axis = [
        ((positions >= -before) & (positions < size + after)).sum(axis=1)
        for positions, size, (before, after) in zip(
            window.tap_positions(spatial), spatial, sides, strict=True
        )
    ]
    return np.asarray(reduce(np.multiply.outer, per_axis))[np.newaxis, ..., np.newaxis]


def _is_native(window: Window) -> bool:
    pads_little = all(max(sides) < taps for sides, taps in zip(window.padding, window.kernel, strict=True))
    return len(window.kernel) <= 2 and window.extents == window.kernel and pads_little


def _natively(b: Builder, x: Value, window: Window, pool: _Pool2d) -> Value:
    if x.rank == 4:
        return pool(x, window)
    return without_unit_height(b, pool(with_unit_height(b, x), window.with_leading_axis()))


def _axis_by_axis(b: Builder, x: Value, window: Window, pool: _Pool2d, fill: float) -> Value:
    """Maxima, sums and the means of whole windows are all separable."""
    for axis in range(1, x.rank - 1):
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        rows = b.reshape(x, (math.prod(outer), x.shape[axis], 1, math.prod(inner)))
        x = b.reshape(_pool_rows(b, rows, window.along(axis - 1), pool, fill), (*outer, -1, *inner))
    return x


def _pool_rows(b: Builder, rows: Value, window: Window, pool: _Pool2d, fill: float) -> Value:
    """Pools axis 1 of (N, L, 1, C). Taps that are `gap` apart become neighbours in `gap` columns."""
    batch, length, _, channels = rows.shape
    (taps,), (step,), (count,) = window.kernel, window.stride, window.counts((length,))
    gap = window.dilation[0] if taps > 1 else 1
    before, after = window.padding[0]
    rows = b.pad(rows, [(0, 0), (before, after + -(length + before + after) % gap), (0, 0), (0, 0)], fill)
    if gap == 1:
        return pool(rows, Window.valid((taps, 1), (step, 1)))
    pooled = pool(b.reshape(rows, (batch, -1, gap, channels)), Window.valid((taps, 1)))
    return slice_along(b, b.reshape(pooled, (batch, -1, 1, channels)), 1, range(0, count * step, step))


def _max_pool2d(b: Builder, x: Value, window: Window) -> Value:
    x, window = without_remainder(b, x, window)
    return b.op("max_pool2d", x, kernel=window.kernel, stride=window.stride, pad=window.flat_padding)


def _average_pool2d(b: Builder, input_zp: int, output_zp: int, x: Value, window: Window) -> Value:
    x, window = without_remainder(b, x, window)
    return b.op(
        "avg_pool2d",
        x,
        b.zero_point(input_zp, x.dtype),
        b.zero_point(output_zp, x.dtype),
        kernel=window.kernel,
        stride=window.stride,
        pad=window.flat_padding,
        acc_type=POOL_ACCUMULATORS.get(x.dtype, (F32,))[0],
    )


def _sum_pool2d(b: Builder, input_zp: int, x: Value, window: Window) -> Value:
    ones = b.full((x.shape[-1], *window.kernel, 1), 1, x.dtype)
    return convolve(b, x, ones, None, window, input_zp=input_zp)
