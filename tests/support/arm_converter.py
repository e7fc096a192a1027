"""Arm's `tosa-converter-for-tflite`, and taking what it writes to the TOSA reference model."""

import re

from tests.support.mlir_text import reprinted
from tests.support.outside import judge, run_tool, shared_model
from tests.support.tosa_judges import serialize


def converted_by_arm(name, folder):
    path = folder / f"{name}.mlir"
    converter = judge("arm-converter", "bin/tosa-converter-for-tflite")
    run_tool(converter, shared_model(name), "--text", "--emit-debug-info", "-o", path)
    return path


def for_the_reference_model(text):
    """The first function as a flatbuffer, by way of MLIR's own tools only."""
    text = re.sub(r"func\.func @\w+", "func.func @main", text, count=1)
    text = re.sub(r"func\.func @(?!main)", "func.func private @", text)
    if "?x" in text:  # the batch, which a shape operand gives as -1
        text = text.replace("?x", "1x").replace(
            "const_shape  {values = dense<[-1,", "const_shape {values = dense<[1,"
        )
    text = text.replace("xui8>", "xi8>")
    text = re.sub(
        r"builtin\.unrealized_conversion_cast (%\w+) : (\S+) to", r"tosa.identity \1 : (\2) ->", text
    )
    folding = ["--canonicalize"] * ("xi4>" in text)  # Arm reshapes i4 weights, which TOSA cannot
    return serialize(
        reprinted(text, 22, *folding, "--symbol-dce", "--strip-debuginfo", "--mlir-print-op-generic")
    )
