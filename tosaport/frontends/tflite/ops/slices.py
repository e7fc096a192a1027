"""Reading and writing windows of a tensor. A window may start anywhere at run time, but its size is fixed."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.registry import Ints, Node, movement_op, not_constant
from tosaport.ir import BOOL, I8, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import indexing, slicing


def _known_elements(vector: Value) -> list[int | None]:
    """None stands for an element that arrives at run time. Such vectors are mostly packed from scalars."""
    if vector.rank != 1 or not vector.dtype.is_integer:
        raise ModelError(f"positions must be a vector of integers; found {vector.type}")
    joined = vector.produced_by("concat")
    parts = joined.inputs if joined else [vector]
    return [n for part in parts for n in ([None] * part.size if part.data is None else part.data.tolist())]


def _window(b: Builder, starts: Value, axis: int, size: int) -> Value:
    """The `size` positions from the start for `axis`."""
    return b.add(b.slice_axis(starts, 0, axis, 1), np.arange(size))


@movement_op("SLICE", note="a `begin` known only at run time needs its size to be given")
def slice_op(b: Builder, op: Node, x: Value, begin: Value, size: Ints) -> Value:
    starts = _known_elements(begin)
    if not len(starts) == len(size) == x.rank or min(size, default=0) < -1:
        raise ModelError(f"a slice of {size} from {len(starts)} positions does not fit the shape {x.shape}")
    firsts, sizes = [start or 0 for start in starts], list(x.shape)
    for axis, (start, count) in enumerate(zip(starts, size, strict=True)):
        if start is not None:
            sizes[axis] = x.shape[axis] - start if count == -1 else count
        elif count == -1:
            raise not_constant("begin", op.input(1))
        elif count != x.shape[axis]:
            x, sizes[axis] = indexing.gather(b, x, _window(b, begin, axis, count), axis, wrap=False), count
    return b.slice(x, firsts, sizes) if all(sizes) else b.full(sizes, 0, x.dtype)


@movement_op("STRIDED_SLICE", note="a `begin` known only at run time needs a shrunk axis, or `offset`")
def strided_slice(
    b: Builder,
    op: Node,
    x: Value,
    begin: Value,
    end: Value,
    strides: Ints,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """With `offset`, each end counts from its begin."""
    ranges: list[range] = []
    shape: list[int] = []
    bounds = zip(_known_elements(begin), _known_elements(end), strides, strict=True)
    for index, (first, last, step) in enumerate(bounds):
        bit, axis = 1 << index, len(ranges)
        if ellipsis_mask & bit:
            skipped = _skipped_sizes(x, axis, range(index + 1, len(strides)), new_axis_mask)
            ranges += map(range, skipped)
            shape += skipped
        elif new_axis_mask & bit:
            shape.append(1)
        elif shrink_axis_mask & bit:
            if first is None and not begin_mask & bit:
                x, first = indexing.gather(b, x, b.slice_axis(begin, 0, index, 1), axis), 0
            ranges.append(range(x.shape[axis])[None if begin_mask & bit else first :: step][:1])
        elif offset and first is None and last is not None and not (begin_mask | end_mask) & bit:
            x = _from_run_time_start(b, x, axis, b.slice_axis(begin, 0, index, 1), range(0, last, step))
            ranges.append(range(x.shape[axis]))
            shape.append(x.shape[axis])
        else:
            start, stop = _bound(op, 1, first, begin_mask & bit), _bound(op, 2, last, end_mask & bit)
            ranges.append(_span(x.shape[axis], start, stop, step, offset))
            shape.append(len(ranges[-1]))
    rest = x.shape[len(ranges) :]
    return b.reshape(slicing.strided_slice(b, x, [*ranges, *map(range, rest)]), (*shape, *rest))


def _from_run_time_start(b: Builder, x: Value, axis: int, start: Value, distances: range) -> Value:
    """As the kernel does, this counts a negative start from the end, and brings it within the axis."""
    size = x.shape[axis]
    if len(distances) > size:
        raise ModelError(f"a slice of {len(distances)} elements does not fit in an axis of {size}")
    start = b.clamp(indexing.checked_indices(b, start, size), 0, size - 1)
    return indexing.gather(b, x, b.add(start, np.array(distances, np.int64)), axis, wrap=False)


def _skipped_sizes(x: Value, axis: int, later: range, new_axis_mask: int) -> Ints:
    """What an ellipsis at `axis` stands for, where the `later` entries follow it."""
    skipped = x.shape[axis : x.rank - sum(not new_axis_mask >> index & 1 for index in later)]
    if later and not skipped:
        raise Refusal("an ellipsis that stands for no axis, to which LiteRT gives one all the same")
    return skipped


def _bound(op: Node, operand: int, position: int | None, is_masked: int) -> int | None:
    if position is None and not is_masked:
        raise not_constant("begin" if operand == 1 else "end", op.input(operand))
    return None if is_masked else position


def _span(size: int, start: int | None, stop: int | None, step: int, offset: bool) -> range:
    if offset and stop is not None:
        return range(size)[start::step][: len(range(0, stop, step))]
    return range(size)[start:stop:step]


@movement_op("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(b: Builder, op: Node, x: Value, update: Value, starts: Value) -> Value:
    room = np.subtract(x.shape, update.shape) if x.rank == update.rank == starts.size else np.array(-1)
    if room.min(initial=0) < 0:
        raise ModelError(f"an update of shape {update.shape} does not fit in {x.shape}")
    if update.size == 0:
        return x
    starts = b.cast(b.minimum(b.maximum(b.reshape(starts, (-1,)), 0), room), I32)
    return _updated(b, x, update, starts, np.flatnonzero(room).tolist())


def _updated(b: Builder, x: Value, update: Value, starts: Value, axes: list[int]) -> Value:
    """Updates the window along the first of `axes`, and puts that back."""
    if not axes:
        return update
    axis, count = axes[0], update.shape[axes[0]]
    positions = _window(b, starts, axis, count)
    window = _updated(b, indexing.gather(b, x, positions, axis, wrap=False), update, starts, axes[1:])
    if positions.data is not None:
        first = int(positions.data[0])
        before, _, after = slicing.split(b, x, axis, [first, count, x.shape[axis] - first - count])
        return b.concat([before, window, after], axis)
    outer, held = math.prod(x.shape[:axis]), I8 if x.dtype is BOOL else x.dtype
    table, rows = (b.cast(b.reshape(v, (outer, v.shape[axis], -1)), held) for v in (x, window))
    result = b.op("scatter", table, b.broadcast_to(positions, (outer, count)), rows)
    return b.reshape(b.cast(result, x.dtype), x.shape)
