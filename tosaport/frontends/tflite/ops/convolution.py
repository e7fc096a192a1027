"""Convolutions."""

from __future__ import annotations

from functools import partial
from typing import Any

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops import weighted
from tosaport.frontends.tflite.ops.common import SAME, fused, window_over
from tosaport.frontends.tflite.registry import FLOAT, QUANTIZED, Ints, Node, not_constant, tflite_op
from tosaport.ir import I16, I32, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import convolve, convolve_transposed
from tosaport.tosa_builder.recipes.window import Window

_HYBRID = "also hybrid"


def _convolution(
    b: Builder,
    op: Node,
    layer: weighted.Layer,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    channel_axis: int = 0,
    in_32_bits: bool = False,
) -> Value:
    weighted.check_operands(x, weight, bias, weight.shape[channel_axis])
    if weight.dtype.is_float:
        return layer(x, weight, bias and b.reshape(bias, (-1,)))
    scales = weighted.weight_scales(weight, channel_axis)
    if not x.dtype.is_float:
        return weighted.integer_convolution(b, op, layer, x, weight, scales, bias, in_32_bits)
    from tosaport.frontends.tflite.ops.hybrid import hybrid_layer, signed_weight

    # Only the oldest kernel quantizes its input symmetrically: one group, and one scale for all the weights.
    is_plain = op.operator.type == "CONV_2D" and x.shape[-1] == weight.shape[-1]
    asymmetric = not is_plain or scales.min() != scales.max()
    return hybrid_layer(
        b, layer, x, signed_weight(b, op.input(1), weight), scales, bias, asymmetric=asymmetric
    )


def _check_ranks(rank: int, x: Value, weight: Value) -> None:
    if x.rank != rank or weight.rank != rank:
        raise ModelError(
            f"the input and the weights must have rank {rank}; found {x.shape} and {weight.shape}"
        )


@tflite_op("CONV_2D", types=(*FLOAT, *QUANTIZED), note=_HYBRID)
def conv_2d(
    b: Builder,
    op: Node,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
    quantized_bias_type: int,
) -> Value:
    _check_ranks(4, x, weight)
    dilation = dilation_h_factor, dilation_w_factor
    window = window_over(x.shape[1:-1], weight.shape[1:-1], (stride_h, stride_w), dilation, padding)
    in_32_bits = weighted.accumulates_in_32_bits(bias, quantized_bias_type)
    result = _convolution(b, op, partial(convolve, b, window=window), x, weight, bias, in_32_bits=in_32_bits)
    return fused(b, op, result, fused_activation_function)


@tflite_op("DEPTHWISE_CONV_2D", types=(*FLOAT, *QUANTIZED), note=_HYBRID)
def depthwise_conv_2d(
    b: Builder,
    op: Node,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
    depth_multiplier: int,
) -> Value:
    """The shapes give the depth multiplier: converters have often written the option wrongly."""
    _check_ranks(4, x, weight)
    if x.dtype is I16 and bias is not None and bias.dtype is I32:
        raise Refusal(
            "an int32 bias for an int16 input, which LiteRT rejects and TFLite Micro misreads",
            "quantize the model with int64 biases, the default for int16 activations",
        )
    dilation = dilation_h_factor, dilation_w_factor
    window = window_over(x.shape[1:-1], weight.shape[1:-1], (stride_h, stride_w), dilation, padding)

    def layer(x: Value, weight: Value, bias: Value | None, **integer: Any) -> Value:
        return convolve(b, x, b.transpose(weight, (3, 1, 2, 0)), bias, window, **integer)

    return fused(
        b, op, _convolution(b, op, layer, x, weight, bias, channel_axis=3), fused_activation_function
    )


def _transposed_window(
    x: Value, size: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: int
) -> Window:
    """Crops by what the forward convolution over `size` would pad before, and ends where `size` does."""
    window = window_over(size, kernel, stride, dilation, SAME)
    starts = [before if padding == SAME else 0 for before, _ in window.padding]
    geometry = zip(x.shape[1:-1], size, stride, window.extents, starts, strict=True)
    sides = [
        (start, (count - 1) * step + extent - start - wanted)
        for count, wanted, step, extent, start in geometry
    ]
    return Window(kernel, stride, dilation, tuple(sides))


