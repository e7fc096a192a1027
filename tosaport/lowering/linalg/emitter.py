"""Appends tensor ops of the linalg stage to a graph. Moving a constant's elements gives a constant."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tosaport.ir import INDEX, DType, Graph, Op, Shape, SourceNode, TensorType, Value, constant
from tosaport.lowering.linalg.body import Body, Term
from tosaport.lowering.linalg.scalars import scalar, scalar_type
from tosaport.lowering.linalg.structured import cast_name
from tosaport.tosa.movement import padded

_MAX_GROWTH = 4
"""How many times larger padding may make a constant."""


class LinalgEmitter:
    """New ops take `origin`."""

    def __init__(self, graph: Graph, origin: SourceNode | None = None) -> None:
        self.graph = graph
        self.origin = origin

    def append(self, op: Op) -> list[Value]:
        op.origin = self.origin
        self.graph.ops.append(op)
        return op.outputs

    def op(self, name: str, result: TensorType, *inputs: Value, **attrs: Any) -> Value:
        return self.append(Op(name, list(inputs), [Value(result)], attrs))[0]

    def empty(self, shape: Sequence[int], dtype: DType) -> Value:
        return self.op("tensor.empty", TensorType(tuple(shape), dtype))

    def fill(self, shape: Sequence[int], number: float, dtype: DType) -> Value:
        return self.structured("linalg.fill", scalar(number, dtype), self.empty(shape, dtype))

    def structured(self, name: str, *operands: Value, **attrs: Any) -> Value:
        """A named op, whose last operand is its init."""
        return self.op(name, operands[-1].type, *operands, **attrs)

    def generic(self, result: Term) -> Value:
        """The tensor with one element for each iteration of the term's body."""
        return self.append(result.body.finish(result, self.empty(result.body.shape, result.dtype)))[0]

    def map(self, compute: Callable[..., Term], first: Value, *others: Value) -> Value:
        """`compute` on each element of `first`, with `others` broadcast against it."""
        body = Body(first.shape)
        return self.generic(compute(*map(body.read, (first, *others))))

    def cast(self, tensor: Value, dtype: DType) -> Value:
        return tensor if tensor.dtype is dtype else self.map(lambda element: element.to(dtype), tensor)

    def only_element(self, tensor: Value, dtype: DType | None = None) -> Value:
        """A tensor of one element as a scalar, sign-extended to `dtype`."""
        dtype = dtype or tensor.dtype
        if tensor.data is not None:
            return scalar(tensor.data, dtype)
        first = [scalar(0, INDEX)] * tensor.rank
        element = self.op("tensor.extract", scalar_type(tensor.dtype), tensor, *first)
        if dtype is tensor.dtype:
            return element
        return self.op(cast_name(tensor.dtype, dtype), scalar_type(dtype), element)

    def bitcast(self, tensor: Value, dtype: DType) -> Value:
        if tensor.dtype is dtype:
            return tensor
        if tensor.data is not None and dtype.kind != "uint":  # arith.constant must be signless
            return constant(tensor.data.view(dtype.numpy), dtype)
        return self.op("tensor.bitcast", tensor.type.with_dtype(dtype), tensor)

    def reshape(self, tensor: Value, shape: Sequence[int]) -> Value:
        result = tensor.type.with_shape(shape)
        if result.shape == tensor.shape:
            return tensor
        if tensor.data is not None:
            return constant(tensor.data.reshape(shape), tensor.dtype)
        if (groups := _reassociation(tensor.shape, result.shape)) is not None:
            return self.op("tensor.collapse_shape", result, tensor, reassociation=groups)
        if (groups := _reassociation(result.shape, tensor.shape)) is not None:
            return self.op("tensor.expand_shape", result, tensor, reassociation=groups)
        return self.reshape(self.reshape(tensor, [tensor.size]), shape)

    def transpose(self, tensor: Value, perms: Shape) -> Value:
        if perms == tuple(range(tensor.rank)):
            return tensor
        if tensor.data is not None:
            return constant(tensor.data.transpose(perms), tensor.dtype)
        init = self.empty([tensor.shape[axis] for axis in perms], tensor.dtype)
        return self.structured("linalg.transpose", tensor, init, permutation=perms)

    def pad(self, tensor: Value, padding: Shape, fill: Value) -> Value:
        """`padding` holds the amounts before and after each axis in turn, and `fill` is a scalar."""
        if not any(padding):
            return tensor
        low, high = padding[::2], padding[1::2]
        result = tensor.type.with_shape(map(sum, zip(tensor.shape, low, high, strict=True)))
        if tensor.data is not None and fill.data is not None and result.size <= _MAX_GROWTH * tensor.size:
            return constant(padded(tensor.data, padding, fill.data), tensor.dtype)
        region = Graph([Value(scalar_type(INDEX)) for _ in low], [], [fill])
        attrs = {"static_low": low, "static_high": high}
        return self.append(Op("tensor.pad", [tensor], [Value(result)], attrs, (region,)))[0]

    def slice(self, tensor: Value, start: Shape, size: Shape) -> Value:
        if size == tensor.shape:
            return tensor
        if tensor.data is not None:
            spans = (slice(first, first + count) for first, count in zip(start, size, strict=True))
            return constant(tensor.data[tuple(spans)], tensor.dtype)
        attrs = {"static_offsets": start, "static_sizes": size, "static_strides": (1,) * tensor.rank}
        return self.op("tensor.extract_slice", tensor.type.with_shape(size), tensor, **attrs)

    def concat(self, tensors: Sequence[Value], axis: int) -> Value:
        if len(tensors) == 1:
            return tensors[0]
        shape = list(tensors[0].shape)
        shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
        return self.op("tensor.concat", tensors[0].type.with_shape(shape), *tensors, dim=axis)

    def reverse(self, tensor: Value, axes: Shape) -> Value:
        if tensor.data is not None:
            flips = (slice(None, None, -1 if axis in axes else 1) for axis in range(tensor.rank))
            return constant(tensor.data[tuple(flips)], tensor.dtype)
        body = Body(tensor.shape)
        indices = [
            size - 1 - body.index(axis) if axis in axes else body.index(axis)
            for axis, size in enumerate(tensor.shape)
        ]
        return self.generic(body.extract(tensor, *indices))


def _reassociation(fine: Shape, coarse: Shape) -> tuple[Shape, ...] | None:
    """For each axis of `coarse`, the run of axes of `fine` that it merges. None if there is no such split."""
    groups, start = [], 0
    for position, size in enumerate(coarse, start=1):
        end = len(fine) if position == len(coarse) else start + 1
        while end < len(fine) and math.prod(fine[start:end]) < size:
            end += 1
        if not start < end <= len(fine) or math.prod(fine[start:end]) != size:
            return None
        groups.append(tuple(range(start, end)))
        start = end
    return tuple(groups)
