"""From a .tflite file's bytes to the records of `model`."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.formats.flatbuffer import Table
from tosaport.frontends.tflite import schema
from tosaport.frontends.tflite.model import (
    Blocks,
    Operator,
    Signature,
    Subgraph,
    Tensor,
    TfliteModel,
    item_at,
)
from tosaport.ir import Array, Quantization, Shape

_NEWER = "{} that is newer than the schema which tosaport knows"


def read_model(data: memoryview) -> TfliteModel:
    try:
        return _Reader(data).read()
    except struct.error:
        raise ModelError(
            "the TFLite file is cut short or damaged: it points outside itself; download or export it again"
        ) from None


def _text(table: Table, field: int) -> str:
    return table.raw_string(field).decode(errors="backslashreplace")


def _tensors_at(tensors: list[Tensor], indices: Iterable[int]) -> list[Tensor]:
    return [item_at(tensors, index, "tensor") for index in indices]


def _newer_field(*tables: tuple[Table | None, Any]) -> str:
    """Why the first of `tables` that is too new cannot be read. Each comes with its class in `schema`."""
    for table, fields in tables:
        if table is not None and table.has_fields_from(fields.COUNT):
            return _NEWER.format(f"a field of {fields.__name__}")
    return ""


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.root = Table.root(data, growth=4)
        self.buffers = self.root.tables(schema.Model.BUFFERS)
        self.codes = self.root.tables(schema.Model.OPERATOR_CODES)
        # Equal ones are one object, or a large graph would take a fifth more memory.
        self._shapes: dict[Shape, Shape] = {}
        self._options: dict[str, Mapping[str, Any]] = {}

    def read(self) -> TfliteModel:
        root = self.root
        if (version := root.scalar(schema.Model.VERSION, "I")) != schema.VERSION:
            raise ModelError(f"the TFLite schema version is {version}; only {schema.VERSION} exists")
        tables = root.tables(schema.Model.SUBGRAPHS)
        subgraphs = [self._subgraph(number, table) for number, table in enumerate(tables)]
        if not subgraphs:
            raise ModelError("the TFLite file has no subgraph")
        signatures = {
            _text(table, schema.SignatureDef.SIGNATURE_KEY): _signature(table, subgraphs)
            for table in root.tables(schema.Model.SIGNATURE_DEFS)
        }
        unsupported = _newer_field((root, schema.Model), *((table, schema.SubGraph) for table in tables))
        return TfliteModel(subgraphs, signatures, unsupported)

    def _subgraph(self, number: int, table: Table) -> Subgraph:
        field = schema.SubGraph
        blockwise: dict[Tensor, Table] = {}
        tables = enumerate(table.tables(field.TENSORS))
        tensors = [self._tensor(index, entry, blockwise) for index, entry in tables]
        for tensor, details in blockwise.items():
            _read_blocks(tensor, details, tensors)
        uses = Counter(tensor.name for tensor in tensors)
        for tensor in tensors:
            if not tensor.name or uses[tensor.name] > 1:
                tensor.name += f"#{tensor.index}"
        entries = enumerate(table.tables(field.OPERATORS))
        operators = [self._operator(index, entry, tensors) for index, entry in entries]
        inputs, outputs = (_tensors_at(tensors, table.ints(side)) for side in (field.INPUTS, field.OUTPUTS))
        return Subgraph(number, tensors, inputs, outputs, operators)

    def _tensor(self, index: int, table: Table, blockwise: dict[Tensor, Table]) -> Tensor:
        """Blockwise details go into `blockwise`, since they may refer to a later tensor."""
        field = schema.Tensor
        name, shape = _text(table, field.NAME), table.ints(field.SHAPE)
        shape = self._shapes.setdefault(shape, shape)
        if min(shape, default=0) < 0:
            raise ModelError(f'tensor "{name}" has the shape {shape}')
        signature = table.ints(field.SHAPE_SIGNATURE)[: len(shape)]
        dynamic_axes = tuple(axis for axis, size in enumerate(signature) if size < 0)
        code = table.scalar(field.TYPE, "b")
        tensor = Tensor(index, name, schema.TENSOR_TYPES.get(code, f"type {code}"), shape, dynamic_axes)
        tensor.is_variable = table.scalar(field.IS_VARIABLE, "?", False)
        buffer_index = table.scalar(field.BUFFER, "I")
        buffer = item_at(self.buffers, buffer_index, "buffer") if buffer_index else None
        parameters, sparsity = table.table(field.QUANTIZATION), table.table(field.SPARSITY)
        tensor.unsupported = _newer_field(
            (table, field),
            (buffer, schema.Buffer),
            (parameters, schema.QuantizationParameters),
            (sparsity, schema.SparsityParameters),
        )
        if buffer is not None:
            tensor.data = self._bytes(buffer, schema.Buffer.DATA, schema.Buffer.OFFSET, schema.Buffer.SIZE)
        if sparsity is not None:
            from tosaport.frontends.tflite.sparsity import Sparsity

            tensor.sparsity = Sparsity.read(sparsity)
        if parameters is not None and "int" in tensor.type:
            _read_quantization(tensor, parameters, blockwise)
        if table.scalar(field.EXTERNAL_BUFFER, "I"):
            tensor.unsupported = "data in a separate file"
        return tensor

    def _bytes(self, table: Table, inside_field: int, offset_field: int, size_field: int) -> Array | None:
        """Bytes in the flatbuffer or, as large models have them, after it. An offset of 1 means none."""
        offset, size = table.scalar(offset_field, "Q"), table.scalar(size_field, "Q")
        if offset > 1 and offset + size > len(self.data):
            raise struct.error
        data = self.data[offset : offset + size] if offset > 1 else table.byte_vector(inside_field)
        return np.frombuffer(data, np.uint8) if data else None

    def _operator(self, index: int, table: Table, tensors: list[Tensor]) -> Operator:
        field = schema.Operator
        code = item_at(self.codes, table.scalar(field.OPCODE_INDEX, "I"), "operator code")
        number = max(
            code.scalar(schema.OperatorCode.BUILTIN_CODE, "i"),
            code.scalar(schema.OperatorCode.DEPRECATED_BUILTIN_CODE, "b"),
        )
        inputs = [None if i == -1 else item_at(tensors, i, "tensor") for i in table.ints(field.INPUTS)]
        outputs = _tensors_at(tensors, table.ints(field.OUTPUTS))
        operator = Operator(index, schema.BUILTINS.get(number, f"builtin {number}"), inputs, outputs)
        operator.intermediates = tuple(_tensors_at(tensors, table.ints(field.INTERMEDIATES)))
        operator.unsupported = _newer_field((table, field), (code, schema.OperatorCode))
        if operator.type == "CUSTOM":
            operator.type, operator.is_custom = _text(code, schema.OperatorCode.CUSTOM_CODE), True
            operator.custom_options = self._bytes(
                table,
                field.CUSTOM_OPTIONS,
                field.LARGE_CUSTOM_OPTIONS_OFFSET,
                field.LARGE_CUSTOM_OPTIONS_SIZE,
            )
        elif kind := table.scalar(field.BUILTIN_OPTIONS2_TYPE, "B"):
            _read_options(operator, table, field.BUILTIN_OPTIONS2, kind)
        elif kind := table.scalar(field.BUILTIN_OPTIONS_TYPE, "B"):
            _read_options(operator, table, field.BUILTIN_OPTIONS, kind)
        operator.options = self._options.setdefault(repr(operator.options), operator.options)
        return operator


def _signature(table: Table, subgraphs: list[Subgraph]) -> Signature:
    field = schema.SignatureDef
    subgraph = item_at(subgraphs, table.scalar(field.SUBGRAPH_INDEX, "I"), "subgraph")

    def by_name(side: int) -> dict[str, Tensor]:
        entries = table.tables(side)
        names = [_text(entry, schema.TensorMap.NAME) for entry in entries]
        indices = [entry.scalar(schema.TensorMap.TENSOR_INDEX, "I") for entry in entries]
        return dict(zip(names, _tensors_at(subgraph.tensors, indices), strict=True))

    return Signature(subgraph, by_name(field.INPUTS), by_name(field.OUTPUTS))


def _read_quantization(tensor: Tensor, table: Table, blockwise: dict[Tensor, Table]) -> None:
    field = schema.QuantizationParameters
    if kind := table.scalar(field.DETAILS_TYPE, "B"):
        if kind == schema.BLOCKWISE and (details := table.table(field.DETAILS)) is not None:
            blockwise[tensor] = details
        else:
            name = schema.QUANTIZATION_DETAILS.get(kind, "an unknown kind")
            tensor.unsupported = f"quantization other than by tensor, channel or block ({name})"
        return
    scales, zero_points = table.numbers(field.SCALE, "f"), table.numbers(field.ZERO_POINT, "q") or (0,)
    if len(scales) <= 1:
        tensor.quantization = Quantization(scales, zero_points[:1]) if scales else None
        return
    # Early converters gave a bias the axis of its depthwise filter.
    axis = table.scalar(field.QUANTIZED_DIMENSION, "i") if len(tensor.shape) > 1 else 0
    zero_points = zero_points * len(scales) if len(zero_points) == 1 else zero_points
    if not (0 <= axis < len(tensor.shape) and tensor.shape[axis] == len(scales) == len(zero_points)):
        raise ModelError(
            f'tensor "{tensor.name}" of shape {tensor.shape} has {len(scales)} scales and '
            f"{len(zero_points)} zero points for axis {axis}"
        )
    tensor.quantization = Quantization(scales, zero_points, axis)


def _read_blocks(tensor: Tensor, table: Table, tensors: list[Tensor]) -> None:
    field = schema.BlockwiseQuantization
    scales = item_at(tensors, table.scalar(field.SCALES, "i"), "tensor")
    tensor.blocks = Blocks(scales, table.scalar(field.BLOCK_SIZE, "i"))
    if table.scalar(field.ZERO_POINTS, "i") != -1 or table.has_fields_from(field.BLOCK_SHAPE):
        tensor.unsupported = "blocks that have zero points or a shape of their own"


def _read_options(operator: Operator, table: Table, union: int, kind: int) -> None:
    if (options := table.table(union)) is None:
        return
    if (layout := schema.options_table(union, kind)) is None:
        operator.unsupported = _NEWER.format("options of a kind")
        return
    if options.has_fields_from(layout.field_count):
        operator.unsupported = _NEWER.format(f"a field of {layout.name}")
    values: dict[str, Any] = {}
    operator.options = values
    for number, name, code, default in layout.fields:
        if code == "s" or code.endswith("*"):
            value = _vector_option(options, number, code) if options.has(number) else None
            is_set = value is not None
        else:
            value = options.scalar(number, code, default)
            is_set = value != default
        values[name] = bool(value) if code == "?" else value
        if is_set:
            operator.set_options += (name,)


def _vector_option(options: Table, number: int, code: str) -> bytes | tuple[float, ...]:
    return options.raw_string(number) if code == "s" else options.numbers(number, code[0])
