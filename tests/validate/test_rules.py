"""What "matches" means: what must fail, and the rounding that must not."""

import numpy as np
import pytest

import tosaport
from tests.support.faults import FAULTS, plant, plant_live
from tests.support.onnx_small import parse
from tests.support.outside import shared, shared_model, shared_names
from tosaport.ir import constant
from tosaport.program import TosaProgram
from tosaport.validate import reduce
from tosaport.validate.generate import generate_inputs


def unary(body, dtype="float", result=None, size=64, **constants):
    text = f"g ({dtype}[{size}] x) => ({result or f'{dtype}[{size}]'} y) {{ {body} }}"
    return parse(text, constants={name: np.asarray(value) for name, value in constants.items()})


def check_as(model, converted_instead, **keywords):
    """Judges the conversion of another model, with the same names, as if it were this one's."""
    return tosaport.check(model, program=tosaport.load(converted_instead), **keywords)


@pytest.mark.parametrize("size", [1e-20, 1.0, 1e20])
def test_the_tolerance_follows_the_magnitude(size):
    def scaled(factor):
        return unary("y = Mul (x, k)", k=np.float32(size * factor))

    assert check_as(scaled(1), scaled(1 + 2e-6)).ok
    assert not check_as(scaled(1), scaled(1 + 1e-3)).ok


def test_the_tolerance_follows_the_dtype():
    def scaled(factor):
        return unary("y = Mul (x, k)", "float16", k=np.float16(factor))

    assert check_as(scaled(1.5), scaled(1.501)).ok
    assert not check_as(scaled(1.5), scaled(1.55)).ok


def test_nans_must_be_in_the_same_places():
    x = np.linspace(-1, 1, 64, dtype=np.float32)
    root = unary("y = Sqrt (x)")
    assert tosaport.check(root, data=x).ok
    report = check_as(root, unary("r = Relu (x)  y = Sqrt (r)"), data=x)
    assert (report.ok, report.stages[0].first_wrong.local.misplaced) == (False, 32)


def test_a_tie_must_break_as_in_the_source():
    first, last = (
        unary(f"y = ArgMax <select_last_index = {flag}> (x)", result="int64[1]", size=4) for flag in (0, 1)
    )
    assert check_as(first, last, data=np.float32([1, 3, 2, 0])).ok
    assert not check_as(first, last, data=np.float32([1, 3, 3, 0])).ok


def test_an_integer_from_a_rounded_float_is_judged_by_its_own_layer():
    def floored(factor):
        return unary("m = Mul (x, k)  y = Cast <to = 6> (m)", result="int32[64]", k=np.float32(factor))

    report = check_as(
        floored(3), floored(np.nextafter(np.float32(3), 0)), data=np.arange(64, dtype=np.float32)
    )
    assert report.ok
    assert report.stages[0].outputs["y"].differing > 0


def test_a_quantizer_may_differ_only_at_a_boundary():
    def quantizer(scale):
        return unary("y = QuantizeLinear (x, s, z)", result="int8[64]", s=np.float32(scale), z=np.int8(0))

    ties = np.arange(64, dtype=np.float32) + 0.5
    at_ties = check_as(quantizer(1), quantizer(1 - 1e-6), data=ties)
    assert (at_ties.ok, at_ties.stages[0].layers[0].verdict) == (True, "rounding")
    elsewhere = check_as(quantizer(1), quantizer(0.99), data=ties - 0.3)
    assert (elsewhere.ok, elsewhere.stages[0].first_wrong.local.max_error) == (False, 1)


