"""Element types and tensor types."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

UNKNOWN = -1
"""The size of a dimension that is not known until run time: MLIR's `?`."""


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The numpy dtype called `name`, which may be one that ml_dtypes adds."""
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (registers its names; slow, so only on demand)
    return np.dtype(name)


def unbroadcast(array: Array) -> Array:
    """The elements that `array` stores: each axis that only repeats them has size 1."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]


class DType:
    """An element type, named as in MLIR. There is one instance of each, so compare with `is`."""

    def __init__(
        self, name: str, kind: Literal["bool", "int", "uint", "float"], bits: int, storage: str
    ) -> None:
        self.name, self.kind, self.bits, self.storage = name, kind, bits, storage
        self.is_float = kind == "float"
        self.is_integer = kind in ("int", "uint")
        # Of an integer type.
        self.min = -(1 << bits - 1) if kind == "int" else 0
        self.max = self.min + (1 << bits) - 1

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """How arrays hold it: i4 and i48 sit, sign-extended, in the next wider integer."""
        return numpy_dtype(self.storage)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_named, (self.name,)


BOOL = DType("i1", "bool", 1, "bool")
I8 = DType("i8", "int", 8, "int8")
I16 = DType("i16", "int", 16, "int16")
I32 = DType("i32", "int", 32, "int32")
I64 = DType("i64", "int", 64, "int64")
U8 = DType("ui8", "uint", 8, "uint8")
U16 = DType("ui16", "uint", 16, "uint16")
U32 = DType("ui32", "uint", 32, "uint32")
U64 = DType("ui64", "uint", 64, "uint64")
F16 = DType("f16", "float", 16, "float16")
BF16 = DType("bf16", "float", 16, "bfloat16")
F32 = DType("f32", "float", 32, "float32")
F64 = DType("f64", "float", 64, "float64")
F8E4M3 = DType("f8E4M3FN", "float", 8, "float8_e4m3fn")
F8E5M2 = DType("f8E5M2", "float", 8, "float8_e5m2")
I4 = DType("i4", "int", 4, "int8")
I48 = DType("i48", "int", 48, "int64")
INDEX = DType("index", "int", 64, "int64")

_NATIVE = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, F8E4M3, F8E5M2)
_BY_STORAGE = {dtype.storage: dtype for dtype in _NATIVE}
DTYPES = {dtype.name: dtype for dtype in (*_NATIVE, I4, I48, INDEX)}


def dtype_named(name: str) -> DType:
    return DTYPES[name]


def dtype_of(dtype: DTypeLike) -> DType:
    """The element type that fills a numpy dtype. Raises KeyError where there is none."""
    return _BY_STORAGE[np.dtype(dtype).type.__name__.replace("longlong", "int64")]


class TensorType(NamedTuple):
    """A tensor's shape and element type.

    An unranked tensor (`*`) has an empty `shape` and `ranked` false. `scalar` marks a bare element,
    as in the body of a linalg op, rather than a tensor of rank 0.
    """

    shape: Shape
    dtype: DType
    ranked: bool = True
    scalar: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        return self.ranked and UNKNOWN not in self.shape

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(self.shape, dtype, self.ranked, self.scalar)

    def admits_shape_of(self, other: TensorType) -> bool:
        """Whether one tensor could have both shapes."""
        if not (self.ranked and other.ranked) or self.shape == other.shape:
            return True
        return self.rank == other.rank and all(
            UNKNOWN in (a, b) or a == b for a, b in zip(self.shape, other.shape, strict=True)
        )

    def __repr__(self) -> str:
        if self.scalar:
            return self.dtype.name
        dims = "".join("?x" if dim == UNKNOWN else f"{dim}x" for dim in self.shape) if self.ranked else "*x"
        return f"tensor<{dims}{self.dtype.name}>"
