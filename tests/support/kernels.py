"""Compiles small graphs to kernels, and holds them to an answer on every runner."""

from tests.support.linalg_judges import assert_same
from tests.support.tosa_graphs import module_of, random_inputs
from tests.support.vulkan_drivers import RUNNERS, assert_valid, run_kernels
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.lowering.spirv.compiler import compile_module
from tosaport.lowering.spirv.features import Features
from tosaport.runtime.tosa import TosaExecutor


def kernels_of(module, **features):
    """`module` is TOSA or linalg. `features` are the fields of `Features`."""
    return compile_module(
        module if module.stage == "linalg" else lower_to_linalg(module), Features(**features)
    )


def results_everywhere(kernels, inputs):
    assert_valid(kernels)
    return {runner: run_kernels(runner, kernels, inputs)[0] for runner in RUNNERS}


def assert_gives(kernels, inputs, expected):
    for runner, found in results_everywhere(kernels, inputs).items():
        assert_same(found, expected, runner)


def assert_like_tosa(build, *inputs, **features):
    """`build` is as for `module_of`. Returns the kernels."""
    module = module_of(build)
    inputs = inputs or random_inputs(module)
    kernels = kernels_of(module, **features)
    assert_gives(kernels, inputs, TosaExecutor(module).run(inputs))
    return kernels
