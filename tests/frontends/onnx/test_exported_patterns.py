"""What exporters and quantizers write, and ONNX's node cases do not have."""

import numpy as np
import pytest

import tosaport
from tests.support.onnx_small import (
    Const,
    assert_like_onnxruntime,
    ints,
    one_node,
    onnxruntime_outputs,
    parse,
    refusal_of,
)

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


def test_onnxruntime_operators_need_no_opset_import():
    model, feed = one_node("Gelu", np.float32([-1, 2]), **MICROSOFT)
    model.opset_import[0].domain, model.opset_import[0].version = "", 17
    assert_like_onnxruntime(model, feed)


@pytest.mark.parametrize("scale", ["0", "-0.5", "nan", "inf"])
@pytest.mark.parametrize(("op", "dtype"), [("QuantizeLinear", "f4"), ("DequantizeLinear", "i1")])
def test_a_scale_that_means_nothing_is_an_error(op, dtype, scale):
    model, _ = one_node(op, np.zeros(2, dtype), Const(np.float32(scale)))
    with pytest.raises(tosaport.ModelError, match=f"(?s){op}.*must be positive and finite; found {scale}"):
        tosaport.load(model)


def test_check_allows_for_a_mask_that_overflows_in_onnxruntime():
    model = parse(
        """g(int16[2] scores, int16[2] mask) => (int16[2] y)
        <float fine = {1e-4}, float coarse = {1.0384911e34}, int16 zero = {0}> {
            a = DequantizeLinear(scores, fine)
            b = DequantizeLinear(mask, coarse)
            sum = Add(a, b)
            y = QuantizeLinear(sum, coarse, zero)
        }"""
    )
    feed = {"scores": np.int16([5, 5]), "mask": np.int16([0, -32767])}
    assert onnxruntime_outputs(model, feed)["y"][1] == -32768
    assert tosaport.check(model, data=feed).ok


def masked_assignment(values, tested="x"):
    """`x[tested > 0.5] = new`, where the nodes in `values` make `new`."""
    return parse(
        f"""g(float[3,4] x, float[3,4] y, float[3] rows) => (float[3,4] z)
        <float half = {{0.5}}, int64[1] flat = {{-1}}, int64[1] zero = {{0}}, int64[1] one = {{1}},
         int64[1] four = {{4}}> {{
            mask = Greater({tested}, half)
            found = NonZero(mask)
            at = Transpose<perm = [1, 0]>(found)
            count = Shape<end = 1>(at)
            {values}
            z = ScatterND(x, at, new)
        }}"""
    )


@pytest.mark.parametrize(
    ("values", "tested"),
    [
        ("all = Expand(half, count) new = Reshape(all, flat)", "x"),
        ("top = ReduceMax(y) all = Expand(top, count) new = Reshape(all, flat)", "y"),
        ("shape = Concat<axis = 0>(count, four) new = Expand(half, shape)", "rows"),
        ("a = GatherND(x, at) b = GatherND(y, at) c = Log(a) new = Div(b, c)", "x"),
        ("a = GatherND(y, at) b = Mul(a, half) c = Reshape(b, flat) new = Slice(c, zero, count, zero)", "x"),
        ("m = Reshape(mask, flat) ones = Cast<to = 7>(m) n = ReduceSum(ones) new = Expand(half, n)", "x"),
        ("all = Reshape(y, flat) new = Slice(all, zero, count)", "x"),
        ("new = Slice(y, zero, count, zero, one)", "rows"),
    ],
)
def test_assignment_through_a_mask(values, tested):
    rng, model = np.random.default_rng(1), masked_assignment(values, tested)
    x, y = rng.normal(size=(2, 3, 4)).astype("f4")
    assert_like_onnxruntime(model, {"x": x, "y": y, "rows": np.float32([1, 0, 1])})
    assert tosaport.check(model).ok


@pytest.mark.parametrize(
    "values",
    [
        "all = Reshape(y, flat) new = Slice(all, one, count)",
        "a = GatherND(y, at) first = Slice(a, zero, one) new = Expand(first, count)",
        "a = GatherND(y, at) top = ReduceMax(a) new = Sub(a, top)",
        "other = Greater(y, half) f = NonZero(other) t = Transpose(f) new = GatherND(y, t)",
    ],
)
def test_an_assignment_that_moves_values_between_places_is_refused(values):
    assert refusal_of(masked_assignment(values)).problems
