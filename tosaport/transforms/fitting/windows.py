"""Kernels, strides, paddings and resize scales above the level's limits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tosaport.ir import F32, I8, I16, I32, Op, Shape, Value
from tosaport.ir.rewrite import Declined
from tosaport.tosa.levels import argument_excesses, kernel_extents, kernel_shape
from tosaport.tosa.numerics import reciprocal_scale
from tosaport.tosa.resize import samplings
from tosaport.tosa_builder.recipes.rescale import FixedScale, rescale
from tosaport.transforms.fitting.driver import RULES
from tosaport.transforms.rules import Outcome, Rewriter

CONVOLUTIONS = ("conv2d", "conv3d", "depthwise_conv2d")
POOLS = ("max_pool2d", "avg_pool2d")

MOST_PIECES = 1024
"""How many ops one window op may become."""


def replaced(values: Sequence[int], start: int, *new: int) -> Shape:
    return (*values[:start], *new, *values[start + len(new) :])


def spatial_sides(pad: Shape) -> list[tuple[int, int]]:
    """A window's `pad`, as the builder's `pad` takes it."""
    return [(0, 0), *zip(pad[::2], pad[1::2], strict=True), (0, 0)]


def again(b: Rewriter, op: Op, *inputs: Value, **attrs: Shape) -> Value:
    """`op` with its first inputs and some attributes replaced, and whatever shape results."""
    return b.op(op.name, *inputs, *op.inputs[len(inputs) :], dtype=op.output.dtype, **op.attrs | attrs)


@RULES(*CONVOLUTIONS)
def pad_beforehand(b: Rewriter, op: Op) -> Outcome:
    level, pad = b.target.level, op.attrs["pad"]
    if not any(pad) or (
        max(*pad, *kernel_extents(op)) <= level.kernel and max(op.attrs["stride"]) <= level.stride
    ):
        return Declined("there is no padding, or the window is within the level")
    return again(b, op, b.pad(op.inputs[0], spatial_sides(pad), op.inputs[3]), pad=(0,) * len(pad))


def at_positions(b: Rewriter, op: Op, axis: int, position: int, count: int = 1) -> Value:
    """The outputs from `position` of a spatial axis on, from just the inputs that their windows see.

    With a `count` above 1, no window may reach into the padding.
    """
    x, attrs = op.inputs[0], op.attrs
    reach = (kernel_shape(op)[axis] - 1) * attrs.get("dilation", (1, 1))[axis] + 1
    step = attrs["stride"][axis]
    start = position * step - attrs["pad"][2 * axis]
    first, end = max(start, 0), min(start + (count - 1) * step + reach, x.shape[1 + axis])
    changes = {"pad": replaced(attrs["pad"], 2 * axis, 0, 0)}
    if count == 1:
        changes["stride"] = replaced(attrs["stride"], axis, 1)
    if count == 1 and op.name in POOLS:  # a pool leaves its padding out, so a shorter kernel is the same
        changes["kernel"] = replaced(attrs["kernel"], axis, end - first)
    return again(b, op, b.slice_axis(x, 1 + axis, first, end - first), **changes)


@RULES(*CONVOLUTIONS, *POOLS)
def split_positions(b: Rewriter, op: Op) -> Outcome:
    level, counts = b.target.level, op.output.shape[1:-1]
    axes = [axis for axis, stride in enumerate(op.attrs["stride"]) if stride > level.stride]
    if op.name in POOLS and max(kernel_extents(op)) > level.kernel:
        axes = [axis for axis in (0, 1) if counts[axis] > 1 or any(op.attrs["pad"][2 * axis : 2 * axis + 2])]
    if not axes:
        return Declined("the strides are within the level")
    if math.prod(counts[axis] for axis in axes) > MOST_PIECES:
        return Declined(f"it would take more than {MOST_PIECES} ops")
    return b.concat([at_positions(b, op, axes[0], at) for at in range(counts[axes[0]])], 1 + axes[0])


@RULES(*POOLS)
def pool_as_reduction(b: Rewriter, op: Op) -> Outcome:
    x, dtype = op.inputs[0], op.output.dtype
    is_global = x.shape[1:3] == op.attrs["kernel"] and not any(op.attrs["pad"])
    if max(kernel_extents(op)) <= b.target.level.kernel or not is_global:
        return Declined("the kernel is within the level, or is not the whole input")
    if op.name == "max_pool2d":
        columns = b.op("reduce_max", x, axis=2, nan_mode=op.attrs["nan_mode"])
        return b.op("reduce_max", columns, axis=1, nan_mode=op.attrs["nan_mode"])
    count = x.shape[1] * x.shape[2]
    if dtype.is_float:
        return b.cast(b.mul(b.reduce("reduce_sum", b.cast(x, F32), (1, 2)), 1 / count), dtype)
    input_zp, output_zp = (value.data for value in op.inputs[1:])
    if input_zp is None or output_zp is None or dtype not in (I8, I16):
        return Declined("a zero point is not constant")
    total = b.reduce("reduce_sum", b.sub(b.cast(x, I32), int(input_zp[0])), (1, 2))
    scale = FixedScale(*reciprocal_scale(np.array([count])))
    return rescale(b, total, scale, dtype, output_zp=int(output_zp[0]))


@RULES(*CONVOLUTIONS)
def split_taps(b: Rewriter, op: Op) -> Outcome:
    (x, weight, bias), limit = op.inputs[:3], b.target.level.kernel
    axis = next((axis for axis, extent in enumerate(kernel_extents(op)) if extent > limit), None)
    if axis is None:
        return Declined("the kernel is within the level")
    taps, gap = kernel_shape(op)[axis], op.attrs["dilation"][axis]
    step = max(limit // gap, 1)
    if taps > step and (op.output.dtype not in (I32, F32) or taps > step * MOST_PIECES):
        return Declined(f"partial sums of {op.output.dtype} cannot be added exactly, or are too many")
    span = x.shape[1 + axis] - (taps - 1) * gap
    dilation = replaced(op.attrs["dilation"], axis, gap if step > 1 else 1)
    sums = []
    for first in range(0, taps, step):
        count = min(step, taps - first)
        seen = b.slice_axis(x, 1 + axis, first * gap, span + (count - 1) * gap)
        filters = b.slice_axis(weight, axis + (op.name != "depthwise_conv2d"), first, count)
        own_bias = b.full([1], 0, bias.dtype) if first else bias
        sums.append(again(b, op, seen, filters, own_bias, dilation=dilation))
    return reduce(b.add, sums)


@RULES("resize")
def resize_by_gathering(b: Rewriter, op: Op) -> Outcome:
    x, scale = op.inputs[0], op.attrs["scale"]
    if not argument_excesses(op, b.target.level):
        return Declined("the scale is within the level")
    if op.attrs["mode"] != "NEAREST_NEIGHBOR":
        return Declined("only nearest-neighbour sampling copies elements")
    for axis, sampling in enumerate(samplings(scale, op.attrs["offset"], op.attrs["border"]), start=1):
        indices = sampling.nearest(x.shape[axis])
        rows = b.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], -1))
        picked = b.op("gather", rows, b.const(np.tile(indices, (rows.shape[0], 1)), I32))
        x = b.reshape(picked, replaced(x.shape, axis, len(indices)))
    return x
