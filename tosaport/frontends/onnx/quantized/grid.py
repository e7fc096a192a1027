"""The real numbers that a quantized tensor can hold."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tosaport.frontends.onnx.elements import Element, Tensor
from tosaport.ir import Array, DType, Quantization, Shape, Value, constant
from tosaport.tosa_builder import Builder


class StaysFloat(Exception):
    """Why a layer has no integer form. It is then computed in float, which is no error."""


class Grid(NamedTuple):
    """`quantization` is for the integers as the graph holds them."""

    quantization: Quantization
    element: Element

    @classmethod
    def decode(
        cls, element: Element, shape: Shape, scale: Tensor, zero_point: Tensor | None, axis: int = 1
    ) -> Grid:
        """For a tensor of `shape`, from the inputs of its QuantizeLinear or DequantizeLinear."""
        scales = scale.array
        zero_points = np.array(-element.offset) if zero_point is None else zero_point.value.data
        if scales is None or zero_points is None:
            raise StaysFloat("a scale or zero point is known only at run time")
        if element.is_float:
            raise StaysFloat(f"it is quantized to {element}")
        if scales.size > 1 and (scales.ndim > 1 or scales.size != shape[axis]):
            raise StaysFloat("it is quantized in blocks")
        scales = scales.astype(np.float64)
        if not (scales.size and 0 < scales.min() <= scales.max() < np.inf):
            raise StaysFloat("a scale is not a positive number")
        return cls(Quantization.of(scales, zero_points, axis % max(len(shape), 1)), element)

    @property
    def dtype(self) -> DType:
        return self.element.held

    @property
    def scale(self) -> float:
        return self.quantization.scale

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_point

    @property
    def limits(self) -> tuple[int, int]:
        return self.element.min - self.element.offset, self.element.max - self.element.offset

    @property
    def magnitude(self) -> int:
        """The farthest that a held integer can be from its zero point."""
        low, high = self.limits
        return max(high - min(self.quantization.zero_points), max(self.quantization.zero_points) - low)

    def per_tensor(self) -> Grid:
        """The same grid with one scale and zero point."""
        scales, zero_points = set(self.quantization.scales), set(self.quantization.zero_points)
        if len(scales) > 1 or len(zero_points) > 1:
            raise StaysFloat("an activation is quantized per channel")
        return Grid(Quantization(tuple(scales), tuple(zero_points)), self.element)

    def rounded(self, reals: Array) -> Array:
        """The held integers for `reals`, as QuantizeLinear finds them. A NaN gives the least."""
        scales, zero_points = self.quantization.arrays(reals.ndim)
        steps = np.rint(reals.astype(np.float32, copy=False) / scales.astype(np.float32))
        low, high = self.limits
        return np.asarray(
            np.fmin(np.fmax(steps + zero_points.astype(np.float32), low), high), self.dtype.numpy
        )


class Quantized(NamedTuple):
    value: Value
    grid: Grid

    @classmethod
    def decode(cls, x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int) -> Quantized:
        """From the inputs of a DequantizeLinear. A dead channel of weights, of scale 0, becomes zeros."""
        data, scales = x.value.data, scale.array
        if data is None or scales is None or scales.ndim != 1 or scales.all() or not scales.any():
            return cls(x.value, Grid.decode(x.element, x.shape, scale, zero_point, axis))
        revived = Tensor.from_array(np.where(scales == 0, scales.max(), scales))
        grid = Grid.decode(x.element, x.shape, revived, zero_point, axis)
        _, zero_points = grid.quantization.arrays(data.ndim)
        is_dead = (scales == 0).reshape(zero_points.shape)
        return cls(constant(np.where(is_dead, zero_points.astype(data.dtype), data), x.value.dtype), grid)

    def transposed(self, b: Builder, order: tuple[int, ...]) -> Quantized:
        axis = self.grid.quantization.axis
        return self._as(b.transpose(self.value, order), None if axis is None else order.index(axis))

    def reshaped(self, b: Builder, shape: Shape) -> Quantized:
        """An axis that has its own scales must come through whole."""
        old, axis = self.value.shape, self.grid.quantization.axis
        if axis is not None:
            places = [(math.prod(shape[:index]), size) for index, size in enumerate(shape)]
            place = math.prod(old[:axis]), old[axis]
            if place not in places:
                return Quantized(self.value, self.grid.per_tensor()).reshaped(b, shape)
            axis = places.index(place)
        return self._as(b.reshape(self.value, shape), axis)

    def _as(self, value: Value, axis: int | None) -> Quantized:
        scales, zero_points = self.grid.quantization.scales, self.grid.quantization.zero_points
        return Quantized(value, Grid(Quantization(scales, zero_points, axis), self.grid.element))

    @property
    def tensor(self) -> Tensor:
        if self.value.quantization is None and self.value.data is None:
            self.value.quantization = self.grid.quantization
        return Tensor(self.value, self.grid.element)
