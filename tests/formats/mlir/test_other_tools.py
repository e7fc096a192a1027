"""TOSA that Arm's converter wrote loads, and runs as on the reference model.

TOSAPORT_CORPUS=full takes every TFLite model that the converter turns wholly into TOSA.
"""

import os
import re

import numpy as np
import pytest

import tosaport
from tests.support.linalg_judges import assert_same
from tests.support.mlir_text import reprinted
from tests.support.outside import judge, run_tool, shared_model
from tests.support.tosa_judges import ReferenceModel, serialize

QUICK = [
    "hello_world_int8",
    "tiny_kws_int8",
    "tiny_resnet_f32",
    "tiny_resnet_a16w8",
    "mbv1_025_u8",
    "okay_nabu",
]
OTHERS = [
    "deeplabv3_f32", "dtln_1_f32", "face_short", "mbv2_int8", "mbv2_torch_int8", "mbv2_u8",
    "micro_speech_int8", "person_detect_int8", "tiny_ad_int8", "tiny_kws_hybrid", "tiny_resnet_a8w4",
    "tiny_resnet_int8", "tiny_vww_int8", "toy_kv_cache",
]  # fmt: skip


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


@pytest.mark.parametrize("name", QUICK + OTHERS * (os.environ.get("TOSAPORT_CORPUS") == "full"))
def test_arms_tosa_runs_as_on_the_reference_model(name, tmp_path):
    path = converted_by_arm(name, tmp_path)
    program, reference = tosaport.load(path), ReferenceModel(for_the_reference_model(path.read_text()))
    rng = np.random.default_rng(0)
    for _ in range(3 if program.module.variables else 1):
        inputs = {
            port.name: rng.uniform(0, 1 if port.dtype.kind == "f" else 99, port.shape).astype(port.dtype)
            for port in program.inputs
        }
        outputs, expected = list(program.run(inputs).values()), reference.run(list(inputs.values()))
        assert_same(
            outputs, [e.view(o.dtype) for e, o in zip(expected, outputs, strict=True)], name, slack=10
        )


def test_arms_names_and_locations_are_kept(tmp_path):
    program = tosaport.load(converted_by_arm("tiny_kws_int8", tmp_path))
    assert [(port.name, port.shape) for port in program.inputs] == [("input_1", (1, 49, 10, 1))]
    assert [port.name for port in program.outputs] == ["Identity"]
    convolution = next(op for op in program.module.graph.ops if op.name == "conv2d")
    assert convolution.origin.name.startswith("functional_1/")


def test_ops_that_arm_left_unconverted_are_all_listed(tmp_path):
    with pytest.raises(tosaport.UnsupportedError) as refusal:
        tosaport.load(converted_by_arm("lstm_f32", tmp_path))
    ops = {problem.op.split()[0] for problem in refusal.value.problems}
    assert ops == {"tfl.no_value", "tfl.unidirectional_sequence_lstm"}
