"""Operators that move elements to positions that are known when converting."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index, axis_indices
from tosaport.frontends.onnx.binding import not_constant
from tosaport.frontends.onnx.cancelling import elements, known_difference, known_integer
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.limits import check_constant, check_shape
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Ints, Stored, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import I32, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import slicing
from tosaport.tosa_builder.recipes.indexing import NOWHERE, gather, slice_from

_EDGE_MODES: dict[str, slicing.EdgeMode] = {"reflect": "reflect", "edge": "edge", "wrap": "wrap"}
_NO_END = (I32.max, I64.max)


@onnx_op("DynamicSlice")
@onnx_op("Slice", since=10, limits="a run-time start needs its end a constant distance away")
def slice_tensor(
    b: Builder, data: Stored, starts: Value, ends: Value, axes: Ints | None = None, steps: Ints | None = None,
    *, node: Node, scope: Scope,
) -> Value:  # fmt: skip
    if starts.data is not None and ends.data is not None:
        return _slice(b, data, starts.data.ravel().tolist(), ends.data.ravel().tolist(), axes, steps)
    sliced = axis_indices(range(starts.size) if axes is None else axes, data.rank)
    bounds = elements(b, starts), elements(b, ends)
    for axis, start, end, step in zip(sliced, *bounds, steps or [1] * len(sliced), strict=True):
        first, last = known_integer(start), known_integer(end)
        if first is not None and last is not None:
            data = _slice(b, data, [first], [last], [axis], [step])
        elif window := _window(b, data, axis, start, end, step):
            data = window
            scope.conversion.sliding_slices += 1
        else:
            raise not_constant(node.inputs[1:], starts=starts, ends=ends)
    return data


def _window(b: Builder, x: Value, axis: int, start: Value, end: Value, step: int) -> Value | None:
    """A slice between run-time bounds, if its length is fixed. It fails where the axis cuts it short."""
    size = x.shape[axis]
    if step > size > 0:  # as tf2onnx writes x[i]
        first, last = (_position(b, bound, size) for bound in (start, end))
        return gather(b, x, b.select(b.greater(last, first), first, NOWHERE), axis, wrap=False)
    distance = known_difference(b, end, start)
    if distance is None or distance * step <= 0 or abs(distance) > size:
        return None
    return slice_from(b, x, axis, start, range(0, distance, step))


def _position(b: Builder, bound: Value, size: int) -> Value:
    """Where a forward slice's bound lies, from 0 to `size`."""
    inside = b.cast(b.clamp(bound, -size, size), I32)
    return b.select(b.greater(0, inside), b.add(inside, size), inside)


