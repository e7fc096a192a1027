"""Builds TOSA with numpy's conveniences: scalars, broadcasting, negative axes and no-op elision.

A method may return its input itself, so a caller must not assume that a result is a new value.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from tosaport.errors import Refusal, VerifyError
from tosaport.ir import BF16, BOOL, F16, F32, F64, I4, I8, I16, I32, I64, Array, DType, Value, constant
from tosaport.tosa_builder.emitter import Emitter, narrowed, run_time_dtype

Operand: TypeAlias = Value | float | Array
"""Numbers and arrays take the element type of the value that they meet."""

_NEEDS_I32 = {"add", "sub", "intdiv", "maximum", "minimum", "equal", "greater", "greater_equal"}


def _casts_directly(source: DType, target: DType) -> bool:
    pair = {source, target}
    if BOOL in pair:
        return pair <= {BOOL, I8, I16, I32}
    if any(dtype.is_float and dtype.bits == 8 for dtype in pair):
        return not pair.isdisjoint({F16, BF16, F32})
    return pair != {F16, BF16}


class Builder(Emitter):
    def zero_point(self, value: int, dtype: DType) -> Value:
        return self.parameter(value, dtype)

    def aligned(self, *operands: Operand) -> list[Value]:
        """The operands with one element type and one rank, as elementwise ops need them."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        if any(value.data is None for value in values):
            operands = tuple(narrowed(v) if isinstance(v, Value) else v for v in operands)
            dtype = run_time_dtype(values[0].dtype)
        else:
            dtype = next((value.dtype for value in values if value.dtype in (I64, F64)), values[0].dtype)
            operands = tuple(
                self.cast(v, dtype) if isinstance(v, Value) and v.dtype is run_time_dtype(dtype) else v
                for v in operands
            )
        if not dtype.is_float and (fractions := [v for v in operands if isinstance(v, float) and v % 1]):
            raise Refusal(f"the number {fractions[0]} meets an {dtype} tensor, which cannot hold it")
        with np.errstate(over="ignore"):
            values = [v if isinstance(v, Value) else constant(v, dtype) for v in operands]
        if any(value.dtype is not dtype for value in values):
            raise VerifyError("operands must have one element type", str([value.type for value in values]))
        rank = max(value.rank for value in values)
        return [self.with_rank(value, rank) for value in values]

    def binary(self, name: str, x: Operand, y: Operand, **attrs: object) -> Value:
        """A broadcasting op. Where TOSA has it only for i32, narrower integers go through that and wrap."""
        x, y = self.aligned(x, y)
        if name in _NEEDS_I32 and x.dtype in (BOOL, I8, I16):
            wide = self.op(name, self.cast(x, I32), self.cast(y, I32), dtype=None, **attrs)
            return wide if wide.dtype is BOOL else self.cast(wide, x.dtype)
        return self.op(name, x, y, dtype=None, **attrs)

    def add(self, x: Operand, y: Operand) -> Value:
        return self.binary("add", x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self.binary("sub", x, y)

    def mul(self, x: Operand, y: Operand, shift: int = 0) -> Value:
        """As in TOSA, i8 and i16 give i32."""
        return self.op("mul", *self.aligned(x, y), self.parameter(shift, I8))

    def maximum(self, x: Operand, y: Operand) -> Value:
        return self.binary("maximum", x, y)

    def minimum(self, x: Operand, y: Operand) -> Value:
        return self.binary("minimum", x, y)

    def equal(self, x: Operand, y: Operand) -> Value:
        return self.binary("equal", x, y)

    def greater(self, x: Operand, y: Operand) -> Value:
        return self.binary("greater", x, y)

    def greater_equal(self, x: Operand, y: Operand) -> Value:
        return self.binary("greater_equal", x, y)

    def select(self, condition: Value, on_true: Operand, on_false: Operand) -> Value:
        values = [condition, *self.aligned(on_true, on_false)]
        rank = max(value.rank for value in values)
        return self.op("select", *(self.with_rank(value, rank) for value in values))

    def negate(self, x: Value) -> Value:
        return self.op("negate", x, self.zero_point(0, x.dtype), self.zero_point(0, x.dtype))

    def clamp(self, x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
        """Keeps NaNs. Bounds beyond the element type's range are brought into it."""
        if x.dtype.is_float:
            with np.errstate(over="ignore"):
                low, high = (float(np.asarray(bound, x.dtype.numpy)) for bound in (low, high))
            least, most = -math.inf, math.inf
        else:
            least, most = x.dtype.min, x.dtype.max
            low, high = (int(min(max(bound, least), most)) for bound in (low, high))
        if (low, high) == (least, most):
            return x
        if x.dtype is I32:
            x = self.maximum(x, low) if low > least else x
            return self.minimum(x, high) if high < most else x
        return self.op("clamp", x, min_val=low, max_val=high)

    def cast(self, x: Value, dtype: DType) -> Value:
        """TOSA's CAST between any two types: floats round to nearest even and saturate, integers wrap."""
        if x.data is None:
            dtype = run_time_dtype(dtype)
        if x.dtype is dtype:
            return x
        if x.data is not None or I4 in (x.dtype, dtype) or _casts_directly(x.dtype, dtype):
            return self.op("cast", x, dtype=dtype)
        if dtype is BOOL:
            return self.op("logical_not", self.equal(self.cast(x, F32), 0))
        return self.cast(self.cast(x, I8 if x.dtype is BOOL else F32), dtype)

    def reduce(self, name: str, x: Value, axes: Iterable[int], keepdims: bool = True) -> Value:
        """`name` is a TOSA reduction, such as "reduce_sum", and sees `x` in its own type."""
        reduced = sorted({axis % x.rank for axis in axes})
        result = x
        for axis in reversed(reduced):
            if x.shape[axis] != 1:
                result = self.op(name, result, axis=axis)
        return (
            result
            if keepdims
            else self.reshape(result, [d for i, d in enumerate(x.shape) if i not in reduced])
        )

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        dims = tuple(map(int, shape))
        if -1 in dims and x.type.is_static:
            dims = tuple(x.size // max(-math.prod(dims), 1) if dim == -1 else dim for dim in dims)
        return x if dims == x.shape and x.type.is_static else self.op("reshape", x, shape=dims)

    def with_rank(self, x: Value, rank: int) -> Value:
        """`x` with leading axes of size 1."""
        return x if x.rank >= rank else self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def transpose(self, x: Value, perms: Iterable[int]) -> Value:
        order = tuple(axis % x.rank for axis in perms)
        return x if order == tuple(range(x.rank)) else self.op("transpose", x, perms=order)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != source % x.rank]
        order.insert(destination % x.rank, source % x.rank)
        return self.transpose(x, order)

    def slice(self, x: Value, start: Sequence[int], size: Sequence[int]) -> Value:
        return x if tuple(size) == x.shape and not any(start) else self.op("slice", x, start=start, size=size)

    def slice_axis(self, x: Value, axis: int, start: int, size: int) -> Value:
        starts, sizes = [0] * x.rank, list(x.shape)
        starts[axis], sizes[axis] = start, size
        return self.slice(x, starts, sizes)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """Drops empty parts. Any number may remain: fitting to the target splits long lists."""
        kept = [part for part in parts if part.size] or parts
        if len(kept) == 1:
            return kept[0]
        widest = max((part.dtype for part in kept), key=lambda dtype: dtype.bits)
        return self.op("concat", *kept, axis=axis % kept[0].rank, dtype=widest)

    def pad(self, x: Value, sides: Sequence[tuple[int, int]], fill: Value | float = 0) -> Value:
        """`sides` has (before, after) for each axis. A negative amount crops."""
        starts = [max(-before, 0) for before, _ in sides]
        sizes = [dim + min(b, 0) + min(a, 0) for dim, (b, a) in zip(x.shape, sides, strict=True)]
        x = self.slice(x, starts, sizes)
        padding = [max(amount, 0) for side in sides for amount in side]
        if not any(padding):
            return x
        fill = self.reshape(fill, (1,)) if isinstance(fill, Value) else constant([fill], x.dtype)
        return self.op("pad", x, fill, padding=padding)

    def tile(self, x: Value, multiples: Sequence[int]) -> Value:
        return x if all(count == 1 for count in multiples) else self.op("tile", x, multiples=multiples)

    def broadcast_to(self, x: Value, shape: Sequence[int]) -> Value:
        if x.data is not None:
            return constant(np.broadcast_to(x.data, tuple(shape)), x.dtype)
        x = self.with_rank(x, len(shape))
        return self.tile(x, [want if have == 1 else 1 for have, want in zip(x.shape, shape, strict=True)])
