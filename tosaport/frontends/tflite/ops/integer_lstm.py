"""The integer LSTM: gates and cell in 16 bits, as LiteRT or TFLite Micro rounds them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops import sigmoids, weighted
from tosaport.frontends.tflite.ops.common import exact_log2, kernel_scale
from tosaport.frontends.tflite.ops.lstm_operands import LstmOperands
from tosaport.frontends.tflite.registry import Node, per_tensor, quantization_of
from tosaport.ir import I8, I16, I32, I48, Array, DType, Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import quantized
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.fixed_point import (
    divide_by_power_of_two,
    inverse_square_root,
    scale_by,
    shift_right,
    split_bits,
)
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, centered, rescale
from tosaport.tosa_builder.recipes.slicing import split
from tosaport.tosa_builder.recipes.tables import gather_entries

GATE_SCALE = 2.0**-12
"""Of a gate's sum. Its activation has 15 fractional bits."""

MAX_NORMALIZED_CELLS = 2048

_INPUT, _FORGET, _CANDIDATE, _OUTPUT = range(-4, 0)
"""From the end, since the input gate may be absent."""


class _Products:
    """One matrix for all the gates, whose rows keep their own gate's scale.

    `gate_scales` are in the precision in which the kernel divides by them.
    """

    def __init__(
        self, weights: Sequence[Value], source: Quantization, bias: Value | None, gate_scales: Array
    ) -> None:
        self.weight, self.bias, self.zero_point = Builder().concat(weights, 0), bias, source.zero_point
        if self.weight.data is None or self.weight.dtype is not I8:
            raise Refusal("an integer LSTM whose weights are not int8 constants")
        scales = np.array([quantization_of(weight).scale for weight in weights], gate_scales.dtype)
        self.scale = kernel_scale(np.repeat(scales * source.scale / gate_scales, weights[0].shape[0]))

    def __call__(self, b: Builder, x: Value, dtype: DType) -> Value:
        def finish(total: Value, _: slice) -> Value:
            scale = self.scale.narrowed() if total.dtype is I48 else self.scale
            return rescale(b, total, scale, dtype, rounding="DOUBLE_ROUND")

        return fully_connected(b, x, self.weight, self.bias, input_zp=self.zero_point, finish=finish)


class IntegerLstm:
    """A `Step` with the states [hidden, cell]."""

    def __init__(self, op: Node, operands: LstmOperands, x: Value, hidden: Value, cell: Value) -> None:
        self.micro, self.operands, self.source = op.micro, operands, quantization_of(x)
        self.precision: type = np.float64 if op.micro else np.float32
        self.output, self.cell_scale = quantization_of(hidden), quantization_of(cell).scale
        exponent = exact_log2(self.cell_scale)
        if cell.dtype is not I16 or (op.micro and not operands.is_plain):
            raise Refusal("an integer LSTM of a kind that the runtime has no kernel for")
        if x.dtype is I16 and not op.micro:
            raise Refusal("an int16 LSTM", "convert it with --match tflite-micro")
        if exponent is None or not -15 <= exponent <= -9:
            raise ModelError(
                f"the cell's scale must be a power of two from 2^-15 to 2^-9; found {self.cell_scale:g}"
            )
        self.cell_bits = 15 + exponent
        self.hidden = self.output if op.micro else _intermediate(op, 4)
        places = range(4 - len(operands.gates), 4)
        scales = [
            _intermediate(op, place).scale if operands.forget.norm_scale else GATE_SCALE for place in places
        ]
        self.gate_scales = np.array(scales, self.precision)
        self.recurrent = _Products(
            [gate.recurrent for gate in operands.gates], self.output, None, self.gate_scales
        )
        self._tables: dict[tuple[bool, int], Value] = {}

    def input_shares(self, b: Builder, sequence: Value) -> Value:
        gates = self.operands.gates
        bias = None if gates[0].norm_scale else b.concat([gate.bias for gate in gates], 0)
        weights, bias = [gate.weight for gate in gates], weighted.integer_bias(b, sequence, bias)
        return _Products(weights, self.source, bias, self.gate_scales)(b, sequence, I16)

    def __call__(self, b: Builder, x: Value, states: list[Value]) -> list[Value]:
        (hidden, cell), operands = states, self.operands
        total = saturating_sum(b, x, self.recurrent(b, hidden, I16 if self.micro else I32))
        totals = split(b, total, 1, [cell.shape[1]] * len(operands.gates))
        kept = self._gate(b, _FORGET, totals, cell)
        admitted = self._gate(b, _INPUT, totals, cell) if operands.input else b.sub(I16.max, kept)
        fresh = self._gate(b, _CANDIDATE, totals, cell)
        cell = saturating_sum(
            b,
            self._product(b, kept, cell, 2.0**-15),
            self._product(b, admitted, fresh, 2.0**-30 / self.cell_scale),
        )
        cell = _clipped(b, cell, operands.cell_clip, self.cell_scale)
        shown = self._squashed(b, cell, is_tanh=True, integer_bits=self.cell_bits)
        return [self._hidden(b, self._gate(b, _OUTPUT, totals, cell), shown, hidden.dtype), cell]

    def _gate(self, b: Builder, place: int, totals: Sequence[Value], cell: Value) -> Value:
        gate, total = self.operands.gates[place], totals[place]
        if gate.peephole is not None:
            unit = np.float32(2.0 ** (self.cell_bits - 15) * quantization_of(gate.peephole).scale)
            scale = kernel_scale(unit / self.gate_scales[place])
            total = saturating_sum(b, total, quantized.multiply(b, cell, 0, gate.peephole, 0, scale, 0, I32))
        if gate.norm_scale is not None:
            total = _normalized(b, total, gate.norm_scale, gate.bias)
        return self._squashed(b, total, is_tanh=place == _CANDIDATE)

    def _squashed(self, b: Builder, x: Value, *, is_tanh: bool, integer_bits: int = 3) -> Value:
        if self.micro:
            extra = integer_bits - 3
            return sigmoids.sigmoid_16(b, x, 3 << max(extra, 0), max(-extra, 0), is_tanh=is_tanh)
        key = is_tanh, integer_bits
        if key not in self._tables:
            self._tables[key] = b.const(sigmoids.lstm_table(*key))
        return gather_entries(b, x, self._tables[key])

    def _product(self, b: Builder, x: Value, y: Value, scale: float) -> Value:
        """x * y * scale in i16, for a power of two."""
        if self.micro:
            return quantized.multiply(b, x, 0, y, 0, kernel_scale(scale), 0, I16)
        return b.cast(divide_by_power_of_two(b, b.mul(x, y), -round(math.log2(scale))), I16)

    def _hidden(self, b: Builder, gate: Value, shown: Value, dtype: DType) -> Value:
        operands, ratio = self.operands, 2.0**-30 / self.hidden.scale
        scale = kernel_scale(self.precision(ratio))
        if operands.projection is None:
            return quantized.multiply(b, gate, 0, shown, 0, scale, self.hidden.zero_point, dtype)
        # The kernel adds the zero point with the wrong sign, and its projection takes that off again.
        hidden = quantized.multiply(b, gate, 0, shown, 0, scale, -self.hidden.zero_point, dtype)
        total = fully_connected(
            b, hidden, operands.projection, operands.projection_bias, input_zp=-self.hidden.zero_point
        )
        scale = kernel_scale(
            np.float32(quantization_of(operands.projection).scale) * self.hidden.scale / self.output.scale
        )
        result = rescale(b, total, scale, dtype, output_zp=self.output.zero_point, rounding="DOUBLE_ROUND")
        return _clipped(b, result, operands.projection_clip, self.output.scale)


