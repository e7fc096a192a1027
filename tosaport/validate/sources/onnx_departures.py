"""Where onnxruntime does not compute what ONNX defines, and so cannot be the reference as it is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx.messages import pb
from tosaport.validate.sources.model import Node, Tensors
from tosaport.validate.sources.onnx_protos import make_constant, make_node

if TYPE_CHECKING:
    from tosaport.validate.sources.onnx_model import OnnxModel

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_MASK_AT = 3


def departure(model: OnnxModel, nodes: Iterable[Node]) -> str:
    """What onnxruntime gets wrong in the first node where it does, or ""."""
    found = (f'in node "{node.name}" it {fault}' for node in nodes if (fault := _fault(model, node)))
    return next(found, "")


def _fault(model: OnnxModel, node: Node) -> str:
    if node.op in _POOLS and max(model.attribute(node, "dilations", ()), default=1) > 1:
        is_same = model.attribute(node, "auto_pad", b"").startswith(b"SAME")
        return "pads as if there were no dilation" if is_same else ""
    if node.op != "Resize":
        return ""
    if model.attribute(node, "coordinate_transformation_mode") == b"tf_crop_and_resize":
        return "does not crop an axis that keeps its size"
    if model.attribute(node, "antialias", 0) or model.attribute(node, "mode") == b"cubic":
        dtype = model.dtype(node.inputs[0])
        return "filters integers wrongly" if dtype is not None and dtype.kind in "iu" else ""
    return ""


def with_softer_mask(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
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
