"""Sums of products through BLAS, whatever their maps. Integers are exact."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tosaport.ir import BOOL, I64, Array
from tosaport.ir.interpreter import Frame, Kernel
from tosaport.lowering.linalg.matchers import BodyMatch, match_body
from tosaport.lowering.linalg.scalars import scalar_function
from tosaport.lowering.linalg.structured import Generic
from tosaport.runtime.linalg.access import part, tiles, to_result, viewer
from tosaport.runtime.linalg.formula import function_of
from tosaport.runtime.linalg.generic import has_plain_output
from tosaport.tosa.accumulation import F32_EXACT_INTEGERS, exact_matmul
from tosaport.tosa.numerics import widened

_F64_EXACT_INTEGERS = 1 << 53

_MAX_PATCH_ELEMENTS = 1 << 20
"""How much of a convolution's overlapping windows is copied out at a time."""

_MAX_DEPTHWISE_MULTIPLIER = 8


def contraction_kernel(generic: Generic) -> Kernel | None:
    match = match_body(generic)
    if not isinstance(match, BodyMatch) or match.combiner != "product" or not has_plain_output(generic):
        return None
    left, right = (indexing.loops for indexing in generic.maps[:2])
    is_paired = {*generic.reduction_loops} <= left & right and len(left | right) == len(generic.iterators)
    return _Contraction(generic, match) if is_paired and generic.inits[0].dtype is not BOOL else None


class _Factor:
    """The input or the filter: cast, and less its zero point."""

    def __init__(self, generic: Generic, match: BodyMatch, position: int) -> None:
        self._dtype = generic.inits[0].dtype
        self._positions = range(position, len(generic.inputs), 2)
        self._casts = [match.casts[at] for at in self._positions]
        self._range = self._dtype.min, self._dtype.max
        if self._casts[0] and self._casts[0][-1].name in ("arith.extsi", "arith.extui"):
            *earlier, last = self._casts[0]
            stored = last.inputs[0].dtype
            if last.name == "arith.extui":
                self._range = 0, stored.max - stored.min
            elif stored is not BOOL:  # widening it first would only cost a pass
                self._range, self._casts[0] = (stored.min, stored.max), tuple(earlier)
        self.is_constant = all(generic.inputs[at].data is not None for at in self._positions)
        self.view = viewer(generic.maps[position], generic.extents)

    def _cast(self, arrays: Sequence[Array], which: int) -> Array:
        array = arrays[self._positions[which]]
        for cast in self._casts[which]:
            array = function_of(cast)(array)
        return array

    def _zero_point(self, arrays: Sequence[Array]) -> int:
        return int(self._cast(arrays, 1)) if len(self._positions) > 1 else 0

    def magnitude(self, arrays: Sequence[Array]) -> int:
        """A bound on an integer factor."""
        zero_point = self._zero_point(arrays)
        return max(abs(end - zero_point) for end in self._range)

    def numbers(self, arrays: Sequence[Array], carrier: type) -> Array:
        array = self._cast(arrays, 0)
        if not self._dtype.is_float:
            zero_point = self._zero_point(arrays)
            array = array.astype(carrier)
            return np.subtract(array, zero_point, out=array) if zero_point else array
        if len(self._positions) > 1:
            array = scalar_function("arith.subf", self._dtype, self._dtype)(array, self._cast(arrays, 1))
        return np.require(widened(array), requirements="A")


