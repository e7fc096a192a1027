"""Recurrent layers: the walk over time, and float cells.

A cell takes its input already multiplied by the input weights, since one product does that for all steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tosaport.ir import I32, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.normalization import standardize

UNROLL_LIMIT = 256
"""Longer sequences become a WHILE_LOOP."""

LAYER_NORM_EPSILON = 1e-8

Activation: TypeAlias = Callable[[Builder, Value], Value]
Dense: TypeAlias = Callable[[Builder, Value, Value, Value | None], Value]
"""As `fully_connected`. Cells with quantized weights bring their own."""
Step: TypeAlias = Callable[[Builder, Value, list[Value]], list[Value]]
"""From one step's (N, K) input and the states to the next states, of which the first is the output."""


def sigmoid(b: Builder, x: Value) -> Value:
    return b.op("sigmoid", x)


def tanh(b: Builder, x: Value) -> Value:
    return b.op("tanh", x)


def run_sequence(
    b: Builder,
    inputs: Value,
    states: Sequence[Value],
    step: Step,
    *,
    reverse: bool = False,
    lengths: Value | None = None,
) -> tuple[Value, list[Value]]:
    """Runs `step` over (T, N, K). Gives the (T, N, H) outputs, in the inputs' order, and the last states.

    Past an entry's length, of the (N,) `lengths`, its states stand still and its output is zero.
    """
    count = inputs.shape[0]
    if lengths is not None and lengths.data is not None and (lengths.data >= count).all():
        lengths = None

    def advance(b: Builder, time: Value, row: Value, states: list[Value]) -> tuple[Value, list[Value]]:
        updated = step(b, b.reshape(row, inputs.shape[1:]), states)
        if lengths is None:
            return updated[0], updated
        active = b.greater(b.reshape(b.cast(lengths, I32), (-1, 1)), time)
        kept = [b.select(active, new, old) for new, old in zip(updated, states, strict=True)]
        return b.select(active, updated[0], 0), kept

    walk = _unrolled if count <= UNROLL_LIMIT else _looped
    return walk(b, inputs, list(states), advance, reverse)


_Advance: TypeAlias = Callable[[Builder, Value, Value, list[Value]], tuple[Value, list[Value]]]


def _unrolled(
    b: Builder, inputs: Value, states: list[Value], advance: _Advance, reverse: bool
) -> tuple[Value, list[Value]]:
    order = -1 if reverse else 1
    outputs = []
    for time in range(inputs.shape[0])[::order]:
        output, states = advance(b, b.const([[time]], I32), b.slice_axis(inputs, 0, time, 1), states)
        outputs.append(b.with_rank(output, 3))
    return b.concat(outputs[::order], 0), states


def _looped(
    b: Builder, inputs: Value, states: list[Value], advance: _Advance, reverse: bool
) -> tuple[Value, list[Value]]:
    count, first = inputs.shape[0], states[0]
    rows = b.reshape(inputs, (1, count, -1))

    def body(b: Builder, carried: list[Value]) -> list[Value]:
        done, outputs, *states = carried
        time = b.sub(count - 1, done) if reverse else done
        output, states = advance(b, time, b.op("gather", rows, time), states)
        return [b.add(done, 1), b.op("scatter", outputs, time, b.reshape(output, (1, 1, -1))), *states]

    initial = [b.const([[0]], I32), b.full((1, count, first.size), 0, first.dtype), *states]
    _, outputs, *states = b.while_loop(
        initial, lambda b, carried: b.reshape(b.greater(count, carried[0]), ()), body
    )
    return b.reshape(outputs, (count, *first.shape)), states


def _gates(b: Builder, x: Value, count: int) -> list[Value]:
    size = x.shape[-1] // count
    return [b.slice_axis(x, -1, index * size, size) for index in range(count)]


@dataclass(frozen=True)
class RnnCell:
    """A `Step` with the state [hidden]. `recurrent` is (H, H)."""

    recurrent: Value
    activation: Activation = tanh
    product: Dense = fully_connected

    def __call__(self, b: Builder, x: Value, states: list[Value]) -> list[Value]:
        return [self.activation(b, b.add(x, self.product(b, states[0], self.recurrent, None)))]


