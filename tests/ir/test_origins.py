import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tosaport.ir import F32, I8, Quantization, SourceTensor, TensorType


@given(st.lists(st.permutations(range(4)), min_size=1, max_size=3))
def test_a_view_gives_the_source_tensor_back_through_any_transposes(orders):
    source = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    origin, held = SourceTensor("x", source.shape, "float32"), source
    for order in orders:
        held = held.transpose(np.argsort(order))
        origin = origin.before_transpose(held.shape, order)
    np.testing.assert_array_equal(origin.from_value(held.reshape(-1)), source)
    np.testing.assert_array_equal(origin.to_value(source, TensorType(held.shape, F32)), held)


def test_transposes_that_cancel_leave_no_step():
    origin = SourceTensor("x", (2, 3), "float32").before_transpose((3, 2), (1, 0))
    assert origin.before_transpose((2, 3), (1, 0)).steps == ()


def test_uint8_is_held_less_its_offset():
    origin = SourceTensor("x", (3,), "uint8", offset=128)
    held = np.array([-128, 0, 127], np.int8)
    assert origin.from_value(held).tolist() == [0, 128, 255]
    assert origin.to_value(np.array([0, 128, 255], np.uint8), TensorType((3,), I8)).tolist() == held.tolist()


def test_an_origin_survives_json():
    quantization = Quantization.of([0.1, 0.25], 3, axis=1)
    origin = SourceTensor('a/"b"', (3, 2), "int8", quantization, (((2, 3), (1, 0)),), 128, 1)
    assert SourceTensor.from_json(json.loads(json.dumps(origin.to_json()))) == origin
