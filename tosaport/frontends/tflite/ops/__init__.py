"""The importers, by family. A family is loaded only once an operator is not found in those before it."""

from __future__ import annotations

from importlib import import_module

from tosaport.errors import Refusal
from tosaport.frontends.tflite.model import Operator
from tosaport.frontends.tflite.registry import CUSTOM_OPERATORS, OPERATORS, OpImporter

FAMILIES = (
    "convolution", "dense", "shapes", "pooling", "softmax", "quantization", "arithmetic", "reductions",
    "activations", "resize", "slices", "indexing", "control", "recurrent", "lstm", "signal", "detection",
)  # fmt: skip

_COMPILED_FOR = {
    "edgetpu-custom-op": "the Edge TPU",
    "ethos-u": "an Ethos-U by Vela",
    "DISPATCH_OP": "a vendor's NPU",
}
_VALUE_DEPENDENT_SHAPE = "the output's shape depends on the input's values, which TOSA cannot express"
_WHY_NOT = {
    "WHERE": _VALUE_DEPENDENT_SHAPE,
    "UNIQUE": _VALUE_DEPENDENT_SHAPE,
    **dict.fromkeys(
        ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"), "TOSA has no random numbers"
    ),
}


def load_all() -> None:
    for family in FAMILIES:
        import_module(f"{__name__}.{family}")


def importer_for(operator: Operator) -> OpImporter:
    if operator.unsupported:
        raise Refusal(operator.unsupported)
    registry = CUSTOM_OPERATORS if operator.is_custom else OPERATORS
    for family in FAMILIES:
        if operator.type in registry:
            break
        import_module(f"{__name__}.{family}")
    if operator.type not in registry:
        raise _refusal(operator)
    return registry[operator.type]


def _refusal(operator: Operator) -> Refusal:
    if operator.is_custom and operator.type in _COMPILED_FOR:
        return Refusal(
            f"the model is already compiled for {_COMPILED_FOR[operator.type]}, so its layers are gone",
            "convert the original .tflite that it was compiled from",
        )
    if not operator.is_custom:
        found = _WHY_NOT.get(operator.type, f"tosaport does not convert {operator.type}")
    elif operator.type.startswith("Flex"):
        found = f'the TensorFlow op "{operator.type.removeprefix("Flex")}", which only the Flex delegate runs'
    else:
        found = f'the custom op "{operator.type}", whose meaning is not in the file'
    before = [tensor.name for tensor in operator.inputs if tensor and tensor.data is None]
    after = [tensor.name for tensor in operator.outputs]
    cuts = [
        f"--{flag} {','.join(names)}" for flag, names in (("outputs", before), ("inputs", after)) if names
    ]
    return Refusal(
        found, f"cut the model at this node with {' or '.join(cuts)}, and run the rest on the host"
    )
