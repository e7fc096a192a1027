"""Whole quantized models: what stays in float, the integer boundary, layout, and Vela."""

import numpy as np
import pytest

import tosaport
from tests.support.onnx_layers import Net
from tests.support.outside import shared_model
from tests.support.tosa_judges import assert_strict_tosa, run_reference_by_name, run_vela

YUNETS = ["yunet_qdq_i8", "yunet_qdq_i8_pertensor", "yunet_qop_u8"]
SHAPES = {"tract_qlstm": {"input": (3, 3)}, "tract_qtdnn": {"input": (16, 10)}}


def small_cnn(net, middle=lambda x: x, dtype=np.uint8):
    """Channels-last input, as converters from TensorFlow write it."""
    x = net.requantized(net.Transpose(net.input(net.normal(1, 6, 5, 3)), perm=[0, 3, 1, 2]), dtype=dtype)
    w = net.DequantizeLinear(net.integers(np.int8, 4, 3, 3, 3), np.float32(0.002))
    features = net.requantized(middle(net.requantized(net.Conv(x, w), dtype=dtype)), dtype=dtype)
    return net.Reshape(net.Transpose(features, perm=[0, 2, 3, 1]), np.array([1, -1]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint16])
def test_quantized_io_gives_the_same_numbers_from_integers_alone(dtype):
    net = Net()
    output = small_cnn(net, net.Sigmoid, dtype)
    program = tosaport.load(net.model(output), quantized_io=True, target="TOSA-1.0+INT+int16")
    (given,), (taken,) = program.inputs, program.outputs
    assert (given.name, given.dtype, taken.name, taken.dtype) == ("x0", dtype, output, dtype)
    stored = np.rint(net.feed["x0"] / np.float32(given.quantization.scale)) + given.quantization.zero_point
    result = program.run({"x0": stored.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)})[output]
    error = np.abs(taken.quantization.dequantize(result) - net.expected(output)[0])
    assert error.max() < (1.01 if dtype is np.uint16 else 0.01) * taken.quantization.scale
    assert "transpose" not in program.module.graph.op_names()
    assert tosaport.check(net.model(output), quantized_io=True).ok


def test_a_layer_that_stays_in_float_is_listed_and_prevents_quantized_io():
    net = Net()
    model = net.model(small_cnn(net, lambda x: net.LRN(x, size=3)))
    (name,) = (node.name for node in net.nodes if node.op_type == "LRN")
    assert tosaport.load(model).module.notes == [
        f'stays in float: LRN "{name}" (LRN has no integer form here)'
    ]
    assert tosaport.check(model).ok
    with pytest.raises(tosaport.UnsupportedError) as caught:
        tosaport.load(model, quantized_io=True)
    assert [problem.node for problem in caught.value.problems] == [name]


def test_quantized_io_folds_a_last_factor_into_the_scale():
    net = Net()
    output = net.Mul(small_cnn(net), np.float32(3))
    program = tosaport.load(net.model(output), quantized_io=True)
    given, taken = program.inputs[0].quantization, program.outputs[0].quantization
    stored = np.clip(np.rint(net.feed["x0"] / np.float32(given.scale)) + given.zero_point, 0, 255)
    np.testing.assert_allclose(
        taken.dequantize(program.run({"x0": stored})[output]), *net.expected(output), rtol=1e-6
    )
    report = tosaport.check(net.model(output), quantized_io=True)
    assert report.ok, report


def test_quantized_io_takes_the_argmax_of_integers():
    net = Net()
    model = net.model(net.ArgMax(small_cnn(net), axis=1))
    assert tosaport.check(model, quantized_io=True, target="TOSA-1.0+INT").ok


def test_an_input_of_bytes_does_not_take_the_scale_that_it_is_quantized_to():
    net, parameters = Net(), (np.float32(1 / 255), np.uint8(0))
    image = net.Div(net.Cast(net.input(net.integers(np.uint8, 4, 9)), to=1), np.float32(255))
    output = net.requantized(
        net.Tanh(net.DequantizeLinear(net.QuantizeLinear(image, *parameters), *parameters))
    )
    assert tosaport.load(net.model(output), quantized_io=True).inputs[0].quantization is None
    assert tosaport.check(net.model(output), quantized_io=True, target="TOSA-1.0+INT").ok


def test_quantized_io_needs_one_scale_for_an_input():
    net = Net()
    x = net.input(net.normal(4))
    model = net.model(net.requantized(net.Add(net.requantized(x), net.requantized(x))))
    with pytest.raises(tosaport.UnsupportedError, match="QuantizeLinear"):
        tosaport.load(model, quantized_io=True)


def test_quantized_io_needs_a_quantized_model():
    net = Net()
    with pytest.raises(tosaport.UnsupportedError, match="not quantized"):
        tosaport.load(net.model(net.Relu(net.input(net.normal(4)))), quantized_io=True)


def test_a_long_chain_between_two_roundings_stays_in_float():
    net = Net()
    x = net.quantized_input(2, 3)
    for _ in range(1500):
        x = net.Reshape(net.Relu(x), np.array([2, 3]))
    net.assert_matches(net.requantized(x))


@pytest.mark.parametrize("name", [*YUNETS, *SHAPES])
def test_shared_models_are_integer_and_right(name):
    path, options = shared_model(name), {"shapes": SHAPES.get(name), "quantized_io": True}
    report = tosaport.check(path, samples=1, **options)
    assert report.ok, report
    program = tosaport.load(path, **options)
    assert not [note for note in program.module.notes if "float" in note]
    assert_strict_tosa(program)
    rng = np.random.default_rng(0)
    feed = {port.name: rng.integers(0, 128, port.shape).astype(port.dtype) for port in program.inputs}
    (judged,) = run_reference_by_name(program, feed)
    for output, array in program.run(feed).items():
        np.testing.assert_array_equal(array, judged[output])


@pytest.mark.parametrize("name", ["yunet", "ultraface_rfb320", "ppocr_cls", *YUNETS])
@pytest.mark.parametrize(("layout", "transposes"), [("source", 1), ("nhwc", 0)])
def test_a_cnn_keeps_only_the_transpose_of_its_input(name, layout, transposes):
    shapes = {"x": (1, 3, 48, 192)} if name == "ppocr_cls" else None
    program = tosaport.load(shared_model(name), layout=layout, shapes=shapes)
    assert program.module.graph.op_names().count("transpose") == transposes


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("name", YUNETS)
def test_vela_compiles(name, accelerator):
    compiles, log = run_vela(tosaport.load(shared_model(name), quantized_io=True), accelerator)
    assert compiles, log
