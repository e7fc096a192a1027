"""Why an operator has no TOSA form."""

from __future__ import annotations

from collections.abc import Collection

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx import limits
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import MICROSOFT, ML_DOMAIN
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
    position = None if node.domain else _SHAPING_INPUTS.get(node.op_type)
    if position is not None and position < len(node.inputs) and node.inputs[position] in varying:
        raise shape_depends_on(node.inputs[position])


def check_opset(node: Node) -> None:
    if node.domain == ML_DOMAIN and node.opset > limits.NEWEST_ML_OPSET:
        raise Refusal(f"opset {node.opset} of {ML_DOMAIN} is newer than tosaport")
    if node.domain:
        return
    if node.opset < 1:
        raise ModelError("the model does not say which opset it uses")
    todo = f"use onnx.version_converter to get an opset from {limits.OLDEST_OPSET} to {limits.NEWEST_OPSET}"
    if node.opset > limits.NEWEST_OPSET:
        raise Refusal(f"opset {node.opset} is newer than tosaport, and may change what this op means", todo)
    if node.opset < limits.OLDEST_OPSET:
        schema = find_schema(node, limits.OLDEST_OPSET)
        if schema is not None and schema.since_version > node.opset:
            raise Refusal(f"the form that this op had before opset {schema.since_version}", todo)


def why_unsupported(node: Node) -> Refusal | None:
    """For a node that the registry lacks. None if ONNX defines it by a function body."""
    if reason := _REASONS.get(f"{node.domain}.{node.op_type}".removeprefix(".")):
        return Refusal(reason)
    schema = find_schema(node)
    if schema is not None:
        return None if has_body(schema) else Refusal(f"tosaport has no conversion for {node.op_type}")
    if node.domain == MICROSOFT:
        todo = "convert the model as it was before onnxruntime optimized it"
        return Refusal(f"tosaport has no conversion for onnxruntime's own {node.op_type}", todo)
    if node.domain:
        return Refusal(f'a custom operator of the domain "{node.domain}", which the model does not define')
    return Refusal(f"{node.op_type} is not an operator of ONNX opset {node.opset}")
