"""How MLIR spells strings, numbers, arrays and the contents of tensors."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tosaport.ir import BOOL, I4, I48, Array, DType

_LISTED_ELEMENTS = 16
"""A constant up to this size is written as numbers, and a larger one as hexadecimal bytes."""

_CHUNK_BYTES = 1 << 22
_UNPRINTABLE = re.compile(rb"[^ -~]")


def string(text: str) -> str:
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    if not (text.isascii() and text.isprintable()):
        raw = text.encode(errors="surrogateescape")
        text = _UNPRINTABLE.sub(lambda match: b"\\%02X" % match[0][0], raw).decode()
    return f'"{text}"'


def number(value: float, dtype: DType) -> str:
    if dtype is BOOL:
        return "true" if value else "false"
    if not dtype.is_float:
        return str(int(value))
    if not math.isfinite(value):
        bits = np.asarray(value, dtype.numpy).view(f"u{dtype.numpy.itemsize}")
        return f"0x{int(bits):0{dtype.bits // 4}X}"
    # MLIR reads a double, which holds every narrower float exactly, and it insists on the point.
    digits = repr(float(value))
    return digits if "." in digits else digits.replace("e", ".0e")


def typed_number(value: float, dtype: DType) -> str:
    return number(value, dtype) if dtype is BOOL else f"{number(value, dtype)} : {dtype.name}"


def array(dtype: DType, values: Iterable[float]) -> str:
    listed = ", ".join(number(value, dtype) for value in values)
    return f"array<{dtype.name}: {listed}>" if listed else f"array<{dtype.name}>"


def dictionary(entries: Iterable[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{name} = {text}" for name, text in entries) + "}"


def dense(data: Array, dtype: DType) -> Iterator[bytes]:
    """`dense<...>` in pieces, so that a large constant is never held as text."""
    if data.size == 0:
        yield b"dense<>"
    elif _is_splat(data):
        yield f"dense<{number(data.flat[0], dtype)}>".encode()
    elif data.size <= _LISTED_ELEMENTS or dtype is BOOL:
        # LLVM 22 packs the bits of a hexadecimal i1 and LLVM 24 does not, so only a list suits both.
        yield f"dense<{_nested(data, dtype)}>".encode()
    else:
        yield b'dense<"0x'
        yield from (binascii.hexlify(_stored(chunk, dtype).data) for chunk in _chunks(data))
        yield b'">'


def small_dense(values: Iterable[int], dtype: DType) -> str:
    """A vector of integers, with its type."""
    listed = [str(value) for value in values]
    return f"dense<{'[' + ', '.join(listed) + ']' if listed else ''}> : tensor<{len(listed)}x{dtype.name}>"


def _is_splat(data: Array) -> bool:
    if data.size == 1 or not any(data.strides):
        return True
    bits = data.view(f"u{data.itemsize}")
    first = bits.flat[0]
    return bool((bits.flat[:64] == first).all() and bits.min() == bits.max())


def _nested(data: Array, dtype: DType) -> str:
    if dtype is BOOL:  # a mask may be large
        return str(data.tolist()).lower()
    if data.ndim > 1:
        return "[" + ", ".join(_nested(row, dtype) for row in data) + "]"
    return "[" + ", ".join(number(value, dtype) for value in data) + "]"


def _chunks(data: Array) -> Iterator[Array]:
    """Contiguous vectors that together hold `data` in order."""
    if data.nbytes <= _CHUNK_BYTES:
        yield np.ascontiguousarray(data).reshape(-1)
    elif len(data) == 1:
        yield from _chunks(data[0])
    else:
        yield from _chunks(data[: len(data) // 2])
        yield from _chunks(data[len(data) // 2 :])


def _stored(vector: Array, dtype: DType) -> Array:
    """MLIR rounds each element up to whole bytes, and leaves the spare bits zero."""
    raw = vector.view(np.uint8)
    if dtype is I48:
        return raw.reshape(-1, 8)[:, :6].flatten()
    return raw & 0xF if dtype is I4 else raw
