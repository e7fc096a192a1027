"""linalg comes back from our own text and from what MLIR makes of it, and handwritten linalg runs."""

import re

import numpy as np
import pytest

import tosaport
from tests.support.linalg_judges import assert_same, functions_from_text, random_inputs
from tests.support.mlir_text import parsed, reprinted, structure, written
from tests.support.outside import judge, run_tool, shared_model
from tests.support.tosa_generated import cases
from tests.support.tosa_strategies import random_graph
from tosaport.errors import ModelError, UnsupportedError
from tosaport.ir import F32, I8, I32, U8, Module, Variable
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa_builder import Builder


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
    for module, again in zip(modules, functions_from_text(text), strict=True):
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
    assert_same_results(generated, reprinted(written(*(module for module, _, _ in generated)), 22, *flags))


@pytest.mark.parametrize("form", [[], ["--mlir-print-op-generic"]], ids=["custom", "generic"])
def test_llvm_24s_elementwise_and_contract_give_the_same_results(generated, form):
    passes = ["--linalg-generalize-named-ops", "--linalg-morph-ops=generic-to-category"]
    text = written(*(module for module, _, _ in generated))
    text = run_tool(judge("iree", "bin/iree-opt"), "--mlir-disable-threading", *passes, *form, input=text)
    assert "linalg.elementwise" in text and "linalg.contract" in text
    assert_same_results(generated, text)


def assert_same_results(generated, text):
    for (module, inputs, name), again in zip(generated, functions_from_text(text), strict=True):
        assert_same(LinalgExecutor(again).run(inputs), LinalgExecutor(module).run(inputs), name)


# Those that MLIR lowers, and lowers rightly, whatever their attributes.
LOWERED_BY_MLIR = (
    "add", "avg_pool2d", "concat", "conv2d", "depthwise_conv2d", "gather", "matmul", "max_pool2d", "mul",
    "pad", "reduce_max", "reshape", "reverse", "scatter", "slice", "tile", "transpose",
)  # fmt: skip


