"""What the tuning does to a layer, and that the layer stays right."""

import re

import numpy as np
import pytest

from tests.lowering.linalg.test_named import source_text
from tests.support.cli import tosaport
from tests.support.kernels import assert_gives, assert_like_tosa, kernels_of
from tests.support.linalg_judges import from_text, functions_from_text, mlir_opt, random_inputs, to_text
from tests.support.tosa_graphs import module_of
from tests.support.vulkan_drivers import disassemble
from tests.support.work import peak_bytes
from tosaport.formats.kernel_folder import read_kernel_folder
from tosaport.ir import F32, I8, I32, U8, Module, SourceTensor, constant
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.spirv.features import FLOAT_MODES, INTEGER_DOT_PRODUCT
from tosaport.lowering.spirv.plan import Mark
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.runtime.spirv import SpirvExecutor


def rescale(b, x, dtype, multiplier, shift, zero_points=(0, 0), **attrs):
    operands = (
        constant(multiplier, I32),
        constant(shift, I8),
        *map(b.zero_point, zero_points, (x.dtype, dtype)),
    )
    attrs = {"input_unsigned": False, "output_unsigned": False, "per_channel": len(shift) > 1} | attrs
    return b.op("rescale", x, *operands, dtype=dtype, scale32=True, rounding_mode="DOUBLE_ROUND", **attrs)


def int8_layer(b, x, channels, weight_zp=0, name="conv2d"):
    rng = np.random.default_rng(channels)
    shape = (channels, 3, 3, x.shape[3]) if name == "conv2d" else (3, 3, channels, 1)
    weight, bias = (
        constant(rng.integers(-127, 128, shape), I8),
        constant(rng.integers(-9000, 9000, channels), I32),
    )
    window = {"pad": (1, 1, 1, 1), "stride": (1, 1), "dilation": (1, 1), "acc_type": I32}
    sums = b.op(name, x, weight, bias, b.zero_point(-5, I8), b.zero_point(weight_zp, I8), **window)
    scaled = rescale(
        b, sums, I8, rng.integers(1 << 30, 1 << 31, channels), rng.integers(39, 42, channels), (0, 3)
    )
    return b.clamp(scaled, -100, 120)


def test_padding_bias_requantization_and_activation_are_one_portable_kernel():
    kernels = assert_like_tosa(lambda b: int8_layer(b, b.input((1, 16, 16, 16), I8), 32))
    (dispatch,) = kernels.dispatches()
    assert len(dispatch.bindings) == 3
    assert re.findall(r"OpCapability (\w+)", disassemble(kernels)) == ["Shader"]
    assert kernels.features == ()


def test_a_large_layer_is_tiled_in_registers():
    kernels = kernels_of(module_of(lambda b: int8_layer(b, b.input((1, 32, 32, 32), I8), 32)))
    text = disassemble(kernels)
    assert text.count("OpIMul") > 4 * text.count("OpLoad")


@pytest.mark.parametrize("weight_zp", [0, 9])
def test_dot_products_are_used_where_the_device_has_them(weight_zp):
    kernels = assert_like_tosa(
        lambda b: int8_layer(b, b.input((1, 8, 8, 8), I8), 8, weight_zp), flags={INTEGER_DOT_PRODUCT}
    )
    assert "OpSDot" in disassemble(kernels)
    assert kernels.features == ("shaderIntegerDotProduct",)


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
@pytest.mark.parametrize("shape", [(1, 7, 5, 3), (2, 6, 6, 6), (1, 1, 1, 13), (1, 14, 14, 8)])
def test_channels_need_not_fill_words(shape, name):
    assert_like_tosa(
        lambda b: int8_layer(b, b.input(shape, I8), shape[3], name=name), flags={INTEGER_DOT_PRODUCT}
    )


@pytest.mark.parametrize("channels", [3, 8])
def test_a_tile_need_not_divide_the_image(channels):
    kernels = assert_like_tosa(lambda b: int8_layer(b, b.input((1, 37, 37, 64), I8), channels))
    assert disassemble(kernels).count("OpSelectionMerge") == 2


def test_a_chain_of_layers_reuses_two_buffers():
    def chain(b):
        x = b.input((1, 8, 8, 4), I8)
        for _ in range(8):
            x = int8_layer(b, x, 4)
        return x

    kernels = assert_like_tosa(chain)
    assert len(kernels.dispatches()) == 8
    assert len(kernels.kernels) == 1
    assert len(kernels.buffers) == 5  # input, output, the one set of weights, and two for the rest


def test_the_steps_of_a_recurrence_pack_their_weights_once():
    weights = constant(np.random.default_rng(0).standard_normal((1, 300, 300)) / 17, F32)

    def steps(b):
        x = b.input((1, 1, 300), F32)
        for _ in range(5):
            x = b.op("tanh", b.op("matmul", x, weights, *[b.zero_point(0, F32)] * 2))
        return x

    held = [buffer.data.size for buffer in assert_like_tosa(steps).buffers if buffer.data is not None]
    assert held == [weights.data.nbytes]


def test_compiling_copies_no_weights():
    weights = np.random.default_rng(0).standard_normal((1, 2048, 1024), np.float32).transpose(0, 2, 1)

    def product(b):
        return b.op("matmul", b.input((1, 2, 1024), F32), constant(weights, F32), *[b.zero_point(0, F32)] * 2)

    assert peak_bytes(kernels_of, module_of(product)) < weights.nbytes / 4
    assert_like_tosa(product)


