"""Feature extraction on numbers, as classical machine-learning pipelines export it."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.elements import FLOAT, Tensor
from tosaport.frontends.onnx.limits import check_constant, check_parts
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import ML_DOMAIN, Floats, Ints, Stored, onnx_op
from tosaport.ir import F32, I32, I64, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide, square_root
from tosaport.tosa_builder.recipes.elementwise import is_nan, logical_and, logical_or
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.reductions import reduce_max, reduce_sum
from tosaport.tosa_builder.recipes.rounding import convert
from tosaport.tosa_builder.recipes.scattering import scatter_rows
from tosaport.tosa_builder.recipes.slicing import pad_axis


@onnx_op("ArrayFeatureExtractor", domain=ML_DOMAIN)
def array_feature_extractor(b: Builder, x: Stored, indices: Value) -> Value:
    return gather(b, b.with_rank(x, 2), b.reshape(indices, (indices.size,)), -1, wrap=False)


@onnx_op("Binarizer", domain=ML_DOMAIN)
def binarizer(b: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    return b.cast(b.greater(b.cast(x, F32), threshold), x.dtype)


@onnx_op("Scaler", domain=ML_DOMAIN)
def scaler(b: Builder, x: Value, *, offset: Floats, scale: Floats) -> Tensor:
    return Tensor(b.reshape(b.mul(b.sub(b.cast(x, F32), np.array(offset)), np.array(scale)), x.shape), FLOAT)


@onnx_op("Normalizer", domain=ML_DOMAIN)
def normalizer(b: Builder, x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    real = b.cast(x, F32)
    if norm == "MAX":
        size = reduce_max(b, real, [-1])
    elif norm == "L1":
        size = reduce_sum(b, b.op("abs", real), [-1])
    else:
        size = square_root(b, reduce_sum(b, b.mul(real, real), [-1]))
    return Tensor(divide(b, real, b.select(b.equal(size, 0), 1, size)), FLOAT)


@onnx_op("Imputer", domain=ML_DOMAIN)
def imputer(
    b: Builder,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    imputed = b.const(imputed_value_floats, F32) if x.dtype.is_float else b.const(imputed_value_int64s, I64)
    return b.select(is_nan(b, x) if math.isnan(replaced) else b.equal(x, replaced), imputed, x)


@onnx_op("FeatureVectorizer", domain=ML_DOMAIN)
def feature_vectorizer(b: Builder, *inputs: Value, inputdimensions: Ints) -> Tensor:
    """Each input is cut, or padded with zeros, to its stated size."""
    rows = [b.reshape(b.cast(x, F32), (x.shape[0] if x.rank > 1 else 1, -1)) for x in inputs]
    parts = [pad_axis(b, x, 1, 0, size - x.shape[1]) for x, size in zip(rows, inputdimensions, strict=True)]
    return Tensor(b.concat(parts, 1), FLOAT)


def _matches(b: Builder, x: Value, keys: Value) -> Value:
    """Which of `keys` each element is, along a new last axis. A NaN matches a NaN."""
    column = b.reshape(x, (*x.shape, 1))
    if not x.dtype.is_float:
        return b.equal(column, keys)
    return logical_or(b, b.equal(column, keys), logical_and(b, is_nan(b, column), is_nan(b, keys)))


@onnx_op("OneHotEncoder", domain=ML_DOMAIN, limits="no strings; an unknown category always gives zeros")
def one_hot_encoder(b: Builder, x: Value, *, cats_int64s: Ints, zeros: int = 1) -> Tensor:
    return Tensor(b.cast(_matches(b, convert(b, x, I64), b.const(cats_int64s, I64)), F32), FLOAT)


@onnx_op("LabelEncoder", since=2, domain=ML_DOMAIN, limits="no strings")
def label_encoder(
    b: Builder,
    x: Value,
    *,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_tensor: Tensor | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_tensor: Tensor | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_tensor: Tensor | None = None,
    default_string: str = "_Unused",
    node: Node,
) -> Tensor:
    keys = _listed(keys_tensor, keys_floats, keys_int64s)
    values = _listed(values_tensor, values_floats, values_int64s)
    if keys.shape != values.shape:
        raise ModelError(f"it has {keys.value.size} keys and {values.value.size} values")
    if node.opset < 4:  # of repeated keys the last wins, but before that was said onnxruntime took the first
        keys, values = (listed.holding(b.op("reverse", listed.value, axis=0)) for listed in (keys, values))
    fallback = b.const([default_float if values.element.is_float else default_int64], values.element.held)
    table = b.concat([b.reshape(default_tensor.value, (1,)) if default_tensor else fallback, values.value], 0)
    # Counting from 1 leaves 0 for no match.
    places = b.select(_matches(b, x, keys.value), b.const(np.arange(1, table.size), I32), 0)
    return values.holding(gather(b, table, reduce_max(b, places, [-1], keepdims=False), 0, wrap=False))


def _listed(tensor: Tensor | None, floats: Floats, integers: Ints) -> Tensor:
    return tensor or Tensor.from_array(
        np.array(floats, np.float32) if floats else np.array(integers, np.int64)
    )


@onnx_op("TfIdfVectorizer", since=9, limits="no strings")
def tf_idf_vectorizer(
    b: Builder,
    x: Value,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Tensor:
    texts = b.with_rank(x, 2)
    counts = []
    for length, pool in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        is_wanted = min_gram_length <= length <= max_gram_length
        gaps = range(1, min(max_skip_count if length > 1 else 0, x.shape[-1]) + 2) if is_wanted else range(0)
        counts.append(_occurrences(b, texts, pool.reshape(-1, length), gaps))
    features = b.concat(counts, 0)
    features = b.minimum(features, 1) if mode == "IDF" else features
    features = b.mul(features, np.array(weights)[:, None]) if weights and mode != "TF" else features
    totals = b.full(check_constant((max(ngram_indexes) + 1, texts.shape[0])), 0, F32)
    totals = scatter_rows(b, totals, b.const(np.array(ngram_indexes, np.int32)), features, "add")
    return Tensor(b.reshape(b.transpose(totals, (1, 0)), (*x.shape[:-1], totals.shape[0])), FLOAT)


def _occurrences(b: Builder, texts: Value, grams: Array, gaps: range) -> Value:
    """How often each gram occurs in each text, with its tokens any one of `gaps` apart."""
    check_parts(len(gaps) * grams.shape[1])
    total = b.full((len(grams), texts.shape[0]), 0, F32)
    for gap in gaps:
        starts = texts.shape[1] - gap * (grams.shape[1] - 1)
        if starts > 0:
            matches = [
                b.equal(b.slice_axis(texts, 1, place * gap, starts), b.const(tokens.reshape(-1, 1, 1)))
                for place, tokens in enumerate(grams.T)
            ]
            total = b.add(total, reduce_sum(b, b.cast(logical_and(b, *matches), F32), [2], keepdims=False))
    return total
