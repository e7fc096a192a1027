"""From protobuf messages to `GraphDef`s and `Node`s."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.nodes import Declared, GraphDef, Node
from tosaport.frontends.onnx.ordering import in_order
from tosaport.frontends.onnx.weights import WeightReader
from tosaport.frontends.onnx.wire import without_weights

_LITERAL_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


class Model:
    def __init__(self, source: memoryview | pb.ModelProto, path: Path | None) -> None:
        self._source = source
        proto = self.parse()
        if not proto.HasField("graph"):
            raise ModelError("the file is not an ONNX model: it has no graph")
        # onnxruntime's tools may add its operators and not their opset, which has only one version.
        self.opsets = {"com.microsoft": 1} | _opsets(proto.opset_import)
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        data = source if isinstance(source, memoryview) else memoryview(b"")
        self._decoder = _Decoder(WeightReader(data, path), self.opsets)
        self.graph = replace(self._decoder.graph(proto.graph), proto=None)  # which frees the parser's memory

    def parse(self) -> pb.ModelProto:
        """A model that was given as bytes comes without its large weights."""
        return _parse(self._source) if isinstance(self._source, memoryview) else self._source

    def instantiate(self, function: pb.FunctionProto, call: Node, defaults: Mapping[str, Any]) -> GraphDef:
        """The body of `function`, with the attributes that `call` gives it."""
        own_defaults = self.attributes(function.attribute_proto)
        decoder = replace(
            self._decoder,
            opsets=self.opsets | _opsets(function.opset_import),
            arguments={**defaults, **own_defaults, **call.attrs},
        )
        return decoder.body(GraphDef(_names(function.input), _names(function.output), []), function.node)

    def attributes(self, protos: Iterable[pb.AttributeProto]) -> dict[str, Any]:
        return self._decoder.attributes(protos)


def _parse(data: memoryview) -> pb.ModelProto:
    try:
        model: pb.ModelProto = pb.ModelProto.FromString(without_weights(data))
        return model
    except DecodeError as error:
        raise ModelError(
            f"the file is not a valid ONNX model ({error}); download or export it again"
        ) from None


def _text(text: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return sys.intern(text if isinstance(text, str) else text.decode(errors="backslashreplace"))


def _names(names: Iterable[str]) -> list[str]:
    return list(map(_text, names))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _opsets(imports: Iterable[pb.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def declared_types(graph: pb.GraphProto) -> dict[str, Declared]:
    entries = (*graph.value_info, *graph.output, *graph.input)
    return {_text(entry.name): _declared(entry.type) for entry in entries if entry.type.WhichOneof("value")}


def _declared(proto: pb.TypeProto) -> Declared:
    kind = (proto.WhichOneof("value") or "").removesuffix("_type")
    if kind != "tensor":
        return Declared(kind)
    tensor = proto.tensor_type
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _text(dim.dim_param) or None
        for dim in tensor.shape.dim
    )
    return Declared(kind, tensor.elem_type, dims if tensor.HasField("shape") else None)


def _or_refusal(read: Callable[[Any], Tensor], proto: Any) -> Tensor | Refusal:
    """A tensor that TOSA cannot hold matters only if a node uses it."""
    try:
        return read(proto)
    except Refusal as refusal:
        return refusal


@dataclass(frozen=True)
class _Decoder:
    """`arguments` are the attributes of the call, when decoding a function's body."""

    weights: WeightReader
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def graph(self, proto: pb.GraphProto) -> GraphDef:
        constants = {_text(t.name): _or_refusal(self.weights.dense, t) for t in proto.initializer}
        for sparse in proto.sparse_initializer:
            constants[_text(sparse.values.name)] = _or_refusal(self.weights.sparse, sparse)
        inputs = [name for name in _names(entry.name for entry in proto.input) if name not in constants]
        outputs = _names(entry.name for entry in proto.output)
        return self.body(GraphDef(inputs, outputs, [], constants, declared_types(proto), proto), proto.node)

    def body(self, graph: GraphDef, nodes: Iterable[pb.NodeProto]) -> GraphDef:
        for node in map(self._node, nodes):
            if (node.domain, node.op_type) == ("", "Constant"):
                value = _constant_value(node)
                if node.outputs[0] in graph.constants:
                    raise ModelError(f'the tensor "{node.outputs[0]}" is defined twice')
                graph.constants[node.outputs[0]] = value
            else:
                graph.nodes.append(node)
        graph.nodes = in_order(graph)
        return graph

    def _node(self, proto: pb.NodeProto) -> Node:
        inputs, outputs = tuple(_names(proto.input)), tuple(_names(proto.output))
        domain, op_type = _domain(proto.domain), _text(proto.op_type)
        name = _text(proto.name) or next(filter(None, outputs), op_type)
        attrs = self.attributes(proto.attribute)
        return Node(name, op_type, inputs, outputs, attrs, domain, self.opsets.get(domain, 0), proto.overload)

    def attributes(self, protos: Iterable[pb.AttributeProto]) -> dict[str, Any]:
        decoded = {
            _text(proto.name): self.arguments.get(proto.ref_attr_name)
            if proto.ref_attr_name
            else self._attribute(proto)
            for proto in protos
        }
        return {name: value for name, value in decoded.items() if value is not None}

    def _attribute(self, proto: pb.AttributeProto) -> Any:
        match proto.type:
            case pb.AttributeProto.INT:
                return proto.i
            case pb.AttributeProto.INTS:
                return tuple(proto.ints)
            case pb.AttributeProto.FLOAT:
                return proto.f
            case pb.AttributeProto.FLOATS:
                return tuple(proto.floats)
            case pb.AttributeProto.STRING:
                return _text(proto.s)
            case pb.AttributeProto.STRINGS:
                return tuple(map(_text, proto.strings))
            case pb.AttributeProto.TENSOR:
                return _or_refusal(self.weights.dense, proto.t)
            case pb.AttributeProto.SPARSE_TENSOR:
                return _or_refusal(self.weights.sparse, proto.sparse_tensor)
            case pb.AttributeProto.GRAPH:
                return self.graph(proto.g)
            case pb.AttributeProto.TYPE_PROTO:
                return _declared(proto.tp)
            case pb.AttributeProto.UNDEFINED:
                raise ModelError(f'the attribute "{_text(proto.name)}" has no type')
        return Refusal(f'the attribute "{_text(proto.name)}" is a list of tensors, graphs or types')


def _constant_value(node: Node) -> Tensor | Refusal:
    if len(node.attrs) != 1 or len(node.outputs) != 1:
        raise ModelError(f'node "{node.name}" (Constant) must have one value and one output')
    ((kind, value),) = node.attrs.items()
    if isinstance(value, Tensor | Refusal):
        return value
    if kind in ("value_string", "value_strings"):
        return Refusal("string tensors, which TOSA does not have")
    try:
        return Tensor.from_array(np.array(value, _LITERAL_TYPES[kind]))
    except (KeyError, TypeError, ValueError):
        raise ModelError(f'node "{node.name}" (Constant) has no valid value in "{kind}"') from None
