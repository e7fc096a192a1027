"""Prints a function in MLIR's generic form. Each dialect says how its ops and constants are spelled."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from tosaport.errors import Refusal
from tosaport.formats.mlir import literals, metadata
from tosaport.ir import Graph, Module, Op, Value, Variable

_SHARED_CONSTANT_BYTES = 64
"""Equal constants up to this size, such as zero points, are written once."""


class Named(NamedTuple):
    """A value as the text refers to it."""

    name: str
    type: str


class Printer:
    """Prints any number of functions into one module."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._depth = 0
        self._count = 0
        self._locations: dict[str, str] = {}
        self._names: dict[Value, Named] = {}
        self.constants: dict[Hashable, Named] = {}

    def print_op(self, op: Op) -> None:
        raise NotImplementedError

    def print_constant(self, value: Value) -> Named:
        raise NotImplementedError

    def print_variable(self, name: str, variable: Variable) -> None:
        raise NotImplementedError

    def begin_function(self, module: Module) -> None:
        self._count, self._names, self.constants = 0, {}, {}

    def type_of(self, value: Value) -> str:
        return repr(value.type)

    def print_module(self, functions: Mapping[str, Module]) -> None:
        self.line('"builtin.module"() ({')
        self._depth += 1
        variables = {name: v for module in functions.values() for name, v in module.variables.items()}
        for name, variable in variables.items():
            if name in functions:
                raise Refusal(f'a variable named "{name}", as the function is', "rename the variable")
            self.print_variable(name, variable)
        for name, module in functions.items():
            self._print_function(name, module)
        self._depth -= 1
        stage = next(iter(functions.values())).stage
        self.line(f"}}) {metadata.module_attributes(stage)} : () -> ()")
        for location, alias in self._locations.items():
            self.line(f"{alias} = loc({location})")

    def _print_function(self, name: str, module: Module) -> None:
        self.begin_function(module)
        graph, interface = module.graph, module.interface
        signature = function_type(map(self.type_of, graph.inputs), map(self.type_of, graph.outputs))
        properties = [
            ("sym_name", literals.string(name)),
            ("function_type", signature),
            *metadata.port_attributes(interface, graph),
        ]
        self.line(f'"func.func"() <{literals.dictionary(properties)}> ({{')
        self.print_block(graph, "func.return")
        self.line(f"}}) {metadata.entry_function(interface)}: () -> ()")

    def line(self, text: str) -> None:
        self._stream.write(f"{'  ' * self._depth}{text}\n".encode())

    def line_with_data(self, before: str, data: Iterable[bytes], after: str) -> None:
        self._stream.write(f"{'  ' * self._depth}{before}".encode())
        self._stream.writelines(data)
        self._stream.write(f"{after}\n".encode())

    def declaration(self, op: str, properties: str, initial_name: str, variable: Variable) -> None:
        start, end = f'"{op}"() <{{{properties}', "}> : () -> ()"
        if variable.initial is None:
            self.line(start + end)
        else:
            data = literals.dense(variable.initial, variable.type.dtype)
            self.line_with_data(f"{start}, {initial_name} = ", data, f" : {variable.type}{end}")

    def fresh(self, type: str) -> Named:
        self._count += 1
        return Named(f"%{self._count - 1}", type)

    def define(self, value: Value) -> Named:
        self._names[value] = self.fresh(self.type_of(value))
        return self._names[value]

    def use(self, value: Value) -> Named:
        """Prints a constant just before its first use."""
        if value.data is None:
            return self._names[value]
        key: Hashable = value
        if value.data.nbytes <= _SHARED_CONSTANT_BYTES:
            key = (self.type_of(value), value.data.tobytes(), value.quantization, value.origins)
        if key not in self.constants:
            self.constants[key] = self.print_constant(value)
        return self.constants[key]

    def location(self, text: str) -> str:
        """Locations are long, so each goes under an alias at the end of the file."""
        if not text:
            return ""
        return f" loc({self._locations.setdefault(text, f'#loc{len(self._locations)}')})"

    def print_block(self, graph: Graph, terminator: str) -> None:
        self.open_block(graph.inputs)
        for op in graph.ops:
            self.print_op(op)
        self.operation(terminator, [self.use(value) for value in graph.outputs])
        self.close_block()

    def open_block(self, inputs: Sequence[Value]) -> None:
        if inputs:
            arguments = ((self.define(value), metadata.location_of(None, [value])) for value in inputs)
            listed = ", ".join(f"{name}: {type}{self.location(text)}" for (name, type), text in arguments)
            self.line(f"^bb0({listed}):")
        self._depth += 1

    def close_block(self) -> None:
        self._depth -= 1

    def operation(
        self,
        name: str,
        operands: Sequence[Named],
        results: Sequence[Named] = (),
        properties: Sequence[tuple[str, str]] = (),
        location: str = "",
    ) -> None:
        """An op with no regions."""
        self.line(self.head(name, operands, results, properties) + self.tail(operands, results, location))

    def head(
        self,
        name: str,
        operands: Sequence[Named],
        results: Sequence[Named],
        properties: Sequence[tuple[str, str]],
    ) -> str:
        """What comes before an op's regions."""
        assigned = ", ".join([result.name for result in results]) + " = " if results else ""
        text = f'{assigned}"{name}"({", ".join([operand.name for operand in operands])})'
        return f"{text} <{literals.dictionary(properties)}>" if properties else text

    def tail(self, operands: Sequence[Named], results: Sequence[Named], location: str) -> str:
        """What comes after an op's regions."""
        signature = function_type([operand.type for operand in operands], [result.type for result in results])
        return f" : {signature}{self.location(location)}"


def function_type(inputs: Iterable[str], results: Iterable[str]) -> str:
    listed = list(results)
    return f"({', '.join(inputs)}) -> " + (listed[0] if len(listed) == 1 else f"({', '.join(listed)})")
