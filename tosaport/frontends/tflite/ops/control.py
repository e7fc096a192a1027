"""Calls to other subgraphs, and resource variables."""

from __future__ import annotations

from collections.abc import Sequence

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.registry import REAL, Ints, Node, tflite_op
from tosaport.frontends.tflite.selection import variable_name
from tosaport.frontends.tflite.tensors import Held
from tosaport.ir import BOOL, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import indexing

MAX_UNROLLED_TRIPS = 4096


def _tensors(results: Sequence[Held]) -> list[Value]:
    values = [result for result in results if isinstance(result, Value)]
    if len(values) != len(results):
        raise Refusal("a branch or a loop gives a resource or a complex tensor that depends on the data")
    return values


def _condition(b: Builder, value: Held) -> Value:
    if not isinstance(value, Value) or value.dtype is not BOOL or value.size != 1:
        raise ModelError("a condition must be one boolean")
    return b.reshape(value, ())


@tflite_op("STABLEHLO_COMPOSITE", note="by its decomposition")
def composite(
    b: Builder,
    op: Node,
    *inputs: Held,
    decomposition_subgraph_index: int,
    name: bytes = b"",
    composite_attributes: object = None,
    version: int = 0,
) -> list[Held]:
    return op.scope.call(b, decomposition_subgraph_index, inputs)


@tflite_op("IF", note="both branches give the same shapes")
def if_op(
    b: Builder, op: Node, condition: Value, *inputs: Held, then_subgraph_index: int, else_subgraph_index: int
) -> list[Value]:
    return b.cond_if(
        _condition(b, condition),
        lambda b: _tensors(op.scope.call(b, then_subgraph_index, inputs)),
        lambda b: _tensors(op.scope.call(b, else_subgraph_index, inputs)),
    )


@tflite_op("STABLEHLO_CASE", note="all branches give the same shapes")
def case(b: Builder, op: Node, index: Value, *inputs: Held, branch_subgraph_indices: Ints) -> list[Value]:
    """An index out of range takes the last branch."""
    if index.dtype is not I32 or index.size != 1 or not branch_subgraph_indices:
        raise ModelError("it needs one int32 for its index, and at least one branch")
    index = b.reshape(index, ())
    is_known = indexing.is_in_range(b, index, len(branch_subgraph_indices))
    chosen = b.select(is_known, index, len(branch_subgraph_indices) - 1)

    def among(b: Builder, branches: range) -> list[Value]:
        """By halves, since TOSA limits how deep regions nest."""
        if len(branches) == 1:
            return _tensors(op.scope.call(b, branch_subgraph_indices[branches[0]], inputs))
        early, late = branches[: len(branches) // 2], branches[len(branches) // 2 :]
        return b.cond_if(b.greater(late[0], chosen), lambda b: among(b, early), lambda b: among(b, late))

    return among(b, range(len(branch_subgraph_indices)))


@tflite_op("WHILE", note=f"shapes that change need a fixed count of up to {MAX_UNROLLED_TRIPS} trips")
def while_op(
    b: Builder, op: Node, *inputs: Held, cond_subgraph_index: int, body_subgraph_index: int
) -> list[Held]:
    """A WHILE_LOOP where TOSA can have one. Otherwise a loop with a known trip count is unrolled."""
    subgraphs, problems = (cond_subgraph_index, body_subgraph_index), op.scope.conversion.problems
    if _test(Builder(), op, cond_subgraph_index, inputs).data is None:
        return _looped(b, op, *subgraphs, inputs)
    if "controlflow" in op.target.extensions:
        known_ops, known_problems = len(b.graph.ops), dict(problems)
        try:
            results = _looped(b, op, *subgraphs, inputs)
            if len(problems) == len(known_problems):
                return results
        except (Refusal, ModelError):
            pass
        del b.graph.ops[known_ops:]
        problems.clear()
        problems.update(known_problems)
    return _unrolled(b, op, *subgraphs, list(inputs))


def _test(b: Builder, op: Node, subgraph: int, values: Sequence[Held]) -> Value:
    (condition,) = op.scope.call(b, subgraph, values)
    return _condition(b, condition)


def _looped(b: Builder, op: Node, condition: int, body: int, inputs: Sequence[Held]) -> list[Held]:
    # What the body hands straight back is not carried, so that weights stay constants.
    subgraph = op.scope.conversion.model.subgraph(body)
    pairs = zip(subgraph.inputs, subgraph.outputs, inputs, strict=True)
    changes = [before is not after and not isinstance(held, str) for before, after, held in pairs]
    carried = [index for index, is_changed in enumerate(changes) if is_changed]

    def with_carried(values: Sequence[Value]) -> list[Held]:
        updated = dict(zip(carried, values, strict=True))
        return [updated.get(index, held) for index, held in enumerate(inputs)]

    def step(b: Builder, values: list[Value]) -> list[Value]:
        results = op.scope.call(b, body, with_carried(values))
        if any(isinstance(held, str) and held != results[index] for index, held in enumerate(inputs)):
            raise Refusal("the loop swaps one resource variable for another")
        return _tensors([results[index] for index in carried])

    initial = _tensors([inputs[index] for index in carried])
    if any(value.size == 0 for value in initial):
        raise Refusal("the loop carries an empty tensor, which TOSA cannot")
    last = b.while_loop(initial, lambda b, values: _test(b, op, condition, with_carried(values)), step)
    return with_carried(last)


def _unrolled(b: Builder, op: Node, condition: int, body: int, values: list[Held]) -> list[Held]:
    for _ in range(MAX_UNROLLED_TRIPS + 1):
        goes_on = _test(b, op, condition, values).data
        if goes_on is None:
            return _looped(b, op, condition, body, values)
        if not goes_on or op.scope.conversion.problems:
            return values
        values = op.scope.call(b, body, values)
    found = f"a loop of more than {MAX_UNROLLED_TRIPS} trips"
    if "controlflow" in op.target.extensions:
        raise Refusal(f"{found}, whose shapes change from trip to trip", "export the model with fixed shapes")
    raise Refusal(f"{found}, for a target without loops", "add +controlflow to --target if the device has it")


@tflite_op("CALL_ONCE", note="its subgraph may only set variables to constants")
def call_once(b: Builder, op: Node, *, init_subgraph_index: int) -> list[Held]:
    """Runs when converting, and gives the variables their initial values."""
    return op.scope.call(Builder(), init_subgraph_index, [], is_initializer=True)


@tflite_op("VAR_HANDLE")
def var_handle(b: Builder, op: Node, *, container: bytes = b"", shared_name: bytes = b"") -> str:
    return variable_name(op.operator)


@tflite_op("READ_VARIABLE", types=REAL)
def read_variable(b: Builder, op: Node, handle: str) -> Value:
    state = op.scope.state
    if op.scope.is_initializer and handle in state:
        return state.initial(handle)
    if handle not in state:
        # TFLite Micro starts such a variable at zero, and LiteRT stops with an error.
        if not op.micro:
            raise Refusal(f'variable "{handle}" is read before anything sets it')
        state.declare(handle, b.full(op.outputs[0].shape, 0, op.dtype))
    return state.read(b, handle)


@tflite_op("ASSIGN_VARIABLE", types=REAL)
def assign_variable(b: Builder, op: Node, handle: str, x: Value) -> list[Held]:
    if not op.scope.is_initializer:
        op.scope.state.write(b, handle, x)
    elif x.data is None:
        raise Refusal(f'the initial value of variable "{handle}" is not a constant')
    else:
        op.scope.state.declare(handle, x)
    return []
