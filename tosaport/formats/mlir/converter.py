"""Turns parsed regions into graphs. Each dialect says what its own ops become."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tosaport.errors import Problem, Refusal, TosaportError, UnsupportedError
from tosaport.formats.mlir import elements, metadata
from tosaport.formats.mlir.parser import Parser
from tosaport.formats.mlir.syntax import Elements, Location, Number, Opaque, Operation, Region, Type
from tosaport.ir import DTYPES, Array, Graph, SourceNode, TensorType, Value, Variable
from tosaport.ir.rewrite import inherit

MAX_LIST_LENGTH = 64
"""Of a shape or strides, which a splat could make any length."""

_Kind = TypeVar("_Kind")
_RESOURCE_ALIGNMENT_BYTES = 4
_DESCRIPTIONS: dict[type, str] = {
    bool: "true or false",
    dict: "a dictionary",
    str: "a name or string",
    tuple: "a list",
    Elements: "a dense tensor",
    Number: "a number",
}


class Converter:
    """Collects what is unsupported in `problems`, so that one error can list it all.

    With `lines_as_origins`, an op that has no location is known in later messages by its line.
    """

    terminators: frozenset[str]

    def __init__(self, parser: Parser, lines_as_origins: bool) -> None:
        self.parser = parser
        self.variables: dict[str, Variable] = {}
        self.problems: list[Problem] = []
        self._lines_as_origins = lines_as_origins
        self._resources: dict[str, memoryview] = {}
        self._replacements: dict[Value, Value] = {}

    def convert(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        """Appends what `op` becomes to `graph`, with `op.results` as the results. May raise Refusal."""
        raise NotImplementedError

    def replace(self, op: Operation, *values: Value) -> None:
        """Later ops take `values`, whose types may be more exact, in place of the results of `op`."""
        for result, value in zip(op.results, values, strict=True):
            if not can_be(value, result.type):
                raise self.error(op, f"the result must be {value.type}; found {result.type}")
            inherit(value, result)
            self._replacements[result] = value

    def _replaced(self, values: list[Value]) -> list[Value]:
        return [self._replacements.get(value, value) for value in values] if self._replacements else values

    def graph(self, region: Region, owner: Operation) -> Graph:
        graph, operations = Graph(region.arguments), region.operations
        if operations and operations[-1].name in self.terminators:
            graph.outputs, operations = operations[-1].operands, operations[:-1]
        elif owner.results or owner.name == "func.func":
            raise self.error(owner, "a region must end with a yield or return")
        holders = metadata.Holders()
        for argument, location in zip(region.arguments, region.locations, strict=True):
            holders.annotate([argument], self._location(location, owner))
        for op in operations:
            location = self._location(op.location, op)
            holders.annotate(op.results, location)
            origin = metadata.origin_of(location)
            if origin is None and self._lines_as_origins:
                origin = SourceNode(f"line {self.parser.line_of(op.position)}")
            op.operands = self._replaced(op.operands)
            try:
                self._convert(op, origin, graph)
            except Refusal as refusal:
                self.note_problem(op, refusal)
        graph.outputs = self._replaced(graph.outputs)
        return graph

    def note_problem(self, op: Operation, refusal: Refusal) -> None:
        self.problems.append(self.parser.problem(op.name, op.position, refusal.found, refusal.todo))

    def _convert(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        if op.name in self.terminators:
            raise self.error(op, "must be the last op of its region")
        refuse_foreign(op.result_types)
        if op.name == "func.call":
            raise Refusal("a call to another function", "run mlir-opt --inline first")
        if op.name == "arith.constant":
            return self.define_constant(op, "value")
        return self.convert(op, origin, graph)

    def _location(self, location: Location | str | None, op: Operation) -> Location | None:
        if not isinstance(location, str):
            return location
        defined = self.parser.aliases.get(location)
        if not isinstance(defined, Location):
            raise self.error(op, f"the location {location} is not defined")
        return defined

    def error(self, op: Operation, message: str) -> TosaportError:
        if self.problems:  # which may well be the cause
            return UnsupportedError(self.problems)
        return self.parser.error(f"{op.name}: {message}", op.position)

    def check_counts(
        self, op: Operation, operands: int | None, results: int | None, regions: int = 0
    ) -> None:
        """None allows any number."""
        counts = {"operands": operands, "results": results, "regions": regions}
        for part, count in counts.items():
            if count is not None and count != len(getattr(op, part)):
                raise self.error(op, f"expected {count} {part}; found {len(getattr(op, part))}")

    def attribute(self, op: Operation, name: str, kind: type[_Kind]) -> _Kind:
        if name not in op.attrs:
            raise self.error(op, f"the attribute {name} is missing")
        value = op.attrs[name]
        if not isinstance(value, kind):
            raise self.error(op, f"{name} must be {_DESCRIPTIONS.get(kind, 'a type')}")
        return value

    def integer(self, op: Operation, name: str) -> int:
        return self.integers_in(op, name, (self.attribute(op, name, Number),))[0]

    def integers(self, op: Operation, name: str) -> tuple[int, ...]:
        """From a list, an `array<...>` or a dense vector."""
        value = op.attrs.get(name)
        if isinstance(value, Elements) and value.type.tensor.size <= MAX_LIST_LENGTH:
            return self.integers_in(op, name, tuple(self.data(op, name).ravel().tolist()))
        return self.integers_in(op, name, self.attribute(op, name, tuple))

    def integers_in(self, op: Operation, name: str, items: Any) -> tuple[int, ...]:
        values = (
            [item.value if isinstance(item, Number) else item for item in items]
            if isinstance(items, tuple)
            else [None]
        )
        if not all(type(value) is int for value in values):
            raise self.error(op, f"{name} must hold integers")
        return tuple(values)  # type: ignore[arg-type]

    def data(self, op: Operation, name: str, expected: TensorType | None = None) -> Array:
        """A dense attribute. Under a quantized unsigned type, MLIR stores signless integers."""
        if isinstance(op.attrs.get(name), Opaque):
            raise Refusal(f"its {name} is {op.attrs[name].text}, and only dense and dense_resource are read")
        attribute = self.attribute(op, name, Elements)
        refuse_foreign([attribute.type])
        type, data = attribute.type.tensor, attribute.data
        if isinstance(data, str):
            data = self._resource(op, data, type)
        if expected is None or expected == type:
            return data
        same_storage = (
            type.dtype.is_integer and expected.dtype.is_integer and type.dtype.bits == expected.dtype.bits
        )
        if type.shape != expected.shape or not (same_storage and expected.ranked) or expected.scalar:
            raise self.error(op, f"{name} must have the type {expected}; found {type}")
        return data.view(expected.dtype.numpy)

    def _resource(self, op: Operation, name: str, type: TensorType) -> Array:
        if name not in self.parser.resources:
            elided = "; print it again without eliding large constants" if name == "__elided__" else ""
            raise self.error(op, f"the file has no data for the resource {name}{elided}")
        start, end = self.parser.resources[name]
        try:
            if name not in self._resources:
                self._resources[name] = memoryview(elements.decode_hex(self.parser.data[start:end]))
            return elements.from_blob(self._resources[name][_RESOURCE_ALIGNMENT_BYTES:], type)
        except ValueError as error:
            raise self.parser.error(str(error), start) from None

    def define_constant(self, op: Operation, name: str) -> None:
        self.check_counts(op, 0, 1)
        (result,), value = op.results, op.attrs.get(name)
        if not result.type.scalar:
            result.data = self.data(op, name, result.type)
        elif isinstance(value, bool):
            result.data = np.asarray(value, result.dtype.numpy)
        else:
            number = self.attribute(op, name, Number)
            if number.dtype is not result.dtype and (number.dtype is not None or result.dtype.bits != 64):
                raise self.error(op, f"{name} must have the type {result.type}")
            result.data = np.asarray(number.value).astype(result.dtype.numpy)

    def declare_variable(self, op: Operation, type: TensorType, initial_name: str) -> None:
        refuse_foreign([self.attribute(op, "type", Type)])
        name = self.attribute(op, "sym_name", str)
        if type.scalar or isinstance(op.attrs.get(initial_name), str):
            raise Refusal("a variable must be a tensor, with its initial value in the file or with none")
        if name in self.variables:
            raise self.error(op, f'the variable "{name}" is declared twice')
        self.variables[name] = Variable(
            type, self.data(op, initial_name, type) if initial_name in op.attrs else None
        )

    def regions(self, op: Operation) -> tuple[Graph, ...]:
        return tuple(self.graph(region, op) for region in op.regions)


def refuse_foreign(types: Iterable[Type]) -> None:
    for type in types:
        if type.foreign:
            raise Refusal(f"the type {type.foreign}; values must be tensors of {', '.join(DTYPES)}")


def can_be(value: Value, declared: TensorType) -> bool:
    """Whether `value` has the type `declared`, but for sizes which that leaves unknown."""
    type = value.type
    is_exact_form = (
        type.is_static and not type.scalar and not declared.scalar and type.dtype is declared.dtype
    )
    return type == declared or (is_exact_form and declared.admits_shape_of(type))


def types_of(values: Sequence[Value]) -> str:
    return f"({', '.join(str(value.type) for value in values)})"
