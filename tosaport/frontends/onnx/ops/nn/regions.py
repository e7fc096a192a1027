"""Pools over boxes that are known only at run time."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.channels_first import to_first, to_last
from tosaport.frontends.onnx.limits import check_constant, check_shape
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Ints, Wide, onnx_op
from tosaport.ir import F32, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.elementwise import logical_and
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.rounding import convert, round_half_away
from tosaport.tosa_builder.recipes.sampling import Tap, linear_taps, weighted_samples
from tosaport.tosa_builder.recipes.slicing import with_size

_SAMPLES_NEAR_A_PIXEL = 5
"""Adaptive samples lie more than half a pixel apart, and each reaches one pixel to either side."""


class _Bins(NamedTuple):
    """Along an axis of `size` pixels, each box has a `number` of bins. `start` and `step` are (boxes, 1)."""

    start: Value
    step: Value
    number: int
    size: int

    def is_near(self, b: Builder, positions: Value) -> Value:
        """A sample that is more than a pixel outside the image counts as zero."""
        return logical_and(b, b.greater_equal(positions, -1), b.greater_equal(self.size, positions))

    def taps(self, b: Builder, ratio: int) -> list[Tap]:
        """Of (boxes, number * ratio) samples."""
        positions = b.add(self.start, b.mul(self.step, (np.arange(self.number * ratio) + 0.5) / ratio))
        is_near = self.is_near(b, positions)
        return [
            Tap(b.clamp(position, 0, self.size - 1), weight and b.select(is_near, weight, 0))
            for position, weight in linear_taps(b, b.clamp(positions, 0, self.size - 1))
        ]

    def adaptive_weights(self, b: Builder) -> Value:
        """(boxes, number, size): each pixel's share in the mean of a bin's ceil(step) samples."""
        check_constant((self.number, self.size, _SAMPLES_NEAR_A_PIXEL))
        start, step = (b.reshape(value, (-1, 1, 1, 1)) for value in (self.start, self.step))
        samples, pixels = b.op("ceil", step), np.arange(self.size)[:, np.newaxis]
        divisor = b.clamp(samples, 1)
        spacing = divide(b, step, divisor)
        starts = b.add(start, b.mul(step, np.arange(self.number).reshape(-1, 1, 1)))
        skipped = b.sub(divide(b, b.sub(pixels - 1, starts), b.clamp(spacing, 0.5)), 0.5)
        indices = b.add(b.clamp(b.op("floor", skipped), 0), np.arange(_SAMPLES_NEAR_A_PIXEL))
        positions = b.add(starts, divide(b, b.mul(b.add(indices, 0.5), step), divisor, exact=True))
        distances = b.op("abs", b.sub(b.clamp(positions, 0, self.size - 1), pixels))
        is_taken = logical_and(b, b.greater(samples, indices), self.is_near(b, positions))
        weights = b.reduce("reduce_sum", b.select(is_taken, b.clamp(b.sub(1, distances), 0), 0), (3,))
        return b.reshape(divide(b, weights, divisor), weights.shape[:3])


@onnx_op("RoiAlign", since=10, limits="in max mode, a sampling_ratio above 0")
def roi_align(
    b: Builder,
    x: Wide,
    rois: Wide,
    batch_indices: Value,
    *,
    node: Node,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    if x.rank != 4 or rois.shape != (batch_indices.size, 4):
        raise ModelError(f"needs images, and a box for each index; found {x.shape} and {rois.shape}")
    if mode not in ("avg", "max") or coordinate_transformation_mode not in (
        "half_pixel",
        "output_half_pixel",
    ):
        raise ModelError(f'"{mode}" with "{coordinate_transformation_mode}" is not a way to pool boxes')
    if sampling_ratio < 1 and mode == "max":
        found = "with sampling_ratio 0, the maximum is over a number of samples that depends on each box"
        raise Refusal(found, "export the model with a fixed sampling_ratio, such as 2")
    check_constant((output_height, output_width, *[max(sampling_ratio, 1)] * 2))
    is_centred = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = b.sub(b.mul(rois, spatial_scale), 0.5 if is_centred else 0)

    def bins(column: int, count: int, size: int) -> _Bins:
        start = b.slice_axis(corners, 1, column, 1)
        length = b.sub(b.slice_axis(corners, 1, column + 2, 1), start)
        return _Bins(
            start, divide(b, length if is_centred else b.clamp(length, 1), count, exact=True), count, size
        )

    rows, columns = bins(1, output_height, x.shape[2]), bins(0, output_width, x.shape[3])
    if sampling_ratio < 1:
        return to_first(b, _adaptive_means(b, to_last(b, x), batch_indices, rows, columns))
    return to_first(b, _pooled_samples(b, to_last(b, x), batch_indices, rows, columns, sampling_ratio, mode))


def _adaptive_means(b: Builder, x: Value, images: Value, rows: _Bins, columns: _Bins) -> Value:
    """However many samples a bin has, their mean weighs the rows and the columns, so it is two products."""
    batch, height, width, channels = x.shape
    check_constant((batch, batch))
    check_shape((images.size, rows.number, width, channels))
    is_own_image = b.reshape(gather(b, b.const(np.eye(batch), F32), images, 0, wrap=False), (-1, 1, batch, 1))
    row_weights = b.mul(b.reshape(rows.adaptive_weights(b), (-1, rows.number, 1, height)), is_own_image)
    strips = matmul(b, b.reshape(row_weights, (-1, batch * height)), b.reshape(x, (batch * height, -1)))
    column_weights = b.reshape(columns.adaptive_weights(b), (-1, 1, columns.number, width))
    return matmul(b, column_weights, b.reshape(strips, (-1, rows.number, width, channels)))


def _pooled_samples(
    b: Builder, x: Value, images: Value, rows: _Bins, columns: _Bins, ratio: int, mode: str
) -> Value:
    """The images lie on top of one another, so that one gather serves all boxes."""
    boxes, (batch, height, width, channels) = images.size, x.shape
    tops = b.reshape(gather(b, b.const(np.arange(batch) * height, I32), images, 0, wrap=False), (-1, 1))
    row_taps = [Tap(b.add(position, tops), weight) for position, weight in rows.taps(b, ratio)]
    taps = (
        [_reshaped(b, tap, 1, boxes, -1, 1) for tap in row_taps],
        [_reshaped(b, tap, 1, boxes, 1, -1) for tap in columns.taps(b, ratio)],
    )
    neighbours = weighted_samples(b, b.reshape(x, (1, batch * height, width, channels)), taps, "edge")
    # The maximum is over the weighted neighbours, not over their sums: so ONNX and onnxruntime have it.
    samples = reduce(b.add if mode == "avg" else b.maximum, neighbours)
    bins = b.reshape(samples, (boxes, rows.number, ratio, columns.number, ratio, channels))
    if mode == "max":
        return b.reduce("reduce_max", bins, (2, 4), keepdims=False)
    return b.mul(b.reduce("reduce_sum", bins, (2, 4), keepdims=False), 1 / ratio**2)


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
