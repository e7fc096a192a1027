"""A Resize that crops to a box which is known only at run time, as tf.image.crop_and_resize does."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_indices
from tosaport.frontends.onnx.cancelling import elements
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.resizing import ResizedAxis, Resizing
from tosaport.ir import F32, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.elementwise import logical_or, widened
from tosaport.tosa_builder.recipes.indexing import gather


def crop_to_box(b: Builder, x: Value, roi: Value, resizing: Resizing, node: Node) -> Value:
    """`x` is a float tensor. `resizing` is what the node does for the box of the whole image."""
    axes = axis_indices(node.attrs.get("axes") or range(x.rank), x.rank)
    if roi.shape != (2 * len(axes),):
        raise ModelError(f"roi needs {2 * len(axes)} numbers; found the shape {roi.shape}")
    bounds = elements(b, b.cast(roi, F32))
    result, outside = widened(b, x), []
    for axis, low, high in zip(axes, bounds[: len(axes)], bounds[len(axes) :], strict=True):
        resized = resizing.axes[axis]
        if resized.size == resized.source and low.data == 0 and high.data == 1:
            continue
        positions, last = _positions(b, low, high, resized), resized.source - 1
        column = (resized.size, *[1] * (x.rank - 1 - axis))
        outside.append(b.reshape(logical_or(b, b.greater(0, positions), b.greater(positions, last)), column))
        inside = b.op("clamp", positions, min_val=0.0, max_val=float(last), nan_mode="IGNORE")
        result = _sampled(b, result, axis, inside, resizing)
    filled = reduce(lambda y, mask: b.select(mask, resizing.extrapolation_value, y), outside, result)
    return b.cast(filled, x.dtype)


def _positions(b: Builder, low: Value, high: Value, axis: ResizedAxis) -> Value:
    """Rounded at the same points as in onnxruntime, which decides whether the box's edge is outside."""
    last = axis.source - 1
    if axis.size == 1:
        return b.mul(b.mul(b.add(low, high), 0.5), last)
    spans = b.mul(b.mul(b.sub(high, low), np.arange(axis.size)), last)
    return b.add(b.mul(low, last), divide(b, spans, axis.size - 1, exact=True))


def _sampled(b: Builder, x: Value, axis: int, positions: Value, resizing: Resizing) -> Value:
    def at(whole: Value) -> Value:
        return gather(b, x, b.cast(whole, I32), axis, wrap=False)

    below, above = b.op("floor", positions), b.op("ceil", positions)
    fraction = b.sub(positions, below)
    if resizing.mode == "nearest":
        return at(b.select(b.greater(fraction, resizing.nearest_threshold), above, below))
    weight = b.reshape(fraction, (-1, *[1] * (x.rank - 1 - axis)))
    return b.add(b.mul(at(below), b.sub(1, weight)), b.mul(at(above), weight))
