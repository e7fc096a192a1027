"""Ops that move elements without computing on them."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from tosaport.errors import RunError, VerifyError
from tosaport.ir import UNKNOWN, Array, Shape, TensorType
from tosaport.tosa.numerics import require_range
from tosaport.tosa.rules import check_at_least, check_axis, check_length, common_dim, same_shape
from tosaport.tosa.table import (
    AXIS,
    CONSTANT_SCALAR,
    RANK2,
    RANK3,
    SHAPE,
    TENSOR,
    WITH_AXES,
    Attr,
    AttrKind,
    Operand,
    tosa_op,
)

LAYOUTS_KEPT = 1024
"""For how many shapes a kernel remembers its index arithmetic, which takes longer than a small op's work."""

_FILLED_WHOLE = 1 << 14
_Index: TypeAlias = tuple[slice, ...]


@tosa_op("identity", {"input1": TENSOR}, shape=same_shape, elementwise=True)
def identity(input1: Array) -> Any:
    return input1


def _concat_shape(*inputs: TensorType, axis: int) -> Shape:
    if len({given.rank for given in inputs}) > 1:
        raise VerifyError("the inputs must have the same rank", str(list(inputs)))
    check_axis(inputs[0], axis)
    return tuple(
        common_dim(f"the inputs' sizes along axis {index}", *dims)
        if index != axis
        else (UNKNOWN if UNKNOWN in dims else sum(dims))
        for index, dims in enumerate(zip(*(given.shape for given in inputs), strict=True))
    )


@tosa_op("concat", {"input1": Operand(min_rank=1, is_list=True)}, {"axis": AXIS}, shape=_concat_shape)
def concat(*inputs: Array, axis: int) -> Any:
    return np.concatenate(inputs, axis)


def _pad_shape(input1: TensorType, pad_const: TensorType, *, padding: Shape) -> Shape:
    check_length(2 * input1.rank, padding=padding)
    check_at_least(0, padding=padding)
    sides = zip(input1.shape, padding[::2], padding[1::2], strict=True)
    return tuple(dim if dim == UNKNOWN else before + dim + after for dim, before, after in sides)


@lru_cache(LAYOUTS_KEPT)
def _padding_layout(shape: Shape, padding: Shape) -> tuple[Shape, _Index, list[_Index]]:
    """The padded shape, where the array goes in it, and the parts to fill."""
    sides = list(zip(shape, padding[::2], padding[1::2], strict=True))
    whole = tuple(before + dim + after for dim, before, after in sides)
    inside = tuple(slice(before, before + dim) for dim, before, _ in sides)
    if math.prod(whole) <= _FILLED_WHOLE:
        return whole, inside, [()]
    edges = [
        (*inside[:axis], edge)
        for axis, part in enumerate(inside)
        for edge in (slice(0, part.start), slice(part.stop, whole[axis]))
        if edge.start < edge.stop
    ]
    return whole, inside, edges


def padded(array: Array, padding: Shape, fill: Any, dtype: Any = None) -> Array:
    """`array` with `fill` around it, converted to `dtype` in the same pass."""
    if not any(padding):
        return array if dtype is None else array.astype(dtype, copy=False)
    shape, inside, edges = _padding_layout(array.shape, tuple(padding))
    result = np.empty(shape, dtype or array.dtype)
    for edge in edges:
        result[edge] = fill
    result[inside] = array
    return result


@tosa_op(
    "pad",
    {"input1": WITH_AXES, "padding": SHAPE, "pad_const": CONSTANT_SCALAR},
    shape=_pad_shape,
    input_rank=lambda padding: len(padding) // 2,
)
def pad(input1: Array, pad_const: Array, *, padding: Shape) -> Any:
    return padded(input1, padding, pad_const[0])


def _reshape_shape(input1: TensorType, *, shape: Shape) -> Shape:
    if shape.count(UNKNOWN) > 1 or min(shape, default=0) < UNKNOWN:
        raise VerifyError("shape must hold sizes, and at most one -1", f"shape {shape}")
    if not input1.is_static:
        return shape
    result = shape
    if UNKNOWN in shape:
        remainder = input1.size // max(-math.prod(shape), 1)
        result = tuple(remainder if dim == UNKNOWN else dim for dim in shape)
    if math.prod(result) != input1.size:
        raise VerifyError("the number of elements must not change", f"shape {shape} for {input1}")
    return result


@tosa_op("reshape", {"input1": TENSOR, "shape": SHAPE}, shape=_reshape_shape, input_rank=lambda shape: 1)
def reshape(input1: Array, *, shape: Shape) -> Any:
    return input1.reshape(shape)


