"""SVDF, plain RNNs, and what they share with LSTMs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import BOUNDS, NONE, TANH, kernel_scale, requantized
from tosaport.frontends.tflite.ops.hybrid import float_product, float_weight, signed_weight
from tosaport.frontends.tflite.registry import Node, quantization_of, tflite_op
from tosaport.ir import I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.fixed_point import shift_left, split_bits
from tosaport.tosa_builder.recipes.recurrent import Activation, RnnCell, Step, run_sequence, tanh
from tosaport.tosa_builder.recipes.rescale import centered, rescale

_MOST_INPUTS = 48


def recurrent_operands(b: Builder, op: Node, rest: Sequence[Value | None]) -> list[Value | None]:
    """Every input but the first, by its place. An empty one counts as omitted."""
    operands: list[Value | None] = [None] * max(len(op.inputs), _MOST_INPUTS)
    for place, value in enumerate(rest, start=1):
        if value is not None and value.size:
            operands[place] = signed_weight(b, op.input(place), value)
    return operands


def activation_function(activation: int) -> Activation:
    if activation == TANH:
        return tanh
    if activation not in BOUNDS:
        raise Refusal(f"the activation {activation}")
    return lambda b, x: b.clamp(x, *BOUNDS[activation])


def time_first(b: Builder, x: Value, time_major: bool) -> Value:
    """Between the file's order of a sequence and (time, batch, features), either way."""
    if x.rank != 3:
        raise ModelError(f"a sequence must have rank 3; found the shape {x.shape}")
    return x if time_major else b.transpose(x, (1, 0, 2))


def run_with_state(
    b: Builder, op: Node, inputs: Value, states: dict[int, Value], step: Step, *, reverse: bool = False
) -> Value:
    """`states` are by their place among the operator's inputs, and keep their last values."""
    initial = [b.reshape(state, (inputs.shape[1], -1)) for state in states.values()]
    outputs, last = run_sequence(b, inputs, initial, step, reverse=reverse)
    for index, state in zip(states, last, strict=True):
        op.scope.update(b, op.input(index), state)
    return outputs


