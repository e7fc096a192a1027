"""Operators that repeat, pad, mask or shuffle elements."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_indices
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.limits import check_constant, check_shape
from tosaport.frontends.onnx.registry import Ints, Stored, onnx_op
from tosaport.ir import I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import slicing

_PadMode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]
_BlockOrder: TypeAlias = Literal["DCR", "CRD"]


@onnx_op("Expand", since=8)
def expand(b: Builder, x: Stored, shape: Ints) -> Value:
    return slicing.expand(b, x, check_shape(np.broadcast_shapes(x.shape, check_shape(shape))))


@onnx_op("Tile", since=6)
def tile(b: Builder, x: Stored, repeats: Ints) -> Value:
    check_shape(size * count for size, count in zip(x.shape, repeats, strict=True))
    return b.tile(x, repeats)


def _zero(b: Builder, like: Tensor) -> Value:
    return b.const(-like.element.offset, like.element.held)


@onnx_op("Pad", since=11)
def pad(
    b: Builder,
    data: Tensor,
    pads: Ints,
    constant_value: Stored | None = None,
    axes: Ints | None = None,
    *,
    mode: _PadMode = "constant",
) -> Tensor:
    x = data.value
    padded = range(x.rank) if axes is None else axis_indices(axes, x.rank)
    if len(pads) != 2 * len(padded):
        raise ModelError(f"{len(padded)} axes take {2 * len(padded)} pads; found {pads}")
    by_axis = {axis: (pads[index], pads[index + len(padded)]) for index, axis in enumerate(padded)}
    sides = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    check_shape(size + sum(side) for size, side in zip(x.shape, sides, strict=True))
    if mode == "constant":
        fill = constant_value if constant_value is not None and constant_value.size else _zero(b, data)
        return data.holding(slicing.pad_with(b, x, sides, fill))
    check_constant([max([0, *pads])])  # each padded position has an index
    return data.holding(slicing.pad_from_edges(b, x, sides, mode))


@onnx_op("Pad", since=2)
def pad_2(b: Builder, data: Tensor, *, pads: Ints, mode: _PadMode = "constant", value: float = 0.0) -> Tensor:
    return pad(b, data, pads, b.const(value - data.element.offset, data.element.held), mode=mode)


@onnx_op("Trilu", since=14)
def trilu(b: Builder, x: Tensor, k: Value | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    offset = b.const(0, I32) if k is None else b.cast(b.clamp(b.reshape(k, ()), -rows, columns), I32)
    diagonal = b.add(slicing.positions(b, (rows, columns), 0), offset)
    column = slicing.positions(b, (rows, columns), 1)
    kept = b.greater_equal(column, diagonal) if upper else b.greater_equal(diagonal, column)
    return x.holding(b.select(kept, x.value, _zero(b, x)))


@onnx_op("DepthToSpace")
def depth_to_space(b: Builder, x: Stored, *, blocksize: int, mode: _BlockOrder = "DCR") -> Value:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks, order = (blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)
    else:
        blocks, order = (depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    moved = b.transpose(b.reshape(x, (batch, *blocks, height, width)), order)
    return b.reshape(moved, (batch, depth, height * blocksize, width * blocksize))


@onnx_op("SpaceToDepth")
def space_to_depth(b: Builder, x: Stored, *, blocksize: int, mode: _BlockOrder = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = b.transpose(b.reshape(x, (batch, channels, rows, blocksize, columns, blocksize)), order)
    return b.reshape(moved, (batch, channels * blocksize**2, rows, columns))
