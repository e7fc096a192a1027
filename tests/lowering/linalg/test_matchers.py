"""Casts that a named op cannot express, and each kind of near miss."""

import pytest

import tosaport
from tests.support.linalg_judges import assert_same, from_text, mlir_opt, random_inputs, to_text
from tests.support.linalg_loops import run_literally
from tosaport.errors import ModelError
from tosaport.ir import F32, Module
from tosaport.lowering.linalg import generalize, lower_to_linalg, specialize
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.tosa_builder import Builder

LOOPS = "(n, h, w, f, y, x, c)"
QUANTIZED = f"""
func.func @main(%input: tensor<1x7x7x3xi8>, %filter: tensor<2x2x3x4xi8>, %izp: i8, %fzp: i8,
                %init: tensor<1x3x3x4xi32>, %outside: i32) -> tensor<1x3x3x4xi32> {{
  %0 = linalg.generic {{
    indexing_maps = [
      affine_map<{LOOPS} -> (n, h * 2 + y, w + x * 3, c)>, affine_map<{LOOPS} -> (y, x, c, f)>,
      affine_map<{LOOPS} -> ()>, affine_map<{LOOPS} -> ()>, affine_map<{LOOPS} -> (n, h, w, f)>],
    iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}}
    ins(%input, %filter, %izp, %fzp : tensor<1x7x7x3xi8>, tensor<2x2x3x4xi8>, i8, i8)
    outs(%init : tensor<1x3x3x4xi32>) {{
  ^bb0(%i: i8, %k: i8, %iz: i8, %kz: i8, %out: i32):
    %wide_i = arith.extsi %i : i8 to i32
    %wide_k = arith.extsi %k : i8 to i32
    %wide_iz = arith.extsi %iz : i8 to i32
    %wide_kz = arith.extsi %kz : i8 to i32
    %left = arith.subi %wide_i, %wide_iz : i32
    %right = arith.subi %wide_k, %wide_kz : i32
    %product = arith.muli %left, %right : i32
    %sum = arith.addi %out, %product : i32
    linalg.yield %sum : i32
  }} -> tensor<1x3x3x4xi32>
  return %0 : tensor<1x3x3x4xi32>
}}"""

TO_FLOAT = {"i32": "f32", "subi": "subf", "muli": "mulf", "addi": "addf"}


def edited(text, edits):
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    return from_text(text)


def specialized(module):
    """Specializes a copy, and checks that neither form's result differs from the literal loops'."""
    inputs, result = random_inputs(module), module.copy()
    misses = specialize(result)
    expected = run_literally(module, inputs)
    assert_same(LinalgExecutor(module).run(inputs), expected)
    assert_same(LinalgExecutor(result).run(inputs), expected)
    return result, [miss.reason for miss in misses]


MATCHES = {
    "as MLIR writes it": ({}, 0),
    "commuted": ({"%left, %right": "%right, %left", "%out, %product": "%product, %out"}, 0),
    "sitofp": ({**TO_FLOAT, "extsi": "sitofp"}, 0),
    "extf": ({**TO_FLOAT, "extsi": "extf", "i8": "f16"}, 0),
    "extui everywhere": ({"extsi": "extui"}, 4),
    "extui on the input": ({"extsi %i ": "extui %i "}, 1),
    "extui on a zero point": ({"extsi %kz": "extui %kz"}, 1),
    "uitofp": ({**TO_FLOAT, "extsi": "uitofp"}, 4),
    "two casts": (
        {"%wide_i = arith.extsi %i : i8": "%u = arith.extui %i : i8 to i16\n%wide_i = arith.extsi %u : i16"},
        1,
    ),
    "zero point in a tensor": ({"%fzp: i8": "%fzp: tensor<i8>", "i8, i8)": "i8, tensor<i8>)"}, 1),
}


@pytest.mark.parametrize("case", MATCHES)
def test_a_quantized_convolution_is_recognized(case):
    edits, ops_outside = MATCHES[case]
    module, reasons = specialized(edited(QUANTIZED, edits))
    *before, conv = (op for op in module.graph.ops if op.name != "tensor.empty")
    assert (conv.name, reasons) == ("linalg.conv_2d_nhwc_hwcf_q", [])
    assert conv.attrs == {"strides": (2, 1), "dilations": (1, 3)}
    assert len(before) == ops_outside
    mlir_opt(to_text(module))


