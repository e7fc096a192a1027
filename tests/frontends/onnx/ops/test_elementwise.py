"""Arithmetic, logic, casts and activations against onnxruntime."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import tosaport
from tests.support.onnx_small import (
    Const,
    assert_like_onnxruntime,
    generators,
    maybe_const,
    one_node,
    parse,
    refusal_of,
    sample,
    shapes,
)

SPECIALS = np.array(
    [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 1e-20, -1e20, np.inf, -np.inf, np.nan], "f4"
)
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


def operands(rng, shape, dtype, span=9):
    """Two that broadcast against each other."""
    sizes = [[rng.choice([1, size]) for size in shape][rng.integers(len(shape) + 1) :] for _ in range(2)]
    return [sample(rng, size, dtype, span) for size in sizes]


@given(st.data(), generators, shapes(0), st.sampled_from(["float32", "float64", *INTEGERS]))
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Less", "Equal", "GreaterOrEqual"])
def test_binary_operators(op, data, rng, shape, dtype):
    x, y = operands(rng, shape, dtype, 120)
    y = np.where(y == 0, 7, y).astype(dtype) if op in ("Div", "Mod") else y
    x = np.asarray(x + 120) if op == "Sub" and dtype in ("uint32", "uint64") else x
    attrs = {"fmod": int("float" in dtype or data.draw(st.booleans()))} if op == "Mod" else {}
    assert_like_onnxruntime(*one_node(op, maybe_const(data.draw, x), maybe_const(data.draw, y), **attrs))


@given(
    st.data(), generators, shapes(0), st.sampled_from(["Max", "Min", "Sum", "Mean"]), st.sampled_from([8, 13])
)
def test_variadic_operators(data, rng, shape, op, opset):
    inputs = [*operands(rng, shape, "float32"), sample(rng, shape)][: data.draw(st.integers(1, 3))]
    assert_like_onnxruntime(*one_node(op, *(maybe_const(data.draw, x) for x in inputs), opset=opset))


@given(st.data(), generators, shapes(0), st.sampled_from(INTEGERS), st.sampled_from(["And", "Or", "Xor"]))
def test_bitwise_operators(data, rng, shape, dtype, op):
    x, y = operands(
        rng, shape, dtype, min(np.iinfo(dtype).max, 2**32 - 1 if dtype == "uint32" else 2**31 - 1)
    )
    assert_like_onnxruntime(*one_node(f"Bitwise{op}", maybe_const(data.draw, x), y))


@pytest.mark.parametrize("op", ["Pow", "Div", "Max", "Min", "Mod"])
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_special_values_in_both_operands(op, constant):
    inputs = [SPECIALS[:, None], SPECIALS[None, :]]
    inputs = [Const(x) if index == constant else x for index, x in enumerate(inputs)]
    assert_like_onnxruntime(*one_node(op, *inputs, **({"fmod": 1} if op == "Mod" else {})), atol=1e-37)


def test_mod_of_the_largest_floats_is_exact():
    rng = np.random.default_rng(0)
    x, y = (np.exp2(rng.uniform(low, 127.999, 5000)).astype("f4") for low in (126, -126))
    assert_like_onnxruntime(*one_node("Mod", np.tile(x, 2), np.append(y, x[::-1]), fmod=1), rtol=0, atol=0)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, -2, 16, 17, -17, 0.5, -0.5, 1.5])
def test_pow_with_one_constant_exponent(exponent):
    base = np.array([0, -0.0, 1, -1, 0.3, -0.3, 7, -7, np.inf, -np.inf, np.nan], "f4")
    assert_like_onnxruntime(*one_node("Pow", base, Const(np.float32(exponent))), atol=0)


@pytest.mark.parametrize("types", list(itertools.product(["int32", "int64"], ["int32", "int64", "float32"])))
def test_integer_pow_is_exact(types):
    base = np.array([3, -3, 7, 1, -1, -1, 2, 0, 5, 46340], types[0])
    assert_like_onnxruntime(*one_node("Pow", base, np.array([19, 19, 11, 90, 91, -3, -1, 0, 0, 2], types[1])))


UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
Softsign Sqrt Tan Tanh ThresholdedRelu"""


