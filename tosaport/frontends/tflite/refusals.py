"""Why an operator is not converted, and what the user can do about it."""

from __future__ import annotations

from tosaport.errors import Refusal
from tosaport.frontends.tflite.model import Operator

_COMPILED_FOR = {
    "edgetpu-custom-op": "the Edge TPU",
    "ethos-u": "an Ethos-U by Vela",
    "DISPATCH_OP": "a vendor's NPU",
}
_SHAPED_BY_VALUES = ("WHERE", "UNIQUE")
_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "STABLEHLO_RNG_BIT_GENERATOR")
_WITHOUT_KERNEL = ("STABLEHLO_", "CALL", "CONCAT_EMBEDDINGS")
"""Prefixes. Every StableHLO operator that LiteRT can run is converted, or is random."""


def refusal_of(operator: Operator) -> Refusal:
    if operator.unsupported:
        return Refusal(operator.unsupported)
    if operator.is_custom and operator.type in _COMPILED_FOR:
        return Refusal(
            f"the model is already compiled for {_COMPILED_FOR[operator.type]}, so its layers are gone",
            "convert the original .tflite that it was compiled from",
        )
    reason = _custom_reason(operator.type) if operator.is_custom else _builtin_reason(operator.type)
    before = [tensor.name for tensor in operator.inputs if tensor and tensor.data is None]
    after = [tensor.name for tensor in operator.outputs]
    sides = {"outputs": before, "inputs": after}
    cuts = " or ".join(f"--{flag} {','.join(names)}" for flag, names in sides.items() if names)
    return Refusal(reason, f"cut the model at this node with {cuts}, and run the rest on the host")


def _builtin_reason(name: str) -> str:
    if name in _SHAPED_BY_VALUES:
        return "the output's shape depends on the input's values, which TOSA cannot express"
    if name in _RANDOM:
        return "TOSA has no random numbers"
    if name.startswith(_WITHOUT_KERNEL):
        return f"{name}, which the exporter left in the model though LiteRT has no kernel for it either"
    return f"tosaport does not convert {name}"


def _custom_reason(name: str) -> str:
    if name.startswith("Flex"):
        return f'the TensorFlow op "{name.removeprefix("Flex")}", which only the Flex delegate runs'
    return f'the custom op "{name}", whose meaning is not in the file'
