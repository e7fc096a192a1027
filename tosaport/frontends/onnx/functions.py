"""Finds the body of a model's local function, or of an operator that ONNX itself defines by one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tosaport.errors import ModelError
from tosaport.frontends.onnx.binding import unsupported_attribute
from tosaport.frontends.onnx.decoding import Model
from tosaport.frontends.onnx.elements import Item
from tosaport.frontends.onnx.limits import MAX_NESTING
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.schemas import Schema, find_schema, node_proto, type_proto

FunctionKey: TypeAlias = tuple[str, str, str]


def local_function(model: Model, node: Node) -> pb.FunctionProto | None:
    return model.functions.get((node.domain, node.op_type, node.overload))


def inlined_size(model: Model, nodes: Iterable[Node]) -> int:
    """How many nodes these become once local functions are inlined, without inlining any."""
    return _total_size(model, nodes, {}, 0)


def _total_size(
    model: Model, nodes: Iterable[Node | pb.NodeProto], sizes: dict[FunctionKey, int], depth: int
) -> int:
    total = 0
    for node in nodes:
        key = node.domain, node.op_type, node.overload
        if key in model.functions and key not in sizes and depth <= MAX_NESTING:
            sizes[key] = 1  # a function that calls itself is refused for its depth
            sizes[key] += _total_size(model, model.functions[key].node, sizes, depth + 1)
        total += sizes.get(key, 1)
    return total


def function_body(model: Model, node: Node, inputs: Sequence[Item]) -> GraphDef:
    function = local_function(model, node)
    if function is not None:
        return model.instantiate(function, node, {})
    schema = find_schema(node)
    assert schema is not None
    if unknown := node.attrs.keys() - schema.attributes.keys():
        raise unsupported_attribute(min(unknown))
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
    function = pb.FunctionProto.FromString(_serialized_body(schema, node, inputs))
    return model.instantiate(function, node, model.attributes(defaults))


def _serialized_body(schema: Schema, node: Node, inputs: Sequence[Item]) -> Any:
    from onnx import checker, shape_inference

    if schema.has_function:
        return schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, node.opset))
    call = node_proto(node, schema).SerializeToString()
    types = [type_proto(item).SerializeToString() for item in inputs]
    version = _nearest(schema.context_dependent_function_opset_versions, node.opset)
    try:
        return schema.get_context_dependent_function_with_opset_version(version, call, types)
    except (shape_inference.InferenceError, checker.ValidationError) as error:
        raise ModelError(str(error)) from None


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body says which opset it is written in, so one for a later opset than the model's serves too."""
    return max((version for version in versions if version <= opset), default=min(versions))
