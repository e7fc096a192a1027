"""Says whose fault a Python error inside an operator is: the model's, or ours."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.schemas import find_schema, node_proto, type_proto

PYTHON_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What Python and numpy raise for a malformed node, and for a bug alike."""

_LARGEST_SHOWN = 64
"""ONNX's inference reads only small constants: shapes, axes and the like."""


class Failure(Refusal):
    """An operator raised a Python error, and nothing shows that the model is at fault."""


def diagnosed(error: Exception, node: Node, inputs: Sequence[Item]) -> ModelError | Failure:
    if complaint := _complaint(node, inputs):
        return ModelError(f"it breaks a rule of ONNX: {complaint}")
    import traceback

    *_, frame = traceback.extract_tb(error.__traceback__)
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return Failure(
        f"tosaport failed on this node ({type(error).__name__} at {place}: {error})",
        "if onnxruntime runs the model, report this as a bug in tosaport",
    )


def _complaint(node: Node, inputs: Sequence[Item]) -> str:
    """What ONNX's own checker and inference find wrong with the node, if they can judge it on its own."""
    from onnx import checker, numpy_helper, shape_inference

    schema = find_schema(node)
    if schema is None or any(entry.type == entry.type.GRAPH for entry in schema.attributes.values()):
        return ""
    named = {name: item for name, item in zip(node.inputs, inputs, strict=True) if name}
    constants = {
        name: numpy_helper.from_array(item.array.astype(item.element.numpy), name)
        for name, item in named.items()
        if isinstance(item, Tensor) and item.value.size <= _LARGEST_SHOWN and item.array is not None
    }
    types = {name: type_proto(item) for name, item in named.items()}
    try:
        shape_inference.infer_node_outputs(schema, node_proto(node, schema), types, constants)
    except (checker.ValidationError, shape_inference.InferenceError) as complaint:
        return str(complaint).splitlines()[0]
    except (*PYTHON_ERRORS, RuntimeError):
        return ""
    return ""
