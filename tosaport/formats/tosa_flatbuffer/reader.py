"""Reads a TOSA flatbuffer, from any tool. Whether the graph is well formed is for the verifier to say."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from tosaport.errors import ModelError, Problem, UnsupportedError, VerifyError
from tosaport.formats.flatbuffer import Table
from tosaport.formats.tosa_flatbuffer import locations, schema
from tosaport.formats.tosa_flatbuffer.locations import Record
from tosaport.formats.tosa_flatbuffer.schema import (
    BlockField,
    GraphField,
    OperatorField,
    RegionField,
    ShapeField,
    TensorField,
)
from tosaport.ir import (
    I64,
    UNKNOWN,
    Array,
    Graph,
    Interface,
    Module,
    Op,
    Port,
    Shape,
    TensorType,
    Value,
    Variable,
    constant,
)
from tosaport.ir.annotations import annotate, check_interface, reading_metadata
from tosaport.ir.collector import collector_paused
from tosaport.tosa import OPS, AttrKind
from tosaport.tosa.verifier import MAX_NESTING
from tosaport.tosa_builder.emitter import narrowed

_LOCATION = "an operator's location"
_NEWER = "write the graph for TOSA 1.0"


def read_module(data: memoryview) -> Module:
    try:
        with collector_paused():
            return _FileReader(data).read()
    except struct.error:
        raise damaged("an offset points outside it") from None


def damaged(what: str) -> ModelError:
    return ModelError(f"the TOSA file is damaged or cut short: {what}; write or download it again")


def _unsupported(op: str, found: str, todo: str = _NEWER) -> UnsupportedError:
    return UnsupportedError([Problem("", op, found, todo)])


class _Operator(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]
    attribute: Table | None
    location: str

    @classmethod
    def read(cls, table: Table) -> _Operator:
        code, location = table.scalar(OperatorField.OP, "I"), table.table(OperatorField.LOCATION)
        if not 0 < code < len(schema.OP_NAMES):
            raise _unsupported(f"operator {code}", "an operator that TOSA 1.0 does not have")
        name = schema.OP_NAMES[code]
        attribute_type = table.scalar(OperatorField.ATTRIBUTE_TYPE, "B")
        if attribute_type not in (0, code) and schema.attribute_table(name)[0]:
            raise damaged(f"a {name.upper()} has another operator's attributes")
        inputs, outputs = table.strings(OperatorField.INPUTS), table.strings(OperatorField.OUTPUTS)
        text = location.string(0) if location else ""
        return cls(name, inputs, outputs, table.table(OperatorField.ATTRIBUTE), text)


class _FileReader:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.variables: dict[str, Variable] = {}
        self._blocks: dict[str, Table] = {}

    def read(self) -> Module:
        root = Table.root(self.data)
        version = root.table(GraphField.VERSION)
        major, minor = (version.scalar(field, "i", -1) if version else -1 for field in range(2))
        if major != 1:
            raise ModelError(f"the file is TOSA {major}.{minor}; {_NEWER}")
        regions = [
            (r.string(RegionField.NAME), r.tables(RegionField.BLOCKS))
            for r in root.tables(GraphField.REGIONS)
        ]
        self._blocks = {block.string(BlockField.NAME): block for _, blocks in regions for block in blocks}
        self._blocks |= {name: blocks[0] for name, blocks in regions if blocks}
        if not self._blocks:
            raise ModelError("the TOSA file has no graph in it")
        main = self.block("main" if "main" in self._blocks else next(iter(self._blocks)), depth=0)
        if not main.is_ours:
            _check_sizes(main.graph)
        return Module(main.graph, main.interface(), self.variables)

    @cached_property
    def has_variables(self) -> bool:
        tensors = (tensor for block in self._blocks.values() for tensor in block.tables(BlockField.TENSORS))
        return any(tensor.scalar(TensorField.VARIABLE, "?") for tensor in tensors)

    def block(self, name: str, depth: int) -> _BlockReader:
        if name not in self._blocks:
            raise damaged(f'it has no region "{name}"')
        if depth > MAX_NESTING:
            raise ModelError(f'regions nest more than {MAX_NESTING} deep, or "{name}" contains itself')
        return _BlockReader(self, self._blocks[name], depth)

    def tensor_data(self, table: Table, type: TensorType) -> Array | None:
        offset, size = table.scalar(TensorField.OFFSET, "Q"), table.scalar(TensorField.SIZE, "Q")
        data = self.data[offset : offset + size] if offset > 1 else table.byte_vector(TensorField.DATA)
        if not data and offset <= 1:
            return None
        name = table.string(TensorField.NAME)
        if not type.is_static or not 0 < schema.stored_size(type.size, type.dtype) <= len(data):
            raise damaged(f'"{name}" is a {type} and has {len(data)} bytes of data')
        return schema.decode(data, type.size, type.dtype).reshape(type.shape)


def _check_sizes(graph: Graph) -> None:
    """A size of -1 follows from an unknown size of an input. With no such input, it is a fault."""
    if all(value.type.is_static for value in graph.inputs):
        for op in graph.walk():
            arguments = (value for region in op.regions for value in region.inputs)
            for value in (*op.inputs, *op.outputs, *arguments):
                if UNKNOWN in value.shape:
                    raise VerifyError("every size must be at least 1", str(value.shape), op.describe())


def _tensor_type(table: Table) -> TensorType:
    code, shape = table.scalar(TensorField.TYPE, "I"), table.ints(TensorField.SHAPE)
    if code not in schema.DTYPES or table.scalar(TensorField.SCALE_TYPE, "I"):
        found = f"an element type (number {code}) that TOSA 1.0 does not have"
        raise _unsupported(f'tensor "{table.string(TensorField.NAME)}"', found)
    if table.scalar(TensorField.IS_UNRANKED, "?"):
        return TensorType((), schema.DTYPES[code], ranked=False)
    if min(shape, default=0) < -1 or len(shape) > 64:
        raise damaged(f'"{table.string(TensorField.NAME)}" has the shape {shape[:65]}')
    return TensorType(shape, schema.DTYPES[code])


class _BlockReader:
    def __init__(self, file: _FileReader, table: Table, depth: int) -> None:
        self._file, self._depth = file, depth
        self._tensors = {t.string(TensorField.NAME): t for t in table.tables(BlockField.TENSORS)}
        self._shapes = {t.string(ShapeField.NAME): t for t in table.tables(BlockField.SHAPES)}
        self._values: dict[str, Value] = {}
        self._variables = self._declare_variables()
        self._input_names = table.strings(BlockField.INPUTS)
        self._output_names = table.strings(BlockField.OUTPUTS)
        self._interface: Interface | None = None
        for name in self._variables.keys() & self._input_names:
            raise VerifyError("an input must not be a variable", f'"{name}", which is both')
        self.graph = Graph([self._define(name) for name in self._input_names])
        for operator in self._ordered([_Operator.read(t) for t in table.tables(BlockField.OPERATORS)]):
            try:
                self._add(operator)
            except VerifyError as error:
                raise VerifyError(error.rule, error.found, error.where or f"tosa.{operator.name}") from None
        self.graph.outputs = [self._use_as_output(name) for name in self._output_names]

    @property
    def is_ours(self) -> bool:
        return self._interface is not None

    def interface(self) -> Interface:
        if self._interface:
            check_interface(self._interface, self.graph.inputs, self.graph.outputs)
            return self._interface
        return Interface(
            tuple(map(Port.of, self._input_names, self.graph.inputs)),
            tuple(map(Port.of, _numbered_repeats(self._output_names), self.graph.outputs)),
        )

    def _declare_variables(self) -> dict[str, str]:
        """Each variable's name, by the name of its tensor."""
        names = {}
        for tensor_name, table in self._tensors.items():
            if table.scalar(TensorField.VARIABLE, "?"):
                name = names[tensor_name] = table.string(TensorField.VARIABLE_NAME) or tensor_name
                type = _tensor_type(table)
                self._file.variables.setdefault(name, Variable(type, self._file.tensor_data(table, type)))
        return names

    def _ordered(self, operators: list[_Operator]) -> list[_Operator]:
        """The format does not promise that a tensor is made before it is used. Effects keep their order."""
        makers = {name: i for i, op in enumerate(operators) for name in op.outputs}
        needs = {
            index: [makers[name] for name in op.inputs if name in makers and name not in self._variables]
            for index, op in enumerate(operators)
        }
        if all(maker < index for index, made_by in needs.items() for maker in made_by):
            return operators
        from graphlib import CycleError, TopologicalSorter

        effects = [index for index, op in enumerate(operators) if self._may_have_effect(op)]
        for earlier, later in pairwise(effects):
            needs[later].append(earlier)
        try:
            return [operators[index] for index in TopologicalSorter(needs).static_order()]
        except CycleError as error:
            name = next(name for index in error.args[1] for name in operators[index].outputs)
            raise ModelError(f'the graph has a cycle through "{name}"') from None

    def _may_have_effect(self, operator: _Operator) -> bool:
        if operator.name in ("cond_if", "while_loop"):
            return self._file.has_variables
        return not self._variables.keys().isdisjoint((*operator.inputs, *operator.outputs))

    def _declared(self, name: str) -> Table:
        if name in self._shapes:
            found = f'"{name}" is a shape where a tensor is needed, or is not constant'
            raise _unsupported("tosa.const_shape", found, "make every shape a constant")
        if name not in self._tensors:
            raise VerifyError("every tensor must be declared in its block", f'"{name}", which is not')
        return self._tensors[name]

    def _define(self, name: str, value: Value | None = None) -> Value:
        if name in self._values:
            raise VerifyError("a tensor must be written once", f'"{name}" written twice')
        self._values[name] = value or Value(_tensor_type(self._declared(name)))
        return self._values[name]

    def _use(self, name: str) -> Value:
        if name in self._variables:
            value = Value(_tensor_type(self._tensors[name]))
            self._variable_op("variable_read", name, [], [value])
            return value
        return self._values.get(name) or self._define(name, self._constant(name))

    def _use_as_output(self, name: str) -> Value:
        """No op gives a shape at run time, so one that leaves the graph is a constant list of sizes."""
        return narrowed(constant(self._use_shape(name), I64)) if name in self._shapes else self._use(name)

    def _constant(self, name: str) -> Value:
        table = self._declared(name)
        type = _tensor_type(table)
        data = self._file.tensor_data(table, type)
        if data is None:
            raise VerifyError("a tensor needs data or an op that writes it", f'"{name}" with neither')
        return Value(type, data=data)

    def _use_shape(self, name: str) -> Shape:
        if name not in self._shapes:
            raise VerifyError("a shape operand must be a shape", f'"{name}", which is not')
        table = self._shapes[name]
        rank, data = table.scalar(ShapeField.RANK, "I"), table.byte_vector(ShapeField.DATA)
        if len(data) < 8 * rank:
            found = f'the shape "{name}" has no constant value'
            raise _unsupported("tosa.const_shape", found, "make every shape a constant")
        return tuple(data[: 8 * rank].cast("q"))

    def _variable_op(self, name: str, tensor: str, inputs: list[Value], outputs: list[Value]) -> Op:
        self.graph.ops.append(Op(name, inputs, outputs, {"name": self._variables[tensor]}, has_effect=True))
        return self.graph.ops[-1]

    def _add(self, operator: _Operator) -> None:
        with reading_metadata(_LOCATION):
            record = locations.from_text(operator.location)
        name, inputs, outputs = operator.name, operator.inputs, operator.outputs
        op, results = None, []
        if name in ("const", "const_shape"):
            results = self._add_constant(operator)
        elif name in ("identity", "variable_read", "variable_write") and len(inputs) == len(outputs) == 1:
            op = self._add_copy(operator, is_added="added" in record)
        elif name.startswith("variable_"):
            raise VerifyError("takes one tensor and gives one", f"{len(inputs)} and {len(outputs)}")
        elif name != "variable":
            op = self._add_op(operator)
        with reading_metadata(_LOCATION):
            self._restore(record, op, op.outputs if op else results)

    def _restore(self, record: Record, op: Op | None, results: list[Value]) -> None:
        if op is not None:
            op.origin = locations.origin_of(record)
        for values, key in ((results, "results"), (self.graph.inputs, "inputs")):
            for value, annotation in zip(values, record.get(key, ()), strict=False):
                annotate(value, annotation)
        if "interface" in record:
            self._interface = Interface.from_json(record["interface"])

    def _add_constant(self, operator: _Operator) -> list[Value]:
        if operator.inputs or len(operator.outputs) != 1:
            found = f"{len(operator.inputs)} and {len(operator.outputs)}"
            raise VerifyError("takes no operand and gives one result", found)
        (name,) = operator.outputs
        if operator.name == "const":
            return [self._define(name, self._constant(name))]
        self._use_shape(name)
        return []

    def _add_copy(self, operator: _Operator, is_added: bool) -> Op | None:
        (source,), (result,) = operator.inputs, operator.outputs
        if result in self._variables:
            return self._variable_op("variable_write", result, [self._use(source)], [])
        if source in self._variables:
            return (
                None if is_added else self._variable_op("variable_read", source, [], [self._define(result)])
            )
        if operator.name != "identity":
            raise VerifyError("one of its tensors must be a variable", f'"{source}" and "{result}"')
        if is_added:
            self._define(result, self._use(source))
            return None
        return self._add_op(operator)

    def _add_op(self, operator: _Operator) -> Op:
        definition = OPS[operator.name]
        shapes = {
            at: name for at, (name, operand) in enumerate(definition.operands.items()) if operand.is_shape
        }
        if shapes and len(operator.inputs) != len(definition.operands):
            raise VerifyError(f"takes {len(definition.operands)} operands", str(len(operator.inputs)))
        inputs = [self._use(name) for at, name in enumerate(operator.inputs) if at not in shapes]
        attrs: dict[str, Any] = {name: self._use_shape(operator.inputs[at]) for at, name in shapes.items()}
        attrs |= _attributes(operator, inputs)
        regions = tuple(
            self._file.block(attrs.pop(name), self._depth + 1).graph for name in definition.regions
        )
        outputs = [
            Value(_tensor_type(self._tensors[name])) if name in self._variables else self._define(name)
            for name in operator.outputs
        ]
        op = Op(operator.name, inputs, outputs, attrs, regions, has_effect=definition.has_effect)
        self.graph.ops.append(op)
        for name, value in zip(operator.outputs, outputs, strict=True):
            if name in self._variables:
                self._variable_op("variable_write", name, [value], [])
        return op


