"""Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.elements import BOOLEAN, INT64, Item, Tensor, Tensors
from tosaport.frontends.onnx.limits import check_parts
from tosaport.frontends.onnx.loops import Iteration, Loop, only_tensors, stacked
from tosaport.frontends.onnx.nodes import GraphDef
from tosaport.frontends.onnx.ordering import needed_nodes
from tosaport.frontends.onnx.registry import Ints, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import I64, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.slicing import slice_along

_Result = TypeVar("_Result", bound=Item | Refusal)


@onnx_op("Loop", limits="scan outputs need a number of passes that is known when converting")
def loop(
    b: Builder,
    limit: Value | None = None,
    proceed: Value | None = None,
    *state: Item,
    body: GraphDef,
    scope: Scope,
) -> list[Item | Refusal]:
    collects = len(body.outputs) - 1 - len(state)
    if len(body.inputs) != 2 + len(state) or collects < 0:
        raise ModelError(f"its body must take and give the {len(state)} values that it carries")
    true = b.const(True)
    limit, proceed = limit and b.reshape(limit, ()), b.reshape(proceed or true, ())
    # What the body only passes on stays out of the loop, and so stays constant if it is.
    changing = _changing_state(body)

    def whole_state(items: Sequence[_Result]) -> list[_Result | Item]:
        changed = dict(zip(changing, items, strict=False))
        return [changed.get(index, item) for index, item in enumerate(state)]

    def one_pass(graph: GraphDef, inner: Builder, number: Value, items: Sequence[Item]) -> Iteration:
        counter, going = (_as_declared(inner, body, *pair) for pair in enumerate((number, true)))
        arguments = [Tensor(counter, INT64), Tensor(going, BOOLEAN), *whole_state(items)]
        again, *results = scope.run(graph, arguments, inner)
        following = [results[index] for index in changing]
        return Iteration(inner.reshape(only_tensors([again])[0].value, ()), following, results[len(state) :])

    initial = [state[index] for index in changing]
    whole, steering = (partial(one_pass, graph) for graph in (body, _steering(body)))
    results = Loop(scope, body, limit, proceed, initial, whole, collects, steering).convert()
    return [*whole_state(results), *results[len(changing) :]]


def _changing_state(body: GraphDef) -> list[int]:
    """The positions of the carried values that a Loop's body does not simply hand back."""
    originals: dict[str, str] = {}
    for node in body.nodes:
        if (node.domain, node.op_type) == ("", "Identity") and len(node.inputs) == len(node.outputs) == 1:
            originals[node.outputs[0]] = originals.get(node.inputs[0], node.inputs[0])
    pairs = zip(body.inputs[2:], body.outputs[1:], strict=False)
    return [index for index, (before, after) in enumerate(pairs) if originals.get(after, after) != before]


def _steering(body: GraphDef) -> GraphDef:
    """The body with only the condition and the carried values behind it. It hands the others back."""
    updates = dict(zip(body.inputs[2:], body.outputs[1:], strict=False))
    condition = body.outputs[0]
    needed: set[str] = set()
    pending = {condition}
    while pending:
        needed |= needed_nodes(body.nodes, pending)[1]
        pending = {after for before, after in updates.items() if before in needed} - needed
    carried = (after if before in needed else before for before, after in updates.items())
    return replace(body, outputs=[condition, *carried])


def _as_declared(b: Builder, body: GraphDef, position: int, scalar: Value) -> Value:
    """A Loop's body may declare its counter and its condition as vectors of one element."""
    declared = body.declared.get(body.inputs[position])
    return b.with_rank(scalar, 1) if declared and declared.shape else scalar


@onnx_op("SequenceMap", since=17)
def sequence_map(b: Builder, first: Tensors, *others: Item, body: GraphDef, scope: Scope) -> list[Tensors]:
    columns = [item if isinstance(item, tuple) else [item] * len(first) for item in (first, *others)]
    rows = [only_tensors(scope.run(body, arguments)) for arguments in zip(*columns, strict=True)]
    return [tuple(row[index] for row in rows) for index in range(len(body.outputs))]


def _oriented(tensors: Sequence[Tensor], axes: Ints, directions: Ints) -> list[tuple[Tensor, int, int]]:
    """Each of a Scan's tensors, with its time axis and whether that runs backward."""
    unset = (0,) * len(tensors)
    if min(len(axes or unset), len(directions or unset)) < len(tensors):
        raise ModelError(f"the axes {axes} and directions {directions} do not cover {len(tensors)} tensors")
    entries = zip(tensors, axes or unset, directions or unset, strict=False)
    return [(x, axis_index(axis, x.value.rank), backward) for x, axis, backward in entries]


def _time_first(b: Builder, x: Tensor, axis: int, backward: int) -> Tensor:
    return x.holding(_reversed_if(b, backward, b.move_axis(x.value, axis, 0)))


def _time_in_place(b: Builder, y: Tensor, axis: int, backward: int) -> Tensor:
    return y.holding(b.move_axis(_reversed_if(b, backward, y.value), 0, axis))


def _reversed_if(b: Builder, backward: int, x: Value) -> Value:
    return slice_along(b, x, 0, range(x.shape[0])[::-1]) if backward else x


@onnx_op("Scan", since=9)
def scan(
    b: Builder,
    *inputs: Tensor,
    body: GraphDef,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    scope: Scope,
) -> list[Tensor]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ModelError(f"num_scan_inputs is {num_scan_inputs}, for {len(inputs)} inputs")
    if len(body.outputs) < len(inputs) - num_scan_inputs:
        raise ModelError(f"its body must give the {len(inputs) - num_scan_inputs} values that it carries")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sequences = [
        _time_first(b, *entry) for entry in _oriented(scanned, scan_input_axes, scan_input_directions)
    ]
    lengths = {sequence.shape[0] for sequence in sequences}
    if len(lengths) != 1:
        raise ModelError(f"the scanned inputs must have one length; found {sorted(lengths)}")

    def one_pass(inner: Builder, number: Value, items: Sequence[Item]) -> Iteration:
        rows = [x.holding(gather(inner, x.value, number, 0, wrap=False)) for x in sequences]
        results = scope.run(body, [*items, *rows], inner)
        return Iteration(b.const(True), results[: len(state)], results[len(state) :])

    count, collects = b.const(lengths.pop(), I64), len(body.outputs) - len(state)
    converted = Loop(scope, body, count, b.const(True), state, one_pass, collects).convert()
    results = [item for item in converted if isinstance(item, Tensor)]
    collected = _oriented(results[len(state) :], scan_output_axes, scan_output_directions)
    return [*results[: len(state)], *(_time_in_place(b, *entry) for entry in collected)]


@onnx_op("Scan", since=8, limits="in opset 8, every sequence must have the full length")
def scan_8(
    b: Builder,
    lengths: Array | None = None,
    *inputs: Tensor,
    body: GraphDef,
    num_scan_inputs: int,
    directions: Ints = (),
    scope: Scope,
) -> list[Tensor]:
    """This version has a batch axis, and scans each entry on its own."""
    batch, steps = inputs[-1].shape[:2]
    if lengths is not None and (lengths != steps).any():
        raise Refusal("sequences of different lengths, after whose ends the outputs are undefined")
    check_parts(batch)

    def scanned(entry: int) -> list[Tensor]:
        own = (x.holding(gather(b, x.value, b.const(entry), 0)) for x in inputs)
        return scan(
            b, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, scope=scope
        )

    return [stacked(b, parts) for parts in zip(*map(scanned, range(batch)), strict=True)]
