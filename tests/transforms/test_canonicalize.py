"""Each fold fires where it should, keeps the numbers, and says why it declines."""

import math

import numpy as np
import pytest

from tests.support.tosa_graphs import assert_same_arrays, execute, module_of, random_inputs, tensor
from tests.support.work import assert_linear, calls_made
from tosaport.ir import BOOL, F16, F32, I8, I16, I32, Quantization, SourceTensor, Variable
from tosaport.tosa.verifier import verify
from tosaport.tosa_builder.recipes.rescale import FixedScale, flip_sign_bit, rescale
from tosaport.transforms.canonicalize import Canonicalizer, canonicalize

IMAGE = (1, 4, 6, 2)


def simplified(build):
    """The ops that are left. The results and their types must not have changed."""
    original = module_of(build)
    verify(original)
    module = original.copy()
    canonicalize(module)
    verify(module)
    assert [v.type for v in module.graph.outputs] == [v.type for v in original.graph.outputs]
    if all(value.type.is_static for value in original.graph.inputs):
        inputs = random_inputs(original)
        assert_same_arrays(execute(module, inputs), execute(original, inputs))
    return module.graph.op_names()


def reasons(build):
    """Why nothing was folded."""
    module = module_of(build)
    verify(module)
    canonicalizer = Canonicalizer(module)
    assert canonicalizer.run() == 0
    return "\n".join(reason for _, reason in canonicalizer.declined)


def clamp(b, x, low, high, **more):
    return b.raw("clamp", x, min_val=low, max_val=high, **more)


def resize(b, x, scale=(2, 2, 3, 3), offset=(0, 0), border=(0, 0), mode="NEAREST_NEIGHBOR", type=None):
    return b.raw("resize", x, scale=scale, offset=offset, border=border, mode=mode, type=type)


def pad(b, x, fill, padding=(0, 0, 1, 1, 0, 2, 0, 0)):
    return b.raw("pad", x, b.const([fill], x.dtype), padding=padding)


def conv(b, x, zero_point):
    operands = b.const(np.arange(36).reshape(2, 3, 3, 2), I8), b.const([1, 2], I32), b.const([zero_point], I8)
    window = {"pad": (0, 1, 0, 0), "stride": (1, 1), "dilation": (1, 1)}
    return b.raw("conv2d", x, *operands, b.const([0], I8), **window, acc_type=I32)


def pool(b, name, x, **more):
    zero_points = [b.const([0], x.dtype)] * 2 * (name == "avg_pool2d")
    return b.raw(name, x, *zero_points, kernel=(3, 3), stride=(1, 1), pad=(0, 0, 0, 0), **more)


def halves(b, x, second=2):
    return b.concat([b.slice_axis(x, 1, 0, 2), b.slice_axis(x, 1, second, 2)], 1)


