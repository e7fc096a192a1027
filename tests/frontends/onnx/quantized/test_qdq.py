"""DequantizeLinear, float operators, QuantizeLinear: each pattern must become integer TOSA."""

import numpy as np
import pytest
from hypothesis import given

import tosaport
from tests.support.onnx_layers import Net, nets, window_attributes
from tests.support.onnx_small import assert_like_onnxruntime, parse
from tosaport.frontends.onnx.quantized.sums import BIAS_TOLERANCE
from tosaport.frontends.onnx.quantized.tables import INTERPOLATION_TOLERANCE

BYTES = (np.int8, np.uint8)
INTEGERS = (*BYTES, *BYTES, np.int16, np.uint16)
ROUNDED_BIAS = BIAS_TOLERANCE + 2e-3


def weights(net, shape, axis, depth):
    """Per tensor or per channel; as integers, or as floats that the graph quantizes."""
    dtype, count = net.pick(np.int8, *INTEGERS), net.pick((), (shape[axis],))
    middle = np.iinfo(dtype).min + 2 ** (np.iinfo(dtype).bits - 1)
    scale = np.float32(net.rng.uniform(1.2, 3.8, count) / 2 ** np.iinfo(dtype).bits / np.sqrt(depth))
    zero_point = net.pick(np.full(count, middle, dtype), net.integers(dtype, *count))
    stored = net.integers(dtype, *shape)
    if net.pick(0, 0, 1):
        stored = net.QuantizeLinear(
            net.normal(*shape) / np.float32(np.sqrt(depth)), scale, zero_point, axis=axis
        )
    return net.DequantizeLinear(stored, scale, zero_point, axis=axis)


def activated(net, x):
    return net.pick(lambda x: x, net.Relu, lambda x: net.Clip(x, np.float32(-1), np.float32(2.5)))(x)


def width_for(dtype):
    return ROUNDED_BIAS if dtype in BYTES else None


