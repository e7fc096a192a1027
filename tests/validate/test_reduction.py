import numpy as np
import onnx
import pytest

import tosaport
from tests.support.faults import damage_linalg_body, damage_spirv_instruction, plant
from tests.support.onnx_small import parse
from tests.support.outside import shared_model
from tosaport import ModelError, loading
from tosaport.program import TosaProgram
from tosaport.validate import reduce
from tosaport.validate.reduction import minimize

CHAIN = (
    "g (float[32] x) => (float[32] y) { a = Neg (x)  b = Exp (a)  c = Floor (b)  d = Sin (c)  y = Abs (d) }"
)


def break_converter(monkeypatch, is_hit):
    """Makes every conversion turn the FLOORs that `is_hit` picks into CEILs."""
    finish = loading.finish_import

    def faulty(module, *arguments, **keywords):
        finish(module, *arguments, **keywords)
        for op in module.graph.ops:
            if op.name == "floor" and is_hit(op):
                op.name = "ceil"

    monkeypatch.setattr(loading, "finish_import", faulty)


@pytest.mark.parametrize(
    ("is_hit", "left"),
    [(lambda op: True, ["Floor"]), (lambda op: op.inputs[0].produced_by("exp"), ["Exp", "Floor"])],
)
def test_a_converter_fault_keeps_only_the_nodes_that_it_needs(is_hit, left, monkeypatch, tmp_path):
    break_converter(monkeypatch, is_hit)
    model, inputs = reduce(parse(CHAIN)).save(tmp_path / "small.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in onnx.load(model).graph.node] == left
    assert tosaport.check(model, data=inputs).stages[0].first_wrong.op == "Floor"
    monkeypatch.undo()
    assert tosaport.check(model, data=inputs).ok


def test_a_qdq_layer_keeps_its_quantizers(qdq_model, tmp_path):
    damaged, node = plant(tosaport.load(qdq_model), "padding", np.random.default_rng(0))
    small = reduce(qdq_model, program=damaged)
    model, inputs, program = small.save(tmp_path / "small.onnx")
    assert [op.name for op in small.ops] == [node]
    assert tosaport.check(model, data=inputs).ok
    assert tosaport.check(model, data=inputs, program=program).stages[0].first_wrong.name == node


def test_a_linalg_fault_is_cut_out_of_the_saved_program(tmp_path):
    path = shared_model("tiny_resnet_int8")
    damaged, node = damage_linalg_body(tosaport.load(path).lower("linalg"), "arith.maxsi", "arith.minsi")
    model, inputs, program = reduce(path, program=damaged).save(tmp_path / "small.tflite")
    assert model.stat().st_size < path.stat().st_size / 10
    assert tosaport.check(model, data=inputs, program=program).stage("linalg").first_wrong.name == node


def test_a_fault_in_state_keeps_the_calls_that_lead_to_it(tmp_path):
    path = shared_model("okay_nabu")
    module = tosaport.load(path).module
    module.graph.ops.remove(next(op for op in module.graph.ops if op.name == "variable_write"))
    model, inputs, program = reduce(path, program=TosaProgram(module)).save(tmp_path / "small.tflite")
    assert tosaport.check(model, data=inputs, program=program).first_failure.number == 1
    assert tosaport.check(model, data=inputs).ok


def test_saved_kernels_give_the_layer_and_say_that_they_were_not_cut(float_model):
    kernels = damage_spirv_instruction(tosaport.load(float_model).lower("spirv"), 129, 131)
    small = reduce(float_model, program=kernels)
    assert (small.ops[0].name, small.program) == ("first", None)
    assert "cannot be cut" in str(small)


def test_a_model_that_passes_has_nothing_to_reduce(float_model):
    with pytest.raises(ModelError, match="nothing to reduce"):
        reduce(float_model)


def test_minimize_keeps_just_what_fails():
    assert minimize(range(50), lambda kept: {7, 8, 41} <= set(kept)) == [7, 8, 41]


def test_a_model_that_does_not_convert_is_cut_to_the_refused_node(tmp_path):
    model = parse("g (float[8] x) => (int64[1,?] y) { a = Relu (x)  b = NonZero (a)  y = Neg (b) }")
    small, inputs = reduce(model, data=np.arange(-4, 4)).save(tmp_path / "small.onnx")
    assert [node.op_type for node in onnx.load(small).graph.node] == ["NonZero"]
    assert np.load(inputs)["a"].tolist() == [0, 0, 0, 0, 0, 1, 2, 3]
    with pytest.raises(tosaport.UnsupportedError, match="NonZero"):
        tosaport.load(small)


@pytest.mark.parametrize("name", ["audio_preprocessor_int8", "qonnx_espcn"])
def test_so_is_one_with_custom_operators_that_no_runtime_has(name):
    small = reduce(shared_model(name))
    assert len(small.ops) == 1
    with pytest.raises(tosaport.UnsupportedError):
        tosaport.load(small.model)
