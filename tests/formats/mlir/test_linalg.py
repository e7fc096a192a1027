"""linalg comes back from our own text and from what MLIR makes of it, and handwritten linalg runs."""

import re

import numpy as np
import pytest

import tosaport
from tests.support.linalg_judges import assert_same
from tests.support.mlir_text import parsed, reprinted, structure, written
from tests.support.outside import shared_model
from tests.support.tosa_generated import cases
from tosaport.errors import ModelError, UnsupportedError
from tosaport.formats.mlir import read_functions
from tosaport.ir import F32, Module, Variable
from tosaport.lowering.linalg import lower_to_linalg, verify_linalg
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.tosa_builder import Builder


def functions(text):
    return list(read_functions(memoryview(text.encode())).values())


@pytest.fixture(scope="module")
def generated():
    """Lowered graphs, each with its inputs: a few for every TOSA op."""
    by_operator = {}
    for case in cases():
        by_operator.setdefault(case.operator, []).append(case)
    picked = [case for group in by_operator.values() for case in group[:: max(len(group) // 3, 1)]]
    return [(lower_to_linalg(case.module()), case.inputs(), case.name) for case in picked]


@pytest.mark.parametrize("flags", [None, [], ["--mlir-print-op-generic"]], ids=["ours", "custom", "generic"])
def test_lowered_graphs_come_back(generated, flags):
    modules = [module for module, _, _ in generated]
    text = written(*modules) if flags is None else reprinted(written(*modules), 22, *flags)
    for module, again in zip(modules, functions(text), strict=True):
        assert structure(again, nodes=False) == structure(module, nodes=False)


@pytest.mark.parametrize(
    "flags",
    [
        ["--linalg-generalize-named-ops"],
        ["--canonicalize", "--cse"],
        ["--linalg-generalize-named-ops", "--linalg-fuse-elementwise-ops", "--linalg-specialize-generic-ops"],
        ["--linalg-fold-unit-extent-dims", "--canonicalize"],
    ],
    ids=lambda flags: flags[-1],
)
def test_what_mlirs_passes_make_gives_the_same_results(generated, flags):
    text = reprinted(written(*(module for module, _, _ in generated)), 22, *flags)
    for (module, inputs, name), again in zip(generated, functions(text), strict=True):
        verify_linalg(again)
        assert_same(LinalgExecutor(again).run(inputs), LinalgExecutor(module).run(inputs), name)


def test_a_generalized_model_keeps_its_origins():
    module = tosaport.load(shared_model("tiny_kws_int8")).lower("linalg").module
    again = parsed(reprinted(written(module), 22, "--linalg-generalize-named-ops"))

    def origins(graph):
        return [(op.origin, value.origins) for op in graph.ops for value in op.outputs if value.origins]

    assert origins(again.graph) == origins(module.graph) != []
    assert again.interface == module.interface


def test_a_named_op_keeps_its_name_only_while_its_body_agrees():
    square = "tensor<2x2xf32>"
    text = f"""func.func @main(%x: {square}) -> {square} {{
        %0 = linalg.matmul ins(%x, %x : {square}, {square}) outs(%x : {square}) -> {square}
        return %0 : {square} }}"""
    text = reprinted(text, 22, "--mlir-print-op-generic")
    assert [op.name for op in parsed(text).graph.ops] == ["linalg.matmul"]
    x = np.float32([[1, 2], [3, 4]])
    edited = tosaport.load(text.replace("arith.addf", "arith.subf").encode())
    np.testing.assert_array_equal(edited.run({"input0": x})["output0"], x - x @ x)


def test_state_comes_back():
    b = Builder()
    x = b.input((2,), F32)
    total = b.add(b.variable_read("running total", x.type), x)
    b.variable_write("running total", total)
    module = Module.of(b.finish(total))
    module.variables = {"running total": Variable(x.type, np.float32([1, 2]))}
    program = tosaport.load(reprinted(written(lower_to_linalg(module)), 22).encode())
    results = [program.run({"input0": np.float32([10, 20])})["output0"] for _ in range(2)]
    np.testing.assert_array_equal(results, [[11, 22], [21, 42]])


X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
T = "tensor<2x3xf32>"
HANDWRITTEN = {
    "generic": (
        f"""%0 = linalg.generic #traits ins(%x : {T}) outs(%e : {T}) attrs = {{note = "any"}} {{
            ^bb0(%a: f32, %out: f32):
              %i = linalg.index 1 : index
              %j = affine.apply affine_map<(d)[s] -> ((d * 2 - s) mod 3)>(%i)[%c1]
              %n = arith.index_cast %j : index to i32
              %f = arith.sitofp %n : i32 to f32
              %sum = arith.addf %a, %f fastmath<nnan,ninf> : f32
              linalg.yield %sum : f32
            }} -> {T}""",
        X + np.float32([2, 1, 0]),
    ),
    "map": (f"%0 = linalg.map {{ arith.mulf }} ins(%x, %x : {T}, {T}) outs(%e : {T})", X * X),
    "named": (f"%0 = linalg.abs ins(%x : {T}) outs(%e : {T}) -> {T}", abs(X)),
    "on tensors": (
        f"""%zero = arith.constant dense<0.0> : {T}
            %positive = arith.cmpf ogt, %x, %zero : {T}
            %0 = arith.select %positive, %x, %zero : tensor<2x3xi1>, {T}""",
        np.maximum(X, 0),
    ),
    "reduce": (
        f"""%low = arith.constant 10.0 : f32
            %init = tensor.splat %low : tensor<2xf32>
            %rest = linalg.reduce {{ arith.subf }} ins(%x : {T}) outs(%init : tensor<2xf32>) dimensions = [1]
            %0 = linalg.broadcast ins(%rest : tensor<2xf32>) outs(%e : {T}) dimensions = [1]""",
        np.broadcast_to(10 - X.sum(1, keepdims=True), (2, 3)),
    ),
    "sizes as constants": (
        f"""%fill = arith.constant 9.0 : f32
            %padded = tensor.pad %x nofold low[0, %c1] high[%c1, 0] {{
              ^bb0(%i: index, %j: index):
                tensor.yield %fill : f32
            }} : {T} to tensor<3x4xf32>
            %0 = tensor.extract_slice %padded[%c1, 0] [2, 3] [1, %c1] : tensor<3x4xf32> to {T}""",
        np.pad(X, ((0, 1), (1, 0)), constant_values=9)[1:, :3],
    ),
    "loop": (
        f"""%c0 = arith.constant 0 : index
            %c3 = arith.constant 3 : index
            %0 = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> ({T}) {{
              %v = tensor.extract %x[%c0, %i] : {T}
              %next = tensor.insert %v into %t[%c1, %i] : {T}
              scf.yield %next : {T}
            }}""",
        X[[0, 0]],
    ),
}


def function(body, arguments=f"%x: {T}"):
    return f"""
        #same = affine_map<(row, column) -> (row, column)>
        #traits = {{indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}}
        func.func @any_name({arguments}) -> {T} {{
          %c1 = arith.constant 1 : index
          %e = tensor.empty() : {T}
          {body}
          return %0 : {T}
        }}"""


@pytest.mark.parametrize("name", HANDWRITTEN)
def test_handwritten_linalg_runs_in_every_spelling(name):
    body, expected = HANDWRITTEN[name]
    text = function(body)
    ours = reprinted(written(parsed(text)), 22)
    for version in (text, reprinted(text, 22), reprinted(text, 22, "--mlir-print-op-generic"), ours):
        np.testing.assert_array_equal(tosaport.load(version.encode()).run({"input0": X})["output0"], expected)


@pytest.mark.parametrize(
    ("body", "arguments", "message"),
    [
        (f"%0 = tensor.empty() : {T}", "%m: memref<2xf32>", "the type memref<2xf32>"),
        (
            f"%0 = tensor.extract_slice %x[0, 0] [2, 3] [1, %n] : {T} to {T}",
            f"%x: {T}, %n: index",
            "known only at run time",
        ),
        (
            f"%0 = linalg.softmax dimension(1) ins(%x : {T}) outs(%e : {T}) -> {T}",
            f"%x: {T}",
            "linalg.softmax at line 7",
        ),
        (f"%0 = math.atan %x : {T}", f"%x: {T}", "math.atan at line 7"),
    ],
)
def test_what_the_stage_lacks_is_refused(body, arguments, message):
    with pytest.raises(UnsupportedError, match=re.escape(message)):
        parsed(function(body, arguments))


def test_a_map_that_is_not_affine_is_reported():
    with pytest.raises(ModelError, match=r"line 1, column 31: .* is not affine"):
        parsed("#map = affine_map<(a, b) -> (a* b)>")
