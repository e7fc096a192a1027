"""Reads and makes ONNX's messages. `onnx.helper` does too, but takes as long to import as a small check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tosaport.frontends.onnx.elements import element_coded, element_of
from tosaport.frontends.onnx.messages import pb
from tosaport.ir import Array

_ATTRIBUTE_FIELDS = {
    pb.AttributeProto.INT: "i",
    pb.AttributeProto.INTS: "ints",
    pb.AttributeProto.FLOAT: "f",
    pb.AttributeProto.FLOATS: "floats",
    pb.AttributeProto.STRING: "s",
    pb.AttributeProto.TENSOR: "t",
}
_NOT_ELEMENTS: dict[int, np.dtype[Any]] = {
    pb.TensorProto.STRING: np.dtype(object),
    pb.TensorProto.COMPLEX64: np.dtype(np.complex64),
    pb.TensorProto.COMPLEX128: np.dtype(np.complex128),
}
_CODES = {dtype: code for code, dtype in _NOT_ELEMENTS.items()}


def dtype_coded(code: int) -> np.dtype[Any]:
    return _NOT_ELEMENTS[code] if code in _NOT_ELEMENTS else element_coded(code).numpy


def code_of(dtype: np.dtype[Any]) -> int:
    return _CODES[dtype] if dtype in _CODES else element_of(dtype).code


def is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """As opposed to the narrow types that ml_dtypes adds."""
    return dtype.type.__module__ == "numpy"


def attribute_value(attribute: pb.AttributeProto) -> Any:
    """None for the kinds that hold neither numbers nor one text."""
    field = _ATTRIBUTE_FIELDS.get(attribute.type)
    return field and getattr(attribute, field)


def subgraphs(proto: pb.NodeProto) -> list[pb.GraphProto]:
    return [entry.g for entry in proto.attribute if entry.type == pb.AttributeProto.GRAPH]


def tensors_in(nodes: Iterable[pb.NodeProto]) -> Iterator[pb.TensorProto]:
    """Those in the nodes' attributes and subgraphs."""
    for attribute in (attribute for proto in nodes for attribute in proto.attribute):
        if attribute.type == pb.AttributeProto.TENSOR:
            yield attribute.t
        elif attribute.type == pb.AttributeProto.GRAPH:
            yield from attribute.g.initializer
            yield from tensors_in(attribute.g.node)


def make_tensor(array: Array, name: str = "") -> pb.TensorProto:
    if is_numpys_own(array.dtype):
        code = code_of(array.dtype)
        return pb.TensorProto(name=name, dims=array.shape, data_type=code, raw_data=array.tobytes())
    from onnx import numpy_helper  # which packs the narrow types

    return numpy_helper.from_array(array, name)


def make_node(op: str, inputs: Sequence[str], output: str, **integers: int) -> pb.NodeProto:
    attributes = [pb.AttributeProto(name=k, type=pb.AttributeProto.INT, i=v) for k, v in integers.items()]
    return pb.NodeProto(op_type=op, input=inputs, output=[output], attribute=attributes)


def make_constant(array: Array, output: str) -> pb.NodeProto:
    value = pb.AttributeProto(name="value", type=pb.AttributeProto.TENSOR, t=make_tensor(array))
    return pb.NodeProto(op_type="Constant", output=[output], attribute=[value])


def make_input(name: str, code: int, shape: Iterable[int] | None) -> pb.ValueInfoProto:
    entry = pb.ValueInfoProto(name=name)
    entry.type.tensor_type.elem_type = code
    if shape is not None:
        dims = [pb.TensorShapeProto.Dimension(dim_value=size) for size in shape]
        entry.type.tensor_type.shape.CopyFrom(pb.TensorShapeProto(dim=dims))
    return entry