@pytest.mark.parametrize("name", ["yunet_qdq_i8", "yunet_qop_u8"])
def test_one_step_away_from_a_boundary_fails_in_quantized_onnx(name):
    module = tosaport.load(shared_model(name)).module
    rescale = [op for op in module.graph.ops if op.name == "rescale" and op.inputs[0].produced_by("conv2d")][
        3
    ]
    rescale.inputs[1] = constant(rescale.inputs[1].data - rescale.inputs[1].data // 400)
    wrong = tosaport.check(shared_model(name), program=TosaProgram(module), samples=1).stages[0].first_wrong
    assert (wrong.name, wrong.local.max_error) == (rescale.origin.name, 1)


def test_amplified_rounding_passes_and_is_named():
    def cancelling(factor):
        return unary(
            "m = Mul (x, k)  d = Sub (m, x)  y = Mul (d, big)", k=np.float32(factor), big=np.float32(1e4)
        )

    report = check_as(cancelling(1.0001), cancelling(1.0001 + 2.4e-7))
    assert (report.ok, report.stages[0].amplified) == (True, ["y"])


def test_small_errors_that_add_up_fail():
    def chain(factor):
        steps = "  ".join(f"t{index + 1} = Mul (t{index}, k)" for index in range(40))
        return unary(f"t0 = Neg (x)  {steps}  y = Neg (t40)", k=np.float32(factor))

    assert "add up to more than rounding explains" in check_as(chain(1.01), chain(1.01008)).problems[0]


def test_a_huge_mask_does_not_hide_a_fault():
    def masked(shift):
        mask = np.where(np.arange(64) % 2, -1e9, shift * np.arange(64)).astype(np.float32)
        return unary("m = Add (x, mask)  y = Softmax (m)", mask=mask)

    assert not check_as(masked(0.0), masked(0.01)).ok


@pytest.mark.parametrize("figures", [False, True])
def test_a_mask_does_not_widen_the_tolerance_of_the_values_beside_it(figures):
    def masked(factor):
        mask = np.where(np.arange(64) % 2, -1e9, 0).astype(np.float32)
        return unary("m = Mul (x, k)  y = Add (m, mask)", k=np.float32(factor), mask=mask)

    program = tosaport.load(masked(3.3))
    for value in (value for op in program.module.graph.ops[:-1] for value in op.outputs):
        value.origins = ()
    assert not tosaport.check(masked(3), program=program, figures=figures).ok


def test_a_row_that_is_all_mask_does_not_excuse_the_other_rows():
    def softmax(body):
        return parse(f"g (float[2,8] x) => (float[2,8] y) {{ {body} }}", constants={"k": np.float32(1.1)})

    x = np.float32([np.linspace(-2, 2, 8), np.full(8, -1e9)])
    assert not check_as(softmax("y = Softmax (x)"), softmax("m = Mul (x, k)  y = Softmax (m)"), data=x).ok


@pytest.mark.parametrize("figures", [False, True])
def test_swapped_outputs_do_not_hide_behind_rounding(figures):
    model = parse("g (float[64] x) => (float[64] a, float[64] b) { a = Erf (x)  b = Tanh (x) }")
    module = tosaport.load(model).module
    assert all(layer.accumulated.differing for layer in tosaport.check(model).stages[0].layers)
    module.graph.outputs.reverse()
    assert not tosaport.check(model, program=TosaProgram(module), figures=figures).ok


@pytest.mark.parametrize("name", ["tiny_kws_int8", "tiny_resnet_f32", "yunet_qdq_i8"])
def test_the_verdict_is_the_same_without_figures(name):
    path = shared_model(name)
    program = tosaport.load(path)
    for candidate in (program, plant(program, "padding", np.random.default_rng(0))[0]):
        brief, full = (tosaport.check(path, program=candidate, samples=1, figures=on) for on in (False, True))
        assert (brief.ok, str(brief)) == (candidate is program, str(full))


def test_the_ill_conditioned_model_passes():
    report = tosaport.check(shared("models/onnx/basic_pitch.onnx"), samples=2)
    assert report.ok, report
    assert report.stages[0].amplified


def test_roundings_inside_a_loop_pass_and_a_fault_there_fails():
    path, shapes = shared_model("tract_qlstm"), {"input": (3, 3)}
    assert tosaport.check(path, shapes=shapes, samples=6).ok
    module = tosaport.load(path, shapes=shapes).module
    for op in (op for op in module.graph.walk() if op.name == "rescale"):
        op.inputs[1] = constant(op.inputs[1].data - op.inputs[1].data // 4)
    assert not tosaport.check(path, program=TosaProgram(module)).ok


@pytest.mark.parametrize("body", ["y = Mul (x, zero)", "y = Identity (table)"])
def test_constant_outputs_prove_nothing(body):
    report = tosaport.check(unary(body, zero=np.float32(0), table=np.arange(64, dtype=np.float32)))
    assert not report.ok
    assert "only constant tensors were compared" in report.problems[0]


def test_constant_outputs_pass_on_the_tensors_before_them():
    report = tosaport.check(unary("e = Exp (x)  y = Sign (e)"))
    assert report.ok
    assert "outputs were constant" in report.notes[-1]


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize(
    "name", ["tiny_kws_int8", "tiny_resnet_int8", "tiny_vww_int8", "mbv1_025_u8", "person_detect_int8"]
)
def test_planted_faults_are_named_and_reduced(name, kind):
    path, rng = shared_model(name), np.random.default_rng(0)
    program = tosaport.load(path)
    samples = [generate_inputs(program.inputs, index=index) for index in range(2)]
    for _ in range(2):
        damaged, node, _ = plant_live(program, kind, rng, samples)
        stage = tosaport.check(path, program=damaged, data=samples).stages[0]
        assert [layer.name for layer in stage.layers if not layer.ok] == [node]
        small = reduce(path, program=damaged, data=samples)
        assert ([op.name for op in small.nodes], small.failure.first_wrong.name) == ([node], node)


@pytest.mark.parametrize("relative", shared_names("traps/*.npz"))
def test_no_trap_fails_falsely(relative):
    data = shared(relative)
    model = next(path for path in data.parent.glob(f"{data.stem}.*") if path != data)
    for report in (tosaport.check(model), tosaport.check(model, data=data)):
        assert report.ok, report


def test_float16_that_the_reference_keeps_in_float32_between_nodes():
    model = parse(
        "g (float16[400,6] x) => (float16[400,6] y) { s = Add (x, big)  y = Softmax (s) }",
        constants={"big": np.array(60, np.float16)},
    )
    report = tosaport.check(model)
    assert report.ok, report
    assert report.stages[0].layers[-1].local.max_error > 5e-3
