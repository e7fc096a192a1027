"""Elementwise arithmetic and comparisons of two tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import (
    MICRO_SUM_NOTE,
    NONE,
    exact_log2,
    flipped,
    fused,
    is_quantized,
    kernel_scale,
    micro_sum,
    requantized,
)
from tosaport.frontends.tflite.ops.infinities import saturated
from tosaport.frontends.tflite.registry import (
    BITS,
    FLOAT,
    INTEGER,
    NUMERIC,
    QUANTIZED,
    Node,
    quantization_of,
    tflite_op,
)
from tosaport.frontends.tflite.tensors import Complex, held_offset
from tosaport.ir import BOOL, I8, I16, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import arithmetic, fixed_point, quantized
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, centered, rescale


@tflite_op("ADD", "SUB", types=NUMERIC)
def add_or_subtract(
    b: Builder,
    op: Node,
    x: Value,
    y: Value,
    *,
    fused_activation_function: int = NONE,
    pot_scale_int16: bool = False,
) -> Value:
    subtract = op.operator.type == "SUB"
    if op.micro and x.dtype is I32 and not subtract:
        return b.add(x, y)  # TFLite Micro leaves out the activation
    if not is_quantized(x):
        result = saturated(b, b.sub(x, y) if subtract else b.add(x, y), x, y)
    elif x.dtype is I16 and pot_scale_int16 and not op.micro and (shifts := _shifts_to_output(op, x, y)):
        x = fixed_point.divide_by_power_of_two(b, centered(b, x), shifts[0])
        y = fixed_point.divide_by_power_of_two(b, centered(b, y), shifts[1])
        result = rescale(b, b.sub(x, y) if subtract else b.add(x, y), UNIT_SCALE, I16)
    else:
        operands = x, quantization_of(x), y, quantization_of(y)
        result = quantized.add(b, *operands, op.quantization, subtract=subtract)
    return fused(b, op, result, fused_activation_function)


def _shifts_to_output(op: Node, x: Value, y: Value) -> list[int] | None:
    """Where every scale is a power of two, LiteRT only shifts one operand down to the output's."""
    first, second, output = (
        exact_log2(q.scale) for q in (quantization_of(x), quantization_of(y), op.quantization)
    )
    if first is None or second is None or output is None or max(first, second) != output:
        return None
    return [min(output - first, 31), min(output - second, 31)]


@tflite_op("MUL", types=(*NUMERIC, "uint32", "complex64"))
def multiply(
    b: Builder, op: Node, x: Value | Complex, y: Value | Complex, *, fused_activation_function: int = NONE
) -> Value | Complex:
    if isinstance(x, Complex) and isinstance(y, Complex):
        real = b.sub(b.mul(x.real, y.real), b.mul(x.imag, y.imag))
        return Complex(real, b.add(b.mul(x.real, y.imag), b.mul(x.imag, y.real)))
    if isinstance(x, Complex) or isinstance(y, Complex):
        raise Refusal("a product of a complex tensor and a real one")
    if not is_quantized(x):
        activation = NONE if op.input(0).type == "uint32" else fused_activation_function
        return fused(b, op, saturated(b, arithmetic.multiply(b, x, y), x, y), activation)
    return fused(b, op, _quantized_product(b, op, x, y), fused_activation_function)


def _quantized_product(b: Builder, op: Node, x: Value, y: Value) -> Value:
    first, second, output = quantization_of(x), quantization_of(y), op.quantization
    if x.dtype is I16 and op.dtype is I8:  # the product of two Q0.15 numbers, whatever the scales say
        product = b.minimum(fixed_point.multiply(b, centered(b, x), centered(b, y), width=16), I16.max)
        top_bits = fixed_point.divide_by_power_of_two(b, product, 8)
        return requantized(b, op, top_bits, UNIT_SCALE)
    scale = kernel_scale(first.scale * second.scale / output.scale)
    return quantized.multiply(
        b, x, first.zero_point, y, second.zero_point, scale, output.zero_point, op.dtype
    )


_SMALL_QUOTIENTS = "repeats the kernels' fault, which can make anything of a quotient below half a step"


