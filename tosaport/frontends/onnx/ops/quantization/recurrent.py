"""onnxruntime's LSTM with 8-bit weights, which quantizes its input and state as it runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.ops.nn.recurrent import (
    LSTM_ACTIVATIONS,
    Recurrence,
    biases,
    in_cell_order,
    lstm_cell,
    of_direction,
)
from tosaport.frontends.onnx.ops.quantization.integer import dynamic_quantize_mat_mul
from tosaport.frontends.onnx.registry import MICROSOFT, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.recurrent import Activation, Dense, Step
from tosaport.tosa_builder.recipes.slicing import positions


@onnx_op("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    b: Builder,
    x: Wide,
    w: Tensor,
    r: Tensor,
    bias: Wide | None = None,
    lengths: Value | None = None,
    initial_h: Wide | None = None,
    initial_c: Wide | None = None,
    peepholes: Wide | None = None,
    *parameters: Tensor,
    scope: Scope,
    input_forget: int = 0,
    **attrs: Any,
) -> list[Value]:
    """`parameters` are the scale and zero point of `w`, and those of `r`."""
    layer = Recurrence.decode(scope, w.shape, r.shape, 1, attrs)

    def weights_of(index: int, weights: Tensor, scales: Tensor, zero_points: Tensor) -> tuple[Value, Dense]:
        def own(stacked: Tensor) -> Tensor:
            value = of_direction(b, stacked.value, index)
            return stacked.holding(in_cell_order(b, value, -1, input_forget) if value.rank else value)

        scale, zero_point = own(scales).value, own(zero_points)

        def product(b: Builder, x: Value, matrix: Value, bias: Value | None) -> Value:
            return dynamic_quantize_mat_mul(
                b, x, weights.holding(matrix), scale, zero_point, bias, scope=scope
            )

        return own(weights).value, product

    def direction(index: int, x: Value, functions: Sequence[Activation]) -> tuple[Value, Step]:
        total = in_cell_order(b, b.add(*biases(b, bias, index, 4 * layer.hidden_size, x)), 0, input_forget)
        weight, project = weights_of(index, w, *parameters[:2])
        recurrent, recall = weights_of(index, r, *parameters[2:])
        own_peepholes = peepholes and of_direction(b, peepholes, index)
        cell = lstm_cell(b, layer, recurrent, own_peepholes, functions, input_forget)
        if lengths is not None:  # steps that no sequence reaches must not widen the input's range
            longest = b.reduce("reduce_max", lengths, (0,))
            x = b.select(b.greater(longest, positions(b, x.shape, 0)), x, 0)
        return project(b, x, weight, total), replace(cell, product=recall)

    return layer.run(b, x, lengths, [initial_h, initial_c], LSTM_ACTIVATIONS, direction)
