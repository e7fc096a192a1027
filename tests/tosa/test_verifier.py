"""What the generated ERROR_IF graphs do not reach: structure, variables, and the wording of messages."""

import re

import numpy as np
import pytest

from tests.support.tosa_graphs import module_of, tensor
from tosaport.errors import UnsupportedError, VerifyError
from tosaport.ir import BOOL, F16, F32, I8, I16, I32, I48, U8, SourceNode, Value, Variable
from tosaport.tosa.target import Target
from tosaport.tosa.validation import least_target, validate
from tosaport.tosa.verifier import verify
from tosaport.tosa_builder.recipes.rescale import FixedScale, rescale


def conv(b, dtype, weight_dtype, result_dtype, acc_type):
    operands = b.input((1, 3, 3, 1), dtype), b.input((1, 1, 1, 1), weight_dtype), b.input((1,), result_dtype)
    zero_points = b.const([0], dtype), b.const([0], weight_dtype)
    window = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1), "acc_type": acc_type}
    return b.raw("conv2d", *operands, *zero_points, type=tensor((1, 3, 3, 1), result_dtype), **window)


def test_a_message_has_the_op_its_origin_the_rule_and_the_values():
    def build(b):
        b.origin = SourceNode("/head/T_3", "Transpose")
        return b.raw("transpose", b.input((1, 8, 3), F32), perms=(0, 2, 2), type=tensor((1, 3, 3), F32))

    with pytest.raises(VerifyError) as raised:
        verify(module_of(build))
    assert str(raised.value) == (
        'tosa.transpose of node "/head/T_3" (Transpose): perms must name each input axis exactly once; '
        "found perms (0, 2, 2) for tensor<1x8x3xf32>"
    )


@pytest.mark.parametrize(
    ("dtype", "wrong", "rule"),
    [(I8, F16, "i32"), (U8, I48, "i32"), (I16, I32, "i48"), (F16, I32, "f32 or f16"), (F32, F16, "f32")],
)
def test_acc_type_follows_the_storage_type(dtype, wrong, rule):
    with pytest.raises(VerifyError, match=f"acc_type for .* input must be {rule}; found {wrong}"):
        verify(module_of(lambda b: conv(b, dtype, dtype, dtype, wrong)))


def test_which_types_go_together_is_for_validation():
    module = module_of(lambda b: conv(b, I8, I8, I8, I32))
    verify(module)
    with pytest.raises(UnsupportedError, match=re.escape("the nearest is (i8, i8, i32, i8, i8) -> (i32)")):
        validate(module, Target())


def x(b):
    return b.input((2,), I8)


SAME = tensor((2,), I8)
FAULTS = {
    "defined before its use": lambda b: b.raw("identity", Value(SAME)),
    "every size must be at least 1": lambda b: b.input((2, 0), I8),
    "takes 2 tensor operands; found 1": lambda b: b.raw("add", x(b), type=SAME),
    "takes the attributes axis; found none": lambda b: b.raw("reverse", x(b), type=SAME),
    "axis must be an i32; found 'last'": lambda b: b.raw("reverse", x(b), axis="last", type=SAME),
    "nan_mode must be PROPAGATE or IGNORE": lambda b: b.raw("maximum", x(b), x(b), nan_mode=0),
    "max_val must be a value of i8; found 200": lambda b: b.raw("clamp", x(b), min_val=0, max_val=200),
    "perms must name each input axis exactly once": lambda b: b.raw(
        "transpose", b.typed_input(tensor(None, I8)), perms=(1, 1), type=tensor(None, I8)
    ),
    "the result must be tensor<2xi8>; found tensor<3xi8>": lambda b: b.raw(
        "maximum", b.typed_input(tensor(None, I8)), x(b), type=tensor((3,), I8)
    ),
    "the variable must be declared": lambda b: b.variable_read("missing", SAME),
    "must have the same types; found [tensor<2xi8>] and [tensor<3xi8>]": lambda b: b.variable_read(
        "state", tensor((3,), I8)
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_structure(message):
    module = module_of(FAULTS[message])
    module.variables["state"] = Variable(SAME, np.int8([1, 2]))
    with pytest.raises(VerifyError, match=re.escape(message)):
        verify(module)


def test_a_value_does_not_outlive_its_region():
    module = module_of(lambda b: nested(b, b.input((), BOOL), x(b), 1))
    module.graph.outputs = module.graph.ops[0].regions[0].outputs
    with pytest.raises(VerifyError, match="defined before its use"):
        verify(module)


def nested(b, condition, value, depth):
    if not depth:
        return [b.negate(value)]
    return b.cond_if(condition, lambda b: nested(b, condition, value, depth - 1), lambda b: [value])


def test_level_8k_allows_regions_6_deep():
    deep, too_deep = (module_of(lambda b, n=n: nested(b, b.input((), BOOL), x(b), n)) for n in (6, 7))
    validate(deep, Target())
    with pytest.raises(UnsupportedError, match="depth of 7; level 8K allows 6"):
        validate(too_deep, Target())
    assert str(least_target(too_deep)) == "TOSA-1.0+INT+controlflow+none"


def test_validation_lists_each_node_once_with_what_to_do():
    def build(b):
        b.origin = SourceNode("block2/conv", "CONV_2D")
        y = rescale(b, conv(b, I16, I8, I48, I48), FixedScale.nearest(0.5, 16), I16)
        b.origin = SourceNode("dequantize", "DEQUANTIZE")
        return b.cast(y, F32)

    module = module_of(build)
    assert str(least_target(module)) == "TOSA-1.0+INT+FP+int16"
    with pytest.raises(UnsupportedError) as raised:
        validate(module, Target.parse("TOSA-1.0+INT+doubleround"))
    first, second = raised.value.problems
    assert (first.node, second.node) == ("block2/conv", "dequantize")
    assert first.found.endswith("which needs the int16 extension; target TOSA-1.0+INT+doubleround lacks it")
    assert first.todo == "add +int16 to --target if the device has it, or quantize the model to int8"


def test_a_variable_holds_only_i8_f16_or_f32():
    module = module_of(x)
    module.variables["cell"] = Variable(tensor((2,), I16))
    with pytest.raises(UnsupportedError, match="holds i8, f16 or f32"):
        validate(module, Target())
