"""Gathers and scatters."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.limits import check_shape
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


_REDUCTIONS: dict[str, scattering.Reduction] = {
    "none": "last", "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "mean",
}  # fmt: skip
_MOST_SORTED = 1024
_REPEATS = f"without a reduction, more than {_MOST_SORTED:,} run-time indices must all differ, as ONNX says"


def _reduction(name: str, count: int) -> scattering.Reduction:
    """ONNX forbids repeats with "none", but onnxruntime keeps the last, and so do we where that is cheap."""
    return "unique" if name == "none" and count > _MOST_SORTED else _REDUCTIONS[name]


def _operands(b: Builder, data: Tensor, updates: Tensor, reduction: str) -> tuple[Value, Value]:
    """Arithmetic needs the numbers. Everything else works on them as they are stored."""
    if reduction not in _REDUCTIONS:
        raise ModelError(f'reduction must be one of {", ".join(_REDUCTIONS)}; found "{reduction}"')
    return (data.value, updates.value) if reduction == "none" else (data.numbers(b), updates.numbers(b))


def _result(b: Builder, data: Tensor, value: Value, reduction: str) -> Tensor:
    return data.holding(value) if reduction == "none" else Tensor.from_numbers(b, value, data.element)


@onnx_op("Scatter", since=9)
@onnx_op("ScatterElements", since=11, limits=_REPEATS)
def scatter_elements(
    b: Builder, data: Tensor, indices: Value, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    x, new = _operands(b, data, updates, reduction)
    result = scattering.scatter_elements(
        b, x, indices, new, axis_index(axis, x.rank), _reduction(reduction, indices.size)
    )
    return _result(b, data, result, reduction)


@onnx_op("ScatterND", since=11, limits=_REPEATS)
def scatter_nd(
    b: Builder, data: Tensor, indices: Value, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    x, new = _operands(b, data, updates, reduction)
    how = _reduction(reduction, math.prod(indices.shape[:-1]))
    return _result(b, data, scattering.scatter_nd(b, x, indices, new, how), reduction)


@onnx_op("TensorScatter", since=24)
def tensor_scatter(
    b: Builder,
    cache: Stored,
    update: Stored,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = axis_index(axis, cache.rank)
    if axis == 0 or mode not in ("linear", "circular"):
        raise ModelError(
            f'axis must not be the batch, and mode is "linear" or "circular"; found {axis}, "{mode}"'
        )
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
    check_shape((*indices.shape, depth))
    return values.holding(indexing.one_hot(b, convert(b, indices, I64), depth, axis, on, off))


@onnx_op("ReverseSequence", since=10)
def reverse_sequence(
    b: Builder, x: Stored, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    return indexing.reverse_sequences(b, x, lengths, time_axis, batch_axis)
