"""Rounding floats to whole numbers, and the casts of C."""

from __future__ import annotations

import numpy as np

from tosaport.ir import BOOL, I32, I64, DType, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.elementwise import (
    elementwise,
    logical_and,
    logical_or,
    negated_where,
    widened,
)


def is_odd(b: Builder, whole: Value) -> Value:
    half = b.mul(whole, 0.5)
    return b.greater(half, b.op("floor", half))


@elementwise(np.rint)
def round_half_even(b: Builder, x: Value) -> Value:
    below = b.op("floor", x)
    fraction = b.sub(x, below)
    is_tie_to_round_up = logical_and(b, b.equal(fraction, 0.5), is_odd(b, below))
    return b.select(logical_or(b, b.greater(fraction, 0.5), is_tie_to_round_up), b.op("ceil", x), below)


@elementwise()
def round_half_away(b: Builder, x: Value) -> Value:
    size = b.op("abs", x)
    below = b.op("floor", size)
    rounded = b.select(b.greater_equal(b.sub(size, below), 0.5), b.op("ceil", size), below)
    return negated_where(b, b.greater(0, x), rounded)


def truncate(b: Builder, x: Value) -> Value:
    """Toward zero. A NaN gives 0, so that the result is safe to CAST."""
    return b.select(
        b.greater(0, x), b.op("ceil", x), b.op("floor", b.binary("maximum", x, 0, nan_mode="IGNORE"))
    )


def convert(b: Builder, x: Value, dtype: DType) -> Value:
    """A cast as C does it: floats lose their fraction, and integers wrap."""
    if not x.dtype.is_float or dtype.is_float or dtype is BOOL:
        return b.cast(x, dtype)
    whole = truncate(b, widened(b, x))
    return b.cast(b.cast(whole, I64 if dtype.bits > 32 else I32), dtype)


def round_to_bits(b: Builder, x: Value, bits: int) -> Value:
    """An f32 rounded to `bits` significant bits, by Veltkamp's split. `x` * 2^(24 - bits) must be finite."""
    spread = b.mul(x, 2.0 ** (24 - bits) + 1)
    return b.sub(spread, b.sub(spread, x))
