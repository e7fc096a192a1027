"""The least and greatest result of an integer instruction, given those of its operands.

A range of one value is a constant, so this also folds. Booleans count as 0 and 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from tosaport.lowering.spirv.opcodes import Glsl, Opcode

INT_MIN, INT_MAX = -(1 << 31), (1 << 31) - 1

Range: TypeAlias = tuple[int, int]
ANY_INT: Range = (INT_MIN, INT_MAX)
ANY_BOOL: Range = (0, 1)


class Ranged(Protocol):
    low: int
    high: int


def wrapped(number: int) -> int:
    return (number - INT_MIN & 0xFFFFFFFF) + INT_MIN


def _between(*extremes: int) -> Range:
    return _from(min(extremes), max(extremes))


def _from(low: int, high: int) -> Range:
    if low == high:
        return wrapped(low), wrapped(low)
    return (low, high) if low >= INT_MIN and high <= INT_MAX else ANY_INT


def _are_constant(a: Ranged, b: Ranged) -> bool:
    return a.low == a.high and b.low == b.high


def _product(a: Ranged, b: Ranged) -> Range:
    return _between(a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)


def _shift_left(a: Ranged, by: Ranged) -> Range:
    if by.low < 0 or by.high > 31:
        return ANY_INT
    return _between(a.low << by.low, a.low << by.high, a.high << by.low, a.high << by.high)


def _shift_right(a: Ranged, by: Ranged) -> Range:
    if by.low < 0 or by.high > 31:
        return ANY_INT
    return _between(a.low >> by.low, a.low >> by.high, a.high >> by.low, a.high >> by.high)


def _shift_right_logical(a: Ranged, by: Ranged) -> Range:
    if a.low >= 0 or by.low < 0 or by.high > 31:
        return _shift_right(a, by)
    if _are_constant(a, by):
        return _between((a.low & 0xFFFFFFFF) >> by.low)
    return _between(0, 0xFFFFFFFF >> by.low)


def _and(a: Ranged, b: Ranged) -> Range:
    if _are_constant(a, b):
        return _between(a.low & b.low)
    masks = [operand.high for operand in (a, b) if operand.low >= 0]
    return (0, min(masks)) if masks else ANY_INT


def _merging(merge: Callable[[int, int], int]) -> Callable[[Ranged, Ranged], Range]:
    def rule(a: Ranged, b: Ranged) -> Range:
        if _are_constant(a, b):
            return _between(merge(a.low, b.low))
        bound = 1 << max(a.high, b.high, ~a.low, ~b.low).bit_length()
        return (0 if min(a.low, b.low) >= 0 else -bound), bound - 1

    return rule


def _less(a: Ranged, b: Ranged) -> Range:
    return int(a.high < b.low), int(a.low < b.high)


def _below(a: Ranged, b: Ranged) -> Range:
    if b.low == b.high == 0:
        return 0, 0
    return _less(a, b) if min(a.low, b.low) >= 0 else ANY_BOOL


def _equal(a: Ranged, b: Ranged) -> Range:
    overlap = int(a.low <= b.high and b.low <= a.high)
    return overlap and int(_are_constant(a, b)), overlap


def _field(count: Ranged, signed: bool) -> Range:
    return (-(1 << count.low - 1), (1 << count.low - 1) - 1) if signed else (0, (1 << count.low) - 1)


RULES: dict[int, Callable[..., Range]] = {
    Opcode.IAdd: lambda a, b: _from(a.low + b.low, a.high + b.high),
    Opcode.ISub: lambda a, b: _from(a.low - b.high, a.high - b.low),
    Opcode.IMul: _product,
    Opcode.ShiftLeftLogical: _shift_left,
    Opcode.ShiftRightArithmetic: _shift_right,
    Opcode.ShiftRightLogical: _shift_right_logical,
    Opcode.BitwiseAnd: _and,
    Opcode.BitwiseOr: _merging(int.__or__),
    Opcode.BitwiseXor: _merging(int.__xor__),
    Opcode.BitFieldSExtract: lambda _, __, count: _field(count, signed=True),
    Opcode.BitFieldUExtract: lambda _, __, count: _field(count, signed=False),
    Opcode.Select: lambda _, a, b: (min(a.low, b.low), max(a.high, b.high)),
    Opcode.SLessThan: _less,
    Opcode.SLessThanEqual: lambda a, b: (int(a.high <= b.low), int(a.low <= b.high)),
    Opcode.ULessThan: _below,
    Opcode.IEqual: _equal,
    Opcode.LogicalAnd: lambda a, b: (a.low & b.low, a.high & b.high),
    Opcode.LogicalOr: lambda a, b: (a.low | b.low, a.high | b.high),
    Opcode.LogicalNot: lambda a: (1 - a.high, 1 - a.low),
}

GLSL_RULES: dict[tuple[int, int], Callable[..., Range]] = {
    (Opcode.ExtInst, Glsl.SMin): lambda a, b: (min(a.low, b.low), min(a.high, b.high)),
    (Opcode.ExtInst, Glsl.SMax): lambda a, b: (max(a.low, b.low), max(a.high, b.high)),
    (Opcode.ExtInst, Glsl.FindUMsb): lambda _: (-1, 31),
}
