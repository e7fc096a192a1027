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
    grid = x.grid.per_tensor()
    layer = _layer(b, node, x.value, w.value)
    _check_types(grid, w, layer)
    scales = _channel_values(w.grid.quantization, layer) * grid.scale
    accumulator = product_dtype(x.value.dtype)
    bound = layer.depth * grid.magnitude * w.grid.magnitude
    if not 0 < bound <= accumulator.max:
        raise StaysFloat(f"a sum of {layer.depth} products does not fit {accumulator}")
    if addend is not None:
        _check_addend(addend, scales * node.attrs.get("alpha", 1.0) / node.attrs.get("beta", 1.0), layer, x)

    def term(weight: Value, weight_zp: int, addend: Quantized | None) -> Product:
        def build(bias: Array | None, finish: Finish) -> Value:
            start = None if bias is None else b.const(bias, accumulator)
            if addend is not None:
                start = addend.value if start is None else b.add(start, addend.value)
            return layer.recipe(weight, start, input_zp=grid.zero_point, weight_zp=weight_zp, finish=finish)

        scale = scales.reshape(-1, *[1] * (-1 - (layer.channel_axis or -1))) if scales.size > 1 else scales[0]
        limit = bound if addend is None else accumulator.max

        def channel_bounds() -> Array:
            if weight.data is None or addend is not None or weight.shape[layer.weight_axis] != layer.channels:
                return np.asarray(limit)
            filters = np.moveaxis(weight.data, layer.weight_axis, 0).reshape(layer.channels, -1)
            return np.asarray(np.abs(filters.astype(np.int16) - weight_zp).sum(1, np.int64) * grid.magnitude)

        return Product(
            build, np.asarray(scale), limit, accumulator, layer.channel_axis, layer.channels, channel_bounds
        )

    parts = enumerate(_with_one_zero_point(b, w))
    total = Sum(tuple(term(*part, None if index else addend) for index, part in parts))
    return total.times(np.asarray(node.attrs.get("alpha", 1.0)))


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


def _check_types(grid: Grid, w: Quantized, layer: _Layer) -> None:
    """An i16 takes no zero point. A convolution makes up for its input's in the bias."""
    dtypes, is_matmul = (grid.dtype, w.grid.dtype), layer.channel_axis is None
    if dtypes == (I8, I8) or (
        dtypes == (I16, I8) and not is_matmul and (w.value.data is not None or not grid.zero_point)
    ):
        return
    if dtypes == (I16, I16) and is_matmul and not (grid.zero_point or any(w.grid.quantization.zero_points)):
        return
    raise StaysFloat(f"TOSA has no such product of {grid.element} and {w.grid.element}")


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


def _with_one_zero_point(b: Builder, w: Quantized) -> list[tuple[Value, int]]:
    """Weights and their zero point. Where channels have their own, it may take two such that add up."""
    quantization = w.grid.quantization
    if len(set(quantization.zero_points)) == 1:
        return [(w.value, quantization.zero_point)]
    if w.value.data is None:
        raise StaysFloat("its weights are known only at run time, and have a zero point for each channel")
    centered = w.value.data - quantization.arrays(w.value.rank)[1].astype(np.int16)
    low, high = int(centered.min()), int(centered.max())
    if (
        high - low <= I8.max - I8.min
        and I8.min <= (shift := min(max(I8.min - low, 0), I8.max - high)) <= I8.max
    ):
        return [(b.const(centered + shift, I8), shift)]
    first = np.clip(centered, I8.min, I8.max)
    return [(b.const(first, I8), 0), (b.const(centered - first - 1, I8), -1)]


def constant_bias(node: Node, bias: Array, rank: int) -> Array:
    """The real bias of one of `PRODUCTS`, shaped to broadcast against its result."""
    if node.op_type == "Gemm":
        beta = node.attrs.get("beta", 1.0)
        return np.asarray(bias * beta if beta else 0.0)
    return bias.reshape(math.prod(bias.shape), *[1] * (rank - 2))
