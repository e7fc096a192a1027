"""A sample of each corpus. `python -m tests.lowering.spirv.sweep` runs them whole."""

from contextlib import suppress

import pytest
from hypothesis import given

import tosaport
from tests.lowering.spirv.sweep import generated_faults, model_faults, node_faults, trap_faults
from tests.runtime.linalg.test_executor import random_generic
from tests.support.kernels import assert_gives, kernels_of
from tests.support.linalg_judges import assert_same, random_inputs
from tests.support.linalg_loops import run_literally
from tests.support.onnx_cases import node_cases
from tests.support.outside import shared_model, shared_names
from tests.support.tosa_generated import OPERATORS, cases
from tests.support.tosa_strategies import random_graphs
from tests.support.vulkan_drivers import DRIVERS, RUNNERS, run_kernels
from tosaport.ir import BOOL, I8, I16, I32, I48
from tosaport.lowering.spirv.features import INTEGER_DOT_PRODUCT
from tosaport.runtime.tosa import TosaExecutor


@pytest.mark.parametrize("trap", shared_names("traps/*.onnx") + shared_names("traps/*.tflite"))
def test_traps(trap):
    assert not any(trap_faults(trap, RUNNERS))


@pytest.mark.parametrize("name", ["tiny_kws_int8", "tiny_resnet_f32", "tiny_resnet_a16w8", "okay_nabu"])
def test_models_match_their_source_runtime(name):
    assert not any(model_faults(f"models/tflite/{name}.tflite", ("numpy", *DRIVERS)))


@pytest.mark.parametrize("operator", OPERATORS)
def test_each_operator_is_within_the_specified_bounds(operator):
    for case in cases(operator)[:1]:
        assert not any(generated_faults(case, RUNNERS))


def test_node_cases():
    faults = {case.name: node_faults(case, RUNNERS) for case in node_cases()[::50]}
    assert sum(found is not None for found in faults.values()) > 20
    assert not {name: found for name, found in faults.items() if any(found or ())}


@given(random_graphs(dtypes=[BOOL, I8, I16, I32, I48]))
def test_random_integer_graphs_are_exact(graph):
    kernels = kernels_of(graph.module, flags={INTEGER_DOT_PRODUCT})
    assert_gives(kernels, graph.inputs, TosaExecutor(graph.module).run(graph.inputs))


def test_random_generics_give_what_their_loops_say():
    compiled = 0
    for seed in range(100):
        module = random_generic(seed)
        with suppress(tosaport.UnsupportedError):  # a result whose map is not one loop for each axis
            inputs = random_inputs(module, seed)
            (found,) = run_kernels("loose", kernels_of(module), inputs)
            assert_same(found, run_literally(module, inputs), f"seed {seed}", slack=10)
            compiled += 1
    assert compiled > 75


@pytest.mark.parametrize("name", ["tiny_resnet_int8", "tiny_resnet_a16w8"])
def test_the_same_model_gives_the_same_bytes(name):
    first, second = (tosaport.load(shared_model(name)).lower("spirv").kernels for _ in range(2))
    assert first.kernels == second.kernels
    assert first.commands() == second.commands()
