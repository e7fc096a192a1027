"""Reductions, scans, ranking, transforms and determinants against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.onnx_small import (
    Const,
    assert_like_onnxruntime,
    axes_of,
    generators,
    ints,
    maybe_const,
    one_node,
    sample,
    shapes,
)

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@given(st.data(), generators, shapes(max_size=4), st.sampled_from([9, 13, 18]), st.booleans())
@pytest.mark.parametrize("kind", REDUCTIONS)
def test_reduce(kind, data, rng, shape, opset, keepdims):
    dtype = "float32" if "Log" in kind else data.draw(st.sampled_from(["float32", "int32", "int64"]))
    x = sample(rng, shape, dtype, 1 if kind == "Prod" else 9)
    axes = data.draw(st.lists(axes_of(len(shape)), unique_by=lambda axis: axis % len(shape)))
    if opset >= (13 if kind == "Sum" else 18):
        inputs, attrs = [ints(*axes)], {"noop_with_empty_axes": data.draw(st.booleans())}
    else:
        inputs, attrs = [], {"axes": axes} if axes else {}
    x = maybe_const(data.draw, np.abs(x) if kind == "LogSum" else x)
    assert_like_onnxruntime(*one_node(f"Reduce{kind}", x, *inputs, keepdims=keepdims, opset=opset, **attrs))


def test_a_scalar_may_be_reduced_along_its_last_axis():
    model, feed = one_node("ReduceL1", np.float32(-3), np.array([-1]))
    assert_like_onnxruntime(model, feed, constants={"x1": [-1]})


def test_log_sum_exp_does_not_overflow():
    x = np.array([[1000, 1001], [-1000, -1001], [-np.inf, 0]], "f4")
    assert_like_onnxruntime(*one_node("ReduceLogSumExp", x, ints(1)))


@given(st.data(), generators, shapes(), st.sampled_from(["float32", "int32", "int8", "uint8"]), st.booleans())
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_arg_extremes(op, data, rng, shape, dtype, last):
    attrs = {"axis": data.draw(axes_of(len(shape))), "keepdims": data.draw(st.booleans())}
    x = maybe_const(data.draw, sample(rng, shape, dtype, 2))
    assert_like_onnxruntime(*one_node(op, x, select_last_index=last, **attrs))


@given(
    st.data(),
    generators,
    shapes(max_size=9),
    st.sampled_from(["float32", "int64"]),
    st.booleans(),
    st.booleans(),
)
def test_cumsum(data, rng, shape, dtype, exclusive, reverse):
    x, axis = (
        maybe_const(data.draw, sample(rng, shape, dtype)),
        Const(np.array(data.draw(axes_of(len(shape))))),
    )
    assert_like_onnxruntime(*one_node("CumSum", x, axis, exclusive=exclusive, reverse=reverse))


@given(
    st.data(),
    generators,
    shapes(max_rank=3, max_size=9),
    st.sampled_from(["float32", "int64"]),
    st.booleans(),
)
def test_top_k(data, rng, shape, dtype, largest):
    axis = data.draw(axes_of(len(shape)))
    x, k = maybe_const(data.draw, sample(rng, shape, dtype, 2)), data.draw(st.integers(1, shape[axis]))
    assert_like_onnxruntime(*one_node("TopK", x, ints(k), axis=axis, largest=largest, outputs=2))


@pytest.mark.parametrize(("dtype", "largest"), [("float32", 1), ("float32", 0), ("int32", 1)])
def test_top_k_of_a_long_axis_with_ties_and_extremes(dtype, largest):
    x = sample(np.random.default_rng(0), (2, 1500), dtype, 50)
    x[:, ::7], x[:, 3::11] = (np.inf, -np.inf) if dtype == "float32" else (2**31 - 1, -(2**31))
    assert_like_onnxruntime(*one_node("TopK", x, ints(1500), largest=largest, outputs=2))


@given(st.data(), generators, shapes(1, 2, 12), st.sampled_from([17, 20]), st.sampled_from(["", "FP+INT"]))
def test_dft(data, rng, shape, opset, target):
    inverse, is_complex = data.draw(st.booleans()), data.draw(st.booleans())
    onesided = data.draw(st.booleans()) and not inverse and not is_complex
    x, axis = sample(rng, (2, *shape, 1 + is_complex)), data.draw(st.integers(1, len(shape)))
    length = data.draw(st.sampled_from([None, Const(np.array(shape[axis - 1] + 3))]))
    inputs, attrs = ([Const(np.array(axis))], {}) if opset == 20 else ([], {"axis": axis})
    model, feed = one_node(
        "DFT", x, length, *inputs, inverse=inverse, onesided=onesided, opset=opset, **attrs
    )
    assert_like_onnxruntime(model, feed, atol=1e-3, target=target and f"TOSA-1.0+{target}")


@given(generators, st.integers(2, 16), st.integers(1, 9), st.booleans(), st.booleans())
def test_stft(rng, length, step, onesided, windowed):
    window = sample(rng, (length,), span=1) if windowed else None
    inputs = sample(rng, (2, 40, 1)), Const(np.array(step)), window, Const(np.array(length))
    assert_like_onnxruntime(*one_node("STFT", *inputs, onesided=onesided, opset=17), atol=1e-3)


@pytest.mark.parametrize("sizes", [(8, 16, 8192), (40, 512, 16000), (80, 400, 16000)])
def test_mel_weight_matrix(sizes):
    inputs = [*map(np.array, sizes), np.float32(20), np.float32(sizes[2] / 2)]
    assert_like_onnxruntime(*one_node("MelWeightMatrix", *map(Const, inputs), opset=17))


@given(generators, shapes(0, 2, 3), st.integers(1, 5))
def test_det(rng, batch, size):
    x = sample(rng, (*batch, size, size), "int32", 1).astype("f4")  # often singular, or with a zero pivot
    assert_like_onnxruntime(*one_node("Det", x), atol=1e-5)


@given(
    generators, st.sampled_from(["TF", "IDF", "TFIDF"]), st.integers(0, 3), st.integers(1, 2), shapes(1, 2, 8)
)
def test_tf_idf_vectorizer(rng, mode, skip, shortest, shape):
    attrs = {
        "pool_int64s": [0, 2, 1, 0, 1, 1, 2, 0, 1, 2],
        "ngram_counts": [0, 3, 7],
        "ngram_indexes": rng.permutation(6).tolist(),
        "weights": [0.5, 1.5, 2.0, 3.0, 4.0, 5.0],
    }
    lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skip}
    assert_like_onnxruntime(
        *one_node("TfIdfVectorizer", rng.integers(0, 3, shape), mode=mode, **attrs, **lengths)
    )
