"""Layers that sum inputs times weights, in every type: float, integer, and hybrid."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import kernel_scale, requantized
from tosaport.frontends.tflite.registry import Node, quantization_of
from tosaport.ir import I4, I8, I16, I32, I48, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import Finish
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, FixedScale, rescale

INT32 = 2
"""The `quantized_bias_type` that makes a 16-bit layer accumulate in 32 bits."""

_WIDEN_48 = UNIT_SCALE.narrowed()


class Layer(Protocol):
    """A convolution or a product, with everything fixed but its operands."""

    def __call__(
        self,
        x: Value,
        weight: Value,
        bias: Value | None,
        *,
        input_zp: int = ...,
        weight_zp: int = ...,
        finish: Finish = ...,
    ) -> Value: ...


def check_operands(
    x: Value, weight: Value, bias: Value | None, channels: int, *, any_width: bool = False
) -> None:
    """With `any_width`, integer weights may be as wide as the input."""
    if bias is not None and bias.size != channels:
        raise ModelError(f"the bias has {bias.size} elements for {channels} output channels")
    if weight.dtype is not I8 and not (weight.dtype is x.dtype and (x.dtype.is_float or any_width)):
        raise Refusal(f"{weight.dtype} weights for an {x.dtype} input, which TOSA's convolutions do not take")
    if bias is not None and bias.dtype.is_float != x.dtype.is_float:
        raise Refusal(f"an {bias.dtype} bias for an {x.dtype} input")


def weight_scales(weight: Value, axis: int = 0) -> Array:
    """One scale, or one for each output channel, which is `axis` of `weight`."""
    quantization = weight.quantization
    if quantization is None:
        raise Refusal("integer weights without a scale")
    if quantization.axis not in (None, axis % weight.rank):
        raise Refusal(f"weights with a scale along axis {quantization.axis}, which is not the output's")
    return np.array(quantization.scales)


def weight_zero_point(op: Node, weight: Value, *, int8_has_one: bool = False) -> int:
    """The convolution kernels take int8 weights to be symmetric, whatever the file says."""
    assert weight.quantization is not None
    if op.input(1).type != "uint8" and not (int8_has_one and weight.quantization.axis is None):
        return 0
    return quantization_of(weight).zero_point


def output_scales(op: Node, x: Value, scales: Array) -> Array:
    return quantization_of(x).scale * scales / op.quantization.scale


def narrowest_weight(b: Builder, op: Node, x: Value, weight: Value) -> Value:
    """Keeps 4-bit weights as they are where TOSA can: its i4 lacks -8, and multiplies only i8."""
    is_packed = op.input(1).type in ("int4", "int2") and x.dtype is I8 and "int4" in op.target.extensions
    if is_packed and weight.data is not None and weight.data.min() > I4.min:
        return b.const(weight.data, I4)
    return weight


def integer_bias(b: Builder, x: Value, bias: Value | None) -> Value | None:
    if bias is None or x.dtype is I8:
        return bias and b.reshape(b.cast(bias, I32), (-1,))
    if bias.data is None:
        raise Refusal("a 16-bit layer's bias is known only at run time, and TOSA cannot widen it to i48")
    if not I48.min <= bias.data.min() <= bias.data.max() <= I48.max:
        raise Refusal("a bias beyond the 48 bits that TOSA accumulates")
    return b.const(bias.data.reshape(-1), I48)


def accumulates_in_32_bits(bias: Value | None, quantized_bias_type: int) -> bool:
    """For a 16-bit layer."""
    return quantized_bias_type == INT32 if bias is None else bias.dtype is I32


def as_i32(b: Builder, total: Value) -> Value:
    return rescale(b, total, _WIDEN_48, I32) if total.dtype is I48 else total


def requantizer(b: Builder, op: Node, scale: FixedScale, in_32_bits: bool = False) -> Finish:
    """The kernels round twice from 32 bits, and once, with a 16-bit multiplier, from 64."""

    def finish(total: Value, channels: slice) -> Value:
        if in_32_bits:
            total = as_i32(b, total)
        own = scale.of_channels(channels)
        return requantized(b, op, total, own.narrowed() if total.dtype is I48 else own)

    return finish


def input_zero_point(x: Value) -> int:
    zero_point = quantization_of(x).zero_point
    if zero_point and x.dtype is I16:
        raise Refusal(f"an int16 input with the zero point {zero_point}, which the runtimes do not accept")
    return zero_point


def integer_convolution(
    b: Builder,
    op: Node,
    layer: Layer,
    x: Value,
    weight: Value,
    scales: Array,
    bias: Value | None,
    in_32_bits: bool,
) -> Value:
    scale = kernel_scale(output_scales(op, x, scales))
    return layer(
        x,
        narrowest_weight(b, op, x, weight),
        integer_bias(b, x, bias),
        input_zp=input_zero_point(x),
        weight_zp=weight_zero_point(op, weight),
        finish=requantizer(b, op, scale, in_32_bits),
    )
