"""Conversions between element types."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.common import flipped, kernel_scale, requantized, round_half_away
from tosaport.frontends.tflite.registry import ANY, BITS, FLOAT, QUANTIZED, Node, quantization_of, tflite_op
from tosaport.frontends.tflite.tensors import Complex, held_offset, held_quantization
from tosaport.ir import F32, I32, I64, Array, DType, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import rounding
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right

_PACKED_RANGES = {"int4": (-8, 7), "int2": (-2, 1), "uint4": (0, 15)}


def rounded_within(b: Builder, steps: Value, low: float | Array, high: float | Array) -> Value:
    """Limits floats to whole bounds and rounds halves away from zero. A NaN gives `low`."""
    limited = b.minimum(b.binary("maximum", steps, low, nan_mode="IGNORE"), high)
    return rounding.round_half_away(b, limited)


@tflite_op("QUANTIZE", types=("float32", "float16", *QUANTIZED, "int32"))
def quantize(b: Builder, op: Node, x: Value) -> Value:
    target, dtype = held_quantization(op.outputs[0]), op.dtype
    if target is None or dtype.is_float:
        raise ModelError("the output has no scale and zero point")
    low, high = _PACKED_RANGES.get(op.outputs[0].type, (dtype.min, dtype.max))
    if x.dtype.is_float:
        scales, zero_points = (target if target.axis is not None else op.quantization).arrays(x.rank)
        quotient = divide(b, b.cast(x, F32), scales, exact=True)
        steps = rounded_within(b, quotient, low - zero_points, high - zero_points)
        return b.cast(b.add(steps, zero_points) if zero_points.any() else steps, dtype)
    source, target = quantization_of(x), op.quantization
    if source == target and x.dtype is dtype:
        return b.clamp(x, low, high)
    scale = kernel_scale(source.scale / target.scale)
    return b.clamp(requantized(b, op, x, scale, source.zero_point), low, high)


def dequantized(b: Builder, x: Value) -> Value:
    if x.dtype.is_float:
        return b.cast(x, F32)
    if x.quantization is None:
        raise Refusal("an integer input without a scale")
    scales, zero_points = x.quantization.arrays(x.rank)
    real = b.cast(x, F32)
    return b.mul(b.sub(real, zero_points) if zero_points.any() else real, scales)


@tflite_op("DEQUANTIZE", types=("float16", "bfloat16", *QUANTIZED, "int4", "uint4", "int2"))
def dequantize(b: Builder, op: Node, x: Value) -> Value:
    return dequantized(b, x)


@tflite_op("DENSIFY", types=(*FLOAT, "int8"))
def densify(b: Builder, op: Node, x: Value) -> Value:
    """Reading a sparse constant has already filled it in."""
    return x


@tflite_op("FAKE_QUANT", types=("float32",))
def fake_quant(b: Builder, op: Node, x: Value, *, min: float, max: float, num_bits: int) -> Value:
    if not (min < max and 1 < num_bits <= 16):
        raise ModelError(f"a range of {min:g} to {max:g} in {num_bits} bits")
    top = np.float32((1 << num_bits) - 1)
    scale = (np.float32(max) - np.float32(min)) / top
    zero_point = round_half_away(np.clip(-np.float32(min) / scale, 0, top))
    low, high = float(-zero_point * scale), float((top - zero_point) * scale)
    steps = b.mul(b.sub(b.clamp(x, low, high), low), float(np.float32(1) / scale))
    return b.add(b.mul(rounding.round_half_away(b, steps), float(scale)), low)


@tflite_op("CAST", types=(*ANY, "int2", "uint4"), note="uint32 only to and from 32-bit or narrower integers")
def cast(
    b: Builder, op: Node, x: Value | Complex, *, in_data_type: int = 0, out_data_type: int = 0
) -> Value | Complex:
    """The tensors' own types decide, not the options."""
    source, target = op.input(0), op.outputs[0]
    if target.type.startswith("complex"):
        parts = x if isinstance(x, Complex) else (_number(b, op, x), b.full(x.shape, 0, F32))
        return Complex(*(b.cast(part, op.dtype) for part in parts))
    number = _number(b, op, x.real if isinstance(x, Complex) else x)
    is_wide = number.dtype.is_float or op.dtype.is_float or op.dtype is I64
    if "uint32" in (source.type, target.type) and is_wide:
        raise Refusal(f"a cast from {source.type} to {target.type}, which TOSA has no type for")
    if number.dtype.is_float and op.dtype.is_integer:
        number = _within_type(b, widened(b, number), target.type)
    elif target.type in _PACKED_RANGES:
        raise Refusal(f"a cast from {source.type} to {target.type}, which the runtimes have no kernel for")
    return flipped(b, rounding.convert(b, number, op.dtype), target)


def _within_type(b: Builder, x: Value, type: str) -> Value:
    """The kernel saturates, and takes a NaN for the greatest integer."""
    low, high = _PACKED_RANGES.get(type) or (np.iinfo(type).min, np.iinfo(type).max)
    return b.maximum(b.binary("minimum", x, high, nan_mode="IGNORE"), low)


def _number(b: Builder, op: Node, x: Value) -> Value:
    offset = held_offset(op.input(0))
    return b.add(b.cast(x, I32), offset) if offset else x


@tflite_op("BITCAST", types=BITS, note="between integers")
def bitcast(b: Builder, op: Node, x: Value) -> Value:
    if not op.dtype.is_integer or op.dtype.bits > 32:
        raise Refusal(f"a bit cast to {op.outputs[0].type}; TOSA can reinterpret only integers up to 32 bits")
    bits = flipped(b, x, op.input(0))
    if op.dtype.bits < x.dtype.bits:
        pieces = shift_right(b, b.reshape(bits, (*x.shape, 1)), np.arange(0, x.dtype.bits, op.dtype.bits))
        bits = b.cast(pieces, op.dtype)
    elif op.dtype.bits > x.dtype.bits:
        bits = _joined(b, bits, op.dtype)
    return flipped(b, bits, op.outputs[0])


def _joined(b: Builder, pieces: Value, dtype: DType) -> Value:
    width = pieces.dtype.bits
    if pieces.shape[-1:] != (dtype.bits // width,):
        raise ModelError(f"the last axis of {pieces.shape} does not hold {dtype.bits} bits")
    unsigned = b.binary("bitwise_and", b.cast(pieces, I32), (1 << width) - 1)
    placed = shift_left(b, unsigned, np.arange(0, dtype.bits, width))
    return b.cast(b.reduce("reduce_sum", placed, [-1], keepdims=False), dtype)
