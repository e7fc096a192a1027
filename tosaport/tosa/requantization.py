"""RESCALE's arithmetic, set up once for constant multipliers and then applied at speed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import I32, Array, DType
from tosaport.tosa.numerics import apply_scale, require_fits

TILE_ELEMENTS = 1 << 15
"""Small enough that a tile's f64 copy stays in the level 2 cache between passes."""

_ROW_ELEMENTS = 1 << 10
_F64_EXACT_BITS = 53


@dataclass(frozen=True, eq=False)
class Requantizer:
    """clip(apply_scale(value + bias) + output_zp, low, high), exactly, as `dtype`.

    `multiplier`, `shift` and `bias` are int64, with one element or one per index of the last axis.
    `reach`, where known, bounds the magnitude of value + bias.
    """

    multiplier: Array
    shift: Array
    bias: Array
    output_zp: int
    low: int
    high: int
    dtype: DType
    scale32: bool = True
    double_round: bool = False
    reach: float = math.inf

    def __call__(self, value: Array) -> Array:
        """`value` holds integers, in any type that holds them exactly."""
        if value.size < _ROW_ELEMENTS or not self._is_narrow or not self._is_defined_on(value):
            return self._in_integers(value, slice(None))
        rows = value.reshape(-1, self._channels)
        result = np.empty(rows.shape, self.dtype.numpy)
        self._in_floats(rows, result)
        if self._fine_channels.size:
            result[:, self._fine_channels] = self._in_integers(
                rows[:, self._fine_channels], self._fine_channels
            )
        return result.reshape(value.shape)

    @cached_property
    def _channels(self) -> int:
        return max(self.multiplier.size, self.bias.size)

    @cached_property
    def _per_channel(self) -> tuple[Array, ...]:
        return tuple(np.broadcast_arrays(self.multiplier, self.shift, self.bias))

    def _in_integers(self, value: Array, channels: slice | Array) -> Array:
        multiplier, shift, bias = (array[channels] for array in self._per_channel)
        total = np.atleast_1d(value).astype(np.int64)
        total += bias
        if self.scale32 and not self._is_defined_on(value):
            _require_within_shift(require_fits(total, I32, "the accumulator"), shift)
        scaled = apply_scale(total, multiplier, shift, self.double_round)
        if not self.scale32:
            require_fits(scaled, I32, "the scaled value")
        scaled += self.output_zp
        return scaled.clip(self.low, self.high, out=scaled).astype(self.dtype.numpy).reshape(value.shape)

    @cached_property
    def _defined_below(self) -> float:
        """Up to here, no input can make the result unpredictable."""
        if self.scale32:
            return float(min(1 << int(self.shift.min()) - 1, I32.max))
        return float((I32.max - 1) / max(np.ldexp(self.multiplier, -self.shift).max(), 2.0**-20))

    def _is_defined_on(self, value: Array) -> bool:
        if self.reach < self._defined_below or value.size == 0:
            return True
        return max(-float(value.min()), float(value.max())) + int(abs(self.bias).max()) < self._defined_below

    @cached_property
    def _is_narrow(self) -> bool:
        return self.dtype.bits <= 16 and 2 * self._fine_channels.size < self._channels

    @cached_property
    def _fine_channels(self) -> Array:
        """The channels that f64 cannot scale exactly.

        Every term is a multiple of 2^-shift, so it is exact while below 2^(53 - shift). Only a product
        that the scaled bias brings back into the result's range matters: rounding cannot make a larger
        one stop saturating.
        """
        multiplier, shift, bias = self._per_channel
        largest = np.ldexp(abs(bias) * multiplier.astype(np.float64), -shift) + (2 << self.dtype.bits)
        return np.flatnonzero(largest > np.ldexp(1.0, _F64_EXACT_BITS - shift))

    @cached_property
    def _float_terms(self) -> tuple[Array, ...]:
        """Scale, offset, and what a negative value loses to double rounding with the point where it does.

        They are repeated to make a long row, as numpy is slow over a short last axis.
        """
        multiplier, shift, bias = self._per_channel
        scale = np.ldexp(multiplier.astype(np.float64), -shift)
        nudge = np.ldexp(1.0 * (shift > 31) * self.double_round, 30 - shift)
        at_zero = self.output_zp - self.low + 0.5 + nudge
        terms = [scale, bias * scale + at_zero]
        # A negative value gives at most the zero point, so under a ReLU its rounding does not show.
        if self.low < self.output_zp and nudge.any():
            terms += [2 * nudge, at_zero]
        return tuple(np.tile(term, max(_ROW_ELEMENTS // self._channels, 1)) for term in terms)

    def _in_floats(self, rows: Array, result: Array) -> None:
        width = len(self._float_terms[0])
        source = rows.reshape(-1)
        # Results are counted up from `low`, so that the cast's truncation is a floor.
        counts = result.reshape(-1).view(f"u{result.itemsize}")
        step = max(TILE_ELEMENTS // width, 1) * width
        scratch = np.zeros(min(step, -(-source.size // width) * width))
        scale, offset, *negative = self._float_terms
        for start in range(0, source.size, step):
            count = min(step, source.size - start)
            scratch[:count] = source[start : start + count]
            tile = scratch[: -(-count // width) * width].reshape(-1, width)
            tile *= scale
            tile += offset
            if negative:
                tile -= (tile < negative[1]) * negative[0]
            tile.clip(0.0, float(self.high - self.low), out=tile)
            counts[start : start + count] = scratch[:count]
        counts += np.array(self.low).astype(counts.dtype)


def _require_within_shift(value: Array, shift: Array) -> None:
    limit = 1 << (shift - 1)
    outside = (value < -limit) | (value >= limit)
    if outside.any():
        found = [array[outside][0] for array in np.broadcast_arrays(value, shift)]
        raise RunError(f"the input must be below 2^(shift - 1); found {found[0]} with shift {found[1]}")
