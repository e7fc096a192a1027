"""Operators that read an image at computed positions."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.channels_first import sliding_window, to_first, to_last
from tosaport.frontends.onnx.limits import check_constant, check_parts, check_shape
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Ints, Wide, onnx_op
from tosaport.ir import F32, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.convolution import convolve
from tosaport.tosa_builder.recipes.elementwise import logical_and
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.rounding import convert, round_half_away
from tosaport.tosa_builder.recipes.sampling import (
    Outside,
    Tap,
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
@onnx_op("GridSample", domain="com.microsoft")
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


@onnx_op("RoiAlign", since=10, limits="sampling_ratio above 0")
def roi_align(
    b: Builder, x: Wide, rois: Wide, batch_indices: Value,
    *, node: Node, coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg", output_height: int = 1,
    output_width: int = 1, sampling_ratio: int = 0, spatial_scale: float = 1.0,
) -> Value:  # fmt: skip
    if sampling_ratio < 1:
        found = "with sampling_ratio 0, the number of samples depends on each box; TOSA cannot express that"
        raise Refusal(found, "export the model with a fixed sampling_ratio, such as 2")
    if x.rank != 4 or rois.shape != (batch_indices.size, 4) or mode not in ("avg", "max"):
        raise ModelError(
            f'needs images, boxes and the mode avg or max; found {x.shape}, {rois.shape}, "{mode}"'
        )
    check_constant((output_height, output_width, sampling_ratio, sampling_ratio))
    is_centred = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = b.sub(b.mul(rois, spatial_scale), 0.5 if is_centred else 0)
    boxes, (batch, channels, height, width) = rois.shape[0], x.shape
    rows, columns = (
        _bin_taps(b, corners, first, bins, sampling_ratio, size, is_centred)
        for first, bins, size in ((1, output_height, height), (0, output_width, width))
    )
    starts = gather(b, b.const(np.arange(batch) * height, I32), batch_indices, 0, wrap=False)
    first_rows = b.reshape(starts, (-1, 1))
    rows = [_reshaped(b, Tap(b.add(tap.position, first_rows), tap.weight), 1, boxes, -1, 1) for tap in rows]
    columns = [_reshaped(b, tap, 1, boxes, 1, -1) for tap in columns]
    stacked = b.reshape(to_last(b, x), (1, batch * height, width, channels))
    # The maximum is over the weighted neighbours, not over their sums: so ONNX and onnxruntime have it.
    samples = reduce(
        b.add if mode == "avg" else b.maximum, weighted_samples(b, stacked, [rows, columns], "edge")
    )
    bins = b.reshape(samples, (boxes, output_height, sampling_ratio, output_width, sampling_ratio, channels))
    pooled = b.reduce("reduce_sum" if mode == "avg" else "reduce_max", bins, (2, 4), keepdims=False)
    return to_first(b, b.mul(pooled, 1 / sampling_ratio**2) if mode == "avg" else pooled)


def _bin_taps(
    b: Builder, corners: Value, first: int, bins: int, ratio: int, size: int, is_centred: bool
) -> list[Tap]:
    """(boxes, bins * ratio) samples along one axis. Those more than a pixel outside count as zero."""
    start = b.slice_axis(corners, 1, first, 1)
    length = b.sub(b.slice_axis(corners, 1, first + 2, 1), start)
    step = divide(b, length if is_centred else b.clamp(length, 1), bins)
    positions = b.add(start, b.mul(step, (np.arange(bins * ratio) + 0.5) / ratio))
    is_near = logical_and(b, b.greater_equal(positions, -1), b.greater_equal(size, positions))
    return [
        Tap(b.clamp(position, 0, size - 1), weight and b.select(is_near, weight, 0))
        for position, weight in linear_taps(b, b.clamp(positions, 0, size - 1))
    ]


def _reshaped(b: Builder, tap: Tap, *shape: int) -> Tap:
    return Tap(b.reshape(tap.position, shape), tap.weight and b.reshape(tap.weight, shape))


@onnx_op("MaxRoiPool")
def max_roi_pool(b: Builder, x: Wide, rois: Wide, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    """Each bin is a mask over its whole image, along the rows and then along the columns."""
    if x.rank != 4 or rois.shape[1:] != (5,) or len(pooled_shape) != 2:
        raise ModelError(
            f"needs images, rows of 5 and two sizes; found {x.shape}, {rois.shape}, {pooled_shape}"
        )
    boxes, corners = rois.shape[0], round_half_away(b, b.mul(rois, spatial_scale))
    result = gather(b, x, convert(b, b.reshape(b.slice_axis(rois, 1, 0, 1), (boxes,)), I32), 0, wrap=False)
    filled = []
    for axis, column, bins in ((2, 2, pooled_shape[0]), (3, 1, pooled_shape[1])):
        check_shape((*result.shape, bins))
        inside = _bin_masks(b, corners, column, bins, x.shape[axis])
        inside = b.reshape(inside, with_size((boxes, 1, 1, 1), axis, bins, x.shape[axis]))
        spread = b.reshape(result, with_size(result.shape, axis, 1, x.shape[axis]))
        result = b.reduce("reduce_max", b.select(inside, spread, -math.inf), (axis + 1,), keepdims=False)
        filled.append(b.reduce("reduce_any", inside, (axis + 1,), keepdims=False))
    return b.select(logical_and(b, *filled), result, 0)


def _bin_masks(b: Builder, corners: Value, column: int, bins: int, size: int) -> Value:
    """(boxes, bins, size): which pixels each bin covers along one axis."""
    check_constant((bins, size))
    start, end = (b.reshape(b.slice_axis(corners, 1, at, 1), (-1, 1, 1)) for at in (column, column + 2))
    step = divide(b, b.clamp(b.add(b.sub(end, start), 1), 1), bins, exact=True)
    pixels, index = b.sub(np.arange(size), start), np.arange(bins)[:, np.newaxis]
    first, last = b.op("floor", b.mul(step, index)), b.op("ceil", b.mul(step, index + 1))
    return logical_and(b, b.greater_equal(pixels, first), b.greater(last, pixels))


@onnx_op("DeformConv", since=19)
def deform_conv(
    b: Builder, x: Wide, w: Wide, offset: Wide, bias: Wide | None = None, mask: Wide | None = None,
    *, group: int = 1, offset_group: int = 1, **geometry: Any,
) -> Value:  # fmt: skip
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
