"""The types of tensors that are not converted: the inputs of a cut, and the results of refused nodes."""

from __future__ import annotations

from collections.abc import Mapping

from tosaport.frontends.onnx.decoding import Model, declared_types
from tosaport.frontends.onnx.messages import pb
from tosaport.frontends.onnx.nodes import Declared
from tosaport.ir import Shape


def inferred_types(model: Model, shapes: Mapping[str, Shape]) -> Mapping[str, Declared]:
    """What ONNX's own inference finds for the main graph's tensors, given the inputs' `shapes`."""
    from onnx import checker, shape_inference

    proto = model.proto()
    for entry in proto.graph.input:
        if entry.name in shapes and entry.type.HasField("tensor_type"):
            dims = [pb.TensorShapeProto.Dimension(dim_value=size) for size in shapes[entry.name]]
            entry.type.tensor_type.shape.CopyFrom(pb.TensorShapeProto(dim=dims))
    try:
        return declared_types(shape_inference.infer_shapes(proto, data_prop=True).graph)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError, IndexError):
        return declared_types(proto.graph)
