"""Exact equivalents for ops that need an extension or a profile which the target lacks."""

from __future__ import annotations

import numpy as np

from tosaport.ir import BOOL, F32, I4, I8, I16, I32, Array, Op, Value
from tosaport.ir.rewrite import Declined
from tosaport.tosa.numerics import apply_scale
from tosaport.tosa.requantization import zero_point_of
from tosaport.tosa_builder import Builder
from tosaport.transforms.fitting.driver import RULES
from tosaport.transforms.rules import Outcome, Rewriter


@RULES("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d")
def widen_i4_weights(b: Rewriter, op: Op) -> Outcome:
    x, weight, bias, input_zp, weight_zp = op.inputs
    if weight.dtype is not I4 or weight.data is None or weight_zp.data is None:
        return Declined("the weights are not constant i4")
    wide = b.const(weight.data, I8)
    wide.quantization = weight.quantization
    return b.remake(op, x, wide, bias, input_zp, b.const(weight_zp.data, I8))


@RULES("rescale")
def round_inexact_once(b: Rewriter, op: Op) -> Outcome:
    if op.attrs["rounding_mode"] != "INEXACT_ROUND" or "inexactround" in b.target.extensions:
        return Declined("the target has this rounding")
    return b.remake(op, *op.inputs, rounding_mode="SINGLE_ROUND")


def _rounds_alike(op: Op, multiplier: Array, shift: Array, input_zp: int) -> bool:
    """Whether one rounding is known to give what two do, for every input."""
    if shift.max() <= 31:
        return True
    if op.inputs[0].dtype is not I8:
        return False
    values = np.arange(256)[:, None] - (0 if op.attrs["input_unsigned"] else 128) - input_zp
    return np.array_equal(
        apply_scale(values, multiplier, shift), apply_scale(values, multiplier, shift, True)
    )


def _centered(b: Builder, x: Value, zero_point: int, is_unsigned: bool) -> Value:
    wide = b.cast(x, I32)
    if is_unsigned:
        wide = b.binary("bitwise_and", wide, (1 << x.dtype.bits) - 1)
    return b.sub(wide, zero_point) if zero_point else wide


@RULES("rescale")
def round_twice_by_steps(b: Rewriter, op: Op) -> Outcome:
    """The first rounding is MUL's, at bit 31. The second is RESCALE's, less 1 for a negative input, which
    turns rounding half up into rounding half away from zero."""
    attrs, dtype = op.attrs, op.output.dtype
    if attrs["rounding_mode"] != "DOUBLE_ROUND" or "doubleround" in b.target.extensions:
        return Declined("the target has this rounding")
    parameters = [value.data for value in op.inputs[1:] if value.data is not None]
    if len(parameters) < 4:
        return Declined("a multiplier, shift or zero point is not constant")
    multiplier, shift = (array.astype(np.int64) for array in parameters[:2])
    input_zp = zero_point_of(parameters[2], attrs["input_unsigned"])
    if shift.min() < 2 or shift.max() > 62 or multiplier.min() < 0:
        return Declined("a multiplier or shift is out of range")
    if _rounds_alike(op, multiplier, shift, input_zp):
        return b.remake(op, *op.inputs, rounding_mode="SINGLE_ROUND")

    def per_channel(values: Array) -> Array:
        return values if attrs["per_channel"] else values[0]

    value = _centered(b, op.inputs[0], input_zp, attrs["input_unsigned"])
    nudge = b.binary("arithmetic_right_shift", value, 31)
    if shift.min() <= 31:  # these channels round once
        nudge = b.mul(nudge, per_channel(shift > 31))
        value = b.mul(value, per_channel(1 << np.maximum(31 - shift, 0)))
    high = b.add(b.mul(value, per_channel(multiplier), shift=31), nudge)
    scale = b.full(shift.shape, 4, I16), b.const(np.maximum(shift - 31, 0) + 2, I8)

    def round_again(output_zp: Value) -> Value:
        operands = high, *scale, b.zero_point(0, I32), output_zp
        return b.op("rescale", *operands, scale32=False, per_channel=attrs["per_channel"])

    if not attrs["output_unsigned"]:
        return round_again(op.inputs[4])
    # RESCALE cannot go from i32 to an unsigned type, but CAST keeps the low bits.
    result = b.add(round_again(b.zero_point(0, I32)), zero_point_of(parameters[3], is_unsigned=True))
    return b.cast(b.clamp(result, 0, dtype.max - dtype.min), dtype)


@RULES("cast")
def cast_booleans_through_floats(b: Rewriter, op: Op) -> Outcome:
    """Only the INT profile casts between booleans and integers, which is also the way to and from floats."""
    x, dtype = op.inputs[0], op.output.dtype
    if "INT" in b.target.profiles or BOOL not in (x.dtype, dtype):
        return Declined("the target has the INT profile, or neither type is boolean")
    if dtype is BOOL:
        return b.cast(b.cast(x, F32), BOOL)
    return b.cast(b.select(x, b.const(1, F32), 0), dtype)


def _lacks_int16(b: Rewriter, op: Op) -> bool:
    return op.inputs[0].dtype is I16 and "int16" not in b.target.extensions and "INT" in b.target.profiles


@RULES("argmax", "clamp", "concat")
def widen_i16(b: Rewriter, op: Op) -> Outcome:
    if not _lacks_int16(b, op):
        return Declined("the target has the op for this type")
    if op.name == "argmax":
        return argmax_by_arithmetic(b, op)
    if op.name == "concat":
        return concat_as_i32(b, op)
    return b.cast(b.clamp(b.cast(op.inputs[0], I32), op.attrs["min_val"], op.attrs["max_val"]), I16)


def argmax_by_arithmetic(b: Rewriter, op: Op) -> Value:
    """The least position, once the axis's length is added to each position that lacks the maximum."""
    x, axis = op.inputs[0], op.attrs["axis"]
    length = x.shape[axis]
    positions = np.arange(length).reshape(-1, *[1] * (x.rank - 1 - axis))
    shortfall = b.sub(b.cast(b.reduce("reduce_max", x, [axis]), I32), b.cast(x, I32))
    ranks = b.add(b.mul(b.minimum(shortfall, 1), length), positions)
    return b.reduce("reduce_min", ranks, [axis], keepdims=False)


def concat_as_i32(b: Rewriter, op: Op) -> Outcome:
    if op.output.dtype is not I16:
        return Declined("the type is not i16")
    return b.cast(b.concat([b.cast(x, I32) for x in op.inputs], op.attrs["axis"]), I16)


@RULES("table")
def interpolate_by_gathering(b: Rewriter, op: Op) -> Outcome:
    x, table = op.inputs[0], op.inputs[1].data
    if not _lacks_int16(b, op) or table is None:
        return Declined("the target has the op for this type, or the table is not constant")
    entries = table.astype(np.int32)
    wide = b.cast(b.reshape(x, (1, -1)), I32)
    index = b.add(b.binary("arithmetic_right_shift", wide, 7), 256)
    base, slope = (
        b.reshape(b.op("gather", b.const(column.reshape(1, -1, 1)), index), wide.shape)
        for column in (entries[:-1] << 7, np.diff(entries))
    )
    return b.reshape(b.add(base, b.mul(slope, b.binary("bitwise_and", wide, 0x7F))), x.shape)
