"""Convolutions of any rank and group count. Integer ones return the accumulator, before requantization."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tosaport.errors import Refusal
from tosaport.ir import F32, I16, I48, Value
from tosaport.tosa.accumulation import CONV_ACCUMULATORS, product_dtype
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.window import Window, pad_spatial, without_remainder

Finish: TypeAlias = Callable[[Value, slice], Value]
"""Requantizes the accumulators of some output channels. It runs before any reshape or concatenation,
since an i48 value can feed nothing but RESCALE."""


def unfinished(accumulator: Value, _: slice) -> Value:
    return accumulator


def convolve(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    window: Window,
    *,
    input_zp: int = 0,
    weight_zp: int = 0,
    finish: Finish = unfinished,
) -> Value:
    """`x` is (N, *spatial, C) and `weight` is (O, *kernel, C / groups)."""
    if x.rank == 3:
        x, weight = (with_unit_height(b, value) for value in (x, weight))
        window = window.with_leading_axis()
        result = convolve(b, x, weight, bias, window, input_zp=input_zp, weight_zp=weight_zp, finish=finish)
        return without_unit_height(b, result)
    groups = _group_count(x, weight)
    if input_zp and x.dtype is I16:
        x, window = pad_spatial(b, x, window.padding, input_zp), window.unpadded()
        bias, input_zp = _bias_for_zero_point(b, weight, bias, input_zp, weight_zp), 0
    if any(before >= extent for (before, _), extent in zip(window.padding, window.extents, strict=True)):
        # Some windows see only padding, so trimming the remainder could leave no input at all.
        x, window = pad_spatial(b, x, window.padding, input_zp), window.unpadded()
    x, window = without_remainder(b, x, window)
    zero_points = b.zero_point(input_zp, x.dtype), b.zero_point(weight_zp, weight.dtype)
    attrs = {
        "pad": window.flat_padding,
        "stride": window.stride,
        "dilation": window.dilation,
        "acc_type": CONV_ACCUMULATORS.get(x.dtype, (F32,))[0],
    }
    group_inputs, group_outputs = weight.shape[-1], weight.shape[0] // groups
    if bias is None:
        bias = b.full(weight.shape[:1], 0, product_dtype(x.dtype))
    if groups > 1 and group_inputs == 1 and x.rank == 4:
        filters = b.reshape(b.move_axis(weight, 0, -1), (*window.kernel, groups, group_outputs))
        total = b.op("depthwise_conv2d", x, filters, bias, *zero_points, dtype=None, **attrs)
        return finish(total, slice(None))
    parts = []
    for group in range(groups):
        first = group * group_outputs
        total = b.op(
            f"conv{x.rank - 2}d",
            b.slice_axis(x, -1, group * group_inputs, group_inputs),
            b.slice_axis(weight, 0, first, group_outputs),
            bias if bias.size == 1 else b.slice_axis(bias, 0, first, group_outputs),
            *zero_points,
            dtype=None,
            **attrs,
        )
        parts.append(finish(total, slice(first, first + group_outputs)))
    return b.concat(parts, -1)


def _bias_for_zero_point(
    b: Builder, weight: Value, bias: Value | None, input_zp: int, weight_zp: int
) -> Value:
    """An i16 input takes no zero point, so the bias takes away what that would have."""
    start = np.zeros(1, np.int64) if bias is None else bias.data
    if weight.data is None or start is None:
        raise Refusal("a 16-bit input with a zero point, and weights that are known only at run time")
    filters = weight.data.reshape(weight.shape[0], -1)
    return b.const(start - input_zp * (filters.sum(1, np.int64) - weight_zp * filters.shape[1]), I48)


def _group_count(x: Value, weight: Value) -> int:
    if x.rank not in (4, 5):
        raise Refusal(f"a convolution over {x.rank - 2} spatial axes; TOSA has 1 to 3")
    channels, group_inputs, outputs = x.shape[-1], weight.shape[-1], weight.shape[0]
    if not 0 < group_inputs <= channels or channels % group_inputs or outputs % (channels // group_inputs):
        raise Refusal(f"{outputs} filters of {group_inputs} channels do not divide an input of {channels}")
    return channels // group_inputs


def with_unit_height(b: Builder, x: Value) -> Value:
    return b.reshape(x, (x.shape[0], 1, *x.shape[1:]))


def without_unit_height(b: Builder, x: Value) -> Value:
    return b.reshape(x, (x.shape[0], *x.shape[2:]))


def convolve_transposed(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    window: Window,
    *,
    input_zp: int = 0,
    weight_zp: int = 0,
    finish: Finish = unfinished,
) -> Value:
    """Operands are as for `convolve`. The full result has (size - 1) * stride + extent elements along
    each axis; `window.padding` crops that, and a negative amount extends it."""
    if x.rank == 3:
        x, weight = (with_unit_height(b, value) for value in (x, weight))
        window = window.with_leading_axis()
        result = convolve_transposed(
            b, x, weight, bias, window, input_zp=input_zp, weight_zp=weight_zp, finish=finish
        )
        return without_unit_height(b, result)
    crops_little = all(max(sides) < taps for sides, taps in zip(window.padding, window.kernel, strict=True))
    is_plain = _group_count(x, weight) == 1 and x.rank == 4 and window.extents == window.kernel
    if is_plain and crops_little and not (input_zp and x.dtype is I16):
        total = b.op(
            "transpose_conv2d",
            x,
            weight,
            b.full(weight.shape[:1], 0, product_dtype(x.dtype)) if bias is None else bias,
            b.zero_point(input_zp, x.dtype),
            b.zero_point(weight_zp, weight.dtype),
            out_pad=[-amount for amount in window.flat_padding],
            stride=window.stride,
            acc_type=CONV_ACCUMULATORS.get(x.dtype, (F32,))[0],
        )
        return finish(total, slice(None))
    # The same sums come from a plain convolution of the spread-out input with the mirrored kernel.
    for axis, step in enumerate(window.stride, start=1):
        x = spread_out(b, x, axis, step, input_zp)
        weight = b.op("reverse", weight, axis=axis) if weight.shape[axis] > 1 else weight
    sides = [
        (extent - 1 - before, extent - 1 - after)
        for extent, (before, after) in zip(window.extents, window.padding, strict=True)
    ]
    window = Window.valid(window.kernel, dilation=window.dilation)
    if any(min(pair) < 0 for pair in sides):
        for limit in (max, min):  # padding comes first, as a crop may reach into it
            x = pad_spatial(b, x, [(limit(before, 0), limit(after, 0)) for before, after in sides], input_zp)
    else:
        window = window.padded(sides)
    return convolve(b, x, weight, bias, window, input_zp=input_zp, weight_zp=weight_zp, finish=finish)


def spread_out(b: Builder, x: Value, axis: int, step: int, fill: float = 0) -> Value:
    """`x` with step - 1 copies of `fill` between neighbours along `axis`."""
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if step == 1 or size == 1:
        return x
    rows = b.reshape(x, (math.prod(outer), size, 1, math.prod(inner)))
    spread = b.reshape(b.pad(rows, [(0, 0), (0, 0), (0, step - 1), (0, 0)], fill), (*outer, -1, *inner))
    return b.slice_axis(spread, axis, 0, (size - 1) * step + 1)


def fully_connected(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    input_zp: int = 0,
    weight_zp: int = 0,
    finish: Finish = unfinished,
) -> Value:
    """(..., C) times `weight` (O, C) transposed, as the 1x1 convolution that NPUs run best."""
    outputs, channels = weight.shape
    rows, filters = b.reshape(x, (1, 1, -1, channels)), b.reshape(weight, (outputs, 1, 1, channels))
    window = Window.valid((1, 1))
    result = convolve(b, rows, filters, bias, window, input_zp=input_zp, weight_zp=weight_zp, finish=finish)
    return b.reshape(result, (*x.shape[:-1], outputs))
