"""Decodes a SPIR-V graph into the TOSA that its words spell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from tosaport.errors import ModelError, Problem, UnsupportedError
from tosaport.ir import (
    BOOL,
    I8,
    I16,
    I32,
    U8,
    U16,
    U32,
    Graph,
    Interface,
    Module,
    Op,
    Port,
    Shape,
    TensorType,
    Value,
)
from tosaport.ir.annotations import annotate, check_interface, reading_metadata
from tosaport.lowering.spirv.binary import Instruction, read_module, read_string
from tosaport.lowering.spirv.opcodes import Decoration, Opcode
from tosaport.lowering.spirv_graph.declarations import DeclarationReader, Structure
from tosaport.lowering.spirv_graph.graph import Binding, SpirvGraph
from tosaport.lowering.spirv_graph.instruction_set import ACC_TYPES, INSTRUCTION_SET, INSTRUCTIONS, held_type
from tosaport.lowering.spirv_graph.metadata import Metadata
from tosaport.tosa import OPS, Attr, AttrKind, OpDef
from tosaport.tosa.target import EXTENSIONS, Target
from tosaport.tosa.validation import validate
from tosaport.tosa.verifier import verify
from tosaport.transforms.shapes import pin_shapes

_Choice = TypeVar("_Choice")
_SIGNLESS = {U8: I8, U16: I16, U32: I32}
_ANY_TARGET = Target.parse("+".join(["TOSA-1.0", "INT", "FP", *EXTENSIONS, "none"]))


def decode_graph(graph: SpirvGraph, shapes: Mapping[str, Shape] | None = None) -> Module:
    """A verified TOSA module, from nothing but `graph`. `shapes` is for inputs with unknown sizes."""
    module = _Decoder(graph).decode()
    verify(module)
    pin_shapes(module, shapes or {})
    validate(module, _ANY_TARGET)
    return module


class _Decoder:
    def __init__(self, source: SpirvGraph) -> None:
        self._source = source
        self._instructions = read_module(source.binary).instructions
        self._ids = DeclarationReader(source.constants)
        strings = (
            read_string(words[1:])[0] for opcode, words in self._instructions if opcode == Opcode.String
        )
        self._metadata = Metadata.from_strings(strings)
        self._graph = Graph([Value(_signless(binding.type)) for binding in source.inputs])
        self._bound = {b.slot: value for b, value in zip(source.inputs, self._graph.inputs, strict=True)}
        self._decorations: dict[tuple[int, int], int] = {}
        self._slots: list[tuple[int, int]] = []
        self._input_count = 0

    def decode(self) -> Module:
        for opcode, operands in self._entry_point_body():
            self._statement(opcode, operands)
        graph, source = self._graph, self._source
        graph.outputs = [self._reshaped(self._bound_at(b.slot), _signless(b.type)) for b in source.outputs]
        interface = self._metadata.interface or Interface(_ports(source.inputs), _ports(source.outputs))
        check_interface(interface, graph.inputs, graph.outputs)
        return Module(graph, interface)

    def _entry_point_body(self) -> list[Instruction]:
        """Reads the declarations on the way."""
        entry_point, start = None, None
        input_counts: dict[int, int] = {}
        for position, (opcode, operands) in enumerate(self._instructions):
            match opcode, operands:
                case Opcode.ExtInstImport, [id, *name]:
                    self._ids.define(id, read_string(name)[0])
                case Opcode.Decorate, [id, decoration, number]:
                    self._decorations[id, decoration] = number
                case Opcode.TypeGraphARM, [id, count, *_]:
                    input_counts[id] = count
                case Opcode.GraphEntryPointARM, [id, *rest] if (
                    read_string(rest)[0] == self._source.entry_point
                ):
                    entry_point, self._slots = id, [self._slot(v) for v in rest[read_string(rest)[1] :]]
                case Opcode.GraphARM, [type, id] if id == entry_point and type in input_counts:
                    start, self._input_count = position + 1, input_counts[type]
                case Opcode.GraphEndARM, _ if start is not None:
                    return self._instructions[start:position]
                case _:
                    self._ids.read(opcode, operands)
        raise ModelError(f'the SPIR-V module has no whole graph named "{self._source.entry_point}"')

    def _slot(self, variable: int) -> tuple[int, int]:
        keys = [(variable, Decoration.DescriptorSet), (variable, Decoration.Binding)]
        if not all(key in self._decorations for key in keys):
            raise ModelError(f"the graph's variable %{variable} needs a descriptor set and a binding")
        return self._decorations[keys[0]], self._decorations[keys[1]]

    def _bound_at(self, slot: tuple[int, int]) -> Value:
        if slot not in self._bound:
            raise ModelError(f"nothing gives a value to binding {slot[1]} of set {slot[0]}")
        return self._bound[slot]

    def _statement(self, opcode: int, operands: list[int]) -> None:
        ids = self._ids
        match opcode, operands:
            case Opcode.ExtInst, [type, id, instruction_set, number, *arguments]:
                self._extended_instruction(type, id, ids.get(instruction_set, str), number, arguments)
            case Opcode.GraphInputARM, [type, id, index]:
                slot = _pick(self._slots[: self._input_count], ids.integer(index), "input")
                self._define(id, self._reshaped(self._bound_at(slot), ids.get(type, TensorType)))
            case Opcode.GraphSetOutputARM, [value, index]:
                slot = _pick(self._slots[self._input_count :], ids.integer(index), "output")
                self._bound[slot] = self._tensor(value)
            case Opcode.CompositeExtract, [_, id, composite, index]:
                self._define(id, _pick(ids.get(composite, list), index, "result"))
            case Opcode.Line | Opcode.NoLine | Opcode.Nop, _:
                pass
            case _:
                found = f"opcode {opcode} with {len(operands)} operands, which no TOSA graph has"
                raise UnsupportedError([Problem("", "the SPIR-V graph", found)])

    def _define(self, id: int, value: Value) -> None:
        self._ids.define(id, value)
        with reading_metadata("the graph's record of its origins"):
            annotate(value, self._metadata.annotations.get(id, {}))

    def _tensor(self, id: int) -> Value:
        value = self._ids.get(id, Value)
        if value.type.scalar:
            raise ModelError(f"%{id} must be a tensor; found {value.type}")
        return value

    def _reshaped(self, value: Value, type: TensorType) -> Value:
        """Between a tensor of rank 0 and the vector of one element that stands for it."""
        if value.dtype is type.dtype and value.type.admits_shape_of(type):
            return value
        if value.dtype is not type.dtype or held_type(value.type) != held_type(type):
            raise ModelError(f"the graph and its container disagree on a tensor: {value.type} and {type}")
        self._graph.ops.append(Op("reshape", [value], [Value(type)], {"shape": type.shape}))
        return self._graph.ops[-1].output

    def _extended_instruction(
        self, type: int, id: int, set_name: str, number: int, arguments: list[int]
    ) -> None:
        if set_name.startswith("NonSemantic."):
            return
        if set_name != INSTRUCTION_SET:
            found = f"it uses the instruction set {set_name}, and only {INSTRUCTION_SET} is known"
            raise UnsupportedError([Problem("", "the SPIR-V graph", found)])
        definition = OPS[_pick(INSTRUCTIONS, number, "TOSA instruction")]
        inputs, attrs = self._arguments(definition, arguments)
        types = (
            self._ids.get(type, Structure).members
            if definition.results != 1
            else [self._ids.get(type, TensorType)]
        )
        drops_last_axis = definition.name == "argmax" and inputs[0].rank == 1
        results = [Value(result.with_shape(()) if drops_last_axis else result) for result in types]
        self._graph.ops.append(
            Op(definition.name, inputs, results, attrs, origin=self._metadata.nodes.get(id))
        )
        if definition.results == 1:
            self._define(id, self._reshaped(results[0], types[0]))
        else:
            self._ids.define(id, results)

    def _arguments(self, definition: OpDef, arguments: list[int]) -> tuple[list[Value], dict[str, Any]]:
        attribute_ids, operand_ids = arguments[: len(definition.attrs)], arguments[len(definition.attrs) :]
        operands = list(definition.operands.items())
        if operands[-1][1].is_list:
            operands *= max(len(operand_ids), 1)
        if len(operands) != len(operand_ids):
            expected = len(definition.attrs) + len(operands)
            raise ModelError(f"{definition.name.upper()} takes {expected} operands; found {len(arguments)}")
        pairs = list(zip(operands, operand_ids, strict=True))
        inputs = [self._tensor(id) for (_, operand), id in pairs if not operand.is_shape]
        attrs: dict[str, Any] = {
            name: self._ids.integers(id) for (name, operand), id in pairs if operand.is_shape
        }
        for (name, attr), id in zip(definition.attrs.items(), attribute_ids, strict=True):
            attrs[name] = self._attribute(name, attr, id, inputs[0])
        return inputs, attrs

    def _attribute(self, name: str, attr: Attr, id: int, first_input: Value) -> Any:
        match attr.kind:
            case AttrKind.BOOL:
                return bool(self._ids.data(id, BOOL, 0))
            case AttrKind.I32_ARRAY | AttrKind.I64_ARRAY:
                return self._ids.integers(id)
            case AttrKind.ELEMENT:
                return self._ids.data(id, first_input.dtype, 0).item()
            case AttrKind.ACC_TYPE:
                return _pick(ACC_TYPES, self._ids.integer(id), name, first=1)
            case AttrKind.ENUM:
                return _pick(attr.choices, self._ids.integer(id), name, first=1)
        return self._ids.integer(id)


def _pick(choices: Sequence[_Choice], number: int, what: str, first: int = 0) -> _Choice:
    if not first <= number < first + len(choices):
        raise ModelError(f"the graph has no {what} numbered {number}")
    return choices[number - first]


def _signless(type: TensorType) -> TensorType:
    return type.with_dtype(_SIGNLESS.get(type.dtype, type.dtype))


def _ports(bindings: Sequence[Binding]) -> tuple[Port, ...]:
    return tuple(Port(binding.name, binding.type.shape, binding.type.dtype.numpy) for binding in bindings)
