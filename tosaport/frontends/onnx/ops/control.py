"""If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.binding import NotConstant
from tosaport.frontends.onnx.elements import BOOLEAN, INT64, Item, Tensor, Tensors
from tosaport.frontends.onnx.limits import check_parts
from tosaport.frontends.onnx.loops import Iteration, Loop, only_tensors
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.registry import Ints, onnx_op
from tosaport.frontends.onnx.scope import Scope, explained
from tosaport.ir import I64, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.slicing import slice_along, stack

_Result = TypeVar("_Result", bound=Item | Refusal)


@onnx_op("If", limits="at run time, both branches must give the same shapes")
def branch(
    b: Builder, condition: Value, *, then_branch: GraphDef, else_branch: GraphDef, node: Node, scope: Scope
) -> list[Item]:
    if not len(then_branch.outputs) == len(else_branch.outputs) >= len(node.outputs):
        raise ModelError(f"both branches must give its {len(node.outputs)} outputs")
    condition, exact = b.reshape(condition, ()), scope.feeds_rounding(node)
    if condition.data is not None:
        return scope.run(then_branch if condition.data.item() else else_branch, [], exact=exact)
    results: list[list[Item]] = []

    def converting(graph: GraphDef) -> Callable[[Builder], list[Value]]:
        def convert(inner: Builder) -> list[Value]:
            results.append(scope.run(graph, [], inner, exact=exact))
            if list(map(_outline, results[-1])) != list(map(_outline, results[0])):
                found = " and ".join(str(list(map(_outline, items))) for items in results)
                raise Refusal(f"the branches give {found}; TOSA needs the same types from both")
            return [tensor.value for item in results[-1] for tensor in _tensors(item) if tensor.value.size]

        return convert

    try:
        values = iter(b.cond_if(condition, converting(then_branch), converting(else_branch)))
    except NotConstant:
        raise
    except Refusal as refusal:
        raise NotConstant(explained(refusal), condition) from None
    except ModelError as error:  # the model may never take that branch with inputs of these shapes
        raise NotConstant(f"a branch that cannot run: {error}", condition) from None
    return [_joined(first, second, values) for first, second in zip(*results, strict=True)]


def _tensors(item: Item) -> Tensors:
    return (item,) if isinstance(item, Tensor) else item or ()


def _outline(item: Item) -> object:
    if isinstance(item, Tensor):
        return item.element, item.shape
    return item and list(map(_outline, item))


def _joined(first: Item, second: Item, values: Iterator[Value]) -> Item:
    """What an If gives for these results of its branches. `values` are those of its COND_IF, in order."""
    tensors = []
    for one, other in zip(_tensors(first), _tensors(second), strict=True):
        value = next(values) if one.value.size else one.value
        tensors.append(one if _are_same_integers(one.array, other.array) else one.holding(value))
    return tensors[0] if isinstance(first, Tensor) else first and tuple(tensors)


def _are_same_integers(one: Array | None, other: Array | None) -> bool:
    """A shape that both branches give stays a constant."""
    return one is not None and other is not None and one.dtype.kind == "i" and bool((one == other).all())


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

    def one_pass(inner: Builder, number: Value, items: Sequence[Item]) -> Iteration:
        counter, going = (_as_declared(inner, body, *pair) for pair in enumerate((number, true)))
        arguments = [Tensor(counter, INT64), Tensor(going, BOOLEAN), *whole_state(items)]
        again, *results = scope.run(body, arguments, inner)
        following = [results[index] for index in changing]
        return Iteration(inner.reshape(only_tensors([again])[0].value, ()), following, results[len(state) :])

    initial = [state[index] for index in changing]
    results = Loop(scope, body, limit, proceed, initial, one_pass, collects).convert()
    return [*whole_state(results), *results[len(changing) :]]


def _changing_state(body: GraphDef) -> list[int]:
    """The positions of the carried values that a Loop's body does not simply hand back."""
    originals: dict[str, str] = {}
    for node in body.nodes:
        if (node.domain, node.op_type) == ("", "Identity") and len(node.inputs) == len(node.outputs) == 1:
            originals[node.outputs[0]] = originals.get(node.inputs[0], node.inputs[0])
    pairs = zip(body.inputs[2:], body.outputs[1:], strict=False)
    return [index for index, (before, after) in enumerate(pairs) if originals.get(after, after) != before]


