"""The numbers and field orders of the TOSA flatbuffer, and how it stores elements."""

from __future__ import annotations

from functools import cache
from typing import BinaryIO

import numpy as np

from tosaport.formats.tosa_flatbuffer.wire import Layout
from tosaport.ir import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, I4, I8, I16, I32, I48, Array, DType
from tosaport.tosa import OPS, AttrKind

IDENTIFIER = b"TOSA"

OP_NAMES = (
    "unknown", "argmax", "avg_pool2d", "conv2d", "conv3d", "depthwise_conv2d", "fft2d", "matmul",
    "max_pool2d", "rfft2d", "transpose_conv2d", "clamp", "erf", "sigmoid", "tanh", "add",
    "arithmetic_right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "intdiv", "logical_and",
    "logical_left_shift", "logical_right_shift", "logical_or", "logical_xor", "maximum", "minimum", "mul",
    "pow", "sub", "table", "abs", "bitwise_not", "ceil", "clz", "cos", "exp", "floor", "log", "logical_not",
    "negate", "reciprocal", "rsqrt", "sin", "select", "equal", "greater", "greater_equal", "reduce_all",
    "reduce_any", "reduce_max", "reduce_min", "reduce_product", "reduce_sum", "concat", "pad", "reshape",
    "reverse", "slice", "tile", "transpose", "gather", "scatter", "resize", "cast", "rescale", "const",
    "identity", "custom", "cond_if", "while_loop", "variable", "variable_write", "variable_read",
    "const_shape",
)  # fmt: skip
"""By opcode. An op's attribute table has the same number in its union."""
OPCODES = {name: code for code, name in enumerate(OP_NAMES)}

DTYPES = {1: BOOL, 2: I4, 3: I8, 4: I16, 5: I32, 6: I48, 7: F32, 8: F16, 9: BF16, 11: F8E4M3, 12: F8E5M2}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}


class GraphField:
    VERSION, REGIONS = range(2)


class RegionField:
    NAME, BLOCKS = range(2)


class BlockField:
    NAME, OPERATORS, TENSORS, INPUTS, OUTPUTS, SHAPES = range(6)


class OperatorField:
    OP, ATTRIBUTE_TYPE, ATTRIBUTE, INPUTS, OUTPUTS, LOCATION = range(6)


class TensorField:
    NAME, SHAPE, TYPE, DATA, VARIABLE, IS_UNRANKED, VARIABLE_NAME, OFFSET, SIZE, SCALE_TYPE = range(10)


class ShapeField:
    NAME, RANK, DATA = range(3)


GRAPH = REGION = Layout(">>")
VERSION = Layout("iii?")
BLOCK = Layout(">>>>>>")
OPERATOR = Layout("IB>>>>")
LOCATION = Layout(">")
TENSOR = Layout(">>I>??>")
EXTERNAL_TENSOR = Layout(">>I>??>QQ")
SHAPE = Layout(">I>")

_FIELD_CODES = {AttrKind.INT: "i", AttrKind.BOOL: "?", AttrKind.ACC_TYPE: "I", AttrKind.ENUM: "I"}


@cache
def attribute_table(op_name: str) -> tuple[tuple[str, ...], Layout]:
    """The names of an op's attributes and regions in the order of their table, and its layout."""
    if op_name not in OPS or op_name.startswith("variable"):
        return (), Layout("")
    attrs = OPS[op_name].attrs
    # The schema differs from the specification's order in one way: acc_type comes last.
    names = (*sorted(attrs, key=lambda name: name == "acc_type"), *OPS[op_name].regions)
    return names, Layout("".join(_FIELD_CODES.get(attrs[n].kind, ">") if n in attrs else ">" for n in names))


def stored_size(count: int, dtype: DType) -> int:
    """The bytes that `count` elements take: i4 two to a byte, i48 in six, and a bool in one."""
    return (count + 1) // 2 if dtype is I4 else count * -(-dtype.bits // 8)


def encode(array: Array, dtype: DType) -> memoryview:
    flat: Array = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
    if dtype is I4:
        nibbles = np.pad(flat, (0, flat.size % 2)) & 0xF
        flat = nibbles[::2] | nibbles[1::2] << 4
    elif dtype is I48:
        flat = flat.reshape(-1, 8)[:, :6].flatten()
    return flat.data


_PIECE = 1 << 22


def write_elements(array: Array, dtype: DType, stream: BinaryIO) -> None:
    """Writes a view that is not contiguous piece by piece, so that a broadcast is never laid out whole."""
    if array.size <= _PIECE or dtype is I4 or array.flags.c_contiguous:
        stream.write(encode(array, dtype))
        return
    rows = _PIECE // array[0].size
    for start in range(0, len(array), max(rows, 1)):
        write_elements(array[start : start + rows] if rows else array[start], dtype, stream)


def decode(data: memoryview, count: int, dtype: DType) -> Array:
    """A view of `data`, for every type that is stored as numpy holds it."""
    raw = np.frombuffer(data, np.uint8, stored_size(count, dtype))
    if dtype is I4:
        return np.stack([raw << 4, raw], axis=1).view(np.int8).reshape(-1)[:count] >> 4
    if dtype is I48:
        return np.pad(raw.reshape(-1, 6), ((0, 0), (2, 0))).view(np.int64).reshape(-1) >> 16
    if dtype is BOOL:
        return np.asarray(raw != 0)
    return np.require(raw.view(dtype.numpy), requirements="A")
