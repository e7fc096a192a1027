"""Where TOSA leaves a result unpredictable, a run says so by origin, and the reference model agrees."""

import numpy as np
import pytest

from tests.support.tosa_graphs import execute, module_of
from tests.support.tosa_judges import ReferenceModel
from tosaport.errors import RunError
from tosaport.ir import F32, I8, I16, I32, I48, SourceNode, Variable
from tosaport.tosa_builder.recipes.rescale import FixedScale, rescale

MOST, LEAST = I32.max, I32.min


def rows(b):
    return b.const(np.zeros((1, 2, 1)), I8)


def pair(b, x):
    return b.reshape(x, (1, 2))


def biased(b, x):
    operands = b.reshape(x, (1, 1, 1, 2)), b.const(np.ones((1, 1, 1, 2)), I8), b.const([MOST], I32)
    window = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1), "acc_type": I32}
    return b.op("conv2d", *operands, b.const([0], I8), b.const([0], I8), **window)


# The op on an input x, its type, a pair that is fine, and a pair that is not.
CASES = {
    "add": (lambda b, x: b.add(x, 1), I32, [MOST - 1, 0], [MOST, 0]),
    "sub": (lambda b, x: b.sub(x, 1), I32, [LEAST + 1, 0], [LEAST, 0]),
    "abs": (lambda b, x: b.op("abs", x), I32, [LEAST + 1, 0], [LEAST, 0]),
    "negate": (lambda b, x: b.negate(x), I32, [LEAST + 1, 0], [LEAST, 0]),
    "mul": (lambda b, x: b.mul(x, x, shift=1), I32, [65535, 0], [65536, 0]),
    "division by zero": (lambda b, x: b.binary("intdiv", 7, x), I32, [1, -1], [1, 0]),
    "division overflow": (lambda b, x: b.binary("intdiv", x, -1), I32, [LEAST + 1, 0], [LEAST, 0]),
    "left shift": (lambda b, x: b.binary("logical_left_shift", 1, x), I8, [0, 7], [0, 8]),
    "right shift": (lambda b, x: b.binary("logical_right_shift", 1, x), I16, [0, 15], [-1, 0]),
    "arithmetic shift": (lambda b, x: b.binary("arithmetic_right_shift", 1, x), I32, [0, 31], [0, 32]),
    "negative base": (lambda b, x: b.binary("pow", x, 2), F32, [0, 1], [-1, 1]),
    "zero to the zero": (lambda b, x: b.binary("pow", x, x), F32, [1, 2], [0, 1]),
    "sum": (lambda b, x: b.op("reduce_sum", x, axis=0), I32, [MOST, 0], [MOST, 1]),
    "gather": (lambda b, x: b.op("gather", rows(b), pair(b, x)), I32, [1, 1], [0, 2]),
    "scatter outside": (lambda b, x: b.op("scatter", rows(b), pair(b, x), rows(b)), I32, [1, 0], [0, -1]),
    "scatter twice": (lambda b, x: b.op("scatter", rows(b), pair(b, x), rows(b)), I32, [1, 0], [1, 1]),
    "rescale": (lambda b, x: rescale(b, x, FixedScale.nearest(1), I8), I32, [(1 << 29) - 1, 0], [1 << 29, 0]),
    "rescale of i48": (
        lambda b, x: rescale(b, x, FixedScale.nearest(1, 16), I8),
        I48,
        [MOST, 0],
        [1 << 31, 0],
    ),
    "table": (lambda b, x: b.op("table", x, b.const([-30000] * 512 + [30000], I16)), I16, [0, 1], [0, 32767]),
}


@pytest.mark.parametrize("name", CASES)
def test_reported_by_origin(name):
    apply, dtype, fine, unpredictable = CASES[name]

    def build(b):
        b.origin = SourceNode("layer 7", "Op")
        return apply(b, b.input((2,), dtype))

    module = module_of(build)
    reference = ReferenceModel(module)
    np.testing.assert_array_equal(execute(module, [np.array(fine, dtype.numpy)])[0], reference.run([fine])[0])
    assert reference.try_run([unpredictable]).status == "unpredictable"
    with pytest.raises(RunError, match='of node "layer 7"'):
        execute(module, [np.array(unpredictable, dtype.numpy)])


def test_a_bias_that_overflows_is_reported_though_the_reference_model_misses_it():
    module = module_of(lambda b: biased(b, b.input((2,), I8)))
    assert execute(module, [np.int8([0, 0])])[0].item() == MOST
    with pytest.raises(RunError, match=f"accumulator.*found {MOST + 1}"):
        execute(module, [np.int8([1, 0])])


def test_a_zero_point_that_comes_at_run_time_is_held_to_the_same_rule():
    module = module_of(
        lambda b: b.op("negate", x := b.input((1,), I16), b.input((1,), I16), b.const([0], x.dtype))
    )
    assert execute(module, [np.int16([3]), np.int16([0])])[0].item() == -3
    with pytest.raises(RunError, match="input1_zp must be 0 unless its type is i8; found 1"):
        execute(module, [np.int16([3]), np.int16([1])])


def test_a_variable_is_not_read_before_it_is_written():
    module = module_of(lambda b: b.variable_read("unset", b.input((2,), I8).type))
    module.variables["unset"] = Variable(module.graph.inputs[0].type)
    with pytest.raises(RunError, match='"unset" is read before it has a value'):
        execute(module, [np.int8([0, 0])])