FOLDS = {
    "constants": (lambda b: b.raw("abs", b.raw("sub", b.const([1], I32), b.const([3], I32))), []),
    "common ops": (lambda b: b.sub(b.add(x := b.input((2,), I32), 3), b.add(x, 3)), ["add", "sub"]),
    "dead op": (lambda b: [b.op("exp", x := b.input((2,), F32)), x][1], []),
    "reshapes": (lambda b: b.reshape(b.reshape(b.input((2, 6), F32), (3, 4)), (12,)), ["reshape"]),
    "reshape and back": (lambda b: b.reshape(b.reshape(b.input((2, 6), F32), (3, 4)), (2, 6)), []),
    "transposes": (lambda b: b.move_axis(b.move_axis(b.input((2, 3, 4), I8), 0, 2), 0, 2), ["transpose"]),
    "transpose and back": (lambda b: b.move_axis(b.move_axis(b.input((2, 3, 4), I8), 0, 2), 2, 0), []),
    "transpose of a unit axis": (lambda b: b.move_axis(b.input(IMAGE, I8), 0, 2), ["reshape"]),
    "slices": (lambda b: b.slice(b.slice(b.input((9,), I8), [2], [6]), [1], [3]), ["slice"]),
    "slice of a part": (lambda b: b.slice(b.concat([b.input((2,), I8), b.input((3,), I8)], 0), [2], [3]), []),
    "split and join": (lambda b: halves(b, b.input(IMAGE, I8)), []),
    "nested concats": (lambda b: b.concat([b.concat([x := b.input((2,), I8), x], 0), x], 0), ["concat"]),
    "pads": (lambda b: pad(b, pad(b, b.input(IMAGE, I8), 3), 3), ["pad"]),
    "pad into convolution": (lambda b: conv(b, pad(b, b.input(IMAGE, I8), -7), -7), ["conv2d"]),
    "trimmed pad into convolution": (
        lambda b: conv(b, b.slice_axis(pad(b, b.input(IMAGE, I8), -7), 2, 0, 7), -7),
        ["conv2d"],
    ),
    "pad into max pool": (lambda b: pool(b, "max_pool2d", pad(b, b.input(IMAGE, I8), -128)), ["max_pool2d"]),
    "clamps": (lambda b: clamp(b, clamp(b, b.input((9,), F32), 0.0, 6.0), -1.0, 1.0), ["clamp"]),
    "clamp to the type": (lambda b: clamp(b, b.input((9,), I8), -128, 127), []),
    "clamp to infinity": (lambda b: clamp(b, b.input((9,), F16), -math.inf, math.inf), []),
    "clamp that cannot bite": (
        lambda b: b.clamp(pool(b, "max_pool2d", b.clamp(b.input(IMAGE, F32), 0, 1)), 0, 6),
        ["clamp", "max_pool2d"],
    ),
    "unit resize": (lambda b: resize(b, b.input(IMAGE, F32), mode="BILINEAR"), []),
    "unit resize, same unknowns": (lambda b: resize(b, b.typed_input(tensor((None, 4, None, 2), I8))), []),
    "add minus zero": (lambda b: b.add(-0.0, b.input((9,), F32)), []),
    "times one, shifted": (lambda b: b.mul(b.input((9,), I32), 8, shift=3), []),
    "widen and narrow": (lambda b: b.cast(b.cast(b.input((9,), I8), F32), I8), []),
    "widen twice": (lambda b: b.cast(b.cast(b.input((9,), I8), I16), I32), ["cast"]),
    "rescale by one": (
        lambda b: rescale(b, b.input((9,), I8), FixedScale.nearest(1), I8, input_zp=4, output_zp=4),
        [],
    ),
    "sign flips": (
        lambda b: flip_sign_bit(
            b, flip_sign_bit(b, b.input((99,), I8), from_unsigned=True), from_unsigned=False
        ),
        [],
    ),
}


@pytest.mark.parametrize("name", FOLDS)
def test_fold(name):
    build, left = FOLDS[name]
    assert simplified(build) == left


def unknown(b, shape, dtype=F32):
    return b.typed_input(tensor(shape, dtype))


