"""StableHLO's windowed operators, which the converters for PyTorch and JAX leave where no builtin fits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.registry import FLOAT, INTEGER, REAL, Ints, Node, movement_op, tflite_op
from tosaport.ir import BOOL, I32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import arithmetic, indexing, scattering, slicing
from tosaport.tosa_builder.recipes.convolution import spread_out
from tosaport.tosa_builder.recipes.scattering import Reduction

_Combine: TypeAlias = Callable[[Value, Value], Value]

_SIGNED = (*FLOAT, "int8", "int16", *INTEGER, "bool")
_ONE_OPERATOR = "its subgraph is one sum, product, maximum or minimum"

_REDUCTIONS: dict[str, Reduction] = {
    "ADD": "add",
    "MUL": "mul",
    "MULTIPLY": "mul",
    "MAXIMUM": "max",
    "MINIMUM": "min",
}
_BOOLEAN_REDUCTIONS: dict[str, Reduction] = {
    "AND": "min",
    "LOGICAL_AND": "min",
    "OR": "max",
    "LOGICAL_OR": "max",
}
_WINDOW_FUNCTIONS = dict(enumerate(("ADD", "MUL", "MINIMUM", "MAXIMUM", "AND", "OR"), start=1))


def _reduction_named(name: str, x: Value) -> Reduction:
    known = _REDUCTIONS | _BOOLEAN_REDUCTIONS if x.dtype is BOOL else _REDUCTIONS
    if name not in known:
        raise Refusal(f"it combines {x.dtype} elements by {name}, not by a sum, product, maximum or minimum")
    return known[name]


def _reduction_in(op: Node, subgraph: int, x: Value) -> Reduction:
    """What a subgraph of two scalars does with them."""
    body = op.scope.conversion.model.subgraph(subgraph)
    if not body.operators and body.outputs == body.inputs[1:]:
        return "last"
    if len(body.operators) == 1:
        (only,) = body.operators
        is_plain = not only.options.get("fused_activation_function")
        if is_plain and set(only.inputs) == set(body.inputs) and only.outputs == body.outputs:
            return _reduction_named(only.type.removeprefix("STABLEHLO_"), x)
    raise Refusal(
        f"subgraph {subgraph} is more than one operator on its two inputs, which LiteRT rejects too"
    )


def _padded(b: Builder, x: Value, steps: Ints, sides: Sequence[tuple[int, int]], fill: Value) -> Value:
    """With elements `steps` apart, then padded. A negative amount crops."""
    if min(steps, default=1) < 1 or not len(steps) == len(sides) == x.rank:
        raise ModelError(f"cannot spread {x.shape} by {steps} and pad it by {sides}")
    for axis, step in enumerate(steps):
        if step > 1 and fill.data is None:
            raise Refusal("padding between elements, with a value that is known only at run time")
        x = x if fill.data is None else spread_out(b, x, axis, step, fill.data.item())
    x = slicing.pad_with(b, x, [(max(before, 0), max(after, 0)) for before, after in sides], fill)
    return b.pad(x, [(min(before, 0), min(after, 0)) for before, after in sides])


@tflite_op("STABLEHLO_PAD", types=REAL)
def pad(
    b: Builder,
    op: Node,
    x: Value,
    fill: Value,
    *,
    edge_padding_low: Ints,
    edge_padding_high: Ints,
    interior_padding: Ints,
) -> Value:
    sides = list(zip(edge_padding_low, edge_padding_high, strict=True))
    return _padded(b, x, tuple(gap + 1 for gap in interior_padding), sides, fill)


@tflite_op("DILATE", types=REAL)
def dilate(b: Builder, op: Node, x: Value, dilations: Ints, fill: Value) -> Value:
    return _padded(b, x, dilations, [(0, 0)] * x.rank, fill)


@tflite_op("STABLEHLO_REDUCE_WINDOW", types=_SIGNED, note=_ONE_OPERATOR)
def stablehlo_reduce_window(
    b: Builder,
    op: Node,
    x: Value,
    start: Value,
    *,
    window_dimensions: Ints,
    body_subgraph_index: int,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Ints = (),
) -> Value:
    reduction, ones = _reduction_in(op, body_subgraph_index, x), (1,) * x.rank
    sides = list(zip(padding[::2], padding[1::2], strict=True)) or [(0, 0)] * x.rank
    x = _padded(b, x, base_dilations or ones, sides, start)
    return _reduced(
        b, x, start, reduction, window_dimensions, window_strides or ones, window_dilations or ones
    )


@tflite_op("REDUCE_WINDOW", types=_SIGNED)
def reduce_window(
    b: Builder,
    op: Node,
    x: Value,
    start: Value,
    sizes: Ints,
    strides: Ints,
    dilations: Ints,
    *,
    reduce_function: int,
) -> Value:
    reduction = _reduction_named(_WINDOW_FUNCTIONS.get(reduce_function, f"function {reduce_function}"), x)
    return _reduced(b, x, start, reduction, sizes, strides, dilations)


def _reduced(
    b: Builder, x: Value, start: Value, reduction: Reduction, sizes: Ints, strides: Ints, dilations: Ints
) -> Value:
    if min(*sizes, *strides, *dilations, 1) < 1 or reduction == "last":
        raise ModelError(f"no reduction has windows of {sizes}, strides {strides} and dilations {dilations}")
    combine = _combiner(b, reduction, x)
    for axis, taps, step, gap in zip(range(x.rank), sizes, strides, dilations, strict=True):
        x = _every_window(b, x, axis, taps, gap, combine)
        x = slicing.slice_along(b, x, axis, range(0, x.shape[axis], step))
    return combine(x, b.reshape(start, ()))


def _combiner(b: Builder, reduction: Reduction, x: Value) -> _Combine:
    if x.dtype is BOOL:
        return partial(b.binary, "logical_or" if reduction in ("add", "max") else "logical_and")
    if reduction == "mul":
        return partial(arithmetic.multiply, b)
    return {"add": b.add, "max": b.maximum, "min": b.minimum}[reduction]


def _every_window(b: Builder, x: Value, axis: int, taps: int, gap: int, combine: _Combine) -> Value:
    """Two half windows make a whole one, so a long window takes few ops."""
    count = x.shape[axis] - (taps - 1) * gap
    if count <= 0:
        return b.full(slicing.with_size(x.shape, axis, 0), 0, x.dtype)
    if taps == 1:
        return x
    halves = _every_window(b, x, axis, taps // 2, gap, combine)
    result = combine(b.slice_axis(halves, axis, 0, count), b.slice_axis(halves, axis, taps // 2 * gap, count))
    return combine(result, b.slice_axis(x, axis, (taps - 1) * gap, count)) if taps % 2 else result


class _Windows:
    """Windows of `sizes` in a tensor of `shape`, whose starts along the axes `indexed` are in `indices`.

    `axes` are those along which a window is not the whole tensor, and `order` has them first.
    """

    def __init__(
        self, b: Builder, shape: Ints, sizes: Ints, indexed: Ints, indices: Value, vector_axis: int
    ) -> None:
        if vector_axis == indices.rank:
            indices = b.reshape(indices, (*indices.shape, 1))
        vectors = b.move_axis(indices, vector_axis, -1)
        fits = all(0 <= size <= limit for size, limit in zip(sizes, shape, strict=True))
        if not (fits and vectors.dtype.is_integer and vectors.shape[-1] == len(indexed)):
            raise ModelError(f"windows of {sizes} at indices of shape {indices.shape} do not fit in {shape}")
        others = [axis for axis in range(len(shape)) if axis not in indexed]
        self.axes = [*indexed, *(axis for axis in others if sizes[axis] < shape[axis])]
        self.order = [*self.axes, *(axis for axis in others if axis not in self.axes)]
        self.batch_shape = vectors.shape[:-1]
        self.limits, self.sizes = np.take(shape, self.axes), np.take(sizes, self.axes)
        starts = b.reshape(vectors, (math.prod(self.batch_shape), 1, len(indexed)))
        self._starts = slicing.pad_axis(b, starts, 2, 0, len(self.axes) - len(indexed))

    def coordinates(self, b: Builder, least: Array | int, most: Array) -> Value:
        """Of shape (windows, places in a window, axes), once each start is brought within the bounds."""
        starts = b.cast(b.minimum(b.maximum(self._starts, least), most), I32)
        return b.add(starts, np.indices(self.sizes.tolist()).reshape(len(self.axes), -1).T)


def _without(items: Sequence[int], places: Ints) -> list[int]:
    return [item for place, item in enumerate(items) if place not in places]


@movement_op("STABLEHLO_GATHER")
def gather(
    b: Builder,
    op: Node,
    x: Value,
    indices: Value,
    *,
    start_index_map: Ints,
    slice_sizes: Ints,
    index_vector_dim: int,
    offset_dims: Ints = (),
    collapsed_slice_dims: Ints = (),
    indices_are_sorted: bool = False,
) -> Value:
    """A window that would reach outside is moved inside."""
    windows = _Windows(b, x.shape, slice_sizes, start_index_map, indices, index_vector_dim)
    coordinates = windows.coordinates(b, 0, windows.limits - windows.sizes)
    picked = indexing.gather_nd(b, b.transpose(x, windows.order), coordinates, wrap=False)
    picked = b.reshape(picked, (coordinates.shape[0], *(slice_sizes[axis] for axis in windows.order)))
    picked = b.transpose(picked, (0, *np.argsort(windows.order) + 1))
    picked = b.reshape(picked, (*windows.batch_shape, *_without(slice_sizes, collapsed_slice_dims)))
    return b.transpose(picked, np.argsort([*_without(range(picked.rank), offset_dims), *offset_dims]))


@tflite_op("STABLEHLO_SCATTER", types=_SIGNED, note=f"{_ONE_OPERATOR}, or gives the update")
def scatter(
    b: Builder,
    op: Node,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    update_computation_subgraph_index: int,
    update_window_dims: Ints = (),
    inserted_window_dims: Ints = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> Value:
    """An element that falls outside is dropped, by way of a spare row."""
    reduction = _reduction_in(op, update_computation_subgraph_index, x)
    sizes = [updates.shape[axis] for axis in update_window_dims]
    for axis in inserted_window_dims:
        sizes.insert(axis, 1)
    windows = _Windows(b, x.shape, tuple(sizes), scatter_dims_to_operand_dims, indices, index_vector_dim)
    coordinates = windows.coordinates(b, -windows.sizes, windows.limits)
    is_inside = indexing.is_in_range(b, coordinates, windows.limits)
    inside = indexing.flat_positions(b, b.select(is_inside, coordinates, 0), windows.limits.tolist(), False)
    height = math.prod(windows.limits.tolist())
    rows = b.select(b.reduce("reduce_all", is_inside, [-1], keepdims=False), inside, height)

    updates = b.transpose(updates, (*_without(range(updates.rank), update_window_dims), *update_window_dims))
    updates = b.reshape(updates, (coordinates.shape[0], *sizes))
    updates = b.transpose(updates, (0, *(axis + 1 for axis in windows.order)))
    x = b.transpose(x, windows.order)
    table = slicing.pad_axis(b, b.reshape(x, (height, -1)), 0, 0, 1)
    table = b.slice_axis(scattering.scatter_rows(b, table, rows, updates, reduction), 0, 0, height)
    return b.transpose(b.reshape(table, x.shape), np.argsort(windows.order))