def _attributes(operator: _Operator, inputs: Sequence[Value]) -> dict[str, Any]:
    """By name, with the name of each region among them."""
    table, attrs = operator.attribute, OPS[operator.name].attrs
    names, layout = schema.attribute_table(operator.name)
    if table is None:
        if names:
            raise VerifyError(f"needs the attributes {', '.join(names)}", "none")
        return {}
    if operator.name == "cast" and table.scalar(0, "?"):
        raise _unsupported("tosa.cast", "input_unsigned, which TOSA 1.0 does not have")
    values: dict[str, Any] = {}
    for field, (name, code) in enumerate(zip(names, layout.codes, strict=True)):
        attr = attrs.get(name)
        if attr is None or attr.kind is AttrKind.STRING:
            values[name] = table.string(field)
        elif attr.kind is AttrKind.ELEMENT:
            values[name] = _element(name, table.byte_vector(field), inputs)
        elif code == ">":
            values[name] = table.ints(field)
        elif attr.kind is AttrKind.BOOL:
            values[name] = bool(table.scalar(field, code))
        else:
            number = table.scalar(field, code)
            named = (
                schema.DTYPES if attr.kind is AttrKind.ACC_TYPE else dict(enumerate(attr.choices, start=1))
            )
            values[name] = named.get(number, number)  # the verifier refuses a number with no name
    return values


def _element(name: str, data: memoryview, inputs: Sequence[Value]) -> Any:
    if not inputs or len(data) < schema.stored_size(1, inputs[0].dtype):
        raise VerifyError(f"{name} must be an element of the input's type", f"{len(data)} bytes")
    return schema.decode(data, 1, inputs[0].dtype).item()


def _numbered_repeats(names: Sequence[str]) -> list[str]:
    first = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if first[name] == index else f"{name}#{index}" for index, name in enumerate(names)]
