"""A real tensor as a sum of scaled integer tensors and a constant, and its rounding to a grid."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tosaport.frontends.onnx.quantized.grid import Grid, Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.scaling import SAFE_BITS, SATURATING, check_loss, scaled
from tosaport.ir import F32, I32, I48, Array, DType, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import Finish

BIAS_TOLERANCE = 1 / 64
"""In steps of the result: how far a float bias may move when it is rounded into an accumulator."""

_MOST_FRACTION_BITS = 20
_NO_OFFSET = np.zeros(())


class Integers(NamedTuple):
    """`scale` * (value - zero_point), of which the integer is at most `bound`, and off by at most `error`."""

    value: Value
    scale: Array
    bound: int
    zero_point: int = 0
    error: float = 0

    @classmethod
    def of(cls, x: Quantized) -> Integers:
        grid = x.grid.per_tensor()
        return cls(x.value, np.asarray(grid.scale), grid.magnitude, grid.zero_point)

    def times(self, factors: Array) -> Integers:
        if np.broadcast_shapes(factors.shape, self.value.shape) != self.value.shape:
            raise StaysFloat("it is multiplied by a larger constant")
        return self._replace(scale=self.scale * factors)

    def in_units(self, b: Builder, unit: float, dtype: DType, **options: int) -> Value:
        factors = self.scale / unit
        check_loss(self.error * float(np.abs(factors).max()), options.get("step", 1))
        return scaled(b, self.value, factors, self.bound, dtype, input_zp=self.zero_point, **options)


class Product(NamedTuple):
    """`scale` times the accumulators of a convolution or matrix product, which is not built yet.

    `build` takes an integer bias, if the product has a `channel_axis`, counted from the end.
    `channel_bounds` is tighter than `bound`, and takes a pass over the weights.
    """

    build: Callable[[Array | None, Finish], Value]
    scale: Array
    bound: int
    accumulator: DType
    channel_axis: int | None
    channels: int
    channel_bounds: Callable[[], Array]

    def is_per_channel(self, array: Array) -> bool:
        axes = [axis for axis in range(-array.ndim, 0) if array.shape[axis] > 1]
        return not axes or (axes == [self.channel_axis] and array.size == self.channels)

    def times(self, factors: Array) -> Product:
        if not self.is_per_channel(factors):
            raise StaysFloat("it is multiplied by a constant that varies within a channel")
        return self._replace(scale=self.scale * factors)

    def per_channel(self, array: Array) -> Array:
        return np.broadcast_to(array.ravel(), (self.channels,))

    def in_units(
        self, b: Builder, unit: float, dtype: DType, bias: Array | None = None, **options: int
    ) -> Value:
        factors = self.per_channel(self.scale / unit)
        # An i48 loses as many low bits as its bound needs high ones, so a tight one is worth finding.
        products = self.channel_bounds() if self.accumulator is I48 else np.asarray(self.bound)
        bounds = self.per_channel(products) + (0 if bias is None else np.abs(bias))

        def finish(total: Value, part: slice) -> Value:
            return scaled(b, total, factors[part], bounds[part], dtype, **options)

        return self.build(bias, finish)

    def with_bias(self, offset: Array, tolerance: float) -> tuple[Product, Array] | None:
        """This product, and integers to start its accumulators from, that add `offset` within `tolerance`.

        A nearly dead channel's bias may leave its accumulator no room. It then gets a larger scale, which
        does little to products as small as its own.
        """
        if self.channel_axis is None or not self.is_per_channel(offset) or not self.scale.all():
            return None
        offset, scale = self.per_channel(offset), self.per_channel(self.scale)
        bias = np.rint(offset / scale)
        is_tight = not np.abs(bias).max() + self.bound <= self.accumulator.max
        bounds = self.channel_bounds() if is_tight else self.bound
        room = np.maximum(self.accumulator.max - bounds, 0)
        fitted = np.clip(bias, -room, room)
        new_scale = np.where(fitted == bias, scale, offset / fitted)
        error = np.abs(fitted * new_scale - offset) + np.abs(new_scale - scale) * bounds
        if not error.max() <= tolerance:
            return None
        new_scale = new_scale.reshape(-1, *[1] * (-1 - self.channel_axis))
        return self._replace(scale=new_scale), fitted.astype(np.int64)

    def as_floats(self, b: Builder) -> Value:
        scales = self.per_channel(self.scale)
        return self.build(None, lambda total, part: b.mul(b.cast(total, F32), scales[part]))


class Sum(NamedTuple):
    terms: tuple[Integers | Product, ...] = ()
    offset: Array = _NO_OFFSET

    def plus(self, other: Sum) -> Sum:
        return Sum((*self.terms, *other.terms), self.offset + other.offset)

    def times(self, factors: Array) -> Sum:
        if not np.isfinite(factors).all():
            raise StaysFloat("it is multiplied by a constant that is not finite")
        return Sum(tuple(term.times(factors) for term in self.terms), self.offset * factors)

    @property
    def reach(self) -> float:
        """A bound on the size of the terms' sum."""
        return sum(term.bound * float(np.abs(term.scale).max()) for term in self.terms)

    def rounded(self, b: Builder, grid: Grid, shape: Shape, least_bits: int = 8) -> Value:
        """Several terms are added with at least `least_bits` below the grid's step."""
        if not self.terms:
            return b.broadcast_to(b.const(grid.rounded(self.offset), grid.dtype), shape)
        result = self._single_term(b, grid) if len(self.terms) == 1 else None
        result = self._many_terms(b, grid, least_bits) if result is None else result
        return b.broadcast_to(b.clamp(result, *grid.limits), shape)

    def _single_term(self, b: Builder, grid: Grid) -> Value | None:
        (term,) = self.terms
        if not self.offset.any():
            return term.in_units(b, grid.scale, grid.dtype, output_zp=grid.zero_point)
        if isinstance(term, Product) and (fit := term.with_bias(self.offset, BIAS_TOLERANCE * grid.scale)):
            return fit[0].in_units(b, grid.scale, grid.dtype, fit[1], output_zp=grid.zero_point)
        return None

    def _many_terms(self, b: Builder, grid: Grid, least_bits: int) -> Value:
        """Adds the terms in i32, in units that are a small fraction of the grid's step."""
        reach = self.reach / grid.scale
        offset = np.clip(self.offset / grid.scale, -reach - SATURATING, reach + SATURATING)
        if np.isnan(offset).any():
            raise StaysFloat("it adds a NaN")
        reaches = sorted(Sum((term,)).reach / grid.scale for term in self.terms)
        others = sum(reaches[:-1]) + float(np.abs(offset).max())
        # Once the largest term outweighs all the others by a whole range, it may as well be clamped there.
        largest = min(reaches[-1], others + SATURATING)
        bits = min(SAFE_BITS - 1 - math.floor(math.log2(max(others + largest, 1))), _MOST_FRACTION_BITS)
        if bits < least_bits:
            raise StaysFloat(f"its operands reach {others:.0f} steps of its result, too many to add in int32")
        unit, limit, total = math.ldexp(grid.scale, -bits), math.ceil(math.ldexp(largest, bits)), None
        for term in sorted(self.terms, key=lambda term: bool(term.scale.max() < 0)):
            if total is not None and term.scale.max() < 0:
                total = b.sub(total, term.in_units(b, -unit, I32, limit=limit, step=1 << bits))
            else:
                part = term.in_units(b, unit, I32, limit=limit, step=1 << bits)
                total = part if total is None else b.add(total, part)
        assert total is not None
        total = b.add(total, np.rint(np.ldexp(offset, bits))) if offset.any() else total
        return scaled(b, total, np.asarray(2.0**-bits), 2 << SAFE_BITS, grid.dtype, output_zp=grid.zero_point)
