"""Cuts a converted program at source tensors, so that a fault in it travels with the cut."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from tosaport.ir import Graph, Interface, Module, Op, Port, SourceTensor, Value
from tosaport.program import LinalgProgram, Program, SpirvGraphProgram, TosaProgram
from tosaport.validate.ports import source_name


def can_cut(program: Program) -> bool:
    return isinstance(program, TosaProgram | LinalgProgram | SpirvGraphProgram)


def cut_program(program: Program, inputs: Collection[str], outputs: Sequence[str]) -> Program:
    if isinstance(program, SpirvGraphProgram):
        return TosaProgram(_cut_module(program.decoded, program.interface, inputs, outputs)).lower(
            program.stage
        )
    assert isinstance(program, TosaProgram | LinalgProgram)
    return type(program)(_cut_module(program.module, program.interface, inputs, outputs))


def _cut_module(
    whole: Module, interface: Interface, inputs: Collection[str], outputs: Sequence[str]
) -> Module:
    graph = whole.graph.copy()
    values = [*graph.inputs, *(value for op in graph.ops for value in op.outputs)]
    ends = {
        source_name(port): (value, port) for value, port in zip(graph.outputs, interface.outputs, strict=True)
    }
    starts = dict(zip(graph.inputs, interface.inputs, strict=True))
    for value in reversed(values):
        for origin in value.origins:
            ends[origin.name] = value, _port(origin, value)
            if origin.name in inputs:
                starts[value] = _port(origin, value)
    results = [ends[name][0] for name in outputs]
    ops, used = _needed(graph, results, starts)
    given = [value for value in values if value in used and value in starts]
    for op in ops:
        op.outputs = [replace(value, origins=()) if value in starts else value for value in op.outputs]
    for value in given:
        value.producer = None
    ports = [starts[value] for value in given]
    names = [port.name for port in ports]
    ports = [p if names.index(p.name) == i else replace(p, name=f"{p.name}:{i}") for i, p in enumerate(ports)]
    variables = whole.variables if any(not op.is_pure for op in ops) else {}
    cut = Interface(tuple(ports), tuple(ends[name][1] for name in outputs))
    return Module(Graph(given, ops, results), cut, dict(variables), stage=whole.stage)


def _port(origin: SourceTensor, value: Value) -> Port:
    """A port that holds its tensor in another layout or type gets a name of its own."""
    is_plain = not origin.steps and (origin.shape, origin.dtype) == (value.shape, value.dtype.storage)
    name = origin.name if is_plain else f"{origin.name}:held"
    return Port(name, value.shape, value.dtype.numpy, value.quantization, origin)


def _needed(graph: Graph, results: Sequence[Value], stop: Collection[Value]) -> tuple[list[Op], set[Value]]:
    """Reading a variable also needs the ops that write it."""
    effects = [op for op in graph.ops if op.has_effect]
    needed: set[Op] = set()
    used = set(results)
    pending = [value.producer for value in results if value not in stop]
    while pending:
        op = pending.pop()
        if op is None or op in needed:
            continue
        needed.add(op)
        used.update(op.operands())
        pending += [value.producer for value in op.operands() if value not in stop]
        pending += [other for other in effects if op.has_effect and other.attrs == op.attrs]
    return [op for op in graph.ops if op in needed], used
