"""Whatever onnxruntime's quantizer writes passes, and pairs with its float model."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as ort

import tosaport
from tests.support.onnx_small import parse

GRAPH = """g (float[1,3,24,24] x) => (float[1,10] y) {
    a = Conv <pads = [1,1,1,1]> (x, w1, b1)
    r = Relu (a)
    p = AveragePool <kernel_shape = [2,2], strides = [2,2]> (r)
    c = Conv (p, w2, b2)
    s = Sigmoid (c)
    m = Mul (c, s)
    l = LeakyRelu <alpha = 0.1> (c)
    t = Add (m, l)
    j = Concat <axis = 1> (t, p)
    u = Resize <mode = "linear"> (j, , twice)
    k = MaxPool <kernel_shape = [3,3]> (u)
    g = GlobalAveragePool (k)
    f = Flatten (g)
    d = Gemm <transB = 1> (f, w3, b3)
    y = Softmax (d)
}"""
SHAPES = {"w1": (8, 3, 3, 3), "b1": 8, "w2": (8, 8, 1, 1), "b2": 8, "w3": (10, 16), "b3": 10}
QDQ, TYPES = ort.QuantFormat.QDQ, ort.QuantType
RECIPES = {
    "qdq": {"quant_format": QDQ, "per_channel": True},
    "float bias": {
        "quant_format": QDQ,
        "activation_type": TYPES.QUInt8,
        "extra_options": {"QuantizeBias": False},
    },
    "16 bits": {"quant_format": QDQ, "activation_type": TYPES.QInt16},
    "float weights": {
        "quant_format": QDQ,
        "extra_options": {"AddQDQPairToWeight": True, "DedicatedQDQPair": True},
    },
    "qoperator": {
        "quant_format": ort.QuantFormat.QOperator,
        "activation_type": TYPES.QUInt8,
        "per_channel": True,
    },
}


class Calibration(ort.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("recipe", [*RECIPES, "dynamic"])
def test_no_false_failure_and_every_layer_pairs(recipe, tmp_path):
    rng = np.random.default_rng(0)
    constants = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in SHAPES.items()}
    model = parse(GRAPH, constants=constants | {"twice": np.float32([1, 1, 2, 2])})
    del model.opset_import[1:]
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    exact, quantized = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(model, exact)
    samples = [{"x": rng.normal(0, 1, (1, 3, 24, 24)).astype(np.float32)} for _ in range(12)]
    if recipe == "dynamic":
        ort.quantize_dynamic(exact, quantized, weight_type=TYPES.QUInt8)
    else:
        ort.quantize_static(exact, quantized, Calibration(samples), **RECIPES[recipe])

    report = tosaport.check(quantized, against=exact, data=samples, min_sqnr=20)
    assert report.ok, report
    losses = {layer.float_tensor: layer for layer in report.against.layers}
    assert set("rpcsmltjukgd") <= losses.keys()
    assert all(layer.local_sqnr_db > 20 for layer in losses.values()), report
    assert tosaport.check(quantized, stage="all").ok
