import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import tosaport.onnx_backend as backend
from tests.support.onnx_small import one_node, parse
from tosaport import ModelError, UnsupportedError

X = np.arange(6, dtype="f4").reshape(2, 3)


@pytest.mark.parametrize("stage", ["tosa", "linalg"])
def test_inputs_by_position_or_name_and_outputs_likewise(stage):
    prepared = backend.prepare(one_node("Neg", X)[0], stage=stage)
    for inputs in (X, [X], {"x0": X}):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], -X)
        assert outputs["y0"] is outputs[0]


def test_shapes_and_parameters_may_change_between_calls():
    prepared = backend.prepare(
        parse("g (float[a, b] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
    )
    for x, shape in ((X, [3, 2]), (X, [1, 6]), (X[:, :2], [4, 1]), (X, [3, 2])):
        np.testing.assert_array_equal(prepared.run([x, np.array(shape)])[0], x.reshape(shape), strict=True)


def test_run_node():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(
        backend.run_node(node, [X, np.float32(2)], opset_version=13)[0], np.minimum(X, 2)
    )


def test_what_it_cannot_run():
    model = one_node("NonZero", X)[0]
    assert not backend.is_compatible(model)
    assert backend.is_compatible(one_node("Neg", X)[0])
    assert not backend.supports_device("CUDA")
    with pytest.raises(UnsupportedError):
        backend.prepare(model)
    with pytest.raises(ModelError, match="takes 1 inputs; found 2"):
        backend.run_model(one_node("Neg", X)[0], [X, X])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_under_onnxs_own_runner():
    cases = onnx.backend.test.BackendTest(backend).test_cases["OnnxBackendNodeModelTest"]
    for name in ("add_bcast", "reshape_negative_dim", "slice_neg_steps", "top_k", "hannwindow_expanded"):
        getattr(cases(), f"test_{name}_cpu")()


def test_a_dict_may_replace_an_initializer_that_is_listed_as_an_input():
    text = "g (float[2, 3] x, float[3] w) => (y) { y = Mul(x, w) }"
    prepared = backend.prepare(parse(text, constants={"w": X[0]}))
    np.testing.assert_array_equal(prepared.run({"x": X, "w": X[1]})[0], X * X[1])
    np.testing.assert_array_equal(prepared.run([X])[0], X * X[0])


def test_a_sequence_input_is_refused_whatever_the_other_shapes():
    assert not backend.is_compatible(parse("g (seq(float[n]) s, float[m] x) => (y) { y = Neg(x) }"))