@given(nets())
def test_convolutions(net):
    attrs, spatial = window_attributes(net, net.pick(1, 2, 2, 3))
    (groups, inputs, outputs), kernel, dtype = net.sizes(3, 1, 3), attrs["kernel_shape"], net.pick(*INTEGERS)
    x, depth = net.quantized_input(2, groups * inputs, *spatial, dtype=dtype), inputs * np.prod(kernel)
    bias = net.pick(None, net.normal(groups * outputs))
    if net.pick(0, 0, 1):
        attrs["pads"], attrs["auto_pad"] = [taps // 2 for taps in kernel] + [0] * len(kernel), "NOTSET"
        y = net.ConvTranspose(
            x, weights(net, (groups * inputs, outputs, *kernel), 1, depth), bias, group=groups, **attrs
        )
    else:
        y = net.Conv(
            x, weights(net, (groups * outputs, inputs, *kernel), 0, depth), bias, group=groups, **attrs
        )
    net.assert_integer_layer(activated(net, y), dtype=dtype, width=width_for(dtype))


@given(nets())
def test_dense_layers(net):
    (rows, depth, columns), dtype, flipped = net.sizes(3, 1, 9), net.pick(*INTEGERS), net.pick(0, 1)
    w = weights(net, (columns, depth) if flipped else (depth, columns), 1 - flipped, depth)
    if net.pick(0, 1):
        x, bias = net.quantized_input(rows, depth, dtype=dtype), net.normal(*net.pick((columns,), (rows, 1)))
        y = net.Gemm(x, w, bias, transB=flipped, alpha=net.pick(1.0, -0.7), beta=net.pick(1.0, 0.5))
    else:
        product = net.MatMul(
            net.quantized_input(2, rows, depth, dtype=dtype), net.Transpose(w) if flipped else w
        )
        y = net.Add(product, net.normal(columns))
    net.assert_integer_layer(activated(net, y), dtype=dtype, width=width_for(dtype))


@given(nets())
def test_product_of_two_activations(net):
    dtypes = [net.pick(*INTEGERS) for _ in range(3)]
    left, right = (
        net.quantized_input(2, 3, 4, 64, dtype=dtypes[0]),
        net.quantized_input(3, 6, 64, dtype=dtypes[1]),
    )
    scores = net.MatMul(left, net.Transpose(right, perm=[0, 2, 1]))
    net.assert_integer_layer(net.Div(scores, np.float32(8)), reach=12, dtype=dtypes[2])


@given(nets())
def test_what_may_follow_a_convolution_before_it_is_quantized(net):
    x = net.quantized_input(1, 4, 5, 5)
    y = net.Conv(x, weights(net, (4, 4, 3, 3), 0, 36), pads=[1] * 4)
    y = net.BatchNormalization(y, *net.normal(3, 4), np.abs(net.normal(4)) + 1)
    y = net.pick(
        lambda y: net.PRelu(y, np.tanh(net.normal(4, 1, 1))),
        lambda y: net.Relu(net.Add(y, x)),
        net.LeakyRelu,
        lambda y: net.MaxPool(y, kernel_shape=[2, 2]),
    )(y)
    net.assert_integer_layer(net.Flatten(y), width=ROUNDED_BIAS)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_a_deep_convolution_with_16_bit_weights(dtype):
    net = Net()
    w = net.DequantizeLinear(net.integers(dtype, 3, 512, 3, 3), *net.parameters(0.02, dtype))
    net.assert_integer_layer(
        net.Conv(net.quantized_input(1, 512, 6, 6, dtype=dtype), w, net.normal(3)), 9, dtype
    )


def test_a_dead_channel_whose_bias_overflows_its_accumulator():
    net = Net()
    w = net.DequantizeLinear(
        net.integers(np.int8, 2, 3, 1, 1), np.float32([1e-12, 0.01]), np.int8([0, 0]), axis=0
    )
    net.assert_integer_layer(net.Conv(net.quantized_input(1, 3, 4, 4), w, np.float32([1.5, -0.3])))


def test_a_result_that_saturates_by_far():
    net = Net()
    w = net.DequantizeLinear(net.integers(np.int8, 3, 64, 3, 3), np.float32(0.01))
    y = net.Conv(net.quantized_input(1, 64, 4, 4), w)
    net.assert_integer_layer(y, reach=1e-6)


@given(nets())
def test_arithmetic(net):
    dtype, shape = net.pick(*INTEGERS), (2, 3, 4, 5)
    other = net.pick(shape, (3, 1, 1), (5,), ())
    x = net.quantized_input(*shape, dtype=dtype)
    y = net.pick(net.quantized_input(*other, dtype=dtype, reach=net.pick(0.1, 4, 9)), net.normal(*other))
    result = net.pick(net.Add, net.Sub, net.Mul)(*net.pick((x, y), (y, x)))
    net.assert_integer_layer(activated(net, result), reach=6, dtype=dtype)


FUNCTIONS = {
    "requantize": lambda net, x: x,
    "relu": lambda net, x: net.Relu(x),
    "silu": lambda net, x: net.Mul(x, net.Sigmoid(x)),
    "hard_swish": lambda net, x: net.HardSwish(x),
    "gelu": lambda net, x: net.Mul(
        net.Mul(x, np.float32(0.5)), net.Add(net.Erf(net.Div(x, np.float32(2**0.5))), np.float32(1))
    ),
    "prelu": lambda net, x: net.PRelu(x, net.normal(3, 1)),
    "batch_norm": lambda net, x: net.BatchNormalization(x, *net.normal(3, 3), np.abs(net.normal(3)) + 1),
    "pad": lambda net, x: net.Pad(x, np.array([0, 0, 1, 0, 0, 2]), net.pick(None, np.float32(0.7))),
    "concat": lambda net, x: net.Concat(
        x, net.quantized_input(1, 1, 256, reach=9), net.normal(1, 2, 256), axis=1
    ),
    "split": lambda net, x: net.Split(x, np.array([1, 2]), axis=1, outputs=2)[1],
    "maximum": lambda net, x: net.Max(x, net.quantized_input(256)),
    "mean": lambda net, x: net.ReduceMean(x, np.array(net.pick([1], [-1], [0, 2])), keepdims=net.pick(0, 1)),
    "average_of_scaled": lambda net, x: net.GlobalAveragePool(
        net.Div(net.Mul(np.float32(3), x), np.float32(7))
    ),
    "global_average": lambda net, x: net.GlobalAveragePool(x),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_one_tensor(name, dtype):
    net = Net(len(name))
    net.assert_integer_layer(FUNCTIONS[name](net, net.quantized_input(1, 3, 256, dtype=dtype)), dtype=dtype)


@given(nets())
def test_average_pool(net):
    attrs, spatial = window_attributes(net, net.pick(1, 2, 2, 3), dilated=False, pads_below_kernel=True)
    dtype, ceil_mode = net.pick(*INTEGERS), net.pick(0, int("pads" in attrs))
    x = net.quantized_input(1, 3, *spatial, dtype=dtype)
    net.assert_integer_layer(
        net.AveragePool(x, count_include_pad=net.pick(0, 1), ceil_mode=ceil_mode, **attrs), dtype=dtype
    )


@given(nets())
def test_resize(net):
    dtype, sizes = net.pick(*INTEGERS), np.array([1, 2, *net.sizes(2, 1, 40)])
    attrs = {"mode": net.pick("nearest", "linear", "linear", "cubic")}
    attrs["coordinate_transformation_mode"] = net.pick("half_pixel", "align_corners", "asymmetric")
    y = net.Resize(net.quantized_input(1, 2, 5, 7, dtype=dtype), None, None, sizes, **attrs)
    net.assert_integer_layer(y, dtype=dtype)


@given(nets(11, 21))
def test_softmax(net):
    dtype = net.pick(*(INTEGERS if net.opset == 21 else BYTES))
    shape = net.pick((2, 1000), (3, 16, 5), (4, 1, 2), (1, 50_000))
    x = net.quantized_input(*shape, dtype=dtype, reach=net.pick(0.1, 4, 40))
    net.assert_integer_layer(net.Softmax(x, axis=1), reach=net.pick(1, 0.1), dtype=dtype)


def test_a_cast_between_quantize_and_dequantize():
    net = Net()
    parameters = net.parameters(dtype=np.uint8)
    stored = net.Cast(net.QuantizeLinear(net.Tanh(net.quantized_input(4, 9)), *parameters), to=2)
    net.assert_integer_layer(net.Sigmoid(net.Cast(net.DequantizeLinear(stored, *parameters), to=1)))


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_four_bit_weights(name):
    net = Net()
    w = net.DequantizeLinear(
        net.rng.integers(0, 8, (3, 4, 3, 3)).astype(name),
        np.float32([0.02] * 3),
        np.full(3, 4).astype(name),
        axis=0,
    )
    net.assert_integer_layer(net.Conv(net.quantized_input(1, 4, 6, 6), w))


def test_a_product_with_a_float_result_still_multiplies_integers():
    net = Net()
    w = net.DequantizeLinear(net.integers(np.uint8, 3, 4, 3, 3), *net.parameters(0.2, np.uint8))
    y = net.Conv(net.quantized_input(1, 4, 6, 6), w, net.normal(3))
    program = net.assert_matches(y)
    assert {op.output.dtype.name for op in program.module.graph.ops if op.name == "conv2d"} == {"i32"}
    assert not program.module.notes


def test_a_bias_at_the_limit_of_int32_needs_no_further_op():
    net = Net()
    stored = net.integers(np.int8, 2, 64, 1, 1)
    stored[0] //= 16
    scales, x_scale = np.float32([2e-8, 0.002]), np.float32(0.03)
    x = net.DequantizeLinear(net.input(net.integers(np.int8, 1, 64, 9, 9)), x_scale)
    bias = net.DequantizeLinear(np.int32([-(2**31) + 5, 77]), scales * x_scale, axis=0)
    program = net.assert_integer_layer(net.Conv(x, net.DequantizeLinear(stored, scales, axis=0), bias))
    assert [name for name in program.module.graph.op_names() if name != "transpose"] == ["conv2d", "rescale"]


@pytest.mark.parametrize("name", ["silu", "hard_swish", "gelu"])
@pytest.mark.parametrize("is_residual", [False, True])
def test_an_activation_of_a_convolution_that_is_not_quantized_first(name, is_residual):
    net = Net(3)
    x = net.quantized_input(1, 4, 30, 30)
    y = net.Conv(x, weights(net, (4, 4, 3, 3), 0, 36), net.normal(4), pads=[1] * 4)
    y = FUNCTIONS[name](net, net.Add(y, x) if is_residual else y)
    net.assert_integer_layer(y, reach=3, width=INTERPOLATION_TOLERANCE + 2e-3)


def test_large_constants_that_are_quantized_again():
    net = Net()
    table = net.DequantizeLinear(net.integers(np.int8, 2, 600), np.float32([0.01, 0.02]), axis=0)
    joined = net.Concat(net.quantized_input(1, 600), table, net.Add(table, net.normal(600)), axis=0)
    net.assert_integer_layer(joined)


def test_a_result_with_the_same_integers_has_its_own_scale():
    net = Net()
    doubled = net.Mul(
        net.DequantizeLinear(net.input(net.integers(np.int8, 9)), np.float32(0.25)), np.float32(2)
    )
    program = net.assert_matches(net.QuantizeLinear(doubled, np.float32(0.5), np.int8(0)))
    assert [port.quantization.scale for port in (*program.inputs, *program.outputs)] == [0.25, 0.5]


@given(nets(23))
def test_normalizations(net):
    """onnxruntime's InstanceNormalization cancels badly in float32 unless its epsilon is large."""
    dtype = net.pick(*INTEGERS)
    shape = net.pick((2, 6, 5), (1, 6, 3, 256), (2, 6, 1))
    x = net.quantized_input(*shape, dtype=dtype, reach=net.pick(0.05, 4, 40))
    axis, attrs = net.pick(1, -1), {"epsilon": net.pick(1e-12, 1e-5, 1e-3)}
    y = net.pick(
        lambda: net.LayerNormalization(x, *net.normal(net.pick(1, 2), *shape[axis:]), axis=axis, **attrs),
        lambda: net.RMSNormalization(x, net.normal(*shape[axis:]), axis=axis, **attrs),
        lambda: net.InstanceNormalization(x, *net.normal(2, 6), epsilon=0.1),
        lambda: net.GroupNormalization(x, *net.normal(2, 6), num_groups=net.pick(1, 2), **attrs),
        lambda: net.LpNormalization(x, axis=axis),
    )()
    net.assert_integer_layer(activated(net, y), dtype=dtype)


@pytest.mark.parametrize(("dtype", "length"), [(np.int8, 65_535), (np.int8, 1024), (np.int16, 8192)])
def test_normalization_of_the_longest_and_most_uneven_rows(dtype, length):
    """onnxruntime's float32 sums are too coarse to judge these, so the definition does, in float64."""
    net, limits = Net(), np.iinfo(dtype)
    rows = np.full((5, length), limits.min, dtype)  # the first stays constant
    rows[1, 0], rows[2, ::2], rows[3, 0], rows[4] = (
        limits.max,
        limits.max,
        limits.min + 1,
        net.integers(dtype, length),
    )
    x = net.DequantizeLinear(net.input(rows), np.float32(0.5), dtype(limits.max))
    scale = np.float32(length**0.5 / 32_000)
    y = net.QuantizeLinear(
        net.LayerNormalization(x, np.ones(length, "f4"), epsilon=2**-20), scale, np.int16(0)
    )
    reals = rows / 2
    steps = (reals - reals.mean(1, keepdims=True)) / np.sqrt(reals.var(1, keepdims=True) + 2**-20) / scale
    net.assert_rounds_alike(y, np.rint(steps).astype(np.int16), steps)


def test_a_nearly_dead_channel_costs_the_others_no_bits():
    net = Net()
    scales = np.float32([1e-9, 0.01, 0.02])
    w = net.DequantizeLinear(net.integers(np.int8, 3, 8, 3, 3), scales, axis=0)
    y = net.Conv(net.quantized_input(1, 8, 6, 6, dtype=np.int16, reach=0.5), w, np.float32([3, 0.1, -0.2]))
    net.assert_integer_layer(net.Mul(y, np.float32([[[1]], [[-1]], [[1]]])), dtype=np.int16)


def test_a_result_too_fine_for_int32_stays_in_float():
    net = Net()
    w = net.DequantizeLinear(net.integers(np.int8, 2, 4096, 1, 1), np.float32(0.01))
    y = net.requantized(net.Conv(net.quantized_input(1, 4096, 1, 1, dtype=np.int16), w), 0.01, np.int16)
    assert "too fine" in net.assert_matches(y).module.notes[0]


@pytest.mark.parametrize(
    ("function", "reach"),
    [
        (lambda net, x: net.Softmax(x), 2e-5),
        (lambda net, x: net.LayerNormalization(x, np.ones(60_000, "f4"), epsilon=0.1), 0.05),
    ],
)
def test_an_approximation_too_coarse_for_its_result_stays_in_float(function, reach):
    net = Net()
    y = net.requantized(function(net, net.quantized_input(1, 60_000, reach=0.01)), reach, np.int16)
    assert "too fine" in tosaport.load(net.model(y)).module.notes[0]


def test_a_dead_channel_whose_scale_is_zero():
    net = Net()
    w = net.DequantizeLinear(
        net.integers(np.int8, 2, 3, 1, 1), np.float32([0, 0.01]), np.int8([5, 0]), axis=0
    )
    net.assert_integer_layer(net.Conv(net.quantized_input(1, 3, 4, 4), w))


def test_depthwise_transposed_weights_with_scales_along_their_first_axis():
    net = Net()
    y = net.ConvTranspose(net.quantized_input(1, 3, 4, 4), channel_weights(net, 3, 1, 2, 2), group=3)
    net.assert_integer_layer(y)


def channel_weights(net, *shape):
    scales = np.float32(net.rng.uniform(0.002, 0.01, shape[0]))
    return net.DequantizeLinear(net.integers(np.int8, *shape), scales, axis=0)


def test_weights_and_a_large_bias_that_are_reshaped_after_dequantizing():
    net = Net()
    w, bias = net.Unsqueeze(channel_weights(net, 1024, 2, 3), np.array([2])), channel_weights(net, 1024)
    y = net.Add(net.Conv(net.quantized_input(1, 2, 2, 4), w), net.Reshape(bias, np.array([-1, 1, 1])))
    net.assert_integer_layer(y, width=ROUNDED_BIAS)


@pytest.mark.parametrize("dtype", BYTES)
def test_an_image_of_bytes_is_normalized_in_integers(dtype):
    net = Net()
    image = net.Div(net.Cast(net.input(net.integers(dtype, 1, 9, 9, 3)), to=1), np.float32(255))
    centered = net.Sub(image, np.float32([0.485, 0.456, 0.406]))
    y = net.Transpose(net.Div(centered, np.float32([0.229, 0.224, 0.225])), perm=[0, 3, 1, 2])
    net.assert_integer_layer(y)


@pytest.mark.parametrize("name", ["Relu", "Identity", "Softmax", "DequantizeLinear"])
def test_a_function_of_the_model_is_not_taken_for_the_operator_of_its_name(name):
    """PyTorch names a module's function after its class."""
    model = parse(
        f"""g(int8[1,256] x) => (int8[1,256] y) <float scale = {{0.1}}, int8 zero = {{0}}> {{
            reals = DequantizeLinear(x, scale)
            doubled = local.{name}(reals, scale)
            y = QuantizeLinear(doubled, scale, zero)
        }}
        <domain: "local", opset_import: ["" : 21]>
        {name}(a, unused) => (b) {{ sums = Add(a, a) b = Neg(sums) }}"""
    )
    assert_like_onnxruntime(model, {"x": np.arange(-128, 128, dtype=np.int8)[None]})


def test_a_fused_convolution_does_not_read_tensors_by_name():
    model = parse(
        """g(int8[1,1,1,1] x, float[1,1,1,1] w) => (float[1,1,1,1] y) <float scale = {0.5}> {
            input = DequantizeLinear(x, scale)
            y = com.microsoft.FusedConv<activation = "Relu">(input, w)
        }"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_like_onnxruntime(model, {"x": np.int8([[[[6]]]]), "w": np.float32([[[[5]]]])})
