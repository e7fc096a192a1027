"""The operands for which MLIR gives a scalar op no result, so that compilers may differ."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tosaport.ir import BOOL, Array, DType, Op
from tosaport.tosa.numerics import widened

NO_OVERFLOW = {"overflowFlags": "nsw"}
"""The attribute by which an op of `MAY_OVERFLOW` has no result where its signed value would wrap."""

MAY_OVERFLOW: dict[str, np.ufunc] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.trunci": np.positive,
}

_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")
_SIGNED_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.floordivsi")
DIVISIONS = (*_SIGNED_DIVISIONS, "arith.divui", "arith.remui")


class Undefined(NamedTuple):
    """The lanes that have no result, and why the first has none."""

    lanes: Array
    reason: str


Check: TypeAlias = Callable[..., Undefined | None]
"""Takes an op's result as numpy computes it, and then its operands."""


def check_for(op: Op, last_operands: Array | None = None) -> Check | None:
    """None for an op that always has a result, if its last operand is always one of `last_operands`."""
    if op.name in _SHIFTS:
        amounts, bits = op.inputs[1].data if last_operands is None else last_operands, op.output.dtype.bits
        is_safe = amounts is not None and not _too_far(amounts, bits).any()
        return None if is_safe else partial(_check_shift, bits)
    if op.name in DIVISIONS:
        return partial(_check_division, op.output.dtype, op.name in _SIGNED_DIVISIONS)
    if op.name in ("arith.fptosi", "arith.fptoui"):
        bits = op.output.dtype.bits
        least = 0 if op.name == "arith.fptoui" else -(1 << bits - 1)
        return partial(_check_conversion, least, least + (1 << bits) - 1)
    if "overflowFlags" in op.attrs and op.output.dtype is not BOOL:
        return partial(_check_overflow, op.output.dtype, MAY_OVERFLOW[op.name])
    return None


def _undefined(lanes: Array, numbers: Array, rule: str) -> Undefined | None:
    if not lanes.any():
        return None
    return Undefined(lanes, f"{rule}; found {np.broadcast_to(numbers, lanes.shape)[lanes][0]:.12g}")


def _too_far(amounts: Array, bits: int) -> Array:
    return amounts.view(f"u{amounts.itemsize}") >= bits


def _check_shift(bits: int, _: Array, __: Array, amounts: Array) -> Undefined | None:
    return _undefined(_too_far(amounts, bits), amounts, f"the shift must lie in [0, {bits - 1}]")


def _check_division(
    dtype: DType, signed: bool, _: Array, dividend: Array, divisor: Array
) -> Undefined | None:
    if not divisor.all():
        return Undefined(divisor == 0, "the divisor must not be 0")
    if not signed or divisor.min() >= 0:
        return None
    return _undefined((dividend == dtype.min) & (divisor == -1), dividend, "its quotient by -1 must fit")


def _check_conversion(least: int, greatest: int, _: Array, numbers: Array) -> Undefined | None:
    numbers = widened(numbers)
    if least <= float(numbers.min()) and float(numbers.max()) <= greatest:
        return None
    whole = np.trunc(numbers.astype(np.float64))
    fits = (whole >= float(least)) & (whole < float(greatest + 1))
    return _undefined(~fits, whole, f"a float that becomes an integer must lie in [{least}, {greatest}]")


def _check_overflow(dtype: DType, compute: np.ufunc, result: Array, *operands: Array) -> Undefined | None:
    # Wrapping moves a result by a multiple of 2^bits, which f64's own rounding comes nowhere near.
    exact = compute(*operands, dtype=np.float64)
    lanes = np.abs(exact - result) > float(dtype.max)
    return _undefined(lanes, exact, f"the result, an {dtype}, must lie in [{dtype.min}, {dtype.max}]")