@pytest.mark.parametrize("later", ["", ",tosa-to-arith,tosa-to-tensor"], ids=["partly", "wholly"])
def test_mlirs_own_lowering_of_tosa_gives_the_same_results(later):
    graphs = [random_graph(seed, operators=LOWERED_BY_MLIR, dtypes=(I8, I32, F32)) for seed in range(60)]
    passes = f"tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg{later}"
    pipeline = f"--pass-pipeline=builtin.module(func.func({passes}))"
    text = reprinted(written(*(graph.module for graph in graphs)), 22, pipeline)
    assert "tosa.apply_scale" in text and "tensor.pad" in text
    for graph, lowered in zip(graphs, functions_from_text(text), strict=True):
        expected = TosaExecutor(graph.module).run(graph.inputs)
        assert_same(LinalgExecutor(lowered).run(graph.inputs), expected, repr(graph))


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
T, DYNAMIC = "tensor<2x3xf32>", "tensor<?x?xf32>"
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
    "square, then reciprocal": (
        f"""%square = linalg.square ins(%x : {T}) outs(%e : {T}) -> {T}
            %c = arith.constant dense<1.0> : {T}
            %sum = linalg.add ins(%square, %c : {T}, {T}) outs(%e : {T}) -> {T}
            %0 = linalg.reciprocal ins(%sum : {T}) outs(%e : {T}) -> {T}""",
        1 / (X * X + 1),
    ),
    "integer powers and the index dialect": (
        f"""%two = arith.constant 2 : i64
            %three = arith.constant 3 : i32
            %0 = linalg.generic #traits ins(%x : {T}) outs(%e : {T}) {{
            ^bb0(%a: f32, %out: f32):
              %i = linalg.index 1 : index
              %five = index.constant 5
              %j = index.mul %i, %five
              %n = index.casts %j : index to i32
              %f = arith.sitofp %n : i32 to f32
              %square = math.fpowi %f, %two : f32, i64
              %cube = math.fpowi %a, %three : f32, i32
              %sum = arith.addf %square, %cube : f32
              linalg.yield %sum : f32
            }} -> {T}""",
        X**3 + np.float32([0, 25, 100]),
    ),
    "sizes that are only written as unknown": (
        f"""%fill = arith.constant 9.0 : f32
            %columns = tensor.dim %x, %c1 : {T}
            %padded = tensor.pad %x low[%c1, 0] high[0, %columns] {{
              ^bb0(%i: index, %j: index):
                tensor.yield %fill : f32
            }} : {T} to {DYNAMIC}
            %part = tensor.extract_slice %padded[0, 1] [2, %columns] [1, 1] : {DYNAMIC} to tensor<2x?xf32>
            %init = tensor.empty(%columns) : tensor<2x?xf32>
            %copy = linalg.copy ins(%part : tensor<2x?xf32>) outs(%init : tensor<2x?xf32>) -> tensor<2x?xf32>
            %0 = tensor.cast %copy : tensor<2x?xf32> to {T}""",
        np.pad(X, ((1, 0), (0, 3)), constant_values=9)[:2, 1:4],
    ),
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
    "unknown sizes that static operands give": (
        f"""%nine = arith.constant 9.0 : f32
            %row = tensor.splat %nine[%c1] : tensor<?x3xf32>
            %all = tensor.concat dim(0) %row, %x : (tensor<?x3xf32>, {T}) -> {DYNAMIC}
            %flat = tensor.collapse_shape %all [[0, 1]] : {DYNAMIC} into tensor<?xf32>
            %negated = arith.negf %flat : tensor<?xf32>
            %any = tensor.cast %negated : tensor<?xf32> to tensor<* x f32>
            %known = tensor.cast %any : tensor<*xf32> to tensor<9xf32>
            %six = tensor.extract_slice %known[0] [6] [1] : tensor<9xf32> to tensor<6xf32>
            %0 = tensor.expand_shape %six [[0, 1]] output_shape [2, 3] : tensor<6xf32> into {T}""",
        -np.float32([[9, 9, 9], X[0]]),
    ),
    "an index in a reduce": (
        f"""%init = arith.constant dense<0.0> : tensor<2xf32>
            %sum = linalg.reduce ins(%x : {T}) outs(%init : tensor<2xf32>) dimensions = [1]
            (%a: f32, %s: f32) {{
              %i = linalg.index 1 : index
              %n = arith.index_cast %i : index to i32
              %f = arith.sitofp %n : i32 to f32
              %term = arith.mulf %a, %f : f32
              %next = arith.addf %s, %term : f32
              linalg.yield %next : f32
            }}
            %0 = linalg.broadcast ins(%sum : tensor<2xf32>) outs(%e : {T}) dimensions = [1]""",
        np.broadcast_to(X @ np.float32([[0], [1], [2]]), (2, 3)),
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
        (
            f"%0 = tensor.concat dim(0) %x, %x : (tensor<?x3xf32>, tensor<?x3xf32>) -> {T}",
            "%x: tensor<?x3xf32>",
            "it needs static shapes",
        ),
        (f"%0 = tensor.extract_slice %x[0, 2] [2, 3] [1, -1] : {T} to {T}", f"%x: {T}", "only positive ones"),
        (f"%0 = arith.constant sparse<[[0, 1]], [2.0]> : {T}", "", "only dense and dense_resource"),
        (f"%0 = math.clampf %x to [%x, %x] : {T}", f"%x: {T}", "math.clampf at line 7"),
        (
            "scf.for unsigned %i = %c1 to %c1 step %c1 {}\n" + f"%0 = tensor.empty() : {T}",
            "",
            "its bounds are unsigned",
        ),
    ],
)
def test_what_the_stage_lacks_is_refused(body, arguments, message):
    with pytest.raises(UnsupportedError, match=re.escape(message)):
        tosaport.load(function(body, arguments).encode())


def test_unsigned_bounds_are_refused_in_the_generic_form_too():
    body = f"scf.for unsigned %i = %c1 to %c1 step %c1 {{}} %0 = tensor.empty() : {T}"
    with pytest.raises(UnsupportedError, match="its bounds are unsigned"):
        parsed(reprinted(function(body), 22, "--mlir-print-op-generic"))


def test_an_elementwise_op_computes_the_body_that_it_spells_out():
    body = f"%0 = linalg.add ins(%x, %x : {T}, {T}) outs(%e : {T}) -> {T}"
    text = reprinted(function(body), 22, "--mlir-print-op-generic").replace("arith.addf", "arith.mulf")
    np.testing.assert_array_equal(tosaport.load(text.encode()).run({"input0": X})["output0"], X * X)


def test_a_map_that_is_not_affine_is_reported():
    with pytest.raises(ModelError, match=r"line 1, column 31: .* is not affine"):
        parsed("#map = affine_map<(a, b) -> (a* b)>")


