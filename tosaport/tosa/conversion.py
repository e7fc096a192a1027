"""Ops that change the element type: CAST and RESCALE."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tosaport.errors import RunError, VerifyError
from tosaport.ir import BOOL, I8, I16, I32, I48, Array, DType, Op, Shape, TensorType, Value
from tosaport.tosa.numerics import extremes, is_integer, widened
from tosaport.tosa.requantization import Requantizer, zero_point_of
from tosaport.tosa.rules import common_dim, same_shape
from tosaport.tosa.table import CONSTANT_SCALAR, CONSTANT_VECTOR, FLAG, TENSOR, Attr, AttrKind, tosa_op

ROUNDING_MODE = Attr(AttrKind.ENUM, "SINGLE_ROUND", choices=("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"))


@tosa_op("cast", {"input": TENSOR}, shape=same_shape, kernel_takes_dtype=True, elementwise=True)
def cast(input: Array, *, dtype: DType) -> Any:
    if dtype is BOOL or dtype.is_float or is_integer(input):
        return widened(input).astype(dtype.numpy)
    rounded = np.rint(widened(input))
    least, greatest = extremes(rounded)
    if math.isnan(least):
        raise RunError("a NaN has no integer value")
    if least < dtype.min or greatest > dtype.max:
        return _saturated(rounded, dtype)
    return rounded.astype(dtype.numpy)


def _saturated(whole: Array, dtype: DType) -> Any:
    if dtype.bits <= 16:
        return whole.clip(dtype.min, dtype.max).astype(dtype.numpy)
    # The floats hold the number after the upper bound, but not the bound itself.
    beyond = whole >= float(dtype.max + 1)
    inside = np.where(beyond, 0, whole.clip(float(dtype.min), None)).astype(dtype.numpy)
    return np.where(beyond, dtype.max, inside)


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
    found = zero_point_of(zero_point.data, is_unsigned)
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
def rescale(input: Array, *operands: Array, **attrs: Any) -> Any:
    return Requantizer(input.size, *operands, **attrs)(input)
