"""Finds the tensors whose last bit matters: something rounds, compares or ranks them, or takes them to the
edge of a function's domain, as in asin(z / r) and sqrt(1 - z / r).

A quotient or root among them is built correctly rounded, which takes about twenty more ops.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import MICROSOFT

_FLOAT_CODES = (1, 10, 11, 16)
_ROUNDING = {
    "Acos", "Acosh", "ArgMax", "ArgMin", "Asin", "Atanh", "BitCast", "CastLike", "Ceil", "Equal", "Floor",
    "Greater", "GreaterOrEqual", "Hardmax", "If", "Less", "LessOrEqual", "Loop", "Mod", "OneHot", "Round",
    "Scan", "SequenceMap", "Shrink", "Sign", "ThresholdedRelu", "TopK",
}  # fmt: skip
# These are not reproducible to the last bit in the first place, so nothing before them needs to be.
_INEXACT = {
    "Attention", "AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Cos", "DFT", "Einsum", "Erf",
    "Exp", "Gelu", "Gemm", "GRU", "InstanceNormalization", "LayerNormalization", "Log", "LogSoftmax", "LSTM",
    "MatMul", "QuantizeLinear", "RNN", "Shape", "Sigmoid", "Sin", "Size", "Softmax", "STFT", "Tanh",
}  # fmt: skip


def _rounds(node: Node) -> bool:
    if node.op_type == "Cast":
        return node.attrs.get("to") not in _FLOAT_CODES
    return node.op_type in _ROUNDING or node.domain not in ("", MICROSOFT)


def rounded_tensors(nodes: Sequence[Node], outputs: Iterable[str] = ()) -> set[str]:
    """`outputs` are taken to be rounded by whatever follows the graph."""
    rounded = set(outputs)
    must_not_be_negative: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in ("Log", "Sqrt"):
            must_not_be_negative.update(node.inputs)
        may_cross_zero = node.op_type == "Sub" and not must_not_be_negative.isdisjoint(node.outputs)
        is_passed_on = node.op_type not in _INEXACT and not rounded.isdisjoint(node.outputs)
        if _rounds(node) or may_cross_zero or is_passed_on:
            rounded.update(node.reads())
    return rounded
