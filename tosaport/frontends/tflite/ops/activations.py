"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tosaport.errors import Refusal
from tosaport.frontends.tflite.ops import sigmoids
from tosaport.frontends.tflite.ops.common import is_quantized, kernel_scale, requantized, stored_bounds
from tosaport.frontends.tflite.ops.lookup_tables import (
    LIBM_NOTE,
    Transform,
    libm,
    through_libm_table,
    through_table,
)
from tosaport.frontends.tflite.registry import (
    FLOAT,
    INTEGER,
    QUANTIZED,
    Node,
    quantization_of,
    tflite_op,
)
from tosaport.ir import I8, I16, I32, Array, DType, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import activations, arithmetic, fixed_point, fixed_point_tables, rounding
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, FixedScale, centered, rescale
from tosaport.tosa_builder.recipes.tables import every_value, tabulate

_SIGNED = (*FLOAT, "int8", "int16")
_RELU_BOUNDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def _ratio(op: Node, x: Value, factor: float = 1.0, precision: type = np.float64) -> FixedScale:
    source, target = precision(quantization_of(x).scale), precision(op.quantization.scale)
    return kernel_scale(source * precision(factor) / target)


def _folded(build: Callable[[Builder, Value], Value], numbers: Array, dtype: DType) -> Array:
    """What an integer recipe makes of `numbers`."""
    data = build(Builder(), Builder.const(numbers, dtype)).data
    assert data is not None
    return data.astype(np.int64)


def _on_every_value(b: Builder, x: Value, build: Callable[[Builder, Value], Value]) -> Value:
    """Builds an integer recipe for an i16. For an i8, one TABLE holds what it would give."""
    return tabulate(b, x, lambda stored: _folded(build, stored, I8)) if x.dtype is I8 else build(b, x)


@tflite_op(*_RELU_BOUNDS, types=(*FLOAT, *QUANTIZED))
def relu(b: Builder, op: Node, x: Value) -> Value:
    bounds = _RELU_BOUNDS[op.operator.type]
    if x.dtype.is_float:
        return b.clamp(x, *bounds)
    source = quantization_of(x)
    # TFLite Micro's RELU6 takes the output to be quantized like the input.
    target = source if op.micro and op.operator.type == "RELU6" else op.quantization
    if source != target:
        x = requantized(b, op, x, _ratio(op, x), source.zero_point)
    return b.clamp(x, *stored_bounds(bounds, target, x.dtype))


def _by_sign(
    b: Builder, op: Node, offset: Value, above: FixedScale, below: Callable[[Value], Value]
) -> Value:
    """Scales the part of an i32 above zero, and adds what `below` makes of the rest. One of the two is 0."""
    positive = rescale(b, b.maximum(offset, 0), above, I32, rounding="DOUBLE_ROUND")
    total = b.add(positive, below(b.minimum(offset, 0)))
    return requantized(b, op, total, UNIT_SCALE)


_LEAKY_RELU_NOTE = (
    "TFLite Micro divides the scales in float32 in its sources and test data, and in float64 in its newest "
    "wheel. `--match tflite-micro` follows the first, and is within 1 step of the second"
)


@tflite_op("LEAKY_RELU", types=(*FLOAT, *QUANTIZED), note=_LEAKY_RELU_NOTE)
def leaky_relu(b: Builder, op: Node, x: Value, *, alpha: float) -> Value:
    if x.dtype.is_float:
        return activations.leaky_relu(b, x, alpha)

    def build(precision: type, b: Builder, stored: Value) -> Value:
        def below(part: Value) -> Value:
            scaled = rescale(b, part, _ratio(op, x, abs(alpha), precision), I32, rounding="DOUBLE_ROUND")
            return b.negate(scaled) if alpha < 0 else scaled

        offset = centered(b, stored, quantization_of(x).zero_point)
        return _by_sign(b, op, offset, _ratio(op, x, 1, precision), below)

    narrow, wide = partial(build, np.float32), partial(build, np.float64)
    if op.micro:
        results = [_folded(variant, every_value(x.dtype), x.dtype) for variant in (narrow, wide)]
        op.max_steps = int(np.ptp(results, axis=0).max())
    return _on_every_value(b, x, narrow if op.micro else wide)


