"""Tensors captured elsewhere. A damaged program plays the device."""

import numpy as np
import pytest

import tosaport
from tests.support.faults import all_tensors, plant_live
from tests.support.outside import shared, shared_model
from tosaport import ModelError
from tosaport.validate.generate import generate_inputs


@pytest.mark.parametrize("name", ["tiny_resnet_int8", "tiny_resnet_f32", "yunet_qop_u8"])
def test_only_the_devices_wrong_layer_is_blamed(name):
    path = shared_model(name)
    program = tosaport.load(path)
    inputs = generate_inputs(program.inputs)
    assert tosaport.check(path, actual=all_tensors(program, inputs)).ok

    device, node, _ = plant_live(program, "padding", np.random.default_rng(0), [inputs])
    report = tosaport.check(path, actual=all_tensors(device, inputs))
    assert report.stage("tosa").ok
    assert [layer.name for layer in report.stage("actual").layers if not layer.ok] == [node]
    assert not tosaport.check(path, actual=device.run(inputs), data=inputs).ok


@pytest.mark.parametrize("relative", ["onnx/yunet_qdq_i8.onnx", "onnx/basic_pitch.onnx"])
def test_outputs_alone_may_drift_as_far_as_rounding_takes_them(relative):
    path = shared(f"models/{relative}")
    program = tosaport.load(path)
    inputs = generate_inputs(program.inputs, index=2)
    report = tosaport.check(path, data=inputs, actual=program.run(inputs))
    assert report.ok, report
    assert any(stats.differing for stats in report.stage("actual").outputs.values())


def test_a_captured_tensor_that_is_not_compared_is_named():
    path = shared_model("hello_world_int8")
    program = tosaport.load(path)
    tensors = all_tensors(program, generate_inputs(program.inputs))
    assert "not compared" not in str(tosaport.check(path, actual=tensors))
    assert 'captured "mistyped"' in str(tosaport.check(path, actual=tensors | {"mistyped": np.zeros(1)}))


def test_a_raw_buffer_of_signless_bytes(tmp_path):
    path = shared_model("mbv1_025_u8")
    program = tosaport.load(path)
    inputs = generate_inputs(program.inputs)
    (output,) = program.run(inputs).values()
    np.save(tmp_path / "out.npy", output.view(np.int8).ravel())
    assert tosaport.check(path, data=inputs, actual=tmp_path / "out.npy").ok


def test_captures_that_cannot_be_judged(float_model):
    x = np.ones((2, 1, 4, 8, 8), np.float32)
    cases = {'no tensor named "yy"': {"yy": x}, "must hold 2 of shape": {"y": x[0]}}
    for message, actual in cases.items():
        with pytest.raises(ModelError, match=message):
            tosaport.check(float_model, data=x, actual=actual)
    with pytest.raises(ModelError, match="add -i"):
        tosaport.check(float_model, actual={"y": x})
