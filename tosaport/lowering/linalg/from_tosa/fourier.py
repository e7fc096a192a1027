"""FFT2D and RFFT2D, as matrix products with small tables of roots of unity."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from tosaport.ir import Array, Shape, Value, constant
from tosaport.lowering.linalg.body import Body
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers

RADIX = 64
"""A longer transform is split by Cooley-Tukey, so that neither the work nor the tables grow quadratically."""

_Complex: TypeAlias = list[Value]
"""The real part, then the imaginary part unless it is zero."""


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    # Rounding makes the roots on the axes exact.
    return np.asarray(np.exp(sign * 2j * np.pi * turns).round(15))


def _reshaped(b: Lowering, signal: _Complex, shape: Shape) -> _Complex:
    return [b.reshape(part, shape) for part in signal]


def _swapped(b: Lowering, signal: _Complex) -> _Complex:
    return [b.transpose(part, (0, 2, 1)) for part in signal]


def _times_matrix(b: Lowering, signal: _Complex, matrix: Array) -> _Complex:
    rows = _reshaped(b, signal, (signal[0].size // len(matrix), len(matrix)))
    result = []
    for factors in ((matrix.real, -matrix.imag), (matrix.imag, matrix.real)):
        total = b.fill(rows[0].shape, 0, rows[0].dtype)
        for part, factor in zip(rows, factors, strict=False):
            total = b.structured("linalg.matmul", part, constant(factor, part.dtype), total)
        result.append(total)
    return _reshaped(b, result, signal[0].shape)


def _twiddled(b: Lowering, signal: _Complex, roots: Array) -> _Complex:
    result = []
    for factors in ((roots.real, -roots.imag), (roots.imag, roots.real)):
        body = Body(signal[0].shape)
        first, second = (
            body.read(part) * body.constant(factor, part.dtype)
            for part, factor in zip(signal, factors, strict=True)
        )
        result.append(b.generic(first + second))
    return result


def _along_last_axis(b: Lowering, signal: _Complex, sign: int) -> _Complex:
    shape = signal[0].shape
    length = shape[-1]
    if length == 1 and len(signal) == 2:
        return signal
    if length <= RADIX:
        return _times_matrix(b, signal, _roots(length, length, length, sign))
    rest = length // RADIX
    columns = _swapped(b, _reshaped(b, signal, (signal[0].size // length, RADIX, rest)))
    columns = _twiddled(b, _along_last_axis(b, columns, sign), _roots(rest, RADIX, length, sign))
    return _reshaped(b, _swapped(b, _along_last_axis(b, _swapped(b, columns), sign)), shape)


def _transform(b: Lowering, signal: _Complex, sign: int) -> _Complex:
    rows = [b.slice(part, (0, 0, 0), b.result.shape) for part in _along_last_axis(b, signal, sign)]
    return rows if b.result.shape[1] == 1 else _swapped(b, _along_last_axis(b, _swapped(b, rows), sign))


@lowers("fft2d")
def fft2d(b: Lowering, real: Value, imaginary: Value, *, inverse: bool, **_: Any) -> _Complex:
    return _transform(b, [real, imaginary], 1 if inverse else -1)


@lowers("rfft2d")
def rfft2d(b: Lowering, input: Value, **_: Any) -> _Complex:
    real, imaginary = _transform(b, [input], -1)
    # A frequency that is its own negative has no imaginary part, even if the input is not finite.
    body = Body(b.result.shape)
    rows, columns = (((body.index(axis) * 2) & (input.shape[axis] - 1)).compare("ne", 0) for axis in (1, 2))
    return [real, b.generic((rows | columns).select(body.read(imaginary), 0))]
