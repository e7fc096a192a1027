"""Operators that make a constant, and those whose output shape depends on values and so need one."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.binding import not_constant
from tosaport.frontends.onnx.cancelling import known_difference
from tosaport.frontends.onnx.elements import FLOAT, Tensor, element_coded
from tosaport.frontends.onnx.limits import check_constant, check_shape
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import MICROSOFT, Ints, Stored, onnx_op
from tosaport.frontends.onnx.unsupported import shape_depends_on
from tosaport.ir import Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.slicing import expand, take

_ONE = np.array(1)


@onnx_op("ConstantOfShape", since=9)
def constant_of_shape(b: Builder, shape: Ints, *, value: Tensor | None = None) -> Tensor:
    fill = value or Tensor(b.const(0, FLOAT.held), FLOAT)
    return fill.holding(expand(b, b.reshape(fill.value, ()), check_shape(shape)))


@onnx_op("Range", since=11, limits="a run-time start needs its limit a constant distance away")
def number_range(
    b: Builder, start: Value, limit: Value, delta: Array, *, stash_type: int = 1, node: Node
) -> Value:
    step = delta.item()
    if start.data is not None and limit.data is not None:
        first, last = start.data.item(), limit.data.item()
        return b.const(first + _multiples(step, last - first), start.dtype)
    distance = known_difference(b, limit, start)
    if distance is None:
        raise not_constant(node.inputs, start=start, limit=limit)
    return b.add(b.reshape(start, ()), _multiples(step, distance))


@onnx_op("Range", domain=MICROSOFT, limits="as Range")
def range_with_optional_delta(
    b: Builder, start: Value, limit: Value, delta: Array = _ONE, *, node: Node
) -> Value:
    return number_range(b, start, limit, delta, node=node)


def _multiples(step: float, distance: float) -> Array:
    """Those of `step` from 0 up to, but without, `distance`."""
    if step == 0 or not math.isfinite(distance / step):
        raise ModelError(f"no number of steps of {step} covers a distance of {distance}")
    count = -(-distance // step) if isinstance(step, int) else math.ceil(distance / step)
    return step * np.arange(*check_constant([max(int(count), 0)]))


@onnx_op("EyeLike", since=9)
def eye_like(b: Builder, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = check_constant(x.shape)
    return Tensor.from_array(
        np.eye(rows, columns, k, (x.element if dtype is None else element_coded(dtype)).numpy)
    )


def _known(tensor: Tensor, name: str) -> Array:
    if tensor.array is None:
        raise shape_depends_on(name)
    return tensor.array


@onnx_op("NonZero", since=9, limits="only of a constant")
def non_zero(b: Builder, x: Tensor, *, node: Node) -> Tensor:
    return Tensor.from_array(np.array(np.nonzero(np.atleast_1d(_known(x, node.inputs[0]))), np.int64))


@onnx_op("Compress", since=9, limits="the condition must be constant")
def compress(b: Builder, x: Stored, condition: Tensor, *, axis: int | None = None, node: Node) -> Value:
    x, axis = (b.reshape(x, (x.size,)), 0) if axis is None else (x, axis_index(axis, x.rank))
    return take(b, x, axis, np.flatnonzero(_known(condition, node.inputs[1]).ravel()[: x.shape[axis]]))


@onnx_op("Unique", since=11, limits="only of a constant")
def unique(b: Builder, x: Tensor, *, axis: int | None = None, sorted: int = 1, node: Node) -> list[Tensor]:
    array = _known(x, node.inputs[0])
    array, axis = (array.ravel(), 0) if axis is None else (array, axis_index(axis, array.ndim))
    _, first, inverse, counts = np.unique(array, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    results = array.take(first[order], axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]
    return [Tensor.from_array(result) for result in results]