@tflite_op("PRELU", types=(*FLOAT, *QUANTIZED))
def prelu(b: Builder, op: Node, x: Value, alpha: Value) -> Value:
    if x.dtype.is_float:
        return activations.leaky_relu(b, x, alpha)
    source, slopes = quantization_of(x), quantization_of(alpha)
    above, slope = _ratio(op, x), _ratio(op, x, slopes.scale)

    def below(part: Value) -> Value:
        product = b.mul(part, centered(b, alpha, slopes.zero_point))
        return rescale(b, product, slope, I32, rounding="DOUBLE_ROUND")

    return _by_sign(b, op, centered(b, x, source.zero_point), above, below)


@tflite_op("LOGISTIC", types=(*FLOAT, *QUANTIZED))
@tflite_op("TANH", types=(*FLOAT, *QUANTIZED), note=f"8-bit: {LIBM_NOTE}")
def sigmoid(b: Builder, op: Node, x: Value) -> Value:
    is_tanh = op.operator.type == "TANH"
    if x.dtype.is_float:
        return b.op("tanh" if is_tanh else "sigmoid", x)
    if x.dtype is I16:
        scaling = sigmoids.input_scaling(quantization_of(x).scale, is_tanh=is_tanh)
        return sigmoids.sigmoid_16(b, x, *scaling, is_tanh=is_tanh)
    if op.micro:
        return sigmoids.micro_sigmoid_8(b, x, quantization_of(x), is_tanh=is_tanh)
    if is_tanh:
        return through_libm_table(b, op, x, np.tanh, lambda tanh, real: tanh(real))
    return through_table(b, op, x, lambda real: 1 / (1 + libm(np.exp)(-real)))


@tflite_op("HARD_SWISH", types=(*FLOAT, "int8", "uint8"))
def hard_swish(b: Builder, op: Node, x: Value) -> Value:
    if x.dtype.is_float:
        return activations.hard_swish(b, x)
    source, target = quantization_of(x), op.quantization
    fine_scale = np.float32(source.scale / 128)
    output = kernel_scale(fine_scale / np.float32(target.scale)).narrowed()
    ramp = kernel_scale(fine_scale / np.float32(3 / 32768)).narrowed()
    output_exponent, ramp_exponent = 15 - int(output.shift[0]), 15 - int(ramp.shift[0])
    if output_exponent > 0:
        raise Refusal("an input scale over 128 times the output's, which the kernel rejects")

    def times(values: Array, scale: FixedScale) -> Array:
        return fixed_point_tables.multiply(values, scale.multiplier, 16)

    def shifted(values: Array, bits: int) -> Array:
        """Saturating to the left, and with halves away from zero to the right."""
        if bits >= 0:
            return np.asarray(np.clip(values << min(bits, 16), I16.min, I16.max))
        return fixed_point_tables.divide_by_power_of_two(values, -bits)

    def entries(stored: Array) -> Array:
        fine = (stored - source.zero_point) << 7
        gate = shifted(times(shifted(fine, max(ramp_exponent - 1, 0)), ramp), min(ramp_exponent, 1))
        product = ((gate - I16.min) >> 1) * times(fine, output)
        return shifted(np.sign(product) * (np.abs(product) >> 15), output_exponent) + target.zero_point

    return tabulate(b, x, entries)


@tflite_op("ELU", types=(*FLOAT, "int8"), note=LIBM_NOTE)
def elu(b: Builder, op: Node, x: Value) -> Value:
    if x.dtype.is_float:
        return activations.elu(b, x)
    if op.micro:
        return through_table(b, op, x, lambda real: np.where(real < 0, libm(np.exp)(real) - 1, real))
    return through_libm_table(b, op, x, np.expm1, lambda expm1, real: np.where(real < 0, expm1(real), real))


@tflite_op("GELU", types=(*FLOAT, *QUANTIZED), note=LIBM_NOTE)
def gelu(b: Builder, op: Node, x: Value, *, approximate: bool = False) -> Value:
    if x.dtype.is_float:
        return activations.gelu(b, x, approximate=approximate)

    def formula(function: Transform, real: Array) -> Array:
        if approximate:
            step = 1 + function(math.sqrt(2 / math.pi) * (real + 0.044715 * real * real * real))
        else:
            step = function(real * -math.sqrt(0.5))
        return np.asarray(0.5 * real * step)

    return through_libm_table(b, op, x, np.tanh if approximate else np.vectorize(math.erfc), formula)


