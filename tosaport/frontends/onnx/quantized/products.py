"""Convolutions and matrix products of quantized operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tosaport.frontends.onnx import channels_first
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.grid import Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.sums import Product, Sum
from tosaport.ir import I8, I16, I32, Array, Quantization, Value
from tosaport.tosa.accumulation import product_dtype
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import Finish, fully_connected
from tosaport.tosa_builder.recipes.fixed_point import split_bits
from tosaport.tosa_builder.recipes.matmul import matmul

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class _Layer(NamedTuple):
    """`recipe` takes the operands and keywords of `convolve`. `depth` counts one result's products."""

    recipe: Callable[..., Value]
    weight_axis: int
    channel_axis: int | None
    channels: int
    depth: int


class _Part(NamedTuple):
    """`factor` * (value - zero_point), of which the difference is at most `magnitude`."""

    value: Value
    zero_point: int
    magnitude: int
    factor: int = 1


def product(b: Builder, node: Node, x: Quantized, w: Quantized, addend: Quantized | None = None) -> Sum:
    """One of `PRODUCTS`, without a constant bias. `addend` is a bias that is known only at run time."""
    if node.op_type == "Gemm":
        rank = x.value.rank
        if node.attrs.get("transA") and rank > 1:
            x = x.transposed(b, (*range(rank - 2), rank - 1, rank - 2))
        w = w.transposed(b, (1, 0)) if node.attrs.get("transB") else w
    grid = x.grid.per_tensor()
    inputs, weights = [_Part(x.value, grid.zero_point, grid.magnitude)], _weight_parts(b, w)
    layer = _layer(b, node, x.value, weights[0].value)
    if not _has_product(inputs[0], weights[0], is_matmul=layer.channel_axis is None):
        inputs, weights = _in_bytes(b, inputs), _in_bytes(b, weights)
        layer = _layer(b, node, x.value, weights[0].value)
    scales = _channel_values(w.grid.quantization, layer) * grid.scale * node.attrs.get("alpha", 1.0)
    if addend is not None:
        _check_addend(addend, scales / node.attrs.get("beta", 1.0), layer, x)
    first, *others = itertools.product(inputs, weights)
    terms = [_term(b, layer, *pair, scales) for pair in others]
    return Sum((_term(b, layer, *first, scales, addend and addend.value), *terms))


def _term(
    b: Builder, layer: _Layer, x: _Part, weight: _Part, scales: Array, addend: Value | None = None
) -> Product:
    accumulator = product_dtype(x.value.dtype)
    bound = layer.depth * x.magnitude * weight.magnitude
    if not 0 < bound <= accumulator.max:
        raise StaysFloat(f"a sum of {layer.depth} products does not fit {accumulator}")
    bound = bound if addend is None else accumulator.max

    def build(bias: Array | None, finish: Finish) -> Value:
        start = None if bias is None else b.const(bias, accumulator)
        if addend is not None:
            start = addend if start is None else b.add(start, addend)
        return layer.recipe(
            x.value, weight.value, start, input_zp=x.zero_point, weight_zp=weight.zero_point, finish=finish
        )

    def channel_bounds() -> Array:
        data = weight.value.data
        if data is None or addend is not None or layer.channel_axis is None:
            return np.asarray(bound)
        if data.shape[layer.weight_axis] != layer.channels:  # a transposed layer's groups share that axis
            return np.asarray(bound)
        filters = np.moveaxis(data, layer.weight_axis, 0).reshape(layer.channels, -1).astype(np.int16)
        return np.asarray(np.abs(filters - weight.zero_point).sum(1, np.int64) * x.magnitude)

    shape = (-1, *[1] * (-1 - layer.channel_axis)) if layer.channel_axis and scales.size > 1 else ()
    scale = np.asarray(scales.reshape(shape) * x.factor * weight.factor)
    return Product(build, scale, bound, accumulator, layer.channel_axis, layer.channels, channel_bounds)


