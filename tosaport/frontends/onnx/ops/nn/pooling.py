"""Pools."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.channels_first import pool_window, to_first, to_last
from tosaport.frontends.onnx.elements import INT64, Tensor
from tosaport.frontends.onnx.limits import check_constant
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import MICROSOFT, Stored, Wide, onnx_op
from tosaport.ir import I32, Array, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import pooling
from tosaport.tosa_builder.recipes.slicing import take
from tosaport.tosa_builder.recipes.window import Window, combined_taps


@onnx_op("MaxPool")
def max_pool(
    b: Builder, x: Stored, *, node: Node, storage_order: int = 0, **geometry: Any
) -> list[Value | Tensor]:
    window, _ = pool_window(x.shape[2:], **geometry)
    pooled = to_first(b, pooling.max_pool(b, to_last(b, x), window))
    if not any(node.outputs[1:]):
        return [pooled]
    indices = _indices_of_maxima(b, x, window, "F" if storage_order else "C")
    return [pooled, Tensor(b.reshape(indices, pooled.shape), INT64)]


@onnx_op("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(b: Builder, x: Stored, **geometry: Any) -> Value:
    window, _ = pool_window(x.shape[1:-1], **geometry)
    return pooling.max_pool(b, x, window)


def _indices_of_maxima(b: Builder, x: Value, window: Window, order: Any) -> Value:
    """Into the whole of `x`, with its spatial axes flattened in numpy's `order`."""
    spatial, planes = x.shape[2:], x.shape[0] * x.shape[1]
    check_constant((*window.counts(spatial), *window.kernel, len(spatial)))
    taps = _tap_coordinates(window, spatial)
    windows, count = taps[0].shape
    candidates = take(b, b.reshape(x, (planes, -1)), 1, np.ravel_multi_index(taps, spatial).ravel())
    winners = b.op("argmax", b.reshape(candidates, (planes, windows, count)), axis=2)
    table = b.const(np.ravel_multi_index(taps, spatial, order=order).reshape(1, -1, 1), I32)
    within_plane = b.op("gather", table, b.reshape(b.add(winners, np.arange(windows) * count), (1, -1)))
    return b.add(b.reshape(within_plane, (planes, windows)), np.arange(planes)[:, None] * math.prod(spatial))


def _tap_coordinates(window: Window, spatial: Shape) -> tuple[Array, ...]:
    """For each axis, (windows, taps) coordinates. A tap in the padding repeats its nearest real one."""
    coordinates = []
    for positions, size in zip(window.tap_positions(spatial), spatial, strict=True):
        inside = np.ma.masked_outside(positions, 0, size - 1)
        coordinates.append(
            np.clip(positions, inside.min(1).filled(0)[:, None], inside.max(1).filled(0)[:, None])
        )
    return tuple(combined_taps(coordinates))


@onnx_op("AveragePool", limits="not dilations, ceil_mode and count_include_pad together")
def average_pool(b: Builder, x: Value, *, count_include_pad: int = 0, **geometry: Any) -> Value:
    window, declared = pool_window(x.shape[2:], **geometry)
    counted = declared.padding if count_include_pad else None
    overhangs = any(own[1] > given[1] for own, given in zip(window.padding, declared.padding, strict=True))
    if counted and overhangs and window.extents != window.kernel:
        raise Refusal(
            "a dilated window that ceil_mode takes past the padding, with count_include_pad; "
            "ONNX's tests and onnxruntime divide it by different counts",
            "pad the input explicitly, and turn ceil_mode off",
        )
    return to_first(b, pooling.average_pool(b, to_last(b, x), window, counted_padding=counted))


@onnx_op("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    if x.rank < 3:
        return x
    return to_first(b, pooling.global_average_pool(b, to_last(b, x)))


@onnx_op("GlobalMaxPool")
def global_max_pool(b: Builder, x: Stored) -> Value:
    return b.reduce("reduce_max", x, range(2, x.rank))


@onnx_op("LpPool", since=2)
def lp_pool(b: Builder, x: Wide, *, p: int = 2, **geometry: Any) -> Value:
    window, _ = pool_window(x.shape[2:], **geometry)
    return _lp_norm(b, x, p, lambda powers: to_first(b, pooling.sum_pool(b, to_last(b, powers), window)))


@onnx_op("GlobalLpPool", since=2)
def global_lp_pool(b: Builder, x: Wide, *, p: int = 2) -> Value:
    return _lp_norm(b, x, p, lambda powers: b.reduce("reduce_sum", powers, range(2, x.rank)))


def _lp_norm(b: Builder, x: Value, p: int, add_up: Callable[[Value], Value]) -> Value:
    def raised(base: Value, exponent: float) -> Value:
        # Unlike POW, LOG and EXP are defined for zeros, infinities and NaNs.
        return b.op("exp", b.mul(b.op("log", base), exponent))

    if p < 1:
        raise ModelError(f"p must be at least 1; found {p}")
    if p == 1:
        return add_up(b.op("abs", x))
    if p == 2:
        return b.op("reciprocal", b.op("rsqrt", add_up(b.mul(x, x))))
    return raised(add_up(raised(b.op("abs", x), p)), 1 / p)
