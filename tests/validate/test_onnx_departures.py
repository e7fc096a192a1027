"""`check` passes a right conversion where onnxruntime, left to itself, gives another answer."""

import numpy as np
import pytest
from onnx import numpy_helper

import tosaport
from tests.support.onnx_small import Const, ints, one_node, onnxruntime_outputs, parse

NAN, INF = np.nan, np.inf
GAPS = np.float32([[1, NAN, 3], [NAN, 1, 2], [INF, -INF, NAN], [INF, 0, -INF]])
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [1.0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 1],
    "target_weights": [1.0, 2],
}


def assert_passes_though_onnxruntime_differs(model, feed, expected):
    ours = next(iter(tosaport.load(model).run(feed).values()))
    np.testing.assert_allclose(ours, expected, rtol=1e-5)
    theirs = next(iter(onnxruntime_outputs(model, feed).values()))
    assert not np.allclose(theirs, expected, equal_nan=True)
    report = tosaport.check(model, data=feed)
    assert report.ok, report
    assert report.reference.startswith("onnxruntime")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ArgMax", "ArgMin"])
def test_a_nan_wins_along_an_axis(op, opset, dtype):
    x, is_reduction = GAPS.astype(dtype), op.startswith("Reduce")
    inputs = [ints(1)] if is_reduction and opset >= 18 else []
    attrs = {} if inputs else {"axes": [1]} if is_reduction else {"axis": 1}
    expected = getattr(np, op.lower().removeprefix("reduce"))(x, axis=1, keepdims=True)
    assert_passes_though_onnxruntime_differs(*one_node(op, x, *inputs, opset=opset, **attrs), expected)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [("GlobalMaxPool", {}), *(("MaxPool", {"kernel_shape": [3], "outputs": count}) for count in (1, 2))],
)
def test_a_nan_wins_in_a_pool(op, attrs):
    x = GAPS[None]
    assert_passes_though_onnxruntime_differs(*one_node(op, x, **attrs), x.max(2, keepdims=True))


def test_a_nan_wins_in_hardmax():
    assert_passes_though_onnxruntime_differs(*one_node("Hardmax", GAPS), np.eye(3)[GAPS.argmax(1)])


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_a_nan_wins_in_a_scatter(reduction):
    x, updates = np.float32([NAN, 1, 2]), np.float32([1, NAN, 3])
    model, feed = one_node("ScatterElements", x, ints(0, 1, 2), updates, reduction=reduction)
    assert_passes_though_onnxruntime_differs(model, feed, getattr(np, reduction)([x, updates], axis=0))


@pytest.mark.parametrize("bounds", ["gap", '"", gap', "zero, gap"])
def test_a_nan_as_a_bound(bounds):
    text = f"g (float[2] x, float gap) => (y) {{ c = Clip(x, {bounds})  y = Concat<axis = 0>(x, c) }}"
    model, feed = (
        parse(text, constants={"zero": np.float32(0)}),
        {"x": np.float32([1, 5]), "gap": np.array(NAN, "f4")},
    )
    assert_passes_though_onnxruntime_differs(model, feed, [1, 5, NAN, NAN])


