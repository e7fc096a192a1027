"""Elementwise ops: activations, arithmetic, bits, comparisons and selection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tosaport.errors import RunError, VerifyError
from tosaport.ir import BOOL, I8, I16, I32, I64, Array, DType, Op, dtype_of
from tosaport.tosa import numerics
from tosaport.tosa.numerics import extremum, is_integer, require_fits, require_range, unsigned, widened
from tosaport.tosa.rules import broadcast_shape, check_zero_points, same_shape
from tosaport.tosa.table import (
    CONSTANT_SCALAR,
    CONSTANT_VECTOR,
    FLAG,
    NAN_MODE,
    TENSOR,
    Attr,
    AttrKind,
    tosa_op,
)

_ONE = {"input1": TENSOR}
_TWO = {"input1": TENSOR, "input2": TENSOR}
_UNARY: dict[str, Any] = {"shape": same_shape, "elementwise": True}
_BINARY: dict[str, Any] = {"shape": broadcast_shape, "elementwise": True}


def _in_f32(function: Any) -> Callable[..., Any]:
    return lambda *arrays: function(*map(widened, arrays))


for _name, _function in {
    "erf": numerics.erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}.items():
    tosa_op(_name, {"input": TENSOR}, **_UNARY)(_in_f32(_function))

for _name, _function in {
    "bitwise_not": np.invert,
    "ceil": np.ceil,
    "clz": numerics.count_leading_zeros,
    "cos": np.cos,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "logical_not": np.logical_not,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
}.items():
    tosa_op(_name, _ONE, **_UNARY)(_in_f32(_function))

for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"):
    tosa_op(_name, _TWO, **_BINARY)(getattr(np, _name))

for _name in ("equal", "greater", "greater_equal"):
    tosa_op(_name, _TWO, dtype=lambda *_: BOOL, **_BINARY)(_in_f32(getattr(np, _name)))


def _without_overflow(function: np.ufunc, input1: Array, input2: Array) -> Any:
    if input1.dtype == I32.numpy:
        return require_fits(function(input1.astype(I64.numpy), input2.astype(I64.numpy)), I32)
    return function(widened(input1), widened(input2))


@tosa_op("add", _TWO, **_BINARY)
def add(input1: Array, input2: Array) -> Any:
    return _without_overflow(np.add, input1, input2)


@tosa_op("sub", _TWO, **_BINARY)
def sub(input1: Array, input2: Array) -> Any:
    return _without_overflow(np.subtract, input1, input2)


def _check_mul(op: Op) -> None:
    shift = 0 if op.inputs[2].data is None else op.inputs[2].data.item()
    if shift and op.inputs[0].dtype is not I32:
        raise VerifyError("shift must be 0 unless the inputs are i32", f"{shift} for {op.inputs[0].dtype}")
    if not 0 <= shift <= 63:
        raise VerifyError("shift must lie in [0, 63]", str(shift))


@tosa_op(
    "mul",
    {**_TWO, "shift": CONSTANT_SCALAR},
    shape=lambda input1, input2, shift: broadcast_shape(input1, input2),
    dtype=lambda input1, *_: I32 if input1 in (I8, I16) else input1,
    check=_check_mul,
    elementwise=True,
)
def mul(input1: Array, input2: Array, shift: Array) -> Any:
    if not is_integer(input1):
        return widened(input1) * widened(input2)
    bits = shift.item()
    if bits == 0:
        return input1 * input2 if input1.itemsize >= 4 else np.multiply(input1, input2, dtype=I32.numpy)
    product = input1.astype(I64.numpy) * input2.astype(I64.numpy)
    # Shifting in two steps keeps the rounding term from overflowing at a shift of 63.
    return require_fits(((product >> (bits - 1)) + 1) >> 1, I32)


@tosa_op("intdiv", _TWO, **_BINARY)
def intdiv(input1: Array, input2: Array) -> Any:
    if not input2.all():
        raise RunError("the divisor must not be 0")
    dividend, divisor = input1.astype(np.int64), input2.astype(np.int64)
    return require_fits((dividend - np.fmod(dividend, divisor)) // divisor, dtype_of(input1.dtype))


@tosa_op("pow", _TWO, **_BINARY)
def power(input1: Array, input2: Array) -> Any:
    base, exponent = widened(input1), widened(input2)
    defined = np.isfinite(base) & np.isfinite(exponent) & ((base > 0) | ((base == 0) & (exponent > 0)))
    if not defined.all():
        pair = [array[~defined][0] for array in np.broadcast_arrays(base, exponent)]
        raise RunError(f"needs finite operands and a positive base; found {pair[0]} to the power {pair[1]}")
    return np.power(base, exponent)


def _shift_amount(input2: Array) -> Array:
    require_range(input2, 0, 8 * input2.itemsize - 1, "the shift")
    return input2


@tosa_op("arithmetic_right_shift", _TWO, {"round": FLAG}, **_BINARY)
def arithmetic_right_shift(input1: Array, input2: Array, *, round: bool) -> Any:
    shifted = input1 >> _shift_amount(input2)
    if round:  # adds the last bit that was shifted out, if any
        return shifted + (((input1 << 1) >> input2) & 1)
    return shifted


@tosa_op("logical_left_shift", _TWO, **_BINARY)
def logical_left_shift(input1: Array, input2: Array) -> Any:
    return input1 << _shift_amount(input2)


@tosa_op("logical_right_shift", _TWO, **_BINARY)
def logical_right_shift(input1: Array, input2: Array) -> Any:
    return (unsigned(input1) >> unsigned(_shift_amount(input2))).astype(input1.dtype)


@tosa_op("maximum", _TWO, {"nan_mode": NAN_MODE}, **_BINARY)
def maximum(input1: Array, input2: Array, *, nan_mode: str) -> Any:
    return extremum(True, nan_mode)(widened(input1), widened(input2))


@tosa_op("minimum", _TWO, {"nan_mode": NAN_MODE}, **_BINARY)
def minimum(input1: Array, input2: Array, *, nan_mode: str) -> Any:
    return extremum(False, nan_mode)(widened(input1), widened(input2))


def _check_clamp(op: Op) -> None:
    low, high = op.attrs["min_val"], op.attrs["max_val"]
    if math.isnan(low) or math.isnan(high) or low > high:
        raise VerifyError("bounds must be numbers with min_val <= max_val", f"min_val {low}, max_val {high}")


_BOUND = Attr(AttrKind.ELEMENT)


@tosa_op(
    "clamp",
    {"input": TENSOR},
    {"min_val": _BOUND, "max_val": _BOUND, "nan_mode": NAN_MODE},
    check=_check_clamp,
    **_UNARY,
)
def clamp(input: Array, *, min_val: float, max_val: float, nan_mode: str) -> Any:
    if nan_mode == "IGNORE":
        return np.fmin(np.fmax(widened(input), min_val), max_val)
    return widened(input).clip(min_val, max_val)


@tosa_op("abs", _ONE, **_UNARY)
def absolute(input1: Array) -> Any:
    if input1.dtype == np.int32:
        require_range(input1, -I32.max, I32.max, "the input")
    return np.abs(input1)


@tosa_op(
    "negate",
    {**_ONE, "input1_zp": CONSTANT_SCALAR, "output_zp": CONSTANT_SCALAR},
    check=lambda op: check_zero_points(input1_zp=op.inputs[1], output_zp=op.inputs[2]),
    **_UNARY,
)
def negate(input1: Array, input1_zp: Array, output_zp: Array) -> Any:
    if not is_integer(input1):
        return -input1
    dtype = dtype_of(input1.dtype)
    negated = int(input1_zp[0]) + int(output_zp[0]) - input1.astype(np.int64)
    return require_fits(negated, I32) if dtype is I32 else np.clip(negated, dtype.min, dtype.max)


@tosa_op("select", {**_TWO, "input3": TENSOR}, dtype=lambda _, on_true, __: on_true, **_BINARY)
def select(input1: Array, input2: Array, input3: Array) -> Any:
    return np.where(input1, input2, input3)


def _table_dtype(input1: DType, table: DType) -> DType:
    return I32 if input1 is I16 else table


def _check_table(op: Op) -> None:
    input1, table = op.inputs
    entries = 513 if input1.dtype is I16 else 256
    if table.type.is_static and table.size != entries:
        raise VerifyError(f"the table for {input1.dtype} must have {entries} entries", str(table.type))


@tosa_op("table", {**_ONE, "table": CONSTANT_VECTOR}, dtype=_table_dtype, check=_check_table, **_UNARY)
def lookup(input1: Array, table: Array) -> Any:
    if input1.dtype == np.int8:
        return table.take(unsigned(input1) ^ 128)
    entries = table.astype(np.int32)
    index = (input1 >> 7) + 256
    slope = require_fits(np.diff(entries).take(index), I16, "the step between table entries")
    return (entries.take(index) << 7) + slope * (input1 & 0x7F)
