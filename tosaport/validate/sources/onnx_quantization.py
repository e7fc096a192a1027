"""Finds the scales, the weights and the values before rounding in QDQ and QOperator models."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx.messages import pb
from tosaport.ir import Array, Quantization
from tosaport.validate.sources.model import Node, Parameter, Tensors, Weighted, is_float
from tosaport.validate.sources.onnx_protos import make_constant, make_node, subgraphs
from tosaport.validate.sources.op_kinds import ACTIVATIONS, MOVEMENT

if TYPE_CHECKING:
    from tosaport.validate.sources.onnx_model import OnnxModel

# For each operator: its float twin, where each (tensor, scale, zero point) starts, and its result's scale.
_QOPERATORS = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "QLinearMatMul": ("MatMul", (0, 3), 6),
    "QGemm": ("Gemm", (0, 3), 7),
    "QLinearAdd": ("Add", (0, 3), 6),
    "QLinearMul": ("Mul", (0, 3), 6),
    "QLinearSigmoid": ("Sigmoid", (0,), 3),
    "QLinearLeakyRelu": ("LeakyRelu", (0,), 3),
    "QLinearAveragePool": ("AveragePool", (0,), 3),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,), 3),
    "QLinearSoftmax": ("", (0,), 3),
    "QLinearWhere": ("", (1, 4), 7),
    "QLinearConcat": ("Concat", (), 0),
}
_KEEP_SCALE = MOVEMENT | ACTIVATIONS | {"MaxPool", "Resize", "Upsample", "ReduceMax", "ReduceMin"}
_BIAS_AT = {"QLinearConv": 8, "QGemm": 6, "Conv": 2, "ConvTranspose": 2, "Gemm": 2}
_WEIGHT_AT = {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3} | dict.fromkeys(
    ("Conv", "ConvTranspose", "Gemm", "MatMul"), 1
)


def rounds(op: str) -> bool:
    return op in ("QuantizeLinear", "DynamicQuantizeLinear") or op in _QOPERATORS


def rounds_inside(proto: pb.NodeProto) -> bool:
    return any(rounds(inner.op_type) or rounds_inside(inner) for g in subgraphs(proto) for inner in g.node)


def nudge_roundings(graph: pb.GraphProto, factors: Iterator[float]) -> None:
    """Multiplies each result scale in the graph's subgraphs by a factor so near 1 that only the values at a
    rounding boundary change."""
    for body in (body for proto in graph.node for body in subgraphs(proto)):
        nudge_roundings(body, factors)
        nodes = []
        for proto in map(copy.copy, body.node):
            at = _result_scale_at(proto.op_type)
            if at is not None and at < len(proto.input) and proto.input[at]:
                factor, scale = (f"{proto.output[0]}::{part}" for part in ("nudge", "scale"))
                nodes.append(make_constant(np.array(next(factors), np.float32), factor))
                nodes.append(make_node("Mul", [proto.input[at], factor], scale))
                proto.input[at] = scale
            nodes.append(proto)
        body.ClearField("node")
        body.node.extend(nodes)


def _operand(node: Node, position: int) -> str:
    return node.inputs[position] if position < len(node.inputs) else ""


def _triples(node: Node) -> tuple[int, ...]:
    return tuple(range(2, len(node.inputs), 3)) if node.op == "QLinearConcat" else _QOPERATORS[node.op][1]


def _result_scale_at(op: str) -> int | None:
    return 1 if op == "QuantizeLinear" else _QOPERATORS[op][2] if op in _QOPERATORS else None


def _weight_axis(model: OnnxModel, node: Node) -> int:
    if node.op in ("Gemm", "QGemm"):
        return 0 if model.attribute(node, "transB", 0) else 1
    return {"Conv": 0, "QLinearConv": 0, "ConvTranspose": 1}.get(node.op, -1)


def _constants_at(model: OnnxModel, node: Node, scale_at: int, axis: int) -> Quantization | None:
    scale = model.constant(_operand(node, scale_at))
    zero_point = model.constant(name) if (name := _operand(node, scale_at + 1)) else np.array(0)
    if scale is None or zero_point is None or is_float(zero_point.dtype):
        return None
    if model.attribute(node, "block_size", 0):
        return None
    return Quantization.of(scale.astype(np.float64), zero_point.astype(np.int64), axis)


def fixed_quantizations(model: OnnxModel) -> dict[str, Quantization]:
    """From a node that reads each tensor, or else from the last one before it that changed values."""
    found: dict[str, Quantization | None] = {}
    for node in model.nodes:
        if node.op == "DequantizeLinear":
            found[node.inputs[0]] = _axis_resolved(model, node, node.inputs[0])
        elif node.op == "QuantizeLinear":
            found[node.outputs[0]] = _axis_resolved(model, node, node.outputs[0])
        elif node.op in _QOPERATORS:
            for start in _triples(node):
                rank = len(getattr(model.constant(node.inputs[start]), "shape", ())) or 1
                found[node.inputs[start]] = _constants_at(
                    model, node, start + 1, _weight_axis(model, node) % rank
                )
            found[node.outputs[0]] = _constants_at(model, node, _QOPERATORS[node.op][2], 0)
        elif node.op in _KEEP_SCALE:
            carried = found.get(_operand(node, 0))
            if carried and carried.axis is None:
                found |= dict.fromkeys(node.outputs[:1] if node.op == "MaxPool" else node.outputs, carried)
    return {name: quantization for name, quantization in found.items() if quantization}


def zero_point_of(model: OnnxModel, name: str) -> str:
    """The zero point that goes with a quantized tensor, and so has its type, or ""."""
    maker = model.producers.get(name)
    if maker is not None and (scale_at := _result_scale_at(maker.op)) is not None:
        return _operand(maker, scale_at + 1)
    for node in model.readers.get(name, ()):
        starts = _triples(node) if node.op in _QOPERATORS else [0] if node.op == "DequantizeLinear" else []
        for start in (start for start in starts if node.inputs[start] == name):
            return _operand(node, start + 2)
    return ""


def _axis_resolved(model: OnnxModel, node: Node, name: str) -> Quantization | None:
    axis = model.attribute(node, "axis", 1)
    return _constants_at(model, node, 1, axis if axis >= 0 else axis + len(model.shape(name) or ()))


def _parameter(model: OnnxModel, name: str) -> Parameter | None:
    """A constant, one behind DequantizeLinear, or a float one behind a QuantizeLinear too."""
    reader = model.producers.get(name)
    if reader is not None and reader.op == "DequantizeLinear":
        name = reader.inputs[0]
    stored, quantization = model.constant(name), model.quantization(name)
    maker = model.producers.get(name)
    if quantization and maker is not None and maker.op == "QuantizeLinear":
        real, dtype = model.constant(maker.inputs[0]), model.dtype(name)
        if real is not None and dtype is not None and dtype.kind in "iu":
            scales, zero_points = quantization.arrays(real.ndim)
            limits = np.iinfo(dtype)
            stored = np.clip(np.rint(real / scales) + zero_points, limits.min, limits.max).astype(dtype)
    if stored is None or not (quantization or is_float(stored.dtype) or stored.dtype == np.int32):
        return None
    return Parameter(name, stored, quantization)


def weighted(model: OnnxModel, node: Node) -> Weighted | None:
    weight = _parameter(model, _operand(node, _WEIGHT_AT[node.op])) if node.op in _WEIGHT_AT else None
    if weight is None or weight.stored.ndim < 2:
        return None
    bias = _parameter(model, _operand(node, _BIAS_AT[node.op])) if node.op in _BIAS_AT else None
    source, result = node.inputs[0], node.outputs[0]
    if (before := model.producers.get(source)) and before.op == "DequantizeLinear":
        source = before.inputs[0]
    after = model.readers.get(result, [])
    if len(after) == 1 and after[0].op in ACTIVATIONS:
        after = model.readers.get(after[0].outputs[0], [])
    if node.op not in _QOPERATORS and after and after[0].op == "QuantizeLinear":
        result = after[0].outputs[0]
    return Weighted(node, source, result, weight, bias, _weight_axis(model, node) % weight.stored.ndim)


def _shadow_name(name: str) -> str:
    return f"{name}::unrounded"


def float_shadow(model: OnnxModel, node: Node, proto: pb.NodeProto) -> list[pb.NodeProto]:
    """Nodes that compute in float what a QOperator rounds, which its runtime never shows."""
    twin, _, scale_at = _QOPERATORS.get(node.op, ("", (), 0))
    if not twin or not _operand(node, scale_at) or model.attribute(node, "channels_last", 0):
        return []
    result = _shadow_name(node.outputs[0])
    nodes, operands = [], []
    for start in _triples(node):
        quantization = _constants_at(model, node, start + 1, 0)
        if quantization is None or (quantization.axis is not None and start != _WEIGHT_AT.get(node.op)):
            return []
        rank = len(model.shape(node.inputs[start]) or ()) if quantization.axis is not None else 0
        axis = _weight_axis(model, node) % rank if rank else None
        scales, zero_points = Quantization(quantization.scales, quantization.zero_points, axis).arrays(rank)
        if scales.size != len(quantization.scales):
            return []
        operands.append(f"{result}::{start}")
        nodes += _dequantized(proto.input[start], scales, zero_points, operands[-1])
    if node.op in _BIAS_AT and (bias := _operand(node, _BIAS_AT[node.op])):
        scales = model.constant(node.inputs[1]) * np.ravel(model.constant(node.inputs[4]))  # type: ignore[arg-type]
        operands.append(f"{result}::bias")
        alpha = model.attribute(node, "alpha", 1.0)
        nodes += _dequantized(bias, np.ravel(scales) * alpha, np.array(0), operands[-1])
    nodes.append(make_node(twin, operands, result))
    nodes[-1].attribute.extend(entry for entry in proto.attribute if entry.name != "channels_last")
    return nodes


def _dequantized(name: str, scales: Array, zero_points: Array, result: str) -> list[pb.NodeProto]:
    """Spelled out, since DequantizeLinear has no axis before opset 13."""
    zero, scale, real, centred = (f"{result}:{part}" for part in ("zero", "scale", "float", "centred"))
    return [
        make_constant(zero_points.astype(np.float32), zero),
        make_constant(scales.astype(np.float32), scale),
        make_node("Cast", [name], real, to=pb.TensorProto.FLOAT),
        make_node("Sub", [real, zero], centred),
        make_node("Mul", [centred, scale], result),
    ]


def unrounded(model: OnnxModel, name: str, tensors: Tensors) -> Array | None:
    node = model.producers.get(name)
    if node is None or not node.rounds or name != node.outputs[0]:
        return None
    if node.op == "DynamicQuantizeLinear":
        names = [node.inputs[0], *node.outputs[1:]]
    else:
        at = _result_scale_at(node.op) or 0
        real_name = node.inputs[0] if node.op == "QuantizeLinear" else _shadow_name(name)
        names = [real_name, _operand(node, at), _operand(node, at + 1)]
    found = [tensors.get(each, model.constant(each)) if each else np.array(0) for each in names]
    real, scale, zero_point = (None if array is None else array.astype(np.float64) for array in found)
    if real is None or scale is None or zero_point is None:
        return None
    return np.asarray(real / _spread(model, node, scale, real) + _spread(model, node, zero_point, real))


def _spread(model: OnnxModel, node: Node, parameter: Array, real: Array) -> Array:
    """A scale or zero point, shaped to broadcast against the tensor."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = model.attribute(node, "axis", 1) % real.ndim
    if block := model.attribute(node, "block_size", 0):
        return np.asarray(parameter.take(np.arange(real.shape[axis]) // block, axis))
    return parameter.reshape([-1 if index == axis else 1 for index in range(real.ndim)])
