"""Sums of products through BLAS, exact for integers, and the `acc_type` rule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import BF16, F8E4M3, F8E5M2, F16, F32, I8, I16, I32, I48, U8, U16, Array, DType, Op
from tosaport.tosa.numerics import is_integer, require_fits, widened

CONV_ACCUMULATORS: Mapping[DType, tuple[DType, ...]] = {
    I8: (I32,), I16: (I48,), F8E4M3: (F16,), F8E5M2: (F16,), F16: (F32, F16), BF16: (F32,), F32: (F32,),
}  # fmt: skip
"""The `acc_type`s allowed for each input storage type. The builder chooses the first."""

POOL_ACCUMULATORS: Mapping[DType, tuple[DType, ...]] = {**CONV_ACCUMULATORS, I16: (I32,)}

F32_EXACT_INTEGERS = 1 << 24


def check_acc_type(op: Op, allowed: Mapping[DType, tuple[DType, ...]]) -> None:
    storage, acc_type = op.inputs[0].dtype, op.attrs["acc_type"]
    storage = {U8: I8, U16: I16}.get(storage, storage)
    if storage in allowed and acc_type not in allowed[storage]:
        choices = " or ".join(map(str, allowed[storage]))
        raise VerifyError(f"acc_type for {storage} input must be {choices}", str(acc_type))


def product_dtype(input: DType, *_: DType, **__: Any) -> DType:
    """The usual result type of a convolution or matrix product."""
    return {I8: I32, I16: I48, F8E4M3: F16, F8E5M2: F16}.get(input, input)


def magnitude(dtype: np.dtype[Any], zero_point: int = 0) -> int:
    """The largest distance from `zero_point` that an integer type can hold."""
    limits = np.iinfo(dtype)
    return max(limits.max - zero_point, zero_point - limits.min)


def centered(array: Array, zero_point: Array) -> Array:
    """`array - zero_point` as floats. f32 holds every 8- and 16-bit integer."""
    # A weight mapped from a file may be misaligned, which BLAS cannot take.
    floats = np.require(array, np.float64 if array.dtype == np.float64 else np.float32, "A")
    return floats - int(zero_point[0]) if zero_point[0] else floats


def exact_matmul(left: Array, right: Array, largest_product: int) -> Array:
    """The integer product of f32 matrices that hold integers.

    f32 adds integers exactly while the sum of absolute products stays within 2^24, in any order. So a
    longer reduction is cut into parts that do, or, where those would be tiny, done in f64.
    """
    depth, part = left.shape[-1], F32_EXACT_INTEGERS // largest_product
    if depth <= part:
        return np.asarray(np.matmul(left, right), np.int32)
    if part < 64:
        return np.asarray(np.matmul(left, right, dtype=np.float64), np.int64)
    total = np.matmul(left[..., :part], right[..., :part, :]).astype(np.float64)
    for start in range(part, depth, part):
        total += np.matmul(left[..., start : start + part], right[..., start : start + part, :])
    return np.asarray(total, np.int64)


def largest_product(input: Array, input_zp: Array, weight: Array, weight_zp: Array) -> int | None:
    """A bound on each product's magnitude, or None for floats."""
    if not is_integer(input):
        return None
    return magnitude(input.dtype, int(input_zp[0])) * magnitude(weight.dtype, int(weight_zp[0]))


def multiply_matrices(left: Array, right: Array, largest: int | None) -> Array:
    return np.matmul(left, right) if largest is None else exact_matmul(left, right, largest)


def as_accumulated(total: Array, acc_type: DType) -> Array:
    """A float sum with only the precision and range of its accumulator."""
    return widened(total.astype(np.float16)) if acc_type is F16 else total


def with_bias(total: Array, bias: Array, dtype: DType, acc_type: DType) -> Array:
    """Adds `bias` to sums of products, which it may overwrite. Integer sums may be held as floats."""
    if dtype.is_float:
        total = as_accumulated(total, acc_type)
        total += widened(bias)
        return total
    if total.itemsize == 4 and np.abs(bias, dtype=np.int64).max() <= I32.max - F32_EXACT_INTEGERS:
        return np.asarray(total.astype(np.int32) + bias)
    return require_fits(total.astype(np.int64) + bias, dtype, "the accumulator")
