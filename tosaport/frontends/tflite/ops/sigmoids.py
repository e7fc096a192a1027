"""The integer kernels for LOGISTIC and TANH that are not plain tables of the real function."""

from __future__ import annotations

from functools import cache

import numpy as np

from tosaport.errors import Refusal
from tosaport.frontends.tflite.ops.common import exact_log2
from tosaport.ir import I8, I16, Array, Quantization, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import fixed_point_tables
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right
from tosaport.tosa_builder.recipes.integer_softmax import input_radius
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, FixedScale, centered, rescale
from tosaport.tosa_builder.recipes.tables import FRACTION_BITS, every_value, tabulate

_LAST = 255
_FUNCTIONS = {False: fixed_point_tables.logistic, True: fixed_point_tables.tanh}


@cache
def _samples() -> Array:
    """The logistic function less 1/2, in 65536ths, at steps of 1/24.

    Each is raised by half of what a straight line to the next falls short by midway.
    """

    def curve(steps: Array) -> Array:
        return np.asarray((1 << 16) / (1 + np.exp(-steps / 24)) - (1 << 15))

    steps = np.arange(_LAST)
    shortfall = curve(steps + 0.5) - (curve(steps) + curve(steps + 1)) / 2
    return np.append(np.rint(curve(steps) + shortfall / 2), I16.max).astype(np.int64)


def sigmoid_16(b: Builder, x: Value, multiplier: int, shift: int, *, is_tanh: bool) -> Value:
    """From i16 to Q0.15. x * multiplier / 2^shift is the real input times 3 * 4096."""
    bits, last = (8, I16.max) if is_tanh else (9, I16.max - 1)
    position = b.mul(centered(b, x), multiplier, shift=shift)
    distance = b.minimum(b.op("abs", position), _LAST << bits)
    whole = shift_right(b, distance, bits)
    index = rescale(b, whole, UNIT_SCALE.doubled(FRACTION_BITS), I16)

    def read(entries: Array) -> Value:
        return b.op("table", index, b.const(np.pad(entries, (256, 1), "edge"), I16))

    base = shift_left(b, read(np.append(_samples()[:-1], last)), bits - FRACTION_BITS)
    slope = read(np.append(np.diff(_samples()), 0))
    height = b.add(base, b.mul(slope, b.sub(distance, shift_left(b, whole, bits)), shift=FRACTION_BITS))
    result = b.mul(shift_right(b, height, 8 if is_tanh else 10, round=True), b.clamp(position, -1, 1))
    return rescale(b, result if is_tanh else b.add(result, 1 << 14), UNIT_SCALE, I16)


def input_scaling(scale: float, *, is_tanh: bool) -> tuple[int, int]:
    """The multiplier and shift for `sigmoid_16`."""
    exponent = exact_log2(scale)
    if exponent == -12 or (is_tanh and exponent == -11):
        return 3 << exponent + 12, 0
    multiplier, shift = scale * 3 * 4096, 0
    while multiplier <= I16.max / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    if multiplier >= 1 << 16:
        raise Refusal(f"an input scale of {scale:g}, with which the int16 kernel overflows")
    return int(multiplier), shift


def micro_sigmoid_8(b: Builder, x: Value, source: Quantization, *, is_tanh: bool) -> Value:
    """TFLite Micro evaluates in Q4, where LiteRT tabulates the real function."""
    scale = FixedScale.nearest(source.scale * (1 << 27))
    radius = input_radius(4, scale)
    bits, zero_point = (24, 0) if is_tanh else (23, I8.min)

    def entries(stored: Array) -> Array:
        offset = stored - source.zero_point
        inside = scale.apply(np.where(np.abs(offset) < radius, offset, 0)) if radius > 1 else 0 * offset
        result = fixed_point_tables.divide_by_power_of_two(_FUNCTIONS[is_tanh](inside, 4), bits)
        return np.select([offset <= -radius, offset >= radius], [I8.min, I8.max], result + zero_point)

    return tabulate(b, x, entries)


@cache
def lstm_table(is_tanh: bool, integer_bits: int) -> Array:
    """LiteRT's LSTM works in 16-bit fixed point, whose roundings only a table of every value repeats."""
    entries = _FUNCTIONS[is_tanh](every_value(I16).astype(np.int32), integer_bits, 16)
    return entries.astype(np.int16).reshape(1, -1, 1)