@tflite_op("EXP", types=_SIGNED)
def exp(b: Builder, op: Node, x: Value) -> Value:
    return b.op("exp", x) if x.dtype.is_float else through_table(b, op, x, libm(np.exp))


@tflite_op("LOG", types=_SIGNED)
def log(b: Builder, op: Node, x: Value) -> Value:
    if x.dtype.is_float:
        return b.op("log", x)
    least = np.float32(x.dtype.min - op.quantization.zero_point) * np.float32(op.quantization.scale)
    return through_table(b, op, x, lambda real: np.where(real > 0, libm(np.log)(real), least))


@tflite_op("SQRT", types=_SIGNED)
def sqrt(b: Builder, op: Node, x: Value) -> Value:
    if x.dtype.is_float:
        return arithmetic.square_root(b, x, exact=op.feeds_rounding)
    source, target = quantization_of(x), op.quantization

    def entries(stored: Array) -> Array:
        real = np.float32(source.scale) * np.maximum(stored - source.zero_point, 0).astype(np.float32)
        return np.asarray(np.trunc(np.sqrt(real) / np.float32(target.scale)) + target.zero_point)

    return tabulate(b, x, entries)


@tflite_op("RSQRT", types=_SIGNED)
def rsqrt(b: Builder, op: Node, x: Value) -> Value:
    """The runtimes reject a negative input. Here it gives the greatest output, as zero does."""
    if x.dtype.is_float:
        return b.op("rsqrt", x)
    source, target = quantization_of(x), op.quantization
    if x.dtype is I16 and not op.micro:
        greatest = I16.max * np.float32(target.scale)
        return through_table(b, op, x, lambda real: np.where(real > 0, 1 / np.sqrt(real), greatest))
    scale = kernel_scale(1 / (math.sqrt(source.scale) * target.scale))

    def root_in_q20(b: Builder, offset: Value) -> Value:
        multiplier, shift = fixed_point.inverse_square_root(b, offset)
        return fixed_point.scale_by(b, b.const(1, I32), multiplier, b.sub(20, shift))

    def entries(stored: Array) -> Array:
        offset = np.maximum(stored - source.zero_point, 0)
        result = scale.doubled(-20).apply(_folded(root_in_q20, offset, I32)) + target.zero_point
        return np.where(offset > 0, result, x.dtype.max)

    return tabulate(b, x, entries)


@tflite_op("ABS", types=(*_SIGNED, "int32"))
def absolute(b: Builder, op: Node, x: Value) -> Value:
    if not is_quantized(x):
        return arithmetic.absolute(b, x)
    zero_point, scale = quantization_of(x).zero_point, _ratio(op, x)
    return _on_every_value(
        b, x, lambda b, x: requantized(b, op, b.op("abs", centered(b, x, zero_point)), scale)
    )


@tflite_op("SIN", "COS", "FLOOR", "CEIL", types=FLOAT)
def same_in_tosa(b: Builder, op: Node, x: Value) -> Value:
    return b.op(op.operator.type.lower(), x)


@tflite_op("ROUND", types=FLOAT)
def round_half_even(b: Builder, op: Node, x: Value) -> Value:
    return rounding.round_half_even(b, x)


@tflite_op("SQUARE", types=(*FLOAT, "int32"))
def square(b: Builder, op: Node, x: Value) -> Value:
    return b.mul(x, x)


@tflite_op("NEG", types=(*_SIGNED, *INTEGER))
def negative(b: Builder, op: Node, x: Value) -> Value:
    return arithmetic.negative(b, x)


@tflite_op("SIGN", types=(*FLOAT, "int32"))
def sign(b: Builder, op: Node, x: Value) -> Value:
    return arithmetic.sign(b, x)


@tflite_op("LOGICAL_NOT", types=("bool",))
def logical_not(b: Builder, op: Node, x: Value) -> Value:
    return b.op("logical_not", x)
