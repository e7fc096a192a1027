"""A repeated layer's kernel is written once, and a layer that only looks the same gets its own."""

from unittest import mock

import numpy as np
import pytest

from tests.support.kernels import assert_like_tosa, kernels_of
from tests.support.tosa_graphs import module_of
from tests.support.vulkan_drivers import run_kernels
from tosaport.errors import RunError
from tosaport.ir import F32, I32, SourceNode, constant
from tosaport.lowering.spirv import cache


def test_layers_that_differ_only_in_their_weights_are_written_once():
    weights = np.random.default_rng(0).standard_normal((6, 1, 40, 40)) / 6

    def layers(b):
        x = b.input((1, 3, 40), F32)
        for own in weights:
            x = b.op("tanh", b.op("matmul", x, constant(own, F32), *[b.zero_point(0, F32)] * 2))
        return x

    with mock.patch.object(cache, "generate_kernels", wraps=cache.generate_kernels) as writing:
        assert len(assert_like_tosa(layers).dispatches()) == 6
    assert writing.call_count == 1


def numbers(step, shape=(64, 64)):
    return np.arange(np.prod(shape)).reshape(shape) % step


LOOK_ALIKES = {
    "a scalar": lambda b, x, n: b.op("bitwise_xor", x, constant([[n]], I32)),
    "a short constant": lambda b, x, n: b.add(
        b.slice(x, (0, 0), (1, 1)), b.slice(constant([[n, 5]], I32), (0, 0), (1, 1))
    ),
    "the range of a constant": lambda b, x, n: b.clamp(
        b.op("bitwise_and", x, constant(numbers(4 + 99 * n), I32)), 0, 9
    ),
    "the layout of a constant": lambda b, x, n: b.op(
        "bitwise_or", x, constant(np.array(numbers(7), np.int32, order="CF"[n]), I32)
    ),
    "the op": lambda b, x, n: b.op(("maximum", "minimum")[n], x, constant(numbers(7), I32)),
    "the order of operands": lambda b, x, n: b.op("greater", *(x, constant(numbers(7), I32))[:: 1 - 2 * n]),
    "an offset": lambda b, x, n: b.slice(x, (n, 0), (4, 4)),
    "an axis": lambda b, x, n: b.op("reverse", x, axis=n),
    "the side of the padding": lambda b, x, n: b.pad(x, [(n, 1 - n), (0, 0)], 5),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_layers_that_only_look_alike(name):
    assert_like_tosa(lambda b: [LOOK_ALIKES[name](b, b.input((64, 64), I32), n) for n in (0, 1)])


def test_a_fault_names_its_own_layer():
    def build(b):
        sums = []
        for name in ("first", "second"):
            b.origin = SourceNode(name)
            sums.append(b.add(b.input((2,), I32), 1))
        return sums

    with pytest.raises(RunError, match='"second"'):
        run_kernels("numpy", kernels_of(module_of(build)), [np.int32([0, 0]), np.int32([0, I32.max])])
