"""Two ways to sum the products of two operands' views: as matrices, and with channels as lanes.

Each takes and gives arrays with one axis per loop, and holds filters that it has laid out once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tosaport.ir import Array
from tosaport.lowering.linalg.structured import Generic
from tosaport.runtime.linalg.access import Tiles, part
from tosaport.tosa.accumulation import exact_matmul

_MAX_PATCH_ELEMENTS = 1 << 18
"""How much of a convolution's overlapping windows is copied out at a time."""

_MAX_DEPTHWISE_MULTIPLIER = 8


class Loops:
    """A contraction's loops, sorted by the operands that use them into those of a batched matrix product."""

    def __init__(self, generic: Generic) -> None:
        self.extents = generic.extents
        left, right = (indexing.loops for indexing in generic.maps[:2])
        # Orders come from the operands, not the loops, so that renumbering loops cannot change a rounding.
        kept = generic.maps[-1].projected_loops or ()
        walked = dict.fromkeys(loop for result in generic.maps[1].results for loop in sorted(result.loops))
        self.batch = [loop for loop in kept if loop in left and loop in right]
        self.rows = [loop for loop in kept if loop not in right]
        self.columns = [loop for loop in kept if loop not in left]
        self.summed = [loop for loop in walked if loop not in kept]
        self.depth = self.count(self.summed)
        self.result_shape = [extent if loop in kept else 1 for loop, extent in enumerate(self.extents)]
        # Each channel's matrices would be too small for BLAS.
        self.is_depthwise = (
            self.count(self.batch) > 1
            and self.count(self.columns) <= _MAX_DEPTHWISE_MULTIPLIER
            and {result.loop for result in generic.maps[0].results}.isdisjoint(self.summed)
        )
        patches = tuple(extent if loop in left else 1 for loop, extent in enumerate(self.extents))
        overlap = math.prod(patches) > generic.inputs[0].size
        self.tiles = Tiles(patches, _MAX_PATCH_ELEMENTS, self.rows if overlap else ())

    def count(self, loops: Sequence[int]) -> int:
        return math.prod(self.extents[loop] for loop in loops)


class MatrixProduct:
    """With `largest_product`, the operands are integers in f32 whose sums f32 might not hold."""

    def __init__(self, loops: Loops, filters: Array, largest_product: int | None) -> None:
        self._loops, self._largest_product = loops, largest_product
        matrices = filters.transpose(*loops.batch, *loops.summed, *loops.columns, *loops.rows)
        matrices = matrices.reshape(-1, loops.depth, loops.count(loops.columns))
        self._matrices = matrices if matrices[0].flags.forc else np.ascontiguousarray(matrices)
        self._to_patches = (*loops.batch, *loops.rows, *loops.summed, *loops.columns)
        self._from_product = tuple(np.argsort([*loops.batch, *loops.rows, *loops.columns, *loops.summed]))
        self._last_axes = [loops.result_shape[loop] for loop in (*loops.columns, *loops.summed)]

    def __call__(self, left: Array) -> Array:
        if not self._loops.tiles.steps:
            return self._multiply(left)
        tiles = iter(self._loops.tiles)
        first = next(tiles)
        block = self._multiply(part(left, first))
        total = np.empty_like(block, shape=self._loops.result_shape)
        total[first] = block
        for tile in tiles:
            total[tile] = self._multiply(part(left, tile))
        return total

    def _multiply(self, left: Array) -> Array:
        windows = left.transpose(self._to_patches)
        patches = windows.reshape(len(self._matrices), -1, self._loops.depth)
        if self._largest_product is None:
            product: Array = np.matmul(patches, self._matrices)
        else:
            product = exact_matmul(patches, self._matrices, self._largest_product)
        first_axes = windows.shape[: windows.ndim - len(self._last_axes)]
        return product.reshape(*first_axes, *self._last_axes).transpose(self._from_product)


class DepthwiseProduct:
    def __init__(self, loops: Loops, filters: Array) -> None:
        self._loops = loops
        # The innermost row loop and the channels come last: see `_sum`.
        self._order = [*loops.columns, *loops.rows[:-1], *loops.summed, *loops.rows[-1:], *loops.batch]
        self._filters = np.ascontiguousarray(filters.transpose(self._order))
        self._labels = [self._order.index(loop) for loop in range(len(self._order))]
        self._kept = [label for label, loop in enumerate(self._order) if loop not in loops.summed]

    def __call__(self, left: Array) -> Array:
        windows, loops = left.transpose(self._order), self._loops
        shape = [loops.result_shape[loop] for loop in self._order]
        if loops.count(loops.columns) == 1:
            return self._sum(windows, self._filters).reshape(shape).transpose(self._labels)
        total = np.empty(loops.result_shape, left.dtype)
        for tile in Tiles(self._filters.shape, 1, range(len(loops.columns))):
            target = total.transpose(self._order)[tile]
            target[...] = self._sum(windows, self._filters[tile]).reshape(target.shape)
        return total

    def _sum(self, windows: Array, filters: Array) -> Array:
        labels, kept = list(range(windows.ndim)), self._kept
        is_one_run = windows.strides[-2:] == (windows.shape[-1] * windows.itemsize, windows.itemsize)
        if is_one_run and self._loops.rows and len(self._loops.batch) == 1:
            # With a unit stride, columns and channels are one run in memory, which einsum does much faster.
            filters = filters.repeat(windows.shape[-2], axis=-2).reshape(*filters.shape[:-2], -1)
            windows = windows.reshape(*windows.shape[:-2], -1)
            labels, kept = labels[:-1], kept[:-1]
        return np.asarray(np.einsum(windows, labels, filters, labels, kept))
