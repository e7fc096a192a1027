"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import I32, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.recurrent import (
    Activation,
    GruCell,
    LstmCell,
    LstmGate,
    RnnCell,
    Step,
    run_sequence,
)
from tosaport.tosa_builder.recipes.slicing import split, stack

_ACTIVATIONS = {
    name.lower(): (name, parameters)
    for names, parameters in (
        (("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
        (("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
        (("Affine", "HardSigmoid", "ScaledTanh"), ("alpha", "beta")),
    )
    for name in names
}
_ACTIVATION_OPSET = 22
_REVERSALS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

Direction: TypeAlias = Callable[[int, Value, Sequence[Activation]], tuple[Value, Step]]
"""From a direction's number, the (T, N, K) input and its activations, to the projected input and the cell."""


class Recurrence(NamedTuple):
    """The attributes that all three operators have."""

    scope: Scope
    hidden_size: int
    direction: str = "forward"
    layout: int = 0
    clip: float = 0.0
    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    output_sequence: int = 1

    @classmethod
    def decode(
        cls, scope: Scope, weights: Shape, recurrent: Shape, hidden_axis: int, attrs: dict[str, Any]
    ) -> Recurrence:
        """`weights` and `recurrent` are the shapes of the input's weights and of the state's."""
        if len(recurrent) != 3 or len(weights) != 3:
            raise ModelError(f"needs weights of rank 3; found the shapes {weights} and {recurrent}")
        layer = cls(scope, **{"hidden_size": recurrent[hidden_axis], **attrs})
        if layer.direction not in _REVERSALS:
            raise ModelError(
                f'direction must be forward, reverse or bidirectional; found "{layer.direction}"'
            )
        if (recurrent[0], recurrent[hidden_axis]) != (len(layer._reversals), layer.hidden_size):
            found = f"a {layer.direction} layer with a hidden size of {layer.hidden_size}"
            raise ModelError(f"recurrent weights of the shape {recurrent} do not fit {found}")
        return layer

    @property
    def _reversals(self) -> tuple[bool, ...]:
        return _REVERSALS[self.direction]

    def clipped(self, activation: Activation) -> Activation:
        return (lambda b, x: activation(b, b.clamp(x, -self.clip, self.clip))) if self.clip else activation

    def run(
        self,
        b: Builder,
        x: Value,
        lengths: Value | None,
        initial: Sequence[Value | None],
        defaults: Sequence[str],
        direction: Direction,
    ) -> list[Value]:
        """The operator's outputs. `defaults` are the activations of one direction."""
        if x.rank != 3:
            raise ModelError(f"needs an input of rank 3; found the shape {x.shape}")
        if self.layout:
            x, initial = b.move_axis(x, 1, 0), [state and b.move_axis(state, 1, 0) for state in initial]
        self._check_states(x, initial)
        lengths = lengths and _checked_lengths(b, lengths, *x.shape[:2])
        functions = list(self._activations(self.activations or [*defaults] * len(self._reversals)))
        if len(functions) < len(defaults) * len(self._reversals):
            raise ModelError(
                f"needs {len(defaults)} activations for each direction; found {self.activations}"
            )
        zeros = b.full((x.shape[1], self.hidden_size), 0, x.dtype)
        results = []
        for index, reverse in enumerate(self._reversals):
            own = functions[index * len(defaults) :][: len(defaults)]
            projected, cell = direction(index, x, own)
            states = [zeros if state is None else of_direction(b, state, index) for state in initial]
            outputs, states = run_sequence(b, projected, states, cell, reverse=reverse, lengths=lengths)
            results.append([outputs, *(_zero_if_empty(b, state, lengths) for state in states)])
        outputs, *states = (stack(b, parts, -3) for parts in zip(*results, strict=True))
        return [b.move_axis(value, -2, 0) if self.layout else value for value in (outputs, *states)]

    def _check_states(self, x: Value, initial: Sequence[Value | None]) -> None:
        steps, batch, _ = x.shape
        if not steps:
            raise Refusal("a sequence of no steps")
        for state in filter(None, initial):
            if state.shape != (len(self._reversals), batch, self.hidden_size):
                raise ModelError(f"an initial state does not fit a batch of {batch} and the weights")

    def _activations(self, names: Sequence[str]) -> Iterator[Activation]:
        given = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        for name in names:
            if name.lower() not in _ACTIVATIONS:
                raise ModelError(f'"{name}" is not an activation of recurrent layers')
            op_type, parameters = _ACTIVATIONS[name.lower()]
            yield self._activation(op_type, {key: given[key].pop(0) for key in parameters if given[key]})

    def _activation(self, op_type: str, attrs: dict[str, float]) -> Activation:
        def apply(b: Builder, x: Value) -> Value:
            if op_type == "Affine":
                return b.add(b.mul(x, attrs.get("alpha", 1.0)), attrs.get("beta", 0.0))
            if op_type == "ScaledTanh":
                return b.mul(b.op("tanh", b.mul(x, attrs.get("beta", 1.0))), attrs.get("alpha", 1.0))
            node = Node("", op_type, ("x",), ("y",), attrs, opset=_ACTIVATION_OPSET)
            (result,) = replace(self.scope, b=b).apply(node, [Tensor.native(x)])
            assert isinstance(result, Tensor)
            return result.value

        return apply


def _checked_lengths(b: Builder, lengths: Value, steps: int, batch: int) -> Value:
    """Looks each length up among the possible ones, so that any other fails when run."""
    possible = np.arange(steps + 1)
    if lengths.shape != (batch,):
        raise ModelError(f"needs {batch} sequence lengths; found the shape {lengths.shape}")
    if lengths.data is not None and not np.isin(lengths.data, possible).all():
        raise ModelError(f"sequence lengths must be from 0 to {steps}; found {lengths.data}")
    return gather(b, b.const(possible, I32), lengths, 0, wrap=False)


def of_direction(b: Builder, stacked: Value, index: int) -> Value:
    return b.reshape(b.slice_axis(stacked, 0, index, 1), stacked.shape[1:])


def _zero_if_empty(b: Builder, state: Value, lengths: Value | None) -> Value:
    """As in onnxruntime, an empty sequence ends in zeros, not in its initial state."""
    if lengths is None or (lengths.data is not None and lengths.data.all()):
        return state
    return b.select(b.greater(b.reshape(b.cast(lengths, I32), (-1, 1)), 0), state, 0)


def biases(b: Builder, bias: Value | None, index: int, size: int, like: Value) -> list[Value]:
    """A direction's biases for the input and for the state, of `size` each."""
    if bias is None:
        return [b.full((size,), 0, like.dtype)] * 2
    if bias.shape[1:] != (2 * size,):
        raise ModelError(f"needs {2 * size} biases for each direction; found the shape {bias.shape}")
    return split(b, of_direction(b, bias, index), 0, [size, size])


@onnx_op("RNN")
def rnn(
    b: Builder,
    x: Wide,
    w: Wide,
    r: Wide,
    bias: Wide | None = None,
    lengths: Value | None = None,
    initial: Wide | None = None,
    *,
    scope: Scope,
    **attrs: Any,
) -> list[Value]:
    layer = Recurrence.decode(scope, w.shape, r.shape, -1, attrs)

    def direction(index: int, x: Value, functions: Sequence[Activation]) -> tuple[Value, Step]:
        total = b.add(*biases(b, bias, index, layer.hidden_size, x))
        cell = RnnCell(of_direction(b, r, index), layer.clipped(functions[0]))
        return fully_connected(b, x, of_direction(b, w, index), total), cell

    return layer.run(b, x, lengths, [initial], ["Tanh"], direction)


@onnx_op("GRU")
def gru(
    b: Builder,
    x: Wide,
    w: Wide,
    r: Wide,
    bias: Wide | None = None,
    lengths: Value | None = None,
    initial: Wide | None = None,
    *,
    scope: Scope,
    linear_before_reset: int = 0,
    **attrs: Any,
) -> list[Value]:
    layer = Recurrence.decode(scope, w.shape, r.shape, -1, attrs)
    sizes = [2 * layer.hidden_size, layer.hidden_size]

    def direction(index: int, x: Value, functions: Sequence[Activation]) -> tuple[Value, Step]:
        input_bias, state_bias = biases(b, bias, index, sum(sizes), x)
        gate_bias, candidate_bias = split(b, state_bias, 0, sizes)
        gate_weight, candidate_weight = split(b, of_direction(b, r, index), 0, sizes)
        total = b.add(input_bias, b.pad(gate_bias, [(0, sizes[1])]))
        gate, candidate = map(layer.clipped, functions)
        cell = GruCell(
            gate_weight, candidate_weight, candidate_bias, bool(linear_before_reset), gate, candidate
        )
        return fully_connected(b, x, of_direction(b, w, index), total), cell

    return layer.run(b, x, lengths, [initial], ["Sigmoid", "Tanh"], direction)


LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")


def in_cell_order(b: Builder, gates: Value, axis: int, input_forget: int) -> Value:
    """From ONNX's input, output, forget and candidate gates. Coupled gates have no forget gate."""
    first, output, forget, candidate = split(b, gates, axis, [gates.shape[axis] // 4] * 4)
    return b.concat([first, candidate, output] if input_forget else [first, forget, candidate, output], axis)


def lstm_cell(
    b: Builder,
    layer: Recurrence,
    recurrent: Value,
    peepholes: Value | None,
    functions: Sequence[Activation],
    input_forget: int,
) -> LstmCell:
    gate, candidate, final = functions
    views = [None] * 3 if peepholes is None else split(b, peepholes, 0, [layer.hidden_size] * 3)
    first, output, forget = (LstmGate(layer.clipped(gate), view) for view in views)
    return LstmCell(
        recurrent, first, None if input_forget else forget, LstmGate(layer.clipped(candidate)), output, final
    )


@onnx_op("LSTM")
def lstm(
    b: Builder,
    x: Wide,
    w: Wide,
    r: Wide,
    bias: Wide | None = None,
    lengths: Value | None = None,
    initial_h: Wide | None = None,
    initial_c: Wide | None = None,
    peepholes: Wide | None = None,
    *,
    scope: Scope,
    input_forget: int = 0,
    **attrs: Any,
) -> list[Value]:
    layer = Recurrence.decode(scope, w.shape, r.shape, -1, attrs)

    def direction(index: int, x: Value, functions: Sequence[Activation]) -> tuple[Value, Step]:
        total = b.add(*biases(b, bias, index, 4 * layer.hidden_size, x))
        weight, recurrent, total = (
            in_cell_order(b, gates, 0, input_forget)
            for gates in (of_direction(b, w, index), of_direction(b, r, index), total)
        )
        own_peepholes = peepholes and of_direction(b, peepholes, index)
        cell = lstm_cell(b, layer, recurrent, own_peepholes, functions, input_forget)
        return fully_connected(b, x, weight, total), cell

    return layer.run(b, x, lengths, [initial_h, initial_c], LSTM_ACTIVATIONS, direction)
