"""Replaces a node that onnxruntime gets wrong with others that ONNX defines alike, and it gets right."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx.messages import pb
from tosaport.ir import Array
from tosaport.validate.sources.model import Node
from tosaport.validate.sources.onnx_protos import make_tensor, subgraphs
from tosaport.validate.sources.onnx_splicing import spliced

if TYPE_CHECKING:
    from tosaport.validate.sources.onnx_model import OnnxModel

POOLS = ("MaxPool", "AveragePool", "LpPool")
_KERNEL_AT = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_LIBERTIES = {"TopK": "sorted", "MatMulNBits": "accuracy_level"}
"""Attributes that let a runtime give its results in any order, or less exactly. The defaults do not."""
_MASK_AT = 3
_RESIZE_OPTIONS = ("antialias", "axes", "keep_aspect_ratio_policy")
_TRANSFORMS = {b"NONE": "Identity", b"LOGISTIC": "Sigmoid", b"SOFTMAX": "Softmax"}


def amended(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """The nodes to run for `proto`, which is changed in place."""
    if is_dilated_same(model, node) and (pads := same_pads(model, node)):
        _drop_attribute(proto, "auto_pad")
        proto.attribute.add(name="pads", type=pb.AttributeProto.INTS, ints=pads)
    amend = _AMENDMENTS.get(node.op)
    return amend(model, node, proto) if amend else [proto]


def amend_at_any_depth(graph: pb.GraphProto | pb.FunctionProto) -> None:
    """What needs no types, and so can be done in subgraphs and functions too."""
    for proto in graph.node:
        if proto.op_type in _LIBERTIES:
            _drop_attribute(proto, _LIBERTIES[proto.op_type])
        for body in subgraphs(proto):
            amend_at_any_depth(body)
    if any(map(crops_to_sizes, graph.node)):
        nodes = [new for proto in graph.node for new in _always_cropping(copy.copy(proto))]
        graph.ClearField("node")
        graph.node.extend(nodes)


def crops(proto: pb.NodeProto) -> bool:
    return proto.op_type == "Resize" and any(entry.s == b"tf_crop_and_resize" for entry in proto.attribute)


def crops_to_sizes(proto: pb.NodeProto) -> bool:
    """As tf2onnx writes it, with a size for every axis."""
    is_plain = crops(proto) and not any(entry.name in _RESIZE_OPTIONS for entry in proto.attribute)
    return is_plain and len(proto.input) == 4 and all(proto.input[1::2])


def _always_cropping(proto: pb.NodeProto) -> list[pb.NodeProto]:
    """onnxruntime does not crop an axis that keeps its size. So that gets a sample between every two."""
    if not crops_to_sizes(proto):
        return [proto]
    text = """
        real = Cast<to = 1>(x1)  roi = Reshape(real, rows)  moved = Sub(roi, whole)  distance = Abs(moved)
        low = Gather(distance, zero)  high = Gather(distance, one)  any = Add(low, high)
        is_cropped = Cast<to = 9>(any)  shape = Shape(x0)  is_kept = Equal(shape, x3)
        is_wrong = And(is_cropped, is_kept)  extra = Cast<to = 7>(is_wrong)  steps = Add(extra, one)
        stretched = Mul(x3, steps)  sizes = Sub(stretched, extra)  y = Itself(x0, x1, x2, sizes)
        starts = Mul(sizes, zero)  y0 = Slice(y, starts, sizes, "", steps)"""
    whole = np.array([[0], [1]], np.float32)
    return spliced(proto, text, rows=np.array([2, -1]), whole=whole, zero=np.array(0), one=np.array(1))


def _drop_attribute(proto: pb.NodeProto, name: str) -> None:
    for entry in [entry for entry in proto.attribute if entry.name == name]:
        proto.attribute.remove(entry)


def is_dilated_same(model: OnnxModel, node: Node) -> bool:
    """onnxruntime refuses such a convolution, and pads such a pool as if it had no dilation."""
    return (
        (node.op in POOLS or node.op in _KERNEL_AT)
        and max(model.attribute(node, "dilations", ()), default=1) > 1
        and model.attribute(node, "auto_pad", b"").startswith(b"SAME")
    )


def same_pads(model: OnnxModel, node: Node) -> list[int] | None:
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
    mask = proto.input[_MASK_AT] if len(proto.input) > _MASK_AT else ""
    dtype = model.dtype(node.inputs[_MASK_AT]) if mask and proto.domain in ("", "ai.onnx") else None
    if dtype is None or dtype.kind != "f":
        return [proto]
    lowest = np.array(np.finfo(dtype).min)
    text = "found = Equal(x3, lowest)  mask = Where(found, above, x3)  y0 = Itself(x0, x1, x2, mask)"
    return spliced(proto, text, lowest=lowest, above=np.asarray(np.nextafter(lowest, dtype.type(0))))


def _filtering_in_float(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """onnxruntime's cubic and antialiasing filters are wrong on integers."""
    dtype = model.dtype(node.inputs[0])
    filters = model.attribute(node, "antialias", 0) or model.attribute(node, "mode") == b"cubic"
    if not filters or dtype is None or dtype.kind not in "iu":
        return [proto]
    low, high = (np.array(bound, np.float32) for bound in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    code = make_tensor(np.zeros(0, dtype)).data_type
    text = f"""
        real = Cast<to = 1>(x0)  filtered = Itself(real)  whole = Round(filtered)
        inside = Clip(whole, low, high)  y0 = Cast<to = {code}>(inside)"""
    return spliced(proto, text, low=low, high=high)


def _without_wrapping(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """Before opset 11 a negative index selects nothing, but onnxruntime counts it from the end."""
    dtype = model.dtype(node.inputs[0]) if model.opset("") < 11 else None
    if dtype is None:
        return [proto]
    text = """
        whole = Cast<to = 7>(x0)  is_negative = Less(whole, zero)
        indices = Where(is_negative, far, x0)  y0 = Itself(indices)"""
    return spliced(proto, text, zero=np.array(0), far=np.array(2**30).astype(dtype))


def _adding_base_values(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """Of several targets, onnxruntime leaves the base value off one that no tree votes for."""
    base = _listed(model, node, "base_values", "base_values_as_tensor")
    transform = _TRANSFORMS.get(model.attribute(node, "post_transform", b"NONE"))
    if base.size < 2 or transform is None:
        return [proto]
    for name in ("base_values", "base_values_as_tensor", "post_transform"):
        _drop_attribute(proto, name)
    text = f"votes = Itself(x0)  scores = Add(votes, base)  y0 = {transform}(scores)"
    return spliced(proto, text, base=base.astype(np.float32))


def _finding_every_key(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """onnxruntime finds no NaN before opset 4, and from then on still takes the first of repeated keys."""
    keys = _listed(model, node, "keys_floats", "keys_int64s", "keys_tensor")
    values = _listed(model, node, "values_floats", "values_int64s", "values_tensor")
    if not 0 < keys.size == values.size:
        return [proto]
    if model.opset(proto.domain) < 4:
        found = values[np.isnan(keys)]
        text = "y = Itself(x0)  is_nan = IsNaN(x0)  y0 = Where(is_nan, value, y)"
        return spliced(proto, text, value=np.asarray(found[0])) if found.size else [proto]
    last = keys.size - 1 - np.unique(keys[::-1], return_index=True)[1]
    for entry in proto.attribute:
        if entry.name.startswith(("keys_", "values_")):
            role = entry.name.partition("_")[0]
            kept = make_tensor((keys if role == "keys" else values)[last])
            entry.CopyFrom(pb.AttributeProto(name=f"{role}_tensor", type=pb.AttributeProto.TENSOR, t=kept))
    return [proto]


def _with_float_zero_points(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """onnxruntime ignores packed zero points if the weights have group indices."""
    if len(node.inputs) < 5 or not all(node.inputs[:5]):
        return [proto]
    scales, packed = map(model.constant, node.inputs[2:4])
    if scales is None or packed is None or packed.dtype != np.uint8:
        return [proto]
    rows, bits = model.attribute(node, "N"), model.attribute(node, "bits", 4)
    fields = packed[..., np.newaxis] >> np.arange(0, 8, bits) & (1 << bits) - 1
    zeros = fields.reshape(rows, -1)[:, : scales.size // rows].reshape(scales.shape).astype(scales.dtype)
    return spliced(proto, "y0 = Itself(x0, x1, x2, zeros)", zeros=zeros)


def _listed(model: OnnxModel, node: Node, *names: str) -> Array:
    """The numbers in whichever of these attributes the node has."""
    given = next((value for name in names if (value := model.attribute(node, name)) is not None), ())
    if isinstance(given, pb.TensorProto):
        return np.empty(0) if given.data_type == pb.TensorProto.STRING else model.weights.array(given).ravel()
    array = np.array(given)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


_AMENDMENTS = {
    "Attention": _with_softer_mask,
    "LabelEncoder": _finding_every_key,
    "MatMulNBits": _with_float_zero_points,
    "OneHot": _without_wrapping,
    "Resize": _filtering_in_float,
    "TreeEnsembleRegressor": _adding_base_values,
}
