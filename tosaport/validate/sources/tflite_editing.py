"""Writes a part of a TFLite model as a file of its own."""

from __future__ import annotations

import copy
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tosaport.errors import ModelError
from tosaport.frontends.tflite.model import Subgraph
from tosaport.ir import Array, Shape
from tosaport.validate.sources.model import Cut, RuntimeRefusal, Tensors


def cut_file(
    data: memoryview,
    listed: Subgraph,
    kept: Sequence[int],
    cut: Cut,
    shown: Sequence[str],
    frozen: Tensors,
    shapes: Mapping[str, Shape],
) -> bytes:
    """A file whose inputs are the cut's, then its overridden tensors. `shapes` replace the declared ones."""
    try:
        model = schema.ModelT.InitFromPackedBuf(data, 0)
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        # Conversion skips the parts that only a runtime reads, so it may not have noticed.
        raise ModelError("the TFLite file is damaged: it points outside itself; export it again") from None
    original = model.subgraphs[listed.number]
    editor = _Editor(model, original, listed, frozen)
    graph = editor.graph
    graph.inputs = [editor.given(name, array) for name, array in cut.inputs.items()]
    overrides = {name: editor.given(name, array, "::override") for name, array in cut.overridden.items()}
    graph.inputs += overrides.values()
    graph.operators = [editor.operator(original.operators[index], cut, overrides) for index in kept]
    graph.outputs = [editor.tensor(name) for name in dict.fromkeys((*cut.outputs, *shown))]
    for name, shape in shapes.items():
        editor.reshape(editor.tensor(name), shape)
    # Operators refer to subgraphs by number, so the others keep their places.
    model.subgraphs = [graph, *model.subgraphs[1:]] if any(map(_calls, graph.operators)) else [graph]
    model.signatureDefs = model.metadata = model.metadataBuffer = None
    _drop_unused(model, data)
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except flatbuffers.builder.BuilderSizeError:
        raise RuntimeRefusal("the weights exceed 2 GB; check the model in parts, with --outputs") from None
    return bytes(builder.Output())


class _Editor:
    def __init__(self, model: Any, original: Any, listed: Subgraph, frozen: Tensors) -> None:
        self._model, self._original, self._frozen = model, original, frozen
        self._names = [tensor.name for tensor in listed.tensors]
        self._places = {tensor.name: tensor.index for tensor in listed.tensors}
        self.graph = schema.SubGraphT()
        self.graph.name, self.graph.tensors = original.name, []
        self._indices: dict[str, int] = {}

    def tensor(self, name: str, suffix: str = "") -> int:
        """The index in the new graph of a copy of the named tensor."""
        if name + suffix not in self._indices:
            tensor = copy.copy(self._original.tensors[self._places[name]])
            tensor.name = name + suffix
            if tensor.quantization is not None and tensor.shape is not None and len(tensor.shape) == 1:
                # Early converters gave a bias its filter's axis, and LiteRT now refuses that.
                tensor.quantization.quantizedDimension = 0
            if isinstance(getattr(tensor.quantization, "details", None), schema.BlockwiseQuantizationT):
                self._bring_scales(tensor)
            if name in self._frozen:
                self._freeze(tensor, self._frozen[name])
            self._indices[name + suffix] = len(self.graph.tensors)
            self.graph.tensors.append(tensor)
        return self._indices[name + suffix]

    def _bring_scales(self, tensor: Any) -> None:
        """Weights in blocks name the tensors that hold their scales and zero points."""
        tensor.quantization = copy.copy(tensor.quantization)
        blocks = tensor.quantization.details = copy.copy(tensor.quantization.details)
        blocks.scales = self.tensor(self._names[blocks.scales])
        if blocks.zeroPoints >= 0:
            blocks.zeroPoints = self.tensor(self._names[blocks.zeroPoints])

    def _freeze(self, tensor: Any, array: Array) -> None:
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        tensor.shape, tensor.shapeSignature, tensor.buffer = list(array.shape), None, len(self._model.buffers)
        self._model.buffers.append(buffer)

    def given(self, name: str, array: Array, suffix: str = "") -> int:
        index = self.tensor(name, suffix)
        self.reshape(index, array.shape)
        self.graph.tensors[index].buffer = 0
        return index

    def reshape(self, index: int, shape: Shape) -> None:
        tensor = self.graph.tensors[index]
        tensor.shape, tensor.shapeSignature = list(shape), None

    def operator(self, original: Any, cut: Cut, overrides: dict[str, int]) -> Any:
        def names(indices: Any) -> list[str]:
            return [] if indices is None else [self._names[index] if index >= 0 else "" for index in indices]

        operator = copy.copy(original)
        operator.inputs = [
            overrides[name] if name in overrides else self.tensor(name) if name else -1
            for name in names(original.inputs)
        ]
        # An operator with several results may be needed for one, though the cut supplies another.
        operator.outputs = [
            self.tensor(n, "::unused" if n in cut.inputs else "") for n in names(original.outputs)
        ]
        operator.intermediates = [self.tensor(name) for name in names(original.intermediates)] or None
        operator.debugMetadataIndex = -1
        return operator


def _calls(operator: Any) -> bool:
    tables = filter(None, (operator.builtinOptions, operator.builtinOptions2))
    return any("subgraph" in field.lower() for table in tables for field in vars(table))


def _drop_unused(model: Any, data: memoryview) -> None:
    """Also moves into the flatbuffer the data that large models keep after it."""
    buffers = {0: 0}
    codes: dict[int, int] = {}
    for graph in model.subgraphs:
        for tensor in graph.tensors or ():
            tensor.buffer = buffers.setdefault(tensor.buffer, len(buffers))
        for operator in graph.operators or ():
            operator.opcodeIndex = codes.setdefault(operator.opcodeIndex, len(codes))
            if operator.largeCustomOptionsOffset > 1:
                start, size = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
                operator.customOptions = np.frombuffer(data, np.uint8, size, start)
                operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
    model.operatorCodes = [model.operatorCodes[index] for index in codes]
    model.buffers = [_Aligned(model.buffers[index] if index else schema.BufferT(), data) for index in buffers]


class _Aligned:
    """Packs a buffer on the 16-byte boundary that the schema asks for, and the generated code ignores."""

    def __init__(self, buffer: Any, data: memoryview) -> None:
        outside = buffer.offset > 1
        self._bytes = np.frombuffer(data, np.uint8, buffer.size, buffer.offset) if outside else buffer.data

    def Pack(self, builder: Any) -> Any:
        buffer = schema.BufferT()
        if self._bytes is not None and len(self._bytes):
            buffer.data = self._bytes
            builder.Prep(16, len(self._bytes))
        return buffer.Pack(builder)