@pytest.mark.parametrize("op", UNARY.split())
def test_unary_operators(op):
    finite = np.concatenate(
        [np.linspace(-12, 12, 385), np.geomspace(1e-12, 88, 99), -np.geomspace(1e-12, 88, 99)]
    )
    x = np.concatenate([finite, [np.nan]]).astype("f4")
    assert_like_onnxruntime(*one_node(op, x))
    assert_like_onnxruntime(*one_node(op, Const(x)))


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (None, 2), (-1, None), (None, None), (3, 1)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int64"])
def test_clip(low, high, dtype):
    x = np.arange(-5, 6).astype(dtype)
    bounds = [None if bound is None else np.array(bound).astype(dtype) for bound in (low, high)]
    assert_like_onnxruntime(*one_node("Clip", x, *bounds))
    assert_like_onnxruntime(
        *one_node("Clip", x, *(bound if bound is None else Const(bound) for bound in bounds))
    )


def test_clip_before_opset_11_bounds_infinities_by_default():
    assert_like_onnxruntime(*one_node("Clip", SPECIALS, min=-1.0, opset=9))


def test_shrink_of_integers_keeps_its_fractional_attributes():
    assert_like_onnxruntime(*one_node("Shrink", np.arange(-6, 7, dtype="i1"), bias=1.5, lambd=1.5))


def test_int64_bounds_need_not_fit_32_bits():
    x, top = np.array([-3, 4]), Const(np.array(np.iinfo(np.int64).max))
    assert_like_onnxruntime(*one_node("Min", x, top))
    assert_like_onnxruntime(*one_node("Clip", x, Const(np.array(0)), top))
    assert "no 64-bit integers" in str(refusal_of(one_node("Max", x, top)[0]))


CASTABLE = ["bool", "float16", "float32", "float64", *INTEGERS]


@pytest.mark.parametrize("source", CASTABLE)
def test_cast(source):
    for target, form in itertools.product(CASTABLE, [Const, np.asarray]):
        numbers = [0, 1, 0.5, 1.5, 2.75, 100, 127]
        if "uint" not in source + target:
            numbers += [-0.75, -1.5, -128]
        if "float" not in source:
            numbers += [200, 300, 40_000, 70_000]
        x = np.array(numbers, source if "float" in source else "int64").astype(source)
        x = np.abs(x) if target == "uint64" else x
        assert_like_onnxruntime(
            *one_node("Cast", form(x), to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))
        )


@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT2, TensorProto.UINT2])
def test_cast_to_a_sub_byte_integer(code):
    model = parse(
        f"g (float[160] x) => (y) {{ small = Cast<to={code}>(x)  y = Cast<to=1>(small) }}", opset=25
    )
    assert_like_onnxruntime(model, {"x": np.arange(-80, 80, dtype="f4") / 4})


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn"]
)
def test_cast_of_every_float16_to_a_small_float(name, saturate):
    x = np.arange(1 << 16, dtype="u2").view("f2")
    x = x[~np.isnan(x)]
    model, feed = one_node(
        "Cast",
        x,
        to=helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name))),
        saturate=saturate,
        opset=25,
    )
    (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_array_equal(tosaport.load(model).run(feed)["y0"].astype("f4"), expected.astype("f4"))


@pytest.mark.parametrize(
    "body",
    [
        "q = Div(x, y)\n z = Floor(q)",
        "q = Div(x, y)\n p = Add(q, y)\n r = Transpose(p)\n z = Ceil(r)",
        "q = Div(x, y)\n w = Cast<to=7>(q)\n z = Cast<to=1>(w)",
        "s = Mul(x, x)\n r = Sqrt(s)\n z = Floor(r)",
        "c = Constant<value_float=41.0>()\n q = Div(x, c)\n z = Floor(q)",
        "q = Div(x, y)\n z = local.Whole(q)",
        "q = local.Ratio(x, y)\n z = Floor(q)",
        "q = Div(x, y)\n z = ArgMax<axis=1>(q)",
    ],
)
def test_a_quotient_or_root_that_is_rounded_is_exact(body):
    model = parse(f"""
        g (float[60, 200] x, float[200] y) => (z) {{ {body} }}
        <domain: "local", opset_import: ["" : 21]> Whole (a) => (b) {{ b = Floor(a) }}
        <domain: "local", opset_import: ["" : 21]> Ratio (a, b) => (c) {{ c = Div(a, b) }}
    """)
    y = np.arange(1, 201, dtype="f4")
    assert_like_onnxruntime(model, {"x": np.arange(60, dtype="f4")[:, None] * y, "y": y}, rtol=0, atol=0)


def test_a_quotient_that_is_not_rounded_takes_two_ops():
    program = tosaport.load(one_node("Div", SPECIALS, SPECIALS)[0])
    assert program.module.graph.op_names() == ["reciprocal", "mul"]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Add", [np.array([2**31 - 1]), np.array([1])], {}),
        ("Mul", [np.array([2**16]), np.array([2**16])], {}),
        ("Pow", [np.array([2]), np.array([32])], {}),
        ("ReduceProd", [np.array([2**16, 2**16, 3, 1])], {}),
        ("ReduceSumSquare", [np.array([2**16])], {}),
        ("Cast", [np.array([3e9], "f4")], {"to": 7}),
        ("Cast", [np.array([2**31], "u4")], {"to": 7}),
        ("PRelu", [np.array([-(2**16)]), np.array([2**16])], {}),
        ("ScatterND", [np.array([2**16]), np.array([[0]]), np.array([2**16])], {"reduction": "mul"}),
        ("Sub", [np.array([1], "u8"), np.array([2], "u8")], {}),
        ("Mul", [np.array([2**16], "u8"), np.array([2**16], "u8")], {}),
        ("BitShift", [np.array([4], "u8"), np.array([31], "u8")], {"direction": "LEFT"}),
    ],
)
def test_a_result_that_needs_64_bits_is_reported_and_not_wrapped(op, inputs, attrs):
    model, feed = one_node(op, *inputs, **attrs)
    with pytest.raises(tosaport.RunError, match='node "y0"'):
        tosaport.load(model).run(feed)


