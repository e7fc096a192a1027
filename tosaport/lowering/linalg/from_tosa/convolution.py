"""Convolutions and MATMUL: a named op from zero, then a generic for the bias, which later ops fuse into."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tosaport.ir import I4, I8, I32, I64, DType, Shape, Value, constant
from tosaport.lowering.linalg.body import Body, Term
from tosaport.lowering.linalg.from_tosa.conversion import wide_type, widened
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers
from tosaport.lowering.linalg.from_tosa.magnitudes import sum_of_products
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.linalg.scalars import scalar


def _is_zero(tensor: Value) -> bool:
    return tensor.data is not None and not tensor.data.any()


def _accumulator(b: Lowering, acc_type: DType, *inputs: Value) -> DType:
    """i64 where the products alone may overflow, so that their sum can be checked."""
    if b.may_overflow and sum_of_products(b.source.name, inputs, enough=acc_type.max) > acc_type.max:
        return I64
    return acc_type


def _product(
    b: Lowering,
    name: str,
    left: Value,
    right: Value,
    zero_points: tuple[Value, Value],
    shape: Shape,
    acc_type: DType,
    **attrs: Shape,
) -> Value:
    """The named op `name`, or its quantized form unless both zero points are 0."""
    if right.dtype is I4 and right.data is not None:  # IREE cannot compile a constant of i4
        right = constant(right.data, I8)
    init = b.fill(shape, 0, acc_type)
    if acc_type.is_float or all(map(_is_zero, zero_points)):
        return b.structured(name, left, right, init, **attrs)
    scalars = [b.only_element(zero_point, I32) for zero_point in zero_points]
    return b.structured(NAMED_OPS[name].quantized_name, left, right, *scalars, init, **attrs)


def _with_bias(b: Lowering, total: Value, bias: Value) -> Value:
    dtype = b.result.dtype
    if b.may_overflow:
        return b.map(
            lambda total, bias: (total.to(I64) + bias.to(I64)).narrowed(dtype, wraps=False), total, bias
        )
    if _is_zero(bias):
        return b.cast(total, dtype)

    def add(total: Term, bias: Term) -> Term:
        total = widened(total)
        return (total + bias.to(total.dtype)).to(dtype)

    return b.map(add, total, bias)


@lowers("conv2d", "conv3d", "depthwise_conv2d")
def conv(
    b: Lowering,
    input: Value,
    weight: Value,
    bias: Value,
    input_zp: Value,
    weight_zp: Value,
    *,
    pad: Shape,
    stride: Shape,
    dilation: Shape,
    acc_type: DType,
    **_: Any,
) -> Value:
    shape, acc_type = b.result.shape, _accumulator(b, acc_type, input, weight, input_zp, weight_zp)
    if b.source.name == "conv2d":
        name = "linalg.conv_2d_nhwc_fhwc"
    elif b.source.name == "conv3d":
        name, weight = "linalg.conv_3d_ndhwc_dhwcf", b.transpose(weight, (1, 2, 3, 4, 0))
    elif weight.shape[3] == 1:
        name, weight = "linalg.depthwise_conv_2d_nhwc_hwc", b.reshape(weight, weight.shape[:3])
    else:
        name, shape = "linalg.depthwise_conv_2d_nhwc_hwcm", (*shape[:3], *weight.shape[2:])
    padded = b.pad(input, (0, 0, *pad, 0, 0), b.only_element(input_zp))
    window = {"strides": stride, "dilations": dilation}
    total = _product(b, name, padded, weight, (input_zp, weight_zp), shape, acc_type, **window)
    return _with_bias(b, b.reshape(total, b.result.shape), bias)


@lowers("matmul")
def matmul(b: Lowering, left: Value, right: Value, left_zp: Value, right_zp: Value) -> Value:
    shape, dtype = b.result.shape, b.result.dtype
    acc_type = _accumulator(b, wide_type(dtype), left, right, left_zp, right_zp)
    total = _product(b, "linalg.batch_matmul", left, right, (left_zp, right_zp), shape, acc_type)
    if b.may_overflow:
        return b.map(lambda total: total.narrowed(dtype, wraps=False), total)
    return b.cast(total, dtype)


@dataclass(frozen=True)
class _Phases:
    """Along one axis of a transposed convolution: `count` outputs of each stride, from `first` on.

    Output `q * stride + phase` takes input `q - t` through tap `t * stride + phase`, for t below `taps`.
    """

    first: int
    count: int
    taps: int

    @classmethod
    def of(cls, kernel: int, stride: int) -> list[_Phases]:
        taps, longer = divmod(kernel, stride)
        return [run for run in (cls(0, longer, taps + 1), cls(longer, stride - longer, taps)) if run.count]


def _phase_filter(b: Lowering, weight: Value, rows: _Phases, columns: _Phases, stride: Shape) -> Value:
    """A convolution's filter with one output channel for each (row phase, column phase, channel)."""
    outputs, height, width, channels = weight.shape
    row_steps, column_steps = -(-height // stride[0]), -(-width // stride[1])
    spare = (0, 0, 0, row_steps * stride[0] - height, 0, column_steps * stride[1] - width, 0, 0)
    whole = b.pad(weight, spare, scalar(0, weight.dtype))
    split = b.reshape(whole, (outputs, row_steps, stride[0], column_steps, stride[1], channels))
    size = (outputs, rows.taps, rows.count, columns.taps, columns.count, channels)
    taps = b.reverse(b.slice(split, (0, 0, rows.first, 0, columns.first, 0), size), (1, 3))
    shape = (rows.count * columns.count * outputs, rows.taps, columns.taps, channels)
    return b.reshape(b.transpose(taps, (2, 4, 0, 1, 3, 5)), shape)


def _sum_of_padded_products(b: Lowering, input: Value, filter: Value, pad: Shape, acc_type: DType) -> Value:
    """A convolution that pads after multiplying, for weights that could turn a padding zero into NaN."""
    *kernel, channels = filter.shape
    pixels = b.reshape(input, (input.size // channels, channels))
    taps = b.transpose(b.reshape(filter, (filter.size // channels, channels)), (1, 0))
    products = b.structured(
        "linalg.matmul", pixels, taps, b.fill((pixels.shape[0], taps.shape[1]), 0, acc_type)
    )
    padded = b.pad(
        b.reshape(products, (*input.shape[:3], *kernel)), (0, 0, *pad, *[0] * 6), scalar(0, acc_type)
    )
    shape = (padded.shape[0], padded.shape[1] - kernel[1] + 1, padded.shape[2] - kernel[2] + 1, kernel[0])
    body = Body((*shape, *kernel[1:]))
    n, h, w, f, y, x = body.loops
    so_far = body.accumulator(acc_type)
    total = so_far + body.read_at(padded, (n, h + y, w + x, f, y, x))
    return b.append(body.finish(total, b.fill(shape, 0, acc_type), so_far, reduced=(4, 5)))[0]


@lowers("transpose_conv2d")
def transpose_conv(
    b: Lowering,
    input: Value,
    weight: Value,
    bias: Value,
    input_zp: Value,
    weight_zp: Value,
    *,
    out_pad: Shape,
    stride: Shape,
    acc_type: DType,
    **_: Any,
) -> Value:
    """At most four convolutions, whose channels interleave into the output: no zeros are multiplied."""
    acc_type = _accumulator(b, acc_type, input, weight, input_zp, weight_zp)
    batch, channels = input.shape[0], weight.shape[0]
    row_runs, column_runs = map(_Phases.of, weight.shape[1:3], stride)
    height, width = input.shape[1] + row_runs[0].taps - 1, input.shape[2] + column_runs[0].taps - 1
    is_finite = weight.data is not None and np.isfinite(weight.data).all()

    def block(rows: _Phases, columns: _Phases) -> Value:
        shape = (batch, height, width, rows.count, columns.count, channels)
        if not (rows.taps and columns.taps):
            return b.fill(shape, 0, acc_type)
        pad = (rows.taps - 1, height - input.shape[1], columns.taps - 1, width - input.shape[2])
        filter = _phase_filter(b, weight, rows, columns, stride)
        if weight.dtype.is_float and not is_finite:
            return b.reshape(_sum_of_padded_products(b, input, filter, pad, acc_type), shape)
        padded = b.pad(input, (0, 0, *pad, 0, 0), b.only_element(input_zp))
        name, zero_points = "linalg.conv_2d_nhwc_fhwc", (input_zp, weight_zp)
        window = {"strides": (1, 1), "dilations": (1, 1)}
        total = _product(
            b, name, padded, filter, zero_points, (*shape[:3], filter.shape[0]), acc_type, **window
        )
        return b.reshape(total, shape)

    phases = b.concat(
        [b.concat([block(rows, columns) for columns in column_runs], 4) for rows in row_runs], 3
    )
    full_shape = (batch, height * stride[0], width * stride[1], channels)
    full = b.reshape(b.transpose(phases, (0, 1, 3, 2, 4, 5)), full_shape)
    return _with_bias(b, _framed(b, full, (0, out_pad[0], out_pad[2], 0), b.result.shape), bias)


def _framed(b: Lowering, tensor: Value, position: Shape, shape: Shape) -> Value:
    """Zeros of `shape` with `tensor` laid over them at `position`, which may be negative."""
    start = tuple(max(-at, 0) for at in position)
    axes = zip(tensor.shape, position, shape, strict=True)
    padding = [side for size, at, wanted in axes for side in (max(at, 0), max(wanted - at - size, 0))]
    return b.slice(b.pad(tensor, tuple(padding), scalar(0, tensor.dtype)), start, shape)
