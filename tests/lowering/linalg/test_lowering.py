"""What the lowering emits, and the corners that generated graphs seldom reach."""

import itertools

import numpy as np
import pytest

from tests.support.linalg_judges import (
    assert_lowers,
    assert_same,
    mlir_opt,
    random_array,
    random_inputs,
    run_on_iree,
    to_text,
)
from tests.support.work import assert_linear, calls_made
from tosaport.errors import UnsupportedError
from tosaport.ir import (
    BOOL,
    F16,
    F32,
    I4,
    I8,
    I16,
    I32,
    I48,
    U8,
    U16,
    UNKNOWN,
    Module,
    Op,
    Quantization,
    SourceNode,
    SourceTensor,
    TensorType,
    Value,
    Variable,
)
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.lowering.linalg.fusion import MAX_OPERANDS
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa_builder import Builder

RNG = np.random.default_rng(0)


def rescale(b, x, multiplier, shift, dtype, zero_points=(0, 0), **attrs):
    scale32 = attrs.get("scale32", True)
    multiplier, shift = (
        given if isinstance(given, Value) else b.const(np.ravel(given), type)
        for given, type in ((multiplier, I32 if scale32 else I16), (shift, I8))
    )
    input_zp, output_zp = (
        b.const(np.array([zp]).astype(type.numpy), type)
        for zp, type in zip(zero_points, (x.dtype, dtype), strict=True)
    )
    return b.op("rescale", x, multiplier, shift, input_zp, output_zp, per_channel=shift.size > 1, **attrs)


def conv(b, x, weight_dtype, acc_type, input_zp=0):
    weight = b.const(random_array(RNG, (4, 3, 3, x.shape[3]), weight_dtype), weight_dtype)
    bias = b.const(np.arange(4), x.dtype if x.dtype.is_float else acc_type)
    zero_points = b.const([input_zp], x.dtype), b.const([0], weight_dtype)
    window = {"pad": (1, 1, 1, 1), "stride": (1, 1), "dilation": (1, 1)}
    return b.op("conv2d", x, weight, bias, *zero_points, acc_type=acc_type, **window)


def top_level(module):
    return [op.name for op in module.graph.ops if op.name != "tensor.empty"]


def test_a_quantized_layer_is_a_named_op_and_one_generic():
    b = Builder(origin=SourceNode("layer"))
    total = conv(b, b.input((1, 5, 5, 2), I8), I8, I32, input_zp=3)
    scaled = rescale(b, total, [1 << 30] * 4, [38, 39, 40, 41], I8, (0, 5), rounding_mode="DOUBLE_ROUND")
    module = Module.of(b.finish(b.clamp(scaled, 5, 100)))
    before = to_text(module)
    lowered = assert_lowers(module, *random_inputs(module))
    assert top_level(lowered) == ["tensor.pad", "linalg.fill", "linalg.conv_2d_nhwc_fhwc_q", "linalg.generic"]
    assert {op.origin for op in lowered.graph.ops} == {SourceNode("layer")}
    assert (lowered.interface, to_text(module)) == (module.interface, before)


@pytest.mark.parametrize(
    ("stored", "weights", "acc_type"), [(F16, F16, F16), (F16, F16, F32), (I16, I8, I48)]
)
def test_a_convolution_accumulates_in_its_acc_type(stored, weights, acc_type):
    b = Builder()
    module = Module.of(b.finish(conv(b, b.input((1, 4, 4, 2), stored), weights, acc_type)))
    lowered = assert_lowers(module, *random_inputs(module))
    (named,) = (op for op in lowered.graph.ops if op.name == "linalg.conv_2d_nhwc_fhwc")
    assert named.output.dtype is acc_type


def scale_exactly(value, multiplier, shift, double_round):
    """The specification's formula, in Python's unbounded integers."""
    nudge = (1 << 30 if value >= 0 else -(1 << 30)) if double_round and shift > 31 else 0
    return (value * multiplier + (1 << shift - 1) + nudge) >> shift


