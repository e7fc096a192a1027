"""Functions of one 8- or 16-bit integer, as lookup tables."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tosaport.ir import I8, I16, I32, Array, DType, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, centered, rescale

FRACTION_BITS = 7
"""TABLE interpolates an i16 between 513 entries, and gives a result with this many fractional bits."""


def every_value(dtype: DType) -> Array:
    return np.arange(dtype.min, dtype.max + 1, dtype=np.int64)


def tabulate(b: Builder, x: Value, function: Callable[[Array], Array], dtype: DType | None = None) -> Value:
    """`function` maps stored integers, as int64, to stored results, which are saturated here.

    From i8 to i8 this is one TABLE. Any other pair of types gathers from a table of every value.
    """
    dtype = dtype or x.dtype
    entries = np.clip(function(every_value(x.dtype)), dtype.min, dtype.max).astype(dtype.numpy)
    if x.dtype is I8 and dtype is I8:
        return b.op("table", x, b.const(entries))
    return gather_entries(b, x, b.const(entries.reshape(1, -1, 1)))


def gather_entries(b: Builder, x: Value, entries: Value) -> Value:
    """`entries` is (1, K, 1), with one for every value of the type of `x`, from the least up."""
    return b.reshape(b.op("gather", entries, b.reshape(centered(b, x, x.dtype.min), (1, -1))), x.shape)


def interpolate(b: Builder, x: Value, entries: Array) -> Value:
    """An i16 through 513 evenly spaced `entries`, joined by straight lines. Halves round up.

    A step between entries that is too large for i16 wraps, as it does in TFLite.
    """
    steps = np.diff(entries.astype(np.int64))
    if np.array_equal(steps, steps.astype(np.int16)):
        scaled = b.op("table", x, b.const(entries, I16))
        return rescale(b, scaled, UNIT_SCALE.doubled(-FRACTION_BITS), I16)

    def wrapping(stored: Array) -> Array:
        index, fraction = np.divmod(stored - I16.min, 1 << FRACTION_BITS)
        rise = (steps.astype(np.int16)[index] * fraction + (1 << FRACTION_BITS - 1)) >> FRACTION_BITS
        return np.asarray(entries[index] + rise).astype(np.int16)

    return tabulate(b, x, wrapping)


def look_up_words(b: Builder, x: Value, words: Array) -> Value:
    """For each i8, one of 256 i32 `words`, which are not negative.

    Each byte has its own TABLE: an NPU may lack GATHER, and loads these four in half the time of one for i16.
    """

    def byte(place: int) -> Value:
        entries = b.const((words >> 8 * place & 0xFF) + I8.min, I8)
        return rescale(b, b.op("table", x, entries), UNIT_SCALE.doubled(place % 2 * 8), I32, input_zp=I8.min)

    low, high = b.add(byte(0), byte(1)), b.add(byte(2), byte(3))
    return b.add(b.binary("logical_left_shift", high, 16), low)
