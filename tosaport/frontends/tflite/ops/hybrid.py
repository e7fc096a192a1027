"""Hybrid layers: float data that the kernel quantizes on the fly, to multiply by int8 weights."""

from __future__ import annotations

from functools import partial

from tosaport.errors import Refusal
from tosaport.frontends.tflite.model import Tensor
from tosaport.frontends.tflite.ops.common import flipped
from tosaport.frontends.tflite.ops.quantization import rounded_within
from tosaport.frontends.tflite.ops.weighted import Layer, weight_scales
from tosaport.ir import F32, I8, I32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.rounding import round_half_away

_LEVELS = I8.max - I8.min


def signed_weight(b: Builder, tensor: Tensor, weight: Value) -> Value:
    """Early converters marked symmetric int8 weights as uint8, and the kernels still read them as int8."""
    signed = flipped(b, weight, tensor)
    signed.quantization = weight.quantization
    return signed


def _quantize_on_the_fly(
    b: Builder, x: Value, axes: range, asymmetric: bool
) -> tuple[Value, Value, Value | None]:
    """The i8 elements, with a scale and maybe an i32 zero point for each stretch over `axes`."""
    if not asymmetric:
        span = b.reduce("reduce_max", b.op("abs", x), axes)
        span = b.select(b.equal(span, 0), I8.max, span)
        steps = b.mul(x, divide(b, I8.max, span, exact=True))
        stored = b.cast(rounded_within(b, steps, -I8.max, I8.max), I8)
        return stored, divide(b, span, I8.max, exact=True), None
    low = b.minimum(b.reduce("reduce_min", x, axes), 0)
    high = b.maximum(b.reduce("reduce_max", x, axes), 0)
    span = b.select(b.equal(high, low), _LEVELS, b.sub(high, low))
    scale = divide(b, span, _LEVELS, exact=True)
    # Dividing by the span, not by the rounded scale, keeps the tie of a symmetric range, as float64 does.
    below_zero = b.mul(divide(b, low, span, exact=True), _LEVELS)
    zero_point = rounded_within(b, b.sub(I8.min, below_zero), I8.min, I8.max)
    steps = round_half_away(b, b.mul(x, divide(b, 1, scale, exact=True)))
    stored = b.op(
        "clamp", b.add(steps, zero_point), min_val=float(I8.min), max_val=float(I8.max), nan_mode="IGNORE"
    )
    return b.cast(stored, I8), scale, b.cast(zero_point, I32)


def _real_sums(b: Builder, total: Value, scale: Value, weight_scales: Array) -> Value:
    return b.mul(b.cast(total, F32), b.mul(scale, weight_scales))


def hybrid_layer(
    b: Builder, layer: Layer, x: Value, weight: Value, scales: Array, bias: Value | None, *, asymmetric: bool
) -> Value:
    """Each index of the first axis is quantized by itself."""
    stored, scale, zero_point = _quantize_on_the_fly(b, x, range(1, x.rank), asymmetric)
    total = layer(stored, weight, None)
    if zero_point is not None:
        # Summing over ones leaves out the padding, as the kernel does.
        total = b.sub(total, b.mul(layer(b.full((1, *x.shape[1:]), 1, I8), weight, None), zero_point))
    result = _real_sums(b, total, scale, scales)
    return result if bias is None else b.add(result, b.reshape(bias, (-1,)))


def hybrid_matmul(b: Builder, x: Value, weight: Value, scales: Array, *, asymmetric: bool) -> Value:
    stored, scale, zero_point = _quantize_on_the_fly(b, x, range(x.rank - 1, x.rank), asymmetric)
    total = matmul(b, stored, weight)
    if zero_point is not None:
        total = b.sub(total, b.mul(b.reduce("reduce_sum", b.cast(weight, I32), [-2]), zero_point))
    return _real_sums(b, total, scale, scales)


def blockwise_product(b: Builder, x: Value, weight: Value, scales: Array, bias: Value | None) -> Value:
    """Rows times (O, C) weights with (O, blocks) `scales`. Each block has an integer sum of its own."""
    stored, scale, zero_point = _quantize_on_the_fly(b, x, range(1, 2), asymmetric=True)
    assert zero_point is not None
    if weight.data is None:
        raise Refusal("blockwise weights that are known only at run time")
    outputs, blocks = scales.shape
    weight_blocks = weight.data.reshape(outputs, blocks, -1)
    row_blocks = b.transpose(b.reshape(stored, (x.shape[0], blocks, -1)), (1, 0, 2))
    sums = matmul(b, row_blocks, b.const(weight_blocks.transpose(1, 2, 0)))
    total = b.reduce("reduce_sum", b.mul(b.cast(sums, F32), scales.T[:, None]), [0], keepdims=False)
    weight_sums = (weight_blocks.sum(axis=2) * scales).sum(axis=1)
    result = b.mul(b.sub(total, b.mul(b.cast(zero_point, F32), weight_sums)), scale)
    return result if bias is None else b.add(result, b.reshape(bias, (-1,)))


def float_product(b: Builder, x: Value, weight: Value, bias: Value | None, *, asymmetric: bool) -> Value:
    """Float rows times (O, C) weights, which may be float or int8."""
    if weight.dtype.is_float:
        return fully_connected(b, x, weight, bias)
    rows, layer = b.reshape(x, (-1, x.shape[-1])), partial(fully_connected, b)
    result = hybrid_layer(b, layer, rows, weight, weight_scales(weight), bias, asymmetric=asymmetric)
    return b.reshape(result, (*x.shape[:-1], -1))


def float_weight(b: Builder, weight: Value) -> Value:
    """For the few weights that a hybrid kernel turns back into floats."""
    return weight if weight.dtype.is_float else b.mul(b.cast(weight, F32), weight_scales(weight)[:1])
