"""LSTMs: their operands, and the float and hybrid kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import NONE
from tosaport.frontends.tflite.ops.hybrid import float_product, float_weight
from tosaport.frontends.tflite.ops.integer_lstm import IntegerLstm
from tosaport.frontends.tflite.ops.lstm_operands import Gate, LstmOperands
from tosaport.frontends.tflite.ops.recurrent import (
    activation_function,
    both_directions,
    recurrent_operands,
    run_with_state,
    sequences_of,
    time_first,
)
from tosaport.frontends.tflite.ops.weighted import weight_scales
from tosaport.frontends.tflite.registry import Node, tflite_op
from tosaport.ir import Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.recurrent import Activation, LstmCell, LstmGate, Step, sigmoid

_WEIGHTS = 17
"""How many inputs hold one direction's weights and biases."""
_BASIC_KERNEL = 1


def _states(inputs: Sequence[Value | None], first: int) -> dict[int, Value]:
    hidden, cell = inputs[first : first + 2]
    if hidden is None or cell is None:
        raise ModelError("a state is missing")
    return {first: hidden, first + 1: cell}


def _stacked(b: Builder, weights: Sequence[Value]) -> Value:
    """The gates' weights as one matrix. Hybrid ones get a scale for each row."""
    stacked = b.concat(weights, 0)
    if not stacked.dtype.is_float:
        scales = [np.broadcast_to(weight_scales(weight), weight.shape[:1]) for weight in weights]
        stacked.quantization = Quantization.of(np.concatenate(scales), axis=0)
    return stacked


def _diagonal_product(b: Builder, hidden: Value, weight: Value) -> Value:
    """For an IndyLSTM, whose recurrent weights are each gate's diagonal, end to end."""
    return b.mul(b.tile(hidden, (1, weight.size // hidden.shape[1])), weight)


def _float_lstm(
    b: Builder, sequence: Value, operands: LstmOperands, activation: int, asymmetric: bool
) -> tuple[Value, Step]:
    """The input's share of every gate at every step, and the cell that goes on from there."""
    squash, gates = activation_function(activation), operands.gates

    def product(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
        if weight.rank == 1:
            return _diagonal_product(b, x, weight)
        return float_product(b, x, weight, bias, asymmetric=asymmetric)

    def gate(gate: Gate, activation: Activation = sigmoid) -> LstmGate:
        peephole = gate.peephole and float_weight(b, gate.peephole)
        return LstmGate(activation, peephole, gate.norm_scale, gate.norm_scale and gate.bias)

    bias = None if operands.forget.norm_scale else b.concat([gate.bias for gate in gates], 0)
    cell = LstmCell(
        _stacked(b, [gate.recurrent for gate in gates]),
        operands.input and gate(operands.input),
        gate(operands.forget),
        gate(operands.candidate, squash),
        gate(operands.output),
        cell_activation=squash,
        cell_clip=operands.cell_clip,
        projection=operands.projection,
        projection_bias=operands.projection_bias,
        projection_clip=operands.projection_clip,
        product=product,
    )
    return product(b, sequence, _stacked(b, [gate.weight for gate in gates]), bias), cell


@tflite_op(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "LSTM",
    types=("float32", "int8", "uint8", "int16"),
    note="also hybrid; uint8 is the basic kernel; int16 needs `--match tflite-micro`",
)
def lstm(
    b: Builder,
    op: Node,
    x: Value,
    *rest: Value | None,
    fused_activation_function: int = NONE,
    cell_clip: float = 0,
    proj_clip: float = 0,
    time_major: bool = True,
    asymmetric_quantize_inputs: bool = False,
    diagonal_recurrent_tensors: bool = False,
    kernel_type: int = 0,
) -> Value | list[Value]:
    """The kernel tells diagonal weights by their rank, not by the option."""
    if kernel_type == _BASIC_KERNEL:
        from tosaport.frontends.tflite.ops.basic_lstm import basic_lstm

        return basic_lstm(b, op, x, rest)
    if op.input(0).type == "uint8":
        raise Refusal("a uint8 input, which only the basic kernel takes")
    inputs = recurrent_operands(b, op, rest)
    operands = LstmOperands.of(inputs[1 : 1 + _WEIGHTS], inputs[20:24], cell_clip, proj_clip)
    time_major = time_major or x.rank == 2
    sequence, states = time_first(b, b.with_rank(x, 3), time_major), _states(inputs, 18)
    if x.dtype.is_float:
        if op.micro and not operands.is_plain:
            raise Refusal(
                "an LSTM with more or fewer weights than a plain one, which TFLite Micro cannot run"
            )
        shares, step = _float_lstm(
            b, sequence, operands, fused_activation_function, asymmetric_quantize_inputs
        )
    else:
        step = IntegerLstm(op, operands, x, *states.values())
        shares = step.input_shares(b, sequence)
    outputs = time_first(b, run_with_state(b, op, shares, states, step), time_major)
    return b.reshape(outputs, (*x.shape[:-1], -1))


@tflite_op("BIDIRECTIONAL_SEQUENCE_LSTM", types=("float32",), note="also hybrid")
def bidirectional_lstm(
    b: Builder,
    op: Node,
    x: Value,
    *rest: Value | None,
    fused_activation_function: int = NONE,
    cell_clip: float = 0,
    proj_clip: float = 0,
    merge_outputs: bool = False,
    time_major: bool = True,
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    inputs = recurrent_operands(b, op, rest)
    sequence, backward_sequence, added = sequences_of(b, x, inputs[39], any(inputs[40:]), time_major)

    def direction(index: int, sequence: Value) -> Value:
        weights = inputs[1 + index * _WEIGHTS :][:_WEIGHTS]
        operands = LstmOperands.of(weights, [None] * 4, cell_clip, proj_clip)
        shares, step = _float_lstm(
            b, sequence, operands, fused_activation_function, asymmetric_quantize_inputs
        )
        if added is not None:
            weight = _stacked(b, list(filter(None, inputs[40 + 4 * index :][:4])))
            shares = b.add(
                shares, float_product(b, added, weight, None, asymmetric=asymmetric_quantize_inputs)
            )
        return run_with_state(b, op, shares, _states(inputs, 35 + 2 * index), step, reverse=index == 1)

    forward, backward = direction(0, sequence), direction(1, backward_sequence)
    return both_directions(b, forward, backward, time_major, merge_outputs)
