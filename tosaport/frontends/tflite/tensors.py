"""How a graph holds each kind of TFLite tensor, and the decoding of constants."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.model import Tensor
from tosaport.ir import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U64,
    Array,
    DType,
    Quantization,
    Shape,
    SourceTensor,
    Value,
    constant,
    numpy_dtype,
)


class Complex(NamedTuple):
    real: Value
    imag: Value

    @property
    def shape(self) -> Shape:
        return self.real.shape


Held: TypeAlias = Value | Complex | str
"""What stands for a tensor while importing. A resource tensor is its variable's name."""

# uint32 keeps its bits, and only ops that never look at its value take it.
_DTYPES = {
    "float16": F16, "bfloat16": BF16, "float32": F32, "float64": F64, "complex64": F32, "complex128": F64,
    "bool": BOOL, "int2": I8, "int4": I8, "uint4": I8, "int8": I8, "uint8": I8, "int16": I16, "uint16": I16,
    "int32": I32, "uint32": I32, "int64": I64, "uint64": U64,
}  # fmt: skip
_OFFSETS = {"uint8": 1 << 7, "uint16": 1 << 15}
PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}
MAX_ELEMENTS = (1 << 31) - 1
"""The runtimes count a tensor's elements in 32 bits."""


def check_size(shape: Shape) -> None:
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:  # an empty axis does not excuse the others
        raise Refusal(f"a tensor of shape {shape}; the limit is {MAX_ELEMENTS} elements")


def held_dtype(tensor: Tensor) -> DType:
    if tensor.unsupported:
        raise Refusal(f'tensor "{tensor.name}" has {tensor.unsupported}')
    if tensor.type not in _DTYPES:
        raise Refusal(f'tensor "{tensor.name}" is {tensor.type}, which tosaport cannot hold in TOSA')
    return _DTYPES[tensor.type]


def held_offset(tensor: Tensor) -> int:
    """An unsigned tensor is held as the signed one that is less by this, which keeps its order."""
    return _OFFSETS.get(tensor.type, 0)


def held_quantization(tensor: Tensor) -> Quantization | None:
    offset = held_offset(tensor)
    return tensor.quantization.shifted(-offset) if tensor.quantization and offset else tensor.quantization


def _unpacked_type(tensor: Tensor) -> str:
    held_dtype(tensor)
    return "int8" if tensor.type in PACKED_BITS else tensor.type


def source_dtype(tensor: Tensor) -> np.dtype[Any]:
    return numpy_dtype(_unpacked_type(tensor))


def origin_of(tensor: Tensor, shape: Shape, offset: int = 0, max_steps: int = 0) -> SourceTensor:
    dtype = _unpacked_type(tensor)
    return SourceTensor(tensor.name, shape, dtype, tensor.quantization, offset=offset, max_steps=max_steps)


def hold_array(tensor: Tensor, array: Array) -> Value | Complex:
    """`array`, which is in the tensor's own dtype, as a constant."""
    dtype = held_dtype(tensor)
    if array.dtype.kind == "c":
        return Complex(constant(array.real, dtype), constant(array.imag, dtype))
    if tensor.type in _OFFSETS:
        array = np.asarray(array ^ _OFFSETS[tensor.type])
    value = constant(array.view(dtype.numpy), dtype)
    value.quantization = held_quantization(tensor)
    return value


def constant_array(tensor: Tensor) -> Array:
    """A constant's elements: a view of the file, unless they are packed or sparse."""
    dtype = source_dtype(tensor)
    check_size(tensor.shape)
    if tensor.sparsity is not None:
        try:
            positions = tensor.sparsity.positions(tensor.shape)
        except ValueError:
            raise ModelError(f'the sparse layout of tensor "{tensor.name}" does not fit its shape') from None
        dense = np.zeros(tensor.shape, dtype)
        dense.ravel()[positions] = _elements(tensor, positions.size, dtype)
        return dense
    return _elements(tensor, math.prod(tensor.shape), dtype).reshape(tensor.shape)


def _elements(tensor: Tensor, count: int, dtype: np.dtype[Any]) -> Array:
    raw = np.zeros(0, np.uint8) if tensor.data is None else tensor.data
    bits = PACKED_BITS.get(tensor.type, 8 * dtype.itemsize)
    needed = -(-count * bits // 8)
    if raw.size < needed:
        raise ModelError(
            f'tensor "{tensor.name}", {tensor.type} of shape {tensor.shape}, '
            f"needs {needed} bytes and has {raw.size}"
        )
    if bits >= 8:
        return np.asarray(raw[:needed] != 0) if dtype.kind == "b" else raw[:needed].view(dtype)
    # Move each field, the lowest first, to the top of a byte. Shifting it back down extends its sign.
    fields = raw[:needed, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    fields = fields if tensor.type == "uint4" else fields.view(np.int8)
    return np.asarray(fields.ravel()[:count] >> (8 - bits)).view(dtype)


def block_scales(tensor: Tensor) -> Array:
    """For a matrix that is quantized blockwise: float32 scales, of shape (rows, blocks in a row)."""
    assert tensor.blocks is not None
    scales, size = tensor.blocks
    if tensor.type.startswith("uint") or scales.type != "float16":
        raise Refusal(f"{tensor.type} weights with {scales.type} scales for their blocks")
    if len(tensor.shape) != 2 or size < 1 or tensor.shape[1] % size:
        raise ModelError(f'blocks of {size} do not divide "{tensor.name}", of shape {tensor.shape}')
    return constant_array(scales).reshape(tensor.shape[0], tensor.shape[1] // size).astype(np.float32)
