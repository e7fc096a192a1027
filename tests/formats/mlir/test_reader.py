"""TOSA as people and other tools write it, and what a wrong file is told."""

import re

import numpy as np
import pytest

import tosaport
from tests.support.mlir_text import parsed, reprinted, structure, written
from tosaport.errors import ModelError, UnsupportedError
from tosaport.formats.mlir import read_functions
from tosaport.formats.mlir.scanner import MAX_NESTING
from tosaport.ir import F32, I8, U8, UNKNOWN, Quantization, SourceNode, TensorType

DOUBLED = """\
// A comment, and an alias.
!vector = tensor<2xf32>
func.func @doubled(%x: !vector) -> !vector {
  %sum = tosa.add %x, %x : (!vector, tensor<2xf32>) -> !vector  // another
  return %sum : !vector
}
"""


def function(body, arguments="%x: tensor<2xf32>", result="tensor<2xf32>"):
    """`body` is on line 2, and defines %0."""
    return f"func.func @f({arguments}) -> {result} {{\n{body}\nreturn %0 : {result}\n}}\n"


def constant_text(literal, type):
    return function(f'%0 = "tosa.const"() <{{values = {literal} : {type}}}> : () -> {type}', "", type)


@pytest.mark.parametrize(
    "data",
    [
        DOUBLED.encode(),
        DOUBLED.replace("\n", "\r\n").encode("utf-8-sig"),
        DOUBLED.replace(", ", " ,\n\t").replace(" : ", ":").replace(",\n\tand", "").encode(),
    ],
    ids=["plain", "bom-and-crlf", "any-spacing"],
)
def test_a_handwritten_function_runs(data):
    outputs = tosaport.load(data).run({"input0": np.array([1, 2.5], np.float32)})
    np.testing.assert_array_equal(outputs["output0"], [2, 5])


@pytest.mark.parametrize(
    ("literal", "type", "expected"),
    [
        ("dense<[[1, -2], [0x7F, 255]]>", "tensor<2x2xi8>", [[1, -2], [127, -1]]),
        ("dense<[200, 3]>", "tensor<2xui8>", [200, 3]),
        ("dense<[15, 7]>", "tensor<2xi4>", [-1, 7]),
        ("dense<[1.5, 0x7F800000, -2.e1, 1.0E-1]>", "tensor<4xf32>", np.float32([1.5, np.inf, -20, 0.1])),
        ("dense<[true, false, 1]>", "tensor<3xi1>", [True, False, True]),
        ('dense<"0x05">', "tensor<3xi1>", [True, False, True]),
        ('dense<"0xFF">', "tensor<20xi1>", [True] * 20),
        ('dense<"0xFEFFFFFFFFFF">', "tensor<2xi48>", [-2, -2]),
        ("dense<[1, // one > none\n 2]>", "tensor<2xi32>", [1, 2]),
        (f"dense<{list(range(256))}>", "tensor<256xi8>", np.arange(256).astype(np.int8)),
        ("dense<7>", "tensor<i16>", 7),
    ],
)
def test_constants_are_read_as_mlir_reads_them(literal, type, expected):
    text = constant_text(literal, type)
    for version in (text, reprinted(text, 22)):
        np.testing.assert_array_equal(parsed(version).graph.outputs[0].data, expected)


def test_a_dense_resource_is_read():
    blob = "0x04000000" + np.array([1.5, -2], "<f4").tobytes().hex()
    text = constant_text("dense_resource<w.0>", "tensor<2xf32>")
    text += f'{{-# dialect_resources: {{ builtin: {{ other: "0x0100000007", w.0: "{blob}" }} }} #-}}'
    for version in (text, reprinted(text, 24)):
        np.testing.assert_array_equal(parsed(version).graph.outputs[0].data, [1.5, -2])
    with pytest.raises(ModelError, match="needs 8 bytes; found 4"):
        parsed(text.replace(blob, blob[:-8]))


def test_another_dialects_typed_attribute_is_passed_over():
    text = 'module attributes {hal.devices = [#hal.device.target<"local"> : !hal.device]} {'
    assert parsed(text + function(ABS) + "}").graph.op_names() == ["abs"]


@pytest.mark.parametrize(
    ("text", "type", "quantization"),
    [
        ("tensor<?x3xui8>", TensorType((UNKNOWN, 3), U8), None),
        ("tensor<*xf32>", TensorType((), F32, ranked=False), None),
        ("tensor<3x!quant.uniform<u8:f32, 0.5:128>>", TensorType((3,), U8), Quantization.of(0.5, 128)),
        ("tensor<3x!quant.uniform<i8:f32, 123456789.0>>", TensorType((3,), I8), Quantization.of(123456789)),
        ("tensor<*x!quant.uniform<i8:f32, 2.0>>", TensorType((), I8, ranked=False), Quantization.of(2)),
        (
            "tensor<1x2x!quant.uniform<i8<-127:127>:f32:1, {5.0e-1,0.25:-3}>>",
            TensorType((1, 2), I8),
            Quantization.of([0.5, 0.25], [0, -3], axis=1),
        ),
    ],
)
def test_types_are_read_and_written_back(text, type, quantization):
    module = parsed(function(f"%0 = tosa.identity %x : ({text}) -> {text}", f"%x: {text}", text))
    for version in (module, parsed(reprinted(written(module, quant_types=True), 22, "--strip-debuginfo"))):
        (value,) = version.graph.outputs
        assert (value.type, value.quantization) == (type, quantization)


