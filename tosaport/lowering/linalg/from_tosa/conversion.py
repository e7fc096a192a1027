"""CAST and RESCALE."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tosaport.ir import BOOL, F32, I32, I64, DType, Value
from tosaport.lowering.linalg.body import Term
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers, signless
from tosaport.lowering.linalg.from_tosa.fixed_point import apply_scale
from tosaport.lowering.linalg.from_tosa.magnitudes import largest_scale


def wide_type(dtype: DType) -> DType:
    """Narrow floats are computed in f32 and rounded once."""
    return F32 if dtype.is_float and dtype.bits < 32 else dtype


def widened(x: Term) -> Term:
    return x.to(wide_type(x.dtype))


def _rounded(x: Term, target: DType, saturates: bool) -> Term:
    """A float as the nearest integer of `target`, ties to even. An infinity always saturates."""
    limit = x.dtype.numpy.type(target.max)
    is_exact = int(limit) == target.max
    rounded = x.op("math.roundeven")
    clamped = rounded.op("arith.maximumf", target.min)
    clamped = clamped.op("arith.minimumf", float(limit if is_exact else np.nextafter(limit, 0)))
    if not saturates:
        clamped = x.op("math.absf").compare("oeq", math.inf).select(clamped, rounded)
    if target.bits < 32:
        return clamped.to(I32).to(signless(target))
    result = clamped.to(signless(target), target.kind == "uint")
    if is_exact:
        return result
    greatest = result.like(target.max if target.kind == "int" else -1)
    return rounded.compare("oge", float(limit) if saturates else math.inf).select(greatest, result)


def _converted(x: Term, source: DType, target: DType, saturates: bool) -> Term:
    if target is BOOL:
        return widened(x).compare("une" if source.is_float else "ne", 0)
    if source.is_float:
        return widened(x).to(target) if target.is_float else _rounded(widened(x), target, saturates)
    if target.is_float and target.bits < 32:
        return x.to(F32, source.kind != "int").to(target)
    return x.to(signless(target), source.kind != "int")


@lowers("cast", unsigned=True)
def cast(b: Lowering, input: Value) -> Value:
    source, target = b.source.inputs[0].dtype, b.source.output.dtype
    if source is target:
        return input
    return b.map(lambda x: _converted(x, source, target, saturates=not b.stands_for_int64), input)


def _scales_within_i32(input: DType, multiplier: Term, shift: Term) -> bool:
    """Whatever the input and the zero points. Where that is in doubt, the result is clamped in i64."""
    magnitude = -input.min if input.bits >= 32 else 1 << input.bits
    return magnitude * largest_scale(multiplier.known, shift.known) + (1 << 17) <= I32.max


@lowers("rescale", unsigned=True)
def rescale(
    b: Lowering,
    *inputs: Value,
    rounding_mode: str,
    input_unsigned: bool,
    output_unsigned: bool,
    **_: Any,
) -> Value:
    input_unsigned |= b.source.inputs[0].dtype.kind == "uint"
    output_unsigned |= b.source.output.dtype.kind == "uint"
    dtype = b.result.dtype
    low, high = (0, dtype.max - dtype.min) if output_unsigned else (dtype.min, dtype.max)

    def compute(x: Term, multiplier: Term, shift: Term, input_zp: Term, output_zp: Term) -> Term:
        wide = I32 if x.dtype.bits <= 32 else I64
        value = x.to(wide, input_unsigned) - input_zp.to(wide, input_unsigned)
        offset = output_zp.to(I32, output_unsigned)
        scaled = apply_scale(value, multiplier, shift, rounding_mode == "DOUBLE_ROUND", offset.is_always(low))
        if _scales_within_i32(x.dtype, multiplier, shift):
            scaled = scaled.to(I32)
        return (scaled + offset.to(scaled.dtype)).clamp(low, high).to(dtype)

    return b.map(compute, *inputs)
