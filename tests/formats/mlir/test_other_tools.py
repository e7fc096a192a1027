"""What the reader keeps of MLIR that other tools wrote."""

import pytest

import tosaport
from tests.support.arm_converter import converted_by_arm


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
