"""From protobuf messages to `GraphDef`s and `Node`s."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.limits import check_node_count
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.nodes import NO_ATTRIBUTES, Declared, GraphDef, Node
from tosaport.frontends.onnx.ordering import in_order
from tosaport.frontends.onnx.registry import MICROSOFT
from tosaport.frontends.onnx.weights import WeightReader
from tosaport.frontends.onnx.wire import parsed, split_model

_LITERAL_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


class Model:
    def __init__(self, source: memoryview | pb.ModelProto, path: Path | None) -> None:
        self._source = source
        header, pieces = _header_and_graph(source)
        # onnxruntime's tools may add its operators and not their opset, which has only one version.
        self.opsets = {MICROSOFT: 1} | _opsets(header.opset_import)
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in header.functions}
        data = source if isinstance(source, memoryview) else memoryview(b"")
        self._decoder = _Decoder(WeightReader(data, path), self.opsets)
        self.graph = self._decoder.graph(pieces)

    def proto(self) -> pb.ModelProto:
        """A copy of the model. One that was given as bytes comes without its large weights."""
        header, pieces = _header_and_graph(self._source)
        whole = pb.ModelProto(
            ir_version=header.ir_version, opset_import=header.opset_import, functions=header.functions
        )
        for piece in pieces:
            whole.graph.MergeFrom(piece)
        return whole

    def instantiate(self, function: pb.FunctionProto, call: Node, defaults: Mapping[str, Any]) -> GraphDef:
        """The body of `function`, with the attributes that `call` gives it."""
        own_defaults = self.attributes(function.attribute_proto)
        opsets = self.opsets | _opsets(function.opset_import)
        decoder = _Decoder(self._decoder.weights, opsets, {**defaults, **own_defaults, **call.attrs})
        body = GraphDef(_names(function.input), _names(function.output), [])
        decoder.add_nodes(body, function.node)
        body.nodes = in_order(body)
        return body

    def attributes(self, protos: Iterable[pb.AttributeProto]) -> dict[str, Any]:
        return self._decoder.attributes(protos)


def _header_and_graph(source: memoryview | pb.ModelProto) -> tuple[pb.ModelProto, Iterable[pb.GraphProto]]:
    """The graph comes in pieces, each of which is parsed when its turn comes."""
    if isinstance(source, memoryview):
        header, serialized = split_model(source)
        if pieces := list(_within_node_limit(serialized)):
            return parsed(pb.ModelProto, header), (parsed(pb.GraphProto, piece) for piece in pieces)
    elif source.HasField("graph"):
        check_node_count(len(source.graph.node))
        return source, [source.graph]
    raise ModelError("the file is not an ONNX model: it has no graph")


def _within_node_limit(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Counting nodes is far quicker than decoding them."""
    count = 0
    for piece in pieces:
        count += len(parsed(pb.GraphProto, piece).node)
        check_node_count(count)
        yield piece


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
    return _declared_by_name((*graph.value_info, *graph.output, *graph.input))


def _declared_by_name(entries: Iterable[pb.ValueInfoProto]) -> dict[str, Declared]:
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


class _Decoder(NamedTuple):
    """`arguments` are the attributes of the call, when decoding a function's body."""

    weights: WeightReader
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = NO_ATTRIBUTES

    def graph(self, pieces: Iterable[pb.GraphProto]) -> GraphDef:
        graph = GraphDef([], [], [])
        for piece in pieces:
            for dense in piece.initializer:
                graph.constants[_text(dense.name)] = _or_refusal(self.weights.dense, dense)
            for sparse in piece.sparse_initializer:
                graph.constants[_text(sparse.values.name)] = _or_refusal(self.weights.sparse, sparse)
            graph.inputs += _names(entry.name for entry in piece.input)
            graph.outputs += _names(entry.name for entry in piece.output)
            graph.declared |= _declared_by_name(piece.input)
            self.add_nodes(graph, piece.node)
        graph.inputs = [name for name in graph.inputs if name not in graph.constants]
        graph.declared = {name: graph.declared.get(name, Declared()) for name in graph.inputs}
        graph.nodes = in_order(graph)
        return graph

    def add_nodes(self, graph: GraphDef, nodes: Iterable[pb.NodeProto]) -> None:
        for node in map(self._node, nodes):
            if (node.domain, node.op_type) == ("", "Constant"):
                value = _constant_value(node)
                if node.outputs[0] in graph.constants:
                    raise ModelError(f'the tensor "{node.outputs[0]}" is defined twice')
                graph.constants[node.outputs[0]] = value
            else:
                graph.nodes.append(node)

    def _node(self, proto: pb.NodeProto) -> Node:
        inputs, outputs = tuple(_names(proto.input)), tuple(_names(proto.output))
        domain, op_type = _domain(proto.domain), _text(proto.op_type)
        name = _text(proto.name) or next(filter(None, outputs), op_type)
        attrs = self.attributes(proto.attribute) if proto.attribute else NO_ATTRIBUTES
        return Node(name, op_type, inputs, outputs, attrs, domain, self.opsets.get(domain, 0), proto.overload)

    def attributes(self, protos: Iterable[pb.AttributeProto]) -> dict[str, Any]:
        decoded = {
            _text(proto.name): self.arguments.get(proto.ref_attr_name)
            if proto.ref_attr_name
            else self._attribute(proto)
            for proto in protos
            if not _text(proto.name).startswith("__")  # ONNX leaves these to tools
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
                return replace(self.graph([proto.g]), proto=proto.g)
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