def _output_shape(op: Node, x: Value, given: Value) -> Shape:
    """Where the shape arrives at run time, the one that the file records, as TFLite Micro always takes."""
    if given.data is not None:
        return tuple(given.data.ravel().tolist())
    recorded = op.outputs[0]
    if any(recorded.dynamic_axes) or len(recorded.shape) != x.rank or x.shape[1:] != op.input(2).shape[1:]:
        raise not_constant("output_shape", op.input(0))
    op.note(
        f'has the output shape that the file records, {recorded.shape}, whatever "{op.input(0).name}" holds'
    )
    return recorded.shape


@tflite_op("TRANSPOSE_CONV", types=(*FLOAT, *QUANTIZED), note=_HYBRID)
def transpose_conv(
    b: Builder,
    op: Node,
    output_shape: Value,
    weight: Value,
    x: Value,
    bias: Value | None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    fused_activation_function: int,
    quantized_bias_type: int,
) -> Value:
    _check_ranks(4, x, weight)
    size = _output_shape(op, x, output_shape)[1:-1]
    window = _transposed_window(x, size, weight.shape[1:-1], (stride_h, stride_w), (1, 1), padding)
    layer = partial(convolve_transposed, b, window=window)
    in_32_bits = not op.micro and weighted.accumulates_in_32_bits(bias, quantized_bias_type)
    result = _convolution(b, op, layer, x, weight, bias, in_32_bits=in_32_bits)
    return fused(b, op, result, fused_activation_function)


@tflite_op("Convolution2DTransposeBias", types=("float32",), custom=True)
def mediapipe_transpose_conv(b: Builder, op: Node, x: Value, weight: Value, bias: Value) -> Value:
    """Its options are a C struct: the padding (1 for SAME, 2 for VALID), then the strides across and down."""
    _check_ranks(4, x, weight)
    raw = op.operator.custom_options
    if raw is None or raw.size < 12:
        raise ModelError("its options, a padding and two strides, are missing")
    padding, stride_w, stride_h = raw[:12].view("<i4").tolist()
    kernel, stride = weight.shape[1:-1], (stride_h, stride_w)
    if min(stride) < 1:
        raise ModelError(f"its strides are {stride}")
    totals = [
        max(taps - (size - 1) % step - 1, 0) if padding == 1 else 0
        for size, taps, step in zip(x.shape[1:-1], kernel, stride, strict=True)
    ]
    window = Window(kernel, stride, (1, 1), tuple((total // 2, total - total // 2) for total in totals))
    return _convolution(b, op, partial(convolve_transposed, b, window=window), x, weight, bias)


@tflite_op("CONV_3D", types=FLOAT)
def conv_3d(
    b: Builder,
    op: Node,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Value:
    _check_ranks(5, x, weight)
    dilation = dilation_d_factor, dilation_h_factor, dilation_w_factor
    window = window_over(x.shape[1:-1], weight.shape[:3], (stride_d, stride_h, stride_w), dilation, padding)
    return fused(b, op, convolve(b, x, b.move_axis(weight, 4, 0), bias, window), fused_activation_function)


@tflite_op("CONV_3D_TRANSPOSE", types=FLOAT)
def conv_3d_transpose(
    b: Builder,
    op: Node,
    output_shape: Ints,
    weight: Value,
    x: Value,
    bias: Value | None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Value:
    _check_ranks(5, x, weight)
    stride = stride_d, stride_h, stride_w
    dilation = dilation_d_factor, dilation_h_factor, dilation_w_factor
    window = _transposed_window(x, output_shape[1:-1], weight.shape[:3], stride, dilation, padding)
    result = convolve_transposed(b, x, b.move_axis(weight, 3, 0), bias, window)
    return fused(b, op, result, fused_activation_function)
