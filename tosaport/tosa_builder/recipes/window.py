"""The geometry of a convolution or pool, and fitting it to TOSA's rule that strides divide exactly."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tosaport.ir import Array, Shape, Value
from tosaport.tosa_builder.builder import Builder


class Window(NamedTuple):
    """One entry per spatial axis. `padding` has (before, after) for each; a negative amount crops."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    @classmethod
    def valid(cls, kernel: Shape, stride: Shape | None = None, dilation: Shape | None = None) -> Window:
        ones = (1,) * len(kernel)
        return cls(tuple(kernel), tuple(stride or ones), tuple(dilation or ones), ((0, 0),) * len(kernel))

    @property
    def extents(self) -> Shape:
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilation, strict=True))

    @property
    def flat_padding(self) -> Shape:
        return tuple(amount for side in self.padding for amount in side)

    def padded(self, sides: Iterable[tuple[int, int]]) -> Window:
        return Window(self.kernel, self.stride, self.dilation, tuple(sides))

    def unpadded(self) -> Window:
        return self.padded([(0, 0)] * len(self.kernel))

    def same_totals(self, spatial: Shape) -> list[int]:
        """Each axis's padding for ceil(size / stride) windows. A long stride makes it negative."""
        return [
            (size - 1) // step * step + extent - size
            for size, extent, step in zip(spatial, self.extents, self.stride, strict=True)
        ]

    def same_padded(self, spatial: Shape) -> Window:
        """As in TensorFlow: an odd element goes after, and nothing is cropped."""
        totals = (max(total, 0) for total in self.same_totals(spatial))
        return self.padded((total // 2, total - total // 2) for total in totals)

    def ceil_padded(self, spatial: Shape) -> Window:
        """Padded further so that a last, partial window fits, unless that would start past the input."""
        sides = []
        geometry = zip(spatial, self.extents, self.stride, self.padding, strict=True)
        for size, extent, step, (before, after) in geometry:
            last_start = -(-(size + before + after - extent) // step) * step
            if last_start >= size + before:
                last_start -= step
            sides.append((before, max(last_start + extent - before - size, 0)))
        return self.padded(sides)

    def along(self, axis: int) -> Window:
        """The window over one of the spatial axes."""
        return Window(
            (self.kernel[axis],), (self.stride[axis],), (self.dilation[axis],), (self.padding[axis],)
        )

    def tap_positions(self, spatial: Shape) -> list[Array]:
        """For each axis, the input index that each (window, tap) reads. Those in padding are out of range."""
        geometry = zip(
            self.counts(spatial), self.kernel, self.stride, self.dilation, self.padding, strict=True
        )
        return [
            np.add.outer(np.arange(count) * step - before, np.arange(taps) * gap)
            for count, taps, step, gap, (before, _) in geometry
        ]

    def tap_coordinates(self, spatial: Shape) -> list[Array]:
        """As `tap_positions`, but each has a row for every window and a column for every tap of the whole."""
        return combined_taps(self.tap_positions(spatial))

    def counts(self, spatial: Shape) -> Shape:
        """How many whole windows fit along each axis."""
        return tuple(
            max((size + sum(sides) - extent) // step + 1, 0)
            for size, extent, step, sides in zip(
                spatial, self.extents, self.stride, self.padding, strict=True
            )
        )

    def with_leading_axis(self) -> Window:
        """The same window over a tensor that has one more spatial axis, of size 1."""
        return Window((1, *self.kernel), (1, *self.stride), (1, *self.dilation), ((0, 0), *self.padding))


def combined_taps(positions: Sequence[Array]) -> list[Array]:
    """From (windows, taps) along each axis to (all windows, all taps) for each."""
    rank = len(positions)
    spread = [
        np.expand_dims(array, [other for other in range(2 * rank) if other % rank != axis])
        for axis, array in enumerate(positions)
    ]
    taps = math.prod(array.shape[1] for array in positions)
    return [array.reshape(-1, taps) for array in np.broadcast_arrays(*spread)]


def without_remainder(b: Builder, x: Value, window: Window) -> tuple[Value, Window]:
    """Drops what no window reaches from each axis: padding first, then input."""
    spatial = x.shape[1:-1]
    geometry = zip(
        spatial, window.counts(spatial), window.extents, window.stride, window.padding, strict=True
    )
    sides = [
        (before, (count - 1) * step + extent - before - size)
        for size, count, extent, step, (before, _) in geometry
    ]
    cropped = pad_spatial(b, x, [(min(before, 0), min(after, 0)) for before, after in sides])
    return cropped, window.padded((max(before, 0), max(after, 0)) for before, after in sides)


def pad_spatial(b: Builder, x: Value, sides: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """Pads, or crops, the middle axes of (N, *spatial, C)."""
    return b.pad(x, [(0, 0), *sides, (0, 0)], fill)