def _as_declared(b: Builder, body: GraphDef, position: int, scalar: Value) -> Value:
    """A Loop's body may declare its counter and its condition as vectors of one element."""
    declared = body.declared.get(body.inputs[position])
    return b.with_rank(scalar, 1) if declared and declared.shape else scalar


@onnx_op("SequenceMap", since=17)
def sequence_map(b: Builder, first: Tensors, *others: Item, body: GraphDef, scope: Scope) -> list[Tensors]:
    columns = [item if isinstance(item, tuple) else [item] * len(first) for item in (first, *others)]
    rows = [only_tensors(scope.run(body, arguments)) for arguments in zip(*columns, strict=True)]
    return [tuple(row[index] for row in rows) for index in range(len(body.outputs))]


def _reversed_if(b: Builder, backward: int, x: Value, axis: int) -> Value:
    return slice_along(b, x, axis, range(x.shape[axis])[::-1]) if backward else x


@onnx_op("Scan", since=9)
def scan(
    b: Builder, *inputs: Tensor, body: GraphDef, num_scan_inputs: int,
    scan_input_axes: Ints = (), scan_input_directions: Ints = (),
    scan_output_axes: Ints = (), scan_output_directions: Ints = (), scope: Scope,
) -> list[Tensor]:  # fmt: skip
    if not 0 < num_scan_inputs <= len(inputs):
        raise ModelError(f"num_scan_inputs is {num_scan_inputs}, for {len(inputs)} inputs")
    if len(body.outputs) < len(inputs) - num_scan_inputs:
        raise ModelError(f"its body must give the {len(inputs) - num_scan_inputs} values that it carries")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    unset = (0,) * (len(inputs) + len(body.outputs))
    sequences = [
        x.holding(_reversed_if(b, backward, b.move_axis(x.value, axis_index(axis, x.value.rank), 0), 0))
        for x, axis, backward in zip(
            scanned, scan_input_axes or unset, scan_input_directions or unset, strict=False
        )
    ]
    lengths = {sequence.shape[0] for sequence in sequences}
    if len(lengths) != 1 or len(sequences) != num_scan_inputs:
        raise ModelError(f"the scanned inputs must have one length; found {sorted(lengths)}")

    def one_pass(inner: Builder, number: Value, items: Sequence[Item]) -> Iteration:
        rows = [x.holding(gather(inner, x.value, number, 0, wrap=False)) for x in sequences]
        results = scope.run(body, [*items, *rows], inner)
        return Iteration(b.const(True), results[: len(state)], results[len(state) :])

    count = b.const(lengths.pop(), I64)
    converted = Loop(
        scope, body, count, b.const(True), state, one_pass, len(body.outputs) - len(state)
    ).convert()
    results = [item for item in converted if isinstance(item, Tensor)]
    outputs = zip(
        results[len(state) :], scan_output_axes or unset, scan_output_directions or unset, strict=False
    )
    return results[: len(state)] + [
        y.holding(b.move_axis(_reversed_if(b, backward, y.value, 0), 0, axis_index(axis, y.value.rank)))
        for y, axis, backward in outputs
    ]


@onnx_op("Scan", since=8, limits="in opset 8, every sequence must have the full length")
def scan_8(
    b: Builder, lengths: Array | None = None, *inputs: Tensor,
    body: GraphDef, num_scan_inputs: int, directions: Ints = (), scope: Scope,
) -> list[Tensor]:  # fmt: skip
    """This version has a batch axis, and scans each entry on its own."""
    batch, steps = inputs[-1].shape[:2]
    if lengths is not None and (lengths != steps).any():
        raise Refusal("sequences of different lengths, after whose ends the outputs are undefined")
    check_parts(batch)
    entries = [
        scan(
            b,
            *(x.holding(gather(b, x.value, b.const(entry), 0)) for x in inputs),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
            scope=scope,
        )
        for entry in range(batch)
    ]
    return [
        parts[0].holding(stack(b, [part.value for part in parts], 0)) for parts in zip(*entries, strict=True)
    ]
