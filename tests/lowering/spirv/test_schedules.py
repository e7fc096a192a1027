"""A schedule changes only speed, so any of them, under any limits, must give the same integers."""

import random
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from tests.lowering.spirv.test_layers import int8_layer
from tests.support.kernels import kernels_of
from tests.support.linalg_judges import assert_same, random_inputs
from tests.support.tosa_graphs import module_of
from tests.support.vulkan_drivers import assert_valid
from tosaport.ir import I8, I16, I32
from tosaport.lowering.spirv.features import INTEGER_DOT_PRODUCT
from tosaport.lowering.spirv.schedule import Workload
from tosaport.runtime.spirv import SpirvExecutor
from tosaport.runtime.tosa import TosaExecutor

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 19)


def product(b, x, rng):
    batch, rows, columns, depth = x.shape
    right = b.input((batch, depth, rng.choice(SIZES)), I8)
    left = b.reshape(x, (batch, rows * columns, depth))
    sums = b.op("matmul", left, right, *(b.zero_point(rng.randint(-3, 3), I8) for _ in range(2)))
    return b.cast(b.reshape(sums, (batch, rows, columns, -1)), I8)


# Each takes a rank 4 tensor of i8, and gives another.
LAYERS = (
    product,
    lambda b, x, rng: int8_layer(b, x, rng.choice(SIZES), weight_zp=rng.randint(0, 1)),
    lambda b, x, rng: int8_layer(b, x, x.shape[3], name="depthwise_conv2d"),
    lambda b, x, rng: b.op("max_pool2d", x, kernel=(3, 2), stride=(1, 1), pad=(1, 1, 0, 1)),
    lambda b, x, rng: b.cast(b.op("reduce_sum", b.cast(x, I32), axis=rng.randrange(4)), I8),
    lambda b, x, rng: b.cast(b.op("bitwise_not", b.cast(x, I16)), I8),
    lambda b, x, rng: b.transpose(x, rng.sample(range(4), 4)),
    lambda b, x, rng: b.reshape(x, rng.sample(x.shape, 4)),
    lambda b, x, rng: b.op("reverse", x, axis=rng.randrange(4)),
    lambda b, x, rng: b.pad(x, [(rng.randint(-(size > 1), 1), rng.randint(0, 1)) for size in x.shape], 5),
    lambda b, x, rng: b.concat([x, b.op("bitwise_not", x)], rng.randrange(4)),
)


@given(st.integers(0, 2**32))
def test_any_schedule_is_right(seed):
    rng = random.Random(seed)

    def build(b):
        x = b.input((rng.randint(1, 2), *rng.choices(SIZES, k=3)), I8)
        for layer in rng.choices(LAYERS, k=4):
            x = layer(b, x, rng)
        return x

    module = module_of(build)
    features = {
        "flags": rng.choice([set(), {INTEGER_DOT_PRODUCT}]),
        "subgroup_size": rng.choice([1, 4, 16, 64]),
        "max_binding_bytes": rng.choice([1 << 13, 1 << 27]),
    }
    with mock.patch.object(Workload, "_cost", lambda *_: rng.random()):
        kernels = kernels_of(module, **features)
    assert_valid(kernels)
    inputs = random_inputs(module)
    assert_same(SpirvExecutor(kernels).run(inputs), TosaExecutor(module).run(inputs))
