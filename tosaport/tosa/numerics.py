"""Arithmetic that several kernels share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import BF16, I32, Array, DType

TILE_ELEMENTS = 1 << 15
"""Small enough that a tile's 64-bit copies stay in the level 2 cache between passes."""


def is_integer(array: Array) -> bool:
    return array.dtype.kind in "iub"


def widened(array: Array) -> Array:
    """Narrow floats are computed in f32 and rounded once. Anything else stays as it is."""
    return array if array.itemsize >= 4 or is_integer(array) else array.astype(np.float32)


def rounded_once(numbers: Array, dtype: DType) -> Array:
    """The nearest floats of `dtype`. ml_dtypes goes by way of f32, whose rounding can make a false tie."""
    if dtype is BF16 or dtype.bits == 8:
        exact = numbers.astype(np.float64)
        single = np.array(exact, np.float32)
        # Toward zero, with the last bit set if any were lost: then the second rounding is the only one.
        bits = unsigned(single)
        is_inexact = single != exact
        bits -= np.abs(single) > np.abs(exact)
        bits |= is_inexact
        numbers = single
    return np.asarray(numbers.astype(dtype.numpy))


_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def unsigned(array: Array) -> Array:
    return array.view(_UNSIGNED[array.itemsize])


def extremes(array: Array) -> tuple[Any, Any]:
    """The least and the greatest element, as Python numbers. On few, `min` and `max` take thrice as long."""
    if array.size <= 1:
        only = array.item() if array.size else 0
        return only, only
    if array.size < 1 << 12:
        return array.item(array.argmin()), array.item(array.argmax())
    return array.min().item(), array.max().item()


def require_range(array: Array, low: int, high: int, what: str) -> None:
    least, greatest = extremes(array)
    if not low <= least <= greatest <= high and array.size:
        raise RunError(f"{what} must lie in [{low}, {high}]; found {least if least < low else greatest}")


def require_fits(array: Array, dtype: DType, what: str = "the result") -> Array:
    least, greatest = extremes(array)
    if not dtype.min <= least <= greatest <= dtype.max:
        require_range(array, dtype.min, dtype.max, f"{what}, an {dtype},")
    return array


def by_tiles(compute: Callable[[Array], Array], array: Array, width: int, dtype: np.dtype[Any]) -> Array:
    """An elementwise function of `array`, cast to `dtype`. It is given a few rows of `width` at a time."""
    rows = array.reshape(-1, width)
    if array.size <= TILE_ELEMENTS:
        return compute(rows).astype(dtype, copy=False).reshape(array.shape)
    result, step = np.empty(rows.shape, dtype), max(TILE_ELEMENTS // width, 1)
    for start in range(0, len(rows), step):
        result[start : start + step] = compute(rows[start : start + step])
    return result.reshape(array.shape)


def extremum(largest: bool, nan_mode: str) -> np.ufunc:
    if nan_mode == "IGNORE":
        return np.fmax if largest else np.fmin
    return np.maximum if largest else np.minimum


class Scaling:
    """(value * multiplier) >> shift, rounded half up, in int64.

    Double rounding first moves the product away from zero by `nudge`.
    """

    def __init__(self, multiplier: Array, shift: Array, double_round: bool = False) -> None:
        self.multiplier, self.shift = multiplier.astype(np.int64), shift.astype(np.int64)
        self.double_round = double_round and extremes(shift)[1] > 31
        self.nudge = (self.shift > 31) * (1 << 30) if self.double_round else np.array(0)
        self._half = (1 << self.shift - 1) + self.nudge
        self._loss = -2 * self.nudge

    @cached_property
    def factor(self) -> Array:
        return np.asarray(np.ldexp(self.multiplier, -self.shift))

    def __call__(self, value: Array) -> Array:
        scaled = np.asarray(value * self.multiplier)
        if self.double_round:
            scaled += (scaled >> 63) & self._loss
        scaled += self._half
        scaled >>= self.shift
        return scaled


def apply_scale(value: Array, multiplier: Array, shift: Array, double_round: bool = False) -> Array:
    return Scaling(np.asarray(multiplier), np.asarray(shift), double_round)(value)


def reciprocal_scale(count: Array) -> tuple[Array, Array]:
    """The multiplier and shift by which AVG_POOL2D divides an integer sum by `count`."""
    count = count.astype(np.int64)
    bits = np.frexp(count - 1)[1].astype(np.int64)
    return (((1 << 30) + 1) << bits) // count, 30 + bits


def count_leading_zeros(array: Array) -> Array:
    return np.asarray(I32.bits - np.frexp(unsigned(array).astype(np.float64))[1])


_ERF_SATURATES = 4.2
ERF_COEFFICIENTS = (
    1.44657141e-07, -5.712905378e-06, 8.787468801e-05, -0.0006203036859, -0.0001913841669, 0.1027689386,
    1.128379277,
)  # fmt: skip
"""p, highest power first, such that tanh(x * p(x * x)) is erf(x) to f32 precision until it saturates. It is a
least-squares fit of atanh(erf(x)) / x, weighted by how much each point moves the result."""


def erf(array: Array) -> Array:
    if array.dtype != np.float32:
        return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(array))
    x = np.clip(array, -_ERF_SATURATES, _ERF_SATURATES)
    square = x * x
    first, *middle, last = ERF_COEFFICIENTS
    series = square * first
    for coefficient in middle:
        series += coefficient
        series *= square
    series += last
    series *= x
    return np.asarray(np.tanh(series))
