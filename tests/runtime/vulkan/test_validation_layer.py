"""What lavapipe forgives and a GPU does not, as Khronos's validation layer sees it."""

import gc
import os
import tempfile
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest

import tosaport
from tests.support.kernels import kernels_of
from tests.support.linalg_judges import assert_same
from tests.support.outside import shared_model
from tests.support.tosa_graphs import module_of, random_inputs
from tests.support.vulkan_drivers import with_driver
from tosaport.ir import I8, I32, constant
from tosaport.lowering.spirv.features import INTEGER_DOT_PRODUCT
from tosaport.runtime.tosa import TosaExecutor


def as_discrete_gpu():
    """The host cannot map the device's own memory, and copies to it in small parts."""
    return [
        mock.patch(
            "tosaport.runtime.vulkan.memory.rank_memory_types", lambda _, __, for_host: [(0, for_host)]
        ),
        mock.patch("tosaport.runtime.vulkan.memory._STAGING_BYTES", 1000),
        mock.patch("tosaport.runtime.vulkan.memory._BLOCK_BYTES", 4096),
        mock.patch("tosaport.runtime.vulkan.session._WORK_PER_SUBMISSION", 3),
    ]


def as_it_is():
    return []


def without_barriers():
    return [mock.patch("tosaport.runtime.vulkan.session._barrier")]


def run_and_listen(kernels, inputs, patches):
    """The outputs of a plain call and of a probed one, and all that the layer printed."""
    from tosaport.runtime.vulkan import VulkanExecutor

    with ExitStack() as stack, tempfile.TemporaryFile("w+") as printed:
        for patch in patches():
            stack.enter_context(patch)
        stack.callback(os.dup2, os.dup(1), 1)
        os.dup2(printed.fileno(), 1)
        executor = VulkanExecutor(kernels)
        plain = executor.run(inputs)
        executor.reset()
        probed = executor.run(inputs, lambda _, array: array.copy())
        del executor
        gc.collect()
        printed.seek(0)
        return plain, probed, printed.read()


def loop_of_lookups(b):
    table = constant(np.arange(-60, 60).reshape(1, 40, 3), I8)

    def step(b, values):
        count, rows = values
        found = b.op("gather", table, b.clamp(b.cast(b.reshape(rows, (1, 15)), I32), 0, 39))
        return [b.sub(count, 1), b.op("reduce_max", b.reshape(found, (3, 3, 5)), axis=0)]

    initial = [constant([3], I32), b.input((1, 3, 5), I8)]
    _, rows = b.while_loop(initial, lambda b, values: b.greater(values[0], 0), step)
    return b.concat([rows, b.op("bitwise_not", rows)], 0)


def module_named(name):
    return module_of(loop_of_lookups) if name == "loop" else tosaport.load(shared_model(name)).module


@pytest.mark.parametrize("patches", [as_it_is, as_discrete_gpu])
@pytest.mark.parametrize("name", ["loop", "tiny_ad_int8", "dtln_1_f32"])
def test_the_layer_finds_nothing(name, patches):
    module = module_named(name)
    kernels, inputs = kernels_of(module, flags={INTEGER_DOT_PRODUCT}), random_inputs(module)
    plain, probed, printed = with_driver("validated", run_and_listen, kernels, inputs, patches)
    assert not printed
    expected = TosaExecutor(module).run(inputs)
    assert_same(plain, expected)
    assert_same(probed, expected)


def test_the_layer_would_find_a_missing_barrier():
    module = module_named("loop")
    arguments = kernels_of(module), random_inputs(module), without_barriers
    assert "SYNC-HAZARD" in with_driver("validated", run_and_listen, *arguments)[2]