def test_float_kernels_ask_for_ieee_arithmetic_and_integer_ones_for_nothing():
    x = np.float32([np.nan, -np.inf, -0.0, 3])
    kernels = assert_like_tosa(lambda b: b.clamp(b.input((4,), F32), 0, 2), x)
    assert "SignedZeroInfNanPreserve 32" in disassemble(kernels)
    assert "RoundingModeRTE 32" in disassemble(kernels)
    assert set(kernels.features) == set(FLOAT_MODES)
    assert not assert_like_tosa(lambda b: b.add(b.input((4,), I32), 1)).features


def test_zero_weights_keep_a_nan():
    def product(b):
        return b.op("matmul", b.input((1, 2, 3), F32), b.full((1, 3, 2), 0, F32), *[b.zero_point(0, F32)] * 2)

    assert_like_tosa(product, np.float32([[[1, np.nan, 2], [1, 2, 3]]]))


@pytest.mark.parametrize(
    ("unsigned", "zero_points", "expected"),
    [
        (("input_unsigned",), (-128, 0), lambda n: n - 128),
        (("output_unsigned",), (0, -128), lambda n: n.astype(np.int8).astype(int) + 128),
        (("input_unsigned", "output_unsigned"), (10, 30), lambda n: np.minimum(n + 20, 255)),
    ],
)
def test_rescale_between_signed_and_unsigned_bytes(unsigned, zero_points, expected):
    def build(b):
        return rescale(
            b, b.input((256,), I8), I8, [1 << 30], [30], zero_points, **dict.fromkeys(unsigned, True)
        )

    module = module_of(build)
    for name, (value,) in (
        ("input_unsigned", module.graph.inputs),
        ("output_unsigned", module.graph.outputs),
    ):
        value.type = value.type.with_dtype(U8 if name in unsigned else I8)
    module = Module.of(module.graph)
    kernels = kernels_of(from_text(to_text(lower_to_linalg(module))))
    every, (source, target) = (
        np.arange(256),
        (t[0].type.dtype.numpy for t in (kernels.inputs, kernels.outputs)),
    )
    assert_gives(kernels, [every.astype(source)], [expected(every).astype(target)])
    text = disassemble(kernels)
    assert "OpTypeRuntimeArray %uint" in text or "OpTypeRuntimeArray %v4uint" in text
    assert "OpBitcast" in text


def test_a_rescale_with_two_unsigned_sides_runs_by_way_of_linalg(tmp_path):
    def build(b):
        both = {"input_unsigned": True, "output_unsigned": True}
        return rescale(b, b.input((256,), I8), I8, [1 << 30], [30], (10, 30), **both)

    source, lowered, folder = tmp_path / "tosa.mlir", tmp_path / "linalg.mlir", tmp_path / "kernels"
    source.write_text(to_text(module_of(build)))
    assert "one unsigned side" in tosaport("convert", source, "--to", "spirv", "-o", folder, status=3).output
    tosaport("opt", source, "--pass", "to-linalg", "-o", lowered)
    tosaport("convert", lowered, "--to", "spirv", "-o", folder)
    every = np.arange(256)
    expected = np.minimum(every + 20, 255).astype(np.int8)
    assert_gives(read_kernel_folder(folder), [every.astype(np.int8)], [expected])


def named(value, name):
    value.origins += (SourceTensor(name, value.shape, value.dtype.numpy.name),)
    return value


def marked(kernels):
    return [
        origin.name
        for command in kernels.commands()
        if isinstance(command, Mark)
        for origin in command.origins
    ]


def test_a_check_sees_integer_tensors_and_the_floats_before_a_rounding():
    def build(b):
        x = named(b.op("exp", b.input((8,), F32)), "fused")
        x = named(b.mul(x, 3.0), "rounded next")
        x = named(b.cast(x, I32), "integer")
        return named(b.add(x, 1), "result")

    assert marked(assert_like_tosa(build)) == ["rounded next", "integer", "result"]


def test_a_probe_overrides_a_tensor_for_the_layers_after_it():
    def build(b):
        x = named(b.add(b.input((2, 4), I32), 1), "sum")
        return b.mul(named(b.reshape(x, (8,)), "flat"), 2)

    seen = {}

    def probe(origin, array):
        seen[origin.name] = array
        return array + 10 if origin.name == "sum" else None

    (found,) = SpirvExecutor(kernels_of(module_of(build))).run([np.zeros((2, 4), np.int32)], probe)
    assert {name: array.tolist() for name, array in seen.items()} == {"sum": [[1] * 4] * 2, "flat": [11] * 8}
    assert found.tolist() == [22] * 8


@pytest.mark.parametrize("name", list(NAMED_OPS))
def test_every_named_op_as_mlir_generalizes_it(name, generalized):
    module = generalized[name]
    inputs = random_inputs(module)
    kernels = kernels_of(module, flags={INTEGER_DOT_PRODUCT})
    np.testing.assert_array_equal(SpirvExecutor(kernels).run(inputs), LinalgExecutor(module).run(inputs))


@pytest.fixture(scope="module")
def generalized():
    text = "".join(source_text(number, name, I8, I32) for number, name in enumerate(NAMED_OPS))
    return dict(
        zip(NAMED_OPS, functions_from_text(mlir_opt(text, "--linalg-generalize-named-ops")), strict=True)
    )
