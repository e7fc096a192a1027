"""Where onnxruntime does not compute what ONNX defines, and so cannot be the reference as it is.

A node is amended to one that ONNX defines alike where there is one. Otherwise onnxruntime gives way.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx.messages import pb
from tosaport.validate.sources.model import Node, Tensors
from tosaport.validate.sources.onnx_protos import make_constant, make_node, subgraphs

if TYPE_CHECKING:
    from tosaport.validate.sources.onnx_model import OnnxModel

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_KERNEL_AT = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_LIBERTIES = {"TopK": "sorted", "MatMulNBits": "accuracy_level"}
"""Attributes that let a runtime give its results in any order, or less exactly. The defaults do not."""
_MASK_AT = _SCORES_AT = 3


def departure(model: OnnxModel, nodes: Iterable[Node]) -> str:
    """What onnxruntime gets wrong in the first node where it does, or ""."""
    found = (f'in node "{node.name}" it {fault}' for node in nodes if (fault := _fault(model, node)))
    return next(found, "")


def _fault(model: OnnxModel, node: Node) -> str:
    if node.op in _POOLS and _is_dilated_same(model, node) and _same_pads(model, node) is None:
        return "pads as if there were no dilation"
    if node.op == "Attention" and any(node.outputs[_SCORES_AT:]) and model.attribute(node, "is_causal", 0):
        return "gives the lowest float for a score that is minus infinity"
    if node.op != "Resize":
        return ""
    if model.attribute(node, "coordinate_transformation_mode") == b"tf_crop_and_resize":
        return "does not crop an axis that keeps its size"
    if model.attribute(node, "antialias", 0) or model.attribute(node, "mode") == b"cubic":
        dtype = model.dtype(node.inputs[0])
        return "filters integers wrongly" if dtype is not None and dtype.kind in "iu" else ""
    return ""


def amended(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """The nodes to run for `proto`, which is changed in place."""
    if _is_dilated_same(model, node) and (pads := _same_pads(model, node)):
        _drop_attribute(proto, "auto_pad")
        proto.attribute.add(name="pads", type=pb.AttributeProto.INTS, ints=pads)
    return _with_softer_mask(model, node, proto)


def take_no_liberties(protos: Iterable[pb.NodeProto]) -> None:
    for proto in protos:
        if proto.op_type in _LIBERTIES:
            _drop_attribute(proto, _LIBERTIES[proto.op_type])
        for body in subgraphs(proto):
            take_no_liberties(body.node)


def _drop_attribute(proto: pb.NodeProto, name: str) -> None:
    for entry in [entry for entry in proto.attribute if entry.name == name]:
        proto.attribute.remove(entry)


def _is_dilated_same(model: OnnxModel, node: Node) -> bool:
    """onnxruntime refuses such a convolution, and pads such a pool as if it had no dilation."""
    return (
        (node.op in _POOLS or node.op in _KERNEL_AT)
        and max(model.attribute(node, "dilations", ()), default=1) > 1
        and model.attribute(node, "auto_pad", b"").startswith(b"SAME")
    )


def _same_pads(model: OnnxModel, node: Node) -> list[int] | None:
    """None if the sizes are not known."""
    shape, dilations = model.shape(node.inputs[0]), model.attribute(node, "dilations")
    weight = model.shape(node.inputs[_KERNEL_AT[node.op]]) if node.op in _KERNEL_AT else None
    kernel = weight[2:] if weight else model.attribute(node, "kernel_shape", ())
    strides = model.attribute(node, "strides", [1] * len(dilations))
    if shape is None or not len(shape) - 2 == len(kernel) == len(strides) == len(dilations) or 0 in strides:
        return None
    totals = [
        max((size - 1) // stride * stride + (taps - 1) * dilation + 1 - size, 0)
        for size, taps, stride, dilation in zip(shape[2:], kernel, strides, dilations, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if model.attribute(node, "auto_pad") == b"SAME_UPPER" else more + less


def _with_softer_mask(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """onnxruntime's Attention takes the lowest float for minus infinity, and gives zeros for a row of it.
    In ONNX that is a number like any other, so it is replaced with the next one up."""
    mask = proto.input[_MASK_AT] if node.op == "Attention" and len(proto.input) > _MASK_AT else ""
    dtype = model.dtype(node.inputs[_MASK_AT]) if mask and proto.domain in ("", "ai.onnx") else None
    if dtype is None or dtype.kind != "f":
        return [proto]
    lowest = np.array(np.finfo(dtype).min)
    low, above, found, softer = (f"{node.outputs[0]}::{part}" for part in ("low", "above", "found", "mask"))
    proto.input[_MASK_AT] = softer
    return [
        make_constant(lowest, low),
        make_constant(np.asarray(np.nextafter(lowest, dtype.type(0))), above),
        make_node("Equal", [mask, low], found),
        make_node("Where", [found, above, mask], softer),
        proto,
    ]


def may_trap(nodes: Iterable[Node], inputs: Tensors) -> bool:
    """Dividing the least integer by -1 would take this process down with onnxruntime."""
    wide = (array for array in inputs.values() if array.dtype in (np.int32, np.int64))
    has_least = any((array == np.iinfo(array.dtype).min).any() for array in wide)
    return has_least and any(node.op in ("Div", "Mod") for node in nodes)
