"""Ops that give back an input. The pass itself declines any of these that would change a type."""

from __future__ import annotations

import numpy as np

from tosaport.ir import I8, I32, UNKNOWN, DType, Op, Value
from tosaport.ir.rewrite import Declined
from tosaport.tosa.requantization import zero_point_of
from tosaport.tosa.signatures import SIGNATURES
from tosaport.transforms.canonicalize.driver import RULES
from tosaport.transforms.rules import Outcome, Rewriter


def is_all(value: Value, number: float) -> bool:
    """Whether `value` is a constant with only `number` in it. The sign of a float zero counts."""
    data = value.data
    if data is None or data.flat[0] != number:
        return False
    same_sign = not value.dtype.is_float or (np.signbit(data) == np.signbit(number)).all()
    return bool(same_sign and (data == number).all())


def _input_if(op: Op, holds: object, reason: str) -> Outcome:
    return op.inputs[0] if holds else Declined(reason)


@RULES("identity", "cast")
def drop_copy(b: Rewriter, op: Op) -> Outcome:
    return _input_if(op, op.inputs[0].dtype is op.output.dtype, "the element type changes")


@RULES("reshape")
def drop_reshape(b: Rewriter, op: Op) -> Outcome:
    x = op.inputs[0]
    # With one unknown size, the number of elements fixes it.
    is_same = x.type.ranked and x.shape == op.output.shape and x.shape.count(UNKNOWN) <= 1
    return _input_if(op, is_same, "the shape may change")


@RULES("transpose")
def drop_transpose(b: Rewriter, op: Op) -> Outcome:
    perms = op.attrs["perms"]
    return _input_if(op, perms == tuple(range(len(perms))), "the axes move")


@RULES("slice")
def drop_slice(b: Rewriter, op: Op) -> Outcome:
    x = op.inputs[0]
    return _input_if(op, x.type.is_static and op.attrs["size"] == x.shape, "it may not take everything")


@RULES("pad")
def drop_pad(b: Rewriter, op: Op) -> Outcome:
    return _input_if(op, not any(op.attrs["padding"]), "it pads")


@RULES("tile")
def drop_tile(b: Rewriter, op: Op) -> Outcome:
    return _input_if(op, set(op.attrs["multiples"]) <= {1}, "it repeats")


@RULES("concat")
def drop_concat(b: Rewriter, op: Op) -> Outcome:
    return _input_if(op, len(op.inputs) == 1, "it has several inputs")


@RULES("reverse", "reduce_all", "reduce_any", "reduce_max", "reduce_min", "reduce_product", "reduce_sum")
def drop_along_one_element(b: Rewriter, op: Op) -> Outcome:
    x = op.inputs[0]
    return _input_if(op, x.type.ranked and x.shape[op.attrs["axis"]] == 1, "the axis may be longer than 1")


@RULES("resize")
def drop_resize(b: Rewriter, op: Op) -> Outcome:
    scale = op.attrs["scale"]
    if scale[0] != scale[1] or scale[2] != scale[3]:
        return Declined(f"an axis scales: {scale[0]}/{scale[1]} and {scale[2]}/{scale[3]}")
    return _input_if(op, not any(op.attrs["offset"] + op.attrs["border"]), "it has an offset or a border")


@RULES("max_pool2d", "avg_pool2d")
def drop_pool(b: Rewriter, op: Op) -> Outcome:
    if op.attrs["kernel"] != (1, 1) or op.attrs["stride"] != (1, 1):
        return Declined("the kernel or the stride is larger than 1")
    if op.name == "avg_pool2d" and op.output.dtype.is_float:
        return Declined("the sum turns -0.0 into 0.0")
    return _input_if(op, len(set(op.inputs[1:])) <= 1, "the zero points may differ")


# x + 0.0 is not x where x is -0.0, so the neutral float is -0.0 for ADD.
_NEUTRAL = {
    "add": -0.0, "sub": 0.0, "intdiv": 1, "mul": 1, "bitwise_and": -1, "bitwise_or": 0, "bitwise_xor": 0,
    "logical_and": 1, "logical_or": 0, "logical_xor": 0, "logical_left_shift": 0, "logical_right_shift": 0,
    "arithmetic_right_shift": 0,
}  # fmt: skip
_NOT_COMMUTATIVE = ("sub", "intdiv", "logical_left_shift", "logical_right_shift", "arithmetic_right_shift")


def _unless_broadcast(op: Op, x: Value) -> Outcome:
    """`x` as the result of an elementwise op, if the other operands cannot stretch it at run time."""
    others = op.inputs[:2] if op.name == "mul" else op.inputs
    for other in others:
        if other is x or x.type.is_static or (other.type.is_static and other.size == 1):
            continue
        if not (x.type.ranked and other.type.ranked) or any(
            size == UNKNOWN and other_size != 1 for size, other_size in zip(x.shape, other.shape, strict=True)
        ):
            return Declined(f"{other.type} may broadcast {x.type}")
    return x


