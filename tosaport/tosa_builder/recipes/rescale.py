"""Fixed-point scaling of integers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tosaport.errors import Refusal
from tosaport.ir import I8, I16, I32, I48, Array, DType, Value
from tosaport.tosa_builder.builder import Builder

MIN_SHIFT, MAX_SHIFT = 2, 62
UINT8_OFFSET = 128
"""Inside a graph, a quantized uint8 tensor is i8, less this offset, and so is its zero point."""


class FixedScale(NamedTuple):
    """multiplier / 2^shift, once or for each index of the last axis."""

    multiplier: Array
    shift: Array

    @classmethod
    def nearest(cls, scale: ArrayLike, bits: int = 32) -> FixedScale:
        """The nearest scale with a `bits`-bit signed multiplier. Halves round up."""
        fraction, exponent = np.frexp(np.atleast_1d(np.asarray(scale, np.float64)))
        multiplier = np.floor(fraction * (1 << bits - 1) + 0.5).astype(np.int64)
        carried = multiplier == 1 << bits - 1
        return cls(multiplier >> carried, bits - 1 - exponent.astype(np.int64) - carried)

    def in_range(self) -> FixedScale:
        """With a shift that RESCALE takes. The multiplier gives up the bits that the shift cannot."""
        if self.shift.min() < MIN_SHIFT:
            largest = np.ldexp(self.multiplier, -self.shift).max()
            raise Refusal(f"a requantization by {largest:g}, which is more than RESCALE can scale by")
        excess = np.maximum(self.shift - MAX_SHIFT, 0)
        return FixedScale(self.multiplier >> np.minimum(excess, 63), self.shift - excess)


def rescale(
    b: Builder, x: Value, scale: FixedScale, dtype: DType,
    *, input_zp: int = 0, output_zp: int = 0, rounding: str = "SINGLE_ROUND",
) -> Value:  # fmt: skip
    """One RESCALE. An i48 input needs a scale with a 16-bit multiplier."""
    multiplier, shift = scale.in_range()
    scale32 = x.dtype is not I48
    return b.op(
        "rescale",
        x,
        b.const(multiplier, I32 if scale32 else I16),
        b.const(shift, I8),
        b.zero_point(input_zp, x.dtype),
        b.zero_point(output_zp, dtype),
        scale32=scale32,
        rounding_mode=rounding if shift.max() > 31 else "SINGLE_ROUND",
        per_channel=multiplier.size > 1,
    )


def flip_sign_bit(b: Builder, x: Value, *, from_unsigned: bool) -> Value:
    """Between an unsigned tensor's bits, as the boundary holds them, and the same less half its range."""
    middle, zero = b.zero_point(x.dtype.min, x.dtype), b.zero_point(0, x.dtype)
    return b.op(
        "rescale",
        x,
        b.const([1 << 30], I32),
        b.const([30], I8),
        *((middle, zero) if from_unsigned else (zero, middle)),
        input_unsigned=from_unsigned,
        output_unsigned=not from_unsigned,
    )