def _intermediate(op: Node, place: int) -> Quantization:
    """Of a gate's sum, or at place 4 of the hidden state before its projection."""
    intermediates = op.operator.intermediates
    if len(intermediates) != 5:
        raise Refusal(f"an integer LSTM with {len(intermediates)} intermediate tensors, rather than 5")
    return per_tensor(intermediates[place].quantization, I8, f"intermediate {place}")


def _normalized(b: Builder, x: Value, weight: Value, bias: Value) -> Value:
    """Layer normalization of i16 rows, by way of 1024ths of a step."""
    count, weight_scale, x = x.shape[1], quantization_of(weight).scale, centered(b, x)
    if count > MAX_NORMALIZED_CELLS:
        raise Refusal(f"an integer layer normalization of {count} cells; the limit is {MAX_NORMALIZED_CELLS}")
    total = b.reduce("reduce_sum", x, [1])
    whole = b.binary("intdiv", total, count)
    mean = b.add(
        b.mul(whole, 1024), b.binary("intdiv", b.mul(b.sub(total, b.mul(whole, count)), 1024), count)
    )
    variance = _variance(b, x, mean)
    variance = b.select(b.greater(variance, 0), variance, max(int(np.float32(10000 * weight_scale)), 1))
    multiplier, shift = inverse_square_root(b, variance)
    standard = scale_by(b, b.sub(b.mul(x, 1024), mean), multiplier, b.negate(shift))
    weighed = divide_by_power_of_two(b, b.add(b.mul(standard, centered(b, weight)), bias), 10)
    return rescale(b, weighed, kernel_scale(weight_scale).doubled(12), I16, rounding="DOUBLE_ROUND")


def _variance(b: Builder, x: Value, mean: Value) -> Value:
    """The kernel's (sum(x^2) * (2^20 // count) - mean^2) >> 20 needs 51 bits, so this has three digits."""
    share = (1 << 20) // x.shape[1]
    high, low = (b.reduce("reduce_sum", part, [1]) for part in split_bits(b, b.mul(x, x), 20))
    carry, low = split_bits(b, low, 20)
    squares, (upper, lower) = (b.add(high, carry), *split_bits(b, low, 10)), split_bits(b, mean, 10)
    mean_squared = b.mul(upper, upper), b.mul(b.add(upper, upper), lower), b.mul(lower, lower)
    top, middle, bottom = (
        b.sub(b.mul(digit, share), part) for digit, part in zip(squares, mean_squared, strict=True)
    )
    return b.add(top, shift_right(b, b.add(middle, shift_right(b, bottom, 10)), 10))


def saturating_sum(b: Builder, x: Value, y: Value) -> Value:
    return rescale(b, b.add(centered(b, x), centered(b, y)), UNIT_SCALE, I16)


def _clipped(b: Builder, x: Value, limit: float, scale: float) -> Value:
    steps = float(np.float32(limit) / np.float32(scale))
    stored = int(min(steps, x.dtype.max)) if limit > 0 else 0
    return b.clamp(x, -stored, stored) if stored else x
