"""Ops that reduce one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from tosaport.ir import I32, Array, Shape, TensorType
from tosaport.tosa.numerics import extremum, is_integer, require_fits, widened
from tosaport.tosa.rules import check_axis
from tosaport.tosa.table import AXIS, NAN_MODE, WITH_AXES, tosa_op

_LONGEST_F32_SUM = 256

_INPUT = {"input": WITH_AXES}
_AXIS = {"axis": AXIS}
_AXIS_AND_NAN_MODE = {"axis": AXIS, "nan_mode": NAN_MODE}


def _kept_axis(input: TensorType, *, axis: int, **_: Any) -> Shape:
    check_axis(input, axis)
    return (*input.shape[:axis], 1, *input.shape[axis + 1 :])


def _dropped_axis(input: TensorType, *, axis: int, **_: Any) -> Shape:
    check_axis(input, axis)
    return (*input.shape[:axis], *input.shape[axis + 1 :])


@tosa_op("argmax", _INPUT, _AXIS_AND_NAN_MODE, shape=_dropped_axis, dtype=lambda *_, **__: I32)
def argmax(input: Array, *, axis: int, nan_mode: str) -> Any:
    values = widened(input)
    if nan_mode == "IGNORE":
        return (values == np.fmax.reduce(values, axis, keepdims=True)).argmax(axis)
    return values.argmax(axis)


@tosa_op("reduce_all", _INPUT, _AXIS, shape=_kept_axis)
def reduce_all(input: Array, *, axis: int) -> Any:
    return input.all(axis, keepdims=True)


@tosa_op("reduce_any", _INPUT, _AXIS, shape=_kept_axis)
def reduce_any(input: Array, *, axis: int) -> Any:
    return input.any(axis, keepdims=True)


@tosa_op("reduce_max", _INPUT, _AXIS_AND_NAN_MODE, shape=_kept_axis)
def reduce_max(input: Array, *, axis: int, nan_mode: str) -> Any:
    return extremum(True, nan_mode).reduce(widened(input), axis, keepdims=True)


@tosa_op("reduce_min", _INPUT, _AXIS_AND_NAN_MODE, shape=_kept_axis)
def reduce_min(input: Array, *, axis: int, nan_mode: str) -> Any:
    return extremum(False, nan_mode).reduce(widened(input), axis, keepdims=True)


@tosa_op("reduce_product", _INPUT, _AXIS, shape=_kept_axis)
def reduce_product(input: Array, *, axis: int) -> Any:
    return widened(input).prod(axis, keepdims=True)


@tosa_op("reduce_sum", _INPUT, _AXIS, shape=_kept_axis)
def reduce_sum(input: Array, *, axis: int) -> Any:
    if input.shape[axis] == 1:  # as when the op is folded away; numpy would turn -0.0 into 0.0
        return input
    if not is_integer(input):
        # numpy adds pairwise only along memory. Across it, the error grows with the length.
        floats = widened(input)
        is_long_chain = floats.shape[axis] > _LONGEST_F32_SUM and floats.strides[axis] != floats.itemsize
        return np.add.reduce(floats, axis, np.float64 if is_long_chain else None, keepdims=True)
    total = input.sum(axis, np.int64, keepdims=True)
    return require_fits(total, I32, "the sum") if input.dtype == np.int32 else total
