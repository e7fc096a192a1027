"""What exporters and quantizers write, and ONNX's node cases do not have."""

import numpy as np
import pytest

import tosaport
from tests.support.onnx_small import Const, assert_like_onnxruntime, ints, one_node, onnxruntime_outputs

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


@pytest.mark.parametrize("size", [(1, 3, 4, 5), (1, 1, 2, 3, 4), (2, 1, 1, 3), (3, 2, 3, 1, 1)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid_with_axes_of_one(size, align_corners):
    theta = np.random.default_rng(0).normal(size=(size[0], len(size) - 2, len(size) - 1)).astype("f4")
    assert_like_onnxruntime(*one_node("AffineGrid", theta, ints(*size), align_corners=align_corners))


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes_weights(quant_type):
    rng = np.random.default_rng(0)
    weights = Const(rng.integers(0, 256, 74, "u1")), Const(rng.random(10, "f4"))
    attrs = {"K": 21, "N": 7, "block_size": 16, "quant_type": quant_type}
    assert_like_onnxruntime(*one_node("MatMulBnb4", np.eye(21, dtype="f4"), *weights, **attrs, **MICROSOFT))


def assert_check_passes_though_onnxruntime_is_off(model, feed, exact):
    assert (onnxruntime_outputs(model, feed)["y0"] != exact).any()
    np.testing.assert_array_equal(tosaport.load(model).run(feed)["y0"], exact)
    assert tosaport.check(model, data=feed).ok


def test_resizing_a_flat_integer_image_keeps_it_flat():
    flat = np.broadcast_to(np.arange(256, dtype="u1").reshape(1, -1, 1, 1), (1, 256, 4, 4)).copy()
    model, feed = one_node("Resize", flat, None, None, ints(1, 256, 9, 7), mode="linear")
    assert_check_passes_though_onnxruntime_is_off(model, feed, np.tile(flat[..., :1, :1], (9, 7)))


def test_adding_zeros_of_a_far_larger_scale_changes_nothing():
    zeros, small = np.full(256, 128, "u1"), np.arange(256, dtype="u1")
    coarse = Const(np.float32(1)), Const(np.uint8(128))
    fine = Const(np.float32(7.403348e-06)), Const(np.uint8(143))
    model, feed = one_node("QLinearAdd", zeros, *coarse, small, *fine, *fine, **MICROSOFT)
    assert_check_passes_though_onnxruntime_is_off(model, feed, small)