def _reverse_shape(input1: TensorType, *, axis: int) -> Shape:
    check_axis(input1, axis)
    return input1.shape


@tosa_op("reverse", {"input1": WITH_AXES}, {"axis": AXIS}, shape=_reverse_shape)
def reverse(input1: Array, *, axis: int) -> Any:
    return np.flip(input1, axis)


def _slice_shape(input1: TensorType, *, start: Shape, size: Shape) -> Shape:
    check_length(input1.rank, start=start, size=size)
    check_at_least(0, start=start)
    result = []
    for dim, first, count in zip(input1.shape, start, size, strict=True):
        if count < UNKNOWN or (dim != UNKNOWN and first + abs(count) > dim):
            found = f"start {start}, size {size} for {input1}"
            raise VerifyError("the slice must lie inside the input", found)
        # MLIR lets a size of -1 stand for the rest of the axis.
        result.append(dim - first if count == UNKNOWN != dim else count)
    return tuple(result)


@tosa_op(
    "slice",
    {"input1": WITH_AXES, "start": SHAPE, "size": SHAPE},
    shape=_slice_shape,
    input_rank=lambda start, size: len(start),
)
def take_slice(input1: Array, *, start: Shape, size: Shape) -> Any:
    ends = [None if count == UNKNOWN else first + count for first, count in zip(start, size, strict=True)]
    return input1[tuple(map(slice, start, ends))]


def _tile_shape(input1: TensorType, *, multiples: Shape) -> Shape:
    check_length(input1.rank, multiples=multiples)
    check_at_least(0, multiples=multiples)
    return tuple(dim if dim == UNKNOWN else dim * n for dim, n in zip(input1.shape, multiples, strict=True))


@tosa_op(
    "tile",
    {"input1": WITH_AXES, "multiples": SHAPE},
    shape=_tile_shape,
    input_rank=lambda multiples: len(multiples),
)
def tile(input1: Array, *, multiples: Shape) -> Any:
    pairs = list(zip(input1.shape, multiples, strict=True))
    if all(1 in pair for pair in pairs):
        return np.broadcast_to(input1, [dim * count for dim, count in pairs])
    return np.tile(input1, multiples)


def _transpose_shape(input1: TensorType, *, perms: Shape) -> Shape:
    if sorted(perms) != list(range(input1.rank)):
        raise VerifyError("perms must name each input axis exactly once", f"perms {perms} for {input1}")
    return tuple(input1.shape[axis] for axis in perms)


@tosa_op(
    "transpose",
    {"input1": WITH_AXES},
    {"perms": Attr(AttrKind.I32_ARRAY)},
    shape=_transpose_shape,
    input_rank=lambda perms: len(perms),
)
def transpose(input1: Array, *, perms: Shape) -> Any:
    return input1.transpose(perms)


def _gather_shape(values: TensorType, indices: TensorType) -> Shape:
    return common_dim("the batch sizes", values.shape[0], indices.shape[0]), indices.shape[1], values.shape[2]


@tosa_op("gather", {"values": RANK3, "indices": RANK2}, shape=_gather_shape)
def gather(values: Array, indices: Array) -> Any:
    require_range(indices, 0, values.shape[1] - 1, "each index")
    if len(values) == 1:
        return values[0].take(indices, axis=0)
    return values[np.arange(len(values))[:, None], indices]


def _scatter_shape(values_in: TensorType, indices: TensorType, input: TensorType) -> Shape:
    batch = common_dim("the batch sizes", values_in.shape[0], indices.shape[0], input.shape[0])
    writes = common_dim("the numbers of indices and input rows", indices.shape[1], input.shape[1])
    rows = values_in.shape[1]
    if rows != UNKNOWN and writes > rows:
        raise VerifyError("there must be no more indices than rows", f"{writes} indices for {rows} rows")
    return batch, rows, common_dim("the channel counts", values_in.shape[2], input.shape[2])


def repeated_index(indices: Array) -> int | None:
    """One that a SCATTER would write twice in some batch."""
    ordered = np.sort(indices, axis=1)
    repeated = ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]]
    return int(repeated[0]) if repeated.size else None


@tosa_op("scatter", {"values_in": RANK3, "indices": RANK2, "input": RANK3}, shape=_scatter_shape)
def scatter(values_in: Array, indices: Array, input: Array) -> Any:
    require_range(indices, 0, values_in.shape[1] - 1, "each index")
    if (repeated := repeated_index(indices)) is not None:
        raise RunError(f"each index may appear once; found {repeated} twice")
    values_out = values_in.copy()
    values_out[np.arange(len(values_in))[:, None], indices] = input
    return values_out