def structured(name, attributes, *shapes):
    """A function that is one named op, from i8 to i32 unless it is elementwise."""
    a, b = (f"tensor<{shape}xi8>" for shape in shapes[:2])
    c = f"tensor<{shapes[2]}x{'i8' if name == 'add' else 'i32'}>"
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
        %0 = linalg.{name} {{{attributes}}} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
        return %0 : {c} }}"""


def maps(*results):
    return f"indexing_maps = [{', '.join(f'affine_map<(m, k) -> ({axes})>' for axes in results)}]"


UNSIGNED = "cast = #linalg.type_fn<cast_unsigned>"


@pytest.mark.parametrize(
    "op",
    [
        ("matmul", UNSIGNED, "4x4", "4x4", "4x4"),
        ("matvec", UNSIGNED, "4x4", "4", "4"),
        ("conv_1d", UNSIGNED, "7", "4", "4"),
        ("matvec", maps("k, m", "k", "m"), "4x4", "4", "4"),
        ("add", maps("k, m", "m, k", "m, k"), "4x4", "4x4", "4x4"),
    ],
    ids=lambda op: f"{op[0]} {op[1][:4]}",
)
def test_an_attribute_counts_only_where_it_does_in_mlir(op):
    text = structured(*op)
    ours, theirs = parsed(text), parsed(reprinted(text, 22, "--linalg-generalize-named-ops"))
    inputs = random_inputs(ours)
    assert_same(LinalgExecutor(ours).run(inputs), LinalgExecutor(theirs).run(inputs))


def test_an_unsigned_cast_that_mlir_would_drop_is_refused():
    text = structured("batch_reduce_matmul", UNSIGNED, "1x2x2", "1x2x2", "2x2")
    assert "arith.extui" not in reprinted(text, 22, "--linalg-generalize-named-ops")
    with pytest.raises(UnsupportedError, match="computes as signed"):
        parsed(text)


def test_a_fill_that_casts_is_written_as_mlir_now_takes_it():
    body = f"%half = arith.constant 0.5 : f64 %0 = linalg.fill ins(%half : f64) outs(%e : {T}) -> {T}"
    program = tosaport.load(reprinted(written(parsed(function(body))), 22).encode())
    np.testing.assert_array_equal(program.run({"input0": X})["output0"], np.full((2, 3), 0.5))


def test_mlirs_own_lowering_of_an_unsigned_rescale_runs():
    b = Builder()
    halve = b.const([1 << 30], I32), b.const([31], I8)
    middle, zero = b.const([128], U8), b.const([0], I8)
    signed = b.op("rescale", b.input((4,), U8), *halve, middle, zero, input_unsigned=True)
    module = Module.of(b.finish(b.op("rescale", signed, *halve, zero, middle, output_unsigned=True)))
    text = reprinted(written(module), 22, "--pass-pipeline=builtin.module(func.func(tosa-to-linalg))")
    assert "unrealized_conversion_cast" in text
    for version in (text, reprinted(written(parsed(text)), 22)):
        outputs = tosaport.load(version.encode()).run({"input0": np.uint8([0, 100, 128, 252])})
        np.testing.assert_array_equal(outputs["output0"], np.uint8([96, 121, 128, 159]), strict=True)


@pytest.mark.parametrize("value", ["(5.0 : f32) : f32", f"(#ml_program.extern<{T}>) : {T}"])
def test_a_global_that_the_stage_cannot_hold_is_refused(value):
    text = f"ml_program.global private mutable @g{value}" + function(f"%0 = tensor.empty() : {T}")
    with pytest.raises(UnsupportedError, match="a variable must be a tensor"):
        parsed(text)


@pytest.mark.parametrize("dtype", ["bf16", "f8E4M3FN", "f8E5M2"])
def test_a_number_just_past_a_tie_is_rounded_once(dtype):
    ties = 1 + np.array([1, 3]) / {"bf16": 256, "f8E4M3FN": 16, "f8E5M2": 8}[dtype]
    numbers = [
        sign * (tie + nudge) for sign in (1, -1) for tie in ties.tolist() for nudge in (-1e-9, 0, 1e-9)
    ]
    narrow, wide = f"tensor<12x{dtype}>", "tensor<12xf64>"
    text = f"""func.func @main() -> ({narrow}, {narrow}) {{
        %literal = arith.constant dense<{numbers}> : {narrow}
        %wide = arith.constant dense<{numbers}> : {wide}
        %cast = arith.truncf %wide : {wide} to {narrow}
        return %literal, %cast : {narrow}, {narrow} }}"""
    expected, _ = LinalgExecutor(parsed(reprinted(text, 22))).run([])
    assert_same(LinalgExecutor(parsed(text)).run([]), [expected] * 2, slack=0)
