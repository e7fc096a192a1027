"""Slice and Split."""

from __future__ import annotations

from collections.abc import Sequence

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index, axis_indices
from tosaport.frontends.onnx.binding import not_constant
from tosaport.frontends.onnx.cancelling import known_difference, known_integer
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Ints, Stored, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.frontends.onnx.slice_bounds import slice_bounds
from tosaport.ir import I32, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import slicing
from tosaport.tosa_builder.recipes.indexing import NOWHERE, gather, slice_from

_NO_END = (I32.max, I64.max)


@onnx_op("DynamicSlice")
@onnx_op("Slice", since=10, limits="a run-time start needs its end a constant distance away")
def slice_tensor(
    b: Builder,
    data: Stored,
    starts: Value,
    ends: Value,
    axes: Ints | None = None,
    steps: Ints | None = None,
    *,
    node: Node,
    scope: Scope,
) -> Value:
    if starts.data is not None and ends.data is not None:
        return _slice(b, data, starts.data.ravel().tolist(), ends.data.ravel().tolist(), axes, steps)
    sliced = axis_indices(range(starts.size) if axes is None else axes, data.rank)
    bounds = [slice_bounds(scope, name, data.shape) for name in node.inputs[1:3]]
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
    b: Builder,
    x: Value,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> Value:
    ranges = [range(size) for size in x.shape]
    sliced = axis_indices(range(len(starts)) if axes is None else axes, x.rank)
    for axis, start, end, step in zip(sliced, starts, ends, steps or [1] * len(starts), strict=True):
        if step == 0:
            raise ModelError("a step must not be 0")
        # Unlike in Python, a backward slice that starts before the first element starts at it. And to
        # onnxruntime, the largest integer means no end in either direction.
        first, stop = max(start, -x.shape[axis]), None if end in _NO_END else end
        ranges[axis] = ranges[axis][first:stop:step]
    return slicing.strided_slice(b, x, ranges)


@onnx_op("Split", since=13)
def split_tensor(
    b: Builder, x: Stored, sizes: Ints = (), *, axis: int = 0, num_outputs: int = 0, node: Node
) -> list[Value]:
    axis = axis_index(axis, x.rank)
    count, length = len(node.outputs), x.shape[axis]
    stated = len(sizes) or num_outputs
    if stated and stated != count:
        raise ModelError(f"it makes {stated} parts, but has {count} outputs")
    part = -(-length // count)
    even = [len(range(length)[index * part : (index + 1) * part]) for index in range(count)]
    return slicing.split(b, x, axis, sizes or even)


@onnx_op("Split", since=2)
def split_2(b: Builder, x: Stored, *, axis: int = 0, split: Ints = (), node: Node) -> list[Value]:
    return split_tensor(b, x, split, axis=axis, node=node)