@dataclass(frozen=True)
class GruCell:
    """A `Step` with the state [hidden]. Gates are in the order update, reset, candidate.

    `gate_weight` is (2H, H) and `candidate_weight` (H, H). The reset gate scales the hidden state, or with
    `reset_after` its product with `candidate_weight`, plus `candidate_bias`.
    """

    gate_weight: Value
    candidate_weight: Value
    candidate_bias: Value | None = None
    reset_after: bool = False
    gate_activation: Activation = sigmoid
    candidate_activation: Activation = tanh

    def __call__(self, b: Builder, x: Value, states: list[Value]) -> list[Value]:
        (hidden,) = states
        size = hidden.shape[-1]
        gates = b.add(b.slice_axis(x, -1, 0, 2 * size), fully_connected(b, hidden, self.gate_weight, None))
        update, reset = _gates(b, self.gate_activation(b, gates), 2)
        source = hidden if self.reset_after else b.mul(reset, hidden)
        recalled = fully_connected(b, source, self.candidate_weight, self.candidate_bias)
        recalled = b.mul(reset, recalled) if self.reset_after else recalled
        candidate = self.candidate_activation(b, b.add(b.slice_axis(x, -1, 2 * size, size), recalled))
        return [b.add(b.mul(b.sub(1, update), candidate), b.mul(update, hidden))]


@dataclass(frozen=True)
class LstmGate:
    """What a gate adds to its sum of products: `peephole` times the cell, and then a layer
    normalization with `norm_scale` and `norm_bias`."""

    activation: Activation = sigmoid
    peephole: Value | None = None
    norm_scale: Value | None = None
    norm_bias: Value | None = None

    def __call__(self, b: Builder, total: Value, cell: Value) -> Value:
        if self.peephole is not None:
            total = b.add(total, b.mul(cell, self.peephole))
        if self.norm_scale is not None:
            total = b.mul(standardize(b, total, (-1,), LAYER_NORM_EPSILON), self.norm_scale)
        return self.activation(b, total if self.norm_bias is None else b.add(total, self.norm_bias))


@dataclass(frozen=True)
class LstmCell:
    """A `Step` with the states [hidden, cell]. Gates are in the order input, forget, candidate, output.

    Either of `input` and `forget` may be None: it is then one less the other, and has no rows in
    `recurrent`. A clip of 0 means none.
    """

    recurrent: Value
    input: LstmGate | None = LstmGate()
    forget: LstmGate | None = LstmGate()
    candidate: LstmGate = LstmGate(tanh)
    output: LstmGate = LstmGate()
    cell_activation: Activation = tanh
    cell_clip: float = 0.0
    projection: Value | None = None
    projection_bias: Value | None = None
    projection_clip: float = 0.0
    product: Dense = fully_connected

    def __call__(self, b: Builder, x: Value, states: list[Value]) -> list[Value]:
        hidden, cell = states
        mixers = [gate for gate in (self.input, self.forget) if gate is not None]
        totals = _gates(b, b.add(x, self.product(b, hidden, self.recurrent, None)), len(mixers) + 2)
        shares = [gate(b, total, cell) for gate, total in zip(mixers, totals, strict=False)]
        admitted = shares[0] if self.input else b.sub(1, shares[0])
        kept = shares[-1] if self.forget else b.sub(1, shares[0])
        cell = b.add(b.mul(kept, cell), b.mul(admitted, self.candidate(b, totals[-2], cell)))
        cell = _clipped(b, cell, self.cell_clip)
        hidden = b.mul(self.output(b, totals[-1], cell), self.cell_activation(b, cell))
        if self.projection is not None:
            projected = self.product(b, hidden, self.projection, self.projection_bias)
            hidden = _clipped(b, projected, self.projection_clip)
        return [hidden, cell]


def _clipped(b: Builder, x: Value, limit: float) -> Value:
    return b.clamp(x, -limit, limit) if limit > 0 else x
