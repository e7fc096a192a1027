"""An ONNX model's graph, and cuts of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.decoding import declared_types
from tosaport.frontends.onnx.input_shapes import InputShapes
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.nodes import Declared
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array, Quantization, Shape
from tosaport.loading import ModelFile
from tosaport.validate.sources import onnx_protos as protos
from tosaport.validate.sources import onnx_quantization as quantized
from tosaport.validate.sources.model import Cut, Node, Runtime, SourceModel, Tensors, Weighted, frozen_value
from tosaport.validate.sources.onnx_amendments import amend_at_any_depth, amended
from tosaport.validate.sources.onnx_runtimes import OnnxEvaluator, OnnxRuntime, override_name
from tosaport.validate.sources.onnx_weights import Weights, is_large, without_weights

_GATHERS = ("Gather", "GatherElements", "ScatterElements", "Scatter")
_NUDGE = 2**-14
_NUDGE_SIGNS = ((1,), (-1,), (1, -1), (-1, 1), (1, 1, -1), (-1, -1, 1))


class OnnxModel(SourceModel):
    format = "onnx"
    channel_axis = 1

    def __init__(self, file: ModelFile, options: LoadOptions) -> None:
        self.proto = file.proto or without_weights(file.data)
        self.weights = Weights(file)
        self._options = options
        graph = self.proto.graph
        self._protos: list[pb.NodeProto] = list(graph.node)
        self.nodes = list(itertools.starmap(_node, enumerate(self._protos)))
        if order := _other_order(self.nodes):
            self._protos = [self._protos[index] for index in order]
            self.nodes = list(itertools.starmap(_node, enumerate(self._protos)))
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
            self._initializers[name] = protos.make_tensor(value, name)

    def proto_of(self, node: Node) -> pb.NodeProto:
        return self._protos[node.index]

    def opset(self, domain: str) -> int:
        """`domain` is "" for ONNX's own operators."""
        spellings = (domain,) if domain else ("", "ai.onnx")
        return next((entry.version for entry in self.proto.opset_import if entry.domain in spellings), 0)

    def attribute(self, node: Node, name: str, default: Any = None) -> Any:
        found = (entry for entry in self._protos[node.index].attribute if entry.name == name)
        return next(map(protos.attribute_value, found), default)

    def constant(self, name: str) -> Array | None:
        value = self._initializers.get(name)
        if value is None and (node := self.producers.get(name)) and node.op == "Constant":
            value = next(map(protos.attribute_value, self._protos[node.index].attribute), None)
        if isinstance(value, pb.TensorProto):
            return self.weights.array(value)
        return None if value is None or isinstance(value, bytes) else np.array(value)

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
        # Inference is slow to import, and stops at onnxruntime's own operators.
        typed = self._initializers.get(name) or self._initializers.get(quantized.zero_point_of(self, name))
        code = typed.data_type if typed else self._type(name).elem_type
        return protos.dtype_coded(code) if code else None

    def shape(self, name: str) -> Shape | None:
        if name in self._shapes:
            return self._shapes[name]
        if name in self._initializers:
            return tuple(self._initializers[name].dims)
        declared = self._type(name)
        sizes = tuple(dim.dim_value or self._options.dims.get(dim.dim_param, 0) for dim in declared.shape.dim)
        return sizes if declared.HasField("shape") and all(sizes) else None

    def _type(self, name: str) -> pb.TypeProto.Tensor:
        entry = self._declared.get(name) or self._inferred.get(name)
        return entry.type.tensor_type if entry else pb.TypeProto.Tensor()

    @cached_property
    def _inferred(self) -> dict[str, pb.ValueInfoProto]:
        """Inference copies the model, so large weights go in as inputs."""
        import onnx

        small = [t for t in self._initializers.values() if not is_large(t)]
        large = [t for t in self._initializers.values() if is_large(t)]
        inputs = [protos.make_input(t.name, t.data_type, t.dims) for t in large]
        for name in (name for name in self._free_inputs if name not in self._initializers):
            code = self._declared[name].type.tensor_type.elem_type
            inputs.append(protos.make_input(name, code, self._shapes.get(name)))
        model = self._model(node=self._protos, input=inputs, initializer=small)
        self.weights.embed(model.graph.initializer)
        try:
            return {e.name: e for e in onnx.shape_inference.infer_shapes(model).graph.value_info}
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}

    def index_limit(self, node: Node, position: int) -> Array | None:
        if node.op == "OneHot" and position == 0 and (depth := self.constant(node.inputs[1])) is not None:
            return np.asarray(depth.max())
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
        import onnx

        model = self.cut(Cut(inputs, outputs), exposed=False)
        self.weights.embed(model.graph.initializer)
        model = onnx.shape_inference.infer_shapes(model)  # a graph's outputs must have types
        del model.graph.value_info[:]
        return bytes(model.SerializeToString())

    def cut(self, cut: Cut, *, exposed: bool) -> pb.ModelProto:
        """Large initializers are external. If `exposed`, it is made to serve as the reference."""
        nodes = self.between(cut.inputs, cut.outputs)
        given = {**cut.inputs, **{override_name(name): array for name, array in cut.overridden.items()}}
        body, shown = [self._rewired(node, cut) for node in nodes], list(cut.outputs)
        if exposed:
            body, inner = self._exposed(nodes, body, self.varying(cut.inputs))
            shown += inner
        used = {*cut.outputs, *(name for node in nodes for name in node.reads)} - set(given)
        model = self._model(
            node=body,
            input=[protos.make_input(name, protos.code_of(a.dtype), a.shape) for name, a in given.items()],
            output=[pb.ValueInfoProto(name=name) for name in dict.fromkeys(shown)],
            initializer=[tensor for name, tensor in self._initializers.items() if name in used],
            sparse_initializer=[t for t in self.proto.graph.sparse_initializer if t.values.name in used],
        )
        for holder in (model.graph, *model.functions):
            self.weights.embed(protos.tensors_in(holder.node))
            if exposed:
                amend_at_any_depth(holder)
        if cut.edit is not None:
            cut.edit(model.graph)
        return model

    def _exposed(
        self, nodes: Sequence[Node], body: Sequence[pb.NodeProto], varying: set[str]
    ) -> tuple[list[pb.NodeProto], list[str]]:
        """The nodes to run, and the tensors to show: all that vary, and what quantized operators round."""
        extended, shown = [], []
        for node, proto in zip(nodes, body, strict=True):
            extended += amended(self, node, proto)
            extended += (shadow := quantized.float_shadow(self, node, proto))
            shown += [name for name in proto.output if name in varying]
            shown += shadow[-1].output if shadow else []
        return extended, shown

    def _rewired(self, node: Node, cut: Cut) -> pb.NodeProto:
        proto = pb.NodeProto()
        proto.CopyFrom(self._protos[node.index])
        proto.input[:] = [override_name(name) if name in cut.overridden else name for name in node.inputs]
        # A node with several results may be needed for one, though the cut supplies another.
        proto.output[:] = [f"{name}::unused" if name in cut.inputs else name for name in node.outputs]
        return proto

    def _model(self, **graph: Any) -> pb.ModelProto:
        return pb.ModelProto(
            ir_version=max(self.proto.ir_version, 4),  # before 4, every initializer had to be an input too
            opset_import=self.proto.opset_import,
            functions=self.proto.functions,
            graph={"name": "main", **graph},
        )


