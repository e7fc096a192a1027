"""AVG_POOL2D and MAX_POOL2D."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import I32, Array, DType, Op, Shape, TensorType, dtype_of
from tosaport.tosa.accumulation import POOL_ACCUMULATORS, as_accumulated, check_acc_type
from tosaport.tosa.movement import padded
from tosaport.tosa.numerics import Scaling, extremum, is_integer, reciprocal_scale, require_fits, widened
from tosaport.tosa.rules import check_at_least, check_zero_points
from tosaport.tosa.table import ACC_TYPE, CONSTANT_SCALAR, NAN_MODE, RANK4, sizes, tosa_op
from tosaport.tosa.windows import window_counts, windows

_WINDOW = {"kernel": sizes(2), "stride": sizes(2), "pad": sizes(4)}


def _pool_shape(
    input: TensorType, *_: TensorType, kernel: Shape, stride: Shape, pad: Shape, **__: Any
) -> Shape:
    check_at_least(1, kernel=kernel)
    if max(pad[:2]) >= kernel[0] or max(pad[2:]) >= kernel[1]:
        raise VerifyError("padding must be smaller than the kernel", f"pad {pad} for kernel {kernel}")
    return input.shape[0], *window_counts(input.shape[1:3], kernel, pad, stride, (1, 1)), input.shape[3]


def _reduce_windows(
    combine: np.ufunc, input: Array, fill: Any, kernel: Shape, stride: Shape, pad: Shape
) -> Array:
    """Reduces down the rows and then along the columns, which takes h + w passes rather than h * w."""
    result = padded(input, (0, 0, *pad, 0, 0), fill)
    if result.shape[1:3] == kernel:
        columns = combine.reduce(result, 1, result.dtype, keepdims=True)
        return np.asarray(combine.reduce(columns, 2, result.dtype, keepdims=True))
    for taps, steps in (((kernel[0], 1), (stride[0], 1)), ((1, kernel[1]), (1, stride[1]))):
        view = windows(result, taps, steps, (1, 1))
        if view.size < 64 * max(taps) ** 2:  # too few windows for a call per tap to pay
            result = combine.reduce(view, (3, 4), view.dtype)
            continue
        first, *rest = (view[:, :, :, y, x] for y, x in np.ndindex(taps))
        result = combine(first, rest[0]) if rest else first
        for tap in rest[1:]:
            combine(result, tap, out=result)
    return result


@lru_cache(64)
def _divisors(size: Shape, kernel: Shape, stride: Shape, pad: Shape) -> tuple[Array, Scaling]:
    """How many inputs each window holds, and how an integer sum is divided by that."""
    counts = np.array([math.prod(kernel)])
    if any(pad):
        counts = _reduce_windows(np.add, np.ones((1, *size, 1), np.int32), 0, kernel, stride, pad)
    return counts, Scaling(*reciprocal_scale(counts))


def _check_avg_pool(op: Op) -> None:
    check_acc_type(op, POOL_ACCUMULATORS)
    check_zero_points(input_zp=op.inputs[1], output_zp=op.inputs[2])


@tosa_op(
    "avg_pool2d",
    {"input": RANK4, "input_zp": CONSTANT_SCALAR, "output_zp": CONSTANT_SCALAR},
    {**_WINDOW, "acc_type": ACC_TYPE},
    shape=_pool_shape,
    check=_check_avg_pool,
)
def avg_pool(
    input: Array,
    input_zp: Array,
    output_zp: Array,
    *,
    kernel: Shape,
    stride: Shape,
    pad: Shape,
    acc_type: DType,
) -> Any:
    counts, division = _divisors(input.shape[1:3], kernel, stride, pad)
    if not is_integer(input):
        total = _reduce_windows(np.add, widened(input), 0, kernel, stride, pad)
        return as_accumulated(total, acc_type) / counts.astype(total.dtype)
    total = _reduce_windows(np.add, input.astype(np.int64) - input_zp.item(), 0, kernel, stride, pad)
    mean = division(require_fits(total, I32, "the sum")) + output_zp.item()
    dtype = dtype_of(input.dtype)
    return np.minimum(np.maximum(mean, dtype.min), dtype.max)


@tosa_op("max_pool2d", {"input": RANK4}, {**_WINDOW, "nan_mode": NAN_MODE}, shape=_pool_shape)
def max_pool(input: Array, *, kernel: Shape, stride: Shape, pad: Shape, nan_mode: str) -> Any:
    neutral = np.iinfo(input.dtype).min if is_integer(input) else np.nan if nan_mode == "IGNORE" else -np.inf
    return _reduce_windows(extremum(True, nan_mode), widened(input), neutral, kernel, stride, pad)
