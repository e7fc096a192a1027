import numpy as np
import pytest

from tests.support.onnx_small import parse


def _quantized_pair(narrow_channel):
    """Conv and Relu, then Conv, in float and as QDQ with one weight scale for each layer."""
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.2, (4, 4, 3, 3)).astype(np.float32) for name in ("w1", "w2")}
    weights["w2"][2] *= narrow_channel
    exact = parse(
        """g (float[1,4,8,8] x) => (float[1,4,8,8] y) {
            [first] c = Conv <pads = [1,1,1,1]> (x, w1)
            r = Relu (c)
            [second] y = Conv <pads = [1,1,1,1]> (r, w2)
        }""",
        constants=weights,
    )
    scales = {"sx": 3 / 127, "sr": 8 / 255, "sy": 8 / 127} | {
        f"s{n}": np.abs(w).max() / 127 for n, w in weights.items()
    }
    constants = {name: np.array(scale, np.float32) for name, scale in scales.items()}
    constants |= {f"q{n}": np.rint(w / scales[f"s{n}"]).astype(np.int8) for n, w in weights.items()}
    constants |= {"zero": np.array(0, np.int8), "low": np.array(-128, np.int8)}
    quantized = parse(
        """g (float[1,4,8,8] x) => (float[1,4,8,8] y) {
            qx = QuantizeLinear (x, sx, zero)
            dx = DequantizeLinear (qx, sx, zero)
            d1 = DequantizeLinear (qw1, sw1, zero)
            [first] a = Conv <pads = [1,1,1,1]> (dx, d1)
            qa = QuantizeLinear (a, sr, low)
            da = DequantizeLinear (qa, sr, low)
            d2 = DequantizeLinear (qw2, sw2, zero)
            [second] b = Conv <pads = [1,1,1,1]> (da, d2)
            qb = QuantizeLinear (b, sy, zero)
            y = DequantizeLinear (qb, sy, zero)
        }""",
        constants=constants,
    )
    return exact, quantized


@pytest.fixture
def float_model():
    return _quantized_pair(0.002)[0]


@pytest.fixture
def qdq_model():
    """Channel 2 of its second layer is so narrow that the shared weight scale rounds it to zero."""
    return _quantized_pair(0.002)[1]
