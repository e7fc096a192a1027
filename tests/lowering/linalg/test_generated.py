"""Every op and type: TOSA's own generated graphs, and random graphs, through the lowering."""

import numpy as np
import pytest
from hypothesis import given, settings

from tests.support import tosa_strategies
from tests.support.linalg_judges import (
    assert_lowers,
    assert_same,
    from_text,
    functions_from_text,
    mlir_opt,
    run_on_iree,
    to_text,
)
from tests.support.tosa_accuracy import judge_results
from tests.support.tosa_generated import OPERATORS, cases
from tests.support.tosa_strategies import random_graph, random_graphs
from tosaport.ir import BOOL, F16, F32, I8, I16, I32, Module
from tosaport.lowering.linalg import generalize, lower_to_linalg, specialize
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa_builder import Builder

DIALECTS = ("linalg", "arith", "math", "tensor", "scf", "ml_program")

# What cancels to zero in a Fourier transform is rounding noise, which later ops would magnify.
CHAINABLE = [name for name in tosa_strategies.OPERATORS if "fft" not in name]


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_generated_graph_gives_the_reference_models_result(operator):
    lowered = []
    for case in cases(operator):
        lowered.append(lower_to_linalg(case.module()))
        assert {name.partition(".")[0] for name in lowered[-1].graph.op_names()} <= set(DIALECTS)
        assert judge_results(case, LinalgExecutor(lowered[-1]).run(case.inputs())) == "", case
    if lowered:
        printed = mlir_opt(to_text(*lowered), "--mlir-print-op-generic")
        assert '"tosa.' not in printed and "unrealized_conversion_cast" not in printed


@given(random_graphs(operators=CHAINABLE))
@settings(max_examples=8 * settings().max_examples)
def test_a_random_graph_keeps_its_result_through_every_form(graph):
    module = assert_lowers(graph.module, *graph.inputs)
    expected = LinalgExecutor(module).run(graph.inputs)
    for step in (generalize, specialize):
        step(module)
        module = from_text(to_text(module))
        assert_same(LinalgExecutor(module).run(graph.inputs), expected, step.__name__)


@pytest.mark.parametrize("acc_type", [F16, F32])
def test_both_stages_hold_a_sum_in_its_acc_type(acc_type):
    """2048 + 1 is no f16, and 2 * 40000 is beyond them all."""
    b = Builder()
    x, zero = b.input((2, 1, 2, 1), F16), b.const([0], F16)
    window = {"pad": (0, 0, 0, 0), "stride": (1, 1), "acc_type": acc_type}
    weight, bias = b.full((1, 1, 2, 1), 1, F16), b.const([-2048], F16)
    conv = b.op("conv2d", x, weight, bias, zero, zero, dilation=(1, 1), **window)
    module = Module.of(b.finish(conv, b.op("avg_pool2d", x, zero, zero, kernel=(1, 2), **window)))
    inputs = [np.float16([2048, 1, 40000, 40000]).reshape(x.shape)]
    expected = [[0, np.inf], [1024, np.inf]] if acc_type is F16 else [[1, np.inf], [1024, 40000]]
    for executor in (TosaExecutor(module), LinalgExecutor(lower_to_linalg(module))):
        assert [output.ravel().tolist() for output in executor.run(inputs)] == expected


def stateless_graphs(count, **options):
    """Functions in one file would share their variables."""
    graphs = (random_graph(seed, operators=CHAINABLE, **options) for seed in range(count))
    return [graph for graph in graphs if not graph.module.variables]


@pytest.mark.parametrize(
    "flags",
    [(), ("--canonicalize", "--cse"), ("--linalg-generalize-named-ops", "--linalg-fuse-elementwise-ops")],
    ids=str,
)
def test_what_mlir_makes_of_random_graphs_gives_the_same_result(flags):
    graphs = stateless_graphs(4 * settings().max_examples)
    printed = mlir_opt(to_text(*(lower_to_linalg(graph.module) for graph in graphs)), *flags)
    for graph, module in zip(graphs, functions_from_text(printed), strict=True):
        expected = TosaExecutor(graph.module).run(graph.inputs)
        assert_same(LinalgExecutor(module).run(graph.inputs), expected, repr(graph))


def test_iree_agrees_on_random_graphs():
    graphs = stateless_graphs(settings().max_examples, dtypes=(BOOL, I8, I16, I32, F32))
    text = to_text(*(lower_to_linalg(graph.module) for graph in graphs))
    results = run_on_iree(text, [(f"f{number}", graph.inputs) for number, graph in enumerate(graphs)])
    for graph, outputs in zip(graphs, results, strict=True):
        assert_same(outputs, TosaExecutor(graph.module).run(graph.inputs), repr(graph))
