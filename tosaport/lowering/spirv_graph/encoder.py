"""Encodes a TOSA module as a SPIR-V graph, from the op table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tosaport.errors import Problem, UnsupportedError
from tosaport.ir import BOOL, I8, I16, I32, I48, U8, U16, Graph, Module, Op, TensorType, Value
from tosaport.ir.annotations import annotation_of
from tosaport.lowering.spirv.binary import ModuleBuilder, Section, string_words
from tosaport.lowering.spirv.opcodes import Capability, Decoration, Opcode, StorageClass
from tosaport.lowering.spirv_graph.declarations import DeclarationWriter
from tosaport.lowering.spirv_graph.graph import Binding, SpirvGraph
from tosaport.lowering.spirv_graph.instruction_set import (
    ACC_TYPES,
    ELEMENT_TYPES,
    INSTRUCTION_SET,
    INSTRUCTIONS,
    held_type,
)
from tosaport.lowering.spirv_graph.metadata import Metadata
from tosaport.tosa import OPS, Attr, AttrKind

ENTRY_POINT = "main"

_LOGICAL_ADDRESSING, _VULKAN_MEMORY_MODEL = 0, 3
_MAX_PIECES = 254
"""Of a CONCAT. With its axis, they make the 255 arguments that SPIR-V promises an instruction."""

_NUMBERS = {name: number for number, name in enumerate(INSTRUCTIONS)}
_UNSIGNED = {I8: U8, I16: U16}
_USE_KERNELS = "convert with --to spirv, whose kernels have this"
_MISSING = {
    "cond_if": ("control flow", _USE_KERNELS),
    "while_loop": ("control flow", _USE_KERNELS),
    "variable_read": ("state", _USE_KERNELS),
    "variable_write": ("state", _USE_KERNELS),
    "custom": ("a custom operator", "run this node on the host"),
}


def encode_graph(module: Module) -> SpirvGraph:
    """Raises UnsupportedError, with everything that the instruction set cannot hold."""
    problems = list(dict.fromkeys(_problems(module)))
    if problems:
        raise UnsupportedError(problems)
    return _Encoder(module).encode()


def _problems(module: Module) -> Iterator[Problem]:
    graph, interface = module.graph, module.interface
    if not graph.outputs:
        yield Problem("", "the model", "it has no output, and a SPIR-V graph needs one")
    ports = zip((*interface.inputs, *interface.outputs), (*graph.inputs, *graph.outputs), strict=True)
    for port, value in ports:
        if fault := _type_fault(value.type):
            yield Problem("", f'the tensor "{port.name}"', *fault)
    has_static_inputs = all(value.type.is_static for value in graph.inputs)
    for op in graph.ops:
        node = (
            (op.origin.name, op.origin.op_type or f"tosa.{op.name}") if op.origin else ("", f"tosa.{op.name}")
        )
        if op.name in _MISSING:
            feature, todo = _MISSING[op.name]
            yield Problem(*node, f"{feature}, which a SPIR-V graph cannot hold", todo)
            continue
        for name in _varying_constants(op):
            found = f"its {name} is known only at run time, and a SPIR-V graph needs a constant"
            yield Problem(*node, found, "convert without +dynamic, or give the value with --const")
        if has_static_inputs:  # or every op would repeat what its input's message says
            faults = filter(None, (_type_fault(value.type) for value in (*op.inputs, *op.outputs)))
            yield from (Problem(*node, *fault) for fault in faults)


def _varying_constants(op: Op) -> Iterator[str]:
    """The instruction set lacks TOSA's dynamic extension."""
    tensors = [(name, operand) for name, operand in OPS[op.name].operands.items() if not operand.is_shape]
    for (name, operand), value in zip(tensors, op.inputs, strict=False):
        while value.producer is not None and value.producer.name == "identity":
            value = value.producer.inputs[0]
        if operand.constant and value.data is None:
            yield name


