"""Convolutions and matrix products of quantized operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tosaport.frontends.onnx import channels_first
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.grid import Grid, Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.sums import Product, Sum
from tosaport.ir import I8, I16, Array, Quantization, Value
from tosaport.tosa.accumulation import product_dtype
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import Finish, fully_connected
from tosaport.tosa_builder.recipes.matmul import matmul

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class _Layer(NamedTuple):
    """`recipe` takes the weights, the bias and the keywords of `convolve`. `depth` counts its products."""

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


def transposed(b: Builder, x: Quantized, order: tuple[int, ...]) -> Quantized:
    quantization = x.grid.quantization
    axis = None if quantization.axis is None else order.index(quantization.axis)
    return Quantized(b.transpose(x.value, order), Grid(replace(quantization, axis=axis), x.grid.element))


def product(b: Builder, node: Node, x: Quantized, w: Quantized, addend: Quantized | None = None) -> Sum:
    """One of `PRODUCTS`, without a constant bias. `addend` is a bias that is known only at run time."""
    if node.op_type == "Gemm":
        rank = x.value.rank
        if node.attrs.get("transA") and rank > 1:
            x = transposed(b, x, (*range(rank - 2), rank - 1, rank - 2))
        w = transposed(b, w, (1, 0)) if node.attrs.get("transB") else w
    x, parts = Quantized(x.value, x.grid.per_tensor()), _weight_parts(b, w)
    layer = _layer(b, node, x.value, parts[0].value)
    _check_types(x.grid, w, parts[0], layer)
    scales = _channel_values(w.grid.quantization, layer) * x.grid.scale * node.attrs.get("alpha", 1.0)
    if addend is not None:
        _check_addend(addend, scales / node.attrs.get("beta", 1.0), layer, x)
    addends = [addend and addend.value, *[None] * (len(parts) - 1)]
    return Sum(tuple(_term(b, layer, x.grid, *pair, scales) for pair in zip(parts, addends, strict=True)))


def _term(b: Builder, layer: _Layer, x: Grid, weight: _Part, addend: Value | None, scales: Array) -> Product:
    accumulator = product_dtype(x.dtype)
    bound = layer.depth * x.magnitude * weight.magnitude
    if not 0 < bound <= accumulator.max:
        raise StaysFloat(f"a sum of {layer.depth} products does not fit {accumulator}")
    bound = bound if addend is None else accumulator.max

    def build(bias: Array | None, finish: Finish) -> Value:
        start = None if bias is None else b.const(bias, accumulator)
        if addend is not None:
            start = addend if start is None else b.add(start, addend)
        return layer.recipe(
            weight.value, start, input_zp=x.zero_point, weight_zp=weight.zero_point, finish=finish
        )

    def channel_bounds() -> Array:
        data = weight.value.data
        if data is None or addend is not None or data.shape[layer.weight_axis] != layer.channels:
            return np.asarray(bound)
        filters = np.moveaxis(data, layer.weight_axis, 0).reshape(layer.channels, -1).astype(np.int16)
        return np.asarray(np.abs(filters - weight.zero_point).sum(1, np.int64) * x.magnitude)

    shape = (-1, *[1] * (-1 - layer.channel_axis)) if layer.channel_axis and scales.size > 1 else ()
    scale = np.asarray(scales.reshape(shape) * weight.factor)
    return Product(build, scale, bound, accumulator, layer.channel_axis, layer.channels, channel_bounds)


def _layer(b: Builder, node: Node, x: Value, w: Value) -> _Layer:
    if node.op_type.startswith("Conv"):
        groups = node.attrs.get("group", 1)
        is_transposed = node.op_type == "ConvTranspose"
        channels = w.shape[1] * groups if is_transposed else w.shape[0]
        recipe = channels_first.conv_transpose if is_transposed else channels_first.conv
        return _Layer(
            lambda weight, bias, **integer: recipe(b, x, weight, bias, node.attrs, **integer),
            int(is_transposed), 1 - x.rank, channels, w.size // max(channels, 1),
        )  # fmt: skip

    def dense(weight: Value, bias: Value | None, **integer: Any) -> Value:
        return fully_connected(b, x, b.transpose(weight, (1, 0)), bias, **integer)

    if w.rank == 2 and (w.data is not None or node.op_type == "Gemm") and w.dtype is I8:
        return _Layer(dense, 1, -1, w.shape[1], w.shape[0])

    def multiply(weight: Value, _: None, *, input_zp: int, weight_zp: int, **finish: Any) -> Value:
        return matmul(b, x, weight, left_zp=input_zp, right_zp=weight_zp, **finish)

    return _Layer(multiply, -1, None, 1, x.shape[-1])


def _check_types(x: Grid, w: Quantized, part: _Part, layer: _Layer) -> None:
    """An i16 takes no zero point. With constant weights, the bias makes up for the input's."""
    is_matmul = layer.channel_axis is None
    is_possible = {
        (I8, I8): True,
        (I16, I8): not is_matmul and (part.value.data is not None or not x.zero_point),
        (I16, I16): is_matmul and not x.zero_point and not part.zero_point,
    }
    if not is_possible.get((x.dtype, part.value.dtype)):
        raise StaysFloat(f"TOSA has no such product of {x.element} and {w.grid.element}")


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
