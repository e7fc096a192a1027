"""Feature extraction on numbers, as classical machine-learning pipelines export it."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.elements import FLOAT, Tensor
from tosaport.frontends.onnx.limits import check_constant, check_parts
from tosaport.frontends.onnx.registry import Ints, Stored, onnx_op
from tosaport.ir import F32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import logical_and
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.reductions import reduce_sum
from tosaport.tosa_builder.recipes.scattering import scatter_rows

_ML = "ai.onnx.ml"


@onnx_op("ArrayFeatureExtractor", domain=_ML)
def array_feature_extractor(b: Builder, x: Stored, indices: Value) -> Value:
    return gather(b, b.with_rank(x, 2), b.reshape(indices, (indices.size,)), -1, wrap=False)


@onnx_op("Binarizer", domain=_ML)
def binarizer(b: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    return b.cast(b.greater(b.cast(x, F32), threshold), x.dtype)


@onnx_op("Scaler", domain=_ML)
def scaler(b: Builder, x: Value, *, offset: tuple[float, ...], scale: tuple[float, ...]) -> Tensor:
    return Tensor(b.reshape(b.mul(b.sub(b.cast(x, F32), np.array(offset)), np.array(scale)), x.shape), FLOAT)


@onnx_op("TfIdfVectorizer", since=9, limits="no strings")
def tf_idf_vectorizer(
    b: Builder, x: Value, *, mode: str, min_gram_length: int, max_gram_length: int, max_skip_count: int,
    ngram_counts: Ints, ngram_indexes: Ints, pool_int64s: Ints, weights: tuple[float, ...] = (),
) -> Tensor:  # fmt: skip
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ModelError(f'mode must be "TF", "IDF" or "TFIDF"; found "{mode}"')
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