NEAR_MISSES = {
    "swapped zero points": (
        {"%wide_i, %wide_iz": "%wide_i, %wide_kz", "%wide_k, %wide_kz": "%wide_k, %wide_iz"},
        "one is input - filter_zp",
    ),
    "reversed difference": ({"%wide_i, %wide_iz": "%wide_iz, %wide_i"}, "one is input_zp - input"),
    "zero point from outside": ({"%wide_i, %wide_iz": "%wide_i, %outside"}, "a value from outside the body"),
    "sum from outside": ({"%out, %product": "%outside, %product"}, "takes a value from outside the body"),
    "yield from outside": ({"yield %sum": "yield %outside"}, "yields a value from outside the body"),
    "extra op on the way": (
        {"%sum = arith.addi %out, %product": "%m = math.absi %product : i32\n%sum = arith.addi %out, %m"},
        "is the result of an extra op, math.absi",
    ),
    "extra op, unused": ({"%sum =": "%m = math.absi %product : i32\n%sum ="}, "has an extra op, math.absi"),
    "subtracts the product": ({"addi": "subi"}, "must yield a sum, maximum or minimum"),
    "adds a zero point": ({"subi %wide_k": "addi %wide_k"}, "must be the result of arith.subi"),
    "a square": ({"%left, %right": "%left, %left"}, "multiplies input by itself"),
    "an offset": ({"h * 2 + y,": "h * 2 + y + 1,"}, "axis 1 of the input's map is d1 * 2 + d4 + 1, not"),
    "a flipped kernel": ({"h * 2 + y,": "h * 2 - y + 1,"}, "axis 1 of the input's map is"),
    "crossed taps": ({"h * 2 + y, w + x * 3": "h * 2 + x, w + y * 3"}, "axis 1 of the input's map is"),
    "a division": ({"h * 2 + y,": "h floordiv 2 + y,"}, "nearest to linalg.conv_2d_nhwc_hwcf_q"),
    "a transposed filter": ({"(y, x, c, f)": "(x, y, c, f)"}, "axis 1 of the input's map is"),
    "zero point per channel": (
        {
            "%fzp: i8": "%fzp: tensor<4xi8>",
            "i8, i8)": "i8, tensor<4xi8>)",
            f"()>, affine_map<{LOOPS} -> (n, h, w": f"(f)>, affine_map<{LOOPS} -> (n, h, w",
        },
        "the zero points must be scalars",
    ),
    "another iterator": ({'"parallel", "reduction"': '"reduction", "reduction"'}, "loop d3 is not parallel"),
}  # fmt: skip


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_a_near_miss_stays_generic_and_says_why(case):
    edits, reason = NEAR_MISSES[case]
    module, (found,) = specialized(edited(QUANTIZED, edits))
    assert [op.name for op in module.graph.ops] == ["linalg.generic"]
    assert reason in found


UNKNOWN_SIZES = {"1x7x7x3x": "?x?x?x?x", "2x2x3x4x": "?x?x?x?x", "1x3x3x4x": "?x?x?x?x"}


def test_unknown_sizes_go_through_both_passes_and_load_pins_them():
    module = edited(QUANTIZED, UNKNOWN_SIZES)
    assert specialize(module) == []
    assert module.graph.op_names() == ["linalg.conv_2d_nhwc_hwcf_q"]
    generalize(module)
    text, static = mlir_opt(to_text(module)).encode(), from_text(QUANTIZED)
    with pytest.raises(ModelError, match="--shape"):
        tosaport.load(text)
    shapes = {port.name: port.shape for port in static.interface.inputs if port.shape}
    program, inputs = tosaport.load(text, shapes=shapes), random_inputs(static)
    outputs = program.run({port.name: array for port, array in zip(program.inputs, inputs, strict=True)})
    assert_same(list(outputs.values()), run_literally(static, inputs))


def test_with_unknown_sizes_a_cast_cannot_move_out():
    (miss,) = specialize(edited(QUANTIZED, UNKNOWN_SIZES | {"extsi %i ": "extui %i "}))
    assert "cannot do arith.extui" in miss.reason


POOL = """
func.func @main(%input: tensor<1x7x2xi8>, %window: tensor<3xi8>, %init: tensor<1x3x2xi32>) -> tensor<1x3x2xi32> {
  %0 = linalg.generic {
    indexing_maps = [affine_map<(n, w, c, x) -> (n, w * 2 + x, c)>, affine_map<(n, w, c, x) -> (x)>,
                     affine_map<(n, w, c, x) -> (n, w, c)>],
    iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
    ins(%input, %window : tensor<1x7x2xi8>, tensor<3xi8>) outs(%init : tensor<1x3x2xi32>) {
  ^bb0(%i: i8, %k: i8, %out: i32):
    %wide = arith.extsi %i : i8 to i32
    %best = arith.maxsi %out, %wide : i32
    linalg.yield %best : i32
  } -> tensor<1x3x2xi32>
  return %0 : tensor<1x3x2xi32>
}"""  # noqa: E501


@pytest.mark.parametrize(
    ("edits", "name"),
    [({"extsi": "extui"}, "linalg.pooling_nwc_max"), ({"maxsi": "maxui"}, "linalg.pooling_nwc_max_unsigned")],
)
def test_a_pool_keeps_a_cast_of_the_other_signedness(edits, name):
    module, reasons = specialized(edited(POOL, edits))
    assert (module.graph.ops[-1].name, reasons) == (name, [])
    assert edits.get("extsi", "extsi") in module.graph.op_names()[2]


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ({"extsi %i": "extsi %k"}, "combines out with the input"),
        ({"i32": "f32", "extsi": "sitofp", "maxsi": "maxnumf"}, "arith.maxnumf"),
    ],
)
def test_a_near_miss_of_a_pool(edits, reason):
    _, (found,) = specialized(edited(POOL, edits))
    assert reason in found


def moving_module():
    b = Builder()
    moved = b.tile(b.transpose(b.input((2, 3, 1), F32), (1, 2, 0)), (1, 4, 1))
    return Module.of(b.finish(b.reduce("reduce_sum", moved, [0])))


def test_fills_copies_and_reductions_come_back():
    module = lower_to_linalg(moving_module())
    before, inputs = to_text(module), random_inputs(module)
    expected = LinalgExecutor(module).run(inputs)
    generalize(module)
    assert {name for name in module.graph.op_names() if name.startswith("linalg.")} == {"linalg.generic"}
    assert_same(LinalgExecutor(module).run(inputs), expected, slack=0)
    assert specialize(module) == []
    assert to_text(module) == before


@pytest.mark.parametrize("run_pass", [generalize, specialize])
def test_tosa_is_refused(run_pass):
    with pytest.raises(ModelError, match="run to-linalg first"):
        run_pass(moving_module())