def test_a_clamp_on_unsigned_storage_has_unsigned_bounds():
    type = "tensor<2x!quant.uniform<u8:f32, 1.0>>"
    clamp = f"%0 = tosa.clamp %x {{min_val = 3 : i8, max_val = -6 : i8}} : ({type}) -> {type}"
    (op,) = parsed(function(clamp, f"%x: {type}", type)).graph.ops
    assert (op.attrs["min_val"], op.attrs["max_val"]) == (3, 250)


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ('loc("conv"("model.py":3:4))', "conv"),
        ('loc(fused[unknown, "first", "second"])', "first"),
        ('loc(callsite("inner" at "outer"))', "inner"),
        ('loc("model.py":3:4 to :9)', "model.py:3:4 to :9"),
        ("loc(#later)", "aliased"),
        ("", "line 2"),
    ],
)
def test_a_location_becomes_the_origin(location, name):
    text = (
        function(f"%0 = tosa.abs %x : (tensor<2xf32>) -> tensor<2xf32> {location}")
        + '#later = loc("aliased")'
    )
    assert parsed(text).graph.ops[0].origin == SourceNode(name)


def test_a_lit_test_keeps_all_its_functions():
    other = DOUBLED.replace("tosa.add", "tosa.sub").replace("<2x", "<3x")
    text = f"{DOUBLED}func.func private @declared(i32)\n// -----\n{other}"
    functions = read_functions(memoryview(text.encode()))
    assert {name: module.graph.op_names() for name, module in functions.items()} == {
        "doubled": ["add"],
        "doubled_line11": ["sub"],
    }
    assert functions["doubled_line11"].graph.outputs[0].shape == (3,)
    assert structure(parsed(text, "doubled_line11")) == structure(functions["doubled_line11"])


def test_main_or_else_the_first_public_function_is_the_program():
    def named(name):
        return function("%0 = tosa.abs %x : (tensor<2xf32>) -> tensor<2xf32>").replace("@f", name)

    assert parsed(named("@a") + named("@main")).graph.ops[0].origin.name == "line 6"
    module = parsed(named("private @a") + named("@b"))
    assert module.graph.ops[0].origin.name == "line 6"
    assert "@b is used" in module.notes[0]
    with pytest.raises(ModelError, match='did you mean "encoder"'):
        parsed(named("@encoder"), "encodr")


