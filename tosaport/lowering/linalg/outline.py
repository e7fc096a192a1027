"""Compares graphs by what they compute with, and not by the identities of their own values."""

from __future__ import annotations

from tosaport.ir import Graph, Value


def outline(graph: Graph) -> object:
    """Equal for graphs that have the same ops in the same order, on the same values from outside."""
    numbers: dict[Value, int] = {}

    def define(values: list[Value]) -> list[object]:
        for value in values:
            numbers[value] = len(numbers)
        return [value.type for value in values]

    def use(values: list[Value]) -> list[object]:
        return [
            (value.type, str(value.data))
            if value.data is not None and value.type.scalar
            else numbers.get(value, value)
            for value in values
        ]

    def visit(graph: Graph) -> object:
        inputs = define(graph.inputs)
        ops = [
            (op.name, op.attrs, use(op.inputs), [*map(visit, op.regions)], define(op.outputs))
            for op in graph.ops
        ]
        return inputs, ops, use(graph.outputs)

    return visit(graph)
