"""Reductions of any type over any axes, or none. Narrow types accumulate in 32 bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tosaport.errors import ModelError
from tosaport.ir import BOOL, I8, I16, I32, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide, highest, lowest
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.slicing import pad_axis, split


def reduced_shape(x: Value, axes: Sequence[int], keepdims: bool) -> list[int]:
    reduced = {axis % x.rank for axis in axes}
    return [1 if i in reduced else size for i, size in enumerate(x.shape) if keepdims or i not in reduced]


def _reduce(b: Builder, name: str, x: Value, axes: Sequence[int], keepdims: bool, identity: float) -> Value:
    if x.size == 0:
        return b.full(reduced_shape(x, axes, keepdims), identity, x.dtype)
    return b.reduce(name, x, axes, keepdims)


def reduce_sum(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
    return b.cast(_reduce(b, "reduce_sum", widened(b, x), axes, keepdims, 0), x.dtype)


def reduce_mean(
    b: Builder, x: Value, axes: Sequence[int], keepdims: bool = True, *, exact: bool = False
) -> Value:
    """Integers round toward zero."""
    count = math.prod(x.shape[axis] for axis in {axis % x.rank for axis in axes})
    return b.cast(divide(b, reduce_sum(b, widened(b, x), axes, keepdims), count, exact=exact), x.dtype)


def reduce_product(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
    wide = widened(b, x)
    if x.dtype.is_float or x.data is not None:
        return b.cast(_reduce(b, "reduce_product", wide, axes, keepdims, 1), x.dtype)
    for axis in axes:
        wide = _by_halves(b, wide, axis, b.mul, 1)
    return b.cast(b.reshape(wide, reduced_shape(x, axes, keepdims)), x.dtype)


def _by_halves(
    b: Builder, x: Value, axis: int, combine: Callable[[Value, Value], Value], identity: int
) -> Value:
    while x.shape[axis] > 1:
        x = pad_axis(b, x, axis, 0, x.shape[axis] % 2, identity)
        x = combine(*split(b, x, axis, [x.shape[axis] // 2] * 2))
    return x


def reduce_max(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
    """For booleans, whether any is true."""
    return _reduce(b, "reduce_any" if x.dtype is BOOL else "reduce_max", x, axes, keepdims, lowest(x))


def reduce_min(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
    """For booleans, whether all are true."""
    return _reduce(b, "reduce_all" if x.dtype is BOOL else "reduce_min", x, axes, keepdims, highest(x))


def in_reverse_order(b: Builder, x: Value) -> Value:
    """Values that compare the other way round. Unlike negation, this cannot overflow."""
    return b.negate(x) if x.dtype.is_float else b.op("bitwise_not", x)


def arg_extreme(b: Builder, x: Value, axis: int, *, largest: bool = True, last: bool = False) -> Value:
    """The i32 index of the first, or `last`, largest or smallest element. `axis` is dropped."""
    axis %= x.rank
    if x.shape[axis] == 0:
        raise ModelError("an empty axis has no largest or smallest element")
    x = b.cast(x, I8) if x.dtype is BOOL else x
    x = x if largest else in_reverse_order(b, x)
    if x.dtype in (I16, I32):  # ARGMAX takes no i32, and i16 only with an extension
        x = b.cast(b.equal(x, reduce_max(b, x, [axis])), I8)
    if not last:
        return b.op("argmax", x, axis=axis)
    return b.sub(x.shape[axis] - 1, b.op("argmax", b.op("reverse", x, axis=axis), axis=axis))