def values_for(shift, multiplier):
    """The ends of the defined range, and both sides of the first rounding thresholds."""
    limit = 1 << min(shift - 1, 31)
    nudges = (0, 1 << 30, -(1 << 30))
    ties = [((odd << shift - 1) + nudge) // max(multiplier, 1) for odd in (-3, -1, 1, 3) for nudge in nudges]
    near = [tie + step for tie in (0, *ties) for step in (-1, 0, 1)]
    chosen = [-limit, limit - 1, *near, *RNG.integers(-limit, limit, 20).tolist()]
    return [min(max(value, -limit), limit - 1) for value in chosen]


@pytest.mark.parametrize("rounding_mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize("form", ["per tensor", "per channel", "at run time"])
@pytest.mark.parametrize(("dtype", "zero_point"), [(I32, 0), (I8, -128), (I8, 7)])
def test_rescale_is_exact_at_every_shift(rounding_mode, form, dtype, zero_point):
    scales = list(itertools.product([0, 1 << 30, 1518500250, I32.max], range(2, 63)))
    for group in [[scale] for scale in scales] if form == "per tensor" else [scales]:
        multipliers, shifts = zip(*group, strict=True)
        x = np.array([values_for(shift, multiplier) for multiplier, shift in group], np.int32).T
        b, inputs = Builder(), [x]
        operands = [b.input(x.shape, I32), multipliers, shifts]
        if form == "at run time":
            operands[1:] = b.input((len(group),), I32), b.input((len(group),), I8)
            inputs += np.array(multipliers, np.int32), np.array(shifts, np.int8)
        graph = b.finish(rescale(b, *operands, dtype, (0, zero_point), rounding_mode=rounding_mode))
        (found,) = LinalgExecutor(lower_to_linalg(Module.of(graph))).run(inputs)
        exact = np.frompyfunc(scale_exactly, 4, 1)(x, multipliers, shifts, rounding_mode == "DOUBLE_ROUND")
        np.testing.assert_array_equal(found, np.clip(exact + zero_point, dtype.min, dtype.max))


def test_a_rescale_of_an_input_too_large_for_its_shift_saturates():
    b = Builder()
    module = Module.of(b.finish(rescale(b, b.input((3,), I32), 1 << 30, 20, I8, (0, 5))))
    (found,) = LinalgExecutor(lower_to_linalg(module)).run([np.int32([1 << 21, 1 << 22, -(1 << 22)])])
    assert found.tolist() == [127, 127, -128]


@pytest.mark.parametrize("at_run_time", [False, True])
def test_mul_is_exact_at_every_shift(at_run_time):
    for shift in range(64):
        left = random_array(RNG, 200, I32)
        right = random_array(RNG, 200, I32) >> max(32 - shift, 0) if shift else left[::-1]
        b = Builder()
        operands = b.input(left.shape, I32), b.input(left.shape, I32)
        graph = b.finish(b.op("mul", *operands, b.input((1,), I8) if at_run_time else b.const([shift], I8)))
        inputs = [left, right, np.array([shift], np.int8)][: len(graph.inputs)]
        (found,) = LinalgExecutor(lower_to_linalg(Module.of(graph))).run(inputs)
        exact = (left.astype(object) * right + (1 << shift >> 1)) >> shift
        np.testing.assert_array_equal(found, exact.astype(np.int64).astype(np.int32))


UNSIGNED = [(U8, I8, 128, 0), (I8, U8, 0, 128), (U8, U8, 200, 3), (U16, I16, 32768, 0), (I16, U16, 0, 32768)]


def unsigned_module(source, target, input_zp, output_zp):
    b = Builder()
    flags = {"input_unsigned": source.kind == "uint", "output_unsigned": target.kind == "uint"}
    x = b.input((1 << source.bits,), source)
    return Module.of(b.finish(rescale(b, x, 1 << 30, 30, target, (input_zp, output_zp), **flags)))


@pytest.mark.parametrize(("source", "target", "input_zp", "output_zp"), UNSIGNED)
def test_an_unsigned_rescale_is_exact_on_every_input(source, target, input_zp, output_zp):
    lowered = lower_to_linalg(unsigned_module(source, target, input_zp, output_zp))
    every = np.arange(source.min, source.max + 1)
    expected = np.clip(every - input_zp + output_zp, target.min, target.max).astype(target.numpy)
    assert_same(LinalgExecutor(lowered).run([every.astype(source.numpy)]), [expected])
    crossings = [["tensor.bitcast"] * (dtype.kind == "uint") for dtype in (source, target)]
    assert top_level(lowered) == [*crossings[0], "linalg.generic", *crossings[1]]
    assert ("arith.extui" in lowered.graph.op_names()) == (source.kind == "uint")
    mlir_opt(to_text(lowered))


def test_iree_runs_an_unsigned_rescale():
    every = np.arange(256, dtype=np.uint8)
    text = to_text(lower_to_linalg(unsigned_module(U8, U8, 200, 3)))
    ((found,),) = run_on_iree(text, [("main", [every])])
    np.testing.assert_array_equal(found.view(np.uint8), np.maximum(every.astype(int) - 197, 0))


def test_fusion_keeps_what_a_per_layer_check_needs():
    b, tensors = Builder(), {}
    tensors["input"] = b.input((8,), F32)
    tensors["hidden"] = b.op("abs", tensors["input"])
    tensors["shared"] = b.op("tanh", tensors["hidden"])
    tensors["hidden too"] = b.add(tensors["shared"], 1.0)
    tensors["to be rounded"] = b.mul(tensors["hidden too"], tensors["hidden too"])
    tensors["quantized"] = b.cast(b.mul(tensors["to be rounded"], 2.0), I8)
    for name, value in tensors.items():
        quantization = Quantization.of(0.5) if value.dtype is I8 else None
        value.origins = (SourceTensor(name, value.shape, value.dtype.storage, quantization),)
    module = Module.of(b.finish(b.clamp(tensors["quantized"], 0, 2), b.op("exp", tensors["shared"])))
    lowered, seen = assert_lowers(module, *random_inputs(module)), []
    LinalgExecutor(lowered).run(random_inputs(module), lambda origin, _: seen.append(origin.name))
    assert seen == ["input", "shared", "to be rounded", "quantized"]
    assert top_level(lowered) == ["linalg.generic"] * 5


def test_a_value_that_is_broadcast_is_not_computed_again_for_each_use():
    b = Builder()
    module = Module.of(b.finish(b.add(b.input((4, 5), F32), b.op("exp", b.input((1, 5), F32)))))
    assert top_level(assert_lowers(module, *random_inputs(module))) == ["linalg.generic"] * 2


def test_fusion_bounds_the_operands_of_a_generic():
    b = Builder()
    total = b.input((3,), F32)
    for _ in range(40):
        total = b.add(total, b.input((3,), F32))
    module = Module.of(b.finish(total))
    lowered = assert_lowers(module, *random_inputs(module))
    assert max(len(op.inputs) for op in lowered.graph.ops) == MAX_OPERANDS + 1


def test_a_long_chain_takes_linear_time():
    def calls(length):
        b = Builder()
        x = b.input((2,), F32)
        for _ in range(length):
            x = b.op("tanh", x)
        module = Module.of(b.finish(x))
        return calls_made(lambda: LinalgExecutor(lower_to_linalg(module)).run([np.ones(2, np.float32)]))[0]

    assert_linear(calls, 500)


@pytest.mark.parametrize(("kernel", "stride"), list(itertools.product([1, 2, 3, 5], [1, 2, 3])))
@pytest.mark.parametrize("dtype", [I8, F32])
@pytest.mark.parametrize("constant_weights", [False, True])
def test_transposed_convolution(kernel, stride, dtype, constant_weights):
    b, shape, acc_type = Builder(), (3, kernel, 3, 2), I32 if dtype is I8 else F32
    x = b.input((2, 4, 3, 2), dtype)
    weight = b.const(random_array(RNG, shape, dtype)) if constant_weights else b.input(shape, dtype)
    zero_points = [b.const([number * (dtype is I8)], dtype) for number in (-9, 4)]
    attrs = {"out_pad": (1 - kernel, 4, 2, -1), "stride": (stride, 2), "acc_type": acc_type}
    result = b.op("transpose_conv2d", x, weight, b.const([1, 2, 3], acc_type), *zero_points, **attrs)
    module = Module.of(b.finish(result))
    assert_lowers(module, *random_inputs(module))


@pytest.mark.parametrize("shape", [(2, 1, 1), (1, 128, 2), (2, 2, 256), (1, 1, 8192)])
def test_a_long_fourier_transform_needs_only_small_tables(shape):
    b = Builder()
    real, imaginary = b.input(shape, F32), b.input(shape, F32)
    spectra = [*b.op_results("fft2d", real, imaginary, inverse=True), *b.op_results("rfft2d", real)]
    module = Module.of(b.finish(*spectra))
    lowered = assert_lowers(module, *random_inputs(module))
    assert max(v.size for op in lowered.graph.ops for v in op.inputs if v.data is not None) <= 8192


def test_state_lasts_until_reset_here_and_in_iree():
    b, type = Builder(), TensorType((2,), F32)
    total = b.add(b.variable_read("total", type), b.input((2,), F32))
    b.variable_write("total", total)
    module = Module.of(b.finish(total))
    module.variables["total"] = Variable(type, np.array([10, 20], np.float32))
    lowered, ones = lower_to_linalg(module), np.ones(2, np.float32)
    executor = LinalgExecutor(lowered)
    for first, second in (
        (executor.run([ones]) for _ in range(2)),
        run_on_iree(to_text(lowered), [("main", [ones])] * 2),
    ):
        assert (first[0].tolist(), second[0].tolist()) == ([11, 21], [12, 22])
    executor.reset()
    assert executor.run([ones])[0].tolist() == [11, 21]


def test_an_unknown_size_is_inferred_from_static_inputs_and_refused_in_an_input():
    b = Builder()
    result = b.op("abs", b.input((2, 3), F32))
    module = Module.of(b.finish(result))
    result.type = TensorType((), F32, ranked=False)
    assert lower_to_linalg(module).graph.outputs[0].shape == (2, 3)
    module.graph.inputs[0].type = TensorType((UNKNOWN, 3), F32)
    with pytest.raises(UnsupportedError, match=r"(?s)input 0.*tensor<\?x3xf32>.*static"):
        lower_to_linalg(module)


def test_every_custom_op_is_refused_by_name():
    b = Builder()
    x = b.input((2,), F32)
    attrs = {"operator_name": "Mystery", "domain_name": "", "implementation_attrs": ""}
    for name in ("first", "second"):
        b.graph.ops.append(Op("custom", [x], [Value(x.type)], attrs, origin=SourceNode(name)))
        x = b.op("abs", b.graph.ops[-1].output)
    with pytest.raises(UnsupportedError, match='"Mystery" is a custom operator') as refusal:
        lower_to_linalg(Module.of(b.finish(x)))
    assert [problem.node for problem in refusal.value.problems] == ["first", "second"]


def test_iree_compiles_f16_extrema_that_ignore_nan():
    b = Builder()
    x, y = b.input((3,), F16), b.input((3,), F16)
    module = Module.of(b.finish(*(b.op(name, x, y, nan_mode="IGNORE") for name in ("maximum", "minimum"))))
    inputs = [np.float16([np.nan, 2, 3]), np.float16([1, np.nan, 4])]
    (outputs,) = run_on_iree(to_text(assert_lowers(module, *inputs)), [("main", inputs)])
    assert [output.tolist() for output in outputs] == [[1, 2, 4], [1, 2, 3]]


def test_iree_compiles_a_transposed_operand_and_int4_weights():
    b, zero = Builder(), Builder.const([0], F32)
    x = b.input((2, 3, 4), F32)
    products = b.op("matmul", x, b.transpose(x, (0, 2, 1)), zero, zero)
    module = Module.of(b.finish(products, conv(b, b.input((1, 4, 4, 2), I8), I4, I32)))
    inputs = random_inputs(module)
    (outputs,) = run_on_iree(to_text(lower_to_linalg(module)), [("main", inputs)])
    assert_same(outputs, TosaExecutor(module).run(inputs))


def test_any_byte_but_zero_is_true():
    b = Builder()
    module = lower_to_linalg(Module.of(b.finish(b.cast(b.input((4,), BOOL), I32))))
    (numbers,) = LinalgExecutor(module).run([np.uint8([0, 1, 2, 255]).view(bool)])
    assert numbers.tolist() == [0, 1, 1, 1]
