"""The fixed-point functions of TFLite's integer kernels, bit for bit.

Qn is a number of `width` bits, held in an i32, of which n are integer bits and one is the sign.
Constants fold, so these functions also fill tables.
"""

from __future__ import annotations

import math

from tosaport.ir import I32, Value
from tosaport.tosa_builder.builder import Builder, Operand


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


def saturating_shift_left(b: Builder, x: Value, bits: int, width: int = 32) -> Value:
    limit = one(width) >> bits
    return b.select(b.greater(x, limit), one(width), shift_left(b, b.maximum(x, -limit - 1), bits))


def _saturating_double(b: Builder, x: Value, width: int = 32) -> Value:
    """Of an `x` that is not negative, without the SELECT that some NPUs lack."""
    return b.add(x, b.minimum(x, b.sub(one(width), x)))


def _inverse_of_half(b: Builder, half: Value, width: int = 32) -> Value:
    """1 / half in Q2, for a Q0 in [0.5, 1), by three Newton steps."""
    guess = b.add(multiply(b, half, fixed(-32 / 17, 2, width), width), fixed(48 / 17, 2, width))
    for _ in range(3):
        error = b.sub(fixed(1, 2, width), multiply(b, half, guess, width))
        guess = b.add(guess, shift_left(b, multiply(b, guess, error, width), 2))
    return guess


def _twice_over_one_plus(b: Builder, x: Value, width: int) -> Value:
    return _inverse_of_half(b, b.add(shift_right(b, x, 1), fixed(0.5, 0, width)), width)


def one_over_one_plus(b: Builder, x: Value, width: int = 32) -> Value:
    """1 / (1 + x), from Q0 in [0, 1) to Q0."""
    return _saturating_double(b, _twice_over_one_plus(b, x, width), width)


def reciprocal(b: Builder, x: Value) -> tuple[Value, Value]:
    """For a positive i32: r in Q0 and the count z of its leading zeros, with 1 / x = r * 2^(z - 31)."""
    zeros = b.op("clz", x)
    normalized = shift_left(b, x, b.sub(zeros, 1))
    return _saturating_double(b, _inverse_of_half(b, normalized)), zeros


def exp_of_negative(b: Builder, x: Value, integer_bits: int, width: int = 32) -> Value:
    """e^x in Q0, for x <= 0: a series over the last quarter, times a factor for each higher bit."""
    quarter = fixed(0.25, integer_bits, width)
    within_quarter = b.sub(b.binary("bitwise_and", x, quarter - 1), quarter)
    result = _exp_within_quarter(b, shift_left(b, within_quarter, integer_bits), width)
    rest = b.sub(within_quarter, x)
    for power in range(-2, min(integer_bits, 5)):
        is_set = b.greater(b.binary("bitwise_and", rest, quarter << power + 2), 0)
        result = b.select(
            is_set, multiply(b, result, fixed(math.exp(-(2.0**power)), 0, width), width), result
        )
    if integer_bits > 5:
        result = b.select(b.greater(fixed(-32, integer_bits, width), x), 0, result)
    return b.select(b.equal(x, 0), one(width), result)


def _exp_within_quarter(b: Builder, x: Value, width: int) -> Value:
    """Taylor's series around -1/8, up to the fourth power."""
    offset = b.add(x, fixed(1 / 8, 0, width))
    square = multiply(b, offset, offset, width)
    cube, fourth = multiply(b, square, offset, width), multiply(b, square, square, width)
    higher = multiply(b, b.add(divide_by_power_of_two(b, fourth, 2), cube), fixed(1 / 3, 0, width), width)
    series = b.add(offset, divide_by_power_of_two(b, b.add(higher, square), 1))
    centre = fixed(math.exp(-1 / 8), 0, width)
    return b.add(b.minimum(multiply(b, series, centre, width), one(width) - centre), centre)


def logistic(b: Builder, x: Value, integer_bits: int, width: int = 32) -> Value:
    upper = one_over_one_plus(b, exp_of_negative(b, b.negate(b.op("abs", x)), integer_bits, width), width)
    return b.select(
        b.equal(x, 0), fixed(0.5, 0, width), b.select(b.greater(x, 0), upper, b.sub(one(width), upper))
    )


def tanh(b: Builder, x: Value, integer_bits: int, width: int = 32) -> Value:
    power = exp_of_negative(b, b.negate(b.op("abs", x)), integer_bits + 1, width)
    upper = saturating_shift_left(
        b, b.sub(_twice_over_one_plus(b, power, width), fixed(1, 2, width)), 2, width
    )
    return b.select(b.equal(x, 0), 0, b.select(b.greater(x, 0), upper, b.negate(upper)))


def inverse_square_root(b: Builder, x: Value) -> tuple[Value, Value]:
    """For an i32 that is not negative: m in Q0 and s >= 0, with 1 / sqrt(x) = m / 2^s. 0 counts as 1."""
    safe = b.maximum(x, 2)
    pairs = b.sub(shift_right(b, b.sub(b.op("clz", safe), 1), 1), 1)
    bits = shift_left(b, pairs, 1)
    normalized = shift_right(b, shift_left(b, safe, b.maximum(bits, 0)), b.maximum(b.negate(bits), 0))
    half = shift_right(b, shift_right(b, normalized, 1), 1, round=True)
    guess = b.full(x.shape, fixed(1, 3), I32)
    for _ in range(5):
        cube = saturating_shift_left(b, multiply(b, multiply(b, guess, guess), guess), 6)
        step = b.sub(multiply(b, guess, fixed(1.5, 3)), multiply(b, half, cube))
        guess = saturating_shift_left(b, step, 3)
    shift = b.sub(11, pairs)
    root = shift_left(b, multiply(b, guess, fixed(math.sqrt(0.5))), b.maximum(b.negate(shift), 0))
    is_small = b.greater(2, x)
    return b.select(is_small, one(), root), b.select(is_small, 0, b.maximum(shift, 0))


def scale_by(b: Builder, x: Value, multiplier: Operand, exponent: Value) -> Value:
    """x * multiplier * 2^exponent with two roundings, as RESCALE would give if its scale could vary."""
    product = multiply(b, shift_left(b, x, b.clamp(exponent, 0, 31)), multiplier)
    result = divide_by_power_of_two(b, product, b.clamp(b.negate(exponent), 0, 31))
    return b.mul(result, b.clamp(b.add(exponent, 32), 0, 1))


def logarithm(b: Builder, x: Value, integer_bits: int, result_bits: int) -> Value:
    """ln x, for x >= 1: a power of sqrt(2) is split off, and a rational function gives the rest."""
    sum_bits, fourth_root, root_half = result_bits + 1, 2**0.25, fixed(math.sqrt(0.5))

    def power_of_two(zeros: Value, quarter: float) -> Value:
        return b.add(shift_left(b, b.sub(integer_bits, zeros), 31 - sum_bits), fixed(quarter, sum_bits))

    zeros = b.op("clz", x)
    headroom = b.sub(b.op("clz", multiply(b, x, root_half)), 1)
    lowered = saturating_shift_left(b, multiply(b, shift_left(b, x, b.sub(zeros, 1)), root_half), 1)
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
    ratio = multiply(b, divide_by_power_of_two(b, numerator, sum_bits), one_over_one_plus(b, excess))
    return saturating_shift_left(b, b.add(multiply(b, power, fixed(math.log(2))), ratio), 1)