def _require_text(names: Iterable[str | bytes]) -> None:
    """protobuf gives bytes for a name that is not UTF-8, and no runtime can be asked for such a tensor."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the name {name!r} is not UTF-8 text; export the model again")


def _subgraph_reads(proto: pb.NodeProto) -> Iterator[str]:
    for graph in protos.subgraphs(proto):
        own = {entry.name for entry in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in (*inner.input, *_subgraph_reads(inner))]
        yield from (name for name in (*used, *(entry.name for entry in graph.output)) if name not in own)


def _node(index: int, proto: pb.NodeProto) -> Node:
    name = proto.name or next(filter(None, proto.output), proto.op_type)
    node = Node(index, name, proto.op_type, tuple(proto.input), tuple(proto.output))
    node.rounds = quantized.rounds(node.op)
    if protos.subgraphs(proto):
        node.captures = tuple(dict.fromkeys(_subgraph_reads(proto)))
        node.hides_floats = quantized.rounds_inside(proto)
    return node


def _other_order(nodes: Sequence[Node]) -> list[int] | None:
    """None if each node already comes after those that it reads from."""
    producers = {name: node.index for node in nodes for name in node.outputs}
    edges = [(producers[name], node.index) for node in nodes for name in node.reads if name in producers]
    if all(producer < reader for producer, reader in edges):
        return None
    import networkx as nx

    dependencies: nx.DiGraph[int] = nx.DiGraph(edges)
    dependencies.add_nodes_from(range(len(nodes)))
    if not nx.is_directed_acyclic_graph(dependencies):
        raise ModelError("the graph has a cycle")
    return list(nx.lexicographical_topological_sort(dependencies))