@tflite_op("SVDF", types=("float32", "int8"), note="also hybrid")
def svdf(
    b: Builder,
    op: Node,
    x: Value,
    feature_weight: Value,
    time_weight: Value,
    bias: Value | None,
    state: Value,
    *,
    rank: int,
    fused_activation_function: int = NONE,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    """Each filter's newest feature joins its memory, which is then weighed. `rank` filters make a unit."""
    (batch, _), (filters, memory) = x.shape, time_weight.shape
    if x.dtype.is_float:
        weight = signed_weight(b, op.input(1), feature_weight)
        features = float_product(b, x, weight, None, asymmetric=asymmetric_quantize_inputs)
    else:
        features = _integer_features(b, op, x, feature_weight, state)
    older = b.slice_axis(b.reshape(state, (batch, filters, memory)), 2, 1, memory - 1)
    history = b.concat([older, b.reshape(features, (batch, filters, 1))], 2)
    op.scope.update(b, op.input(4), history)

    def weighed(history: Value, weight: Value) -> Value:
        terms = b.reshape(b.mul(history, weight), (batch, filters // rank, rank * memory))
        if bias is not None:
            terms = b.concat([terms, b.broadcast_to(b.reshape(bias, (-1, 1)), (*terms.shape[:2], 1))], 2)
        total = b.reduce("reduce_sum", terms, [2]) if x.dtype.is_float else _wrapping_sum(b, terms)
        return b.reshape(total, (batch, -1))

    if x.dtype.is_float:
        total = weighed(history, float_weight(b, signed_weight(b, op.input(2), time_weight)))
        return activation_function(fused_activation_function)(b, total)
    # The integer kernels leave the activation to the output's range.
    kept, target = quantization_of(state), op.quantization
    total = weighed(centered(b, history, kept.zero_point if op.micro else 0), b.cast(time_weight, I32))
    scale = kernel_scale(kept.scale * quantization_of(time_weight).scale / target.scale)
    return requantized(b, op, total, scale)


def _wrapping_sum(b: Builder, terms: Value) -> Value:
    """Over the last axis, modulo 2^32: real models overflow here, and TOSA leaves an overflow undefined."""
    high, low = (b.reduce("reduce_sum", part, [-1]) for part in split_bits(b, terms, 16))
    carry, low = split_bits(b, low, 16)
    return b.add(shift_left(b, b.add(high, carry), 16), low)


def _integer_features(b: Builder, op: Node, x: Value, weight: Value, state: Value) -> Value:
    source, kept = quantization_of(x), quantization_of(state)
    scale = kernel_scale(source.scale * quantization_of(weight).scale / kept.scale)
    total = fully_connected(b, x, weight, None, input_zp=source.zero_point)
    features = rescale(b, total, scale, state.dtype, rounding="DOUBLE_ROUND")
    # TFLite Micro adds the zero point after saturating, so it wraps.
    return b.add(features, kept.zero_point) if op.micro and kept.zero_point else features


def _rnn(
    b: Builder,
    op: Node,
    sequence: Value,
    operands: Sequence[Value],
    activation: int,
    asymmetric: bool,
    state_place: int,
    *,
    reverse: bool = False,
    auxiliary: tuple[Value, Value] | None = None,
) -> Value:
    """`operands` are the input weights, recurrent weights, bias and state.

    `auxiliary` is a second sequence and its weights.
    """
    weight, recurrent, bias, state = operands
    product = partial(float_product, asymmetric=asymmetric)
    cell = RnnCell(recurrent, activation_function(activation), product=product)
    inputs = product(b, sequence, weight, bias)
    if auxiliary is not None:
        inputs = b.add(inputs, product(b, *auxiliary, None))
    return run_with_state(b, op, inputs, {state_place: state}, cell, reverse=reverse)


@tflite_op("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", types=("float32",), note="also hybrid")
def rnn(
    b: Builder,
    op: Node,
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value,
    state: Value,
    *,
    time_major: bool = True,
    fused_activation_function: int = NONE,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    sequence = time_first(b, b.with_rank(x, 3), time_major)
    operands = signed_weight(b, op.input(1), weight), signed_weight(b, op.input(2), recurrent), bias, state
    outputs = _rnn(b, op, sequence, operands, fused_activation_function, asymmetric_quantize_inputs, 4)
    return b.reshape(time_first(b, outputs, time_major), (*x.shape[:-1], -1))


@tflite_op("BIDIRECTIONAL_SEQUENCE_RNN", types=("float32",), note="also hybrid, if batch-major")
def bidirectional_rnn(
    b: Builder,
    op: Node,
    x: Value,
    *rest: Value | None,
    time_major: bool = False,
    fused_activation_function: int = NONE,
    merge_outputs: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    inputs = recurrent_operands(b, op, rest)
    operands, second, weights = list(filter(None, inputs[1:9])), inputs[9], list(filter(None, inputs[10:12]))
    if len(operands) != 8:
        raise ModelError("a weight, a bias or a state is missing")
    if not (weights or time_major):
        second = None  # this kernel's backward direction reads the first input all the same
    is_hybrid = not operands[0].dtype.is_float
    if time_major and is_hybrid:
        raise Refusal("a hybrid layer in time-major order, which LiteRT's kernel runs once for every step")
    if second and second.shape != x.shape and (time_major or is_hybrid):
        raise Refusal("an auxiliary input of another width than the first, which LiteRT's kernel misreads")
    sequence, backward_sequence, added = sequences_of(b, x, second, bool(weights), time_major)
    options = fused_activation_function, asymmetric_quantize_inputs
    first, last = [(added, weight) for weight in weights] if added else (None, None)
    forward = _rnn(b, op, sequence, operands[:4], *options, 4, auxiliary=first)
    backward = _rnn(b, op, backward_sequence, operands[4:], *options, 8, auxiliary=last, reverse=True)
    return both_directions(b, forward, backward, time_major, merge_outputs)


def sequences_of(
    b: Builder, x: Value, second: Value | None, is_weighted: bool, time_major: bool
) -> tuple[Value, Value, Value | None]:
    """What the forward direction reads, what the backward one does, and what both add through weights of
    its own. Without those weights, an auxiliary input is the backward direction's."""
    sequence, second = time_first(b, x, time_major), second and time_first(b, second, time_major)
    if is_weighted and second is None:
        raise ModelError("it has auxiliary weights and no auxiliary input")
    return (sequence, sequence, second) if is_weighted else (sequence, second or sequence, None)


def both_directions(
    b: Builder, forward: Value, backward: Value, time_major: bool, merge: bool
) -> list[Value]:
    outputs = [b.concat([forward, backward], 2)] if merge else [forward, backward]
    return [time_first(b, output, time_major) for output in outputs]
