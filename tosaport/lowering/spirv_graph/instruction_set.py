"""How the extended instruction set TOSA.001000.1 numbers ops, types and enumerators.

An instruction takes the op table's attributes, and then its operands, each in the table's order.
"""

from __future__ import annotations

from typing import NamedTuple

from tosaport.ir import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, I4, I8, I16, I32, I48, DType, TensorType
from tosaport.lowering.spirv.opcodes import Capability, Opcode

INSTRUCTION_SET = "TOSA.001000.1"

INSTRUCTIONS = (
    "argmax", "avg_pool2d", "conv2d", "conv3d", "depthwise_conv2d", "fft2d", "matmul", "max_pool2d", "rfft2d",
    "transpose_conv2d", "clamp", "erf", "sigmoid", "tanh", "add", "arithmetic_right_shift", "bitwise_and",
    "bitwise_or", "bitwise_xor", "intdiv", "logical_and", "logical_left_shift", "logical_right_shift",
    "logical_or", "logical_xor", "maximum", "minimum", "mul", "pow", "sub", "table", "abs", "bitwise_not",
    "ceil", "clz", "cos", "exp", "floor", "log", "logical_not", "negate", "reciprocal", "rsqrt", "sin",
    "select", "equal", "greater", "greater_equal", "reduce_all", "reduce_any", "reduce_max", "reduce_min",
    "reduce_product", "reduce_sum", "concat", "pad", "reshape", "reverse", "slice", "tile", "transpose",
    "gather", "scatter", "resize", "cast", "rescale",
)  # fmt: skip
"""Numbered from 0."""

ACC_TYPES = (I32, F16, F32, I48)
"""Numbered from 1, like every other enumeration."""


class ElementType(NamedTuple):
    """The instruction that declares an element type, and what a module needs to use it."""

    declaration: tuple[int, ...]
    capability: Capability | None = None
    extension: str = ""


ELEMENT_TYPES: dict[DType, ElementType] = {
    BOOL: ElementType((Opcode.TypeBool,)),
    I8: ElementType((Opcode.TypeInt, 8, 0), Capability.Int8),
    I16: ElementType((Opcode.TypeInt, 16, 0), Capability.Int16),
    I32: ElementType((Opcode.TypeInt, 32, 0)),
    I48: ElementType((Opcode.TypeInt, 64, 0), Capability.Int64),
    F16: ElementType((Opcode.TypeFloat, 16), Capability.Float16),
    F32: ElementType((Opcode.TypeFloat, 32)),
    BF16: ElementType((Opcode.TypeFloat, 16, 0), Capability.BFloat16TypeKHR, "SPV_KHR_bfloat16"),
    F8E4M3: ElementType((Opcode.TypeFloat, 8, 4214), Capability.Float8EXT, "SPV_EXT_float8"),
    F8E5M2: ElementType((Opcode.TypeFloat, 8, 4215), Capability.Float8EXT, "SPV_EXT_float8"),
}


def held_type(type: TensorType) -> TensorType:
    """SPIR-V has neither tensors of rank 0 nor 4-bit integers."""
    return TensorType(type.shape or (1,), I8 if type.dtype is I4 else type.dtype)
