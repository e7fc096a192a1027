"""Resampling: one RESIZE where that reads the very same samples, and gathers where it cannot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import BF16, F16, F32, I8, I16, Array, Value
from tosaport.tosa.resize import MAX_NUMERATOR, AxisSampling
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.slicing import take

MAX_SCALE = 256
"""How far level 8K lets RESIZE enlarge."""

_POSITION_TOLERANCE = 2.0**-22
"""Relative. A scale such as 0.6 reaches us as a float32, and means the fraction next to it."""

_UNCHANGED = AxisSampling(1, 1, 0, 0)


class Sampling(NamedTuple):
    """Along one axis, output i of `size` lies at input position start + i * step."""

    size: int
    step: Fraction
    start: Fraction

    @classmethod
    def between(cls, source: int, size: int, *, align_corners: bool, half_pixel: bool) -> Sampling:
        step = Fraction(source - 1, size - 1) if align_corners and size > 1 else Fraction(source, size)
        return cls(size, step, (step - 1) / 2 if half_pixel else Fraction(0))

    def positions(self) -> Array:
        return np.asarray(float(self.start) + np.arange(self.size) * float(self.step))


def resize_nearest(b: Builder, x: Value, indices: Sequence[Array], steps: Sequence[Fraction] = ()) -> Value:
    """`indices` has, for each spatial axis of (N, *spatial, C), the source index of every output.

    So the caller's rounding is kept, whatever it is. `steps` say how far apart the samples lie, where
    that is not the ratio of the sizes.
    """
    spatial = x.shape[1:-1]
    if x.rank in (3, 4) and x.dtype in (I8, I16, F16, BF16, F32):
        hints = steps or [Fraction(size, len(picks)) for size, picks in zip(spatial, indices, strict=True)]
        fits = [_fit_nearest(*axis) for axis in zip(spatial, indices, hints, strict=True)]
        if all(fits):
            return resize2d(b, x, [fit for fit in fits if fit], "NEAREST_NEIGHBOR")
    for axis, picks in enumerate(indices, start=1):
        x = take(b, x, axis, picks)
    return x


def resize_linear(b: Builder, x: Value, samplings: Sequence[Sampling]) -> Value:
    """Interpolates the spatial axes of a float (N, *spatial, C). Positions outside take the edge's value."""
    fits = fit_linear(x.shape[1:-1], samplings)
    if fits:
        return resize2d(b, x, fits, "BILINEAR")
    wide = widened(b, x)
    for axis, sampling in enumerate(samplings, start=1):
        wide = blend(b, wide, axis, *linear_taps(sampling.positions(), x.shape[axis]))
    return b.cast(wide, x.dtype)


def fit_linear(spatial: Sequence[int], samplings: Sequence[Sampling]) -> list[AxisSampling] | None:
    """The parameters for `resize2d` that sample at the same positions, if there are any."""
    fits = [_fit_positions(size, sampling) for size, sampling in zip(spatial, samplings, strict=True)]
    return [fit for fit in fits if fit] if len(fits) <= 2 and all(fits) else None


def resize2d(b: Builder, x: Value, fits: Sequence[AxisSampling], mode: str) -> Value:
    """One RESIZE over one or two spatial axes. Integer BILINEAR results are scaled by the numerators."""
    if all(fit == _UNCHANGED for fit in fits) and (x.dtype.is_float or mode != "BILINEAR"):
        return x
    rows, columns = fits if len(fits) == 2 else (_UNCHANGED, *fits)
    result = b.op(
        "resize",
        b.reshape(x, (x.shape[0], -1, *x.shape[-2:])),
        scale=(rows.numerator, rows.denominator, columns.numerator, columns.denominator),
        offset=(rows.offset, columns.offset),
        border=(rows.border, columns.border),
        mode=mode,
    )
    return b.reshape(result, (x.shape[0], *result.shape[-1 - len(fits) :]))


def linear_taps(positions: Array, size: int) -> tuple[Array, Array]:
    """The two neighbours of each position, and their weights, as `blend` takes them."""
    inside = np.clip(positions, 0, size - 1)
    before = np.floor(inside)
    indices = np.stack([before, np.ceil(inside)], axis=1).astype(np.int64)
    return indices, np.stack([1 - (inside - before), inside - before], axis=1)


def blend(b: Builder, x: Value, axis: int, indices: Array, weights: Array) -> Value:
    """Along `axis`, output i is the sum over taps t of x[indices[i, t]] * weights[i, t]."""
    taps = [tap for tap in range(weights.shape[1]) if weights[:, tap].any()] or [0]
    if len(taps) == 1 and (weights[:, taps[0]] == 1).all():
        return take(b, x, axis, indices[:, taps[0]])
    column = (-1, *[1] * (x.rank - 1 - axis))
    terms = [b.mul(take(b, x, axis, indices[:, tap]), weights[:, tap].reshape(column)) for tap in taps]
    return reduce(b.add, terms)


def _checked(numerator: int, denominator: int, offset: int, source: int, size: int) -> AxisSampling | None:
    if numerator > MAX_SCALE * denominator:
        return None
    border = (size - 1) * denominator - (source - 1) * numerator + offset
    fit = AxisSampling(numerator, denominator, offset, border)
    try:
        fit.extent(source)
    except VerifyError:
        return None
    return fit


def _fit_positions(source: int, sampling: Sampling) -> AxisSampling | None:
    if source == 1:  # every position reads the one element
        return _checked(sampling.size, 1, 0, 1, sampling.size)
    step = sampling.step.limit_denominator(MAX_NUMERATOR) if sampling.size > 1 else Fraction(1)
    start = sampling.start.limit_denominator(MAX_NUMERATOR)
    error = abs(start - sampling.start) + (sampling.size - 1) * abs(step - sampling.step)
    if error > _POSITION_TOLERANCE * source:
        return None
    unit = math.lcm(step.denominator, start.denominator)
    return _checked(unit, int(step * unit), int(start * unit), source, sampling.size)


def _fit_nearest(source: int, indices: Array, step: Fraction) -> AxisSampling | None:
    """RESIZE reads floor((i * d + offset) / n + 1 / 2), clamped, so each index bounds the offset."""
    if np.array_equal(indices, np.arange(source)):
        return _UNCHANGED
    step = step.limit_denominator(MAX_NUMERATOR // 2)
    n, d = 2 * step.denominator, 2 * step.numerator
    least = indices.astype(np.int64) * n - n // 2 - np.arange(len(indices)) * d
    low = int(least[indices > 0].max(initial=-n))
    high = int((least + n - 1)[indices < source - 1].min(initial=16 * n))
    # Centred samples are what NPU compilers recognize as plain upscaling.
    offset = min(max((d - n) // 2, low), high)
    return _checked(n, d, offset, source, len(indices)) if low <= high else None
