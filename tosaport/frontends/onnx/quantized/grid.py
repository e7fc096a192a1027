"""The real numbers that a quantized tensor can hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tosaport.frontends.onnx.elements import Element, Tensor
from tosaport.ir import Array, DType, Quantization, Shape, Value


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

    @property
    def tensor(self) -> Tensor:
        if self.value.quantization is None and self.value.data is None:
            self.value.quantization = self.grid.quantization
        return Tensor(self.value, self.grid.element)
