"""Convolutions and MATMUL."""

from __future__ import annotations

from typing import Any

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import UNKNOWN, Array, DType, Op, Shape, TensorType
from tosaport.tosa.accumulation import (
    CONV_ACCUMULATORS,
    centered,
    check_acc_type,
    largest_product,
    multiply_matrices,
    product_dtype,
    with_bias,
)
from tosaport.tosa.movement import padded
from tosaport.tosa.numerics import require_fits
from tosaport.tosa.rules import check_at_least, check_zero_points, common_dim
from tosaport.tosa.table import (
    ACC_TYPE,
    CONSTANT_SCALAR,
    FLAG,
    RANK1,
    RANK3,
    RANK4,
    RANK5,
    Attr,
    Operand,
    sizes,
    tosa_op,
)
from tosaport.tosa.window_sums import DenseSums, DepthwiseSums
from tosaport.tosa.windows import window_counts


def _operands(tensor: Operand) -> dict[str, Operand]:
    zero_points = {"input_zp": CONSTANT_SCALAR, "weight_zp": CONSTANT_SCALAR}
    return {"input": tensor, "weight": tensor, "bias": RANK1, **zero_points}


def _attrs(rank: int) -> dict[str, Attr]:
    window = {"pad": sizes(2 * rank), "stride": sizes(rank), "dilation": sizes(rank)}
    return {**window, "acc_type": ACC_TYPE, "local_bound": FLAG}


def _check(op: Op) -> None:
    check_acc_type(op, CONV_ACCUMULATORS)
    check_zero_points(input_zp=op.inputs[3], weight_zp=op.inputs[4])


_CONVOLUTION: dict[str, Any] = {"dtype": product_dtype, "check": _check, "kernel_takes_dtype": True}


def _output_channels(channels: int, bias: TensorType) -> int:
    if bias.shape == (1,):
        return channels
    return common_dim("output channels and bias size", channels, *bias.shape)


def _conv_shape(
    input: TensorType, weight: TensorType, bias: TensorType, *_: TensorType,
    pad: Shape, stride: Shape, dilation: Shape, **__: Any,
) -> Shape:  # fmt: skip
    common_dim("the input's and the weight's channels", input.shape[-1], weight.shape[-1])
    counts = window_counts(input.shape[1:-1], weight.shape[1:-1], pad, stride, dilation)
    return input.shape[0], *counts, _output_channels(weight.shape[0], bias)


@tosa_op("conv2d", _operands(RANK4), _attrs(2), shape=_conv_shape, **_CONVOLUTION)
@tosa_op("conv3d", _operands(RANK5), _attrs(3), shape=_conv_shape, **_CONVOLUTION)
def conv(input: Array, weight: Array, bias: Array, *zero_points: Array, dtype: DType, **attrs: Any) -> Any:
    sums = DenseSums(input.shape, input.dtype, weight, *zero_points, **attrs)
    return with_bias(sums(input), bias, dtype, attrs["acc_type"])


def _depthwise_shape(
    input: TensorType, weight: TensorType, bias: TensorType, *_: TensorType,
    pad: Shape, stride: Shape, dilation: Shape, **__: Any,
) -> Shape:  # fmt: skip
    channels = common_dim("the input's and the weight's channels", input.shape[3], weight.shape[2])
    outputs = UNKNOWN if UNKNOWN in (channels, weight.shape[3]) else channels * weight.shape[3]
    counts = window_counts(input.shape[1:3], weight.shape[:2], pad, stride, dilation)
    return input.shape[0], *counts, _output_channels(outputs, bias)


@tosa_op("depthwise_conv2d", _operands(RANK4), _attrs(2), shape=_depthwise_shape, **_CONVOLUTION)
def depthwise_conv(
    input: Array, weight: Array, bias: Array, *zero_points: Array, dtype: DType, **attrs: Any
) -> Any:
    sums = DepthwiseSums(input.shape, input.dtype, weight, *zero_points, **attrs)
    return with_bias(sums(input), bias, dtype, attrs["acc_type"])