@onnx_op("Slice")
def slice_1(b: Builder, data: Stored, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Value:
    return _slice(b, data, starts, ends, axes, None)


def _slice(
    b: Builder, x: Value, starts: Sequence[int], ends: Sequence[int],
    axes: Sequence[int] | None, steps: Sequence[int] | None,
) -> Value:  # fmt: skip
    ranges = [range(size) for size in x.shape]
    sliced = axis_indices(range(len(starts)) if axes is None else axes, x.rank)
    for axis, start, end, step in zip(sliced, starts, ends, steps or [1] * len(starts), strict=True):
        if step == 0:
            raise ModelError("a step must not be 0")
        # Unlike in Python, a backward slice that starts before the first element starts at it. And to
        # onnxruntime, the largest integer means no end in either direction.
        ranges[axis] = ranges[axis][max(start, -x.shape[axis]) : None if end in _NO_END else end : step]
    return slicing.strided_slice(b, x, ranges)


@onnx_op("Split", since=13)
def split_tensor(
    b: Builder, x: Stored, sizes: Ints = (), *, axis: int = 0, num_outputs: int = 0, node: Node
) -> list[Value]:
    axis = axis_index(axis, x.rank)
    count, length = len(node.outputs), x.shape[axis]
    if (len(sizes) or num_outputs or count) != count:
        raise ModelError(f"it makes {len(sizes) or num_outputs} parts, but has {count} outputs")
    part = -(-length // count)
    return slicing.split(b, x, axis, sizes or [max(min(part, length - i * part), 0) for i in range(count)])


@onnx_op("Split", since=2)
def split_2(b: Builder, x: Stored, *, axis: int = 0, split: Ints = (), node: Node) -> list[Value]:
    return split_tensor(b, x, split, axis=axis, node=node)


@onnx_op("Expand", since=8)
def expand(b: Builder, x: Stored, shape: Ints) -> Value:
    return slicing.expand(b, x, check_shape(np.broadcast_shapes(x.shape, check_shape(shape))))


@onnx_op("Tile", since=6)
def tile(b: Builder, x: Stored, repeats: Ints) -> Value:
    check_shape(size * count for size, count in zip(x.shape, repeats, strict=True))
    return b.tile(x, repeats)


def _zero(b: Builder, like: Tensor) -> Value:
    return b.const(-like.element.offset, like.element.held)


@onnx_op("Pad", since=11)
def pad(
    b: Builder, data: Tensor, pads: Ints, constant_value: Stored | None = None, axes: Ints | None = None,
    *, mode: str = "constant",
) -> Tensor:  # fmt: skip
    x = data.value
    padded = range(x.rank) if axes is None else axis_indices(axes, x.rank)
    if len(pads) != 2 * len(padded):
        raise ModelError(f"{len(padded)} axes take {2 * len(padded)} pads; found {pads}")
    by_axis = {axis: (pads[index], pads[index + len(padded)]) for index, axis in enumerate(padded)}
    sides = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    check_shape(size + sum(side) for size, side in zip(x.shape, sides, strict=True))
    if mode == "constant":
        fill = constant_value if constant_value is not None and constant_value.size else _zero(b, data)
        return data.holding(slicing.pad_with(b, x, sides, fill))
    if mode not in _EDGE_MODES:
        raise ModelError(f'mode must be "constant", "reflect", "edge" or "wrap"; found "{mode}"')
    check_constant([max([0, *pads])])  # each padded position has an index
    return data.holding(slicing.pad_from_edges(b, x, sides, _EDGE_MODES[mode]))


@onnx_op("Pad", since=2)
def pad_2(b: Builder, data: Tensor, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Tensor:
    return pad(b, data, pads, b.const(value - data.element.offset, data.element.held), mode=mode)


@onnx_op("Trilu", since=14)
def trilu(b: Builder, x: Tensor, k: Value | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    offset = b.const(0, I32) if k is None else b.cast(b.clamp(b.reshape(k, ()), -rows, columns), I32)
    diagonal = b.add(slicing.positions(b, (rows, columns), 0), offset)
    column = slicing.positions(b, (rows, columns), 1)
    kept = b.greater_equal(column, diagonal) if upper else b.greater_equal(diagonal, column)
    return x.holding(b.select(kept, x.value, _zero(b, x)))


def _channels_last_within_block(mode: str) -> bool:
    if mode not in ("DCR", "CRD"):
        raise ModelError(f'mode must be "DCR" or "CRD"; found "{mode}"')
    return mode == "DCR"


@onnx_op("DepthToSpace")
def depth_to_space(b: Builder, x: Stored, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if _channels_last_within_block(mode):
        blocks, order = (blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)
    else:
        blocks, order = (depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    moved = b.transpose(b.reshape(x, (batch, *blocks, height, width)), order)
    return b.reshape(moved, (batch, depth, height * blocksize, width * blocksize))


@onnx_op("SpaceToDepth")
def space_to_depth(b: Builder, x: Stored, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    order = (0, 3, 5, 1, 2, 4) if _channels_last_within_block(mode) else (0, 1, 3, 5, 2, 4)
    moved = b.transpose(b.reshape(x, (batch, channels, rows, blocksize, columns, blocksize)), order)
    return b.reshape(moved, (batch, channels * blocksize**2, rows, columns))
