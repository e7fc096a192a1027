"""Gathering at indices that may arrive at run time. A negative index counts from the end, if `wrap`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import I32, Value
from tosaport.tosa_builder.builder import Builder, Operand
from tosaport.tosa_builder.recipes.elementwise import logical_and
from tosaport.tosa_builder.recipes.slicing import gather_rows, positions, take, with_size

NOWHERE = -1
"""Where coordinates out of range lead: they must fail at run time, and not reach another element."""


def is_in_range(b: Builder, indices: Value, sizes: Operand) -> Value:
    return logical_and(b, b.greater_equal(indices, 0), b.greater(sizes, indices))


def checked_indices(b: Builder, indices: Value, sizes: int | Sequence[int], wrap: bool = True) -> Value:
    """As i32 positions from the start. `sizes` is the axis's size, or one for each index of the last axis."""
    limits = np.array(sizes, np.int64)
    if indices.data is not None:
        outside = (indices.data >= limits) | (indices.data < (-limits if wrap else 0))
        if outside.any():
            raise ModelError(f"the index {indices.data[outside].ravel()[0]} is out of range for size {sizes}")
    indices = b.cast(indices, I32)
    return b.select(b.greater(0, indices), b.add(indices, limits), indices) if wrap else indices


def gather(
    b: Builder, x: Value, indices: Value, axis: int, batch_dims: int = 0, *, wrap: bool = True
) -> Value:
    """`axis` of `x` gives way to the axes of `indices` after the `batch_dims` that the two share."""
    axis %= x.rank
    indices = checked_indices(b, indices, x.shape[axis], wrap)
    shape = with_size(x.shape, axis, *indices.shape[batch_dims:])
    if 0 in shape:
        return b.full(shape, 0, x.dtype)
    if indices.data is not None and not batch_dims:
        return b.reshape(take(b, x, axis, indices.data.ravel()), shape)
    batch, between = math.prod(x.shape[:batch_dims]), math.prod(x.shape[batch_dims:axis])
    rows = b.reshape(b.tile(b.reshape(indices, (batch, -1)), (1, between)), (batch * between, -1))
    return b.reshape(gather_rows(b, b.reshape(x, (batch * between, x.shape[axis], -1)), rows), shape)


def slice_from(b: Builder, x: Value, axis: int, start: Value, offsets: range) -> Value:
    """Python's `x[start : start + offsets.stop : offsets.step]`, which fails if that is cut short."""
    start = b.reshape(b.cast(start, I32), (1,))
    # An end on the other side of zero counts from the other end of the axis.
    is_torn = b.binary("logical_xor", b.greater(0, start), b.greater(-offsets.stop, start))
    indices = b.add(checked_indices(b, start, x.shape[axis]), np.array(offsets))
    return gather(b, x, b.select(is_torn, NOWHERE, indices), axis, wrap=False)


def flat_positions(b: Builder, indices: Value, sizes: Sequence[int], wrap: bool = True) -> Value:
    """Row-major positions in a tensor of `sizes`, from the coordinates along the last axis of `indices`."""
    if indices.shape[-1] != len(sizes):
        raise ModelError(f"the indices have {indices.shape[-1]} coordinates, for {len(sizes)} axes")
    if not sizes:
        return b.full(indices.shape[:-1], 0, I32)
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
    coordinates = checked_indices(b, indices, sizes, wrap)
    is_inside = b.reduce("reduce_all", is_in_range(b, coordinates, np.array(sizes)), [-1], keepdims=False)
    return b.select(
        is_inside, b.reduce("reduce_sum", b.mul(coordinates, strides), [-1], keepdims=False), NOWHERE
    )


def gather_nd(b: Builder, x: Value, indices: Value, batch_dims: int = 0, *, wrap: bool = True) -> Value:
    end = batch_dims + indices.shape[-1]
    rows = flat_positions(b, indices, x.shape[batch_dims:end], wrap)
    merged = b.reshape(x, (*x.shape[:batch_dims], math.prod(x.shape[batch_dims:end]), *x.shape[end:]))
    return gather(b, merged, rows, batch_dims, batch_dims, wrap=False)


def element_positions(
    b: Builder, shape: Sequence[int], indices: Value, axis: int, wrap: bool = True
) -> Value:
    """Row-major positions in `shape` of the elements whose coordinate along `axis` is in `indices`."""
    others = [other for other in range(len(shape)) if other != axis]
    if indices.rank != len(shape) or any(indices.shape[other] > shape[other] for other in others):
        raise ModelError(f"indices of shape {indices.shape} do not fit data of shape {tuple(shape)}")
    coordinates = checked_indices(b, indices, shape[axis], wrap)
    result = b.mul(coordinates, math.prod(shape[axis + 1 :]))
    for other in others:
        if indices.shape[other] > 1:
            result = b.add(result, b.mul(positions(b, indices.shape, other), math.prod(shape[other + 1 :])))
    return b.select(is_in_range(b, coordinates, shape[axis]), result, NOWHERE)


def gather_elements(b: Builder, x: Value, indices: Value, axis: int, *, wrap: bool = True) -> Value:
    """numpy's take_along_axis. On other axes, `indices` may be shorter than `x`."""
    axis %= x.rank
    if axis == x.rank - 1 and x.shape[:-1] == indices.shape[:-1]:
        return gather(b, x, indices, axis, batch_dims=axis, wrap=wrap)
    return gather(
        b, b.reshape(x, (x.size,)), element_positions(b, x.shape, indices, axis, wrap), 0, wrap=False
    )


def one_hot(b: Builder, indices: Value, depth: int, axis: int, on: Operand, off: Operand) -> Value:
    """An index outside [0, depth) selects nothing. One of `on` and `off` must be a Value."""
    axis %= indices.rank + 1
    indices = b.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = positions(b, with_size(indices.shape, axis, depth), axis)
    return b.select(b.equal(indices, b.cast(classes, indices.dtype)), on, off)


def reverse_sequences(b: Builder, x: Value, lengths: Value, time_axis: int, batch_axis: int) -> Value:
    """Reverses the first `lengths[n]` steps of each sequence n."""
    order = [batch_axis, time_axis, *(axis for axis in range(x.rank) if axis not in (batch_axis, time_axis))]
    x = b.transpose(x, order)
    lengths, steps = b.reshape(b.cast(lengths, I32), (x.shape[0], 1)), positions(b, x.shape[:2], 1)
    sources = b.select(b.greater(lengths, steps), b.sub(b.sub(lengths, 1), steps), steps)
    return b.transpose(gather(b, x, sources, 1, batch_dims=1, wrap=False), np.argsort(order).tolist())
