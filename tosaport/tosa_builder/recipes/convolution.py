"""Convolutions of any rank and group count. Integer ones return the accumulator, before requantization."""

from __future__ import annotations

from dataclasses import replace

from tosaport.errors import Refusal
from tosaport.ir import F32, Value
from tosaport.tosa.accumulation import CONV_ACCUMULATORS, product_dtype
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.window import Window, without_remainder


def convolve(
    b: Builder, x: Value, weight: Value, bias: Value | None, window: Window,
    *, input_zp: int = 0, weight_zp: int = 0,
) -> Value:  # fmt: skip
    """`x` is (N, *spatial, C) and `weight` is (O, *kernel, C / groups)."""
    if x.rank == 3:
        x, weight = (b.reshape(value, (value.shape[0], 1, *value.shape[1:])) for value in (x, weight))
        result = convolve(
            b, x, weight, bias, window.with_leading_axis(), input_zp=input_zp, weight_zp=weight_zp
        )
        return b.reshape(result, (result.shape[0], *result.shape[2:]))
    if x.rank not in (4, 5):
        raise Refusal(f"a convolution over {x.rank - 2} spatial axes; TOSA has up to 3")
    if any(before >= extent for (before, _), extent in zip(window.padding, window.extents, strict=True)):
        # Some windows see only padding, so trimming the remainder could leave no input at all.
        x = b.pad(x, [(0, 0), *window.padding, (0, 0)], input_zp)
        window = replace(window, padding=((0, 0),) * len(window.kernel))
    x, window = without_remainder(b, x, window)
    zero_points = b.zero_point(input_zp, x.dtype), b.zero_point(weight_zp, weight.dtype)
    attrs = {
        "pad": window.flat_padding,
        "stride": window.stride,
        "dilation": window.dilation,
        "acc_type": CONV_ACCUMULATORS.get(x.dtype, (F32,))[0],
    }
    channels, group_inputs, outputs = x.shape[-1], weight.shape[-1], weight.shape[0]
    groups = channels // group_inputs
    if bias is None:
        bias = b.full((outputs,), 0, product_dtype(x.dtype))
    if groups > 1 and group_inputs == 1 and x.rank == 4:
        filters = b.reshape(b.move_axis(weight, 0, -1), (*window.kernel, channels, outputs // channels))
        return b.op("depthwise_conv2d", x, filters, bias, *zero_points, dtype=None, **attrs)
    group_outputs = outputs // groups
    parts = [
        b.op(
            f"conv{x.rank - 2}d",
            b.slice_axis(x, -1, group * group_inputs, group_inputs),
            b.slice_axis(weight, 0, group * group_outputs, group_outputs),
            b.slice_axis(bias, 0, group * group_outputs, group_outputs),
            *zero_points,
            dtype=None,
            **attrs,
        )
        for group in range(groups)
    ]
    return b.concat(parts, -1)


def fully_connected(
    b: Builder, x: Value, weight: Value, bias: Value | None, *, input_zp: int = 0, weight_zp: int = 0
) -> Value:
    """(..., C) times `weight` (O, C) transposed, as the 1x1 convolution that NPUs run best."""
    outputs, channels = weight.shape
    rows, filters = b.reshape(x, (1, 1, -1, channels)), b.reshape(weight, (outputs, 1, 1, channels))
    result = convolve(b, rows, filters, bias, Window.valid((1, 1)), input_zp=input_zp, weight_zp=weight_zp)
    return b.reshape(result, (*x.shape[:-1], outputs))
