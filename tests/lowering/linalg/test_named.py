"""Every named op: our table against MLIR's own, and back again through the matcher."""

import numpy as np
import pytest

from tests.support.linalg_judges import (
    assert_same,
    functions_from_text,
    mlir_opt,
    random_inputs,
    to_text,
)
from tests.support.linalg_loops import run_literally
from tosaport.ir import F16, F32, I8, I32, TensorType
from tosaport.lowering.linalg import generalize, specialize, verify_linalg
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.linalg.structured import generic_view
from tosaport.runtime.linalg import LinalgExecutor

STRIDES, DILATIONS = (2, 1, 3), (3, 2, 1)
CASES = [
    (name, *types)
    for name, op in NAMED_OPS.items()
    for types in [(I8, I32), (F16, F32), (I8, F32)]
    if not (op.combiner.endswith("unsigned") and types[1].is_float)
]


def source_text(number, name, stored, accumulator):
    """In MLIR's custom syntax, so that MLIR supplies the maps and the body."""
    op = NAMED_OPS[name]
    count = len(op.windows)
    window = {"strides": STRIDES[:count], "dilations": DILATIONS[:count]} if op.has_strides else {}
    extents = [3 if letter in "wk" else 2 for letter in op.loops]
    shapes = [tuple(r.bounds(extents)[1] + 1 for r in each.results) for each in op.maps(**window)]
    types = [TensorType(shape, stored) for shape in shapes[:2]] + [stored] * (2 * op.quantized)
    result = TensorType(shapes[-1], accumulator)
    attrs = ", ".join(f"{key} = dense<{list(sizes)}> : tensor<{count}xi64>" for key, sizes in window.items())
    names = [f"%a{position}" for position in range(len(types))]
    return f"""
    func.func @f{number}({", ".join(map("{}: {}".format, names, types))}, %out: {result}) -> {result} {{
      %0 = {name} {attrs and "{" + attrs + "}"} ins({", ".join(names)} : {", ".join(map(str, types))})
           outs(%out : {result}) -> {result}
      return %0 : {result}
    }}"""


@pytest.fixture(scope="module")
def text():
    return "".join(source_text(number, *case) for number, case in enumerate(CASES))


@pytest.fixture(scope="module")
def named(text):
    return dict(zip(CASES, functions_from_text(text), strict=True))


@pytest.fixture(scope="module")
def generalized_by_mlir(text):
    modules = functions_from_text(mlir_opt(text, "--linalg-generalize-named-ops"))
    return dict(zip(CASES, modules, strict=True))


def expression(value, body):
    if value.producer is None:
        return body.inputs.index(value)
    return value.producer.name, value.dtype, [expression(operand, body) for operand in value.producer.inputs]


def outline(module):
    view = generic_view(module.graph.ops[0])
    return view.maps, view.iterators, expression(view.body.outputs[0], view.body)


def summary(module):
    return [(op.name, op.attrs) for op in module.graph.ops]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_generalize_agrees_with_mlir(case, named, generalized_by_mlir):
    ours = named[case].copy()
    generalize(ours)
    assert ours.graph.ops[0].name == generalized_by_mlir[case].graph.ops[0].name == "linalg.generic"
    assert outline(ours) == outline(generalized_by_mlir[case])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_specialize_recovers_the_op_in_any_loop_order(case, named, generalized_by_mlir):
    inputs = random_inputs(named[case])
    expected = LinalgExecutor(named[case]).run(inputs)
    count = len(NAMED_OPS[case[0]].loops)
    for order in (np.arange(count), np.random.default_rng(count).permutation(count)):
        module = generalized_by_mlir[case].copy()
        attrs = module.graph.ops[0].attrs
        renumbering = AffineMap.projection(count, order.tolist())
        attrs["indexing_maps"] = tuple(each.after(renumbering) for each in attrs["indexing_maps"])
        attrs["iterator_types"] = tuple(attrs["iterator_types"][loop] for loop in np.argsort(order))
        assert_same(LinalgExecutor(module).run(inputs), expected, slack=NAMED_OPS[case[0]].combiner == "sum")
        assert specialize(module) == []
        assert summary(module) == summary(named[case])


@pytest.mark.parametrize("case", [case for case in CASES if case[1:] != (I8, F32)], ids=str)
def test_the_executor_computes_what_the_loops_say(case, named, generalized_by_mlir):
    inputs = random_inputs(named[case])
    assert_same(LinalgExecutor(named[case]).run(inputs), run_literally(generalized_by_mlir[case], inputs))


def test_mlir_accepts_each_op_as_we_write_it(named):
    for module in named.values():
        verify_linalg(module)
    printed = mlir_opt(to_text(*named.values()))
    assert [summary(module) for module in functions_from_text(printed)] == list(map(summary, named.values()))
