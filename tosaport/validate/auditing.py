"""What a quantized model's file shows by itself, with no data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

import numpy as np

from tosaport.ir import Array, Quantization
from tosaport.loading import LoadKeywords, ModelLike, load_options, open_model
from tosaport.program import TosaProgram
from tosaport.validate.sources import Node, SourceModel, Weighted
from tosaport.validate.sources import op_kinds as kinds
from tosaport.validate.sources.model import is_float
from tosaport.validate.subject import Subject

LEAST_HEADROOM_BITS = 1
_SCALE_TOLERANCE = 1e-3
_EXACT_ROW = 1 << 16  # float32 adds fewer bytes than this exactly
_ACCUMULATOR_BITS = {1: 32, 2: 48}
_NO_ARITHMETIC = kinds.MOVEMENT | kinds.CONVERSIONS | kinds.CONCATENATIONS | {"Cast", "CAST"}


class Finding(NamedTuple):
    """`kind` is "headroom", "bias_scale", "dead_channels" or "float"."""

    kind: str
    layer: str
    op: str
    detail: str


class Headroom(NamedTuple):
    """`worst_case` is the largest sum that any input can drive an accumulator to."""

    layer: str
    op: str
    acc_type: str
    worst_case: int
    bits: float


class Audit(NamedTuple):
    headroom: list[Headroom]
    findings: list[Finding]

    def to_json(self) -> dict[str, Any]:
        return {key: [entry._asdict() for entry in entries] for key, entries in self._asdict().items()}


def audit(model: ModelLike, **load: Unpack[LoadKeywords]) -> Audit | None:
    """The audit of an ONNX or TFLite model, which is not run. None if it is not quantized."""
    return audit_subject(Subject(open_model(model), load_options(**load)))


def audit_subject(subject: Subject) -> Audit | None:
    source = subject.source
    nodes = source.between(subject.inputs, subject.outputs)
    names = (name for node in nodes for name in (*node.reads, *node.outputs))
    if not subject.file.is_source or not any(map(source.quantization, names)):
        return None
    result, varying, in_float = Audit([], []), source.varying(subject.inputs), _converted_to_float(subject)
    for node in nodes:
        layer = source.weighted(node)
        if layer is not None and layer.weight.quantization is not None:
            result.findings.extend(_audit_layer(source, layer, result.headroom))
        if varying.intersection(node.outputs) and _is_left_in_float(source, node, in_float):
            result.findings.append(Finding("float", node.name, node.op, _why_float(layer)))
    return result


def _audit_layer(source: SourceModel, layer: Weighted, table: list[Headroom]) -> Iterator[Finding]:
    node, quantization = layer.node, layer.weight.quantization
    assert quantization is not None
    sums = _sums_by_sign(layer, quantization)
    dead = np.equal(*sums)
    before, dtype = source.quantization(layer.input), source.dtype(layer.input)
    is_by_channel = quantization.axis in (None, layer.channel_axis)
    if before and before.axis is None and is_by_channel and dtype is not None and dtype.kind in "iu":
        units = before.scale * np.array(quantization.scales)
        if mismatch := _bias_scale_mismatch(layer, units):
            yield Finding("bias_scale", node.name, node.op, mismatch)
        low, high = _accumulator_range(layer, sums, before, dtype, units)
        table.append(headroom := _headroom(node, low, high, dtype))
        if headroom.bits < LEAST_HEADROOM_BITS:
            fate = "can overflow" if headroom.bits < 0 else "comes within a bit of overflowing"
            detail = f"the sum {fate} {headroom.acc_type}: it can reach {headroom.worst_case:,}"
            yield Finding("headroom", node.name, node.op, detail)
        dead |= _is_stuck(source, layer, low * units, high * units)
    if dead.any():
        listed = ", ".join(map(str, np.flatnonzero(dead)[:8])) + (", ..." if dead.sum() > 8 else "")
        detail = f"{int(dead.sum())} of {dead.size} channels give one value for every input: {listed}"
        yield Finding("dead_channels", node.name, node.op, detail)


def _sums_by_sign(layer: Weighted, quantization: Quantization) -> tuple[Array, Array]:
    """For each channel, the sums of its positive and of its negative weights, less their zero point."""
    stored = layer.weight.stored
    centred: Array = stored.astype(np.float32 if stored.itemsize == 1 else np.float64)
    if any(quantization.zero_points):
        centred -= quantization.arrays(stored.ndim)[1].astype(centred.dtype)
    rows = np.moveaxis(centred, layer.channel_axis, 0).reshape(stored.shape[layer.channel_axis], -1)
    ones: Array = np.ones(rows.shape[1], np.float32 if rows.shape[1] < _EXACT_ROW else np.float64)
    total = (rows @ ones).astype(np.float64)
    size = np.abs(rows, out=rows) @ ones
    return (size + total) / 2, (total - size) / 2


def _bias_scale_mismatch(layer: Weighted, units: Array) -> str:
    quantization = layer.bias.quantization if layer.bias else None
    if quantization is None or (
        len(quantization.scales) != units.size and 1 not in (len(quantization.scales), units.size)
    ):
        return ""
    scales, units = np.broadcast_arrays(np.array(quantization.scales), units)
    with np.errstate(all="ignore"):
        gaps = np.fmax(np.abs(scales / units - 1), 0)
    worst = int(gaps.argmax())
    if gaps[worst] <= _SCALE_TOLERANCE:
        return ""
    return f"channel {worst} has bias scale {scales[worst]:.6g}; input times weight is {units[worst]:.6g}"


def _accumulator_range(
    layer: Weighted, sums: tuple[Array, Array], before: Quantization, dtype: np.dtype[Any], units: Array
) -> tuple[Array, Array]:
    (positive, negative), limits = sums, np.iinfo(dtype)
    least, most = limits.min - before.zero_point, limits.max - before.zero_point
    bias: Array = np.zeros(1)
    if layer.bias is not None and layer.bias.stored.size == positive.size:
        bias = layer.bias.stored.ravel().astype(np.float64)
        if is_float(layer.bias.stored.dtype):
            bias = np.nan_to_num(bias / np.maximum(units, np.finfo(np.float32).tiny))
    return positive * least + negative * most + bias, positive * most + negative * least + bias


def _headroom(node: Node, low: Array, high: Array, dtype: np.dtype[Any]) -> Headroom:
    bits = _ACCUMULATOR_BITS.get(dtype.itemsize, 32)
    worst = int(max(-low.min(), high.max(), 1))
    return Headroom(
        node.name, node.op, f"i{bits}", worst, math.floor(100 * (bits - 1 - math.log2(worst))) / 100
    )


def _is_stuck(source: SourceModel, layer: Weighted, low: Array, high: Array) -> Array:
    """The channels whose least and greatest real results are stored as the same integer."""
    after, dtype = source.quantization(layer.output), source.dtype(layer.output)
    if after is None or after.axis is not None or dtype is None or dtype.kind not in "iu":
        return np.zeros(low.shape, bool)
    limits = np.iinfo(dtype)
    least, most = (
        np.clip(np.rint(x / after.scale) + after.zero_point, limits.min, limits.max) for x in (low, high)
    )
    return np.asarray(least == most)


def _converted_to_float(subject: Subject) -> set[str] | None:
    """A QDQ model spells every node in float, so only its conversion shows which ones stay so."""
    if subject.source.format != "onnx" or not isinstance(subject.tosa, TosaProgram):
        return None
    ops = subject.tosa.module.graph.walk()
    return {op.origin.name for op in ops if op.origin and any(v.dtype.is_float for v in op.outputs)}


def _is_left_in_float(source: SourceModel, node: Node, in_float: set[str] | None) -> bool:
    if node.op in _NO_ARITHMETIC:
        return False
    if in_float is not None:
        return node.name in in_float
    dtype = source.dtype(node.outputs[0])
    return source.format == "tflite" and dtype is not None and is_float(dtype)


def _why_float(layer: Weighted | None) -> str:
    if layer is None:
        return "it computes in float"
    return (
        "its weights are quantized, and its result is not"
        if layer.weight.quantization
        else "its weights are float"
    )