@tflite_op("DIV", types=(*FLOAT, *QUANTIZED, "int32"), note=f"quantized: {_SMALL_QUOTIENTS}")
def divide(b: Builder, op: Node, x: Value, y: Value, *, fused_activation_function: int = NONE) -> Value:
    if not is_quantized(x):
        quotient = arithmetic.divide(b, x, y, exact=op.feeds_rounding)
        return fused(b, op, saturated(b, quotient, x, y, divides=True), fused_activation_function)
    first, second, output = quantization_of(x), quantization_of(y), op.quantization
    scale = kernel_scale(first.scale / (second.scale * output.scale))
    if scale.shift[0] > 32 - x.dtype.bits:  # then the kernel can come to shift by 32 bits or more
        op.note(_SMALL_QUOTIENTS)
    dividend, divisor = centered(b, x, first.zero_point), centered(b, y, second.zero_point)
    dividend = b.select(b.greater(0, divisor), b.negate(dividend), dividend)
    # The runtimes reject a divisor of zero. Here it counts as the least step.
    inverse, zeros = fixed_point.reciprocal(b, b.maximum(b.op("abs", divisor), 1))
    magnitude = b.select(b.greater(0, dividend), b.op("bitwise_not", dividend), dividend)
    headroom = b.sub(b.op("clz", magnitude), 1)
    quotient = fixed_point.multiply(b, fixed_point.shift_left(b, dividend, headroom), inverse)
    bits = b.sub(b.add(headroom, int(scale.shift[0])), zeros)
    result = fixed_point.scale_down(b, quotient, scale.multiplier, bits)
    result = requantized(b, op, b.clamp(result, I16.min, I16.max), UNIT_SCALE)
    return fused(b, op, result, fused_activation_function)


@tflite_op("SQUARED_DIFFERENCE", types=(*FLOAT, "int8", "int16", "int32"), note="int16 is TFLite Micro's")
def squared_difference(b: Builder, op: Node, x: Value, y: Value) -> Value:
    if not is_quantized(x):
        difference = b.sub(x, y)
        return b.mul(difference, difference)
    bits = 7 if x.dtype is I8 else 0
    first, second, unit = quantized.common_lifts(quantization_of(x), quantization_of(y), bits)
    difference = b.sub(first.build(b, x), second.build(b, y))
    scale = kernel_scale(unit * unit / op.quantization.scale)
    return quantized.multiply(b, difference, 0, difference, 0, scale, op.quantization.zero_point, x.dtype)


@tflite_op("MAXIMUM", "MINIMUM", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", types=NUMERIC)
def extremum(b: Builder, op: Node, x: Value, y: Value) -> Value:
    """Of the stored values: the kernels do not look at scales. Where either is a NaN, they give `y`."""
    if op.operator.type.startswith("STABLEHLO"):
        x, y = y, x
    name = op.operator.type.removeprefix("STABLEHLO_").lower()
    if not x.dtype.is_float or _has_no_nan(x):
        return b.binary(name, x, y)
    if _has_no_nan(y):
        return b.binary(name, x, y, nan_mode="IGNORE")
    return b.select(b.greater(x, y) if name == "maximum" else b.greater(y, x), x, y)


def _has_no_nan(x: Value) -> bool:
    return x.data is not None and not np.isnan(x.data).any()


@tflite_op("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", types=(*FLOAT, "int8", "int16", *INTEGER))
def plain_arithmetic(b: Builder, op: Node, x: Value, y: Value) -> Value:
    """Of the stored values, with no scales and no saturation."""
    return b.add(x, y) if op.operator.type == "STABLEHLO_ADD" else arithmetic.multiply(b, x, y)


@tflite_op("ADD_N", types=(*FLOAT, "int8", "int32"), note=MICRO_SUM_NOTE)
def add_n(b: Builder, op: Node, x: Value, *others: Value) -> Value:
    if not is_quantized(x):
        return reduce(b.add, others, x)
    source = quantization_of(x)
    if any(other.quantization != source for other in others):
        raise ModelError("its inputs must share one scale and zero point")
    return micro_sum(b, op, source, reduce(b.add, (centered(b, v, source.zero_point) for v in (x, *others))))


@tflite_op("FLOOR_DIV", types=(*FLOAT, "int8", "int16", "int32"))
def floor_div(b: Builder, op: Node, x: Value, y: Value) -> Value:
    return arithmetic.floor_divide(b, x, y)


@tflite_op("FLOOR_MOD", types=(*FLOAT, "int8", "int16", *INTEGER))
def floor_mod(b: Builder, op: Node, x: Value, y: Value) -> Value:
    return arithmetic.floor_remainder(b, x, y)


@tflite_op("POW", types=(*FLOAT, "int32"))
def power(b: Builder, op: Node, x: Value, y: Value) -> Value:
    from tosaport.tosa_builder.recipes import powers

    return powers.power(b, x, y, exact=op.feeds_rounding)


@tflite_op("ATAN2", types=FLOAT)
def atan2(b: Builder, op: Node, x: Value, y: Value) -> Value:
    from tosaport.tosa_builder.recipes import trigonometry

    return trigonometry.atan2(b, x, y)


_COMPARISONS: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "EQUAL": Builder.equal,
    "NOT_EQUAL": lambda b, x, y: b.op("logical_not", b.equal(x, y)),
    "GREATER": Builder.greater,
    "GREATER_EQUAL": Builder.greater_equal,
    "LESS": lambda b, x, y: b.greater(y, x),
    "LESS_EQUAL": lambda b, x, y: b.greater_equal(y, x),
}


