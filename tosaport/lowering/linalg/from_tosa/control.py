"""Control flow, state and CUSTOM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from tosaport.errors import Refusal
from tosaport.ir import Op, Value
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers, signless_type


def _require_same_types(what: str, first: Sequence[Value], second: Sequence[Value]) -> None:
    before, after = ([value.type for value in values] for values in (first, second))
    if before != after:
        raise Refusal(f"{what} have the types {before} and {after}, and linalg needs static shapes")


@lowers("cond_if", unsigned=True)
def cond_if(b: Lowering, condition: Value, *inputs: Value) -> list[Value]:
    branches = []
    for region in b.source.regions:
        branch = b.nested()
        branch.graph.outputs = branch.inline(region, inputs)
        branches.append(branch.graph)
    _require_same_types("the branches' results", branches[0].outputs, branches[1].outputs)
    results = [Value(value.type) for value in branches[0].outputs]
    return b.append(Op("scf.if", [b.only_element(condition)], results, regions=tuple(branches)))


@lowers("while_loop", unsigned=True)
def while_loop(b: Lowering, *initial: Value) -> list[Value]:
    test, step = b.nested(initial), b.nested(initial)
    (proceed,) = test.inline(b.source.regions[0], test.graph.inputs)
    test.graph.outputs = [test.only_element(proceed), *test.graph.inputs]
    step.graph.outputs = step.inline(b.source.regions[1], step.graph.inputs)
    _require_same_types("the values before and after an iteration", initial, step.graph.outputs)
    results = [Value(value.type) for value in initial]
    return b.append(Op("scf.while", list(initial), results, regions=(test.graph, step.graph)))


@lowers("variable_read")
def variable_read(b: Lowering, *, name: str) -> list[Value]:
    result = Value(signless_type(b.module.variables[name].type))
    return b.append(Op("ml_program.global_load", [], [result], {"name": name}, has_effect=True))


@lowers("variable_write", unsigned=True)
def variable_write(b: Lowering, value: Value, *, name: str) -> list[Value]:
    return b.append(Op("ml_program.global_store", [value], [], {"name": name}, has_effect=True))


@lowers("custom", unsigned=True)
def custom(b: Lowering, *_: Value, operator_name: str, **__: Any) -> NoReturn:
    raise Refusal(f'"{operator_name}" is a custom operator, whose meaning only its own back end knows')