ABS = "%0 = tosa.abs %x : (tensor<2xf32>) -> tensor<2xf32>"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (ABS.replace(" :", ""), "line 2, column 18: expected ':'; found '('"),
        (ABS.replace("%x", "%y"), "line 2, column 15: %y is not defined here"),
        (ABS.replace("%0", "%x"), "line 2, column 1: %x is defined twice"),
        (ABS.replace("abs", "abss"), 'line 2, column 1: no TOSA op named "abss"; did you mean "abs"?'),
        (ABS.replace("(tensor<2", "(tensor<3"), "line 2, column 20: operand 0 was defined as tensor<2xf32>"),
        (ABS.replace("f32>)", "f33>)"), 'line 2, column 30: no type named "f33"'),
        (ABS.replace("abs", "add"), "line 2, column 1: tosa.add: expected 2 operands; found 1"),
        (ABS.replace("abs", "reverse"), "tosa.reverse: the attribute axis is missing"),
        (ABS.replace("abs %x", "reverse %x axs(0)"), 'no attribute named "axs"; did you mean "axis"?'),
        (ABS.replace("abs %x", "reverse %x axis(0.5)"), "axis must hold integers"),
        (ABS.replace("abs %x", "reduce_max %x axis(0) nan_mode<IGNOR>"), 'did you mean "IGNORE"?'),
        (ABS.replace("abs %x", "clamp %x min_val(0 : i8) max_val(1 : i8)"), "input's element type, f32"),
        (ABS.replace("%x", '%x {"é.é" = [1, ?]}'), "line 2, column 31: expected an attribute; found '?'"),
        (ABS + " loc(#nowhere)", "the location #nowhere is not defined"),
        (ABS + ' loc("open)', "line 2, column 57: expected a string"),
        ("%0:2" + ABS[2:], "has 1 results; found names for 2"),
    ],
)
def test_a_wrong_op_is_reported_with_its_place(body, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        parsed(function(body))


@pytest.mark.parametrize(
    ("literal", "type", "message"),
    [
        ("dense<[1, 2, 3]>", "tensor<2xi8>", "needs 2 elements; found 3"),
        ("dense<[[1, 2, 3], [4]]>", "tensor<2x2xi8>", "not nested like"),
        ("dense<[1, 256]>", "tensor<2xi8>", "256 does not fit in i8"),
        (f"dense<{list(range(257))}>", "tensor<257xi8>", "256 does not fit in i8"),
        ("dense<-1>", "tensor<2xui8>", "-1 does not fit in ui8"),
        ("dense<1.5>", "tensor<2xi8>", "'1.5' is not a number of type i8"),
        ('dense<"0x010203">', "tensor<2xi16>", "needs 4 bytes; found 3"),
        ('dense<"0x0G">', "tensor<1xi8>", "not pairs of hexadecimal digits"),
        ("dense<1>", "tensor<?xi8>", "needs a tensor type with a known shape"),
        ("dense_resource<__elided__>", "tensor<2xi8>", "without eliding large constants"),
        ("dense<1>", "tensor<99999999x99999999xi8>", "2^48 elements"),
    ],
)
def test_a_wrong_constant_is_reported(literal, type, message):
    with pytest.raises(ModelError, match=rf"line \d+, column \d+: .*{re.escape(message)}"):
        parsed(constant_text(literal, type))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module {}", "no function with a body"),
        (DOUBLED[:-2], "found the end of the file"),
        (DOUBLED + DOUBLED, "@doubled is defined twice"),
        (function(ABS).replace("return %0 : tensor<2xf32>", "return"), "its type says (tensor<2xf32>)"),
        (function(ABS).replace("return %0 : tensor<2xf32>", ""), "must end with a yield or return"),
        ("module attributes {tosaport.version = 2} {}", "format version 2, not 1; upgrade"),
        (function(ABS, '%x: tensor<2xf32> {tosaport.dtype = "object"}'), 'input "input0" is saved as object'),
        (function(ABS + r' loc(fused<"{\"tosaport\":[">["n"])'), "a location is damaged"),
        ("module {" * (MAX_NESTING + 1), "nested more than 64 deep"),
        ("#a = " + "[" * 100_000, "nested more than 64 deep"),
        ("#a = affine_map<(d) -> (" + "(" * 100_000, "nested more than 64 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_file_is_reported(text, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        parsed(text)


def test_everything_unsupported_is_listed_at_once():
    body = f"""{ABS}
        %1 = tosa.dim %x {{axis = 0 : i32}} : (tensor<2xf32>) -> !tosa.shape<1>
        %2 = "tfl.relu"(%x) : (tensor<2xf32>) -> tensor<2xf32>
        %3 = tosa.cast %x : (tensor<2xf32>) -> tensor<2xf4E2M1FN>
        %4 = call @f(%x) : (tensor<2xf32>) -> tensor<2xf32>"""
    with pytest.raises(UnsupportedError) as refusal:
        parsed(function(body))
    problems = {problem.op: problem.found for problem in refusal.value.problems}
    assert list(problems) == [
        "tosa.dim at line 3",
        "tfl.relu at line 4",
        "tosa.cast at line 5",
        "func.call at line 6",
    ]
    assert "tensor<2xf4E2M1FN>" in problems["tosa.cast at line 5"]


@pytest.mark.parametrize(
    "body",
    [
        '%0 = "tosa.const"() <{value = dense<1.0> : tensor<2xf32>}> : () -> tensor<2xf32>',
        ABS.replace("abs %x", "reshape %x {new_shape = array<i64: 2>}"),
    ],
)
def test_an_older_tosa_is_named_as_such(body):
    with pytest.raises(UnsupportedError, match=r"the file is TOSA 0\.80"):
        parsed(function(body))


@pytest.mark.parametrize("name", ["dtype", "scale", "zero_point", "shape", "source"])
def test_aliases_that_double_each_other_are_never_expanded(name):
    aliases = "#a0 = [1, 1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(200))
    entries = {"dtype": '"float32"', "scale": "array<f64: 1.0>", "zero_point": "array<i64: 0>", name: "#a200"}
    attrs = ", ".join(f"tosaport.{key} = {value}" for key, value in entries.items())
    with pytest.raises(ModelError, match="interface is damaged"):
        parsed(aliases + function(ABS, f"%x: tensor<2xf32> {{{attrs}}}"))


def test_a_repeated_line_is_still_checked():
    body = f"{ABS}\n{ABS.replace('%0', '%1')}\n{ABS.replace('%0', '%2').replace('%x', '%y')}\n%3{ABS[2:]}"
    with pytest.raises(ModelError, match="line 4, column 20: operand 0 was defined as tensor<3xf32>"):
        parsed(function(body, "%x: tensor<2xf32>, %y: tensor<3xf32>"))


def test_a_long_chain_meets_no_recursion_limit():
    steps = (f"%{n} = tosa.abs %{n + 1} : (tensor<2xf32>) -> tensor<2xf32>" for n in reversed(range(5000)))
    module = parsed(function("\n".join(steps), "%5000: tensor<2xf32>"))
    assert len(parsed(written(module)).graph.ops) == 5000
