"""Fixed-point scaling of integers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tosaport.errors import Refusal
from tosaport.ir import I8, I16, I32, I48, Array, DType, Value
from tosaport.tosa.numerics import apply_scale
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.fixed_point import scale_by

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
        if self.shift.max() <= MAX_SHIFT:
            return self
        excess = np.maximum(self.shift - MAX_SHIFT, 0)
        return FixedScale(self.multiplier >> np.minimum(excess, 63), self.shift - excess)

    def narrowed(self) -> FixedScale:
        """With the multiplier rounded to 16 bits, as scaling an i48 needs."""
        return FixedScale(np.minimum((self.multiplier + (1 << 15)) >> 16, I16.max), self.shift - 16)

    def doubled(self, times: int) -> FixedScale:
        return FixedScale(self.multiplier, self.shift - times)

    def of_channels(self, channels: slice) -> FixedScale:
        return FixedScale(self.multiplier[channels], self.shift[channels]) if self.shift.size > 1 else self

    def apply(self, values: ArrayLike, rounding: str = "DOUBLE_ROUND") -> Array:
        """What RESCALE makes of `values`, before its zero point and saturation."""
        return apply_scale(np.asarray(values, np.int64), *self.in_range(), rounding == "DOUBLE_ROUND")


UNIT_SCALE = FixedScale(np.array([1 << 30]), np.array([30]))


def rescale(
    b: Builder,
    x: Value,
    scale: FixedScale,
    dtype: DType,
    *,
    input_zp: int = 0,
    output_zp: int = 0,
    rounding: str = "SINGLE_ROUND",
) -> Value:
    """One RESCALE, unless a type wider than 8 bits has a zero point, which takes an op of its own.

    An i48 input needs a scale with a 16-bit multiplier.
    """
    if input_zp and x.dtype is not I8:
        x, input_zp = centered(b, x, input_zp), 0
    if output_zp and dtype is not I8:
        wide = rescale(b, x, scale, I32, input_zp=input_zp, rounding=rounding)
        return saturate(b, b.add(wide, output_zp), dtype)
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
        rounding_mode=rounding if scale32 and shift.max() > 31 else "SINGLE_ROUND",
        per_channel=multiplier.size > 1,
    )


def requantize(
    b: Builder, x: Value, scale: FixedScale, dtype: DType, *, input_zp: int = 0, output_zp: int = 0
) -> Value:
    """`rescale` with TFLite's two roundings, into a layer's output.

    A layer that gave only zeros when it was calibrated has so fine an output scale that its results pass
    2^29. RESCALE is undefined there, while the kernels go on and let their shift to the left wrap.
    """
    is_safe = scale.shift.min() >= min(x.dtype.bits + 1, 30)
    if is_safe or x.dtype is I48 or dtype is I32:
        return rescale(b, x, scale, dtype, input_zp=input_zp, output_zp=output_zp, rounding="DOUBLE_ROUND")
    scaled = scale_by(b, centered(b, x, input_zp), scale.multiplier, b.const(31 - scale.shift, I32))
    return rescale(b, b.clamp(scaled, -(1 << 16), 1 << 16), UNIT_SCALE, dtype, output_zp=output_zp)


def centered(b: Builder, x: Value, zero_point: int = 0) -> Value:
    """x - zero_point, as i32."""
    if x.dtype is I8:
        return rescale(b, x, UNIT_SCALE, I32, input_zp=zero_point)
    return b.sub(b.cast(x, I32), zero_point) if zero_point else b.cast(x, I32)


def saturate(b: Builder, x: Value, dtype: DType) -> Value:
    """Any i32 in a narrower type."""
    return b.cast(b.clamp(x, dtype.min, dtype.max), dtype)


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
