"""Exact equivalents for what an Ethos-U55 or U65 lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps

import numpy as np

from tosaport.errors import Refusal
from tosaport.ir import I8, I32, I48, Array, Op, Value
from tosaport.ir.rewrite import Declined
from tosaport.tosa.devices import (
    LARGEST_PADDED_AVERAGE,
    LONGEST_ARGMAX,
    LONGEST_STRIDE,
    REPEATS,
    device_limits,
    repeating,
)
from tosaport.tosa.resize import AxisSampling, samplings
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import spread_out
from tosaport.tosa_builder.recipes.slicing import strided_slice, with_size
from tosaport.transforms.fitting.driver import RULES
from tosaport.transforms.fitting.extensions import argmax_by_arithmetic
from tosaport.transforms.fitting.windows import MOST_PIECES, again, at_positions, spatial_sides
from tosaport.transforms.rules import Outcome, Rewriter

_Rule = Callable[[Rewriter, Op], Outcome]


def _for_device(*names: str) -> Callable[[_Rule], _Rule]:
    """Enters a rule that is tried only on an op that the target's device cannot do."""

    def enter(rule: _Rule) -> _Rule:
        @wraps(rule)
        def guarded(b: Rewriter, op: Op) -> Outcome:
            device = b.target.device
            if not device or op.inputs[0].dtype.is_float or not any(device_limits(op, device)):
                return Declined("no device limits the op")
            return rule(b, op)

        return RULES(*names)(guarded)

    return enter


@_for_device("arithmetic_right_shift", "logical_left_shift")
def shift_as_i32(b: Rewriter, op: Op) -> Outcome:
    return b.cast(b.op(op.name, *(b.cast(x, I32) for x in op.inputs), **op.attrs), op.output.dtype)


@_for_device("logical_right_shift")
def shift_right_and_drop_sign(b: Rewriter, op: Op) -> Outcome:
    """An arithmetic shift, less the copies of the sign that it brings in."""
    x, amount = (b.cast(value, I32) for value in op.inputs)
    # Doubling stands for one more bit of shift, which by the whole width is not defined.
    twice_sign = b.mul(b.binary("arithmetic_right_shift", x, I32.bits - 1), 2)
    copies = b.binary("logical_left_shift", twice_sign, b.sub(op.output.dtype.bits - 1, amount))
    return b.cast(b.sub(b.binary("arithmetic_right_shift", x, amount), copies), op.output.dtype)


@_for_device("reduce_max", "reduce_min")
def reduce_by_halves(b: Rewriter, op: Op) -> Outcome:
    x, axis = op.inputs[0], op.attrs["axis"]
    while (size := x.shape[axis]) > 1:
        half = (size + 1) // 2  # an odd middle element is in both halves, which does no harm
        halves = b.slice_axis(x, axis, 0, half), b.slice_axis(x, axis, size - half, half)
        x = b.maximum(*halves) if op.name == "reduce_max" else b.minimum(*halves)
    return x


@_for_device("reverse")
def reverse_as_width(b: Rewriter, op: Op) -> Outcome:
    x = op.inputs[0]
    if op.attrs["axis"] != x.rank - 1:
        return Declined("the axis is not the last")
    return b.reshape(b.op("reverse", b.reshape(x, (-1, x.shape[-1], 1)), axis=1), x.shape)


@_for_device("argmax")
def argmax_as_channels(b: Rewriter, op: Op) -> Outcome:
    x, axis = op.inputs[0], op.attrs["axis"]
    if x.dtype is not I8 or x.shape[axis] > LONGEST_ARGMAX:
        return argmax_by_arithmetic(b, op)
    rows = b.reshape(b.move_axis(x, axis, -1), (-1, x.shape[axis]))
    return b.reshape(b.op("argmax", rows, axis=1), op.output.shape)


@_for_device("max_pool2d")
def pad_before_max_pool(b: Rewriter, op: Op) -> Outcome:
    x = op.inputs[0]
    return again(b, op, b.pad(x, spatial_sides(op.attrs["pad"]), x.dtype.min), pad=(0, 0, 0, 0))


@_for_device("avg_pool2d")
def average_edges_apart(b: Rewriter, op: Op) -> Outcome:
    """Along one axis a pass, each window that reaches into the padding becomes a smaller pool."""
    kernel, stride, pad = (op.attrs[name] for name in ("kernel", "stride", "pad"))
    if max(kernel) <= LARGEST_PADDED_AVERAGE or not any(pad):
        return Declined("the kernel is small enough, or there is no padding")
    runs = [
        _window_runs(op.inputs[0].shape[1 + axis], kernel[axis], stride[axis], *pad[2 * axis : 2 * axis + 2])
        for axis in (0, 1)
    ]
    if len(runs[0]) * len(runs[1]) > MOST_PIECES:
        return Declined(f"it would take more than {MOST_PIECES} pools")
    axis = 0 if any(pad[:2]) else 1
    return b.concat([at_positions(b, op, axis, *run) for run in runs[axis]], 1 + axis)


