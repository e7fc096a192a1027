"""Operators whose positions may arrive at run time."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.tflite.ops.common import flipped
from tosaport.frontends.tflite.ops.hybrid import signed_weight
from tosaport.frontends.tflite.ops.weighted import weight_scales
from tosaport.frontends.tflite.registry import (
    FLOAT,
    INTEGER,
    NUMERIC,
    REAL,
    Ints,
    Node,
    checked_axis,
    movement_op,
    tflite_op,
)
from tosaport.frontends.tflite.tensors import block_scales, held_offset
from tosaport.ir import F32, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import indexing, scattering, slicing

_SEGMENT_REDUCTIONS: dict[str, scattering.Reduction] = {
    "SUM": "add",
    "PROD": "mul",
    "MAX": "max",
    "MIN": "min",
}


def _indices(op: Node, index: int, value: Value) -> Value:
    if op.input(index).type not in ("int16", *INTEGER):
        raise ModelError(f"indices must be int16, int32 or int64; found {op.input(index).type}")
    return value


@movement_op("GATHER")
def gather(b: Builder, op: Node, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis = checked_axis(axis, x.rank)
    if batch_dims < 0:
        batch_dims += indices.rank
    if not 0 <= batch_dims <= axis or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ModelError(f"{x.shape} and indices of shape {indices.shape} do not share {batch_dims} axes")
    return indexing.gather(b, x, _indices(op, 1, indices), axis, batch_dims, wrap=False)


@movement_op("GATHER_ND")
def gather_nd(b: Builder, op: Node, x: Value, indices: Value) -> Value:
    return indexing.gather_nd(b, x, _indices(op, 1, indices), wrap=False)


@tflite_op("EMBEDDING_LOOKUP", types=(*REAL, "int2"), note="also hybrid, with blockwise weights too")
def embedding_lookup(b: Builder, op: Node, indices: Value, x: Value) -> Value:
    def rows_of(table: Value) -> Value:
        return indexing.gather(b, table, _indices(op, 0, indices), 0, wrap=False)

    if x.dtype.is_float or not op.dtype.is_float:
        return rows_of(x)
    table = op.input(1)
    scales = b.const(weight_scales(x)[:, None] if table.blocks is None else block_scales(table), F32)
    rows = rows_of(signed_weight(b, table, x))
    blocks = b.reshape(b.cast(rows, F32), (indices.size, scales.shape[1], -1))
    factors = b.reshape(scales if scales.shape[0] == 1 else rows_of(scales), (-1, scales.shape[1], 1))
    return b.cast(b.reshape(b.mul(blocks, factors), rows.shape), op.dtype)


@tflite_op("SCATTER_ND", types=(*NUMERIC, "bool"))
def scatter_nd(b: Builder, op: Node, indices: Value, x: Value, shape: Ints) -> Value:
    """Updates to one place add up."""
    zeros, updates = b.full(shape, 0, x.dtype), flipped(b, x, op.input(1))
    result = scattering.scatter_nd(b, zeros, _indices(op, 0, indices), updates, "add", wrap=False)
    return flipped(b, result, op.input(1))


@tflite_op("SPARSE_TO_DENSE", types=NUMERIC)
def sparse_to_dense(
    b: Builder,
    op: Node,
    indices: Value,
    shape: Ints,
    x: Value,
    default: Value,
    *,
    validate_indices: bool = False,
) -> Value:
    coordinates = b.reshape(_indices(op, 0, indices), (-1, len(shape)))
    values, dense = b.broadcast_to(x, coordinates.shape[:1]), b.broadcast_to(b.reshape(default, ()), shape)
    return scattering.scatter_nd(b, dense, coordinates, values, "last", wrap=False)


@tflite_op("SEGMENT_SUM", types=(*FLOAT, "int32"))
def segment_sum(b: Builder, op: Node, x: Value, segments: Ints) -> Value:
    return _segments(b, x, b.const(segments, I32), max(segments, default=-1) + 1, "add")


@tflite_op(*(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_REDUCTIONS), types=("float32", "int32"))
def unsorted_segment(b: Builder, op: Node, x: Value, segments: Value, count: int) -> Value:
    reduction = _SEGMENT_REDUCTIONS[op.operator.type.removeprefix("UNSORTED_SEGMENT_")]
    return _segments(b, x, _indices(op, 1, segments), count, reduction)


def _segments(b: Builder, x: Value, segments: Value, count: int, reduction: scattering.Reduction) -> Value:
    """A negative segment is dropped, by way of a spare row."""
    limits = np.finfo(x.dtype.numpy) if x.dtype.is_float else np.iinfo(x.dtype.numpy)
    start = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    table = b.full((count + 1, *x.shape[segments.rank :]), start, x.dtype)
    rows = b.reshape(b.select(b.greater(0, segments), count, segments), (*segments.shape, 1))
    return b.slice_axis(scattering.scatter_nd(b, table, rows, x, reduction, wrap=False), 0, 0, count)


@movement_op("ONE_HOT")
def one_hot(
    b: Builder, op: Node, indices: Value, depth: int, x: Value, off: Value, *, axis: int = 0
) -> Value:
    on, off = b.reshape(x, ()), b.reshape(off, ())
    return indexing.one_hot(b, _indices(op, 0, indices), depth, checked_axis(axis, indices.rank + 1), on, off)


@movement_op("SELECT", "SELECT_V2")
def select(b: Builder, op: Node, condition: Value, x: Value, y: Value) -> Value:
    """SELECT matches a vector of conditions to the first axis, and SELECT_V2 broadcasts."""
    if condition.size == x.size == y.size == math.prod(op.outputs[0].shape) == 1:
        return b.reshape(b.select(condition, x, y), op.outputs[0].shape)  # one element keeps the file's shape
    if op.operator.type == "SELECT" and condition.rank == 1 < x.rank:
        condition = b.reshape(condition, (-1, *[1] * (x.rank - 1)))
    return b.select(condition, x, y)


@movement_op("REVERSE_SEQUENCE")
def reverse_sequence(
    b: Builder, op: Node, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int
) -> Value:
    axes = checked_axis(seq_dim, x.rank), checked_axis(batch_dim, x.rank)
    return indexing.reverse_sequences(b, x, _indices(op, 1, lengths), *axes)


@movement_op("MATRIX_DIAG")
def matrix_diag(b: Builder, op: Node, x: Value) -> Value:
    zeros = b.full((*x.shape, x.shape[-1]), -held_offset(op.outputs[0]), op.dtype)
    return matrix_set_diag(b, op, zeros, x)


@movement_op("MATRIX_SET_DIAG")
def matrix_set_diag(b: Builder, op: Node, x: Value, diagonal: Value) -> Value:
    rows, columns = x.shape[-2:]
    column = b.reshape(slicing.pad_axis(b, diagonal, -1, 0, rows - min(rows, columns)), (*x.shape[:-1], 1))
    return b.select(b.const(np.eye(rows, columns, dtype=bool)), column, x)


@tflite_op("BUCKETIZE", types=("float32", "float64", *INTEGER))
def bucketize(b: Builder, op: Node, x: Value, *, boundaries: tuple[float, ...] = ()) -> Value:
    """Counts the boundaries that an element is not below, comparing in float32."""
    if not boundaries:
        return b.full(x.shape, 0, I32)
    is_below = b.greater(np.array(boundaries), b.reshape(b.cast(x, F32), (-1, 1)))
    return b.reshape(b.sub(len(boundaries), b.reduce("reduce_sum", b.cast(is_below, I32), [1])), x.shape)
