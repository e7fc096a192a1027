"""Operators that read an image at computed positions."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.channels_first import sliding_window, to_first, to_last
from tosaport.frontends.onnx.limits import check_constant, check_parts, check_shape
from tosaport.frontends.onnx.registry import MICROSOFT, Ints, Wide, onnx_op
from tosaport.ir import F32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import convolve
from tosaport.tosa_builder.recipes.sampling import (
    Outside,
    cubic_taps,
    linear_taps,
    nearest_taps,
    weighted_samples,
)
from tosaport.tosa_builder.recipes.slicing import split, with_size
from tosaport.tosa_builder.recipes.window import Window

_TAPS = {"nearest": nearest_taps, "linear": linear_taps, "cubic": cubic_taps}


@onnx_op("AffineGrid", since=20)
def affine_grid(b: Builder, theta: Wide, size: Ints, *, align_corners: int = 0) -> Value:
    """ONNX's own function body squeezes away a batch of one, and fails on it."""
    batch, _, *spatial = size
    if theta.shape != (batch, len(spatial), len(spatial) + 1):
        raise ModelError(f"matrices of the shape {theta.shape} do not fit an image of {size}")
    check_constant([max(spatial)])
    check_shape((batch, *spatial, len(spatial)))
    flat = (batch, *[1] * len(spatial), len(spatial))
    *columns, grid = (b.reshape(column, flat) for column in split(b, theta, 2, [1] * theta.shape[2]))
    for axis, (count, column) in enumerate(zip(spatial, reversed(columns), strict=True), start=1):
        edge = 1 if align_corners else 1 - 1 / count
        # Backwards, since onnxruntime puts a lone point at the far corner.
        places = np.linspace(edge, -edge, count)[::-1].reshape(with_size([1] * len(flat), axis, count))
        grid = b.add(grid, b.mul(column, places))
    return grid


@onnx_op("GridSample", since=16, limits="integer images only in nearest mode")
@onnx_op("GridSample", domain=MICROSOFT)
def grid_sample(
    b: Builder,
    x: Wide,
    grid: Wide,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    spatial, mode = x.shape[2:], mode.removeprefix("bi")
    mirror: Outside = "reflect" if align_corners else "symmetric"
    paddings: dict[str, Outside] = {"zeros": "zeros", "border": "edge", "reflection": mirror}
    if mode not in _TAPS or padding_mode not in paddings:
        raise ModelError(f'"{mode}" with the padding "{padding_mode}" is not a way to sample')
    if (grid.rank, grid.shape[0], grid.shape[-1]) != (x.rank, x.shape[0], len(spatial)):
        raise ModelError(f"a grid of the shape {grid.shape} does not fit an input of {x.shape}")
    if mode != "nearest" and not x.dtype.is_float:
        raise Refusal(f"{mode} sampling of an image that is not float")
    check_parts(8 ** len(spatial))
    taps = []
    for axis, size in enumerate(spatial):
        # The grid's last axis has x first.
        shifted = b.add(b.reshape(b.slice_axis(grid, -1, len(spatial) - 1 - axis, 1), grid.shape[:-1]), 1)
        doubled = b.mul(shifted, size - 1) if align_corners else b.sub(b.mul(shifted, size), 1)
        taps.append(_TAPS[mode](b, b.mul(doubled, 0.5)))
    return to_first(b, reduce(b.add, weighted_samples(b, to_last(b, x), taps, paddings[padding_mode])))


@onnx_op("DeformConv", since=19)
def deform_conv(
    b: Builder,
    x: Wide,
    w: Wide,
    offset: Wide,
    bias: Wide | None = None,
    mask: Wide | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Value:
    """Samples each window's taps, and then convolves them as an image of (windows, taps)."""
    batch, channels, *spatial = x.shape
    window = sliding_window(x.shape[2:], **{"kernel_shape": w.shape[2:], **geometry})
    counts, taps, planes = window.counts(x.shape[2:]), math.prod(window.kernel), batch * offset_group
    if offset.shape != (batch, offset_group * taps * len(spatial), *counts) or channels != w.shape[1] * group:
        raise ModelError(
            f"offsets of {offset.shape} and weights of {w.shape} do not fit an input of {x.shape}"
        )
    check_parts(8 ** len(spatial))
    check_constant((len(spatial), taps, *counts))
    shifts = b.reshape(offset, (planes, taps, len(spatial), -1))
    axis_taps = [
        linear_taps(
            b, b.add(b.reshape(b.slice_axis(shifts, 2, axis, 1), (planes, taps, -1)), b.const(regular.T, F32))
        )
        for axis, regular in enumerate(window.tap_coordinates(x.shape[2:]))
    ]
    images = to_last(b, b.reshape(x, (planes, channels // offset_group, *spatial)))
    samples = reduce(b.add, weighted_samples(b, images, axis_taps, "zeros"))
    if mask is not None:
        samples = b.mul(samples, b.reshape(mask, (planes, taps, -1, 1)))
    grouped = b.reshape(samples, (batch, offset_group, *samples.shape[1:]))
    patches = b.reshape(b.transpose(grouped, (0, 3, 2, 1, 4)), (batch, -1, taps, channels))
    filters = b.reshape(to_last(b, w), (w.shape[0], 1, taps, -1))
    result = convolve(b, patches, filters, bias, Window.valid((1, taps)))
    return to_first(b, b.reshape(result, (batch, *counts, -1)))
