import numpy as np
import pytest

from tests.support.onnx_small import parse
from tests.support.outside import shared_model
from tosaport.validate import audit


def dense(weights, bias, bias_scale=0.125, tail="y = Identity (d)"):
    constants = {
        "w": weights.astype(np.int8),
        "b": np.array(bias, np.int32),
        "sb": np.array(bias_scale, np.float32),
        "sx": np.array(0.5, np.float32),
        "sw": np.array(0.25, np.float32),
        "z": np.array(0, np.uint8),
    }
    rows, columns = weights.shape
    return parse(
        f"""g (uint8[1,{columns}] x) => (float[1,{rows}] y) {{
            dx = DequantizeLinear (x, sx, z)  dw = DequantizeLinear (w, sw)  db = DequantizeLinear (b, sb)
            [fc] m = Gemm <transB = 1> (dx, dw, db)
            q = QuantizeLinear (m, sx, z)  d = DequantizeLinear (q, sx, z)  {tail}
        }}""",
        constants=constants,
    )


def findings(model):
    return [(finding.kind, finding.layer) for finding in audit(model).findings]


def test_a_sound_layer_has_headroom_and_no_findings():
    result = audit(dense(np.array([[3, -5, 4], [1, 1, -9]]), [10, 0]))
    (entry,) = result.headroom
    assert (entry.acc_type, entry.worst_case, result.findings) == ("i32", 9 * 255, [])
    assert entry.bits == pytest.approx(31 - np.log2(9 * 255), abs=0.01)


def test_an_accumulator_that_can_overflow():
    finding = audit(dense(np.full((1, 70_000), 127), [0])).findings[0]
    assert finding.detail == f"the sum can overflow i32: it can reach {70_000 * 127 * 255:,}"


def test_a_bias_scale_that_is_not_input_times_weight():
    assert findings(dense(np.ones((2, 3)), [1, 2], bias_scale=0.13)) == [("bias_scale", "fc")]


def test_channels_with_no_weights_or_always_clamped_are_dead():
    (finding,) = audit(dense(np.array([[1, 2], [0, 0], [1, 1]]), [0, 5, -600])).findings
    assert finding.detail == "2 of 3 channels give one value for every input: 1, 2"


def test_layers_left_in_float():
    assert findings(dense(np.ones((2, 3)), [0, 0], tail="[tail] y = Softmax (d)")) == [("float", "tail")]
    hybrid = audit(shared_model("tiny_kws_hybrid")).findings
    assert sum(finding.detail.startswith("its weights are quantized") for finding in hybrid) == 5


def test_real_models():
    assert audit(shared_model("tiny_resnet_f32")) is None
    assert {entry.acc_type for entry in audit(shared_model("tiny_resnet_a16w8")).headroom} == {"i48"}
    for name in ("yunet_qdq_i8", "yunet_qop_u8"):
        result = audit(shared_model(name))
        assert len(result.headroom) == 59
        assert {finding.kind for finding in result.findings} <= {"dead_channels"}
