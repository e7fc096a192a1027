"""Rounded fixed-point products.

Each is an i64 product of two sign-extended i32, which the kernel compiler does in 32-bit words.
`arith.mulsi_extended` would say the same, but IREE cannot compile it.
"""

from __future__ import annotations

from tosaport.ir import I32, I64
from tosaport.lowering.linalg.body import Term


def rounded_shift(value: Term, shift: Term) -> Term:
    """`value >> shift`, rounded half up. Adding the last bit shifted out cannot overflow."""
    if shift.is_always(0):
        return value
    last_out = value >> (shift - 1).op("arith.maxsi", 0)
    return (value >> shift) + (last_out & shift.op("arith.minsi", 1))


def apply_scale(
    value: Term, multiplier: Term, shift: Term, double_round: bool = False, drops_negatives: bool = False
) -> Term:
    """TOSA's `apply_scale_32` and `apply_scale_16`, with the result still in i64.

    With `drops_negatives`, the caller raises negative results to 0, so their rounding does not matter.
    """
    shift = shift.to(I64)
    product, half = value.to(I64) * multiplier.to(I64), shift.like(1) << (shift - 1)
    nudged = shift.compare("sgt", 31)
    if double_round and not nudged.is_always(0):
        # The second rounding adds 2^30, or takes it from a negative value: whose sign bit is the difference.
        half += nudged.select(half.like(1 << 30), 0)
        if not drops_negatives:
            product -= (value & nudged.select(value.like(I32.min), 0)).to(I64, unsigned=True)
    return (product + half) >> shift
