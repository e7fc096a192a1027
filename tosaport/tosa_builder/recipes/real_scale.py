"""Requantization by a float64 scale with halves away from zero, which LiteRT's FULLY_CONNECTED does.

A 31-bit multiplier nearly always gives the same 8-bit results. Where none does, and for 16-bit results,
a 60-bit one is applied in two halves.
"""

from __future__ import annotations

import math

import numpy as np

from tosaport.ir import I8, I32, Array, DType, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right
from tosaport.tosa_builder.recipes.rescale import MIN_SHIFT, FixedScale, rescale

LIMB_BITS = 30
MAX_ACCUMULATOR = 1 << LIMB_BITS
"""The wide multiplication saturates its input here."""


def _levels(dtype: DType, zero_point: int) -> int:
    return max(dtype.max - zero_point, zero_point - dtype.min)


def saturates_in_time(scales: Array, reach: int, dtype: DType, zero_point: int) -> bool:
    """Whether accumulators up to `reach` may be limited to MAX_ACCUMULATOR without changing a result."""
    saturates = (scales == 0) | (scales * MAX_ACCUMULATOR > _levels(dtype, zero_point))
    return reach <= MAX_ACCUMULATOR or bool(saturates.all())


def scale_exactly(
    b: Builder, total: Value, scales: Array, reach: int, dtype: DType, zero_point: int
) -> tuple[Value, bool]:
    """round(total * scales) + zero_point, for an i32 of magnitude up to `reach`, and whether that is
    exact. If not, it is within one step."""
    levels = _levels(dtype, zero_point)
    if dtype is I8:
        narrow, fits = _fitted(scales, reach, levels)
    else:
        narrow, fits = FixedScale.nearest(scales), np.zeros(scales.size, bool)
    if fits.all() or not saturates_in_time(scales, reach, dtype, zero_point):
        if narrow.shift.min() < LIMB_BITS:  # RESCALE takes no larger input, and these saturate anyway
            limit = np.minimum((1 << narrow.in_range().shift - 1) - 1, I32.max)
            total = b.minimum(b.maximum(total, -limit), limit)
        return rescale(b, total, narrow, dtype, output_zp=zero_point), bool(fits.all())
    multipliers, shifts = narrow.multiplier << LIMB_BITS - 1, narrow.shift + LIMB_BITS - 1
    is_exact = True
    for channel in np.flatnonzero(~fits):
        multipliers[channel], shifts[channel], agrees = _wide_scale(float(scales[channel]), reach, levels)
        is_exact &= agrees
    return _rescale_wide(b, total, FixedScale(multipliers, shifts), reach, dtype, zero_point), is_exact


def _fitted(scales: Array, reach: int, levels: int) -> tuple[FixedScale, Array]:
    """The multipliers that put every accumulator on the right side of every rounding threshold, and
    which channels have one."""
    nearest = FixedScale.nearest(scales)
    halves = np.arange(levels) + 0.5
    thresholds = np.minimum(halves / np.maximum(scales, 1e-30)[:, None], 2.0 * reach + 2)
    closest = np.rint(thresholds)
    # Only an accumulator this close to a threshold can change sides with the multiplier's last bits.
    channel, level = np.nonzero((np.abs(thresholds - closest) < thresholds * 2**-28) & (closest <= reach))
    if not channel.size:
        return nearest, np.ones(scales.size, bool)
    accumulator = closest[channel, level].astype(np.int64)
    rounds_up = accumulator * scales[channel] >= halves[level]
    tie = (2 * level + 1) << nearest.shift[channel] - 1
    least, most = np.maximum(nearest.multiplier - 2, 0), np.minimum(nearest.multiplier + 2, I32.max)
    np.maximum.at(least, channel[rounds_up], (tie // accumulator + 1)[rounds_up])
    np.minimum.at(most, channel[~rounds_up], ((tie - 1) // accumulator)[~rounds_up])
    multiplier = np.minimum(np.maximum(nearest.multiplier, least), most)
    return FixedScale(multiplier, nearest.shift), least <= most


def _wide_scale(scale: float, reach: int, levels: int) -> tuple[int, int, bool]:
    """A 60-bit multiplier, its shift, and whether exact products with it round as float64 ones do.

    They can differ only at a tie. Ties lie at fractions (2k + 1) / (2 * accumulator), which are so far
    apart that at most one is within float64's rounding error of `scale`.
    """
    from fractions import Fraction  # slow to import, and few models get here

    shift = 2 * LIMB_BITS - math.frexp(scale)[1]
    multiplier = int(math.ldexp(scale, shift))
    if scale * reach < 0.25:
        return multiplier, shift, True
    largest = min(reach, MAX_ACCUMULATOR, math.ceil(levels / scale))
    tie = Fraction(scale).limit_denominator(2 * largest)
    if tie.denominator % 2 or abs(tie - Fraction(scale)) > scale * 2**-52:
        return multiplier, shift, True
    multiples = np.arange(1, 2 * largest // tie.denominator + 1, 2)
    rounds_up = multiples * (tie.denominator // 2) * scale >= multiples * tie.numerator / 2
    exact = tie * Fraction(2) ** shift
    multiplier = math.floor(exact) + 1 if rounds_up[0] else math.ceil(exact) - 1
    return multiplier, shift, bool(np.all(rounds_up == rounds_up[0]))


def _rescale_wide(
    b: Builder, total: Value, scale: FixedScale, reach: int, dtype: DType, zero_point: int
) -> Value:
    """No product is a tie, so halves may round up."""
    lift = np.clip(2 * LIMB_BITS + MIN_SHIFT - scale.shift, 0, LIMB_BITS)
    if np.any(reach > MAX_ACCUMULATOR >> lift):
        total = b.minimum(b.maximum(total, -(MAX_ACCUMULATOR >> lift)), MAX_ACCUMULATOR >> lift)
    total = shift_left(b, total, lift) if lift.any() else total

    def product(limb: Array) -> tuple[Value, Value]:
        """total * limb = high * 2^30 + low / 4, with both parts signed."""
        return b.mul(total, limb, shift=LIMB_BITS), shift_left(b, b.mul(total, limb), 32 - LIMB_BITS)

    (top, upper), (lower, bottom) = map(product, np.divmod(scale.multiplier, 1 << LIMB_BITS))
    middle = b.add(shift_right(b, upper, 32 - LIMB_BITS), b.add(lower, shift_right(b, bottom, 31)))
    floor = b.add(top, shift_right(b, middle, LIMB_BITS))
    rest = FixedScale(np.full_like(lift, 1 << LIMB_BITS), scale.shift + lift - LIMB_BITS)
    return rescale(b, floor, rest, dtype, output_zp=zero_point)
