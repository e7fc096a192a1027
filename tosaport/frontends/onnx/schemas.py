"""ONNX's operator schemas, and nodes and types in the form that they take.

Each function imports `onnx` itself, as a model of ordinary operators converts without it.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.nodes import GraphDef, Node

Schema: TypeAlias = Any
"""An `onnx.defs.OpSchema`, whose type stub lacks the members for functions."""


def find_schema(node: Node, opset: int | None = None) -> Schema | None:
    from onnx import defs

    try:
        return defs.get_schema(node.op_type, min(opset or node.opset, 1 << 30), node.domain)
    except defs.SchemaError:
        return None


def has_body(schema: Schema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def node_proto(node: Node, schema: Schema) -> pb.NodeProto:
    from onnx import helper, numpy_helper

    proto = helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
    for name, value in node.attrs.items():
        if isinstance(value, GraphDef):
            value = value.proto
        elif isinstance(value, Tensor) and value.array is not None:
            value = numpy_helper.from_array(value.array.astype(value.element.numpy))
        if value == ():  # an empty list has no type of its own
            proto.attribute.add(name=name, type=int(schema.attributes[name].type))
        else:
            proto.attribute.append(helper.make_attribute(name, value))
    return proto


def type_proto(item: Item) -> pb.TypeProto:
    from onnx import helper

    if isinstance(item, Tensor):
        return helper.make_tensor_type_proto(item.element.code, item.shape)
    if item:
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(item[0].element.code, None))
    return pb.TypeProto()
