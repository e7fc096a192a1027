"""The fixed-point functions of TFLite's integer kernels, bit for bit.

Qn is a number of `width` bits, held in an i32, of which n are integer bits and one is the sign.
"""

from __future__ import annotations

import math

from tosaport.ir import I32, Value
from tosaport.tosa_builder.builder import Builder, Operand

NEWTON_STEPS = 3


def one(width: int = 32) -> int:
    """The Q0 number nearest to 1."""
    return (1 << width - 1) - 1


def fixed(number: float, integer_bits: int = 0, width: int = 32) -> int:
    return round(math.ldexp(number, width - 1 - integer_bits))


def multiply(b: Builder, x: Operand, y: Operand, width: int = 32) -> Value:
    """Qm times Qn gives Q(m + n). Halves round up."""
    return b.mul(x, y, shift=width - 1)


def shift_left(b: Builder, x: Operand, bits: Operand) -> Value:
    return b.binary("logical_left_shift", x, bits)


def shift_right(b: Builder, x: Operand, bits: Operand, *, round: bool = False) -> Value:
    """Rounds down or, with `round`, to the nearest with halves up."""
    return b.binary("arithmetic_right_shift", x, bits, round=round)


def split_bits(b: Builder, x: Value, bits: int) -> tuple[Value, Value]:
    """divmod(x, 2^bits), without the BITWISE_AND that some NPUs lack."""
    high = shift_right(b, x, bits)
    return high, b.sub(x, shift_left(b, high, bits))


def divide_by_power_of_two(b: Builder, x: Value, bits: Value | int) -> Value:
    """Halves round away from zero."""
    if isinstance(bits, int) and bits == 0:
        return x
    is_negative = b.binary("logical_right_shift", x, 31)
    nudge = is_negative if isinstance(bits, int) else b.minimum(is_negative, bits)
    return shift_right(b, b.sub(b.maximum(x, I32.min + 1), nudge), bits, round=True)


def _saturating_shift_left(b: Builder, x: Value, bits: int) -> Value:
    limit = one() >> bits
    return b.select(b.greater(x, limit), one(), shift_left(b, b.maximum(x, -limit - 1), bits))


def _half_over(b: Builder, x: Value) -> Value:
    """1 / (2 * x), from Q0 in [0.5, 1) to Q0, by Newton's method."""
    guess = b.add(multiply(b, x, fixed(-32 / 17, 2)), fixed(48 / 17, 2))
    for _ in range(NEWTON_STEPS):
        error = b.sub(fixed(1, 2), multiply(b, x, guess))
        guess = b.add(guess, shift_left(b, multiply(b, guess, error), 2))
    # Doubles and saturates, without the SELECT that some NPUs lack.
    return b.add(guess, b.minimum(guess, b.sub(one(), guess)))


def reciprocal(b: Builder, x: Value) -> tuple[Value, Value]:
    """For a positive i32: r in Q0 and the count z of its leading zeros, with 1 / x = r * 2^(z - 31)."""
    zeros = b.op("clz", x)
    return _half_over(b, shift_left(b, x, b.sub(zeros, 1))), zeros


def inverse_square_root(b: Builder, x: Value) -> tuple[Value, Value]:
    """For an i32 that is not negative: m in Q0 and s >= 0, with 1 / sqrt(x) = m / 2^s. 0 counts as 1."""
    safe = b.maximum(x, 2)
    pairs = b.sub(shift_right(b, b.sub(b.op("clz", safe), 1), 1), 1)
    bits = shift_left(b, pairs, 1)
    normalized = shift_right(b, shift_left(b, safe, b.maximum(bits, 0)), b.maximum(b.negate(bits), 0))
    half = shift_right(b, shift_right(b, normalized, 1), 1, round=True)
    guess = b.full(x.shape, fixed(1, 3), I32)
    for _ in range(5):
        cube = _saturating_shift_left(b, multiply(b, multiply(b, guess, guess), guess), 6)
        step = b.sub(multiply(b, guess, fixed(1.5, 3)), multiply(b, half, cube))
        guess = _saturating_shift_left(b, step, 3)
    shift = b.sub(11, pairs)
    root = shift_left(b, multiply(b, guess, fixed(math.sqrt(0.5))), b.maximum(b.negate(shift), 0))
    is_small = b.greater(2, x)
    return b.select(is_small, one(), root), b.select(is_small, 0, b.maximum(shift, 0))


def scale_by(b: Builder, x: Value, multiplier: Operand, exponent: Value) -> Value:
    """x * multiplier * 2^exponent with two roundings, as RESCALE would give if its scale could vary."""
    product = multiply(b, shift_left(b, x, b.clamp(exponent, 0, 31)), multiplier)
    return divide_by_power_of_two(b, product, b.clamp(b.negate(exponent), 0, 31))


def scale_down(b: Builder, x: Value, multiplier: Operand, bits: Value) -> Value:
    """x * multiplier / 2^bits, as the kernels' 64-bit builds compute it even for `bits` outside 0 to 31.

    Their shift then wraps around, and they round every product up but a negative one.
    """
    product, within = multiply(b, x, multiplier), b.binary("bitwise_and", bits, 31)
    stray = b.add(shift_right(b, product, within), b.add(shift_right(b, product, 31), 1))
    is_stray = b.greater(b.binary("bitwise_and", bits, 32), 0)
    return b.select(is_stray, stray, divide_by_power_of_two(b, product, within))


def logarithm(b: Builder, x: Value, integer_bits: int, result_bits: int) -> Value:
    """ln x, for x >= 1: a power of sqrt(2) is split off, and a rational function gives the rest."""
    sum_bits, fourth_root, root_half = result_bits + 1, 2**0.25, fixed(math.sqrt(0.5))

    def power_of_two(zeros: Value, quarter: float) -> Value:
        return b.add(shift_left(b, b.sub(integer_bits, zeros), 31 - sum_bits), fixed(quarter, sum_bits))

    zeros = b.op("clz", x)
    headroom = b.sub(b.op("clz", multiply(b, x, root_half)), 1)
    lowered = _saturating_shift_left(b, multiply(b, shift_left(b, x, b.sub(zeros, 1)), root_half), 1)
    raised = b.select(b.greater(zeros, headroom), shift_left(b, x, headroom), I32.max)
    rest = b.minimum(lowered, raised)
    power = b.maximum(power_of_two(zeros, 0.25), power_of_two(headroom, -0.25))

    centre = fixed(1 / fourth_root)
    distance = b.sub(rest, centre)
    mean = b.add(shift_right(b, distance, 1, round=True), centre)
    distance = shift_left(b, distance, 1)
    square = multiply(b, distance, distance)
    cubic = multiply(b, multiply(b, distance, square), fixed(11 / 240 * fourth_root))
    numerator = b.add(multiply(b, distance, rest), cubic)
    factor = b.add(distance, multiply(b, square, fixed(fourth_root / 20)))
    factor = b.add(factor, fixed(2 / fourth_root - fourth_root))
    excess = b.add(multiply(b, mean, factor), multiply(b, distance, fixed(fourth_root / 4)))
    over_one_plus_excess = _half_over(b, b.add(shift_right(b, excess, 1), fixed(0.5)))
    ratio = multiply(b, divide_by_power_of_two(b, numerator, sum_bits), over_one_plus_excess)
    return _saturating_shift_left(b, b.add(multiply(b, power, fixed(math.log(2))), ratio), 1)
