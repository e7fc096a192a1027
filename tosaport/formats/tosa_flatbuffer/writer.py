"""Writes a module as a TOSA flatbuffer."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import BinaryIO

import numpy as np

from tosaport.errors import ModelError
from tosaport.formats.tosa_flatbuffer import locations, schema
from tosaport.formats.tosa_flatbuffer.locations import Record
from tosaport.formats.tosa_flatbuffer.wire import ALIGNMENT, Packer
from tosaport.ir import Array, DType, Graph, Module, Op, Shape, TensorType, Value
from tosaport.ir.annotations import annotation_of
from tosaport.tosa import OPS, AttrKind

INLINE_LIMIT = (1 << 31) - (1 << 27)
"""A flatbuffer holds 2 GiB. With more constant data than this, the large tensors follow it instead."""
_SMALL_TENSOR = 256


def write_tosa(module: Module, stream: BinaryIO) -> None:
    file = _FileWriter(module)
    if file.data_size > INLINE_LIMIT:
        # The flatbuffer's size does not depend on the offsets in it, so a first try measures it.
        file = _FileWriter(module, external_start=_FileWriter(module, external_start=0).packer.size)
    if file.packer.size >= 1 << 31:
        raise ModelError("the graph itself takes more than the 2 GiB that a TOSA file can hold")
    file.packer.write(stream)
    for array, dtype in file.external:
        schema.write_elements(array, dtype, stream)
        stream.write(bytes(-schema.stored_size(array.size, dtype) % ALIGNMENT))


def _dtype_code(dtype: DType) -> int:
    if dtype not in schema.DTYPE_CODES:
        raise ModelError(f"a TOSA 1.0 file cannot hold the type {dtype}")
    return schema.DTYPE_CODES[dtype]


class _FileWriter:
    """`external_start` is where the data after the flatbuffer begins, or None to keep all of it inside."""

    def __init__(self, module: Module, external_start: int | None = None) -> None:
        self.module = module
        self.packer = packer = Packer()
        self.external: list[tuple[Array, DType]] = []
        self.data_size = 0
        self._external_end = external_start
        self._stored: dict[tuple[int, DType], tuple[int, ...]] = {}
        self._no_data = packer.byte_vector(b"")
        self.no_text = packer.string("")
        self._taken = {port.name for port in (*module.interface.inputs, *module.interface.outputs)}
        self._numbers = count()
        self._regions: list[int] = []
        self.variable_tensors = {name: self.new_name("variable") for name in module.variables}

        main_name = packer.string("main")
        main = _BlockWriter(self, module.graph, is_main=True).finish(main_name)
        version = packer.table(schema.VERSION, 1, 0, 0, False)
        regions = packer.offsets([self._region(main_name, main), *self._regions])
        packer.finish(packer.table(schema.GRAPH, version, regions), schema.IDENTIFIER)

    def new_name(self, kind: str) -> int:
        while (name := f"{kind}{next(self._numbers)}") in self._taken:
            pass
        return self.packer.string(name)

    def _region(self, name: int, block: int) -> int:
        return self.packer.table(schema.REGION, name, self.packer.offsets([block]))

    def add_region(self, graph: Graph, kind: str) -> int:
        name = self.new_name(kind)
        self._regions.append(self._region(name, _BlockWriter(self, graph, is_main=False).finish(name)))
        return name

    def tensor(self, name: int, type: TensorType, data: Array | None, variable: str | None = None) -> int:
        packer = self.packer
        vector, *span = (self._no_data,) if data is None else self._store(data, type.dtype)
        return packer.table(
            schema.EXTERNAL_TENSOR if span else schema.TENSOR,
            name,
            packer.ints(type.shape),
            _dtype_code(type.dtype),
            vector,
            variable is not None,
            not type.ranked,
            packer.string(variable) if variable else self.no_text,
            *span,
        )

    def _store(self, array: Array, dtype: DType) -> tuple[int, ...]:
        """A vector, then an offset and a size if the data lies outside it. Blocks share their constants."""
        size = schema.stored_size(array.size, dtype)
        if size <= _SMALL_TENSOR:
            self.data_size += size
            return (self.packer.byte_vector(bytes(schema.encode(array, dtype))),)
        key = id(array), dtype
        if key not in self._stored:
            self.data_size += size
            if self._external_end is not None:
                self._stored[key] = self._no_data, self._external_end, size
                self.external.append((array, dtype))
                self._external_end += size + -size % ALIGNMENT
            elif self.data_size > INLINE_LIMIT:
                return (self._no_data,)  # this try is given up
            else:
                write = partial(schema.write_elements, array, dtype)
                self._stored[key] = (self.packer.deferred_bytes(size, write),)
        return self._stored[key]


class _BlockWriter:
    """A name is held as the place of its string in the file."""

    def __init__(self, file: _FileWriter, graph: Graph, is_main: bool) -> None:
        self._file, self._packer, self._graph = file, file.packer, graph
        self._names: dict[Value, int] = {}
        self._shape_names: dict[Shape, int] = {}
        self._operators: list[int] = []
        self._shapes: list[int] = []
        self._tensors: list[int] = []
        self._declared_variables: set[str] = set()
        self._is_main = is_main
        self._header: Record = {"inputs": [annotation_of(value) for value in graph.inputs]}
        wanted = [""] * (len(graph.inputs) + len(graph.outputs))
        if is_main:
            interface = file.module.interface
            self._header["interface"] = interface.to_json()
            wanted = [port.name for port in (*interface.inputs, *interface.outputs)]
        names = self._distinct(wanted)
        self._input_names, self._output_names = names[: len(graph.inputs)], names[len(graph.inputs) :]
        self._reserved: dict[Value, int] = {}
        for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
            self._reserved.setdefault(value, name)

    def _distinct(self, names: Sequence[str]) -> list[int]:
        taken, places = {""}, []
        for name in names:
            places.append(self._file.new_name("t") if name in taken else self._packer.string(name))
            taken.add(name)
        return places

    def finish(self, name: int) -> int:
        graph, packer = self._graph, self._packer
        for value in graph.inputs:
            self._define(value)
        for op in graph.ops:
            self._op(op)
        for value, output_name in zip(graph.outputs, self._output_names, strict=True):
            source = self._use(value)
            if source != output_name:  # an input, or a value that is given twice
                self._tensors.append(self._file.tensor(output_name, value.type, None))
                self._operator("identity", [source], [output_name], {"added": True})
        if self._is_main:
            self._touch_remaining_variables()
        return packer.table(
            schema.BLOCK,
            name,
            packer.offsets(self._operators),
            packer.offsets(self._tensors),
            packer.offsets(self._input_names),
            packer.offsets(self._output_names),
            packer.offsets(self._shapes),
        )

    def _define(self, value: Value) -> int:
        name = self._names[value] = self._reserved.get(value) or self._file.new_name("t")
        self._tensors.append(self._file.tensor(name, value.type, value.data))
        return name

    def _use(self, value: Value) -> int:
        if value not in self._names:
            if value.data is None:
                raise ModelError("a region uses a value from outside it, which a TOSA file cannot express")
            self._operator("const", [], [self._define(value)], locations.describe_op(None, [value]))
        return self._names[value]

    def _use_shape(self, shape: Shape) -> int:
        if shape not in self._shape_names:
            name = self._shape_names[shape] = self._file.new_name("shape")
            data = self._packer.byte_vector(struct.pack(f"<{len(shape)}q", *shape))
            self._shapes.append(self._packer.table(schema.SHAPE, name, len(shape), data))
            self._operator("const_shape", [], [name], {})
        return self._shape_names[shape]

    def _variable(self, name: str) -> int:
        """Declared on first use, as the reference model refuses a tensor that its block does not touch."""
        tensor, variable = self._file.variable_tensors[name], self._file.module.variables[name]
        if name not in self._declared_variables:
            self._declared_variables.add(name)
            self._tensors.append(self._file.tensor(tensor, variable.type, variable.initial, name))
        return tensor

    def _touch_remaining_variables(self) -> None:
        """The reference model keeps only the main block's variables from one call to the next."""
        for name, variable in self._file.module.variables.items():
            if name not in self._declared_variables and variable.initial is not None:
                unused = self._define(Value(variable.type))
                self._operator("variable_read", [self._variable(name)], [unused], {"added": True})

    def _op(self, op: Op) -> None:
        inputs = [self._use(value) for value in op.inputs]
        for position, (name, operand) in enumerate(OPS[op.name].operands.items()):
            if operand.is_shape:
                inputs.insert(position, self._use_shape(op.attrs[name]))
        outputs = [self._define(value) for value in op.outputs]
        if op.name.startswith("variable"):
            (inputs if op.name == "variable_read" else outputs).append(self._variable(op.attrs["name"]))
        fields = [self._attribute(op, name) for name in schema.attribute_table(op.name)[0]]
        self._operator(op.name, inputs, outputs, locations.describe_op(op.origin, op.outputs), fields)

    def _attribute(self, op: Op, name: str) -> int:
        definition, packer = OPS[op.name], self._packer
        if name in definition.regions:
            return self._file.add_region(op.regions[definition.regions.index(name)], name)
        attr, value = definition.attrs[name], op.attrs[name]
        match attr.kind:
            case AttrKind.I32_ARRAY | AttrKind.I64_ARRAY:
                return packer.ints(value)
            case AttrKind.ELEMENT:
                dtype = op.inputs[0].dtype
                return packer.byte_vector(bytes(schema.encode(np.array(value), dtype)).ljust(8, b"\0"))
            case AttrKind.ACC_TYPE:
                return _dtype_code(value)
            case AttrKind.ENUM:
                return attr.choices.index(value) + 1
            case AttrKind.STRING:
                return packer.string(value)
        return int(value)

    def _operator(
        self, name: str, inputs: list[int], outputs: list[int], record: Record, fields: Sequence[int] = ()
    ) -> None:
        packer = self._packer
        if not self._operators:
            record = record | self._header
        # Other tools read and write a variable through an IDENTITY that names its tensor.
        opcode = schema.OPCODES["identity" if name.startswith("variable") else name]
        if record:
            location = packer.table(schema.LOCATION, packer.string(locations.to_text(record)))
        else:
            location = packer.shared_table(schema.LOCATION, self._file.no_text)
        operator = packer.table(
            schema.OPERATOR,
            opcode,
            opcode,
            packer.shared_table(schema.attribute_table(name)[1], *fields),
            packer.offsets(inputs),
            packer.offsets(outputs),
            location,
        )
        self._operators.append(operator)
