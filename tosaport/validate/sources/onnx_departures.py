"""Where onnxruntime does not compute what ONNX defines, no amendment helps, and so it must give way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tosaport.validate.sources.model import Node, Tensors
from tosaport.validate.sources.onnx_amendments import POOLS, crops, crops_to_sizes, is_dilated_same, same_pads

if TYPE_CHECKING:
    from tosaport.validate.sources.onnx_model import OnnxModel

_SCORES_AT = 3


def departure(model: OnnxModel, nodes: Iterable[Node]) -> str:
    """What onnxruntime gets wrong in the first node where it does, or ""."""
    found = (f'in node "{node.name}" it {fault}' for node in nodes if (fault := _fault(model, node)))
    return next(found, "")


def _fault(model: OnnxModel, node: Node) -> str:
    if node.op in POOLS and is_dilated_same(model, node) and same_pads(model, node) is None:
        return "pads as if there were no dilation"
    if node.op == "Attention" and any(node.outputs[_SCORES_AT:]) and model.attribute(node, "is_causal", 0):
        return "gives the lowest float for a score that is minus infinity"
    if node.op == "Resize" and crops(proto := model.proto_of(node)) and not crops_to_sizes(proto):
        return "does not crop an axis that keeps its size"
    return ""


def may_trap(nodes: Iterable[Node], inputs: Tensors) -> bool:
    """Dividing the least integer by -1 would take this process down with onnxruntime."""
    wide = (array for array in inputs.values() if array.dtype in (np.int32, np.int64))
    has_least = any((array == np.iinfo(array.dtype).min).any() for array in wide)
    return has_least and any(node.op in ("Div", "Mod") for node in nodes)