@tflite_op(*_COMPARISONS, types=(*NUMERIC, "bool"))
def compare(b: Builder, op: Node, x: Value, y: Value) -> Value:
    """LiteRT orders int16 by the stored values, whatever the scales."""
    scaled_types = (I8, I16) if op.operator.type in ("EQUAL", "NOT_EQUAL") else (I8,)
    if x.quantization is not None and x.dtype in scaled_types:
        x, y = (_comparable(b, op, value) for value in (x, y))
    return _COMPARISONS[op.operator.type](b, x, y)


def _comparable(b: Builder, op: Node, x: Value) -> Value:
    """The real value in 256ths: the kernels take anything closer than that to be equal."""
    source = quantization_of(x)
    scale = kernel_scale(source.scale)
    if source.scale <= 1 or op.micro:  # LiteRT aborts at exactly 1, and TFLite Micro from there up
        return quantized.Lift(source.zero_point, 8, scale).build(b, x)
    op.note("repeats LiteRT's fault, which keeps only the sign of an operand whose scale is above 1")
    shifted = fixed_point.shift_left(b, centered(b, x, source.zero_point), 8)
    return fixed_point.scale_down(b, shifted, scale.multiplier, b.const(scale.shift[0] - 31, I32))


@tflite_op("LOGICAL_AND", "LOGICAL_OR", types=("bool",))
def logical(b: Builder, op: Node, x: Value, y: Value) -> Value:
    return b.binary(op.operator.type.lower(), x, y)


@tflite_op("STABLEHLO_AND", types=("bool", "int8", "int16", *INTEGER))
def bitwise_and(b: Builder, op: Node, x: Value, y: Value) -> Value:
    return b.binary("logical_and" if x.dtype is BOOL else "bitwise_and", x, y)


@tflite_op("STABLEHLO_SHIFT_LEFT", types=("int8", "int16", "int32"))
def left_shift(b: Builder, op: Node, x: Value, y: Value) -> Value:
    """Every bit is lost to an amount outside the type's range of bits."""
    amount = b.clamp(y, 0, x.dtype.bits - 1)
    return b.select(b.equal(amount, y), fixed_point.shift_left(b, x, amount), 0)


@tflite_op("BITWISE_XOR", types=BITS)
def bitwise_xor(b: Builder, op: Node, x: Value, y: Value) -> Value:
    return flipped(b, b.binary("bitwise_xor", x, y), op.input(0))


@tflite_op("RIGHT_SHIFT", types=BITS)
def right_shift(b: Builder, op: Node, x: Value, y: Value) -> Value:
    """The amount is brought into the type's range of bits."""
    offset, top = held_offset(op.input(0)), x.dtype.bits - 1
    if op.input(0).type == "uint32":
        return b.binary("logical_right_shift", x, b.select(b.greater(0, y), top, b.minimum(y, top)))
    number, amount = centered(b, x, -offset), b.clamp(centered(b, y, -offset), 0, top)
    return b.cast(b.sub(fixed_point.shift_right(b, number, amount), offset), x.dtype)
