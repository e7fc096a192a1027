"""Programs that would break a device's limits, if they were compiled plainly."""

import numpy as np
import pytest

from tests.support.kernels import assert_gives, assert_like_tosa, kernels_of
from tests.support.tosa_graphs import module_of
from tosaport import ModelError, UnsupportedError
from tosaport.ir import BOOL, F32, I8, I32, UNKNOWN, Graph, Module, TensorType, Value, constant
from tosaport.lowering.spirv.features import Features
from tosaport.lowering.spirv.plan import MAX_WORKGROUPS, Copy

RNG = np.random.default_rng(0)


def matmul(b, left, right):
    return b.op("matmul", left, right, *[b.zero_point(0, left.dtype)] * 2)


@pytest.mark.parametrize(("name", "dtype"), [("reduce_sum", I32), ("reduce_max", I8), ("reduce_min", F32)])
def test_a_reduction_longer_than_the_loop_cap(name, dtype):
    x = RNG.integers(-100, 100, (2, 1_200_007)).astype(dtype.numpy)
    x[0, -1], x[1, 0] = 127, -128
    assert_like_tosa(lambda b: b.op(name, b.input(x.shape, dtype), axis=1), x)


def test_all_of_a_long_axis():
    x = np.ones((3, 70_001), bool)
    x[0, -1] = x[1, 5] = False
    assert_like_tosa(lambda b: b.op("reduce_all", b.input(x.shape, BOOL), axis=1), x)


def test_argmax_longer_than_the_loop_cap_takes_the_first_of_a_tie():
    x = np.zeros((2, 70_001), np.float32)
    x[0, [68_000, 70_000]] = x[1, [3, 50_000]] = 1
    kernels = kernels_of(module_of(lambda b: b.op("argmax", b.input(x.shape, F32), axis=1)))
    assert_gives(kernels, [x], [np.int32([68_000, 3])])


def test_a_product_longer_than_the_loop_cap():
    assert_like_tosa(lambda b: matmul(b, b.input((1, 2, 70_003), I8), b.input((1, 70_003, 3), I8)))


def test_a_long_float_sum_stays_accurate():
    x = np.full((1, 1 << 20), 0.1, np.float32)
    kernels = kernels_of(module_of(lambda b: b.op("reduce_sum", b.input(x.shape, F32), axis=1)))
    assert_gives(kernels, [x], [np.float32([[0.1 * (1 << 20)]])])


def test_more_workgroups_than_one_axis_allows():
    size = 4_194_319  # a prime, so one element for each invocation
    kernels = assert_like_tosa(lambda b: b.add(b.input((size,), I32), 1))
    (dispatch,) = kernels.dispatches()
    assert np.prod(dispatch.workgroups) > MAX_WORKGROUPS >= max(dispatch.workgroups)


def sum_of_inputs(b):
    total = b.input((3, 5), I32)
    for _ in range(11):
        total = b.add(total, b.input((3, 5), I32))
    return total


@pytest.mark.parametrize("limit", [4, 32])
def test_kernels_keep_to_the_bindings_that_a_device_has(limit):
    kernels = assert_like_tosa(sum_of_inputs, max_bindings=limit)
    most = max(len(dispatch.bindings) for dispatch in kernels.dispatches())
    assert most == 4 if limit == 4 else 4 < most <= limit


def test_an_op_with_too_many_operands_gets_them_in_one_buffer():
    def build(b):
        operands = [b.input(shape, I8) for shape in ((1, 3, 5), (1, 5, 2), (1,), (1,))]
        return b.op("matmul", *operands)

    kernels = assert_like_tosa(build)
    assert max(len(dispatch.bindings) for dispatch in kernels.dispatches()) == 4
    assert any(isinstance(command, Copy) for command in kernels.commands())


def convolution(b):
    weight, bias = constant(RNG.integers(-9, 9, (4, 3, 3, 4)), F32), constant([1, 2, 3, 4], F32)
    window = {"pad": (1, 1, 1, 1), "stride": (1, 1), "dilation": (1, 1), "acc_type": F32}
    return b.op("conv2d", b.input((1, 40, 30, 4), F32), weight, bias, *[b.zero_point(0, F32)] * 2, **window)


