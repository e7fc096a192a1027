"""An ONNX model's graph, and cuts of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tosaport.errors import ModelError
from tosaport.frontends.onnx.decoding import declared_types
from tosaport.frontends.onnx.input_shapes import InputShapes
from tosaport.frontends.onnx.nodes import Declared
from tosaport.frontends.onnx.weights import WeightReader
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array, Quantization, Shape
from tosaport.loading import ModelFile
from tosaport.validate.sources import onnx_quantization as quantized
from tosaport.validate.sources.model import Cut, Node, Runtime, SourceModel, Tensors, Weighted, frozen_value
from tosaport.validate.sources.onnx_runtimes import OnnxEvaluator, OnnxRuntime, override_name

_GATHERS = ("Gather", "GatherElements", "ScatterElements", "Scatter")
_LARGE_WEIGHT = 1024
_NUDGE = 2**-14
_NUDGE_SIGNS = ((1,), (-1,), (1, -1), (-1, 1), (1, 1, -1), (-1, -1, 1))


class OnnxModel(SourceModel):
    format = "onnx"
    channel_axis = 1

    def __init__(self, file: ModelFile, options: LoadOptions) -> None:
        try:
            self.proto = file.proto or onnx.ModelProto.FromString(bytes(file.data))
        except DecodeError as error:
            raise ModelError(f"the file is not a whole ONNX model: {error}") from None
        self.folder = file.path.parent if file.path else None
        self._weights = WeightReader(memoryview(b""), file.path)
        self._options = options
        graph = self.proto.graph
        self._protos = _in_order(graph.node)
        self.nodes = [_node(index, proto) for index, proto in enumerate(self._protos)]
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._declared = {entry.name: entry for entry in (*graph.value_info, *graph.output, *graph.input)}
        _require_text([*self._initializers, *self._declared])
        _require_text(text for n in self.nodes for text in (n.name, n.op, *n.reads, *n.outputs))
        declared = declared_types(graph)
        inputs = [entry.name for entry in graph.input if entry.name not in self._initializers]
        settled = {name: declared.get(name, Declared()) for name in (*inputs, *options.constants)}
        self._shapes = {**options.shapes, **InputShapes(settled, options).static()}
        # A program leaves out an input that has no elements.
        empty = {name: np.zeros(shape) for name, shape in self._shapes.items() if 0 in shape}
        self._frozen = {**empty, **options.constants}
        self.inputs = [name for name in inputs if name not in self._frozen]
        self.outputs = [entry.name for entry in graph.output]
        self._free_inputs = inputs
        for name, given in self._frozen.items():
            value = frozen_value(given, self.dtype(name), self.shape(name))
            self._initializers[name] = numpy_helper.from_array(value, name)

    def attribute(self, node: Node, name: str, default: Any = None) -> Any:
        found = (entry for entry in self._protos[node.index].attribute if entry.name == name)
        return next(map(helper.get_attribute_value, found), default)

    def constant(self, name: str) -> Array | None:
        tensor = self._initializers.get(name)
        if tensor is None and (node := self.producers.get(name)) and node.op == "Constant":
            tensor = helper.get_attribute_value(self._protos[node.index].attribute[0])
        if isinstance(tensor, onnx.TensorProto):
            return self._read(tensor)
        return np.array(tensor) if isinstance(tensor, int | float | list) else None

    def quantization(self, name: str) -> Quantization | None:
        return self._quantizations.get(name)

    @cached_property
    def _quantizations(self) -> dict[str, Quantization]:
        return quantized.fixed_quantizations(self)

    def weighted(self, node: Node) -> Weighted | None:
        return quantized.weighted(self, node)

    def unrounded(self, name: str, tensors: Tensors) -> Array | None:
        return quantized.unrounded(self, name, tensors)

    def dtype(self, name: str) -> np.dtype[Any] | None:
        if name in self._initializers:
            code = self._initializers[name].data_type
        else:
            code = self._type(name).elem_type
        if not code and (zero_point := quantized.zero_point_of(self, name)) in self._initializers:
            code = self._initializers[zero_point].data_type  # inference stops at onnxruntime's own operators
        return helper.tensor_dtype_to_np_dtype(code) if code else None

    def shape(self, name: str) -> Shape | None:
        if name in self._shapes:
            return self._shapes[name]
        if name in self._initializers:
            return tuple(self._initializers[name].dims)
        declared = self._type(name)
        sizes = tuple(dim.dim_value or self._options.dims.get(dim.dim_param, 0) for dim in declared.shape.dim)
        return sizes if declared.HasField("shape") and all(sizes) else None

    def _type(self, name: str) -> onnx.TypeProto.Tensor:
        entry = self._declared.get(name) or self._inferred.get(name)
        return entry.type.tensor_type if entry else onnx.TypeProto.Tensor()

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        """Inference copies the model, so large weights go in as inputs."""
        small = [t for t in self._initializers.values() if np.prod(t.dims) < _LARGE_WEIGHT]
        large = [t for t in self._initializers.values() if np.prod(t.dims) >= _LARGE_WEIGHT]
        inputs = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in large]
        for name in (name for name in self._free_inputs if name not in self._initializers):
            code = self._declared[name].type.tensor_type.elem_type
            inputs.append(helper.make_tensor_value_info(name, code, self._shapes.get(name)))
        model = self._model(helper.make_graph(self._protos, "types", inputs, [], small))
        try:
            return {e.name: e for e in onnx.shape_inference.infer_shapes(model).graph.value_info}
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}

    def index_limit(self, node: Node, position: int) -> Array | None:
        shape = self.shape(node.inputs[0]) if position == 1 else None
        if shape and node.op in _GATHERS:
            return np.array(shape[self.attribute(node, "axis", 0)])
        if shape and node.op in ("GatherND", "ScatterND"):
            return np.array(shape[self.attribute(node, "batch_dims", 0) :])
        return None

    def references(self) -> Sequence[Callable[[Cut], Runtime]]:
        return [partial(OnnxRuntime, self), partial(OnnxEvaluator, self)]

    def kernel_sets(self) -> Sequence[Callable[[Cut], Runtime]]:
        return [partial(OnnxRuntime, self, optimized=True)]

    def nudged(self, inputs: Tensors, output: str) -> list[Array]:
        results = []
        for signs in _NUDGE_SIGNS:
            factors = (1 + sign * _NUDGE for sign in itertools.cycle(signs))
            cut = Cut(inputs, [output], edit=partial(quantized.nudge_roundings, factors=factors))
            results.append(self.reference(cut).run(inputs)[output])
        return results

    def between(self, inputs: Iterable[str], outputs: Iterable[str]) -> list[Node]:
        return super().between({*inputs, *self._frozen}, outputs)

    def extract(self, inputs: Tensors, outputs: Sequence[str]) -> bytes:
        model = self.cut(Cut(inputs, outputs), exposed=False)
        self.embed_weights(model)
        model = onnx.shape_inference.infer_shapes(model)
        del model.graph.value_info[:]
        return bytes(model.SerializeToString())

    def embed_weights(self, model: onnx.ModelProto) -> None:
        for tensor in model.graph.initializer:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(self._read(tensor), tensor.name))

    def _read(self, tensor: onnx.TensorProto) -> Array:
        return np.asarray(self._weights.dense(tensor).array)

    def cut(self, cut: Cut, *, exposed: bool) -> onnx.ModelProto:
        """If `exposed`, every varying tensor is an output, as is what quantized operators round."""
        nodes = self.between(cut.inputs, cut.outputs)
        given = {**cut.inputs, **{override_name(name): array for name, array in cut.overridden.items()}}
        protos = [self._rewired(node, cut) for node in nodes]
        shown = list(cut.outputs)
        if exposed:
            varying = self.varying(cut.inputs)
            shown += [name for proto in protos for name in proto.output if name in varying]
            for node, proto in zip(nodes, list(protos), strict=True):
                shadow = quantized.float_shadow(self, node, proto)
                protos += shadow
                shown += shadow[-1].output if shadow else []
        used = {*cut.outputs, *(name for node in nodes for name in node.reads)} - set(given)
        graph = helper.make_graph(
            protos,
            "main",
            [_described(name, array) for name, array in given.items()],
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(shown)],
            [tensor for name, tensor in self._initializers.items() if name in used],
            sparse_initializer=[t for t in self.proto.graph.sparse_initializer if t.values.name in used],
        )
        if cut.edit is not None:
            cut.edit(graph)
        return self._model(graph)

    def _rewired(self, node: Node, cut: Cut) -> onnx.NodeProto:
        proto = onnx.NodeProto()
        proto.CopyFrom(self._protos[node.index])
        proto.input[:] = [override_name(name) if name in cut.overridden else name for name in node.inputs]
        # A node with several results may be needed for one, though the cut supplies another.
        proto.output[:] = [f"{name}::unused" if name in cut.inputs else name for name in node.outputs]
        return proto

    def _model(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        return onnx.ModelProto(
            ir_version=max(self.proto.ir_version, 4),  # before 4, every initializer had to be an input too
            opset_import=self.proto.opset_import,
            functions=self.proto.functions,
            graph=graph,
        )


def _require_text(names: Iterable[str | bytes]) -> None:
    """protobuf gives bytes for a name that is not UTF-8, and no runtime can be asked for such a tensor."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the name {name!r} is not UTF-8 text; export the model again")


