"""Real models pass at every stage, and damage fails at exactly the stage that has it."""

import numpy as np
import pytest

import tosaport
from tests.support.faults import damage_linalg_body, damage_spirv_instruction, plant
from tests.support.onnx_small import parse
from tests.support.outside import shared_model
from tests.support.vulkan_drivers import driver_file
from tosaport import ModelError
from tosaport.ir import constant
from tosaport.program import LinalgProgram, TosaProgram
from tosaport.stages import STAGES

INTEGER = ["tiny_kws_int8", "tiny_resnet_int8", "mbv2_int8"]
OTHERS = ["tiny_resnet_f32", "yunet", "yunet_qdq_i8", "ultraface_rfb320"]
OP_F_ADD, OP_F_SUB, OP_SHIFT_RIGHT_LOGICAL, OP_SHIFT_RIGHT_ARITHMETIC = 129, 131, 194, 195


def verdicts(report):
    return {stage.stage: stage.ok for stage in report.stages}


@pytest.mark.parametrize("name", INTEGER + OTHERS)
def test_every_stage_matches(name):
    report = tosaport.check(shared_model(name), stage="all", samples=1)
    assert verdicts(report) == dict.fromkeys(STAGES, True), report
    assert all(len(stage.layers) > 10 for stage in report.stages)
    assert all(stage.bit_exact == (name in INTEGER) for stage in report.stages)


@pytest.mark.parametrize("name", INTEGER + OTHERS)
def test_kernels_match_on_vulkan(name, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(driver_file("debian")))
    report = tosaport.check(shared_model(name), device="vulkan", samples=1)
    (stage,) = report.stages
    assert (report.ok, stage.label, stage.bit_exact) == (True, "spirv on vulkan", name in INTEGER), report


@pytest.mark.parametrize("name", ["tiny_kws_int8", "tiny_resnet_f32"])
def test_a_damaged_weight_fails_from_tosa_on(name, tmp_path):
    damaged, node = plant(tosaport.load(shared_model(name)), "weight", np.random.default_rng(1))
    damaged.save(tmp_path / "damaged.tosa")
    report = tosaport.check(shared_model(name), program=tmp_path / "damaged.tosa", stage="all", samples=1)
    assert not report.ok
    assert [[layer.name for layer in stage.layers if not layer.ok] for stage in report.stages] == [[node]] * 4


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("tiny_resnet_int8", "arith.maxsi", "arith.minsi"), ("tiny_resnet_f32", "arith.addf", "arith.subf")],
)
def test_a_damaged_linalg_body_fails_from_linalg_on(name, old, new, tmp_path):
    damaged, node = damage_linalg_body(tosaport.load(shared_model(name)).lower("linalg"), old, new)
    damaged.save(tmp_path / "damaged.mlir")
    report = tosaport.check(shared_model(name), program=tmp_path / "damaged.mlir", stage="all", samples=1)
    assert verdicts(report) == {"tosa": True, "linalg": False, "spirv": False, "spirv-graph": True}
    assert node in report.stage("linalg").first_wrong.nodes


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("tiny_kws_int8", OP_SHIFT_RIGHT_ARITHMETIC, OP_SHIFT_RIGHT_LOGICAL),
        ("tiny_resnet_f32", OP_F_ADD, OP_F_SUB),
    ],
)
def test_a_damaged_spirv_instruction_fails_only_spirv(name, old, new, tmp_path):
    damage_spirv_instruction(tosaport.load(shared_model(name)).lower("spirv"), old, new).save(tmp_path / "k")
    report = tosaport.check(shared_model(name), program=tmp_path / "k", stage="all", samples=1)
    assert verdicts(report) == {"tosa": True, "linalg": True, "spirv": False, "spirv-graph": True}
    assert report.stage("spirv").first_wrong is report.stage("spirv").layers[0]


def test_a_lowered_stage_must_equal_tosa_even_at_a_rounding_boundary():
    """Every odd input is a tie. Rounding it either way matches the source, but only one matches TOSA."""
    constants = {
        "one": np.float32(1),
        "two": np.float32(2),
        "zero": np.int8(0),
        "w": np.ones((1, 1, 1, 1), np.int8),
    }
    model = parse(
        "g (int8[1,1,8,8] x) => (int8[1,1,8,8] y) "
        "{ y = QLinearConv (x, one, zero, w, one, zero, two, zero) }",
        constants={name: np.array(value) for name, value in constants.items()},
    )
    module = tosaport.load(model).module
    rescale = next(op for op in module.graph.ops if op.name == "rescale")
    rescale.inputs[1] = constant(rescale.inputs[1].data - 16)
    other_way = TosaProgram(module)
    assert tosaport.check(model, program=other_way).ok
    assert "the tosa stage has" in tosaport.check(model, program=other_way.lower("linalg")).problems[0]