@RULES(*_NEUTRAL)
def drop_neutral_operand(b: Rewriter, op: Op) -> Outcome:
    left, right, *shift = op.inputs
    neutral = _NEUTRAL[op.name]
    if shift:
        if shift[0].data is None or not 0 <= shift[0].data[0] < 31:
            return Declined("the shift is not a small constant")
        neutral = 1 << int(shift[0].data[0])
    if is_all(right, neutral):
        return _unless_broadcast(op, left)
    if op.name not in _NOT_COMMUTATIVE and is_all(left, neutral):
        return _unless_broadcast(op, right)
    return Declined("neither operand is neutral")


@RULES("maximum", "minimum", "bitwise_and", "bitwise_or", "logical_and", "logical_or")
def drop_with_itself(b: Rewriter, op: Op) -> Outcome:
    return _input_if(op, op.inputs[0] is op.inputs[1], "the operands differ")


@RULES("select")
def drop_select(b: Rewriter, op: Op) -> Outcome:
    condition, on_true, on_false = op.inputs
    if on_true is on_false or is_all(condition, True):
        return _unless_broadcast(op, on_true)
    return _unless_broadcast(op, on_false) if is_all(condition, False) else Declined("the condition varies")


@RULES("select", fed_by="logical_not")
def swap_select(b: Rewriter, op: Op, inner: Op) -> Outcome:
    return b.remake(op, inner.inputs[0], op.inputs[2], op.inputs[1])


@RULES("logical_not", fed_by="logical_not")
@RULES("bitwise_not", fed_by="bitwise_not")
@RULES("reverse", fed_by="reverse")
def cancel_pair(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    return _input_if(inner, outer.attrs == inner.attrs, "the axes differ")


@RULES("negate", fed_by="negate")
def cancel_negations(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    dtype = outer.output.dtype
    return _input_if(inner, dtype.is_float or dtype is I32, f"negating the least {dtype} saturates")


@RULES("abs", fed_by="abs")
@RULES("floor", "ceil", fed_by="floor ceil")
def drop_repeat(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    return inner.output


def _holds_exactly(wide: DType, narrow: DType) -> bool:
    if wide.is_float:
        return wide.bits >= 2 * narrow.bits and (narrow.is_float or narrow is I8 or wide.bits > 16)
    return not narrow.is_float and wide.bits > narrow.bits


@RULES("cast", fed_by="cast")
def merge_casts(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    x = inner.inputs[0]
    source, middle, result = x.dtype, inner.output.dtype, outer.output.dtype
    legal = SIGNATURES["cast"]
    if (source, middle) not in legal or (middle, result) not in legal:
        return Declined("TOSA does not define the casts")
    if not _holds_exactly(middle, source):
        return Declined(f"{middle} cannot hold every {source}")
    if result is source:
        return x
    if source.is_float != middle.is_float and not result.is_float:
        return Declined(f"a cast from {middle} saturates, and one from {source} wraps")
    if (source, result) not in legal:
        return Declined(f"TOSA has no cast from {source} to {result}")
    return b.remake(outer, x)


def _offset_only(op: Op) -> int | None:
    """What a RESCALE by exactly 1 adds to the stored integers, reading each side with its own sign."""
    _, multiplier, shift, input_zp, output_zp = op.inputs
    if shift.data is None or input_zp.data is None or output_zp.data is None:
        return None
    bits = int(shift.data[0])
    if not (2 <= bits < 31 and is_all(shift, bits) and is_all(multiplier, 1 << bits)):
        return None
    before = zero_point_of(input_zp.data, op.attrs["input_unsigned"])
    return zero_point_of(output_zp.data, op.attrs["output_unsigned"]) - before


@RULES("rescale")
def drop_rescale(b: Rewriter, op: Op) -> Outcome:
    if op.inputs[0].dtype is not op.output.dtype or op.attrs["input_unsigned"] or op.attrs["output_unsigned"]:
        return Declined("the type changes")
    return _input_if(op, _offset_only(op) == 0, "it scales or shifts")


def _flips_sign_bit(op: Op) -> bool:
    dtype = op.output.dtype
    direction = op.attrs["input_unsigned"] - op.attrs["output_unsigned"]
    return op.inputs[0].dtype is dtype and direction != 0 and _offset_only(op) == direction * dtype.min


@RULES("rescale", fed_by="rescale")
def cancel_sign_flips(b: Rewriter, outer: Op, inner: Op) -> Outcome:
    return _input_if(inner, _flips_sign_bit(outer) and _flips_sign_bit(inner), "they do more than flip a bit")
