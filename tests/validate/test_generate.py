import numpy as np
import pytest

import tosaport
from tests.support.onnx_small import parse
from tests.support.tflite_models import ModelBuilder, Spec
from tosaport.loading import load_options, open_model
from tosaport.program import TosaProgram
from tosaport.validate.generate import generate_inputs
from tosaport.validate.sources import open_source


def generated(model, seed=0, index=0):
    source = open_source(open_model(model), load_options())
    return generate_inputs(tosaport.load(model).inputs, seed, source, index)


def test_indices_fill_their_table_and_stay_in_it():
    model = parse(
        "g (int64[1,400] ids) => (float[400,2] y) { flat = Squeeze (ids)  y = Gather (table, flat) }",
        constants={"table": np.zeros((30, 2), np.float32)},
    )
    assert set(generated(model)["ids"].ravel()) == set(range(30))


def test_each_coordinate_has_its_own_limit():
    model = parse("g (float[3,9] x, int64[200,2] at) => (float[200] y) { y = GatherND (x, at) }")
    assert generated(model)["at"].max(axis=0).tolist() == [2, 8]


def test_masks_rates_and_divisors():
    model = parse(
        """g (int64[6,8] attention_mask, int64 sr, int32[99] a, int32[99] b)
            => (int64[6,8] y, int32[99] q) { y = Mul (attention_mask, sr)  q = Div (a, b) }"""
    )
    for index in range(3):
        inputs = generated(model, index=index)
        assert set(inputs["attention_mask"].ravel()) == {0, 1}
        assert inputs["attention_mask"][:, 0].all()
        assert inputs["sr"] == 16000
        assert inputs["b"].all()


def test_a_float_that_is_quantized_fills_the_quantized_range():
    model = parse(
        "g (float[999] x) => (uint8[999] y) { y = QuantizeLinear (x, s, z) }",
        constants={"s": np.array(10, np.float32), "z": np.array(55, np.uint8)},
    )
    x = generated(model)["x"]
    assert -550 <= x.min() < -500
    assert 1950 < x.max() <= 2000


def test_a_seed_repeats(float_model):
    first, again, other = (generated(float_model, seed)["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("op", ["Log", "Acos", "Acosh", "Sqrt"])
def test_inputs_move_into_the_domain_of_the_model(op):
    model = parse(
        f"g (float[64] x) => (int32[64] y) {{ f = {op} (x)  m = Mul (f, k)  y = Cast <to = 6> (m) }}",
        constants={"k": np.array(50, np.float32)},
    )
    report = tosaport.check(model)
    assert report.ok, report


def test_indices_that_are_computed_fall_back_to_small_ones():
    model = parse("g (float[3] x, int64[8] i) => (float[8] y) { j = Add (i, i)  y = Gather (x, j) }")
    assert tosaport.check(model).ok


def test_a_decision_meets_ties():
    def arg_max(last):
        body = f"y = ArgMax <axis = 1, select_last_index = {last}> (x)"
        return parse(f"g (float[40,30] x) => (int64[40,1] y) {{ {body} }}")

    assert not tosaport.check(arg_max(0), program=tosaport.load(arg_max(1))).ok


def test_a_quantized_input_is_narrowed_until_the_kernel_takes_it():
    m = ModelBuilder()
    root = m.op("RSQRT", [m.input((1, 64), "int8", (0.05, -3))], Spec("int8", (0.02, -128), (1, 64)))
    assert tosaport.check(m.build(root)).ok


def test_a_reduction_of_booleans_is_made_to_change():
    assert tosaport.check(parse("g (bool[99] x) => (bool[1] y) { y = ReduceMax (x) }")).ok


def test_inputs_are_narrowed_for_a_program_only_where_integers_are_wide():
    wide = parse("g (int64[64] x) => (int64[64] y) { y = Mul (x, k) }", constants={"k": np.int64(2**29)})
    report = tosaport.check(wide)
    assert (report.ok, "drawn again" in report.notes[-1]) == (True, True)

    class Fussy(TosaProgram):
        def run(self, inputs, device="numpy", probe=None):
            if inputs["x"].min() < 0:
                raise tosaport.RunError("a negative value")
            return super().run(inputs, device, probe)

    model = parse("g (float[64] x) => (float[64] y) { y = Abs (x) }")
    assert "a negative value" in tosaport.check(model, program=Fussy(tosaport.load(model).module)).problems[0]
