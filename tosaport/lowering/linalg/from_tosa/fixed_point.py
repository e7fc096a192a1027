"""Rounded fixed-point products in 32-bit arithmetic, since many GPUs have no 64-bit integers."""

from __future__ import annotations

from tosaport.lowering.linalg.body import Term


def _product_halves(left: Term, right: Term) -> list[Term]:
    return left.body.apply("arith.mulsi_extended", left, right)


def _at_least_zero(term: Term) -> Term:
    return term.op("arith.maxsi", 0)


def rounded_shift(value: Term, shift: Term) -> Term:
    """`value >> shift`, rounded half up. Adding the last bit shifted out cannot overflow."""
    return (value >> shift) + ((value >> _at_least_zero(shift - 1)) & shift.op("arith.minsi", 1))


def rounded_product(left: Term, right: Term, shift: Term) -> Term:
    """`(left * right) >> shift`, rounded half up, for any shift from 0 to 63 that leaves an i32."""
    if shift.is_always(0):
        return left * right
    low, high = _product_halves(left, right)
    # Each form clamps the shift to its own range, since a shift by 32 or more is poison.
    small = shift.clamp(1, 32)
    kept = low.op("arith.shrui", small - 1)
    from_both = ((high << (32 - small).op("arith.minsi", 31)) | kept.op("arith.shrui", 1)) + (kept & 1)
    from_high = rounded_shift(high, (shift - 32).op("arith.maxsi", 1))
    return shift.compare("eq", 0).select(low, shift.compare("sgt", 32).select(from_high, from_both))


def apply_scale_32(
    value: Term, multiplier: Term, shift: Term, double_round: bool = False, drops_negatives: bool = False
) -> Term:
    """TOSA's `apply_scale_32`, which is defined for `value` below 2^(shift - 1) in magnitude.

    That bound lets a shift below 32 become a left shift of `value` and a shift of 32. The result is then
    in the product's high half, and the low half gives only a carry, found from its top two bits.
    With `drops_negatives`, the caller raises negative results to 0, so their rounding does not matter.
    """
    right = _at_least_zero(shift - 32)
    low, high = _product_halves(value << _at_least_zero(32 - shift), multiplier)
    one = shift.like(1)
    half = (one << right) >> 1
    half_is_in_low = shift.compare("sle", 32)
    nudged = shift.compare("sgt", 31)
    if double_round and not nudged.is_always(0):
        sign = one if drops_negatives else (value >> 31) | 1
        rounding = nudged.select(sign, 0) + half_is_in_low.select(one + 1, 0)
        high += (low.op("arith.shrui", 30) + rounding) >> 2
    else:
        high += half_is_in_low.select(low.op("arith.shrui", 31), 0)
    return (high + half) >> right
