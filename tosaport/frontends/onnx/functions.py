"""Finds the body of a model's local function, or of an operator that ONNX itself defines by one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import onnx
from onnx import defs, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.decoding import Model
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.nodes import GraphDef, Node

Schema: TypeAlias = Any
"""An `onnx.defs.OpSchema`, whose type stub lacks the members for functions."""


def find_schema(node: Node, opset: int | None = None) -> Schema | None:
    try:
        return defs.get_schema(node.op_type, min(opset or node.opset, 1 << 30), node.domain)
    except defs.SchemaError:
        return None


def has_body(schema: Schema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def local_function(model: Model, node: Node) -> onnx.FunctionProto | None:
    return model.functions.get((node.domain, node.op_type, node.overload))


def function_body(model: Model, node: Node, inputs: Sequence[Item]) -> GraphDef:
    function = local_function(model, node)
    if function is not None:
        return model.instantiate(function, node, {})
    schema = find_schema(node)
    assert schema is not None
    for name in node.attrs.keys() - schema.attributes.keys():
        raise Refusal(f'the attribute "{name}", which is not supported')
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
    try:
        function = onnx.FunctionProto.FromString(_serialized_body(schema, node, inputs))
    except (InferenceError, ValidationError) as error:
        raise ModelError(str(error)) from None
    return model.instantiate(function, node, model.attributes(defaults))


def _serialized_body(schema: Schema, node: Node, inputs: Sequence[Item]) -> Any:
    if schema.has_function:
        return schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, node.opset))
    call = helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
    for name, value in node.attrs.items():
        kind = (
            int(schema.attributes[name].type) if value == () else None
        )  # an empty list has no type of its own
        call.attribute.append(helper.make_attribute(name, getattr(value, "proto", value), attr_type=kind))
    types = [
        helper.make_tensor_type_proto(item.element.code, item.shape)
        if isinstance(item, Tensor)
        else onnx.TypeProto()
        for item in inputs
    ]
    return schema.get_context_dependent_function_with_opset_version(
        _nearest(schema.context_dependent_function_opset_versions, node.opset),
        call.SerializeToString(),
        [entry.SerializeToString() for entry in types],
    )


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body says which opset it is written in, so one for a later opset than the model's serves too."""
    return max((version for version in versions if version <= opset), default=min(versions))
