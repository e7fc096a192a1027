import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.work import assert_linear, calls_made
from tosaport.ir import F32, I8, I16, Module, Quantization, SourceTensor
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa.verifier import verify
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import convolve, fully_connected
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.pooling import max_pool
from tosaport.tosa_builder.recipes.rescale import FixedScale, rescale
from tosaport.tosa_builder.recipes.slicing import slice_along, take
from tosaport.tosa_builder.recipes.softmax import softmax
from tosaport.tosa_builder.recipes.tables import tabulate
from tosaport.tosa_builder.recipes.window import Window
from tosaport.transforms.layout import make_channels_last, remove_transposes


def weights(b, *shape):
    return b.const(np.random.default_rng(shape).normal(size=shape) / 2, F32)


def conv(b, x, outputs=4):
    ones = (1,) * (x.rank - 2)
    result = convolve(
        b, b.move_axis(x, 1, -1), weights(b, outputs, *ones, x.shape[1]), None, Window.valid(ones)
    )
    return b.move_axis(result, -1, 1)


def module_of(b, *outputs, named=None):
    """By default every value is a source tensor, so that a test sees where each one ends up."""
    graph = b.finish(*outputs)
    for index, value in enumerate(named or [*graph.inputs, *(op.output for op in graph.ops)]):
        value.origins = (SourceTensor(f"t{index}", value.shape, value.dtype.numpy.name),)
    return Module.of(graph)


def run(module, arrays):
    verify(module)
    seen = {}
    outputs = TosaExecutor(module).run(arrays, lambda origin, array: seen.update({origin.name: array}))
    return outputs, seen


