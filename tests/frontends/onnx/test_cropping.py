"""Resize with a run-time roi, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.onnx_small import (
    assert_like_onnxruntime,
    generators,
    ints,
    one_node,
    parse,
    refusal_of,
    sample,
)
from tests.support.tosa_judges import assert_strict_tosa

CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -7.0}
NEAREST = [{"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
SIZES = st.sampled_from([1, 2, 3, 4, 8, 13])  # onnxruntime does not crop an axis that keeps its size


@given(generators, st.sampled_from([{"mode": "linear"}] * 3 + NEAREST), SIZES, SIZES)
def test_a_run_time_box(rng, attrs, height, width):
    roi = np.float32(rng.integers(-2, 13, 4) / 10)
    inputs = sample(rng, (2, 3, 7, 11)), roi, None, ints(height, width)
    assert_like_onnxruntime(*one_node("Resize", *inputs, axes=[2, 3], **CROP, **attrs), atol=1e-5)


def test_axes_that_the_box_leaves_whole_cost_nothing():
    text = """g (float[2, 3, 7, 11] x, float[2] low, float[2] high) => (y) {
        roi = Concat<axis = 0>(zeros, low, ones, high)
        y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, "", sizes)
    }"""
    constants = {"zeros": np.zeros(2, "f4"), "ones": np.ones(2, "f4"), "sizes": np.array([2, 3, 4, 5])}
    x = sample(np.random.default_rng(0), (2, 3, 7, 11))
    feed = {"x": x, "low": np.float32([0.1, 0.3]), "high": np.float32([1, 1.2])}
    program = assert_like_onnxruntime(parse(text, constants=constants), feed, atol=1e-5)
    assert [op.name for op in program.module.graph.ops].count("gather") == 4
    assert_strict_tosa(program)


@pytest.mark.parametrize(("dtype", "mode"), [("uint8", "linear"), ("float32", "cubic")])
def test_other_filters_need_a_constant_box(dtype, mode):
    inputs = np.zeros((4, 4), dtype), np.float32([0, 0, 1, 1]), None, ints(2, 2)
    assert "--const x1=VALUE" in str(refusal_of(one_node("Resize", *inputs, mode=mode, **CROP)[0]))
