"""Operators that read or change a tensor's shape, and keep its elements in order."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index, axis_indices
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.registry import Ints, Stored, onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder


@onnx_op("Identity")
def identity(b: Builder, x: Item) -> Item:
    return x


@onnx_op("Shape")
def shape_of(b: Builder, data: Stored, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.from_array(np.array(data.shape[start:end], np.int64))


@onnx_op("Size")
def size_of(b: Builder, data: Stored) -> Tensor:
    return Tensor.from_array(np.array(data.size, np.int64))


@onnx_op("Reshape", since=5)
def reshape(b: Builder, data: Stored, shape: Ints, *, allowzero: int = 0) -> Value:
    sizes = [data.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)]
    if -1 in sizes and 0 in sizes and not allowzero:
        # The copied axes cancel out, which settles the -1 of an empty tensor.
        rest = math.prod(size for axis, size in enumerate(data.shape) if shape[axis : axis + 1] != (0,))
        sizes[sizes.index(-1)] = rest // -math.prod(filter(None, shape))
    return b.reshape(data, sizes)


@onnx_op("Flatten")
def flatten(b: Builder, x: Stored, *, axis: int = 1) -> Value:
    if not -x.rank <= axis <= x.rank:
        raise ModelError(f"axis {axis} is out of range for rank {x.rank}")
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@onnx_op("Squeeze", since=13)
def squeeze(b: Builder, data: Stored, axes: Ints = ()) -> Value:
    dropped = axis_indices(axes, data.rank) or [axis for axis, size in enumerate(data.shape) if size == 1]
    if any(data.shape[axis] != 1 for axis in dropped):
        raise ModelError(f"axes {axes} of the shape {data.shape} must have size 1")
    return b.reshape(data, [size for axis, size in enumerate(data.shape) if axis not in dropped])


@onnx_op("Squeeze")
def squeeze_1(b: Builder, data: Stored, *, axes: Ints = ()) -> Value:
    return squeeze(b, data, axes)


@onnx_op("Unsqueeze", since=13)
def unsqueeze(b: Builder, data: Stored, axes: Ints) -> Value:
    rank = data.rank + len(axes)
    added, sizes = axis_indices(axes, rank), iter(data.shape)
    return b.reshape(data, [1 if axis in added else next(sizes) for axis in range(rank)])


@onnx_op("Unsqueeze")
def unsqueeze_1(b: Builder, data: Stored, *, axes: Ints) -> Value:
    return unsqueeze(b, data, axes)


@onnx_op("Transpose")
def transpose(b: Builder, data: Stored, *, perm: Ints | None = None) -> Value:
    return b.transpose(data, range(data.rank)[::-1] if perm is None else axis_indices(perm, data.rank))


@onnx_op("Concat", since=4)
def concat(b: Builder, *inputs: Stored, axis: int) -> Value:
    """Beside others, an empty part may have any shape, as in PyTorch."""
    filled = [part for part in inputs if part.size]
    if filled:
        return b.concat(filled, axis_index(axis, filled[0].rank))
    return b.const(np.concatenate([np.empty(part.shape) for part in inputs], axis), inputs[0].dtype)
