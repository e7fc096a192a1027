"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tosaport.frontends.onnx.cropping import crop_to_box
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.frontends.onnx.resizing import ResizedAxis, Resizing
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, I8, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.resize import blend, fit_linear, resize2d, resize_linear, resize_nearest

_MOST_DRIFT = 2.0**-17
"""In pixels. Less than this cannot show beyond the tolerance of float32."""


@onnx_op(
    "Resize", since=10, limits="constant scales and sizes; a run-time roi only for floats, linear or nearest"
)
@onnx_op("Upsample", since=7, limits="constant scales")
def resize(b: Builder, x: Tensor, *parameters: Item, node: Node, scope: Scope, **_: Any) -> Tensor:
    if roi := _run_time_box(x, parameters, node):
        whole = Resizing.decode(x.shape, node, [None, *parameters[1:]])
        return x.holding(crop_to_box(b, x.value, roi, whole, node))
    resizing = Resizing.decode(x.shape, node, parameters)
    if 0 in resizing.shape:
        return x.holding(b.full(resizing.shape, 0, x.value.dtype))
    if resizing.mode == "nearest":
        result = resizing.over_spatial_axes(b, x.value, partial(_nearest, b, resizing))
    elif x.element.is_float:
        result = resizing.over_spatial_axes(b, x.value, partial(_interpolated, b, resizing))
    else:
        # onnxruntime weighs in float32, and so can turn an exact 19 into 18.999998, and that into 18.
        scope.max_steps[node.outputs[0]] = 1
        result = resizing.over_spatial_axes(b, x.value, partial(_interpolated_integers, b, resizing, x))
    if resizing.extrapolates:
        outside = reduce(np.logical_or.outer, [axis.outside() for axis in resizing.axes])
        result = b.select(b.const(outside), resizing.extrapolation_value - x.element.offset, result)
    return x.holding(result)


def _run_time_box(x: Tensor, parameters: Sequence[Item], node: Node) -> Value | None:
    """The roi, if it is known only at run time and the node can crop to such a one."""
    roi = parameters[0] if parameters else None
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    is_plain = x.element.is_float and node.attrs.get("mode") != "cubic" and not node.attrs.get("antialias")
    return roi.value if crops and is_plain and isinstance(roi, Tensor) and roi.array is None else None


def _nearest(b: Builder, resizing: Resizing, x: Value, axes: Sequence[ResizedAxis]) -> Value:
    indices = [axis.nearest(resizing.nearest_mode) for axis in axes]
    return resize_nearest(b, x, indices, [axis.sampling().step for axis in axes])


def _interpolated(b: Builder, resizing: Resizing, x: Value, axes: Sequence[ResizedAxis]) -> Value:
    # RESIZE samples at exact fractions. In a large image, onnxruntime's float32 positions leave those.
    drifts = x.dtype is F32 and sum(axis.drift for axis in axes) > _MOST_DRIFT
    if resizing.is_plain_linear and not drifts:
        return resize_linear(b, x, [axis.sampling() for axis in axes])
    result = widened(b, x)
    for index, axis in enumerate(axes, start=1):
        result = blend(b, result, index, *resizing.filter_taps(axis))
    return b.cast(result, x.dtype)


def _interpolated_integers(
    b: Builder, resizing: Resizing, like: Tensor, x: Value, axes: Sequence[ResizedAxis]
) -> Value:
    """As in onnxruntime, plain linear interpolation drops the fraction, and the other filters round."""
    element = like.element
    fits = resizing.is_plain_linear and fit_linear(x.shape[1:-1], [axis.sampling() for axis in axes])
    if fits and x.dtype is I8:
        unit = math.prod(fit.numerator for fit in fits)
        sums = b.add(resize2d(b, x, fits, "BILINEAR"), element.offset * unit)
        return Tensor.from_numbers(b, b.binary("intdiv", sums, unit), element).value
    reals = _interpolated(b, resizing, b.cast(like.holding(x).numbers(b), F32), axes)
    if resizing.is_plain_linear:
        reals = b.select(b.greater(0, reals), b.op("ceil", reals), b.op("floor", reals))
    if element.bits >= 32:
        return Tensor.from_numbers(b, b.cast(reals, I32), element).value
    return b.cast(b.sub(reals, element.offset), x.dtype)
