"""Parses a file's ops and regions. It knows the generic form; each dialect supplies its custom ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, cast

from tosaport.formats.mlir.attribute_parser import ALIAS, AttributeParser
from tosaport.formats.mlir.scanner import WORD
from tosaport.formats.mlir.syntax import Location, Operation, Region, Type
from tosaport.ir import Value

_NAME = r"%[\w$.-]++"
_VALUE_NAME = re.compile(_NAME, re.ASCII)
_USE = re.compile(rf"{_NAME}(?:[#][0-9]++)?", re.ASCII)
_PLAIN_USES = re.compile(rf"{_USE.pattern}(?:, {_USE.pattern})*(?=\)| [:{{a-z])", re.ASCII)
_ONE_LINE = re.compile(
    rf"""({_NAME})\ =\ ("[\w.]++"\(|[\w.]++\ (?:\w++,\ )?)  # the result and the op, up to its operands
    ((?>{_USE.pattern}(?:,\ {_USE.pattern})*)?)
    ((?>(?:[^%\n ]{{1,200}}+|\ (?!loc\()){{1,200}}))  # attributes and types
    (?:\ loc\((\#[\w$.]++)\))?\r?\n\s*+(?=[%"}}])""",
    re.ASCII | re.VERBOSE,
)
_ALIAS_DEFINITION = re.compile(rf"({ALIAS.pattern})\s*+=", re.ASCII)
_BLOCK_LABEL = re.compile(r"\^[\w$.-]++", re.ASCII)

CustomForm: TypeAlias = Callable[["Parser", Operation], None]
"""Reads what follows an op's name into the op."""


class Argument(NamedTuple):
    """A block argument that has been read, and is yet to be defined."""

    name: str
    position: int
    type: Type
    location: Location | str | None = None


class Parser(AttributeParser):
    """`resources` holds where the digits of each `dense_resource` start and end."""

    def __init__(self, data: memoryview, find_form: Callable[[str], CustomForm | None]) -> None:
        super().__init__(data)
        self.resources: dict[str, tuple[int, int]] = {}
        self._find_form = find_form
        self._values: dict[str, Value] = {}

    def file(self) -> list[Operation]:
        operations = []
        while not self.at_end:
            if alias := self.match(_ALIAS_DEFINITION):
                if alias[1] in self.aliases:  # as each part of a lit test may do
                    self.remembered.clear()
                self.aliases[alias[1]] = self.type() if alias[1][0] == "!" else self.attribute()
            elif self.accept("{-#"):
                self._resource_section()
            else:
                operations.append(self._operation())
        return operations

    def _resource_section(self) -> None:
        if not self.sees("#-}"):
            self.separated(self._resource_entry)
        self.expect("#-}")

    def _resource_entry(self) -> None:
        name = self.word_or_string()
        self.expect(":")
        if self.sees("{"):
            with self.nested():
                self.enclosed("{}", self._resource_entry)
        elif self.sees('"0x') and (end := self.text.find('"', self.position + 1)) > 0:
            self.resources[name] = (self.position + 3, end)
            self.move_to(end + 1)
        else:
            self.attribute()

    def _operation(self) -> Operation:
        """A line that differs from an earlier one only in its values and location is not parsed again."""
        line = _ONE_LINE.match(self.text, self.position)
        if line is None:
            return self._parse_operation()
        result, start, uses, rest, location = line.groups()
        operands = [self._values.get(name) for name in uses.split(", ")] if uses else []
        key = (_ONE_LINE, start + rest)
        like: Operation | None = self.remembered.get(key)
        if like is not None and [v and v.type for v in operands] == [v.type for v in like.operands]:
            (type,) = like.result_types
            value = Value(type.tensor, None, None, type.quantization)
            self._define(result, value, self.position)
            self.position = line.end()
            found = cast("list[Value]", operands)
            return Operation(
                like.name, line.start(), found, like.result_types, like.attrs, (), [value], location
            )
        operation = self._parse_operation()
        if self.position == line.end() and operation.operands == operands and not operation.regions:
            self.remembered[key] = operation
        return operation

    def _parse_operation(self) -> Operation:
        position, groups = self.position, self._result_groups()
        is_generic = self.sees('"')
        name = self.string() if is_generic else self.require(WORD, "an op")[0]
        operation = Operation(_FULL_NAMES.get(name, name), position)
        form = Parser._generic_form if is_generic else self._find_form(operation.name)
        if form is None:
            if "." not in name:
                raise self.error(f"expected an op; found '{name}'", position)
            raise self.unsupported(name, position, "this op is not one that the TOSA or linalg stage has")
        form(self, operation)
        operation.location = self.trailing_location()
        operation.results = [
            Value(type.tensor, None, None, type.quantization) for type in operation.result_types
        ]
        if groups:
            self._name_results(operation, groups)
        return operation

    def _result_groups(self) -> list[tuple[str, int]]:
        if not self.sees("%"):
            return []
        groups = self.separated(lambda: (self.value_name(), self.integer() if self.accept(":") else 1))
        self.expect("=")
        return groups

    def _name_results(self, operation: Operation, groups: list[tuple[str, int]]) -> None:
        results = operation.results
        named = sum(count for _, count in groups)
        if named != len(results) or min(count for _, count in groups) < 1:
            raise self.error(
                f"{operation.name} has {len(results)} results; found names for {named}", operation.position
            )
        remaining = iter(results)
        for name, count in groups:
            for index in range(count):
                self._define(f"{name}#{index}" if index else name, next(remaining), operation.position)

    def _define(self, name: str, value: Value, position: int) -> None:
        if self._values.setdefault(name, value) is not value:
            raise self.error(f"{name} is defined twice", position)

    def _generic_form(self, operation: Operation) -> None:
        self.expect("(")
        operation.operands = self.operands()
        self.expect(")")
        if self.sees("["):
            raise self.unsupported(operation.name, operation.position, "it branches between blocks")
        if self.accept("<"):
            operation.attrs = self.dictionary()
            self.expect(">")
        if self.sees("("):
            operation.regions = tuple(self.enclosed("()", self.region))
        self.attributes(operation)
        self.signature(operation)

    def attributes(self, operation: Operation) -> None:
        """An optional dictionary."""
        if self.sees("{"):
            operation.attrs = operation.attrs | self.dictionary()

    def signature(self, operation: Operation) -> None:
        self.expect(":")
        position, type = self.position, self.function_type()
        self.check_types(operation.operands, type.inputs, position)
        operation.result_types = type.results

    def check_types(self, values: Sequence[Value], types: Sequence[Type], position: int) -> None:
        if len(values) != len(types):
            raise self.error(f"expected {len(values)} operand types; found {len(types)}", position)
        for index, (value, type) in enumerate(zip(values, types, strict=True)):
            if value.type is not type.tensor and value.type != type.tensor:
                raise self.error(f"operand {index} was defined as {value.type}; found {type}", position)

    def value_name(self) -> str:
        return self.require(_VALUE_NAME, "a value such as %0")[0]

    def operand(self) -> Value:
        use = self.require(_USE, "a value such as %0")
        value = self._values.get(use[0].removesuffix("#0"))
        if value is None:
            raise self.error(f"{use[0]} is not defined here", use.start())
        return value

    def operands(self) -> list[Value]:
        """Any number of values with commas between."""
        plain = _PLAIN_USES.match(self.text, self.position)
        if plain is not None:
            try:
                values = [self._values[name] for name in plain[0].split(", ")]
            except KeyError:
                pass  # the long way finds the column, and knows that %0#0 is %0
            else:
                self.move_to(plain.end())
                return values
        return self.separated(self.operand) if self.sees("%") else []

    def typed_operands(self) -> list[Value]:
        """`%a, %b : A, B`, or nothing."""
        values = self.operands()
        if values:
            self.operand_types(values)
        return values

    def operand_types(self, values: Sequence[Value]) -> None:
        self.expect(":")
        position = self.position
        self.check_types(values, self.types(), position)

    def argument(self) -> Argument:
        position, name = self.position, self.value_name()
        self.expect(":")
        return Argument(name, position, self.type(), self.trailing_location())

    def initialized_arguments(self) -> tuple[list[Argument], list[Value]]:
        """An optional `(%argument = %initial, ...)`."""

        def pair() -> tuple[Argument, Value]:
            position, name = self.position, self.value_name()
            self.expect("=")
            value = self.operand()
            return Argument(name, position, Type(value.type, value.quantization)), value

        pairs = self.enclosed("()", pair) if self.sees("(") else []
        return [argument for argument, _ in pairs], [value for _, value in pairs]

    def region(self, arguments: Sequence[Argument] = ()) -> Region:
        """`arguments` are those that a custom form gives before the brace. A block label overrides them."""
        self.expect("{")
        if self.match(_BLOCK_LABEL):
            arguments = self.enclosed("()", self.argument) if self.sees("(") else arguments
            self.expect(":")
        outer_values, region = len(self._values), Region()
        for name, position, type, location in arguments:
            region.arguments.append(Value(type.tensor, quantization=type.quantization))
            region.locations.append(location)
            self._define(name, region.arguments[-1], position)
        with self.nested():
            while not self.sees(("}", "^")):
                region.operations.append(self._operation())
        if not self.accept("}"):
            raise self.unsupported("a block", self.position, "a region may have only one block")
        while len(self._values) > outer_values:
            self._values.popitem()
        return region


_FULL_NAMES = {
    "module": "builtin.module",
    "return": "func.return",
    "call": "func.call",
    "unrealized_conversion_cast": "builtin.unrealized_conversion_cast",
}