def _type_fault(type: TensorType) -> tuple[str, str] | None:
    if not type.is_static:
        return f"{type} has a size that is unknown until run time", "give every tensor a static shape"
    if type.size == 0:
        return f"{type} is empty, and a SPIR-V tensor cannot be", "leave it out, with --outputs or --const"
    if max(type.shape, default=0) > I32.max:
        return f"{type} has a size that does not fit in 32 bits", ""
    if held_type(type).dtype not in ELEMENT_TYPES:
        return f"{type} has an element type that TOSA 1.0 lacks", ""
    return None


class _Encoder:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._builder = builder = ModuleBuilder((1, 5))
        self._declare = DeclarationWriter(builder)
        self._metadata = Metadata(module.interface)
        self._ids: dict[Value, int] = {}
        self._unbound_results: set[int] = set()
        for capability in (
            Capability.Shader,
            Capability.VulkanMemoryModel,
            Capability.TensorsARM,
            Capability.GraphARM,
        ):
            builder.capability(capability)
        builder.extension("SPV_ARM_tensors")
        builder.extension("SPV_ARM_graph")
        self._instruction_set = builder.instruction_set(INSTRUCTION_SET)
        builder.add(Section.MEMORY_MODEL, Opcode.MemoryModel, _LOGICAL_ADDRESSING, _VULKAN_MEMORY_MODEL)

    def encode(self) -> SpirvGraph:
        builder, graph = self._builder, self._module.graph
        types = [self._type(value) for value in (*graph.inputs, *graph.outputs)]
        variables = [self._variable(type, binding) for binding, type in enumerate(types)]
        graph_id = builder.new_id()
        builder.add(Section.CODE, Opcode.GraphEntryPointARM, graph_id, *string_words(ENTRY_POINT), *variables)
        builder.add(
            Section.CODE,
            Opcode.GraphARM,
            builder.type(Opcode.TypeGraphARM, len(graph.inputs), *types),
            graph_id,
        )
        self._body(graph)
        builder.add(Section.CODE, Opcode.GraphEndARM)
        for string in self._metadata.to_strings():
            builder.string(string)
        bindings = _bindings(self._module)
        inputs, outputs = bindings[: len(graph.inputs)], bindings[len(graph.inputs) :]
        return SpirvGraph(
            builder.to_bytes(), ENTRY_POINT, inputs, outputs, dict(enumerate(self._declare.constants))
        )

    def _variable(self, type: int, binding: int) -> int:
        pointer = self._builder.type(Opcode.TypePointer, StorageClass.UniformConstant, type)
        variable = self._builder.result(
            Section.GLOBALS, Opcode.Variable, pointer, StorageClass.UniformConstant
        )
        self._builder.decorate(variable, Decoration.DescriptorSet, 0)
        self._builder.decorate(variable, Decoration.Binding, binding)
        return variable

    def _body(self, graph: Graph) -> None:
        for index, value in enumerate(graph.inputs):
            self._define(
                value, self._code(Opcode.GraphInputARM, self._type(value), self._declare.integer(index))
            )
        for op in graph.ops:
            if op.name == "identity":  # which has no instruction
                self._define(op.output, self._use(op.inputs[0]))
            elif op.name == "concat":
                self._concat(op)
            else:
                self._instruction(op)
        for index, output in enumerate([self._output(value) for value in graph.outputs]):
            self._builder.add(Section.CODE, Opcode.GraphSetOutputARM, output, self._declare.integer(index))

    def _concat(self, op: Op) -> None:
        pieces = op.inputs
        while len(pieces) > _MAX_PIECES:
            first, pieces = pieces[:_MAX_PIECES], pieces[_MAX_PIECES:]
            joined = Value(
                OPS["concat"].result_type([piece.type for piece in first], op.attrs, op.output.dtype)
            )
            self._instruction(Op("concat", first, [joined], op.attrs, origin=op.origin))
            pieces = [joined, *pieces]
        self._instruction(op, pieces)

    def _output(self, value: Value) -> int:
        """A driver computes each result straight into its output, so any other output needs a copy."""
        if self._use(value) not in self._unbound_results and value.dtype is not I48:  # RESHAPE takes no i48
            copy = Op("reshape", [value], [Value(value.type)])
            self._instruction(copy)
            value = copy.output
        self._unbound_results.discard(self._use(value))
        return self._use(value)

    def _code(self, opcode: int, type: int, *operands: int) -> int:
        return self._builder.result(Section.CODE, opcode, type, *operands)

    def _type(self, value: Value) -> int:
        return self._declare.tensor_type(held_type(value.type))

    def _use(self, value: Value) -> int:
        if value not in self._ids:
            assert value.data is not None
            type = held_type(value.type)
            self._ids[value] = self._declare.tensor(value.data.reshape(type.shape), type.dtype)
        return self._ids[value]

    def _define(self, value: Value, id: int) -> None:
        self._ids[value] = id
        if annotation := annotation_of(value):
            known = self._metadata.annotations.get(id, {})
            origins = [*known.get("origins", ()), *annotation.get("origins", ())]
            self._metadata.annotations[id] = annotation | known | {"origins": origins}

    def _instruction(self, op: Op, inputs: Sequence[Value] = ()) -> None:
        """`inputs`, if any, stand in for the op's own."""
        definition = OPS[op.name]
        attrs = op.attrs | {"shape": held_type(op.output.type).shape} if op.name == "reshape" else op.attrs
        operands = [self._use(value) for value in inputs or op.inputs]
        for position, (name, operand) in enumerate(definition.operands.items()):
            if operand.is_shape:
                operands.insert(position, self._declare.integers(attrs[name]))
        attributes = [self._attribute(op, attr, attrs[name]) for name, attr in definition.attrs.items()]
        types = [self._type(value) for value in op.outputs]
        type = types[0] if len(types) == 1 else self._builder.type(Opcode.TypeStruct, *types)
        id = self._code(
            Opcode.ExtInst, type, self._instruction_set, _NUMBERS[op.name], *attributes, *operands
        )
        if op.origin is not None:
            self._metadata.nodes[id] = op.origin
        for index, value in enumerate(op.outputs):
            self._define(
                value, id if len(types) == 1 else self._code(Opcode.CompositeExtract, types[index], id, index)
            )
            self._unbound_results.add(self._ids[value])

    def _attribute(self, op: Op, attr: Attr, value: Any) -> int:
        match attr.kind:
            case AttrKind.BOOL:
                return self._declare.scalar(value, BOOL)
            case AttrKind.I32_ARRAY | AttrKind.I64_ARRAY:
                return self._declare.integers(value)
            case AttrKind.ELEMENT:
                return self._declare.scalar(value, op.inputs[0].dtype)
            case AttrKind.ACC_TYPE:
                return self._declare.integer(ACC_TYPES.index(value) + 1)
            case AttrKind.ENUM:
                return self._declare.integer(attr.choices.index(value) + 1)
        return self._declare.integer(value)


def _bindings(module: Module) -> tuple[Binding, ...]:
    """Inputs and then outputs, in set 0. As in Arm's converter, what RESCALE alone sees as unsigned is."""
    graph, interface = module.graph, module.interface
    users = graph.users()

    def is_unsigned(value: Value) -> bool:
        views = [op.name == "rescale" and op.attrs["input_unsigned"] for op in users.get(value, ()) if op]
        if value.producer is not None:
            views.append(value.producer.name == "rescale" and value.producer.attrs["output_unsigned"])
        return bool(views) and all(views)

    bindings: list[Binding] = []
    for port, value in zip(
        (*interface.inputs, *interface.outputs), (*graph.inputs, *graph.outputs), strict=True
    ):
        dtype = held_type(value.type).dtype
        dtype = _UNSIGNED.get(dtype, dtype) if is_unsigned(value) else dtype
        bindings.append(Binding(port.name, value.type.with_dtype(dtype), len(bindings)))
    return tuple(bindings)
