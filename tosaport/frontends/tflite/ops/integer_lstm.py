"""The integer LSTM: gates and cell in 16 bits, as LiteRT or TFLite Micro rounds them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops import sigmoids, weighted
from tosaport.frontends.tflite.ops.common import exact_log2, kernel_scale
from tosaport.frontends.tflite.ops.lstm_operands import Gate, LstmOperands
from tosaport.frontends.tflite.registry import Node, per_tensor, quantization_of
from tosaport.ir import I8, I16, I32, I48, DType, Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import quantized
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.fixed_point import divide_by_power_of_two
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, centered, rescale
from tosaport.tosa_builder.recipes.slicing import split
from tosaport.tosa_builder.recipes.tables import gather_entries

GATE_SCALE = 2.0**-12
"""Of a gate's sum. Its activation has 15 fractional bits."""


class _Products:
    """One matrix for all the gates, whose rows keep their own gate's scale."""

    def __init__(
        self, weights: Sequence[Value], source: Quantization, bias: Value | None, precision: type
    ) -> None:
        self.weight, self.bias, self.zero_point = Builder().concat(weights, 0), bias, source.zero_point
        if self.weight.data is None or self.weight.dtype is not I8:
            raise Refusal("an integer LSTM whose weights are not int8 constants")
        scales = np.array([quantization_of(weight).scale for weight in weights], precision) * source.scale
        self.scale = kernel_scale(np.repeat(scales, weights[0].shape[0]) / GATE_SCALE)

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
        if operands.forget.norm_scale or cell.dtype is not I16 or (op.micro and not operands.is_plain):
            raise Refusal("an integer LSTM with layer normalization, or of a kind that the runtime lacks")
        if x.dtype is I16 and not op.micro:
            raise Refusal("an int16 LSTM", "convert it with --match tflite-micro")
        if exponent is None or not -15 <= exponent <= -9:
            raise ModelError(
                f"the cell's scale must be a power of two from 2^-15 to 2^-9; found {self.cell_scale:g}"
            )
        self.cell_bits = 15 + exponent
        self.hidden = self.output if op.micro else _hidden_quantization(op)
        self.recurrent = _Products(
            [gate.recurrent for gate in operands.gates], self.output, None, self.precision
        )
        self._tables: dict[tuple[bool, int], Value] = {}

    def input_shares(self, b: Builder, sequence: Value) -> Value:
        gates = self.operands.gates
        bias = weighted.integer_bias(b, sequence, b.concat([gate.bias for gate in gates], 0))
        return _Products([gate.weight for gate in gates], self.source, bias, self.precision)(b, sequence, I16)

    def __call__(self, b: Builder, x: Value, states: list[Value]) -> list[Value]:
        (hidden, cell), operands = states, self.operands
        totals = _saturating_sum(b, x, self.recurrent(b, hidden, I16 if self.micro else I32))
        *mixers, candidate, output = split(b, totals, 1, [cell.shape[1]] * len(operands.gates))
        kept = self._gate(b, operands.forget, mixers[-1], cell)
        admitted = self._gate(b, operands.input, mixers[0], cell) if operands.input else b.sub(I16.max, kept)
        fresh = self._squashed(b, candidate, is_tanh=True)
        cell = _saturating_sum(
            b,
            self._product(b, kept, cell, 2.0**-15),
            self._product(b, admitted, fresh, 2.0**-30 / self.cell_scale),
        )
        cell = _clipped(b, cell, operands.cell_clip, self.cell_scale)
        shown = self._squashed(b, cell, is_tanh=True, integer_bits=self.cell_bits)
        return [self._hidden(b, self._gate(b, operands.output, output, cell), shown, hidden.dtype), cell]

    def _gate(self, b: Builder, gate: Gate, total: Value, cell: Value) -> Value:
        if gate.peephole is not None:
            scale = kernel_scale(
                2.0 ** (self.cell_bits - 15) * quantization_of(gate.peephole).scale / GATE_SCALE
            )
            total = _saturating_sum(b, total, quantized.multiply(b, cell, 0, gate.peephole, 0, scale, 0, I32))
        return self._squashed(b, total, is_tanh=False)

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


def _hidden_quantization(op: Node) -> Quantization:
    intermediates = op.operator.intermediates
    if len(intermediates) != 5:
        raise Refusal(
            f"an integer LSTM with {len(intermediates)} intermediate tensors; only that with 5 converts"
        )
    return per_tensor(intermediates[4].quantization, I8, "the hidden intermediate")


def _saturating_sum(b: Builder, x: Value, y: Value) -> Value:
    return rescale(b, b.add(centered(b, x), centered(b, y)), UNIT_SCALE, I16)


def _clipped(b: Builder, x: Value, limit: float, scale: float) -> Value:
    stored = int(min(limit / scale, x.dtype.max)) if limit > 0 else 0
    return b.clamp(x, -stored, stored) if stored else x