REFUSALS = {
    "an axis scales: 2/2 and 2/1": lambda b: resize(b, b.input(IMAGE, F32), scale=(2, 2, 2, 1)),
    "an axis scales: 2/1 and 1/1": lambda b: resize(b, unknown(b, (1, None, None, 2)), scale=(2, 1, 1, 1)),
    "it has an offset or a border": lambda b: resize(b, b.input(IMAGE, F32), offset=(1, 0), border=(1, 0)),
    "from tensor<1x4x6x2xi32> to tensor<1x4x6x2xi8>": lambda b: resize(
        b, b.input(IMAGE, I8), mode="BILINEAR"
    ),
    "to tensor<*xf32>": lambda b: resize(b, unknown(b, None), type=tensor(IMAGE, F32)),
    "from tensor<4xf32> to tensor<*xf32>": lambda b: clamp(
        b, unknown(b, None), -math.inf, math.inf, type=tensor((4,), F32)
    ),
    "it turns a NaN into its lower bound": lambda b: clamp(
        b, b.input((2,), F32), -math.inf, math.inf, nan_mode="IGNORE"
    ),
    "nan_mode differs": lambda b: clamp(
        b, clamp(b, b.input((2,), F32), 0.0, 6.0, nan_mode="IGNORE"), 1.0, 9.0
    ),
    "lower bound 2.0 exceeds upper bound 1.0": lambda b: b.clamp(b.clamp(b.input((2,), F32), 0, 1), 2, 3),
    "the shape may change": lambda b: b.raw(
        "reshape", unknown(b, (None, None)), shape=(2, -1), type=tensor((None, None), F32)
    ),
    "it may not take everything": lambda b: b.raw(
        "slice", unknown(b, (None,)), start=(0,), size=(3,), type=tensor((None,), F32)
    ),
    "may broadcast tensor<?xi32>": lambda b: b.raw(
        "add", unknown(b, (None,), I32), b.const([0, 0], I32), type=tensor((None,), I32)
    ),
    "neither operand is neutral": lambda b: b.add(b.input((2,), F32), 0.0),
    "a constant cannot have the type tensor<?xf32>": lambda b: b.raw(
        "exp", b.const([1], F32), type=tensor((None,), F32)
    ),
    "unpredictable: the divisor must not be 0": lambda b: b.raw(
        "intdiv", b.const([1], I32), b.const([0], I32)
    ),
    "would grow": lambda b: b.raw("tile", b.const([[1, 2]], I8), multiples=(5000, 5000)),
    "stored twice": lambda b: [w := b.const(np.zeros((300, 300)), I8), b.raw("transpose", w, perms=(1, 0))],
    "f16 cannot hold every f32": lambda b: b.cast(b.cast(b.input((2,), F32), F16), F32),
    "saturates, and one from i16 wraps": lambda b: b.cast(b.cast(b.input((2,), I16), F32), I8),
    "negating the least i8 saturates": lambda b: b.negate(b.negate(b.input((2,), I8))),
    "the slices are not adjacent": lambda b: halves(b, b.input(IMAGE, I8), second=1),
    "not the input's zero point": lambda b: conv(b, pad(b, b.input(IMAGE, I8), 0), -7),
    "it pads the batch or the channels": lambda b: conv(b, pad(b, b.input(IMAGE, I8), 0, (1, *[0] * 7)), 0),
    "not the least of its type": lambda b: pool(b, "max_pool2d", pad(b, b.input(IMAGE, F32), 0)),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusal(reason):
    assert reason in reasons(REFUSALS[reason])


def test_a_pad_stays_before_an_average_pool():
    left = simplified(lambda b: pool(b, "avg_pool2d", pad(b, b.input(IMAGE, F32), 0), acc_type=F32))
    assert left == ["pad", "avg_pool2d"]


def test_a_copy_with_another_scale_stays():
    def build(b):
        copy = b.op("identity", x := b.input((2,), I8))
        x.quantization, copy.quantization = Quantization.of(1.0), Quantization.of(2.0)
        return copy

    assert "scale or zero point would change" in reasons(build)


def test_a_product_that_stands_for_an_int64_is_not_folded_into_a_wrapped_one():
    def build(b):
        product = b.raw("mul", big := b.const([1 << 20], I32), big, b.const([0], I8))
        product.origins = (SourceTensor("y", (1,), "int64"),)
        return product

    assert "an int64 value that the graph narrows" in reasons(build)


def test_reads_of_state_are_neither_merged_nor_dropped():
    def build(b):
        first = b.variable_read("v", tensor((1,), I8))
        b.variable_write("v", b.input((1,), I8))
        return first, b.variable_read("v", tensor((1,), I8))

    module = module_of(build)
    module.variables["v"] = Variable(tensor((1,), I8), np.int8([1]))
    canonicalize(module)
    assert_same_arrays(execute(module, [np.int8([2])]), [np.int8([1]), np.int8([2])])


def test_a_constant_condition_picks_its_branch():
    def build(b):
        x = b.input((2,), F32)
        results = b.cond_if(b.input((1,), BOOL), lambda b: [b.op("exp", x)], lambda b: [b.op("abs", x)])
        b.graph.ops[-1].inputs[0] = b.const([False])
        return results

    assert simplified(build) == ["abs"]


def calls_for_a_chain(length):
    def build(b):
        x = b.input((2, 6), F32)
        for index in range(length):
            x = b.clamp(b.reshape(x, x.shape[::-1]), 0)
            x.origins = (SourceTensor(f"t{index}", x.shape, "float32"),)
        return x

    module = module_of(build)
    calls, _ = calls_made(canonicalize, module)
    assert len(module.graph.ops) <= 3
    assert sum(len(op.output.origins) for op in module.graph.ops) == length
    return calls


def test_a_long_chain_collapses_in_linear_time_and_keeps_every_origin():
    assert_linear(calls_for_a_chain, 500)
