"""What TOSA or MLIR leaves undefined is reported, and never given a value."""

import numpy as np
import pytest

import tosaport
from tests.support.linalg_judges import assert_same, from_text, mlir_opt, to_text
from tosaport.errors import RunError
from tosaport.ir import F32, I8, I16, I32, I48, Module, Quantization, SourceNode, SourceTensor
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.runtime.tosa import TosaExecutor
from tosaport.tosa_builder import Builder

LEAST, GREATEST = I32.min, I32.max


def int64(value):
    value.origins = (SourceTensor("count", value.shape, "int64"),)
    return value


def binary(name, other):
    return lambda b, x: b.op(name, x, b.const([other], I32))


def scatter_in_two_batches(b, x):
    return b.op("scatter", b.full((2, 2, 1), 0, I8), b.reshape(x, (2, 1)), b.full((2, 1, 1), 1, I8))


def quantized(value):
    value.origins = (SourceTensor("sum", value.shape, "int32", Quantization.of(0.5)),)
    return value


def repeated(b, x, shape):
    return b.tile(b.reshape(x, (1,) * len(shape)), shape)


def convolution(name, weights, bias, dtype=I32):
    """Of an image that has x everywhere, with one result."""

    def build(b, x):
        image = repeated(b, x, (1, 1, 1, weights.size))
        operands = b.const(weights.reshape(1, 1, 1, -1), I8), b.const([bias], dtype)
        window = {"out_pad": (0,) * 4} if "transpose" in name else {"pad": (0,) * 4, "dilation": (1, 1)}
        zero_points = b.const([0], x.dtype), b.const([0], I8)
        return b.op(name, image, *operands, *zero_points, stride=(1, 1), acc_type=dtype, **window)

    return build


def sum_of_squares(b, x):
    row, column = (repeated(b, x, shape) for shape in ((1, 1, 1 << 17), (1, 1 << 17, 1)))
    return b.op("matmul", row, column, *[b.const([0], I8)] * 2)


def mean(b, x):
    window = {"kernel": (512, 256), "stride": (1, 1), "pad": (0,) * 4, "acc_type": I32}
    return b.op("avg_pool2d", repeated(b, x, (1, 512, 256, 1)), *[b.const([0], I16)] * 2, **window)


def quantized_sum(b, x):
    b.origin = b.origin or SourceNode("layer")
    return quantized(b.op("reduce_sum", b.cast(repeated(b, x, (1 << 17,)), I32), axis=0))


DEEP = np.full(1 << 18, -128)

# How to build the op, the input's type, the last input that is defined, and the first that is not.
EDGES = {
    "add": (binary("add", 1), I32, [GREATEST - 1], [GREATEST]),
    "sub": (binary("sub", 1), I32, [LEAST + 1], [LEAST]),
    "add, then halve": (lambda b, x: binary("intdiv", 2)(b, b.add(x, x)), I32, [2**30 - 1], [2**30]),
    "abs": (lambda b, x: b.op("abs", x), I32, [-GREATEST], [LEAST]),
    "negate": (lambda b, x: b.op("negate", x, *[b.const([0], I32)] * 2), I32, [-GREATEST], [LEAST]),
    "sum": (lambda b, x: b.op("reduce_sum", x, axis=0), I32, [GREATEST, 0], [GREATEST, 1]),
    "quantized sum": (quantized_sum, I16, [16383], [16384]),
    "bias": (convolution("conv2d", np.array([2]), GREATEST - 9), I8, [4], [5]),
    "48-bit bias": (convolution("conv2d", np.array([2]), I48.max - 9, I48), I16, [4], [5]),
    "deep convolution": (convolution("conv2d", DEEP, 0), I8, [-63], [-64]),
    "deep transposed convolution": (convolution("transpose_conv2d", DEEP, -1), I8, [63], [64]),
    "deep product": (sum_of_squares, I8, [127], [-128]),
    "large pool": (mean, I16, [16383], [16384]),
    "rounded product": (lambda b, x: b.op("mul", x, x, b.const([1], I8)), I32, [65535], [65536]),
    "int64 product": (lambda b, x: int64(b.mul(x, x)), I32, [46340], [46341]),
    "int64 shift": (lambda b, x: int64(binary("logical_left_shift", 30)(b, x)), I32, [-2, 1], [-2, 2]),
    "int64 cast": (lambda b, x: int64(b.op("cast", x, dtype=I32)), F32, [np.inf, -np.inf], [0, 2**31]),
    "negative int64 cast": (lambda b, x: int64(b.op("cast", x, dtype=I32)), F32, [LEAST], [LEAST - 256]),
    "cast to i32": (lambda b, x: b.op("cast", x, dtype=I32), F32, [1e30, -1e30], [1e30, np.nan]),
    "cast to i8": (lambda b, x: b.op("cast", x, dtype=I8), F32, [np.inf], [np.nan]),
    "left shift": (lambda b, x: b.op("logical_left_shift", x, x), I32, [31], [32]),
    "right shift": (lambda b, x: b.op("arithmetic_right_shift", x, x), I8, [0], [-1]),
    "scatter": (scatter_in_two_batches, I32, [1, 0], [2, 1]),
    "division": (lambda b, x: b.op("intdiv", x, x), I32, [1], [0]),
    "division by -1": (binary("intdiv", -1), I32, [LEAST + 1], [LEAST]),
}


