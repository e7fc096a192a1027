"""Running sums and products, in a number of steps that is logarithmic in the axis's length."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.slicing import pad_axis


def doubling_distances(length: int) -> Iterator[int]:
    """Combining each element with the one at each of these distances before it makes a scan."""
    return (1 << step for step in range(max(length - 1, 0).bit_length()))


def shifted(b: Builder, x: Value, axis: int, distance: int, fill: float) -> Value:
    """`x` moved toward the end of `axis`, or toward its start by a negative `distance`."""
    if abs(distance) >= x.shape[axis]:
        return b.full(x.shape, fill, x.dtype)
    return pad_axis(b, x, axis, distance, -distance, fill)


def cumulative(
    b: Builder, x: Value, axis: int, *, product: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    """The running sum, or `product`, accumulated in 32 bits."""
    combine, identity = (b.mul, 1) if product else (b.add, 0)
    direction = -1 if reverse else 1
    total = shifted(b, widened(b, x), axis, direction * exclusive, identity)
    if total.data is not None:
        ordered = np.flip(total.data, axis) if reverse else total.data
        running = (np.cumprod if product else np.cumsum)(ordered, axis, ordered.dtype)
        return b.const(np.flip(running, axis) if reverse else running, x.dtype)
    for distance in doubling_distances(x.shape[axis]):
        total = combine(total, shifted(b, total, axis, direction * distance, identity))
    return b.cast(total, x.dtype)
