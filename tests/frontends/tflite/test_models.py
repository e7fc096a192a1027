"""The shared models, traps and single-operator models."""

import numpy as np
import pytest

import tosaport
from benchmarks.tflite_vela import DEVICES, MODELS, compare
from tests.frontends.tflite.cases import assert_matches_litert, assert_same, run_ours, stated_steps
from tests.support.outside import shared, shared_model, shared_names
from tests.support.tosa_judges import assert_strict_tosa, run_reference_by_name
from tosaport.validate.data import ImageOptions, read_samples
from tosaport.validate.generate import generate_inputs

STATEFUL_CALLS = 20


@pytest.mark.parametrize("name", shared_names("models/tflite/*.tflite"))
def test_model_matches_on_every_tensor(name):
    program = tosaport.load(shared(name))
    assert stated_steps(program) == 0
    report = tosaport.check(
        shared(name), stage="tosa", samples=STATEFUL_CALLS if program.module.variables else 1
    )
    assert report.ok, str(report)
    if not any(op.outputs and op.outputs[0].dtype.is_float for op in program.module.graph.walk()):
        assert report.stage("tosa").bit_exact


def inputs_for(name, program, seed):
    if "selfie_seg" in name:  # on noise, its mask amplifies the rounding of the reference model's plain sums
        (sample,) = read_samples(shared("models/samples/cat.bmp"), program.inputs, ImageOptions(std=(255,)))
        return sample.arrays
    feed = generate_inputs(program.inputs, seed)
    indices = {key: x for key, x in feed.items() if x.dtype == np.int32}
    return feed | {key: np.arange(x.size, dtype=x.dtype).reshape(x.shape) for key, x in indices.items()}


@pytest.mark.parametrize("name", shared_names("models/tflite/*.tflite"))
def test_reference_model_matches_the_source_runtime(name):
    # The scrambled weights of svdf_keyword make its output constant, so its first and last SVDF count too.
    options = {"outputs": ["#5", "#47", "#53"]} if "svdf_keyword" in name else {}
    program = tosaport.load(shared(name), **options)
    assert_strict_tosa(program)
    feeds = [
        inputs_for(name, program, seed) for seed in range(STATEFUL_CALLS if program.module.variables else 1)
    ]
    results = run_reference_by_name(program, *feeds)
    given, found = (
        {key: np.stack([call[key] for call in calls]) for key in calls[0]} for calls in (feeds, results)
    )
    report = tosaport.check(shared(name), stage="tosa", data=given, actual=found, **options)
    assert report.ok, str(report)
    assert report.stage("actual").outputs.keys() == found.keys()


def test_second_signature_matches():
    report = tosaport.check(shared_model("toy_kv_cache"), stage="tosa", signature="signature_2", samples=1)
    assert report.ok, str(report)


@pytest.mark.parametrize("name", shared_names("traps/*.tflite"))
def test_trap(name):
    program, arrays = tosaport.load(shared(name)), np.load(shared(name).with_suffix(".npz"))
    feed = {port.name: arrays[f"in{index}"] for index, port in enumerate(program.inputs)}
    expected = [[arrays[f"out{index}"] for index in range(len(program.outputs))]]
    assert_strict_tosa(program)
    assert_same([list(program.run(feed).values())], expected)
    assert_same([list(run_reference_by_name(program, feed)[0].values())], expected)


@pytest.mark.parametrize("name", shared_names("models/single_op/seanet/*/*.tflite"))
def test_single_op_matches_litert_and_its_golden(name):
    data, arrays = shared(name).read_bytes(), np.load(shared(name).with_suffix(".npz"))
    inputs = [arrays[key] for key in sorted(arrays) if key != "golden"]
    assert stated_steps(assert_matches_litert(data, inputs)) == 0
    assert_same(run_ours(tosaport.load(data, match="tflite-micro"), [inputs]), [[arrays["golden"]]])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_costs_an_npu_no_more_than_the_original(name, device):
    (cycles, sram), (our_cycles, our_sram) = compare(name, device, for_device=False)
    assert our_cycles <= 1.1 * cycles
    assert our_sram <= 1.1 * sram


def test_model_compiled_for_the_edge_tpu_is_named():
    with pytest.raises(
        tosaport.UnsupportedError, match=r"(?s)compiled for the Edge TPU.*convert the original"
    ):
        tosaport.load(shared_model("edgetpu"))


def test_every_custom_op_is_listed():
    with pytest.raises(tosaport.UnsupportedError) as raised:
        tosaport.load(shared_model("audio_preprocessor_int8"))
    named = {problem.op.partition(",")[0] for problem in raised.value.problems}
    assert len(named) == 9
    assert all(name.startswith("Signal") for name in named)
