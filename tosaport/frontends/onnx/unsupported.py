"""Why an operator has no TOSA form."""

from __future__ import annotations

from tosaport.errors import Refusal
from tosaport.frontends.onnx.functions import find_schema
from tosaport.frontends.onnx.nodes import Node

_RANDOM = "its result is random, and TOSA has no source of random numbers"
_TEXT = "it works on strings, which TOSA does not have"

REASONS = {
    **dict.fromkeys(
        [
            "Bernoulli",
            "Multinomial",
            "RandomNormal",
            "RandomNormalLike",
            "RandomUniform",
            "RandomUniformLike",
        ],
        _RANDOM,
    ),
    **dict.fromkeys(["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"], _TEXT),
    "ImageDecoder": "the output shape depends on the encoded image; TOSA cannot express that",
    "NonMaxSuppression": "the number of boxes that it keeps depends on their values; TOSA cannot express that",
}


def why_unsupported(node: Node) -> Refusal:
    if not node.domain and node.op_type in REASONS:
        return Refusal(REASONS[node.op_type])
    if find_schema(node) is not None:
        return Refusal(f"tosaport has no conversion for {node.op_type}")
    if node.domain:
        return Refusal(f'a custom operator of the domain "{node.domain}", which the model does not define')
    return Refusal(f"{node.op_type} is not an operator of ONNX opset {node.opset}")
