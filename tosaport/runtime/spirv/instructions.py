"""What each arithmetic instruction does to its lanes.

Every value is a numpy array or, where all lanes agree, a numpy scalar. A vector or struct is a tuple.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tosaport.lowering.spirv.opcodes import Glsl, Opcode

SIGNED, UNSIGNED, FLOAT, BOOLEAN = np.dtype("i4"), np.dtype("u4"), np.dtype("f4"), np.dtype("?")


class Operation(NamedTuple):
    """`function` takes its operands as `reads` and gives `gives`. None stands for the result's own type.

    An integer instruction sets the signedness that it works in, whatever its operands' types say.
    """

    function: Callable[..., Any]
    arity: int
    reads: np.dtype[Any] | None = None
    gives: np.dtype[Any] | None = None


def _truncated_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _multiply_extended(a: Any, b: Any) -> tuple[Any, Any]:
    product = np.multiply(a, b, dtype=f"{a.dtype.kind}8")
    return product.astype(a.dtype), (product >> 32).astype(a.dtype)


def _extract_bits(base: Any, offset: Any, count: Any) -> Any:
    field = (base << 32 - offset - count) >> 32 - count
    return field if count.ndim == 0 and count else field * (count != 0)


def _packed_dot(a: Any, b: Any) -> Any:
    return sum((a << shift >> 24) * (b << shift >> 24) for shift in (0, 8, 16, 24))


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    return (np.multiply(a, b, dtype=np.float64) + c).astype(np.float32)


def _highest_bit(a: Any) -> Any:
    return (np.frexp(a.astype(np.float64))[1] - 1).astype(np.int32)


def _converter(dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    return lambda a: a.astype(dtype)


def _unordered(opposite: Callable[[Any, Any], Any]) -> Operation:
    return Operation(lambda a, b: ~opposite(a, b), 2, FLOAT, BOOLEAN)


def _ordered_unequal(a: Any, b: Any) -> Any:
    return (a < b) | (a > b)


_ORDERS = {
    "LessThan": (np.less, np.greater_equal),
    "LessThanEqual": (np.less_equal, np.greater),
    "GreaterThan": (np.greater, np.less_equal),
    "GreaterThanEqual": (np.greater_equal, np.less),
}

CORE: dict[int, Operation] = {
    Opcode.IAdd: Operation(np.add, 2),
    Opcode.ISub: Operation(np.subtract, 2),
    Opcode.IMul: Operation(np.multiply, 2),
    Opcode.SNegate: Operation(np.negative, 1),
    Opcode.UDiv: Operation(np.floor_divide, 2, UNSIGNED, UNSIGNED),
    Opcode.UMod: Operation(np.remainder, 2, UNSIGNED, UNSIGNED),
    Opcode.SDiv: Operation(_truncated_quotient, 2, SIGNED, SIGNED),
    Opcode.SRem: Operation(np.fmod, 2, SIGNED, SIGNED),
    Opcode.UMulExtended: Operation(_multiply_extended, 2, UNSIGNED, UNSIGNED),
    Opcode.SMulExtended: Operation(_multiply_extended, 2, SIGNED, SIGNED),
    Opcode.SDot: Operation(_packed_dot, 2, SIGNED, SIGNED),
    Opcode.ShiftLeftLogical: Operation(np.left_shift, 2),
    Opcode.ShiftRightLogical: Operation(np.right_shift, 2, UNSIGNED, UNSIGNED),
    Opcode.ShiftRightArithmetic: Operation(np.right_shift, 2, SIGNED, SIGNED),
    Opcode.BitwiseAnd: Operation(np.bitwise_and, 2),
    Opcode.BitwiseOr: Operation(np.bitwise_or, 2),
    Opcode.BitwiseXor: Operation(np.bitwise_xor, 2),
    Opcode.Not: Operation(np.invert, 1),
    Opcode.BitFieldSExtract: Operation(_extract_bits, 3, SIGNED, SIGNED),
    Opcode.BitFieldUExtract: Operation(_extract_bits, 3, UNSIGNED, UNSIGNED),
    Opcode.Bitcast: Operation(lambda a: a, 1),
    Opcode.FAdd: Operation(np.add, 2, FLOAT, FLOAT),
    Opcode.FSub: Operation(np.subtract, 2, FLOAT, FLOAT),
    Opcode.FMul: Operation(np.multiply, 2, FLOAT, FLOAT),
    Opcode.FDiv: Operation(np.divide, 2, FLOAT, FLOAT),
    Opcode.FNegate: Operation(np.negative, 1, FLOAT, FLOAT),
    Opcode.ConvertFToS: Operation(_converter(SIGNED), 1, FLOAT, SIGNED),
    Opcode.ConvertFToU: Operation(_converter(UNSIGNED), 1, FLOAT, UNSIGNED),
    Opcode.ConvertSToF: Operation(_converter(FLOAT), 1, SIGNED, FLOAT),
    Opcode.ConvertUToF: Operation(_converter(FLOAT), 1, UNSIGNED, FLOAT),
    Opcode.IsNan: Operation(np.isnan, 1, FLOAT, BOOLEAN),
    Opcode.LogicalAnd: Operation(np.logical_and, 2, BOOLEAN, BOOLEAN),
    Opcode.LogicalOr: Operation(np.logical_or, 2, BOOLEAN, BOOLEAN),
    Opcode.LogicalNot: Operation(np.logical_not, 1, BOOLEAN, BOOLEAN),
    Opcode.LogicalEqual: Operation(np.equal, 2, BOOLEAN, BOOLEAN),
    Opcode.LogicalNotEqual: Operation(np.not_equal, 2, BOOLEAN, BOOLEAN),
    Opcode.IEqual: Operation(np.equal, 2, SIGNED, BOOLEAN),
    Opcode.INotEqual: Operation(np.not_equal, 2, SIGNED, BOOLEAN),
    Opcode.FOrdEqual: Operation(np.equal, 2, FLOAT, BOOLEAN),
    Opcode.FOrdNotEqual: Operation(_ordered_unequal, 2, FLOAT, BOOLEAN),
    Opcode.FUnordEqual: _unordered(_ordered_unequal),
    Opcode.FUnordNotEqual: _unordered(np.equal),
    **{
        Opcode[prefix + order]: Operation(compare, 2, reads, BOOLEAN)
        for prefix, reads in (("S", SIGNED), ("U", UNSIGNED), ("FOrd", FLOAT))
        for order, (compare, _) in _ORDERS.items()
    },
    **{Opcode["FUnord" + order]: _unordered(opposite) for order, (_, opposite) in _ORDERS.items()},
}

GLSL: dict[int, Operation] = {
    Glsl.RoundEven: Operation(np.rint, 1, FLOAT, FLOAT),
    Glsl.Trunc: Operation(np.trunc, 1, FLOAT, FLOAT),
    Glsl.Floor: Operation(np.floor, 1, FLOAT, FLOAT),
    Glsl.Ceil: Operation(np.ceil, 1, FLOAT, FLOAT),
    Glsl.FAbs: Operation(np.abs, 1, FLOAT, FLOAT),
    Glsl.Sqrt: Operation(np.sqrt, 1, FLOAT, FLOAT),
    Glsl.InverseSqrt: Operation(lambda a: 1 / np.sqrt(a), 1, FLOAT, FLOAT),
    Glsl.FMin: Operation(np.fmin, 2, FLOAT, FLOAT),
    Glsl.FMax: Operation(np.fmax, 2, FLOAT, FLOAT),
    Glsl.Fma: Operation(_fused_multiply_add, 3, FLOAT, FLOAT),
    Glsl.SAbs: Operation(np.abs, 1, SIGNED, SIGNED),
    Glsl.SMin: Operation(np.minimum, 2, SIGNED, SIGNED),
    Glsl.SMax: Operation(np.maximum, 2, SIGNED, SIGNED),
    Glsl.UMin: Operation(np.minimum, 2, UNSIGNED, UNSIGNED),
    Glsl.UMax: Operation(np.maximum, 2, UNSIGNED, UNSIGNED),
    Glsl.FindUMsb: Operation(_highest_bit, 1, UNSIGNED, SIGNED),
}
