"""Arithmetic that several kernels share."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import I32, Array, DType


def is_integer(array: Array) -> bool:
    return array.dtype.kind in "iub"


def widened(array: Array) -> Array:
    """Narrow floats are computed in f32 and rounded once. Anything else stays as it is."""
    return array if is_integer(array) or array.itemsize >= 4 else array.astype(np.float32)


def unsigned(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def require_range(array: Array, low: int, high: int, what: str) -> None:
    if array.size and not low <= array.min() <= array.max() <= high:
        worst = array.min() if array.min() < low else array.max()
        raise RunError(f"{what} must lie in [{low}, {high}]; found {worst}")


def require_fits(array: Array, dtype: DType, what: str = "the result") -> Array:
    require_range(array, dtype.min, dtype.max, f"{what}, an {dtype},")
    return array


def extremum(largest: bool, nan_mode: str) -> np.ufunc:
    if nan_mode == "IGNORE":
        return np.fmax if largest else np.fmin
    return np.maximum if largest else np.minimum


def apply_scale(value: Array, multiplier: Array, shift: Array, double_round: bool = False) -> Array:
    """(value * multiplier) >> shift, rounded half up, in int64. `multiplier` and `shift` are int64."""
    scaled = np.asarray(value * multiplier)
    half = 1 << (shift - 1)
    if double_round and (shift > 31).any():
        nudge = np.where(shift > 31, 1 << 30, 0)
        half = half + nudge
        scaled -= (value < 0) * (2 * nudge)
    scaled += half
    scaled >>= shift
    return scaled


def reciprocal_scale(count: Array) -> tuple[Array, Array]:
    """The multiplier and shift by which AVG_POOL2D divides an integer sum by `count`."""
    count = count.astype(np.int64)
    bits = np.frexp(count - 1)[1].astype(np.int64)
    return (((1 << 30) + 1) << bits) // count, 30 + bits


def count_leading_zeros(array: Array) -> Array:
    return np.asarray(I32.bits - np.frexp(unsigned(array).astype(np.float64))[1])


_ERF_SATURATES = 4.2


@cache
def erf_coefficients() -> tuple[float, ...]:
    """p, highest power first, such that tanh(x * p(x * x)) is erf(x) to f32 precision until it saturates."""
    x = np.linspace(1e-3, _ERF_SATURATES, 400)
    exact = np.array([math.erf(point) for point in x])
    sensitivity = (1 - exact**2) * x / exact
    return tuple(np.polyfit(x * x, np.arctanh(exact) / x, 6, w=sensitivity + 1e-6).tolist())


def erf(array: Array) -> Array:
    if array.dtype != np.float32:
        return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(array))
    x = np.clip(array, -_ERF_SATURATES, _ERF_SATURATES)
    square = x * x
    first, *middle, last = erf_coefficients()
    series = square * first
    for coefficient in middle:
        series += coefficient
        series *= square
    series += last
    series *= x
    return np.asarray(np.tanh(series))
