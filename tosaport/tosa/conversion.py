"""Ops that change the element type: CAST and RESCALE."""

from __future__ import annotations

from typing import Any

import numpy as np

from tosaport.errors import RunError, VerifyError
from tosaport.ir import BOOL, I8, I16, I32, I48, Array, DType, Op, Shape, TensorType, Value
from tosaport.tosa.numerics import apply_scale, is_integer, require_fits, require_range, unsigned, widened
from tosaport.tosa.rules import common_dim, same_shape
from tosaport.tosa.table import CONSTANT_SCALAR, CONSTANT_VECTOR, FLAG, TENSOR, Attr, AttrKind, tosa_op

ROUNDING_MODE = Attr(AttrKind.ENUM, "SINGLE_ROUND", choices=("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"))


@tosa_op("cast", {"input": TENSOR}, shape=same_shape, kernel_takes_dtype=True, elementwise=True)
def cast(input: Array, *, dtype: DType) -> Any:
    if dtype is BOOL or dtype.is_float or is_integer(input):
        return widened(input).astype(dtype.numpy)
    if np.isnan(input).any():
        raise RunError("a NaN has no integer value")
    # f32 cannot hold the bounds of i32.
    exact = input.astype(np.float64) if dtype.bits > 16 else widened(input)
    return np.clip(np.rint(exact), dtype.min, dtype.max).astype(dtype.numpy)


def _rescale_shape(
    input: TensorType, multiplier: TensorType, shift: TensorType, *_: TensorType, per_channel: bool, **__: Any
) -> Shape:
    if per_channel and input.rank == 0:
        raise VerifyError("per_channel needs an input of at least rank 1", str(input))
    channels = input.shape[-1] if per_channel else 1
    common_dim("the numbers of channels, multipliers and shifts", channels, *multiplier.shape, *shift.shape)
    return input.shape


def _check_rescale_side(side: str, tensor: Value, zero_point: Value, is_unsigned: bool) -> None:
    if is_unsigned and tensor.dtype.bits > 16:
        raise VerifyError(f"an unsigned {side} must have 8 or 16 bits", str(tensor.dtype))
    if zero_point.data is None or tensor.dtype.bits == I8.bits:
        return
    allowed = (0, 32768) if is_unsigned and tensor.dtype.bits == I16.bits else (0,)
    found = int((unsigned(zero_point.data) if is_unsigned else zero_point.data)[0])
    if found not in allowed:
        rule = f"{side}_zp must be {' or '.join(map(str, allowed))} for {tensor.dtype}"
        raise VerifyError(rule, str(found))


def _check_rescale(op: Op) -> None:
    input, multiplier, _, input_zp, output_zp = op.inputs
    scale32 = op.attrs["scale32"]
    _check_rescale_side("input", input, input_zp, op.attrs["input_unsigned"])
    _check_rescale_side("output", op.output, output_zp, op.attrs["output_unsigned"])
    if multiplier.dtype is not (I32 if scale32 else I16):
        raise VerifyError("multiplier must be i32 with scale32, else i16", f"{multiplier.dtype}, {scale32=}")
    if scale32 and input.dtype is I48:
        raise VerifyError("an i48 input needs scale32 = false", "scale32 = true")
    if not scale32 and op.attrs["rounding_mode"] == "DOUBLE_ROUND":
        raise VerifyError("DOUBLE_ROUND needs scale32 = true", "scale32 = false")


def _require_within_shift(value: Array, shift: Array) -> None:
    """The specification defines a 32-bit scaling only for values below 2^(shift - 1) in magnitude."""
    if value.size == 0 or max(-int(value.min()) - 1, int(value.max())) < 1 << (int(shift.min()) - 1):
        return
    limit = 1 << (shift - 1)
    outside = (value < -limit) | (value >= limit)
    if outside.any():
        found = [array[outside][0] for array in np.broadcast_arrays(value, shift)]
        raise RunError(f"the input must be below 2^(shift - 1); found {found[0]} with shift {found[1]}")


@tosa_op(
    "rescale",
    {
        "input": TENSOR,
        "multiplier": CONSTANT_VECTOR,
        "shift": CONSTANT_VECTOR,
        "input_zp": CONSTANT_SCALAR,
        "output_zp": CONSTANT_SCALAR,
    },
    {
        "scale32": Attr(AttrKind.BOOL, default=True),
        "rounding_mode": ROUNDING_MODE,
        "per_channel": FLAG,
        "input_unsigned": FLAG,
        "output_unsigned": FLAG,
    },
    shape=_rescale_shape,
    dtype=lambda *dtypes, **_: dtypes[-1],
    check=_check_rescale,
    kernel_takes_dtype=True,
    elementwise=True,
)
def rescale(
    input: Array,
    multiplier: Array,
    shift: Array,
    input_zp: Array,
    output_zp: Array,
    *,
    scale32: bool,
    rounding_mode: str,
    per_channel: bool,
    input_unsigned: bool,
    output_unsigned: bool,
    dtype: DType,
) -> Any:
    require_range(multiplier, 0, I32.max, "the multiplier")
    require_range(shift, 2, 62, "the shift")
    low, high = dtype.min, dtype.max
    if input_unsigned:
        input, input_zp = unsigned(input), unsigned(input_zp)
    if output_unsigned:
        output_zp, low, high = unsigned(output_zp), 0, high - low
    value = np.atleast_1d(input.astype(np.int32) - int(input_zp[0]) if input_zp[0] else input)
    multiplier, shift = multiplier.astype(np.int64), shift.astype(np.int64)
    if scale32:
        _require_within_shift(value, shift)
    scaled = apply_scale(value, multiplier, shift, rounding_mode == "DOUBLE_ROUND")
    if not scale32:
        require_fits(scaled, I32, "the scaled value")
    scaled += int(output_zp[0])
    return np.clip(scaled, low, high, out=scaled).astype(dtype.numpy).reshape(input.shape)
