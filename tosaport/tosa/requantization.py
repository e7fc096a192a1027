"""RESCALE's arithmetic, set up once for constant multipliers and then applied at speed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import I32, Array, DType
from tosaport.tosa.numerics import Scaling, by_tiles, extremes, require_fits, require_range, unsigned

_ROW_ELEMENTS = 1 << 13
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
        self._scale32, self._input_unsigned = scale32, input_unsigned
        self._scaling = Scaling(multiplier, shift, rounding_mode == "DOUBLE_ROUND")
        self._bias = np.asarray(bias, np.int64) - zero_point_of(input_zp, input_unsigned)
        self._defined_below = self._defined_total() - max(map(abs, extremes(self._bias)))
        self._is_always_defined = reach < self._defined_below
        low, high = bounds or ((0, dtype.max - dtype.min) if output_unsigned else (dtype.min, dtype.max))
        output = _Output(dtype, zero_point_of(output_zp, output_unsigned), low, high)
        self._scale = _fastest(_InIntegers(self._scaling, self._bias, output), size, reach)

    def __call__(self, value: Array) -> Array:
        if self._input_unsigned:
            value = unsigned(value)
        if not self._is_always_defined and max(map(abs, extremes(value))) >= self._defined_below:
            self._require_defined(value.astype(np.int64) + self._bias)
        return self._scale(value)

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


def zero_point_of(zero_point: Array, is_unsigned: bool) -> int:
    number: int = (unsigned(zero_point) if is_unsigned else zero_point).item()
    return number


class _Output(NamedTuple):
    """The bounds are on the result with its zero point."""

    dtype: DType
    zero_point: int
    low: int
    high: int


class _InIntegers:
    def __init__(self, scaling: Scaling, bias: Array, output: _Output) -> None:
        self.scaling, self.bias, self.output = scaling, bias, output
        self.channels = max(scaling.shift.size, bias.size)
        self._limits = np.array(output.low - output.zero_point), np.array(output.high - output.zero_point)

    def __call__(self, value: Array) -> Array:
        return by_tiles(self.results, value, self.channels, self.output.dtype.numpy)

    def results(self, rows: Array) -> Array:
        total = rows.astype(np.int64)
        total += self.bias
        scaled = self.scaling(total)
        scaled.clip(*self._limits, out=scaled)
        if self.output.zero_point:
            scaled += self.output.zero_point
        return scaled

    def only(self, channels: Array) -> _InIntegers:
        terms = np.broadcast_arrays(self.scaling.multiplier, self.scaling.shift, self.bias)
        multiplier, shift, bias = (term[channels] for term in terms)
        return _InIntegers(Scaling(multiplier, shift, self.scaling.double_round), bias, self.output)


def _fastest(exact: _InIntegers, size: int, reach: float) -> Callable[[Array], Array]:
    """f64 for each channel where that is exact too.

    Every term is a multiple of 2^-shift, so it is exact while below 2^(53 - shift). Only a product that the
    offset brings back into the result's range matters: rounding cannot make a larger one stop saturating.
    """
    scaling, output = exact.scaling, exact.output
    if size < _FLOATS_PAY_FROM or output.dtype.bits > 16:
        return exact
    scale, offset = scaling.factor, exact.bias * scaling.factor
    is_too_fine = abs(offset) + (2 << output.dtype.bits) > np.ldexp(1.0, _F64_EXACT_BITS - scaling.shift)
    if is_too_fine.any() and reach <= I32.max:
        # Most are channels that training left dead, with a scale so small that their result never changes.
        least, greatest = exact.results(np.tile([[-int(reach)], [int(reach)]], exact.channels))
        is_dead = is_too_fine & (least == greatest)
        scale, offset = np.where(is_dead, 0, scale), np.where(is_dead, least - output.zero_point, offset)
        is_too_fine &= ~is_dead
    fine = np.flatnonzero(is_too_fine)
    if 2 * fine.size >= exact.channels:
        return exact
    in_floats = _InFloats(size, scale, offset, np.ldexp(scaling.nudge, -scaling.shift), output)
    if not fine.size:
        return in_floats
    in_integers = exact.only(fine)

    def in_both(value: Array) -> Array:
        result = in_floats(value)
        result[..., fine] = in_integers(value.take(fine, axis=-1))
        return result

    return in_both


class _InFloats:
    """value * scale + offset, moved away from 0 by `nudge`, and rounded half up.

    Results are counted up from the lower bound, so that a cast's truncation is a floor.
    """

    def __init__(self, size: int, scale: Array, offset: Array, nudge: Array, output: _Output) -> None:
        self._dtype = output.dtype.numpy
        self._low = unsigned(np.array(output.low).astype(self._dtype))
        self._span = np.array(0.0), np.array(float(output.high - output.low))
        at_zero = output.zero_point - output.low + 0.5
        # A negative value gives at most the zero point, so under a ReLU its rounding does not show.
        if output.low >= output.zero_point or not nudge.any():
            terms = [scale, offset + (at_zero + nudge)]
        else:
            # x + clip(x, -nudge, nudge) falls short of the nudge only where x rounds to 0 either way.
            terms = [scale, offset + at_zero / 2, at_zero / 2 - nudge, at_zero / 2 + nudge]
        # numpy is slow over a short last axis, so the terms are repeated to make a long row.
        channels = offset.size
        rows = np.empty((len(terms), _repeats(size // channels, _ROW_ELEMENTS // channels), channels))
        for row, term in zip(rows, terms, strict=True):
            row[...] = term
        self._scale, self._offset, *self._around_zero = rows.reshape(len(terms), 1, -1)

    def __call__(self, value: Array) -> Array:
        counts = by_tiles(self._counts, value, self._scale.size, self._low.dtype)
        counts += self._low
        return counts.view(self._dtype)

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
