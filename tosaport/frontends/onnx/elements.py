"""ONNX's element types, and how a TOSA graph holds each of them.

Unsigned types of 8 bits and more are held less half their range, which keeps their order. So data can be
moved and compared as it is stored, and quantized uint8 is simply int8.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.ir import (
    BF16,
    BOOL,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    Array,
    DType,
    Shape,
    SourceTensor,
    Value,
    constant,
    numpy_dtype,
)
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.emitter import run_time_dtype


@dataclass(frozen=True, eq=False, repr=False)
class Element:
    """`name` is numpy's and `code` is ONNX's. A constant is of type `held`, each number less `offset`."""

    name: str
    code: int
    bits: int
    held: DType
    offset: int = 0

    @property
    def numpy(self) -> np.dtype[Any]:
        return numpy_dtype(self.name)

    @property
    def is_float(self) -> bool:
        return self.held.is_float

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("uint")

    @property
    def min(self) -> int:
        """The least number of an integer type."""
        return 0 if self.is_unsigned else -(1 << self.bits - 1)

    @property
    def max(self) -> int:
        return self.min + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name


BOOLEAN = Element("bool", 9, 8, BOOL)
INT8 = Element("int8", 3, 8, I8)
INT16 = Element("int16", 5, 16, I16)
INT32 = Element("int32", 6, 32, I32)
INT64 = Element("int64", 7, 64, I64)
UINT8 = Element("uint8", 2, 8, I8, 1 << 7)
UINT16 = Element("uint16", 4, 16, I16, 1 << 15)
UINT32 = Element("uint32", 12, 32, I32, 1 << 31)
UINT64 = Element("uint64", 13, 64, I64, 1 << 31)
INT4 = Element("int4", 22, 4, I8)
UINT4 = Element("uint4", 21, 4, I8)
FLOAT16 = Element("float16", 10, 16, F16)
BFLOAT16 = Element("bfloat16", 16, 16, BF16)
FLOAT = Element("float32", 1, 32, F32)
DOUBLE = Element("float64", 11, 64, F64)
FLOAT8E4M3FN = Element("float8_e4m3fn", 17, 8, F8E4M3)
FLOAT8E5M2 = Element("float8_e5m2", 19, 8, F8E5M2)
FLOAT8E8M0 = Element("float8_e8m0fnu", 24, 8, F32)

_NATIVE = (BOOLEAN, INT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT, DOUBLE, FLOAT8E4M3FN, FLOAT8E5M2)
_OTHERS = (
    UINT8, UINT16, UINT32, UINT64, INT4, UINT4, FLOAT8E8M0,
    Element("int2", 26, 2, I8),
    Element("uint2", 25, 2, I8),
    Element("float8_e4m3fnuz", 18, 8, F32),
    Element("float8_e5m2fnuz", 20, 8, F32),
    Element("float4_e2m1fn", 23, 4, F32),
    Element("float6_e2m3fn", 27, 6, F32),
    Element("float6_e3m2fn", 28, 6, F32),
)  # fmt: skip
_BY_DTYPE = {element.held: element for element in _NATIVE}
_BY_CODE = {element.code: element for element in (*_NATIVE, *_OTHERS)}
_BY_NAME = {element.name: element for element in _BY_CODE.values()}
_WITHOUT_TOSA_FORM = {8: "string", 14: "complex64", 15: "complex128"}


def float_facts(dtype: np.dtype[Any]) -> np.finfo[Any]:
    """numpy's finfo, for the narrow floats too."""
    if dtype.type in (np.float16, np.float32, np.float64):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def element_of(dtype: np.dtype[Any]) -> Element:
    return _BY_NAME[dtype.name]


def element_coded(code: int) -> Element:
    """The element type that a `TensorProto.DataType` stands for."""
    if code in _WITHOUT_TOSA_FORM:
        raise Refusal(f"{_WITHOUT_TOSA_FORM[code]} tensors, which TOSA does not have")
    if code not in _BY_CODE:
        raise ModelError(f"{code} is not an ONNX element type")
    return _BY_CODE[code]


@dataclass(frozen=True, slots=True)
class Tensor:
    """A tensor of the model: `value` holds it as `element` says."""

    value: Value
    element: Element

    @classmethod
    def native(cls, value: Value) -> Tensor:
        """A tensor whose source type is the value's own."""
        return cls(value, _BY_DTYPE[value.dtype])

    @classmethod
    def from_array(cls, array: Array) -> Tensor:
        """A constant, which is a view of `array` wherever TOSA has its type."""
        element = element_of(array.dtype)
        if element is UINT64 and array.size and int(array.max()) > I64.max:
            raise Refusal(f"the constant {array.max()}, and TOSA 1.0 has no 64-bit integers")
        if element is UINT64:
            array = array.astype(np.int64) - element.offset
        elif element.offset:
            array = np.asarray(array ^ array.dtype.type(element.offset)).view(element.held.numpy)
        return cls(constant(array, element.held), element)

    @classmethod
    def from_numbers(cls, b: Builder, numbers: Value, element: Element) -> Tensor:
        """The inverse of `numbers`. Integers wrap into a narrow type, and floats round to a narrower one."""
        if element.is_float or element is BOOLEAN:
            return cls(b.cast(numbers, element.held), element)
        if numbers.data is not None:
            return cls.from_array(numbers.data.astype(np.int64).astype(element.numpy))
        if element.bits < 8:
            low_bits = b.binary(
                "bitwise_and", b.sub(b.cast(numbers, I32), element.min), (1 << element.bits) - 1
            )
            return cls(b.cast(b.add(low_bits, element.min), I8), element)
        if element is UINT64:
            return cls(b.add(b.cast(numbers, I32), I32.min), element)  # overflows, and says so, below zero
        held = b.cast(numbers, element.held)
        return cls(b.binary("bitwise_xor", held, held.dtype.min) if element.offset else held, element)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def array(self) -> Array | None:
        """A constant's numbers, in the source's type where numpy can compute with that."""
        data = self.value.data
        if data is None or not self.element.offset:
            return data
        return np.asarray(data.astype(np.int64) + self.element.offset).astype(self.element.numpy)

    def numbers(self, b: Builder) -> Value:
        """The numbers themselves: unsigned ones in i32, where one that does not fit is a run-time error."""
        if not self.element.offset:
            return self.value
        is_exact = self.value.data is not None and self.element.bits >= 32
        return b.sub(b.cast(self.value, I64 if is_exact else I32), -self.element.offset)

    def holding(self, value: Value) -> Tensor:
        """Another tensor of this one's type."""
        return Tensor(value, self.element)

    def origin(self, name: str, max_steps: int = 0) -> SourceTensor:
        quantization = self.value.quantization and self.value.quantization.shifted(self.element.offset)
        dtype, offset = self.element.name, self.element.offset
        return SourceTensor(name, self.shape, dtype, quantization, offset=offset, max_steps=max_steps)

    @property
    def run_time_dtype(self) -> DType:
        return run_time_dtype(self.element.held)


Tensors: TypeAlias = tuple[Tensor, ...]
"""An ONNX sequence. Its length is known when converting."""

Item: TypeAlias = Tensor | Tensors | None
"""What a name in a graph stands for. An optional is its content, or None."""