def _described(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _subgraph_reads(proto: onnx.NodeProto) -> Iterator[str]:
    for graph in quantized.subgraphs(proto):
        own = {entry.name for entry in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in (*inner.input, *_subgraph_reads(inner))]
        yield from (name for name in (*used, *(entry.name for entry in graph.output)) if name not in own)


def _node(index: int, proto: onnx.NodeProto) -> Node:
    name = proto.name or next(filter(None, proto.output), proto.op_type)
    captures = tuple(dict.fromkeys(_subgraph_reads(proto)))
    flags = {"rounds": quantized.rounds(proto.op_type), "hides_floats": quantized.rounds_inside(proto)}
    return Node(index, name, proto.op_type, tuple(proto.input), tuple(proto.output), captures, **flags)


def _in_order(protos: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    producers = {name: index for index, proto in enumerate(protos) for name in proto.output if name}
    edges = [
        (producers[name], index)
        for index, proto in enumerate(protos)
        for name in (*proto.input, *_subgraph_reads(proto))
        if name in producers
    ]
    if all(producer < reader for producer, reader in edges):
        return list(protos)
    import networkx as nx

    dependencies: nx.DiGraph[int] = nx.DiGraph(edges)
    dependencies.add_nodes_from(range(len(protos)))
    if not nx.is_directed_acyclic_graph(dependencies):
        raise ModelError("the graph has a cycle")
    return [protos[index] for index in nx.lexicographical_topological_sort(dependencies)]
