"""A TFLite model's graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tosaport.errors import Refusal
from tosaport.frontends.options import LoadOptions
from tosaport.frontends.tflite.boundary import by_tensor, frozen_array, input_shapes
from tosaport.frontends.tflite.decoding import read_model
from tosaport.frontends.tflite.model import Operator
from tosaport.frontends.tflite.selection import needed_operators, select
from tosaport.frontends.tflite.tensors import constant_array, source_dtype
from tosaport.ir import Array, Quantization, Shape
from tosaport.loading import ModelFile
from tosaport.validate.sources.model import Cut, Node, Parameter, Runtime, SourceModel, Tensors, Weighted
from tosaport.validate.sources.tflite_runtimes import KERNEL_SETS, TfliteRuntime

# The positions of the input, weight and bias, and the weight's axis of output channels.
_WEIGHTED = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
    "CONV_3D": (0, 1, 2, 4),
}


class TfliteModel(SourceModel):
    format = "tflite"
    channel_axis = -1

    def __init__(self, file: ModelFile, options: LoadOptions) -> None:
        self._file, self._match = file, options.match
        model = read_model(file.data)
        selection = select(model, options)
        self._subgraph = subgraph = selection.subgraph
        self._stands_alone = len(model.subgraphs) == 1
        self._tensors = {tensor.name: tensor for tensor in subgraph.tensors}
        self._frozen: dict[str, Array] = {}
        for tensor, given in by_tensor(options.constants, selection.inputs).items():
            shape = input_shapes(selection.inputs, options, [])[tensor]
            self._frozen[tensor.name] = frozen_array(tensor.name, tensor, shape, given)
        self.nodes = [_node(operator) for operator in subgraph.operators]
        self.inputs = [tensor.name for tensor in subgraph.inputs if tensor.name not in self._frozen]
        self.outputs = [tensor.name for tensor in subgraph.outputs]
        self.is_stateful = any(_has_state(op) for each in model.subgraphs for op in each.operators)

    def constant(self, name: str) -> Array | None:
        if name in self._frozen:
            return self._frozen[name]
        node = self.producers.get(name)
        if node is not None and node.op == "DENSIFY":
            name = node.inputs[0]
        tensor = self._tensors.get(name)
        return (
            constant_array(tensor) if tensor and tensor.data is not None and not tensor.is_variable else None
        )

    def quantization(self, name: str) -> Quantization | None:
        return self._tensors[name].quantization if name in self._tensors else None

    def is_quantized(self, name: str) -> bool:
        tensor = self._tensors.get(name)
        return bool(tensor and (tensor.quantization or tensor.blocks))

    def dtype(self, name: str) -> np.dtype[Any] | None:
        try:
            return source_dtype(self._tensors[name])
        except (Refusal, KeyError):
            return None

    def shape(self, name: str) -> Shape | None:
        return self._tensors[name].shape if name in self._tensors else None

    def weighted(self, node: Node) -> Weighted | None:
        if node.op not in _WEIGHTED:
            return None
        input_at, weight_at, bias_at, axis = _WEIGHTED[node.op]
        weight = self._parameter(node.inputs[weight_at])
        bias = self._parameter(node.inputs[bias_at]) if bias_at < len(node.inputs) else None
        return Weighted(node, node.inputs[input_at], node.outputs[0], weight, bias, axis) if weight else None

    def _parameter(self, name: str) -> Parameter | None:
        if (node := self.producers.get(name)) and node.op == "DEQUANTIZE":
            name = node.inputs[0]
        stored = self.constant(name)
        return None if stored is None else Parameter(name, stored, self.quantization(name))

    def unrounded(self, name: str, tensors: Tensors) -> Array | None:
        node, quantization = self.producers.get(name), self.quantization(name)
        if not (node and node.rounds and quantization and node.inputs[0] in tensors):
            return None
        real = tensors[node.inputs[0]].astype(np.float64)
        scales, zero_points = quantization.arrays(real.ndim)
        return np.asarray(real / scales + zero_points)

    def index_limit(self, node: Node, position: int) -> Array | None:
        options = self._subgraph.operators[node.index].options
        if node.op == "STRIDED_SLICE" and position == 1 and options.get("offset"):
            # The kernel would read past the end, and not notice.
            sizes, lengths = self.shape(node.inputs[0]), self.constant(node.inputs[2])
            return None if sizes is None or lengths is None else np.subtract(sizes, abs(lengths)) + 1
        table_at, index_at = (1, 0) if node.op == "EMBEDDING_LOOKUP" else (0, 1)
        if node.op == "SCATTER_ND":
            return self.constant(node.inputs[2]) if position == 0 else None
        shape = self.shape(node.inputs[table_at]) if position == index_at else None
        if shape and node.op in ("GATHER", "EMBEDDING_LOOKUP"):
            return np.array(shape[options.get("axis", 0)])
        return np.array(shape) if shape and node.op == "GATHER_ND" else None

    def between(self, inputs: Collection[str], outputs: Iterable[str]) -> list[Node]:
        given = {self._tensors[name] for name in (*inputs, *self._frozen)}
        wanted = [self._tensors[name] for name in outputs]
        is_cut = given != set(self._subgraph.inputs) or set(wanted) != set(self._subgraph.outputs)
        operators, _ = needed_operators(self._subgraph, given, wanted, is_cut)
        return [self.nodes[operator.index] for operator in operators]

    def index(self, name: str) -> int:
        return self._tensors[name].index

    def is_whole(self, cut: Cut) -> bool:
        """Whether the file, as it is, runs just the cut. Control flow may skip results that nothing reads."""
        declared = [(tensor.name, tensor.shape) for tensor in self._subgraph.inputs]
        return (
            self._stands_alone
            and not cut.overridden
            and [(name, array.shape) for name, array in cut.inputs.items()] == declared
            and len(self.between(cut.inputs, cut.outputs)) == len(self.nodes)
        )

    @property
    def path_or_content(self) -> str | bytes:
        path = self._file.path
        return str(path.resolve()) if path and path.is_file() else bytes(self._file.data)

    def actual_shapes(self, cut: Cut) -> dict[str, Shape]:
        """TFLite Micro believes the file's shapes, so LiteRT works out those for inputs of other sizes."""
        if all(array.shape == self.shape(name) for name, array in cut.inputs.items()):
            return {}
        tensors = TfliteRuntime(self, "optimized", False, cut).run(cut.inputs, cut.overridden)
        return {name: array.shape for name, array in tensors.items()}

    def cut(self, cut: Cut, shown: Sequence[str], shapes: Mapping[str, Shape]) -> bytes:
        """`shown` tensors become outputs too."""
        from tosaport.validate.sources.tflite_editing import cut_file

        kept = [node.index for node in self.between(cut.inputs, cut.outputs)]
        return cut_file(self._file.data, self._subgraph, kept, cut, shown, self._frozen, shapes)

    def extract(self, inputs: Tensors, outputs: Sequence[str]) -> bytes:
        cut = Cut(inputs, outputs)
        return self.cut(cut, (), self.actual_shapes(cut) if self._match == "tflite-micro" else {})

    def references(self) -> Sequence[Callable[[Cut], Runtime]]:
        order = ["micro"] if self._match == "tflite-micro" else list(KERNEL_SETS)
        return [partial(TfliteRuntime, self, kernels, kernels == order[0]) for kernels in order]

    def kernel_sets(self) -> Sequence[Callable[[Cut], Runtime]]:
        own = "micro" if self._match == "tflite-micro" else "reference"
        return [partial(TfliteRuntime, self, kernels, False) for kernels in KERNEL_SETS if kernels != own]


def _has_state(operator: Operator) -> bool:
    uses_variable = any(tensor and tensor.is_variable for tensor in operator.inputs)
    return uses_variable or operator.type in ("READ_VARIABLE", "ASSIGN_VARIABLE")


def _node(operator: Operator) -> Node:
    inputs = tuple(tensor.name if tensor else "" for tensor in operator.inputs)
    outputs = tuple(tensor.name for tensor in operator.outputs)
    rounds = operator.type == "QUANTIZE" and any(t and "float" in t.type for t in operator.inputs)
    return Node(
        operator.index, operator.name, operator.type, inputs, outputs, (), _has_state(operator), rounds
    )
