"""How far from 0 an integer result can be, whatever the inputs. Only one that may not fit needs a check."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tosaport.ir import I32, I48, Array, DType, Op, Value
from tosaport.tosa.accumulation import magnitude
from tosaport.tosa.numerics import extremes

_PRODUCTS = ("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d", "matmul")
_WITHIN_THE_FIRST = {
    "abs", "negate", "intdiv", "arithmetic_right_shift", "reduce_max", "reduce_min",
    "reshape", "reverse", "slice", "tile", "transpose", "gather",
}  # fmt: skip
_WITHIN_THE_LARGEST = {"maximum", "minimum", "select", "concat", "pad"}
_INTERPOLATED_TABLE = 1 << 22


class Magnitudes:
    """Bounds for lowered values, whose shapes are static. A bound is on the exact result, before it wraps."""

    def __init__(self) -> None:
        self._known: dict[Value, float] = {}

    def note(self, value: Value, bound: float) -> None:
        if value.dtype.is_integer and bound <= value.dtype.max:
            self._known[value] = bound

    def _of(self, value: Value) -> float:
        if value.data is not None:
            return float(max(map(abs, extremes(value.data))))
        return self._known.get(value, -value.dtype.min)

    def _centered(self, value: Value) -> float:
        """A narrow integer may be unsigned, or have a zero point."""
        return self._of(value) if value.dtype.bits >= 32 else 1 << value.dtype.bits

    def of_result(self, op: Op, inputs: Sequence[Value]) -> float:
        """Infinite where nothing is known, and for any type but i32 and i48."""
        if len(op.outputs) != 1 or op.output.dtype not in (I32, I48):
            return math.inf
        if op.name in _WITHIN_THE_FIRST:
            return self._of(inputs[0])
        if op.name in _WITHIN_THE_LARGEST:
            return max(self._of(value) for value in inputs if value.dtype is op.output.dtype)
        if op.name in _PRODUCTS:
            bias = 0 if op.name == "matmul" else self._of(inputs[2])
            return sum_of_products(op.name, inputs, enough=op.output.dtype.max - bias) + bias
        match op.name, inputs:
            case "add" | "sub", [left, right]:
                return self._of(left) + self._of(right)
            case "mul", [left, right, shift] if shift.data is not None:
                return self._of(left) * self._of(right) * 2.0 ** -int(shift.data.item()) + 1
            case "reduce_sum", [terms]:
                return self._of(terms) * terms.shape[int(op.attrs["axis"])]
            case "cast", [source] if not source.dtype.is_float and source.dtype.bits < 32:
                return self._centered(source)
            case "rescale", [source, multiplier, shift, *_]:
                return self._centered(source) * largest_scale(multiplier.data, shift.data) + 1
            case "table", _:
                return _INTERPOLATED_TABLE
        return math.inf


def largest_scale(multiplier: Array | None, shift: Array | None) -> float:
    """Of a RESCALE. None stands for an operand that is known only at run time."""
    if multiplier is None or shift is None:
        return math.inf
    return float(np.ldexp(multiplier.astype(np.float64), -shift.astype(np.int32)).max())


def sum_of_products(name: str, inputs: Sequence[Value], enough: float) -> float:
    """For a convolution or MATMUL. It reads the weights only if their type gives no bound within `enough`."""
    input, weight, *_, input_zp, weight_zp = inputs
    summed = {"matmul": (1,), "depthwise_conv2d": (0, 1)}.get(name, tuple(range(1, weight.rank)))
    factor, depth = _farthest(input.dtype, input_zp), math.prod(weight.shape[axis] for axis in summed)
    bound = factor * depth * _farthest(weight.dtype, weight_zp)
    if bound <= enough or weight.data is None or weight_zp.data is None:
        return bound
    distances = np.abs(np.subtract(weight.data, weight_zp.data.item(), dtype=np.int32))
    return factor * int(distances.sum(summed, np.int64).max())


def _farthest(dtype: DType, zero_point: Value) -> int:
    if zero_point.data is None:
        return dtype.max - dtype.min
    return magnitude(dtype.numpy, zero_point.data.item())
