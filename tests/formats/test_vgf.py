"""VGF files: ours in Arm's scenario runner, and Arm's here. TOSAPORT_CORPUS=full takes more models."""

import errno
import gc
import io
import os
import sys

import numpy as np
import pytest

import tosaport
from tests.support.linalg_judges import assert_same
from tests.support.outside import shared_model
from tests.support.scenario_runner import convert_with_arm, run_scenario, validate_spirv
from tests.support.work import peak_bytes
from tosaport.formats.vgf import write_vgf
from tosaport.ir import F32, Module
from tosaport.lowering.spirv_graph import encode_graph
from tosaport.runtime.boundary import graph_inputs, user_outputs
from tosaport.tosa_builder import Builder
from tosaport.validate.generate import generate_inputs

QUICK = ["hello_world_int8", "tiny_ad_int8", "tiny_resnet_f32", "micro_speech_int8"]
OTHERS = [
    "dtln_1", "face_short", "mbv1_025_u8", "mbv2_int8", "person_detect_int8", "selfie_seg",
    "tiny_kws_int8", "tiny_resnet_a16w8", "tiny_resnet_a8w4", "tiny_resnet_int8", "tiny_vww_int8",
    "ultraface_rfb320", "yunet", "yunet_qdq_i8",
]  # fmt: skip
MODELS = QUICK + OTHERS * (os.environ.get("TOSAPORT_CORPUS") == "full")


def saved(name, path):
    program = tosaport.load(shared_model(name))
    program.lower("spirv-graph").save(path)
    return program


@pytest.mark.parametrize("name", MODELS)
def test_arms_runner_gets_the_right_answer(name, tmp_path):
    program = saved(name, tmp_path / "model.vgf")
    validate_spirv(tosaport.load(tmp_path / "model.vgf").graph.binary)
    graph, inputs = program.module.graph, generate_inputs(program.inputs, seed=0)
    arrays = graph_inputs(program.interface, [value.type for value in graph.inputs], inputs)
    outputs = user_outputs(program.interface, run_scenario(tmp_path / "model.vgf", arrays, graph.outputs))
    assert_same(list(outputs.values()), list(program.run(inputs).values()), name, slack=30)


@pytest.mark.parametrize("name", ["tiny_kws_int8", "mbv1_025_u8"])
def test_a_saved_graph_is_checked_tensor_by_tensor_against_its_source(name, tmp_path):
    program = saved(name, tmp_path / "model.vgf")
    assert tosaport.load(tmp_path / "model.vgf").interface == program.interface
    report = tosaport.check(shared_model(name), program=tmp_path / "model.vgf", samples=1)
    assert report.ok, report
    assert len(report.stage("spirv-graph").layers) > 10


@pytest.mark.parametrize("options", [[], ["--emit-debug-info", "--disable-replicated-composites"]], ids=len)
@pytest.mark.parametrize("name", ["tiny_resnet_a16w8", "mbv1_025_u8", "face_short"])
def test_what_arms_converter_makes_of_our_mlir_runs_here(name, options, tmp_path):
    program = tosaport.load(shared_model(name))
    program.save(tmp_path / "model.mlir")
    convert_with_arm(tmp_path / "model.mlir", tmp_path / "arm.vgf", *options)
    inputs = generate_inputs(program.inputs, seed=0)
    found, expected = tosaport.load(tmp_path / "arm.vgf").run(inputs), program.run(inputs)
    assert list(found) == list(expected)
    assert_same(list(found.values()), list(expected.values()), name)


def test_arms_graph_with_an_unknown_batch_and_an_input_as_output(tmp_path):
    (tmp_path / "model.mlir").write_text("""
        !rows = tensor<?x2xf32>
        func.func @main(%x: !rows, %y: tensor<f32>) -> (!rows, tensor<f32>, !rows) {
          %0 = tosa.abs %x : (!rows) -> !rows
          return %0, %y, %0 : !rows, tensor<f32>, !rows
        }""")
    convert_with_arm(tmp_path / "model.mlir", tmp_path / "arm.vgf")
    tosaport.load(tmp_path / "arm.vgf").save(tmp_path / "again.vgf")
    for name in ("arm.vgf", "again.vgf"):
        outputs = tosaport.load(tmp_path / name).run({"input_0": [[-1, 2]], "input_1": 3})
        assert [array.tolist() for array in outputs.values()] == [[[1, 2]], 3, [[1, 2]]]


def test_the_same_model_gives_the_same_bytes_and_outlives_its_file(tmp_path):
    program = saved("tiny_ad_int8", tmp_path / "first.vgf")
    loaded = tosaport.load((tmp_path / "first.vgf").read_bytes())
    gc.collect()
    loaded.save(tmp_path / "second.vgf")
    assert (tmp_path / "second.vgf").read_bytes() == (tmp_path / "first.vgf").read_bytes()
    inputs = generate_inputs(program.inputs, seed=0)
    np.testing.assert_equal(loaded.run(inputs), program.run(inputs))


@pytest.mark.parametrize("kept", [4, 100, 200, 2000, -1])
def test_a_file_that_is_cut_short_is_reported(kept, tmp_path):
    saved("hello_world_int8", tmp_path / "model.vgf")
    with pytest.raises(tosaport.ModelError, match="cut short or damaged"):
        tosaport.load((tmp_path / "model.vgf").read_bytes()[:kept])


def test_saving_does_not_hold_a_copy_of_the_weights(tmp_path):
    b = Builder()
    total = b.input((1 << 18,), F32)
    for number in range(16):
        total = b.add(total, np.arange(1 << 18, dtype=np.float32) + number)
    graph = encode_graph(Module.of(b.finish(total)))
    with (tmp_path / "model.vgf").open("wb") as stream:
        peak = peak_bytes(write_vgf, graph, stream)
    assert peak < (tmp_path / "model.vgf").stat().st_size / 4


def test_a_full_disk_is_reported():
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        write_vgf(tosaport.load(shared_model("hello_world_int8")).lower("spirv-graph").graph, FullDisk())


def test_without_arms_library_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vgfpy", None)
    with pytest.raises(tosaport.ModelError, match=r"tosaport\[vgf\]"):
        saved("hello_world_int8", tmp_path / "model.vgf")
    assert not list(tmp_path.iterdir())
