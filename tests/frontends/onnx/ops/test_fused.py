"""onnxruntime's fused float operators, against onnxruntime."""

import numpy as np
import pytest

from tests.support.onnx_small import Const, assert_like_onnxruntime, one_node


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


X, SKIP, GAMMA, BIAS = normal(2, 3, 4), normal(1, 3, 4), normal(4), normal(4)[::-1].copy()
CONV = normal(1, 2, 5, 5), Const(normal(3, 2, 3, 3)), Const(normal(3))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("SkipLayerNormalization", [X, SKIP, GAMMA, GAMMA, BIAS], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA, BIAS], {}),
        ("FusedMatMul", [X, X], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X, normal(3, 2, 5)], {"transBatchA": 1, "transA": 1}),
        ("FusedConv", CONV, {"activation": "Clip", "activation_params": [0.0, 1.0], "strides": [2, 1]}),
        ("FusedConv", [*CONV, normal(1, 3, 3, 3)], {"activation": "Relu"}),
        ("FusedConv", CONV, {"activation": "HardSwish"}),
        ("FusedGemm", [X[0], X[1]], {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
    ],
)
def test_fused_operator(op, inputs, attrs):
    assert_like_onnxruntime(*one_node(op, *inputs, domain="com.microsoft", opset=1, **attrs), atol=1e-5)
