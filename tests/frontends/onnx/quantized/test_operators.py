"""QOperators, integer products, dynamic and block quantization against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from onnx import TensorProto

import tosaport
from tests.support.onnx_layers import MICROSOFT, Net, nets, window_attributes
from tests.support.onnx_small import Const, assert_like_onnxruntime, one_node

BYTES = (np.int8, np.uint8)


def operand(net, dtype, *shape):
    return net.input(net.integers(dtype, *shape)), *net.parameters(dtype=dtype)


def assert_integer_and_right(net, name):
    """Few elements lie so near a rounding boundary that they may differ."""
    (theirs,) = net.expected(name)
    _, runs = net.results(name, target="TOSA-1.0+INT")
    for run in runs:
        np.testing.assert_allclose(run[name], theirs, rtol=0, atol=1, strict=True)
        assert np.count_nonzero(run[name] != theirs) <= 1 + theirs.size // 1000


def weights(net, dtype, shape, channels):
    dtype, count = net.pick(np.int8, dtype), net.pick((), (channels,))
    scale = np.float32(net.rng.uniform(1, 3, count) / 1000)
    return net.integers(dtype, *shape), scale, np.full(count, 0 if dtype is np.int8 else 131, dtype)


@given(nets(10, 21))
def test_qlinear_conv(net):
    attrs, spatial = window_attributes(net, net.pick(1, 2, 2, 3))
    (groups, inputs, outputs), dtype = net.sizes(3, 1, 3), net.pick(*BYTES)
    x = operand(net, dtype, 2, groups * inputs, *spatial)
    w = weights(net, dtype, (groups * outputs, inputs, *attrs["kernel_shape"]), groups * outputs)
    bias = net.pick(lambda _: None, np.asarray, net.input)(
        net.rng.integers(-9999, 9999, groups * outputs, np.int32)
    )
    assert_integer_and_right(
        net, net.QLinearConv(*x, *w, *net.parameters(dtype=dtype), bias, group=groups, **attrs)
    )


@given(nets(10, 21))
def test_qlinear_matmul_and_qgemm(net):
    dtype, (rows, depth, columns), flipped = net.pick(*BYTES), net.sizes(3, 1, 9), net.pick(0, 1)
    result = net.parameters(dtype=dtype)
    if net.pick(0, 1):
        y = net.QLinearMatMul(
            *operand(net, dtype, 2, rows, depth), *weights(net, dtype, (depth, columns), columns), *result
        )
    else:
        w = weights(net, dtype, (columns, depth) if flipped else (depth, columns), columns)
        bias = net.pick(None, net.rng.integers(-9999, 9999, net.pick((columns,), (rows, columns)), np.int32))
        attrs = {"transB": flipped, "alpha": net.pick(1.0, 0.6, -2.0), "domain": MICROSOFT}
        y = net.QGemm(*operand(net, dtype, rows, depth), *w, bias, *result, **attrs)
    assert_integer_and_right(net, y)


@pytest.mark.parametrize(("shape", "columns"), [((3, 4), (1, 4)), ((2, 3, 4), (2, 1, 4))])
def test_qlinear_matmul_with_scales_of_the_weights_rank(shape, columns):
    net = Net()
    w = net.integers(np.int8, *shape), np.abs(net.normal(*columns)) / 100, net.integers(np.int8, *columns)
    net.assert_matches(net.QLinearMatMul(*operand(net, np.uint8, 2, 5, 3), *w, *net.parameters(9, np.uint8)))


def test_channels_last_max_pool():
    net = Net()
    x = net.input(net.integers(np.uint8, 1, 6, 5, 3))
    net.assert_matches(net.NhwcMaxPool(x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, domain=MICROSOFT))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("op_type", "attrs"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [7, 1], "strides": [2, 4], "count_include_pad": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        (
            "QLinearAveragePool",
            {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1, "channels_last": 1},
        ),
        (
            "QLinearAveragePool",
            {"kernel_shape": [3, 3], "strides": [2, 2], "count_include_pad": 1, "ceil_mode": 1},
        ),
    ],
)
def test_qoperators_of_one_tensor(op_type, attrs, dtype):
    net = Net()
    operands = *operand(net, dtype, 2, 5, 6, 7), *net.parameters(1, dtype)
    assert_integer_and_right(net, getattr(net, op_type)(*operands, domain=MICROSOFT, **attrs))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("opset", [12, 13])
@pytest.mark.parametrize("scale", [1 / 256, 1 / 255, 0.0037])
def test_qlinear_softmax(dtype, opset, scale):
    net = Net()
    result = np.float32(scale), dtype(np.iinfo(dtype).min)
    y = net.QLinearSoftmax(*operand(net, dtype, 20, 5, 3), *result, axis=1, opset=opset, domain=MICROSOFT)
    assert_integer_and_right(net, y)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul", "QLinearConcat", "QLinearWhere"])
def test_qoperators_of_two_tensors(op_type, dtype):
    net = Net()
    operands, result = (*operand(net, dtype, 9, 40), *operand(net, dtype, 1, 40)), net.parameters(6, dtype)
    if op_type == "QLinearConcat":
        y = net.QLinearConcat(*result, *operands, axis=0, domain=MICROSOFT)
    else:
        condition = [net.input(net.normal(9, 1) > 0)] if op_type == "QLinearWhere" else []
        y = getattr(net, op_type)(*condition, *operands, *result, domain=MICROSOFT)
    assert_integer_and_right(net, y)


def anyhow(net, array):
    """Absent, constant or known only at run time."""
    return net.pick(lambda _: None, np.asarray, net.input)(array)


@given(nets(10))
def test_matmul_integer(net):
    x = net.input(net.integers(np.uint8, *net.pick((3, 7), (2, 3, 7))))
    dtype = net.pick(*BYTES)
    w = net.pick(np.asarray, net.input)(net.integers(dtype, 7, 4))
    zero_points = anyhow(net, net.integers(np.uint8)), anyhow(net, net.integers(dtype, *net.pick((), (4,))))
    net.assert_matches(net.MatMulInteger(x, w, *zero_points))


@given(nets(10))
def test_conv_integer(net):
    attrs, spatial = window_attributes(net, net.pick(1, 2, 2, 3))
    groups, inputs, outputs = net.sizes(3, 1, 3)
    x = net.input(net.integers(np.uint8, 2, groups * inputs, *spatial))
    w = net.pick(np.asarray, net.input)(
        net.integers(np.uint8, groups * outputs, inputs, *attrs["kernel_shape"])
    )
    zero_points = (anyhow(net, net.integers(np.uint8)) for _ in range(2))
    net.assert_matches(net.ConvInteger(x, w, *zero_points, group=groups, **attrs))


@given(nets(11))
def test_dynamic_quantization(net):
    x = net.input(net.pick(np.abs, np.negative, np.zeros_like, lambda x: -np.abs(x))(net.normal(3, 40)))
    w, scale, zero_point = weights(net, np.uint8, (40, 5), 5)
    product = net.DynamicQuantizeMatMul(x, w, scale, zero_point, net.normal(5), domain=MICROSOFT)
    net.assert_matches(*net.DynamicQuantizeLinear(x, outputs=3), product)


@pytest.mark.parametrize("scales", [([0.1], [0.2, 0.3]), ([0.2, 0.3], [0.1])])
def test_a_vector_of_scales_is_for_the_columns_in_either_place(scales):
    net = Net()
    x, w = net.input(net.integers(np.uint8, 2, 2)), net.integers(np.uint8, 2, 2)
    net.assert_matches(net.MatMulIntegerToFloat(x, w, *map(np.float32, scales), domain=MICROSOFT))


@given(nets(14))
def test_dynamic_lstm(net):
    count = net.pick(1, 2)
    per_gate = net.pick((count,), (count, 12))
    parameters = np.float32(net.rng.uniform(1, 3, per_gate) / 200), np.zeros(per_gate, np.int8)
    operands = (
        net.input(net.normal(4, 2, 5)),
        net.integers(np.int8, count, 5, 12),
        net.integers(np.int8, count, 3, 12),
    )
    attrs = {"hidden_size": 3, "direction": "bidirectional" if count == 2 else net.pick("forward", "reverse")}
    rest = net.normal(count, 24), anyhow(net, np.int32([2, 2])), None, None, None, *parameters, *parameters
    net.assert_matches(*net.DynamicQuantizeLSTM(*operands, *rest, outputs=3, domain=MICROSOFT, **attrs))


@given(nets(21))
def test_quantize_and_dequantize_by_axis_and_block(net):
    dtype, axis, block = net.pick(*BYTES, np.int16, np.uint16), net.pick(0, 1, -1), net.pick(0, 0, 2)
    shape = [3, 4, 5]
    count = (
        [-(-size // block) if index == axis % 3 else size for index, size in enumerate(shape)]
        if block
        else [shape[axis]]
    )
    parameters = np.float32(net.rng.uniform(0.01, 0.05, count)), net.integers(dtype, *count)
    parameters = [net.pick(np.asarray, net.input)(array) for array in parameters]
    stored = net.QuantizeLinear(net.input(3 * net.normal(*shape)), *parameters, axis=axis, block_size=block)
    net.assert_matches(stored, net.DequantizeLinear(stored, *parameters, axis=axis, block_size=block))


@pytest.mark.parametrize("place", [np.asarray, Const])
@pytest.mark.parametrize("stored", [np.int8, np.int16])
@pytest.mark.parametrize(
    ("opset", "real", "scale", "attrs"),
    [
        (21, np.float16, np.float16, {}),
        (23, np.float16, np.float16, {}),
        (23, np.float32, np.float16, {}),
        (23, np.float32, np.float32, {"precision": TensorProto.FLOAT16}),
        (23, np.float16, np.float16, {"precision": TensorProto.FLOAT}),
    ],
)
def test_quantize_divides_in_the_precision_of_its_opset(opset, real, scale, attrs, stored, place):
    x = place(np.linspace(0, np.iinfo(stored).max / 10, 999).astype(real))
    parameters = Const(scale(0.1)), Const(stored(0))
    assert_like_onnxruntime(*one_node("QuantizeLinear", x, *parameters, opset=opset, **attrs))


def test_quantize_takes_ties_infinities_and_nans():
    net = Net()
    ties = (np.arange(-300, 300) + 0.5) * np.float32(0.1)
    x = net.input(np.float32([*ties, np.inf, -np.inf, np.nan, 3e38]))
    net.assert_matches(net.QuantizeLinear(x, np.float32(0.1), np.uint8(77)))


@given(nets(21))
def test_matmul_nbits(net):
    bits, depth = net.pick(4, 8), net.pick(32, 40)
    blocks = -(-depth // 16)
    packed, scales = net.integers(np.uint8, 3, blocks, 2 * bits), net.normal(3 * blocks)
    zero_points = net.pick(None, net.integers(np.uint8, 3 * -(-blocks * bits // 8)))
    attrs = {"K": depth, "N": 3, "bits": bits, "block_size": 16, "domain": MICROSOFT}
    net.assert_matches(net.MatMulNBits(net.input(net.normal(2, depth)), packed, scales, zero_points, **attrs))


@pytest.mark.parametrize("name", ["int4", "uint4", "uint8"])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(name, has_zero_points):
    net = Net()
    limit, per_byte = (256, 2) if name == "uint8" else (8, 1)
    table, zero_points = (net.rng.integers(0, limit, (5, size // per_byte)).astype(name) for size in (32, 2))
    operands = (
        table,
        net.input(np.array([[4, 0, -2]])),
        net.normal(5, 2),
        zero_points if has_zero_points else None,
    )
    net.assert_matches(net.GatherBlockQuantized(*operands, block_size=16, domain=MICROSOFT))


def test_a_scale_of_the_wrong_length_is_a_model_error():
    net = Net()
    model = net.model(net.QuantizeLinear(net.input(net.normal(2, 3)), np.float32([1, 2])))
    with pytest.raises(tosaport.ModelError, match="does not fit axis 1"):
        tosaport.load(model)


@given(nets(17))
def test_fused_attention(net):
    mask = net.pick(
        np.int32([3, 5]),
        np.int32([4, 5, 1, 0]),
        np.int32(net.normal(2, 5) > -1),
        np.int32(net.normal(2, 5, 5) > -1),
    )
    attrs = {"num_heads": 2, "domain": MICROSOFT} | net.pick({}, {"scale": 0.3})
    mask, attrs["unidirectional"] = net.pick(
        (None, 1), (None, 0), (net.input(mask), 0), (net.input(np.int32([3, 5])), 1)
    )
    x, bias, (w, scale, zero_point) = (
        net.input(net.normal(2, 5, 8)),
        net.normal(24),
        weights(net, np.uint8, (8, 24), 24),
    )
    stored, x_scale, x_zero_point = net.DynamicQuantizeLinear(x, outputs=3)
    quantized = net.QAttention(stored, w, bias, x_scale, scale, mask, x_zero_point, zero_point, **attrs)
    net.assert_matches(net.Attention(x, net.normal(8, 24), bias, mask, **attrs), quantized)


@pytest.mark.parametrize("has_segments", [False, True])
def test_fused_embeddings(has_segments):
    net = Net(opset=17)
    words, segments, mask = (net.input(net.rng.integers(0, limit, (2, 5), np.int32)) for limit in (9, 2, 2))
    shapes = (9, 8), (6, 8), (2, 8) if has_segments else None, (8,), (8,)
    indices = words, segments if has_segments else None
    reals = [shape and net.normal(*shape) for shape in shapes]
    stored = [shape and net.integers(np.uint8, *shape) for shape in shapes]
    scales, zero_points = zip(
        *(net.parameters(dtype=np.uint8) if shape else (None, None) for shape in shapes), strict=True
    )
    attrs = {"outputs": 2, "epsilon": 1e-5, "domain": MICROSOFT}
    quantized = net.QEmbedLayerNormalization(*indices, *stored, mask, *scales, *zero_points, **attrs)
    net.assert_matches(*net.EmbedLayerNormalization(*indices, *reals, mask, **attrs), *quantized)
