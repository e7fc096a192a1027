"""RESCALE's arithmetic, set up once for constant multipliers and then applied at speed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import I32, Array, DType
from tosaport.tosa.numerics import Scaling, extremes, require_fits, require_range, unsigned

TILE_ELEMENTS = 1 << 15
"""Small enough that a tile's f64 copy stays in the level 2 cache between passes."""

_ROW_ELEMENTS = 1 << 14
_FLOATS_PAY_FROM = 1 << 6
_F64_EXACT_BITS = 53


class Requantizer:
    """What a RESCALE with these operands and attributes does to `size` integers, held in any exact type.

    It can stand for the ops around it too: `bias` is added first, per channel, and `bounds` clamp the result.
    `reach`, where known, bounds the input's magnitude.
    """

    def __init__(
        self, size: int, multiplier: Array, shift: Array, input_zp: Array, output_zp: Array,
        *, scale32: bool, rounding_mode: str, input_unsigned: bool, output_unsigned: bool, dtype: DType,
        bias: Array | int = 0, bounds: tuple[int, int] | None = None, reach: float = math.inf, **_: Any,
    ) -> None:  # fmt: skip
        require_range(multiplier, 0, I32.max, "the multiplier")
        require_range(shift, 2, 62, "the shift")
        self._dtype, self._scale32, self._input_unsigned = dtype, scale32, input_unsigned
        self._scaling = Scaling(multiplier, shift, rounding_mode == "DOUBLE_ROUND")
        self._bias = np.asarray(bias, np.int64) - zero_point_of(input_zp, input_unsigned)
        self._output_zp = zero_point_of(output_zp, output_unsigned)
        self._bounds = bounds or ((0, dtype.max - dtype.min) if output_unsigned else (dtype.min, dtype.max))
        self._limits = tuple(np.array(bound - self._output_zp) for bound in self._bounds)
        self._defined_below = self._defined_total() - max(map(abs, extremes(self._bias)))
        self._is_always_defined = reach < self._defined_below
        self._in_floats: _FloatPath | None = None
        if size >= _FLOATS_PAY_FROM and dtype.bits <= 16:
            self._prepare_floats(size)

    def __call__(self, value: Array) -> Array:
        if self._input_unsigned:
            value = unsigned(value)
        if not self._is_always_defined and max(map(abs, extremes(value))) >= self._defined_below:
            self._require_defined(value.astype(np.int64) + self._bias)
        if self._in_floats is None:
            return self._in_integers(value, self._bias, self._scaling)
        result = self._in_floats(value)
        if self._fine.size:
            result[..., self._fine] = self._in_integers(value[..., self._fine], *self._fine_terms)
        return result

    def _in_integers(self, value: Array, bias: Array, scaling: Scaling) -> Array:
        scaled = scaling(value.astype(np.int64) + bias).clip(*self._limits)
        if self._output_zp:
            scaled += self._output_zp
        return scaled.astype(self._dtype.numpy).reshape(value.shape)

    def _defined_total(self) -> float:
        """Below this magnitude, no biased input can make the result unpredictable."""
        if self._scale32:
            return min(1 << extremes(self._scaling.shift)[0] - 1, I32.max)
        return (I32.max - (1 << 16)) / max(extremes(self._scaling.factor)[1], 2.0**-20)

    def _require_defined(self, total: Array) -> None:
        if not self._scale32:
            require_fits(self._scaling(total), I32, "the scaled value")
            return
        require_fits(total, I32, "the accumulator")
        shift = self._scaling.shift
        outside = (total < -1 << shift - 1) | (total >= 1 << shift - 1)
        if outside.any():
            found = [array[outside][0] for array in np.broadcast_arrays(total, shift)]
            raise RunError(f"the input must be below 2^(shift - 1); found {found[0]} with shift {found[1]}")

    def _prepare_floats(self, size: int) -> None:
        """Finds the channels too fine for f64, and uses it if those are few.

        Every term is a multiple of 2^-shift, so it is exact while below 2^(53 - shift). Only a product
        that the scaled bias brings back into the result's range matters: rounding cannot make a larger
        one stop saturating.
        """
        scaling, bias = self._scaling, self._bias
        largest = abs(bias) * scaling.factor + (2 << self._dtype.bits)
        self._fine = np.flatnonzero(largest > np.ldexp(1.0, _F64_EXACT_BITS - scaling.shift))
        if 2 * self._fine.size >= largest.size:
            return
        self._in_floats = _FloatPath(size, scaling, bias, self._output_zp, self._bounds, self._dtype)
        if self._fine.size:
            terms = np.broadcast_arrays(bias, scaling.multiplier, scaling.shift)
            bias, multiplier, shift = (term[self._fine] for term in terms)
            self._fine_terms = bias, Scaling(multiplier, shift, scaling.double_round)


def zero_point_of(zero_point: Array, is_unsigned: bool) -> int:
    return int((unsigned(zero_point) if is_unsigned else zero_point).item())


class _FloatPath:
    """Results are counted up from the lower bound, so that a cast's truncation is a floor."""

    def __init__(
        self, size: int, scaling: Scaling, bias: Array, output_zp: int, bounds: tuple[int, int], dtype: DType
    ) -> None:
        low, high = bounds
        self._dtype = dtype.numpy
        self._count_dtype = np.dtype(f"u{self._dtype.itemsize}")
        self._low = np.array(low).astype(self._count_dtype)
        self._span = np.array(0.0), np.array(float(high - low))
        scale, nudge = scaling.factor, np.ldexp(scaling.nudge, -scaling.shift)
        at_zero = output_zp - low + 0.5
        # A negative value gives at most the zero point, so under a ReLU its rounding does not show.
        if low >= output_zp or not scaling.double_round:
            terms = [scale, bias * scale + (at_zero + nudge)]
        else:
            # x + clip(x, -nudge, nudge) moves x away from 0, and falls short only where both round to 0.
            terms = [scale, bias * scale + at_zero / 2, at_zero / 2 - nudge, at_zero / 2 + nudge]
        # numpy is slow over a short last axis, so the terms are repeated to make a long row.
        channels = terms[1].size
        rows = np.empty((len(terms), _repeats(size // channels, _ROW_ELEMENTS // channels), channels))
        for row, term in zip(rows, terms, strict=True):
            row[...] = term
        self._scale, self._offset, *self._around_zero = rows.reshape(len(terms), 1, -1)

    def __call__(self, value: Array) -> Array:
        rows = value.reshape(-1, self._scale.size)
        if value.size <= TILE_ELEMENTS:
            counts = self._counts(rows).astype(self._count_dtype)
        else:
            counts = np.empty(rows.shape, self._count_dtype)
            step = max(TILE_ELEMENTS // self._scale.size, 1)
            for start in range(0, len(rows), step):
                counts[start : start + step] = self._counts(rows[start : start + step])
        counts += self._low
        return counts.view(self._dtype).reshape(value.shape)

    def _counts(self, rows: Array) -> Array:
        tile = rows.astype(np.float64)
        tile *= self._scale
        tile += self._offset
        if self._around_zero:
            below, above = self._around_zero
            nudged = np.maximum(tile, below)
            tile += np.minimum(nudged, above, out=nudged)
        return tile.clip(*self._span, out=tile)


def _repeats(count: int, most: int) -> int:
    """The largest divisor of `count` up to `most`, or 1."""
    least_parts = -(-count // max(most, 1))
    return next((count // parts for parts in range(least_parts, 64 * least_parts) if count % parts == 0), 1)
