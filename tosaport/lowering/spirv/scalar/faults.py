"""Operands for which a scalar op has no defined result. A kernel reports them, as the other stages do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tosaport.ir import BOOL, INDEX, Array, Op
from tosaport.lowering.linalg.undefined import DIVISIONS, MAY_OVERFLOW, check_for
from tosaport.lowering.spirv.scalar import wide
from tosaport.lowering.spirv.scalar.arithmetic import constant, is_wide
from tosaport.lowering.spirv.scalar.code import Node
from tosaport.lowering.spirv.scalar.floats import has_integer
from tosaport.lowering.spirv.scalar.wide import Scalar, as_wide

OUT_OF_RANGE = "an index is out of range"


class Hazard(NamedTuple):
    """`test` takes the op, its operands and its result, and says whether `reason` holds."""

    reason: str
    test: Callable[[Op, Sequence[Any], Scalar], Node]


_EXACT: dict[str, Callable[..., wide.Wide]] = {
    "arith.addi": wide.add,
    "arith.subi": wide.subtract,
    "arith.muli": wide.multiply,
}
_SIGNED_QUOTIENTS = ("arith.divsi", "arith.floordivsi")


def hazard_of(op: Op, known: Array | None) -> Hazard | None:
    """None for an op that cannot fail. `known` has every value of the last operand, if that is constant."""
    dtype = op.inputs[-1].dtype
    if op.name == "arith.index_cast" and is_wide(dtype):  # kernels hold an index in 32 bits
        return Hazard(OUT_OF_RANGE, _overflows) if op.output.dtype is INDEX else None
    if dtype is BOOL or check_for(op, known) is None:
        return None
    if op.name in DIVISIONS:
        is_safe = known is not None and not np.isin(known, (0, -1)).any()
        return None if is_safe else Hazard("a divisor is 0, or a quotient overflows", _has_no_quotient)
    if op.name in MAY_OVERFLOW:
        # No lowering marks 64-bit arithmetic, and MLIR allows it to wrap.
        is_checked = op.name not in _EXACT or not is_wide(dtype)
        return Hazard(f"an integer does not fit in {op.output.dtype}", _overflows) if is_checked else None
    if dtype.is_float:
        return Hazard("a float is NaN, or too large for its integer type", _has_no_integer)
    return Hazard("a shift is negative, or not less than the width of its type", _shifts_too_far)


def _overflows(op: Op, operands: Sequence[Any], result: Scalar) -> Node:
    numbers = list(map(as_wide, operands))
    return ~wide.equal(_EXACT[op.name](*numbers) if op.name in _EXACT else numbers[0], as_wide(result))


def _shifts_too_far(op: Op, operands: Sequence[Any], _: Scalar) -> Node:
    lower, upper = as_wide(operands[1])
    return ~(upper.equals(0) & lower.below(op.output.dtype.bits if op.output.dtype is not INDEX else 32))


def _has_no_quotient(op: Op, operands: Sequence[Any], _: Scalar) -> Node:
    def equals(operand: Scalar, number: int) -> Node:
        pair = as_wide(operand)
        return wide.equal(pair, as_wide(constant(pair.lower.code, number, op.output.dtype)))

    dividend, divisor = operands
    if op.name not in _SIGNED_QUOTIENTS or op.output.dtype is INDEX:
        return equals(divisor, 0)
    return equals(divisor, 0) | (equals(dividend, op.output.dtype.min) & equals(divisor, -1))


def _has_no_integer(op: Op, operands: Sequence[Node], _: Scalar) -> Node:
    return ~has_integer(operands[0], op.output.dtype.bits, signed=op.name == "arith.fptosi")