@pytest.fixture(scope="module")
def through_mlir():
    """Each edge as TOSA, and as linalg that MLIR has printed."""
    modules = {}
    for name, (build, dtype, defined, _) in EDGES.items():
        b = Builder()
        modules[name] = Module.of(b.finish(build(b, b.input((len(defined),), dtype))))
    text = mlir_opt(to_text(*map(lower_to_linalg, modules.values())))
    return {name: (module, from_text(text, f"f{n}")) for n, (name, module) in enumerate(modules.items())}


@pytest.mark.parametrize("name", EDGES)
def test_linalg_reports_what_tosa_reports(name, through_mlir):
    _, dtype, defined, undefined = EDGES[name]
    tosa, linalg = TosaExecutor(through_mlir[name][0]), LinalgExecutor(through_mlir[name][1])
    inputs = [np.array(defined, dtype.numpy)]
    assert_same(linalg.run(inputs), tosa.run(inputs))
    for executor in (tosa, linalg):
        with pytest.raises(RunError):
            executor.run([np.array(undefined, dtype.numpy)])


def test_a_plain_product_wraps_as_tosa_defines():
    b = Builder()
    x = b.input((1,), I32)
    executor = LinalgExecutor(lower_to_linalg(Module.of(b.finish(b.mul(x, x)))))
    assert executor.run([np.int32([65537])])[0].tolist() == [131073]


def test_what_types_or_weights_prove_to_fit_pays_for_no_checks():
    b = Builder()
    x = b.input((1,), I8)
    one_weight = convolution("conv2d", np.eye(1, DEEP.size), 5)(b, x)
    results = b.add(one_weight, one_weight), b.op("reduce_sum", b.cast(repeated(b, x, (99,)), I32), axis=0)
    assert "nsw" not in to_text(lower_to_linalg(Module.of(b.finish(*results))))


def run_body(body, numbers, init="%x"):
    """`body` computes %r from the element %a of `numbers` and the element %out of `init`."""
    type = f"tensor<{len(numbers)}xi32>"
    text = f"""func.func @main(%x: {type}) -> {type} {{
        %empty = tensor.empty() : {type}
        %c32 = arith.constant 32 : i32
        %0 = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
            iterator_types = ["parallel"]}} ins(%x : {type}) outs({init} : {type}) {{
          ^bb0(%a: i32, %out: i32):
            %small = arith.cmpi slt, %a, %c32 : i32
            {body}
            linalg.yield %r : i32
        }} -> {type}
        return %0 : {type} }}"""
    return tosaport.load(text.encode()).run({"input0": np.int32(numbers)})["output0"].tolist()


def test_a_select_discards_poison_only_in_the_lanes_that_it_does_not_take():
    body = """%shifted = arith.shli %a, %a : i32
              %sum = arith.addi %shifted, %a : i32
              %r = arith.select %small, %sum, %c32 : i32"""
    assert run_body(body, [3, 40]) == [27, 32]
    with pytest.raises(RunError, match=r"the shift must lie in \[0, 31\]; found -1"):
        run_body(body, [-1, 40])


def test_a_select_does_not_excuse_a_division_by_zero():
    body = "%q = arith.divsi %c32, %a : i32 \n %r = arith.select %small, %a, %q : i32"
    with pytest.raises(RunError, match="the divisor must not be 0"):
        run_body(body, [0])


def test_computing_with_an_empty_tensor_is_reported():
    with pytest.raises(RunError, match=r"a tensor\.empty that holds no values"):
        run_body("%r = arith.addi %a, %out : i32", [1], init="%empty")


def test_an_assertion_is_checked():
    body = 'cf.assert %small, "too large" \n %r = arith.addi %a, %a : i32'
    assert run_body(body, [1, 2]) == [2, 4]
    with pytest.raises(RunError, match='the assertion "too large" fails'):
        run_body(body, [1, 32])


def test_a_global_with_no_value_must_be_written_first():
    text = """ml_program.global private mutable @state : tensor<1xf32>
        func.func @main() -> tensor<1xf32> {
          %0 = ml_program.global_load @state : tensor<1xf32>
          return %0 : tensor<1xf32> }"""
    with pytest.raises(RunError, match='"state" is read before it has a value'):
        tosaport.load(text.encode()).run({})
