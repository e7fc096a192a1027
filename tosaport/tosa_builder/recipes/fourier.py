"""Discrete Fourier transforms of any length along the last axis, on f32. Neither direction is scaled."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tosaport.errors import Refusal
from tosaport.ir import Array, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.slicing import pad_axis, take

_LONGEST_FFT = 8192
_LONGEST_UNSPLIT = 512
_LONGEST_PRIME = 4096
"""The transform of a prime length is a matrix of that length squared."""


class Complex(NamedTuple):
    """`imag` is None for a real signal."""

    real: Value
    imag: Value | None = None

    def imag_or_zeros(self, b: Builder) -> Value:
        return b.full(self.real.shape, 0, self.real.dtype) if self.imag is None else self.imag


def dft(b: Builder, x: Complex, *, inverse: bool = False, use_fft: bool = True) -> tuple[Value, Value]:
    """Matrix products stand in for FFT2D where it cannot take the length, or without `use_fft`."""
    shape, length = x.real.shape, x.real.shape[-1]
    if use_fft and _fits_fft(length):
        rows = [b.reshape(part, (-1, 1, length)) for part in (x.real, x.imag_or_zeros(b))]
        real, imag = b.op_results("fft2d", *rows, inverse=inverse)
        return b.reshape(real, shape), b.reshape(imag, shape)
    factor = next(f for f in range(math.isqrt(length), 0, -1) if length % f == 0)
    if length > _LONGEST_UNSPLIT and factor > 1:
        return _in_two_passes(b, x, factor, inverse, use_fft)
    if length > _LONGEST_PRIME:
        raise Refusal(f"a Fourier transform with the prime factor {length}; the limit is {_LONGEST_PRIME}")
    return _product(b, x, _roots(length, length, length, inverse), as_matrix=True)


def real_dft(b: Builder, x: Value, *, use_fft: bool = True) -> tuple[Value, Value]:
    """The length // 2 + 1 bins that determine the spectrum of a real signal."""
    length = x.shape[-1]
    bins = length // 2 + 1
    if use_fft and _fits_fft(length):
        real, imag = b.op_results("rfft2d", b.reshape(x, (-1, 1, length)))
        return b.reshape(real, (*x.shape[:-1], bins)), b.reshape(imag, (*x.shape[:-1], bins))
    if length <= _LONGEST_UNSPLIT:
        return _product(b, Complex(x), _roots(length, bins, length, inverse=False), as_matrix=True)
    real, imag = dft(b, Complex(x), use_fft=use_fft)
    return b.slice_axis(real, -1, 0, bins), b.slice_axis(imag, -1, 0, bins)


def inverse_real_dft(b: Builder, real: Value, imag: Value, length: int, *, use_fft: bool = True) -> Value:
    """The real signal of `length` whose first bins are these. Bins that are missing are zero."""
    bins = np.arange(length)
    sources = np.minimum(bins, length - bins)
    real, imag = (take(b, fitted(b, part, length // 2 + 1), -1, sources) for part in (real, imag))
    conjugated = b.mul(imag, np.where(bins > sources, -1, 1))
    return dft(b, Complex(real, conjugated), inverse=True, use_fft=use_fft)[0]


def fitted(b: Builder, x: Value, length: int) -> Value:
    """Cut, or padded with zeros, to `length` along the last axis."""
    return pad_axis(b, x, -1, 0, length - x.shape[-1])


def _fits_fft(length: int) -> bool:
    return length.bit_count() == 1 and 1 < length <= _LONGEST_FFT


def _roots(rows: int, columns: int, length: int, inverse: bool) -> Array:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    # Rounding leaves the zeros at quarter turns exact.
    return np.asarray(np.exp((2j if inverse else -2j) * np.pi * turns)).round(15)


def _product(b: Builder, x: Complex, factor: Array, *, as_matrix: bool) -> tuple[Value, Value]:
    def times(part: Value, weights: Value) -> Value:
        return matmul(b, part, weights) if as_matrix else b.mul(part, weights)

    cosines, sines = b.const(factor.real, x.real.dtype), b.const(factor.imag, x.real.dtype)
    real, imag = times(x.real, cosines), times(x.real, sines)
    if x.imag is None:
        return real, imag
    return b.sub(real, times(x.imag, sines)), b.add(imag, times(x.imag, cosines))


def _in_two_passes(b: Builder, x: Complex, factor: int, inverse: bool, use_fft: bool) -> tuple[Value, Value]:
    """One Cooley-Tukey step: transform the columns of the signal as a matrix, twiddle, then the rows."""
    shape, length = x.real.shape, x.real.shape[-1]

    def transposed(real: Value, imag: Value | None) -> Complex:
        return Complex(b.transpose(real, (0, 2, 1)), imag and b.transpose(imag, (0, 2, 1)))

    grid = (-1, factor, length // factor)
    columns = transposed(b.reshape(x.real, grid), x.imag and b.reshape(x.imag, grid))
    partial = Complex(*dft(b, columns, inverse=inverse, use_fft=use_fft))
    rows = transposed(
        *_product(b, partial, _roots(length // factor, factor, length, inverse), as_matrix=False)
    )
    result = transposed(*dft(b, rows, inverse=inverse, use_fft=use_fft))
    return b.reshape(result.real, shape), b.reshape(result.imag_or_zeros(b), shape)
