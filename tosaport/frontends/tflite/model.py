"""A .tflite file as plain records. Weights stay views of the file's bytes."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tosaport.errors import ModelError
from tosaport.ir import Array, Quantization, Shape

SCHEMA_VERSION = 3

# How many fields of each table this reader understands. A newer schema's further fields may change
# what the others mean, so whatever sets one is refused, even if the installed LiteRT knows it.
_KNOWN_FIELDS = {
    "Model": 10, "SubGraph": 6, "OperatorCode": 4, "Operator": 14, "Tensor": 11, "Buffer": 3,
    "QuantizationParameters": 7, "SparsityParameters": 3,
}  # fmt: skip
_DEPRECATED_FIELDS = {"ResizeBilinearOptionsT": 2}
_NEWER = "a field of {} that is newer than the schema which tosaport knows"


def _enum_names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


TENSOR_TYPES = {number: name.lower() for number, name in _enum_names(schema.TensorType).items()}
BUILTINS = _enum_names(schema.BuiltinOperator)


@dataclass(eq=False, slots=True)
class Tensor:
    """`name` is unique in its subgraph, and `type` is the schema's name in lower case, such as "int8".

    `data` has a constant's raw bytes. `unsupported` says why the tensor cannot be read, if it cannot.
    """

    index: int
    name: str
    type: str
    shape: Shape
    dynamic_axes: Shape = ()
    quantization: Quantization | None = None
    is_variable: bool = False
    data: Array | None = None
    sparsity: Any = None
    unsupported: str = ""


@dataclass(eq=False, slots=True)
class Operator:
    """`type` is a builtin's name, or a custom op's. An omitted input is None.

    `options` has the fields of the options table in snake case, and `set_options` names those that
    differ from the schema's defaults.
    """

    index: int
    type: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    set_options: tuple[str, ...] = ()
    is_custom: bool = False
    custom_options: Array | None = None
    unsupported: str = ""

    @property
    def name(self) -> str:
        """Operators have no names, so each goes by its first output's."""
        return self.outputs[0].name if self.outputs else f"{self.type}#{self.index}"


class Subgraph(NamedTuple):
    number: int
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


class Signature(NamedTuple):
    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


class TfliteModel(NamedTuple):
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
    unsupported: str

    def subgraph(self, number: int) -> Subgraph:
        return _item(self.subgraphs, number, "subgraph")  # type: ignore[no-any-return]


def read_model(data: memoryview) -> TfliteModel:
    try:
        return _Reader(data).read()
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        # The generated accessors check nothing themselves: these are reads past the end.
        raise ModelError(
            "the TFLite file is cut short or damaged: it points outside itself; download or export it again"
        ) from None


def _item(items: list[Any], index: int, kind: str) -> Any:
    if not 0 <= index < len(items):
        raise ModelError(f"the TFLite file is damaged: it refers to {kind} {index} of {len(items)}")
    return items[index]


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="backslashreplace")


def _numbers(vector: Array | int) -> list[Any]:
    """The generated accessors give 0 for a vector that is absent."""
    return [] if isinstance(vector, int) else vector.tolist()


def _has_fields_beyond(table: Any, known: int) -> bool:
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    size = struct.unpack_from("<H", table.Bytes, vtable)[0]
    return any(table.Bytes[vtable + 4 + 2 * known : vtable + size])


def _newer_field(*tables: Any) -> str:
    for table in tables:
        kind = type(table).__name__
        if table is not None and _has_fields_beyond(table._tab, _KNOWN_FIELDS[kind]):
            return _NEWER.format(kind)
    return ""


