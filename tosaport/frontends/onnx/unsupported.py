"""Why an operator has no TOSA form."""

from __future__ import annotations

from collections.abc import Collection

from tosaport.errors import Refusal
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.schemas import find_schema, has_body

_RANDOM_OPS = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)
_TEXT_OPS = ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "ai.onnx.ml.CategoryMapper")
_MAP_OPS = ("ai.onnx.ml.CastMap", "ai.onnx.ml.DictVectorizer", "ai.onnx.ml.ZipMap")

_REASONS = {
    **dict.fromkeys(_RANDOM_OPS, "its result is random, and TOSA has no source of random numbers"),
    **dict.fromkeys(_TEXT_OPS, "it works on strings, which TOSA does not have"),
    **dict.fromkeys(_MAP_OPS, "it works on dictionaries, which TOSA does not have"),
    "ImageDecoder": "the output shape depends on the encoded image; TOSA cannot express that",
    "NonMaxSuppression": "the output shape depends on the boxes and scores; TOSA cannot express that",
}


_SHAPING_INPUTS = {"NonZero": 0, "Unique": 0, "Compress": 1}


def shape_depends_on(name: str) -> Refusal:
    return Refusal(f'the output shape depends on the values in "{name}"; TOSA cannot express that')


def check_shape_is_static(node: Node, varying: Collection[str]) -> None:
    """Refuses a node whose output shape follows the values of one of the `varying` tensors."""
    if not node.domain and node.op_type in _SHAPING_INPUTS:
        for name in node.inputs[_SHAPING_INPUTS[node.op_type] :][:1]:
            if name in varying:
                raise shape_depends_on(name)


def why_unsupported(node: Node) -> Refusal | None:
    """For a node that the registry lacks. None if ONNX defines it by a function body."""
    if reason := _REASONS.get(f"{node.domain}.{node.op_type}".removeprefix(".")):
        return Refusal(reason)
    schema = find_schema(node)
    if schema is not None:
        return None if has_body(schema) else Refusal(f"tosaport has no conversion for {node.op_type}")
    if node.domain == "com.microsoft":
        todo = "convert the model as it was before onnxruntime optimized it"
        return Refusal(f"tosaport has no conversion for onnxruntime's own {node.op_type}", todo)
    if node.domain:
        return Refusal(f'a custom operator of the domain "{node.domain}", which the model does not define')
    return Refusal(f"{node.op_type} is not an operator of ONNX opset {node.opset}")
