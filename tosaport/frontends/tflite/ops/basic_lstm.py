"""The basic LSTM kernel of early converters: one step, with one matrix for the input and the hidden state."""

from __future__ import annotations

from collections.abc import Sequence

from tosaport.errors import ModelError
from tosaport.frontends.tflite.ops.common import exact_log2, kernel_scale
from tosaport.frontends.tflite.ops.integer_lstm import GATE_SCALE, saturating_sum
from tosaport.frontends.tflite.ops.sigmoids import lstm_table
from tosaport.frontends.tflite.registry import Node, quantization_of
from tosaport.ir import I8, I16, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.fixed_point import (
    divide_by_power_of_two,
    multiply,
    shift_left,
    shift_right,
)
from tosaport.tosa_builder.recipes.rescale import centered, saturate
from tosaport.tosa_builder.recipes.slicing import split
from tosaport.tosa_builder.recipes.tables import gather_entries

_CELL_BITS = 4
"""The integer bits of a quantized cell."""


def basic_lstm(b: Builder, op: Node, x: Value, rest: Sequence[Value | None]) -> list[Value]:
    """Gives the new hidden state and cell, and then the kernel's two scratch tensors."""
    if len(rest) != 4 or not all(rest):
        raise ModelError("the basic kernel takes an input, a hidden state, weights, a bias and a cell")
    hidden, weight, bias, cell = filter(None, rest)
    joined = b.concat([x, hidden], 1)
    step = _float_step if x.dtype.is_float else _uint8_step
    hidden, cell, totals = step(b, joined, weight, bias, cell)
    op.scope.update(b, op.input(1), hidden)
    op.scope.update(b, op.input(4), cell)
    return [hidden, cell, joined, totals]


def _float_step(b: Builder, x: Value, weight: Value, bias: Value, cell: Value) -> tuple[Value, Value, Value]:
    totals = fully_connected(b, x, weight, bias)
    admitted, fresh, kept, shown = split(b, totals, 1, [cell.shape[1]] * 4)
    cell = b.add(b.mul(b.op("sigmoid", admitted), b.op("tanh", fresh)), b.mul(b.op("sigmoid", kept), cell))
    return b.mul(b.op("sigmoid", shown), b.op("tanh", cell)), cell, totals


def _uint8_step(b: Builder, x: Value, weight: Value, bias: Value, cell: Value) -> tuple[Value, Value, Value]:
    """The kernel takes the input and the hidden state to be in 128ths around 128, whatever the file says."""
    if (
        x.dtype is not I8
        or cell.dtype is not I16
        or exact_log2(quantization_of(cell).scale) != _CELL_BITS - 15
    ):
        raise ModelError("a quantized basic kernel needs uint8 data, and an int16 cell with the scale 2^-11")
    sums = fully_connected(b, x, weight, bias, weight_zp=quantization_of(weight).zero_point)
    multiplier, shift = kernel_scale(quantization_of(bias).scale / GATE_SCALE)
    # LiteRT has only an optimized kernel, in which both roundings take halves up.
    scaled = multiply(b, shift_left(b, sums, max(31 - int(shift[0]), 0)), multiplier)
    totals = saturate(b, shift_right(b, scaled, max(int(shift[0]) - 31, 0), round=True), I16)
    admitted, fresh, kept, shown = split(b, totals, 1, [cell.shape[1]] * 4)
    logistic, tanh = (b.const(lstm_table(is_tanh, 3)) for is_tanh in (False, True))

    def gated(gate: Value, x: Value) -> Value:
        return multiply(b, centered(b, gather_entries(b, gate, logistic)), centered(b, x), width=16)

    added = divide_by_power_of_two(b, gated(admitted, gather_entries(b, fresh, tanh)), _CELL_BITS)
    cell = saturating_sum(b, added, gated(kept, cell))
    hidden = gated(shown, gather_entries(b, saturating_sum(b, cell, cell), tanh))
    return saturate(b, divide_by_power_of_two(b, hidden, 8), I8), cell, totals
