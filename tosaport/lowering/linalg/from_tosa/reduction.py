"""Reductions, ARGMAX and pools."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tosaport.ir import F8E4M3, F32, I32, I64, Array, DType, Op, Shape, Value
from tosaport.lowering.linalg.body import Body, Term
from tosaport.lowering.linalg.from_tosa.conversion import wide_type, widened
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers
from tosaport.lowering.linalg.from_tosa.elementwise import extremum
from tosaport.lowering.linalg.from_tosa.fixed_point import apply_scale
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.linalg.scalars import scalar
from tosaport.tosa.numerics import reciprocal_scale


def _neutral(which: str, dtype: DType, nan_mode: str) -> float:
    """The value that never wins a "max" or a "min"."""
    if not dtype.is_float:
        return dtype.min if which == "max" else dtype.max
    greatest = 448 if dtype is F8E4M3 else math.inf  # E4M3 has no infinity
    return math.nan if nan_mode == "IGNORE" else -greatest if which == "max" else greatest


def _reduce(
    b: Lowering, input: Value, axis: int, dtype: DType, start: float, combine: Callable[..., Term]
) -> Value:
    """The result has `dtype`, and lacks `axis`."""
    init = b.fill(input.shape[:axis] + input.shape[axis + 1 :], start, dtype)
    body = Body(input.shape)
    so_far = body.accumulator(dtype)
    generic = body.finish(combine(so_far, body.read_at(input, body.loops).to(dtype)), init, so_far, (axis,))
    op = Op("linalg.reduce", generic.inputs, generic.outputs, {"dimensions": (axis,)}, generic.regions)
    return b.append(op)[0]


def _extreme(b: Lowering, which: str, input: Value, axis: int, nan_mode: str) -> Value:
    dtype = wide_type(input.dtype)
    start = _neutral(which, dtype, nan_mode)
    return _reduce(b, input, axis, dtype, start, lambda so_far, x: extremum(which, so_far, x, nan_mode))


_REDUCTIONS = {
    "reduce_all": (1, Term.__and__),
    "reduce_any": (0, Term.__or__),
    "reduce_sum": (0, Term.__add__),
    "reduce_product": (1, Term.__mul__),
}


@lowers(*_REDUCTIONS, "reduce_max", "reduce_min")
def reduce(b: Lowering, input: Value, *, axis: int, nan_mode: str = "") -> Value:
    if b.source.name == "reduce_sum" and b.may_overflow:
        total = _reduce(b, input, axis, I64, *_REDUCTIONS["reduce_sum"])
        return b.map(lambda x: x.narrowed(I32, wraps=False), b.reshape(total, b.result.shape))
    if b.source.name in _REDUCTIONS:
        total = _reduce(b, input, axis, wide_type(input.dtype), *_REDUCTIONS[b.source.name])
    else:
        total = _extreme(b, b.source.name.removeprefix("reduce_"), input, axis, nan_mode)
    return b.cast(b.reshape(total, b.result.shape), b.result.dtype)


@lowers("argmax")
def argmax(b: Lowering, input: Value, *, axis: int, nan_mode: str) -> Value:
    """The maximum, then the least index that holds it: unlike one pass, both reduce in any order."""
    body, dtype = Body(input.shape), b.result.dtype
    x = widened(body.read_at(input, body.loops))
    best = body.read_at(_extreme(b, "max", input, axis, nan_mode), body.loops[:axis] + body.loops[axis + 1 :])
    is_best = x.compare("oeq" if input.dtype.is_float else "eq", best)
    if input.dtype.is_float:
        # A NaN wins, or, where NaNs are ignored and there is nothing else, the first element does.
        decisive = best if nan_mode == "IGNORE" else x
        is_best |= decisive.compare("uno", decisive)
    last = input.shape[axis] - 1
    so_far = body.accumulator(dtype)
    first = so_far.op("arith.minsi", is_best.select(body.index(axis).to(dtype), last))
    return b.append(body.finish(first, b.fill(b.result.shape, last, dtype), so_far, (axis,)))[0]


def _pool(b: Lowering, combiner: str, padded: Value, init: Value, kernel: Shape, stride: Shape) -> Value:
    window = b.empty(kernel, init.dtype)
    name = f"linalg.pooling_nhwc_{combiner}"
    return b.structured(name, padded, window, init, strides=stride, dilations=(1, 1))


@lowers("max_pool2d")
def max_pool(b: Lowering, input: Value, *, kernel: Shape, stride: Shape, pad: Shape, nan_mode: str) -> Value:
    padded = b.pad(input, (0, 0, *pad, 0, 0), scalar(_neutral("max", input.dtype, nan_mode), input.dtype))
    dtype = wide_type(input.dtype)
    init = b.fill(b.result.shape, _neutral("max", dtype, nan_mode), dtype)
    if not (dtype.is_float and nan_mode == "IGNORE"):
        return b.cast(_pool(b, "max", padded, init, kernel, stride), input.dtype)
    # The named pool propagates NaN.
    input_map, window_map, _ = NAMED_OPS["linalg.pooling_nhwc_max"].maps(stride)
    body = Body((*b.result.shape, *kernel))
    x, so_far = widened(body.read_at(padded, input_map.results)), body.accumulator(dtype)
    body.read_at(b.empty(kernel, dtype), window_map.results)
    (result,) = b.append(body.finish(extremum("max", so_far, x, nan_mode), init, so_far, reduced=(4, 5)))
    return b.cast(result, input.dtype)


def _taps_inside(size: int, count: int, taps: int, stride: int, before: int) -> Array:
    """For each of `count` windows along an axis, how many of its taps miss the padding."""
    starts = np.arange(count) * stride - before
    return np.asarray(np.minimum(starts + taps, size) - np.maximum(starts, 0))


@lowers("avg_pool2d")
def avg_pool(
    b: Lowering,
    input: Value,
    input_zp: Value,
    output_zp: Value,
    *,
    kernel: Shape,
    stride: Shape,
    pad: Shape,
    acc_type: DType,
    **_: Any,
) -> Value:
    padded = b.pad(input, (0, 0, *pad, 0, 0), b.only_element(input_zp))
    body, dtype = Body(b.result.shape), b.result.dtype
    may_overflow = dtype.is_integer and math.prod(kernel) << dtype.bits > I32.max
    init = b.fill(b.result.shape, 0, I64 if may_overflow else acc_type)
    total = body.read(_pool(b, "sum", padded, init, kernel, stride))
    rows, columns = map(_taps_inside, input.shape[1:3], b.result.shape[1:3], kernel, stride, pad[::2])
    if dtype.is_float:
        counts = body.constant(rows[:, None, None], F32) * body.constant(columns[:, None], F32)
        return b.generic((widened(total) / counts).to(dtype))
    scale = reciprocal_scale(np.outer(rows, columns)[..., None])
    multiplier, shift = (body.constant(part, I32) for part in scale)
    total -= body.read(input_zp).to(total.dtype) * math.prod(kernel)
    mean = apply_scale(total.narrowed(I32, wraps=not may_overflow), multiplier, shift).to(I32)
    return b.generic((mean + body.read(output_zp).to(I32)).clamp(dtype.min, dtype.max).to(dtype))
