"""Operands as the loops see them: arrays with one axis per loop, of size 1 where a loop is not used."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tosaport.ir import Array, Shape
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.structured import Generic

Tile: TypeAlias = tuple[slice, ...]

WHOLE = slice(None)


def sliced(array: Array, spans: Iterable[slice]) -> Array:
    """Gives an array at rank 0 too, where plain indexing gives a scalar."""
    return array[tuple(spans)] if array.ndim else array


def loop_index(extents: Shape, loop: int) -> Array:
    return np.arange(extents[loop], dtype=np.int64).reshape(
        [-1 if at == loop else 1 for at in range(len(extents))]
    )


def loop_indices(extents: Shape) -> list[Array]:
    return [loop_index(extents, loop) for loop in range(len(extents))]


def viewer(indexing: AffineMap, extents: Shape) -> Callable[[Array], Array]:
    """Makes the loops' view of an operand, with no copy if the map is linear. The map must be in bounds."""
    if indexing.is_identity:
        return lambda array: array
    if indexing.is_linear:
        return _linear_viewer(indexing, extents)
    indices = tuple(result.evaluate(loop_indices(extents)) for result in indexing.results)
    return lambda array: np.asarray(array[indices])


@lru_cache(maxsize=1024)
def _linear_viewer(indexing: AffineMap, extents: Shape) -> Callable[[Array], Array]:
    shape = tuple(extent if loop in indexing.loops else 1 for loop, extent in enumerate(extents))
    if (loops := indexing.projected_loops) is not None:
        order = tuple(np.argsort(loops))
        return lambda array: array.transpose(order).reshape(shape)
    corner = [slice(result.offset, None) for result in indexing.results]
    factors = [
        [result.coefficients.get(loop, 0) for result in indexing.results] for loop in range(len(shape))
    ]

    @lru_cache(maxsize=4)
    def layout(strides: Shape) -> tuple[int, list[int]]:
        start = sum(result.offset * stride for result, stride in zip(indexing.results, strides, strict=True))
        return start, [sum(map(int.__mul__, row, strides)) for row in factors]

    def strided(array: Array) -> Array:
        start, steps = layout(array.strides)
        if array.flags.c_contiguous:
            return np.ndarray(shape, array.dtype, array, start, steps)
        # as_strided is far slower, and cannot carry the dtypes that ml_dtypes adds.
        bits = sliced(array, corner).view(f"u{array.itemsize}")
        return np.lib.stride_tricks.as_strided(bits, shape, steps, writeable=False).view(array.dtype)

    return strided


class Tiles:
    """Cuts the outer loops until a tile has about `limit` iterations. Tiles come in the loops' order."""

    def __init__(self, extents: Shape, limit: int, splittable: Iterable[int] | None = None) -> None:
        self._extents = extents
        self.steps: dict[int, int] = {}
        """For each loop that is cut, how much of it a tile has."""
        size = math.prod(extents)
        for loop in range(len(extents)) if splittable is None else splittable:
            if size > limit and extents[loop] > 1:
                count = -(-size // limit)
                self.steps[loop] = -(-extents[loop] // count)
                size = size // extents[loop] if self.steps[loop] == 1 else limit

    def __iter__(self) -> Iterator[Tile]:
        tile = [WHOLE] * len(self._extents)
        for starts in itertools.product(*(range(0, self._extents[at], n) for at, n in self.steps.items())):
            for (loop, step), start in zip(self.steps.items(), starts, strict=True):
                tile[loop] = slice(start, start + step)
            yield tuple(tile)


def part(view: Array, tile: Tile) -> Array:
    """What a tile sees of `view`."""
    return sliced(view, [span if size > 1 else WHOLE for span, size in zip(tile, view.shape, strict=True)])


def has_plain_output(generic: Generic) -> bool:
    """Whether there is one result, with an axis for each parallel loop."""
    loops = generic.maps[-1].projected_loops
    if len(generic.inits) != 1 or loops is None:
        return False
    return sorted((*loops, *generic.reduction_loops)) == list(range(len(generic.iterators)))


def to_result(array: Array, indexing: AffineMap, shape: Shape) -> Array:
    """The result whose view through a projection is `array`."""
    loops = indexing.projected_loops
    assert loops is not None
    if not indexing.is_identity:
        dropped = [loop for loop in range(array.ndim) if loop not in loops]
        array = array.transpose(*loops, *dropped).reshape([array.shape[loop] for loop in loops])
    return array if array.shape == shape else np.broadcast_to(array, shape)