def _transpose_conv_shape(
    input: TensorType, weight: TensorType, bias: TensorType, *_: TensorType,
    out_pad: Shape, stride: Shape, **__: Any,
) -> Shape:  # fmt: skip
    check_at_least(1, stride=stride)
    common_dim("the input's and the weight's channels", input.shape[3], weight.shape[3])
    spatial = []
    for axis in (0, 1):
        size, taps, sides = input.shape[1 + axis], weight.shape[1 + axis], out_pad[2 * axis : 2 * axis + 2]
        extent = (size - 1) * stride[axis] + sum(sides) + taps
        if UNKNOWN not in (size, taps) and (min(sides) <= -taps or extent < 1):
            rule = "out_pad must crop less than the kernel's size, and leave a result"
            raise VerifyError(rule, f"out_pad {out_pad} for weight {weight}")
        spatial.append(UNKNOWN if UNKNOWN in (size, taps) else extent)
    return input.shape[0], *spatial, _output_channels(weight.shape[0], bias)


@tosa_op(
    "transpose_conv2d",
    _operands(RANK4),
    {"out_pad": sizes(4), "stride": sizes(2), "acc_type": ACC_TYPE, "local_bound": FLAG},
    shape=_transpose_conv_shape,
    **_CONVOLUTION,
)
def transpose_conv(
    input: Array, weight: Array, bias: Array, input_zp: Array, weight_zp: Array,
    *, out_pad: Shape, stride: Shape, acc_type: DType, dtype: DType, **_: Any,
) -> Any:  # fmt: skip
    batch, height, width, channels = input.shape
    filters = centered(weight, weight_zp).transpose(1, 2, 0, 3)
    largest = largest_product(input, input_zp, weight, weight_zp)
    pixels = centered(input, input_zp).reshape(-1, channels)
    taps = multiply_matrices(pixels, filters.reshape(-1, channels).T, largest)
    taps = taps.reshape(batch, height, width, *filters.shape[:3])
    rows, columns = (height - 1) * stride[0] + 1, (width - 1) * stride[1] + 1
    full = (batch, rows + weight.shape[1] - 1, columns + weight.shape[2] - 1, len(weight))
    total = np.zeros(full, taps.dtype if largest is None else np.int64)
    for y, x in np.ndindex(weight.shape[1:3]):
        total[:, y : y + rows : stride[0], x : x + columns : stride[1]] += taps[:, :, :, y, x]
    total = padded(total, (0, 0, *(max(side, 0) for side in out_pad), 0, 0), 0)
    top, bottom, left, right = (max(-side, 0) for side in out_pad)
    return with_bias(total[:, top : -bottom or None, left : -right or None], bias, dtype, acc_type)


def _matmul_shape(a: TensorType, b: TensorType, *_: TensorType) -> Shape:
    common_dim("the columns of a and the rows of b", a.shape[2], b.shape[1])
    return common_dim("the batch sizes", a.shape[0], b.shape[0]), a.shape[1], b.shape[2]


@tosa_op(
    "matmul",
    {"a": RANK3, "b": RANK3, "a_zp": CONSTANT_SCALAR, "b_zp": CONSTANT_SCALAR},
    shape=_matmul_shape,
    dtype=product_dtype,
    check=lambda op: check_zero_points(a_zp=op.inputs[2], b_zp=op.inputs[3]),
    kernel_takes_dtype=True,
)
def matmul(a: Array, b: Array, a_zp: Array, b_zp: Array, *, dtype: DType) -> Any:
    if a.dtype in (np.int32, np.int64):  # only constants being folded are this wide
        return np.matmul(a, b)
    total = multiply_matrices(centered(a, a_zp), centered(b, b_zp), largest_product(a, a_zp, b, b_zp))
    return require_fits(total, dtype, "the accumulator") if total.dtype == np.int64 else total