def transposes_left(original, channels_last=False):
    """Also checks that every output, and every tensor that leads to one, is as before."""
    module = original.copy()
    if channels_last:
        make_channels_last(module)
    remove_transposes(module)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=value.shape).astype(value.dtype.numpy) for value in module.graph.inputs]

    def as_source(ports, values):
        return [
            port.source.from_value(v) if port.source else v for port, v in zip(ports, values, strict=True)
        ]

    expected, expected_tensors = run(original, as_source(module.interface.inputs, arrays))
    outputs, tensors = run(module, arrays)
    for got, want in zip(as_source(module.interface.outputs, outputs), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
    assert tensors.keys() == expected_tensors.keys()
    for name, want in expected_tensors.items():
        np.testing.assert_allclose(tensors[name], want, rtol=1e-4, atol=1e-4, strict=True)
    return module.graph.op_names().count("transpose")


def residual(b, x):
    inner = b.clamp(conv(b, b.mul(x, weights(b, 4, 1, 1))), 0)
    return [b.add(conv(b, b.pad(inner, [(0, 0), (1, 1), (0, 0), (0, 0)])), x)]


def squeeze_and_excite(b, x):
    features = conv(b, x)
    pooled = b.reshape(b.reduce("reduce_sum", features, (2, 3)), (1, 4))
    gate = b.op("sigmoid", b.reshape(fully_connected(b, pooled, weights(b, 4, 4), None), (1, 4, 1, 1)))
    return [conv(b, b.mul(features, gate))]


def detection_head(b, x):
    levels = [b.reshape(b.concat([conv(b, x), conv(b, x, 2)], 1), (1, 6, -1)) for _ in range(3)]
    merged = b.concat(levels, 2)
    boxes = softmax(b, b.reshape(b.slice_axis(merged, 1, 0, 4), (1, 2, 2, -1)), (2,))
    scores = b.op("sigmoid", b.slice_axis(merged, 1, 4, 2))
    return [b.concat([b.reduce("reduce_max", boxes, (2,), keepdims=False), scores], 1)]


def sequence(b, x):
    return [conv(b, b.op("tanh", conv(b, b.reshape(conv(b, x), (1, 4, -1)))))]


@pytest.mark.parametrize("network", [residual, squeeze_and_excite, detection_head, sequence])
def test_one_transpose_per_port_and_none_when_channels_last(network):
    b = Builder()
    module = module_of(b, *network(b, b.input((1, 4, 4, 4), F32)))
    assert transposes_left(module) == 2
    assert transposes_left(module, channels_last=True) == 0


def test_flattening_reorders_the_dense_weights():
    b = Builder()
    features = b.clamp(conv(b, b.input((2, 3, 5, 2), F32)), 0)
    module = module_of(b, fully_connected(b, b.mul(b.reshape(features, (2, -1)), 3), weights(b, 7, 40), None))
    assert transposes_left(module) == 1
    assert transposes_left(module, channels_last=True) == 0


def test_argmax_over_channels_needs_no_transpose():
    b = Builder()
    assert transposes_left(module_of(b, b.op("argmax", conv(b, b.input((1, 3, 5, 2), F32)), axis=1))) == 1


def test_a_port_that_is_channels_last_already_stays():
    b = Builder()
    module = module_of(b, b.move_axis(conv(b, b.move_axis(b.input((1, 5, 6, 3), F32), -1, 1)), 1, -1))
    interface = module.interface
    make_channels_last(module)
    assert module.interface == interface
    assert transposes_left(module) == 0


def test_a_single_channel_input_becomes_channels_last():
    b = Builder()
    module = module_of(b, conv(b, b.input((1, 1, 5, 6), F32)))
    make_channels_last(module)
    assert [port.shape for port in module.interface.inputs] == [(1, 5, 6, 1)]


def test_quantization_axes_follow_and_per_channel_rescale_keeps_its_axis():
    b = Builder()
    clamped = b.clamp(b.transpose(b.input((2, 3, 3), I8), (2, 0, 1)), 0, 9)
    clamped.quantization = Quantization.of([1, 2, 3], 0, axis=0)
    scaled = rescale(b, clamped, FixedScale.nearest([1, 2, 3]), I8)
    module = module_of(b, b.transpose(clamped, (1, 2, 0)), b.transpose(scaled, (1, 2, 0)))
    assert transposes_left(module) <= 3
    remove_transposes(module)
    assert module.graph.outputs[0].quantization.axis == 2


def test_time_is_linear():
    def calls(layers):
        b = Builder()
        x = b.input((1, 4, 2, 2), F32)
        for _ in range(layers):
            x = b.add(x, b.clamp(conv(b, x), 0))
        module = Module.of(b.finish(x))
        count, _ = calls_made(remove_transposes, module)
        assert module.graph.op_names().count("transpose") == 2
        return count

    assert_linear(calls, 100)


@pytest.mark.parametrize(
    "step", [lambda b, x: b.move_axis(x, 1, -1), lambda b, x: b.reshape(x, x.shape[::-1])]
)
def test_a_chain_of_views_takes_linear_time(step):
    def calls(length):
        b = Builder()
        x = b.input((2, 3, 4, 5), F32)
        for _ in range(length):
            x = step(b, x)
        return calls_made(remove_transposes, module_of(b, conv(b, x)))[0]

    assert_linear(calls, 120)


def rounded(b, x):
    return b.cast(b.mul(x, 4), I8)


def is_positive(b, x):
    return b.greater(b.reduce("reduce_max", x, range(x.rank), keepdims=False), 0)


def random_step(b, rng, x, earlier):
    axis = rng.randrange(x.rank)
    alike = [value for value in earlier if value.shape == x.shape]
    merged = [*x.shape[:axis], -1, *x.shape[axis + 2 :]]
    split = [*x.shape[:axis], 2 - x.shape[axis] % 2, -1, *x.shape[axis + 1 :]]
    steps = [
        lambda: b.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: b.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: conv(b, x, rng.choice((1, 2, 4))) if x.rank in (3, 4) else x,
        lambda: b.sub(x, rng.choice(alike)),
        lambda: b.add(x, b.reduce("reduce_max", rng.choice(alike), (axis,))),
        lambda: b.op("tanh", b.mul(x, weights(b, *x.shape[axis:]))),
        lambda: b.concat([x, rng.choice(alike)], axis),
        lambda: b.slice_axis(x, axis, x.shape[axis] // 2, (x.shape[axis] + 1) // 2),
        lambda: b.pad(x, [(rng.randrange(2), int(index == axis)) for index in range(x.rank)], 0.5),
        lambda: b.tile(b.op("reverse", x, axis=axis), [1 + (index == axis) for index in range(x.rank)]),
        lambda: b.reshape(x, merged),
        lambda: slice_along(b, x, axis, range(x.shape[axis] // 3, x.shape[axis], 2)),
        lambda: take(b, x, axis, np.array(rng.choices(range(x.shape[axis]), k=11))),
        lambda: fully_connected(b, b.reshape(x, (x.shape[0], -1)), weights(b, 4, x.size // x.shape[0]), None),
        lambda: b.reshape(x, split) if x.rank < 5 else x,
        lambda: b.reshape(x, rng.sample(x.shape, x.rank)),
        lambda: b.select(b.greater(rng.choice(alike), weights(b, x.shape[-1])), x, 0.25),
        lambda: b.cast(b.op("argmax", rounded(b, x), axis=axis), F32) if x.rank > 1 else x,
        lambda: b.cast(
            rescale(b, rounded(b, x), FixedScale.nearest(1 / np.arange(2, x.shape[-1] + 2)), I8), F32
        ),
        lambda: b.cast(tabulate(b, rounded(b, x), np.negative, rng.choice((I8, I16))), F32),
        lambda: matmul(b, x, weights(b, x.shape[-1], 3)),
        lambda: (
            max_pool(b, x, Window.valid((2,) * (x.rank - 2)).same_padded(x.shape[1:-1])) if x.rank > 2 else x
        ),
        lambda: b.cond_if(
            is_positive(b, x),
            lambda b: [b.move_axis(x, axis, 0)],
            lambda b: [b.move_axis(b.negate(x), axis, 0)],
        )[0],
    ]
    return rng.choice(steps)() if x.size < 2000 else b.slice_axis(x, axis, 0, 1)


@given(st.integers(0, 2**32))
def test_random_graphs_keep_every_tensor_and_never_gain_transposes(seed):
    rng = random.Random(seed)
    for _ in range(4):
        b = Builder()
        values = [b.input([rng.choice((1, 2, 3, 4, 4)) for _ in range(4)], F32)]
        for _ in range(rng.randrange(2, 25)):
            values.append(random_step(b, rng, rng.choice(values[-3:]), values))
        used = {value for op in b.graph.ops for value in op.inputs}
        outputs = dict.fromkeys(value for value in values if value not in used or rng.random() < 0.1)
        module = module_of(b, *outputs, named=rng.choice([None, values]))
        assert transposes_left(module) <= module.graph.op_names().count("transpose")
        transposes_left(module, channels_last=True)