def _layer(b: Builder, node: Node, x: Value, w: Value) -> _Layer:
    if node.op_type.startswith("Conv"):
        groups = node.attrs.get("group", 1)
        is_transposed = node.op_type == "ConvTranspose"
        channels = w.shape[1] * groups if is_transposed else w.shape[0]
        recipe = channels_first.conv_transpose if is_transposed else channels_first.conv
        # With one input channel in each group and one output, a transposed layer's first axis is both.
        weight_axis = int(is_transposed and w.shape[:2] != (groups, 1))
        convolve = partial(recipe, b, attrs=node.attrs)
        return _Layer(convolve, weight_axis, 1 - x.rank, channels, w.size // max(channels, 1))

    def dense(x: Value, weight: Value, bias: Value | None, **integer: Any) -> Value:
        return fully_connected(b, x, b.transpose(weight, (1, 0)), bias, **integer)

    if w.rank == 2 and (w.data is not None or node.op_type == "Gemm") and w.dtype is I8:
        return _Layer(dense, 1, -1, w.shape[1], w.shape[0])

    def multiply(x: Value, weight: Value, _: None, *, input_zp: int, weight_zp: int, **finish: Any) -> Value:
        return matmul(b, x, weight, left_zp=input_zp, right_zp=weight_zp, **finish)

    return _Layer(multiply, -1, None, 1, x.shape[-1])


def _has_product(x: _Part, weight: _Part, *, is_matmul: bool) -> bool:
    """An i16 takes no zero point. With constant weights, a convolution's bias makes up for the input's."""
    is_possible = {
        (I8, I8): True,
        (I16, I8): not is_matmul and (weight.value.data is not None or not x.zero_point),
        (I16, I16): is_matmul and not x.zero_point and not weight.zero_point,
    }
    return is_possible.get((x.value.dtype, weight.value.dtype), False)


def _in_bytes(b: Builder, parts: list[_Part]) -> list[_Part]:
    """An i16 as its two bytes. Each has its share of the zero point, so their products do not cancel."""
    if parts[0].value.dtype is I8:
        return parts
    ((value, zero_point, _, _),) = parts
    (high, low), (high_zero, low_zero) = split_bits(b, b.cast(value, I32), 8), divmod(zero_point, 256)
    return [
        _Part(b.cast(high, I8), high_zero, -I8.min + abs(high_zero), factor=256),
        _Part(b.cast(b.add(low, I8.min), I8), low_zero + I8.min, 255),
    ]


def _channel_values(quantization: Quantization, layer: _Layer) -> Array:
    """One scale, or one for each channel of the result."""
    scales = np.array(quantization.scales)
    if scales.min() == scales.max():
        return scales[:1]
    if quantization.axis != layer.weight_axis:
        raise StaysFloat("its weights have scales along another axis than the output channels")
    return np.tile(scales, layer.channels // scales.size)


def _check_addend(addend: Quantized, scales: Array, layer: _Layer, x: Quantized) -> None:
    quantization = addend.grid.quantization
    if not (
        x.value.dtype is I8
        and (addend.value.shape, addend.value.dtype.bits) == ((layer.channels,), 32)
        and not any(quantization.zero_points)
        and np.allclose(quantization.scales, scales, rtol=1e-6, atol=0)
    ):
        raise StaysFloat("its bias is known only at run time, and does not have the accumulator's scale")


def _weight_parts(b: Builder, w: Quantized) -> list[_Part]:
    """The weights as a sum of parts with one zero point each. Constants that need more than 8 bits for
    that are split into bytes."""
    quantization, data = w.grid.quantization, w.value.data
    if len(set(quantization.zero_points)) == 1 and (w.value.dtype is I8 or data is None):
        return [_Part(w.value, quantization.zero_point, w.grid.magnitude)]
    if data is None:
        raise StaysFloat("its weights are known only at run time, and have a zero point for each channel")
    rest, parts = data - quantization.arrays(data.ndim)[1].astype(np.int32), list[_Part]()
    while True:
        low, high, factor = int(rest.min(initial=0)), int(rest.max(initial=0)), 256 ** len(parts)
        if high - low <= I8.max - I8.min:
            shift = min(max(I8.min - low, 0), I8.max - high)
            return [*parts, _Part(b.const(rest + shift, I8), shift, max(high, -low, 1), factor)]
        # The byte's range starts where that of the weights does, so that 16 bits never take a third.
        least = -(-low % 256)
        byte, shift = (rest - least) % 256 + least, I8.min - least
        parts.append(_Part(b.const(byte + shift, I8), shift, 255, factor))
        rest = (rest - byte) >> 8


def constant_bias(node: Node, bias: Array, rank: int) -> Array:
    """The real bias of one of `PRODUCTS`, shaped to broadcast against its result."""
    if node.op_type == "Gemm":
        beta = node.attrs.get("beta", 1.0)
        return np.asarray(bias * beta if beta else 0.0)
    return bias.reshape(math.prod(bias.shape), *[1] * (rank - 2))