@pytest.mark.parametrize("square", ["Pow(d, two)", "Mul(d, d)"])
def test_a_written_out_float16_normalization_does_not_overflow(square):
    text = f"""g (float16[2, 8] x) => (y) {{
        m = ReduceMean<axes=[1]>(x)  d = Sub(x, m)  s = {square}  v = ReduceMean<axes=[1]>(s)
        e = Add(v, epsilon)  r = Sqrt(e)  n = Div(d, r)  y = Add(n, n)
    }}"""
    model = parse(text, 17, {"two": np.array(2, "f2"), "epsilon": np.array(1e-5, "f2")})
    x = np.random.default_rng(0).normal(0, 900, (2, 8)).astype("f2")
    graph = assert_like_onnxruntime(model, {"x": x}, rtol=1e-2, atol=1e-2).module.graph
    assert graph.outputs[0].produced_by("add").output.dtype.name == "f16"


@pytest.mark.parametrize("alpha", [2.0, -1.0])
def test_celu_follows_its_formula_and_not_its_function_body(alpha):
    for x in (np.float32(-1), np.linspace(-3, 3, 13, dtype="f4")):
        assert_like_onnxruntime(*one_node("Celu", x, alpha=alpha))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 0, 0, 0], "scale": [2, 3]}),
        ("ImageScaler", {"bias": [1.0, 2.0, 3.0], "scale": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": -0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.25}),
        ("ThresholdedRelu", {"alpha": 0.5}),
    ],
)
def test_the_experimental_operators_of_old_opsets(op, attrs):
    assert_like_onnxruntime(*one_node(op, sample(np.random.default_rng(0), (2, 3, 5, 4)), opset=8, **attrs))


def test_an_integer_that_needs_float64_to_be_divided_is_reported():
    text = "g (int64[1] x) => (y) { d = Cast<to=11>(x)  q = Div(d, ten)  y = Floor(q) }"
    program = assert_like_onnxruntime(parse(text, constants={"ten": np.array(10.0)}), {"x": np.array([99])})
    assert any("in float32" in note for note in program.notes)
    with pytest.raises(tosaport.RunError, match='node "d"'):
        program.run({"x": [999_999_999]})


@pytest.mark.parametrize(
    "last", ["y = Acos(q)", "d = Sub(one, q)  y = Sqrt(d)", "d = Sub(q, one)  y = Sqrt(d)"]
)
def test_a_quotient_of_one_stays_at_the_edge_of_a_domain(last):
    text = f"g (float[3000] x) => (y) {{ s = Mul(x, x)  r = Sqrt(s)  q = Div(x, r)  {last} }}"
    model = parse(text, constants={"one": np.float32(1)})
    assert_like_onnxruntime(model, {"x": np.arange(1, 3001, dtype="f4")})