class _Contraction:
    """Sorts the loops by the factors that use them into those of a batched matrix product."""

    def __init__(self, generic: Generic, match: BodyMatch) -> None:
        self._generic, self._extents = generic, generic.extents
        self._left, self._right = (_Factor(generic, match, position) for position in (0, 1))
        self._constant_right: dict[type, Array] = {}
        left, right = (indexing.loops for indexing in generic.maps[:2])
        # Orders come from the operands, not the loops, so that renumbering loops cannot change a rounding.
        kept = generic.maps[-1].projected_loops or ()
        walked = dict.fromkeys(loop for result in generic.maps[1].results for loop in sorted(result.loops))
        self._batch = [loop for loop in kept if loop in left and loop in right]
        self._rows = [loop for loop in kept if loop not in right]
        self._columns = [loop for loop in kept if loop not in left]
        self._summed = [loop for loop in walked if loop not in kept]
        self._depth = self._count(self._summed)
        bare = {result.loop for result in generic.maps[0].results}
        self._is_depthwise = (
            self._count(self._batch) > 1
            and self._count(self._columns) <= _MAX_DEPTHWISE_MULTIPLIER
            and bare.isdisjoint(self._summed)
        )
        patch_extents = tuple(extent if loop in left else 1 for loop, extent in enumerate(self._extents))
        overlaps = math.prod(patch_extents) > generic.inputs[0].size
        self._tiles = tiles(patch_extents, _MAX_PATCH_ELEMENTS, self._rows if overlaps else ())

    def _count(self, loops: Sequence[int]) -> int:
        return math.prod(self._extents[loop] for loop in loops)

    def __call__(self, _: Frame, arrays: list[Array]) -> Sequence[Array]:
        (init,) = self._generic.inits
        largest = (
            None if init.dtype.is_float else self._left.magnitude(arrays) * self._right.magnitude(arrays)
        )
        carrier = self._carrier(largest)
        left, right = self._left.view(self._left.numbers(arrays, carrier)), self._filters(arrays, carrier)
        if self._is_depthwise:
            total = self._depthwise(left, right)
        else:
            total = self._in_tiles(left, right, largest if carrier is np.float32 else None)
        total = to_result(total, self._generic.maps[-1], init.shape)
        start = arrays[-1]
        if any(start.strides) or start.flat[0] != 0:
            total = total + widened(start) if largest is None else total.astype(np.int64) + start
        if largest is None or (total.dtype == init.dtype.numpy and largest * self._depth <= init.dtype.max):
            return [np.asarray(total, init.dtype.numpy)]
        if total.dtype.kind == "f":
            total = total.astype(np.int32 if carrier is np.float32 else np.int64)
        return [np.asarray(scalar_function("arith.trunci", I64, init.dtype)(total))]

    def _carrier(self, largest: int | None) -> type:
        """The quickest numpy type in which the sums are exact. int64 wraps, as linalg's integers do."""
        if largest is None:
            return np.float32
        if largest * self._depth > _F64_EXACT_INTEGERS:
            return np.int64
        terms = self._depth if self._is_depthwise else min(self._depth, 64)
        return np.float32 if largest * terms <= F32_EXACT_INTEGERS else np.float64

    def _filters(self, arrays: Sequence[Array], carrier: type) -> Array:
        if carrier in self._constant_right:
            return self._constant_right[carrier]
        filters = self._right.view(self._right.numbers(arrays, carrier))
        if self._is_depthwise:
            filters = _laid_out(filters, [*self._rows, *self._columns, *self._summed, *self._batch])
        else:
            filters = filters.transpose(*self._batch, *self._summed, *self._columns, *self._rows)
            filters = filters.reshape(-1, self._depth, self._count(self._columns))
            filters = filters if filters[0].flags.forc else np.ascontiguousarray(filters)
        if self._right.is_constant:
            self._constant_right[carrier] = filters
        return filters

    def _in_tiles(self, left: Array, filters: Array, largest: int | None) -> Array:
        if len(self._tiles) == 1:
            return self._multiply(left, filters, largest)
        total = None
        for tile in self._tiles:
            block = self._multiply(part(left, tile), filters, largest)
            if total is None:
                shape = [1 if loop in self._summed else extent for loop, extent in enumerate(self._extents)]
                total = np.empty_like(block, shape=shape)
            total[tile] = block
        assert total is not None
        return total

    def _multiply(self, left: Array, filters: Array, largest: int | None) -> Array:
        patches = left.transpose(*self._batch, *self._rows, *self._summed, *self._columns)
        patches = patches.reshape(len(filters), -1, self._depth)
        product = np.matmul(patches, filters) if largest is None else exact_matmul(patches, filters, largest)
        shape = [left.shape[loop] for loop in (*self._batch, *self._rows)]
        shape += [self._extents[loop] for loop in self._columns] + [1] * len(self._summed)
        return product.reshape(shape).transpose(
            np.argsort([*self._batch, *self._rows, *self._columns, *self._summed])
        )

    def _depthwise(self, left: Array, filters: Array) -> Array:
        """Each channel's matrices would be too small for BLAS, so the channels run as lanes."""
        shape = [1 if loop in self._summed else extent for loop, extent in enumerate(self._extents)]
        loops = list(range(len(shape)))
        kept = [loop for loop in loops if loop not in self._summed]
        if self._count(self._columns) == 1:
            return np.asarray(np.einsum(left, loops, filters, loops, kept)).reshape(shape)
        total = np.empty(shape, left.dtype)
        for tile in tiles(filters.shape, 1, self._columns):
            target = total[tile]
            target[...] = np.einsum(left, loops, filters[tile], loops, kept).reshape(target.shape)
        return total


def _laid_out(array: Array, order: Sequence[int]) -> Any:
    """The same array, with its axes in memory in `order`."""
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))