ROWS = [[2000, 585, 0, 586, 1170]]
LARGER_THAN_A_BINDING = {
    "elementwise": lambda b: b.add(b.input((3, 1501), I32), b.input((3, 1501), I32)),
    "bytes": lambda b: b.op("bitwise_not", b.input((20_003,), I8)),
    "transpose": lambda b: b.transpose(b.input((70, 60), I32), (1, 0)),
    "convolution": convolution,
    "weights": lambda b: matmul(b, b.input((1, 2, 64), I8), constant(RNG.integers(-9, 9, (1, 64, 400)), I8)),
    "operand": lambda b: matmul(b, b.input((1, 2, 96), I8), b.input((1, 96, 200), I8)),
    "gather": lambda b: b.op("gather", b.input((1, 2001, 7), I8), constant(ROWS, I32)),
    "embedding": lambda b: b.op(
        "gather", constant(RNG.random((1, 2001, 3)), F32), b.clamp(b.input((1, 9), I32), 0, 2000)
    ),
    "scatter": lambda b: b.op(
        "scatter", b.input((1, 2001, 7), I8), constant(ROWS, I32), b.input((1, 5, 7), I8)
    ),
    "transposed embedding": lambda b: b.op(
        "gather",
        constant(RNG.random((1, 3, 2001), np.float32).swapaxes(1, 2), F32),
        b.clamp(b.input((1, 9), I32), 0, 2000),
    ),
    "scatter by an input": lambda b: b.op(
        "scatter",
        b.input((1, 3001, 2), I8),
        b.add(b.clamp(b.input((1, 1), I32), 0, 999), constant(ROWS, I32)),
        b.input((1, 5, 2), I8),
    ),
    "reverse": lambda b: b.op("reverse", b.input((3, 1501), I32), axis=1),
    "columns": lambda b: b.op("reduce_max", b.input((100, 50), I32), axis=0),
}


@pytest.mark.parametrize("name", LARGER_THAN_A_BINDING)
def test_a_tensor_larger_than_a_binding_is_done_in_parts(name):
    dispatches = assert_like_tosa(LARGER_THAN_A_BINDING[name], max_binding_bytes=8192).dispatches()
    assert max(span.size for dispatch in dispatches for span in dispatch.bindings) <= 8192
    assert 1 < len(dispatches) <= 16


def test_a_tensor_of_more_than_128_mebibytes():
    x = np.arange(34 << 20, dtype=np.int32).reshape(34 << 10, 1 << 10)
    kernels = kernels_of(module_of(lambda b: b.op("reduce_max", b.input(x.shape, I32), axis=1)))
    assert max(span.size for dispatch in kernels.dispatches() for span in dispatch.bindings) <= 128 << 20
    assert_gives(kernels, [x], [x[:, -1:]])


def test_an_index_that_would_pass_32_bits_is_refused():
    def build(b):
        rows = b.tile(b.input((1, 60_001), I8), (59_999, 1))
        return b.slice(b.reshape(rows, (60_001, 59_999)), (0, 0), (60_001, 1))

    with pytest.raises(UnsupportedError, match="kernels count in 32 bits"):
        kernels_of(module_of(build))


def test_an_unknown_size_is_refused():
    value = Value(TensorType((UNKNOWN, 2), F32))
    module = Module.of(Graph([value], [], [value]))
    module.stage = "linalg"
    with pytest.raises(UnsupportedError, match="static shapes"):
        kernels_of(module)


def test_a_deep_graph_compiles_in_bounded_pieces():
    def squares(b):
        x = b.input((4,), I32)
        for _ in range(400):
            x = b.op("bitwise_xor", b.reshape(b.op("bitwise_not", x), (2, 2)), constant([[1, 2]], I32))
            x = b.reshape(b.op("bitwise_and", x, x), (4,))
        return x

    assert max(map(len, assert_like_tosa(squares).kernels.values())) < 10_000


def test_features_are_read_by_their_vulkan_names():
    given = [
        "shaderIntegerDotProduct,shaderInt64",
        "maxPerStageDescriptorStorageBuffers=8",
        "subgroupSize=32",
    ]
    flags = {"shaderIntegerDotProduct", "shaderSignedZeroInfNanPreserveFloat32"}
    found = Features.parse([*given, "shaderRoundingModeRTEFloat32=false"])
    assert found == Features(flags, max_bindings=8, subgroup_size=32)
    with pytest.raises(ModelError, match='shaderInt8 is true or false; found "no"'):
        Features.parse(["shaderInt8=no"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shaderIntegerDot", 'did you mean "shaderIntegerDotProduct"'),
        ("maxStorageBufferRange=5", "at least 134217728"),
    ],
)
def test_a_mistaken_feature_is_reported(text, message):
    with pytest.raises(ModelError, match=message):
        Features.parse([text])
