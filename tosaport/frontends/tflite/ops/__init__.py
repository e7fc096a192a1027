"""The importers, by family. Families are loaded one by one until an operator is found."""

from __future__ import annotations

from importlib import import_module

from tosaport.frontends.tflite.model import Operator
from tosaport.frontends.tflite.registry import CUSTOM_OPERATORS, OPERATORS, OpImporter

FAMILIES = (
    "convolution", "dense", "shapes", "pooling", "softmax", "quantization", "arithmetic", "reductions",
    "activations", "slices", "control", "resize", "indexing", "blocks", "recurrent", "lstm", "signal",
    "stablehlo", "detection",
)  # fmt: skip

LIKELY_FAMILIES = {
    "ADD": "arithmetic",
    "CALL_ONCE": "control",
    "FULLY_CONNECTED": "dense",
    "LOGISTIC": "activations",
    "MEAN": "reductions",
    "MUL": "arithmetic",
    "QUANTIZE": "quantization",
    "RESHAPE": "shapes",
    "STRIDED_SLICE": "slices",
    "SVDF": "recurrent",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "lstm",
}
"""Where to look first for the operators that small models begin with, which saves loading the others."""


def load_all() -> None:
    for family in FAMILIES:
        import_module(f"{__name__}.{family}")


def importer_for(operator: Operator) -> OpImporter:
    registry = CUSTOM_OPERATORS if operator.is_custom else OPERATORS
    for family in (LIKELY_FAMILIES.get(operator.type, FAMILIES[0]), *FAMILIES):
        if operator.type in registry:
            break
        import_module(f"{__name__}.{family}")
    if operator.unsupported or operator.type not in registry:
        from tosaport.frontends.tflite.refusals import refusal_of

        raise refusal_of(operator)
    return registry[operator.type]
