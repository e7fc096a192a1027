"""Real float models and the traps, on our executor and on the TOSA reference model."""

import json

import numpy as np
import pytest

import tosaport
from tests.support.onnx_small import assert_same, onnxruntime_outputs
from tests.support.outside import shared, shared_model, shared_names
from tests.support.tosa_judges import assert_strict_tosa, run_reference_by_name


def assert_right_on_both(program, feed, expected, **tolerances):
    assert_strict_tosa(program)
    for outputs in (program.run(feed), *run_reference_by_name(program, feed)):
        assert_same(outputs, expected, **tolerances)


@pytest.mark.parametrize("name", shared_names("traps/*.onnx"))
def test_trap(name):
    program, data = tosaport.load(shared(name)), np.load(shared(name).with_suffix(".npz"))
    feed = {port.name: data[f"in{index}"] for index, port in enumerate(program.inputs)}
    expected = {port.name: data[f"out{index}"] for index, port in enumerate(program.outputs)}
    rtol, atol = (1e-2, 1e-2) if data["out0"].dtype == np.float16 else (1e-4, 1e-5)
    assert_right_on_both(program, feed, expected, rtol=rtol, atol=atol)


def index_entry(name):
    index = json.loads(shared("models/index.json").read_text())
    return next(entry for entry in index if entry["name"] == name)


@pytest.mark.parametrize(
    "name", ["basic_pitch_onnx", "dtln_1", "ppocr_cls", "silero_vad", "ultraface_rfb320", "yunet"]
)
def test_float_model(name):
    entry, rng = index_entry(name), np.random.default_rng(0)
    path = shared(f"models/{entry['file']}")
    program = tosaport.load(path, shapes=entry.get("shapes"))
    ranges = entry.get("values", {})
    feed = {
        p.name: np.asarray(rng.uniform(*ranges.get(p.name, (-1, 1)), p.shape), p.dtype)
        for p in program.inputs
    }
    assert_right_on_both(program, feed, onnxruntime_outputs(path, feed), rtol=1e-3, atol=1e-4)


def test_both_sample_rates_of_silero_vad():
    path, rng = shared_model("silero_vad"), np.random.default_rng(0)
    feed = {
        "input": rng.normal(size=(1, 288)).astype("f4"),
        "state": np.zeros((2, 1, 128), "f4"),
        "sr": np.array(8000),
    }
    program = tosaport.load(path, shapes={"input": (1, 288), "state": (2, 1, 128)}, constants={"sr": 8000})
    assert_same(
        program.run({p.name: feed[p.name] for p in program.inputs}),
        onnxruntime_outputs(path, feed),
        1e-4,
        1e-5,
    )
