"""Gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.limits import check_constant, check_shape
from tosaport.frontends.onnx.narrowing import of_numbers
from tosaport.frontends.onnx.registry import Stored, onnx_op
from tosaport.ir import I32, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import indexing, scattering
from tosaport.tosa_builder.recipes.arithmetic import floor_remainder
from tosaport.tosa_builder.recipes.rounding import convert
from tosaport.tosa_builder.recipes.slicing import positions, split


@onnx_op("Gather")
def gather(b: Builder, data: Stored, indices: Value, *, axis: int = 0) -> Value:
    return indexing.gather(b, data, indices, axis_index(axis, data.rank))


@onnx_op("GatherElements", since=11)
def gather_elements(b: Builder, data: Stored, indices: Value, *, axis: int = 0) -> Value:
    return indexing.gather_elements(b, data, indices, axis_index(axis, data.rank))


@onnx_op("GatherND", since=11)
def gather_nd(b: Builder, data: Stored, indices: Value, *, batch_dims: int = 0) -> Value:
    if data.shape[:batch_dims] != indices.shape[:batch_dims] or not 0 <= batch_dims < indices.rank:
        raise ModelError(f"the shapes {data.shape} and {indices.shape} must share {batch_dims} leading sizes")
    return indexing.gather_nd(b, data, indices, batch_dims)


_Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
_MOST_SORTED = 1024
_REPEATS = f"without a reduction, more than {_MOST_SORTED:,} run-time indices must all differ, as ONNX says"


def _scattered(
    b: Builder, data: Tensor, updates: Tensor, name: _Reduction, count: int, scatter: Callable[..., Value]
) -> Tensor:
    """`scatter` takes the data, the updates and the reduction. There are `count` places to update."""
    if name == "none":
        # ONNX forbids repeats, but onnxruntime keeps the last, and so do we where that is cheap.
        return data.holding(scatter(data.value, updates.value, "unique" if count > _MOST_SORTED else "last"))

    def combined(x: Value, new: Value) -> Value:
        return scatter(x, new, name)

    if name == "mul":
        return of_numbers(b, combined, data, updates)
    return Tensor.from_numbers(b, combined(data.numbers(b), updates.numbers(b)), data.element)


@onnx_op("Scatter", since=9)
@onnx_op("ScatterElements", since=11, limits=_REPEATS)
def scatter_elements(
    b: Builder,
    data: Tensor,
    indices: Value,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: _Reduction = "none",
) -> Tensor:
    def scatter(x: Value, new: Value, how: scattering.Reduction) -> Value:
        return scattering.scatter_elements(b, x, indices, new, axis_index(axis, x.rank), how)

    return _scattered(b, data, updates, reduction, indices.size, scatter)


@onnx_op("ScatterND", since=11, limits=_REPEATS)
def scatter_nd(
    b: Builder, data: Tensor, indices: Value, updates: Tensor, *, reduction: _Reduction = "none"
) -> Tensor:
    def scatter(x: Value, new: Value, how: scattering.Reduction) -> Value:
        return scattering.scatter_nd(b, x, indices, new, how)

    return _scattered(b, data, updates, reduction, math.prod(indices.shape[:-1]), scatter)


@onnx_op("TensorScatter", since=24)
def tensor_scatter(
    b: Builder,
    cache: Stored,
    update: Stored,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = axis_index(axis, cache.rank)
    if axis == 0:
        raise ModelError("axis must not be 0, which is the batch")
    grid = (cache.shape[0], math.prod(cache.shape[1:axis]), update.shape[axis])
    first = b.full(grid[:1], 0, I32) if starts is None else b.cast(starts, I32)
    steps = b.add(b.reshape(first, (grid[0], 1, 1)), positions(b, grid, 2))
    steps = floor_remainder(b, steps, cache.shape[axis]) if mode == "circular" else steps
    rows = b.add(steps, np.arange(grid[0] * grid[1]).reshape(*grid[:2], 1) * cache.shape[axis])
    rows = b.select(indexing.is_in_range(b, steps, cache.shape[axis]), rows, indexing.NOWHERE)
    table = b.reshape(cache, (-1, math.prod(cache.shape[axis + 1 :])))
    return b.reshape(scattering.scatter_rows(b, table, rows, update, "unique"), cache.shape)


@onnx_op("OneHot", since=11)
def one_hot(b: Builder, indices: Value, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    whole = convert(b, indices, I64)
    wrapped = b.add(whole, b.select(b.greater(0, whole), b.const(depth, I64), 0))
    return one_hot_9(b, wrapped, depth, values, axis=axis)


@onnx_op("OneHot", since=9)
def one_hot_9(b: Builder, indices: Value, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    off, on = (b.reshape(value, ()) for value in split(b, values.value, 0, [1, 1]))
    axis = axis_index(axis, indices.rank + 1)
    check_shape((*indices.shape, *check_constant([depth])))
    return values.holding(indexing.one_hot(b, convert(b, indices, I64), depth, axis, on, off))


@onnx_op("ReverseSequence", since=10)
def reverse_sequence(
    b: Builder, x: Stored, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    return indexing.reverse_sequences(b, x, lengths, time_axis, batch_axis)