@cache
def _option_fields(kind: str) -> Mapping[str, tuple[str, Any]]:
    """Each attribute's name in snake case, and its default."""
    defaults = vars(getattr(schema, kind)()).items()
    return {key: (re.sub("(?=[A-Z])", "_", key).lower(), default) for key, default in defaults}


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.root = schema.Model.GetRootAs(data)
        # Tables may share their parts, so a small file could describe an endless model.
        self.allowance = len(data) + (1 << 14)
        self.buffers = self._each(self.root.BuffersLength(), self.root.Buffers)
        self.codes = self._each(self.root.OperatorCodesLength(), self.root.OperatorCodes)

    def _spend(self, amount: int) -> None:
        self.allowance -= amount
        if self.allowance < 0:
            raise ModelError("the TFLite file is damaged: it lists more than its size can hold")

    def _each(self, count: int, get: Callable[[int], Any]) -> list[Any]:
        self._spend(4 * count)
        return [get(index) for index in range(count)]

    def _list(self, vector: Array | int) -> list[Any]:
        numbers = _numbers(vector)
        self._spend(len(numbers))
        return numbers

    def read(self) -> TfliteModel:
        root = self.root
        if root.Version() != SCHEMA_VERSION:
            raise ModelError(f"the TFLite schema version is {root.Version()}; only {SCHEMA_VERSION} exists")
        tables = self._each(root.SubgraphsLength(), root.Subgraphs)
        subgraphs = [self._subgraph(number, table) for number, table in enumerate(tables)]
        if not subgraphs:
            raise ModelError("the TFLite file has no subgraph")
        signatures = {
            _text(table.SignatureKey()): self._signature(table, subgraphs)
            for table in self._each(root.SignatureDefsLength(), root.SignatureDefs)
        }
        return TfliteModel(subgraphs, signatures, _newer_field(root, *tables))

    def _signature(self, table: Any, subgraphs: list[Subgraph]) -> Signature:
        subgraph = _item(subgraphs, table.SubgraphIndex(), "subgraph")
        inputs, outputs = (
            {_text(entry.Name()): _item(subgraph.tensors, entry.TensorIndex(), "tensor") for entry in side}
            for side in (
                self._each(table.InputsLength(), table.Inputs),
                self._each(table.OutputsLength(), table.Outputs),
            )
        )
        return Signature(subgraph, inputs, outputs)

    def _subgraph(self, number: int, table: Any) -> Subgraph:
        tensors = self._each(table.TensorsLength(), lambda index: self._tensor(index, table.Tensors(index)))
        uses = Counter(tensor.name for tensor in tensors)
        for tensor in tensors:
            if not tensor.name or uses[tensor.name] > 1:
                tensor.name += f"#{tensor.index}"
        operators = self._each(
            table.OperatorsLength(), lambda index: self._operator(index, table.Operators(index), tensors)
        )
        inputs, outputs = (self._named(tensors, v) for v in (table.InputsAsNumpy(), table.OutputsAsNumpy()))
        return Subgraph(number, tensors, inputs, outputs, operators)

    def _named(self, tensors: list[Tensor], indices: Array | int) -> list[Tensor]:
        return [_item(tensors, index, "tensor") for index in self._list(indices)]

    def _tensor(self, index: int, table: Any) -> Tensor:
        name, shape = _text(table.Name()), tuple(self._list(table.ShapeAsNumpy()))
        self._spend(len(name) // 16)
        if any(size < 0 for size in shape):
            raise ModelError(f'tensor "{name}" has the shape {shape}')
        signature = self._list(table.ShapeSignatureAsNumpy())[: len(shape)]
        dynamic_axes = tuple(axis for axis, size in enumerate(signature) if size < 0)
        kind = TENSOR_TYPES.get(table.Type(), f"type {table.Type()}")
        tensor = Tensor(index, name, kind, shape, dynamic_axes, is_variable=bool(table.IsVariable()))
        buffer = _item(self.buffers, table.Buffer(), "buffer") if table.Buffer() else None
        parameters, sparsity = table.Quantization(), table.Sparsity()
        tensor.unsupported = _newer_field(table, buffer, parameters, sparsity)
        if buffer is not None:
            tensor.data = self._bytes(buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())
        if sparsity is not None:
            self._spend(4 * sparsity.DimMetadataLength())
            tensor.sparsity = schema.SparsityParametersT.InitFromObj(sparsity)
        if parameters is not None and "int" in kind:
            self._read_quantization(tensor, parameters)
        if table.ExternalBuffer():
            tensor.unsupported = "data in a separate file"
        return tensor

    def _bytes(self, inside: Array | int, offset: int, size: int) -> Array | None:
        """Bytes in the flatbuffer or, as large models have them, after it. An offset of 1 means none."""
        if offset <= 1:
            return None if isinstance(inside, int) or not inside.size else inside
        return np.frombuffer(self.data, np.uint8, size, offset) if size else None

    def _read_quantization(self, tensor: Tensor, table: Any) -> None:
        if table.DetailsType():
            details = _enum_names(schema.QuantizationDetails).get(table.DetailsType(), "an unknown kind")
            tensor.unsupported = f"quantization other than by tensor or by channel ({details})"
            return
        scales, zero_points = self._list(table.ScaleAsNumpy()), _numbers(table.ZeroPointAsNumpy()) or [0]
        if not scales:
            return
        if len(scales) == 1:
            tensor.quantization = Quantization((scales[0],), (zero_points[0],))
            return
        # Early converters gave a bias the axis of its depthwise filter.
        axis = table.QuantizedDimension() if len(tensor.shape) > 1 else 0
        zero_points = zero_points * len(scales) if len(zero_points) == 1 else zero_points
        if not (0 <= axis < len(tensor.shape) and tensor.shape[axis] == len(scales) == len(zero_points)):
            raise ModelError(
                f'tensor "{tensor.name}" of shape {tensor.shape} has {len(scales)} scales and '
                f"{len(zero_points)} zero points for axis {axis}"
            )
        tensor.quantization = Quantization(tuple(scales), tuple(zero_points), axis)

    def _operator(self, index: int, table: Any, tensors: list[Tensor]) -> Operator:
        code = _item(self.codes, table.OpcodeIndex(), "operator code")
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        inputs = [None if i == -1 else _item(tensors, i, "tensor") for i in self._list(table.InputsAsNumpy())]
        outputs = self._named(tensors, table.OutputsAsNumpy())
        operator = Operator(index, BUILTINS.get(number, f"builtin {number}"), inputs, outputs)
        operator.intermediates = self._named(tensors, table.IntermediatesAsNumpy())
        operator.unsupported = _newer_field(table, code)
        if operator.type == "CUSTOM":
            operator.type, operator.is_custom = _text(code.CustomCode()), True
            operator.custom_options = self._bytes(
                table.CustomOptionsAsNumpy(), table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()
            )
        elif table.BuiltinOptions2Type():
            kind, options = table.BuiltinOptions2Type(), table.BuiltinOptions2()
            _read_options(operator, options, schema.BuiltinOptions2Creator(kind, options))
        elif table.BuiltinOptionsType():
            kind, options = table.BuiltinOptionsType(), table.BuiltinOptions()
            _read_options(operator, options, schema.BuiltinOptionsCreator(kind, options))
        return operator


def _read_options(operator: Operator, table: Any, options: Any) -> None:
    if table is None:
        return
    if options is None:
        operator.unsupported = "options of a kind that is newer than the schema which tosaport knows"
        return
    kind = type(options).__name__
    fields = _option_fields(kind)
    if _has_fields_beyond(table, len(fields) + _DEPRECATED_FIELDS.get(kind, 0)):
        operator.unsupported = _NEWER.format(kind.removesuffix("T"))
    for key, (name, default) in fields.items():
        value = getattr(options, key)
        operator.options[name] = value = tuple(value.tolist()) if isinstance(value, np.ndarray) else value
        if value != default:
            operator.set_options += (name,)
