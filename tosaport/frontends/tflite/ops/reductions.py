"""Reductions and scans."""

from __future__ import annotations

import math

from tosaport.errors import Refusal
from tosaport.frontends.tflite.ops.common import (
    MICRO_SUM_NOTE,
    is_quantized,
    kernel_scale,
    micro_sum,
    requantized,
)
from tosaport.frontends.tflite.ops.infinities import LARGEST
from tosaport.frontends.tflite.registry import (
    FLOAT,
    INTEGER,
    NUMERIC,
    Ints,
    Node,
    checked_axis,
    quantization_of,
    tflite_op,
)
from tosaport.frontends.tflite.tensors import held_offset
from tosaport.ir import F32, I16, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import quantized, reductions
from tosaport.tosa_builder.recipes.rescale import MAX_SHIFT, UNIT_SCALE, FixedScale, centered
from tosaport.tosa_builder.recipes.scans import cumulative

MAX_QUANTIZED_FACTORS = 256


def _axes(x: Value, axes: Ints) -> list[int]:
    return sorted({checked_axis(axis, x.rank) for axis in axes}) if x.rank else []


@tflite_op("MEAN", "SUM", types=NUMERIC)
def mean_or_sum(b: Builder, op: Node, x: Value, axes: Ints, *, keep_dims: bool = False) -> Value:
    reduced, is_mean = _axes(x, axes), op.operator.type == "MEAN"
    if not is_quantized(x) and is_mean:
        return reductions.reduce_mean(b, x, reduced, keep_dims, exact=op.feeds_rounding)
    if not is_quantized(x):
        return reductions.reduce_sum(b, x, reduced, keep_dims)
    if x.size == 0:  # the kernel then leaves zero bytes
        return b.full(reductions.reduced_shape(x, reduced, keep_dims), -held_offset(op.input(0)), x.dtype)
    source, target = quantization_of(x), op.quantization
    scale = kernel_scale(source.scale / target.scale)
    if is_mean:
        count = math.prod(x.shape[axis] for axis in reduced)
        bits = min(count.bit_length() - 1, MAX_SHIFT - int(scale.shift[0]))
        scale = FixedScale((scale.multiplier << bits) // count, scale.shift + bits)
    total = quantized.total(b, x, source.zero_point, reduced)
    return b.reshape(requantized(b, op, total, scale), reductions.reduced_shape(x, reduced, keep_dims))


@tflite_op("REDUCE_MAX", "REDUCE_MIN", types=(*NUMERIC, "bool"))
@tflite_op("REDUCE_ANY", "REDUCE_ALL", types=("bool",))
def reduce_extreme(b: Builder, op: Node, x: Value, axes: Ints, *, keep_dims: bool = False) -> Value:
    is_max = op.operator.type in ("REDUCE_MAX", "REDUCE_ANY")
    reduced = _axes(x, axes)
    if x.dtype is F32 and x.size:
        return b.reshape(
            _float_extreme(b, x, reduced, is_max), reductions.reduced_shape(x, reduced, keep_dims)
        )
    return (reductions.reduce_max if is_max else reductions.reduce_min)(b, x, reduced, keep_dims)


def _float_extreme(b: Builder, x: Value, axes: list[int], is_max: bool) -> Value:
    """The kernel keeps its first guess until an element beats it, which no NaN does. That guess is the
    furthest finite float or, for a whole tensor, the first element."""
    result = x
    for axis in reversed(axes):
        result = b.op("reduce_max" if is_max else "reduce_min", result, axis=axis, nan_mode="IGNORE")
    if len(axes) < x.rank:
        name, guess = ("maximum", -LARGEST) if is_max else ("minimum", LARGEST)
        return b.binary(name, result, guess, nan_mode="IGNORE")
    first = b.slice(x, [0] * x.rank, [1] * x.rank)
    return b.select(b.equal(first, first), result, first)


@tflite_op(
    "REDUCE_PROD",
    types=(*FLOAT, "int8", "int16", *INTEGER),
    note=f"quantized over up to {MAX_QUANTIZED_FACTORS} elements",
)
def reduce_product(b: Builder, op: Node, x: Value, axes: Ints, *, keep_dims: bool = False) -> Value:
    reduced = _axes(x, axes)
    if x.quantization is None or not is_quantized(x):
        return reductions.reduce_product(b, x, reduced, keep_dims)
    count = math.prod(x.shape[axis] for axis in reduced)
    if count > MAX_QUANTIZED_FACTORS:
        raise Refusal(f"a quantized product of {count} elements; the limit is {MAX_QUANTIZED_FACTORS}")
    source, target = quantization_of(x), op.quantization
    # Each factor takes an equal share of the output's scale.
    scale = kernel_scale(source.scale / target.scale ** (1 / count)).narrowed()
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    factors = centered(b, b.reshape(b.transpose(x, reduced + kept), (count, -1)), source.zero_point)
    product = b.slice_axis(factors, 0, 0, 1)
    for index in range(1, count):
        scaled = b.mul(b.slice_axis(factors, 0, index, 1), scale.multiplier)
        product = b.mul(product, scaled, shift=int(scale.shift[0]))
    product = b.clamp(b.mul(product, scale.multiplier, shift=int(scale.shift[0])), -(1 << 16), 1 << 16)
    return b.reshape(requantized(b, op, product, UNIT_SCALE), reductions.reduced_shape(x, reduced, keep_dims))


@tflite_op("ARG_MAX", "ARG_MIN", types=(*FLOAT, "int8", "uint8", "int16", "int32", "bool"))
def arg_extreme(b: Builder, op: Node, x: Value, axis: int, *, output_type: int = 0) -> Value:
    axis, largest = checked_axis(axis, x.rank), op.operator.type == "ARG_MAX"
    if x.dtype.is_float and x.size:
        return b.op("argmax", x if largest else b.negate(x), axis=axis, nan_mode="IGNORE")
    return reductions.arg_extreme(b, x, axis, largest=largest)


@tflite_op("CUMSUM", types=(*FLOAT, "int8", *INTEGER), note=MICRO_SUM_NOTE)
def cumsum(
    b: Builder, op: Node, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    source = quantization_of(x) if is_quantized(x) else None
    terms = centered(b, x, source.zero_point) if source else x
    totals = cumulative(b, terms, checked_axis(axis, x.rank), exclusive=exclusive, reverse=reverse)
    return micro_sum(b, op, source, totals) if source else totals


@tflite_op("TOPK_V2", types=NUMERIC, note="a NaN ranks with minus infinity")
def top_k(b: Builder, op: Node, x: Value, k: int) -> list[Value]:
    from tosaport.tosa_builder.recipes import indexing, sorting

    keys = b.binary("maximum", x, -math.inf, nan_mode="IGNORE") if x.dtype.is_float else x
    _, indices = sorting.top_k(b, keys, k)
    values = indexing.gather_elements(b, x, indices, -1, wrap=False)
    return [values, b.cast(indices, I16) if op.outputs[-1].type == "int16" else indices]