def test_a_program_that_drops_a_nan_still_fails():
    model, feed = one_node("ReduceMax", GAPS, ints(1))
    dropping = parse(
        """g (float[4, 3] x0) => (y0) {
            gaps = IsNaN(x0)  filled = Where(gaps, zero, x0)  y0 = ReduceMax(filled, axes)
        }""",
        constants={"zero": np.float32(0), "axes": np.array([1])},
    )
    assert not tosaport.check(model, data=feed, program=tosaport.load(dropping)).ok


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_negative_index_selects_nothing_before_opset_11(dtype):
    model, feed = one_node("OneHot", np.array([-1, 1], dtype), ints(3), ints(0, 1), opset=9)
    assert_passes_though_onnxruntime_differs(model, feed, [[0, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize("aggregate", ["SUM", "MIN"])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_a_target_without_votes_gets_its_base_value(aggregate, transform):
    attrs = {"base_values": [0.5, -1], "aggregate_function": aggregate, "post_transform": transform}
    model, feed = one_node(
        "TreeEnsembleRegressor",
        np.float32([[0], [2]]),
        domain="ai.onnx.ml",
        opset=3,
        n_targets=2,
        **STUMP,
        **attrs,
    )
    scores = np.array([[1.5, -1], [0.5, 1]])
    expected = scores if transform == "NONE" else 1 / (1 + np.exp(-scores))
    assert_passes_though_onnxruntime_differs(model, feed, expected)


@pytest.mark.parametrize(
    ("opset", "keys"),
    [
        (2, {"keys_floats": [0.0, NAN]}),
        (4, {"keys_floats": [NAN, NAN]}),
        (4, {"keys_tensor": numpy_helper.from_array(np.float32([NAN, NAN]))}),
    ],
)
def test_label_encoder_keys(opset, keys):
    attrs = {"values_int64s": [5, 6], "default_int64": 8, **keys}
    model, feed = one_node("LabelEncoder", np.float32([NAN, 1]), domain="ai.onnx.ml", opset=opset, **attrs)
    assert_passes_though_onnxruntime_differs(model, feed, [6, 8])


@pytest.mark.parametrize("body", ["{}", "y = If(yes) <then_branch = {0}, else_branch = {0}>"])
def test_a_crop_along_an_axis_that_keeps_its_size(body):
    attrs = 'mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"'
    crop = f'Resize<{attrs}>(x, roi, "", sizes)'
    inner = f"y = {crop}" if body == "{}" else f"b () => (float[1, 1, 2, 5] z) {{ z = {crop} }}"
    constants = {"roi": np.float32([0, 0, 0, 0.25, 1, 1, 1, 0.75]), "sizes": np.array([1, 1, 2, 5])}
    text = f"g (float[1, 1, 3, 5] x) => (float[1, 1, 2, 5] y) {{ {body.format(inner)} }}"
    model = parse(text, constants={**constants, "yes": np.array(True)})
    x = np.arange(15, dtype=np.float32).reshape(1, 1, 3, 5)
    assert_passes_though_onnxruntime_differs(model, {"x": x}, x[..., ::2, :1] + np.linspace(1, 3, 5))


def test_packed_zero_points_count_when_weights_have_group_indices():
    rng = np.random.default_rng(0)
    weights, zero_points = rng.integers(0, 16, (3, 48), np.uint8), rng.integers(0, 16, (3, 4), np.uint8)
    scales, groups = np.float32(rng.uniform(1, 2, (3, 3))), np.int32(rng.permutation(48) // 16)
    packed, packed_zeros = (fields[:, ::2] | fields[:, 1::2] << 4 for fields in (weights, zero_points))
    inputs = map(Const, (packed.reshape(3, 3, 8), scales.ravel(), packed_zeros.ravel(), groups))
    attrs = {"K": 48, "N": 3, "block_size": 16, "bits": 4, "domain": "com.microsoft", "opset": 1}
    model, feed = one_node("MatMulNBits", np.eye(48, dtype=np.float32), *inputs, **attrs)
    expected = (np.float32(weights) - zero_points[:, groups]) * scales[:, groups]
    assert_passes_though_onnxruntime_differs(model, feed, expected.T)


@pytest.mark.parametrize("kind", ["uint8", "int8"])
@pytest.mark.parametrize("attributes", ['mode = "cubic"', 'mode = "linear", antialias = 1'])
@pytest.mark.parametrize("size", [4, 7, 24])
def test_filtered_integers_keep_onnxruntime_as_the_reference(kind, attributes, size):
    model = parse(
        f"""g ({kind}[1,3,12,12] x) => ({kind}[1,3,{size},{size}] y) {{
            y = Resize <{attributes}> (x, "", "", sizes)
        }}""",
        constants={"sizes": np.array([1, 3, size, size])},
    )
    report = tosaport.check(model)
    assert (report.ok, report.reference.startswith("onnxruntime")) == (True, True), report


def test_float16_quotient_that_rounds_up_to_a_whole_number():
    """1.5 / 0.3 is 5 in float16, and just under that in the float32 that onnxruntime gives to Floor."""
    text = "g (float16[3] x) => (float16[3] y) {{ q = Div (x, d)  y = {} (q) }}"
    model, wrong = (parse(text.format(op), constants={"d": np.float16(0.3)}) for op in ("Floor", "Ceil"))
    data = {"x": np.float16([1.5, 1, 2])}
    assert tosaport.load(model).run(data)["y"].tolist() == np.floor(data["x"] / np.float16(0.3)).tolist()
    assert tosaport.check(model, data=data).ok
    assert not tosaport.check(model, data=data, program=tosaport.load(wrong)).ok
