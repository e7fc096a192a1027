"""Stable sorting and top-k, without control flow. A NaN ranks with +inf."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import I32, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import highest
from tosaport.tosa_builder.recipes.elementwise import logical_and, logical_or, widened
from tosaport.tosa_builder.recipes.indexing import gather_elements
from tosaport.tosa_builder.recipes.reductions import arg_extreme, in_reverse_order
from tosaport.tosa_builder.recipes.slicing import pad_axis, positions, with_size

_MOST_PAIRS = 1 << 20
"""Comparing all pairs takes few ops. Past this many, a sorting network takes less time and memory."""


def top_k(b: Builder, x: Value, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """The first `k` values in order along `axis`, and their i32 indices. Ties go to the lower index."""
    if not 0 <= k <= x.shape[axis]:
        raise ModelError(f"k is {k}, for an axis of {x.shape[axis]}")
    shape = with_size(x.shape, axis, k)
    if 0 in shape:
        return b.full(shape, 0, x.dtype), b.full(shape, 0, I32)
    if k == 1:
        indices = b.reshape(arg_extreme(b, _without_nans(b, x), axis, largest=largest), shape)
    else:
        indices = b.slice_axis(argsort(b, x, axis, descending=largest), axis, 0, k)
    return gather_elements(b, x, indices, axis, wrap=False), indices


def argsort(b: Builder, x: Value, axis: int = -1, *, descending: bool = False) -> Value:
    """The i32 indices that put `x` in order along `axis`."""
    keys = b.move_axis(_without_nans(b, widened(b, x)), axis, -1)
    keys = in_reverse_order(b, keys) if descending else keys
    rows = b.reshape(keys, (-1, keys.shape[-1]))
    if rows.data is not None:
        order = b.const(np.argsort(rows.data, kind="stable"), I32)
    else:
        order = (_by_counting if rows.size * rows.shape[1] <= _MOST_PAIRS else _by_network)(b, rows)
    return b.move_axis(b.reshape(order, keys.shape), -1, axis)


def _without_nans(b: Builder, x: Value) -> Value:
    return b.binary("minimum", x, math.inf, nan_mode="IGNORE") if x.dtype.is_float else x


def _precedes(b: Builder, key: Value, index: Value, other_key: Value, other_index: Value) -> Value:
    wins_tie = logical_and(b, b.equal(key, other_key), b.greater(other_index, index))
    return logical_or(b, b.greater(other_key, key), wins_tie)


def _by_counting(b: Builder, rows: Value) -> Value:
    """An element's place is the number of elements that precede it."""
    count, length = rows.shape
    across, down = b.reshape(rows, (count, 1, length)), b.reshape(rows, (count, length, 1))
    indices = positions(b, down.shape, 1)
    before = _precedes(b, across, positions(b, across.shape, 2), down, indices)
    places = b.reduce("reduce_sum", b.cast(before, I32), [2], keepdims=False)
    indices = b.broadcast_to(indices, down.shape)
    return b.op("scatter", indices, places, indices)


def _by_network(b: Builder, rows: Value) -> Value:
    """Batcher's bitonic sort. Padding has the highest key and later indices, so it ends up last."""
    count, length = rows.shape
    levels = (length - 1).bit_length()
    keys = pad_axis(b, rows, 1, 0, (1 << levels) - length, highest(rows))
    indices = b.broadcast_to(positions(b, keys.shape, 1), keys.shape)
    for level in range(levels):
        for step in range(level, -1, -1):
            # Runs of 2 << level elements rise and fall in turn; partners are 1 << step apart.
            directions = min(2, 1 << levels - level - 1)
            pairs = (-1, directions, 1 << level - step, 2, 1 << step)
            keys, indices = b.reshape(keys, pairs), b.reshape(indices, pairs)
            other_keys, other_indices = b.op("reverse", keys, axis=3), b.op("reverse", indices, axis=3)
            takes_later = b.const(np.array([[False, True], [True, False]])[:directions].reshape(-1, 1, 2, 1))
            keeps = b.binary(
                "logical_xor", _precedes(b, keys, indices, other_keys, other_indices), takes_later
            )
            keys, indices = b.select(keeps, keys, other_keys), b.select(keeps, indices, other_indices)
    return b.slice_axis(b.reshape(indices, (count, -1)), 1, 0, length)
