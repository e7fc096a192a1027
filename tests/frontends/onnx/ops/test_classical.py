"""Feature preprocessing, linear models and tree ensembles against onnxruntime."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosaport
from tests.support.onnx_small import assert_like_onnxruntime, generators, one_node, parse, refusal_of, sample
from tests.support.tosa_judges import assert_strict_tosa
from tosaport.frontends.onnx.forests import MODES

ML = {"domain": "ai.onnx.ml", "opset": 4}
FLOATS = np.array([[0, 0, 0], [-1, -2, -4], [2.5, 1, 7]], "f4")
GAPS = np.array([[np.nan, 1, 2.5], [7, np.nan, 0]], "f4")
INTEGERS = np.array([[3, -1, 7], [0, 7, 3]])


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        *(("Normalizer", [x], {"norm": n}) for n in ("MAX", "L1", "L2") for x in (FLOATS, INTEGERS[0])),
        ("Imputer", [GAPS], {"imputed_value_floats": [4.0, 5.0, 6.0], "replaced_value_float": np.nan}),
        ("Imputer", [INTEGERS], {"imputed_value_int64s": [9], "replaced_value_int64": 7}),
        ("FeatureVectorizer", [GAPS, GAPS], {"inputdimensions": [2, 4]}),
        ("OneHotEncoder", [FLOATS], {"cats_int64s": [7, 2, -1]}),
        ("LabelEncoder", [INTEGERS], {"keys_int64s": [7, 3], "values_floats": [0.5, 1.5]}),
        ("LabelEncoder", [GAPS], {"keys_floats": [np.nan, 1.0], "values_int64s": [5, 6], "default_int64": 8}),
        ("LinearRegressor", [FLOATS], {"coefficients": [1.0, 2, 3, 4, 5, 7], "targets": 2}),
        ("LinearRegressor", [FLOATS], {"coefficients": [1.0, 2, 3], "intercepts": [0.5]}),
    ],
)
def test_operators(op, inputs, attrs):
    assert_like_onnxruntime(*one_node(op, *inputs, **attrs, **ML))


def test_the_first_of_repeated_keys_wins_before_opset_4():
    attrs = {"keys_int64s": [7, 3, 7], "values_int64s": [1, 2, 4]}
    assert_like_onnxruntime(*one_node("LabelEncoder", INTEGERS, **attrs, domain="ai.onnx.ml", opset=2))


def test_feature_preprocessing():
    model = parse("""
        g (float[2, 3] x, int64[2] i) => (float[2, 2] y, float[2, 3] z) {
            s = ai.onnx.ml.Scaler<offset = [1.0, 2.0, 3.0], scale = [0.5, 2.0, -1.0]>(x)
            y = ai.onnx.ml.ArrayFeatureExtractor(s, i)
            z = ai.onnx.ml.Binarizer<threshold = 0.5>(s)
        }
    """)
    assert_like_onnxruntime(model, {"x": np.arange(6, dtype="f4").reshape(2, 3), "i": np.array([2, 0])})


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
def test_linear_classifier(transform):
    weights = {"coefficients": [1.0, -2, 0.5, -1, 2, 0.25], "intercepts": [0.0, 0.5]}
    attrs = {"classlabels_ints": [4, 9], "post_transform": transform}
    assert_like_onnxruntime(*one_node("LinearClassifier", FLOATS, outputs=2, **weights, **attrs, **ML))


def forest(rng, votes, targets, lowest_vote=-2):
    """The attributes of three random trees on three features. A leaf votes for some of the targets."""
    attrs = defaultdict(list)

    def append(prefix, **fields):
        for name, value in fields.items():
            attrs[f"{prefix}_{name}"].append(value)

    for tree in range(3):
        node, count = 0, 1
        while node < count:
            is_leaf = count > 12 or rng.random() < 0.3
            append("nodes", treeids=tree, nodeids=node, featureids=int(rng.integers(3)))
            append("nodes", modes="LEAF" if is_leaf else str(rng.choice(MODES)))
            append("nodes", values=rng.integers(-2, 3) / 4, missing_value_tracks_true=int(rng.integers(2)))
            append("nodes", truenodeids=0 if is_leaf else count, falsenodeids=0 if is_leaf else count + 1)
            for target in rng.permutation(targets)[: rng.integers(1, targets + 1)] if is_leaf else ():
                append(votes, treeids=tree, nodeids=node, ids=int(target))
                append(votes, weights=rng.integers(lowest_vote, 3) / 8)
            node, count = node + 1, count + 2 * (not is_leaf)
    return attrs


def samples(rng):
    return np.where(rng.random((30, 3)) < 0.2, np.nan, sample(rng, (30, 3), span=1))


@given(generators, st.integers(1, 3), st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]))
def test_tree_regressor(rng, targets, aggregate):
    attrs = {"n_targets": targets, "aggregate_function": aggregate}
    attrs |= {"base_values": [0.5]} if targets == 1 else {}  # onnxruntime adds none to a target without votes
    trees = forest(rng, "target", targets)
    assert_like_onnxruntime(*one_node("TreeEnsembleRegressor", samples(rng), **trees, **attrs, **ML))


@given(
    generators, st.sampled_from([2, 4]), st.sampled_from(["NONE", "LOGISTIC"]), st.booleans(), st.booleans()
)
def test_tree_classifier(rng, classes, transform, has_base, is_positive):
    scores = 1 if classes == 2 else classes
    trees = forest(rng, "class", scores, 0 if is_positive and transform == "NONE" else -2)
    trees["class_weights"][0] = -1.0 if transform == "LOGISTIC" else 0.25
    attrs = {"classlabels_int64s": [7, 3, 5, 1][:classes], "post_transform": transform}
    attrs |= {"base_values": [0.125] * scores} if has_base else {}
    assert_like_onnxruntime(
        *one_node("TreeEnsembleClassifier", samples(rng), outputs=2, **trees, **attrs, **ML)
    )


def test_a_forest_is_valid_tosa_and_a_cycle_is_not_walked():
    rng = np.random.default_rng(0)
    trees = forest(rng, "target", 1)
    assert_strict_tosa(tosaport.load(one_node("TreeEnsembleRegressor", GAPS, n_targets=1, **trees, **ML)[0]))
    trees["nodes_truenodeids"] = trees["nodes_nodeids"]
    assert "has a cycle" in str(
        refusal_of(one_node("TreeEnsembleRegressor", GAPS, n_targets=1, **trees, **ML)[0])
    )


def test_string_labels_and_dictionaries_can_be_cut_off():
    model = parse("""g (float[3, 3] x) => (label, named) {
        label, scores = ai.onnx.ml.LinearClassifier<
            coefficients = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0], classlabels_strings = ["no", "yes"]
        >(x)
        named = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(scores)
    }""")
    assert "--outputs scores," in refusal_of(model).problems[0].todo
    scores = tosaport.load(model, outputs=["scores"]).run({"x": FLOATS})["scores"]
    np.testing.assert_array_equal(scores, FLOATS[:, :2])