def _window_runs(size: int, taps: int, step: int, before: int, after: int) -> list[tuple[int, int]]:
    """Runs as (position, count): one for the windows that see no padding, and one for each other."""
    starts = range(-before, size + after - taps + 1, step)
    inside = [position for position, start in enumerate(starts) if 0 <= start <= size - taps]
    edges = [(position, 1) for position, start in enumerate(starts) if not 0 <= start <= size - taps]
    return sorted([*edges, (inside[0], len(inside))] if inside else edges)


@_for_device("depthwise_conv2d", "avg_pool2d")
def stride_by_slicing(b: Rewriter, op: Op) -> Outcome:
    stride = op.attrs["stride"]
    if max(stride) <= LONGEST_STRIDE or op.output.dtype is I48:
        return Declined("the stride is not the trouble, or the sums are i48, which cannot be sliced")
    own = tuple(max(part for part in range(1, LONGEST_STRIDE + 1) if step % part == 0) for step in stride)
    dense = again(b, op, stride=own)
    steps = (1, stride[0] // own[0], stride[1] // own[1], 1)
    return strided_slice(
        b, dense, [range(0, size, step) for size, step in zip(dense.shape, steps, strict=True)]
    )


@_for_device("transpose_conv2d")
def convolve_spread_input(b: Rewriter, op: Op) -> Outcome:
    x, weight, bias, input_zp, weight_zp = op.inputs
    if weight.data is None or bias.data is None or input_zp.data is None:
        return Declined("the weights, the bias or the zero point are not constant")
    for axis, step in enumerate(op.attrs["stride"], start=1):
        x = spread_out(b, x, axis, step, int(input_zp.data[0]))
    pad = tuple(amount + weight.shape[1 + side // 2] - 1 for side, amount in enumerate(op.attrs["out_pad"]))
    flipped = b.const(weight.data[:, ::-1, ::-1], weight.dtype)
    attrs = {"pad": pad, "stride": (1, 1), "dilation": (1, 1), "acc_type": op.attrs["acc_type"]}
    return b.op("conv2d", x, flipped, bias, input_zp, weight_zp, dtype=op.output.dtype, **attrs)


def _repeat(b: Builder, x: Value, axis: int, count: int) -> Value:
    spread = b.reshape(x, (math.prod(x.shape[: axis + 1]), 1, -1))
    return b.reshape(b.tile(spread, (1, count, 1)), with_size(x.shape, axis, x.shape[axis] * count))


def _copy_indices(b: Builder, x: Value, axis: int, indices: Array) -> Value:
    """The elements at rising `indices`, with no GATHER: each is repeated, and stretches are cut from that."""
    counts = np.bincount(indices)
    repeats = int(np.median(counts[counts > 0]))
    # Each index takes copies from the start of its own, but the first from their end, to join the second.
    nth = np.arange(len(indices)) - np.searchsorted(indices, indices)
    nth[: counts[indices[0]]] += max(repeats - counts[indices[0]], 0)
    positions = indices * repeats + nth % repeats
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    if len(runs) > MOST_PIECES:
        raise Refusal(f"it would take more than {MOST_PIECES} slices")
    repeated = _repeat(b, x, axis, repeats) if repeats > 1 else x
    return b.concat([b.slice_axis(repeated, axis, int(run[0]), len(run)) for run in runs], axis)


def _repeat_count(sampling: AxisSampling, size: int) -> int | None:
    indices = sampling.nearest(size)
    return next((n for n in REPEATS if np.array_equal(indices, np.arange(size).repeat(n))), None)


@_for_device("resize")
def resize_by_slicing(b: Rewriter, op: Op) -> Outcome:
    x, axes = op.inputs[0], samplings(op.attrs["scale"], op.attrs["offset"], op.attrs["border"])
    if op.attrs["mode"] == "BILINEAR":
        return _interpolate(b, x, axes) if x.dtype is I8 else Declined("no other op computes in i48")
    counts = [_repeat_count(sampling, size) for sampling, size in zip(axes, x.shape[1:3], strict=True)]
    if x.shape[0] == 1 and all(counts):
        rows, columns = (repeating(count) for count in counts if count)
        _, _, offset, border = zip(rows, columns, strict=True)
        return b.remake(op, x, scale=rows[:2] + columns[:2], offset=offset, border=border)
    for axis, sampling in enumerate(axes, start=1):
        x = _copy_indices(b, x, axis, sampling.nearest(x.shape[axis]))
    return x


def _interpolate(b: Builder, x: Value, axes: list[AxisSampling]) -> Value:
    for axis, sampling in enumerate(axes, start=1):
        before, after, distance = sampling.neighbours(x.shape[axis])
        weight = distance.reshape(-1, *[1] * (3 - axis))
        near, far = (b.cast(_copy_indices(b, x, axis, indices), I32) for indices in (before, after))
        x = b.add(b.mul(near, sampling.numerator - weight), b.mul(far, weight))
    return x
