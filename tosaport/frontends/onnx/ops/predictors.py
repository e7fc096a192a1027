"""Linear models, and the samples, scores and labels that they share with tree ensembles."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import FLOAT, INT64, Tensor
from tosaport.frontends.onnx.registry import ML_DOMAIN, Floats, Ints, onnx_op
from tosaport.ir import F32, I64, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.reductions import arg_extreme
from tosaport.tosa_builder.recipes.softmax import softmax

LIMITS = "no PROBIT or SOFTMAX_ZERO"
CLASSIFIER_LIMITS = f"{LIMITS}; labels only as integers"


def as_samples(b: Builder, x: Value) -> Value:
    if x.rank not in (1, 2):
        raise ModelError(f"it takes one sample, or one in each row; found the shape {x.shape}")
    return b.cast(b.with_rank(x, 2), F32)


def transformed(b: Builder, scores: Value, transform: str) -> Value:
    if transform == "NONE":
        return scores
    if transform not in ("SOFTMAX", "LOGISTIC") or scores.shape[1] == 1:
        raise Refusal(
            f"the post_transform {transform} of {scores.shape[1]} scores, on which runtimes disagree"
        )
    return softmax(b, scores) if transform == "SOFTMAX" else b.op("sigmoid", scores)


def class_labels(b: Builder, classes: Value, labels: Ints) -> Tensor | Refusal:
    if not labels:
        return Refusal("class labels that are strings, which TOSA does not have", "train on integer labels")
    return Tensor(gather(b, b.const(labels, I64), classes, 0, wrap=False), INT64)


def _linear(b: Builder, x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    samples = as_samples(b, x)
    if len(coefficients) != count * samples.shape[1] or len(intercepts) not in (0, count):
        raise ModelError(f"its weights do not give {count} scores for {samples.shape[1]} features")
    product = matmul(b, samples, b.const(np.reshape(coefficients, (count, -1)).T, F32))
    return b.add(product, np.array(intercepts or 0))


@onnx_op("LinearRegressor", domain=ML_DOMAIN, limits=LIMITS)
def linear_regressor(
    b: Builder,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return Tensor(transformed(b, _linear(b, x, coefficients, intercepts, targets), post_transform), FLOAT)


@onnx_op("LinearClassifier", domain=ML_DOMAIN, limits=f"{CLASSIFIER_LIMITS}; weights for every class")
def linear_classifier(
    b: Builder,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: tuple[str, ...] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor | Refusal]:
    count = len(classlabels_ints or classlabels_strings)
    if len(intercepts) == 1:
        raise Refusal("one score for two classes, on which runtimes disagree")
    scores = _linear(b, x, coefficients, intercepts, count)
    labels = class_labels(b, arg_extreme(b, scores, 1), classlabels_ints)
    return [labels, Tensor(transformed(b, scores, post_transform), FLOAT)]
