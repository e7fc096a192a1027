"""e^x, the logistic function and tanh as TFLite's fixed-point kernels compute them, on arrays.

They only ever fill tables. The arrays must have room for the product of two numbers of `width` bits.
"""

from __future__ import annotations

import math

import numpy as np

from tosaport.ir import Array
from tosaport.tosa_builder.recipes.fixed_point import NEWTON_STEPS, fixed, one


def multiply(x: Array, y: Array | int, width: int) -> Array:
    """Qm times Qn gives Q(m + n). Halves round up."""
    return np.asarray(np.right_shift(x * y + (1 << width - 2), width - 1))


def divide_by_power_of_two(x: Array, bits: int) -> Array:
    """Halves round away from zero."""
    return (x + (1 << bits - 1) - (x < 0)) >> bits if bits else x


def exp_of_negative(x: Array, integer_bits: int, width: int = 32) -> Array:
    """e^x in Q0, for x <= 0: a series over the last quarter, times a factor for each higher bit."""
    quarter = fixed(0.25, integer_bits, width)
    within_quarter = (x & quarter - 1) - quarter
    result = _exp_within_quarter(within_quarter << integer_bits, width)
    rest = within_quarter - x
    for power in range(-2, min(integer_bits, 5)):
        factor = fixed(math.exp(-(2.0**power)), 0, width)
        result = np.where(rest & quarter << power + 2, multiply(result, factor, width), result)
    result[x < fixed(-32, integer_bits, width)] = 0
    result[x == 0] = one(width)
    return result


def _exp_within_quarter(x: Array, width: int) -> Array:
    """Taylor's series around -1/8, up to the fourth power."""
    offset = x + fixed(1 / 8, 0, width)
    square = multiply(offset, offset, width)
    cube, fourth = multiply(square, offset, width), multiply(square, square, width)
    higher = multiply(divide_by_power_of_two(fourth, 2) + cube, fixed(1 / 3, 0, width), width)
    series = offset + divide_by_power_of_two(higher + square, 1)
    centre = fixed(math.exp(-1 / 8), 0, width)
    return np.asarray(np.minimum(multiply(series, centre, width) + centre, one(width)))


def _two_over_one_plus(x: Array, width: int) -> Array:
    """From Q0 to Q2, by Newton's method."""
    half = (x >> 1) + fixed(0.5, 0, width)
    guess = multiply(half, fixed(-32 / 17, 2, width), width) + fixed(48 / 17, 2, width)
    for _ in range(NEWTON_STEPS):
        error = fixed(1, 2, width) - multiply(half, guess, width)
        guess += multiply(guess, error, width) << 2
    return guess


def logistic(x: Array, integer_bits: int, width: int = 32) -> Array:
    power = exp_of_negative(-np.abs(x), integer_bits, width)
    upper = np.minimum(_two_over_one_plus(power, width) << 1, one(width))
    upper[x == 0] = fixed(0.5, 0, width)
    return np.asarray(np.where(x < 0, one(width) - upper, upper))


def tanh(x: Array, integer_bits: int, width: int = 32) -> Array:
    power = exp_of_negative(-np.abs(x), integer_bits + 1, width)
    upper = np.minimum(_two_over_one_plus(power, width) - fixed(1, 2, width) << 2, one(width))
    return np.asarray(np.sign(x) * upper)
