"""Decodes numbers and the contents of constant tensors. Text that is wrong raises ValueError."""

from __future__ import annotations

import binascii
import re
from typing import Any

import numpy as np

from tosaport.ir import BOOL, I48, Array, DType, Shape, TensorType
from tosaport.tosa.numerics import rounded_once

_INTEGER = re.compile(r"-?(?:[0-9]{1,20}|0x[0-9a-fA-F]{1,16})")
_FLOAT = re.compile(r"-?[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_BLANKED = bytes.maketrans(b"[]\t\r\n", b"     ")
_CHUNK_BYTES = 1 << 20


def parse_number(literal: str, dtype: DType) -> Any:
    """The value that `dtype` makes of a literal. A float is numpy's, which keeps the bits of a NaN."""
    if literal in ("true", "false") and dtype is BOOL:
        return literal == "true"
    if dtype.is_float and _FLOAT.fullmatch(literal):
        return _rounded(np.float64(literal), dtype)[()]
    if not _INTEGER.fullmatch(literal):
        raise ValueError(f"{literal[:40]!r} is not a number of type {dtype}")
    integer = int(literal, 16 if "x" in literal else 10)
    if not dtype.is_float:
        _check_range(integer, integer, dtype)
        return bool(integer) if dtype is BOOL else (integer - dtype.min) % (1 << dtype.bits) + dtype.min
    if not 0 <= integer < 1 << dtype.bits:
        raise ValueError(f"{literal} does not fit in the bits of {dtype}")
    return np.asarray(integer, f"u{dtype.numpy.itemsize}").view(dtype.numpy)[()]


def _rounded(numbers: Array | np.float64, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return rounded_once(np.asarray(numbers), dtype)


def _check_range(least: int, most: int, dtype: DType) -> None:
    """A signless integer may be written as either its signed or its unsigned value."""
    if least < (-1 if dtype is BOOL else dtype.min) or most >= 1 << dtype.bits:
        raise ValueError(f"{most if most >= 1 << dtype.bits else least} does not fit in {dtype}")


def from_literal(text: bytes, type: TensorType) -> Array:
    """What stands between `dense<` and `>`: nothing, one number for all, or nested lists."""
    if not text.strip() or (type.size == 0 and not text.translate(None, b"[], \t\r\n")):
        if type.size:
            raise ValueError(f"{type} needs {type.size} elements; found none")
        return np.empty(type.shape, type.dtype.numpy)
    if not text.startswith(b"["):
        return _splat(
            np.array(parse_number(text.decode("latin-1").strip(), type.dtype), type.dtype.numpy), type
        )
    structure = text.translate(None, _ALL_BUT_STRUCTURE)
    count = structure.count(b",") + 1
    if count != type.size:
        raise ValueError(f"{type} needs {type.size} elements; found {count}")
    if structure != _nesting(type.shape):
        raise ValueError(f"the lists are not nested like {type}")
    flat = text.translate(_BLANKED)
    chunks, start = [], 0
    while start <= len(flat):
        end = flat.find(b",", start + _CHUNK_BYTES)
        end = len(flat) if end < 0 else end
        chunks.append(_numbers(flat[start:end], type.dtype))
        start = end + 1
    return np.concatenate(chunks).reshape(type.shape)


def _splat(element: Array, type: TensorType) -> Array:
    return element.reshape(type.shape) if type.size == 1 else np.broadcast_to(element.reshape(()), type.shape)


def _nesting(shape: Shape) -> bytes:
    pattern = b""
    for dim in reversed(shape):
        pattern = b"[" + (pattern + b",") * (dim - 1) + pattern + b"]"
    return pattern


def _numbers(listed: bytes, dtype: DType) -> Array:
    if dtype is BOOL:
        listed = listed.replace(b"true", b"1").replace(b"false", b"0")
    is_decimal = not listed.translate(None, b"0123456789-, " + (b".eE+" if dtype.is_float else b""))
    if not is_decimal or (dtype.is_integer and dtype.bits == 64) or listed.isspace():
        items = listed.decode("latin-1").split(",")
        return np.array([parse_number(item.strip(), dtype) for item in items], dtype.numpy)
    numbers = np.loadtxt(
        [listed.decode()], np.float64 if dtype.is_float else np.int64, delimiter=",", ndmin=1
    )
    if dtype.is_float:
        return _rounded(numbers, dtype)
    _check_range(int(numbers.min()), int(numbers.max()), dtype)
    return _sign_extended(numbers.astype(dtype.numpy), dtype)


def decode_hex(digits: memoryview) -> bytes:
    try:
        return binascii.unhexlify(digits)
    except binascii.Error:
        raise ValueError("the data is not pairs of hexadecimal digits") from None


def from_bytes(data: bytes, type: TensorType) -> Array:
    """What a hexadecimal `dense` holds: a blob, one element for all, or LLVM 22's packed bits of i1."""
    if type.dtype is BOOL and type.size != len(data) == (type.size + 7) // 8:
        bits = np.unpackbits(np.frombuffer(data, np.uint8), count=type.size, bitorder="little")
        return bits.view(bool).reshape(type.shape)
    if len(data) == _width(type.dtype):
        return _splat(from_blob(data, type.with_shape(())), type)
    return from_blob(data, type)


def from_blob(data: bytes | memoryview, type: TensorType) -> Array:
    """MLIR's storage: little-endian, with each element in whole bytes."""
    dtype, width, raw = type.dtype, _width(type.dtype), np.frombuffer(data, np.uint8)
    if raw.size != width * type.size:
        raise ValueError(f"{type} needs {width * type.size} bytes; found {raw.size}")
    if dtype is I48:
        raw = np.pad(raw.reshape(-1, width), ((0, 0), (0, 2))).reshape(-1)
    vector: Array = raw != 0 if dtype is BOOL else _sign_extended(raw.view(dtype.numpy), dtype)
    return vector.reshape(type.shape)


def _width(dtype: DType) -> int:
    return (dtype.bits + 7) // 8


def _sign_extended(array: Array, dtype: DType) -> Array:
    spare = 8 * array.itemsize - dtype.bits
    return (array << spare) >> spare if spare and dtype is not BOOL else array