def test_a_saved_program_is_checked_stage_against_stage(tmp_path):
    tosaport.load(shared_model("tiny_kws_int8")).save(tmp_path / "kws.tosa")
    report = tosaport.check(tmp_path / "kws.tosa", samples=1)
    assert verdicts(report) == {"linalg": True, "spirv": True, "spirv-graph": True}
    assert report.stage("linalg").layers[0].op == "CONV_2D"

    lowered = tosaport.load(tmp_path / "kws.tosa").lower("linalg")
    damaged, node = damage_linalg_body(lowered, "arith.maxsi", "arith.minsi")
    assert tosaport.check(tmp_path / "kws.tosa", program=damaged).stages[0].first_wrong.name == node


def test_a_saved_program_proves_nothing_against_itself(tmp_path):
    tosaport.load(shared_model("hello_world_int8")).save(tmp_path / "hello.tosa")
    assert "nothing was compared" in tosaport.check(tmp_path / "hello.tosa", stage="tosa").problems[0]


def test_mlir_with_no_origins_is_judged_op_by_op(tmp_path):
    (tmp_path / "plain.mlir").write_text(
        """func.func @main(%x: tensor<16xi32>) -> tensor<16xi32> {
          %0 = tosa.abs %x : (tensor<16xi32>) -> tensor<16xi32>
          %1 = tosa.add %0, %x : (tensor<16xi32>, tensor<16xi32>) -> tensor<16xi32>
          return %1 : tensor<16xi32>
        }"""
    )
    report = tosaport.check(tmp_path / "plain.mlir", stage="linalg")
    assert report.ok
    assert [layer.tensor for layer in report.stages[0].layers][:2] == ["%0 = abs", "%1 = add"]


def without_names(program):
    module = program.module.copy()
    for value in (*module.graph.inputs, *(value for op in module.graph.ops for value in op.outputs)):
        value.origins = ()
    return TosaProgram(module.of(module.graph))


def test_a_program_from_another_converter_is_matched_by_position():
    path = shared_model("tiny_kws_int8")
    report = tosaport.check(path, program=without_names(tosaport.load(path)))
    assert report.ok
    assert [layer.tensor for layer in report.stages[0].layers] == ["Identity"]
    assert "judged as one layer" in str(report)


def test_roundings_add_up_in_a_program_that_has_lost_its_names():
    path = shared_model("yunet_qdq_i8")
    program = tosaport.load(path)
    report = tosaport.check(path, program=without_names(program), samples=1)
    assert (report.ok, report.stages[0].bit_exact) == (True, False), report
    damaged, _ = plant(program, "padding", np.random.default_rng(0))
    assert not tosaport.check(path, program=without_names(damaged), samples=1).ok


def test_a_program_of_another_model_is_refused():
    with pytest.raises(ModelError, match="not made from this model"):
        tosaport.check(shared_model("tiny_kws_int8"), program=tosaport.load(shared_model("hello_world_int8")))


def test_a_stage_that_refuses_state_is_named():
    report = tosaport.check(shared_model("okay_nabu"), stage="all", samples=4)
    assert verdicts(report) == {"tosa": True, "linalg": True, "spirv": True, "spirv-graph": False}
    assert report.ok
    assert report.stage("spirv-graph").refused
    assert "not checked: spirv-graph" in str(report)
    with pytest.raises(tosaport.UnsupportedError):
        tosaport.check(shared_model("okay_nabu"), stage="spirv-graph")


def test_lost_state_shows_on_a_later_call():
    path = shared_model("okay_nabu")
    module = tosaport.load(path).module
    module.graph.ops.remove(next(op for op in module.graph.ops if op.name == "variable_write"))
    report = tosaport.check(path, program=TosaProgram(module))
    assert report.first_failure.number == 1
    assert report.stages[0].first_wrong.op == "READ_VARIABLE"


def test_stages_that_cannot_be_run_are_usage_errors():
    path = shared_model("hello_world_int8")
    lowered = tosaport.load(path).lower("linalg")
    assert isinstance(lowered, LinalgProgram)
    with pytest.raises(ModelError, match="would not run the saved program"):
        tosaport.check(path, program=lowered, stage="tosa")
    with pytest.raises(ModelError, match="only the spirv stage runs on Vulkan"):
        tosaport.check(path, stage="linalg", device="vulkan")
    with pytest.raises(ModelError, match='did you mean "linalg"'):
        tosaport.check(path, stage="linlag")


def test_a_fault_that_overriding_tensors_hides_still_fails():
    """The program is right only if its tensors are replaced, as when a kernel reads a stale buffer."""

    class Stale(TosaProgram):
        def run(self, inputs, device="numpy", probe=None):
            def spoil(origin, array):
                override = probe(origin, array)
                return array // 2 if override is None and origin.name == "a" else override

            return super().run(inputs, device, spoil)

    model = parse("g (int32[32] x) => (int32[32] y) { a = Abs (x)  y = Add (a, x) }")
    assert "but by itself" in tosaport.check(model, program=Stale(tosaport.load(model).module)).problems[0]
