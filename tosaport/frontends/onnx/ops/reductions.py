"""Reductions, running totals and ranking."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.elements import INT64, Tensor
from tosaport.frontends.onnx.narrowing import of_numbers, without_wrapping
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Ints, Stored, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, F64, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import reductions
from tosaport.tosa_builder.recipes.arithmetic import absolute, square_root
from tosaport.tosa_builder.recipes.elementwise import is_finite, widened
from tosaport.tosa_builder.recipes.reductions import reduce_max, reduce_sum
from tosaport.tosa_builder.recipes.rounding import convert
from tosaport.tosa_builder.recipes.scans import cumulative
from tosaport.tosa_builder.recipes.sorting import top_k

_Reducer: TypeAlias = Callable[[Builder, Value, list[int], bool], Value]
"""Takes the widened numbers, the axes, and whether the result must be correctly rounded. Keeps the axes."""


def _as_floats(b: Builder, x: Value) -> Value:
    return x if x.dtype.is_float else b.cast(x, F32 if x.data is None else F64)


def _l2(b: Builder, x: Value, axes: list[int], exact: bool) -> Value:
    real = _as_floats(b, x)
    squares = reduce_sum(b, b.mul(real, real), axes)
    return convert(b, square_root(b, squares, exact=exact or not x.dtype.is_float), x.dtype)


def _log_sum(b: Builder, x: Value, axes: list[int], _: bool) -> Value:
    return convert(b, b.op("log", reduce_sum(b, _as_floats(b, x), axes)), x.dtype)


def _log_sum_exp(b: Builder, x: Value, axes: list[int], _: bool) -> Value:
    real = _as_floats(b, x)
    peak = reduce_max(b, real, axes)
    shift = b.select(is_finite(b, peak), peak, 0)
    total = reduce_sum(b, b.op("exp", b.sub(real, shift)), axes)
    return convert(b, b.add(b.op("log", total), shift), x.dtype)


_REDUCERS: dict[str, _Reducer] = {
    "ReduceL1": lambda b, x, axes, _: reduce_sum(b, absolute(b, x), axes),
    "ReduceL2": _l2,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMean": lambda b, x, axes, exact: reductions.reduce_mean(b, x, axes, exact=exact),
    "ReduceProd": lambda b, x, axes, _: reductions.reduce_product(b, x, axes),
    "ReduceSum": lambda b, x, axes, _: reduce_sum(b, x, axes),
    "ReduceSumSquare": lambda b, x, axes, _: reduce_sum(b, b.mul(x, x), axes),
}
_EXTREMES = {"ReduceMax": reduce_max, "ReduceMin": reductions.reduce_min}


@onnx_op(*_REDUCERS, *_EXTREMES)
def reduce(
    b: Builder,
    data: Tensor,
    axes_input: Ints = (),
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: Node,
    scope: Scope,
) -> Tensor:
    """The axes are an attribute before opset 18, or 13 for ReduceSum, and an input from then on."""
    rank = data.value.rank
    # onnxruntime lets a scalar have the axis 0, as PyTorch does.
    chosen = sorted({axis_index(axis, max(rank, 1)) for axis in axes_input or axes})[:rank]
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(rank))
    shape = reductions.reduced_shape(data.value, chosen, bool(keepdims))
    if node.op_type in _EXTREMES:
        return data.holding(b.reshape(_EXTREMES[node.op_type](b, data.value, chosen), shape))

    def reduced(x: Value) -> Value:
        return _REDUCERS[node.op_type](b, x, chosen, scope.feeds_rounding(node))

    # Runtimes do not agree on an int32 product that overflows, so that is reported too.
    is_product = node.op_type in ("ReduceProd", "ReduceSumSquare")
    numbers = widened(b, data.numbers(b))
    result = without_wrapping(b, INT64, reduced, numbers) if is_product else reduced(numbers)
    return Tensor.from_numbers(b, b.reshape(result, shape), data.element)


def _as_int64(b: Builder, indices: Value) -> Tensor:
    return Tensor(b.cast(indices, I64), INT64)


@onnx_op("ArgMax", "ArgMin")
def arg_extreme(
    b: Builder, data: Stored, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: Node
) -> Tensor:
    axis = axis_index(axis, data.rank)
    indices = reductions.arg_extreme(
        b, data, axis, largest=node.op_type == "ArgMax", last=bool(select_last_index)
    )
    return _as_int64(b, b.reshape(indices, reductions.reduced_shape(data, [axis], bool(keepdims))))


@onnx_op("CumSum", since=11)
def running_sum(b: Builder, x: Value, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return cumulative(b, x, axis_index(axis, x.rank), exclusive=bool(exclusive), reverse=bool(reverse))


@onnx_op("CumProd", since=26)
def running_product(b: Builder, data: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    def scan(x: Value) -> Value:
        along = axis_index(axis, x.rank)
        return cumulative(b, x, along, product=True, exclusive=bool(exclusive), reverse=bool(reverse))

    return of_numbers(b, scan, data)


@onnx_op("TopK", since=10)
def top(
    b: Builder, x: Stored, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value | Tensor]:
    values, indices = top_k(b, x, k, axis_index(axis, x.rank), largest=bool(largest))
    return [values, _as_int64(b, indices)]


@onnx_op("TopK")
def top_1(b: Builder, x: Stored, *, k: int, axis: int = -1) -> list[Value | Tensor]:
    return top(b, x, k, axis=axis)
