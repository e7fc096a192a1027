"""Picking elements at positions that are known when converting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import BOOL, I8, I32, Array, Value
from tosaport.tosa_builder.builder import Builder

EdgeMode: TypeAlias = Literal["reflect", "symmetric", "edge", "wrap"]

_MOST_RUNS = 4
"""Indices in more evenly spaced runs than this are gathered, not sliced and joined."""


def with_size(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """`shape` with `sizes` in place of its `axis`."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def pad_axis(b: Builder, x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    return b.pad(x, [(before, after) if index == axis % x.rank else (0, 0) for index in range(x.rank)], fill)


def positions(b: Builder, shape: Sequence[int], axis: int) -> Value:
    """Each index along `axis`, as an i32 constant that broadcasts against `shape`."""
    return b.const(np.arange(shape[axis]).reshape(with_size([1] * len(shape), axis, -1)), I32)


def strided_slice(b: Builder, x: Value, ranges: Sequence[range]) -> Value:
    """The elements at `ranges`, one for each axis, which lie inside it and may step by any amount."""
    if not all(ranges):
        return b.full([len(span) for span in ranges], 0, x.dtype)
    if x.data is not None:
        return b.const(
            x.data[tuple(slice(r[0], r.stop if r.stop >= 0 else None, r.step) for r in ranges)], x.dtype
        )
    rising = [span if span.step > 0 else span[::-1] for span in ranges]
    windows = [_whole_steps(span, size) for span, size in zip(rising, x.shape, strict=True)]
    x = b.slice(x, [window.start for window in windows], [len(window) for window in windows])
    for axis, (span, window) in enumerate(zip(rising, windows, strict=True)):
        if len(span) > 1 and span.step > 1:
            x = _one_of_each_step(b, x, axis, span, span.start - window.start)
        if len(span) > 1 and ranges[axis].step < 0:
            x = b.op("reverse", x, axis=axis)
    return x


def _whole_steps(span: range, size: int) -> range:
    """The stretch of the axis around `span` that is a whole number of steps, as far as the axis has one."""
    length = len(span) * span.step if len(span) > 1 else 1
    start = max(min(span.start, size - length), 0)
    return range(start, min(start + length, size))


def _one_of_each_step(b: Builder, x: Value, axis: int, span: range, offset: int) -> Value:
    x = pad_axis(b, x, axis, 0, len(span) * span.step - x.shape[axis])
    steps = b.reshape(x, (math.prod(x.shape[:axis]), len(span), span.step, math.prod(x.shape[axis + 1 :])))
    return b.reshape(b.slice_axis(steps, 2, offset, 1), with_size(x.shape, axis, len(span)))


def slice_along(b: Builder, x: Value, axis: int, span: range) -> Value:
    return strided_slice(
        b, x, [span if i == axis % x.rank else range(size) for i, size in enumerate(x.shape)]
    )


def split(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[axis]:
        raise ModelError(f"the sizes {list(sizes)} do not split an axis of {x.shape[axis]}")
    ends = np.cumsum(sizes).tolist()
    return [b.slice_axis(x, axis, end - size, size) for end, size in zip(ends, sizes, strict=True)]


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    axis %= parts[0].rank + 1
    return b.concat([b.reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def expand(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    """Broadcasts `x`. Past the limit on folding even a constant becomes a TILE, which keeps files small."""
    x = b.with_rank(x, len(shape))
    return b.tile(x, [wanted if size == 1 else 1 for size, wanted in zip(x.shape, shape, strict=True)])


def gather_rows(b: Builder, values: Value, rows: Value) -> Value:
    """TOSA's GATHER, for booleans too."""
    if values.dtype is BOOL:
        return b.cast(b.op("gather", b.cast(values, I8), rows), BOOL)
    return b.op("gather", values, rows)


def take(b: Builder, x: Value, axis: int, indices: Array) -> Value:
    """The elements at constant `indices`, a vector of positions inside `axis`."""
    axis %= x.rank
    shape = with_size(x.shape, axis, len(indices))
    if 0 in shape:
        return b.full(shape, 0, x.dtype)
    if x.data is not None:
        return b.const(x.data.take(indices, axis), x.dtype)
    runs = _runs(indices)
    if runs is not None:
        return b.concat([_take_run(b, x, axis, run) for run in runs], axis)
    outer = math.prod(x.shape[:axis])
    rows = b.const(indices[None], I32)
    values = b.reshape(x, (outer, x.shape[axis], -1))
    return b.reshape(gather_rows(b, values, b.tile(rows, (outer, 1))), shape)


def _runs(indices: Array) -> list[Array] | None:
    """`indices` as one evenly spaced run, or a few that step by at most 1."""
    steps = np.diff(indices)
    if len(indices) > 2 and (steps == steps[0]).all():
        return [indices]
    runs: list[Array] = []
    while len(indices) and len(runs) < _MOST_RUNS:
        steps = np.diff(indices)
        breaks = np.flatnonzero((steps != steps[:1]) | (np.abs(steps) > 1))
        length = breaks[0] + 1 if len(breaks) else len(indices)
        runs.append(indices[:length])
        indices = indices[length:]
    return None if len(indices) else runs


def _take_run(b: Builder, x: Value, axis: int, run: Array) -> Value:
    first, last = int(run[0]), int(run[-1])
    if first == last:
        return b.tile(b.slice_axis(x, axis, first, 1), with_size([1] * x.rank, axis, len(run)))
    step = int(run[1]) - first
    return slice_along(b, x, axis, range(first, last + step, step))


def pad_from_edges(
    b: Builder,
    x: Value,
    sides: Sequence[tuple[int, int]],
    mode: EdgeMode,
) -> Value:
    """Pads with the tensor's own elements, as numpy's modes do. A negative amount crops first."""
    x = b.pad(x, [(min(before, 0), min(after, 0)) for before, after in sides])
    for axis, (before, after) in enumerate(sides):
        if before > 0 or after > 0:
            x = take(b, x, axis, np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode))
    return x


def frames(b: Builder, x: Value, axis: int, length: int, step: int) -> Value:
    """Every whole window of `length` along `axis`, which becomes the two axes (windows, length)."""
    starts = np.arange(0, x.shape[axis] - length + 1, step)
    block = math.gcd(length, step)  # moving whole blocks keeps the index table short
    count = (int(starts[-1]) + length) // block if len(starts) else 0
    blocks = b.reshape(b.slice_axis(x, axis, 0, count * block), with_size(x.shape, axis, count, block))
    picked = take(b, blocks, axis % x.rank, np.add.outer(starts // block, np.arange(length // block)).ravel())
    return b.reshape(picked, with_size(x.shape, axis, len(starts), length))


def pad_with(b: Builder, x: Value, sides: Sequence[tuple[int, int]], fill: Value) -> Value:
    """Pads with a value that, unlike PAD's, may be known only at run time. A negative amount crops."""
    shape = [size + sum(side) for size, side in zip(x.shape, sides, strict=True)]
    fill = b.reshape(fill, ())
    if x.size == 0 or any(
        size + min(s, 0) + min(e, 0) <= 0 for size, (s, e) in zip(x.shape, sides, strict=True)
    ):
        return b.broadcast_to(fill, shape)
    if fill.data is not None:
        return b.pad(x, sides, fill)
    x = b.pad(x, [(min(before, 0), min(after, 0)) for before, after in sides])
    for axis, side in enumerate(sides):
        before, after = (b.broadcast_to(fill, with_size(x.shape, axis, max(amount, 0))) for amount in side)
        x = b.concat([before, x, after], axis)
    return x
