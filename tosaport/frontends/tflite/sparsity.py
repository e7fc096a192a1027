"""Where the stored elements of a sparse constant belong."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tosaport.formats.flatbuffer import Table
from tosaport.frontends.tflite import schema
from tosaport.ir import Array, Shape


class _Level(NamedTuple):
    """One level of the traversal: every index in turn, or those that `segments` and `indices` list."""

    is_dense: bool
    dense_size: int
    segments: Array
    indices: Array


class Sparsity(NamedTuple):
    order: tuple[int, ...]
    block_axes: tuple[int, ...]
    levels: list[_Level]

    @classmethod
    def read(cls, table: Table) -> Sparsity:
        field = schema.SparsityParameters
        levels = [_read_level(level) for level in table.tables(field.DIM_METADATA)]
        return cls(table.ints(field.TRAVERSAL_ORDER), table.ints(field.BLOCK_MAP), levels)

    def positions(self, shape: Shape) -> Array:
        """Each element's place in the flattened dense tensor. Raises ValueError if `shape` does not fit."""
        sizes, strides = self._blocked(shape)
        positions = np.zeros(1, np.int64)
        for level, axis in zip(self.levels, self.order, strict=True):
            if level.is_dense:
                positions = (positions[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
                continue
            counts, indices = np.diff(level.segments), level.indices
            if counts.sum() != indices.size or not np.all((indices >= 0) & (indices < sizes[axis])):
                raise ValueError
            positions = np.repeat(positions, counts) + indices * strides[axis]
        return positions

    def _blocked(self, shape: Shape) -> tuple[list[int], list[int]]:
        """The sizes and strides of the dense tensor, with one more axis for each that is cut into blocks."""
        rank = len(shape) + len(self.block_axes)
        if sorted(self.order) != list(range(rank)) or len(self.levels) != rank:
            raise ValueError
        sizes = list(shape)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        for axis in self.block_axes:
            block = self.levels[self.order.index(len(sizes))].dense_size
            if not 0 <= axis < len(shape) or block < 1 or sizes[axis] % block:
                raise ValueError
            sizes.append(block)
            strides.append(strides[axis])
            sizes[axis] //= block
            strides[axis] *= block
        return sizes, strides


def _read_level(table: Table) -> _Level:
    field = schema.DimensionMetadata

    def vector(kind_field: int, values_field: int) -> Array:
        code = schema.SPARSE_INDEX_CODES.get(table.scalar(kind_field, "B"))
        holder = table.table(values_field)
        return np.array(holder.numbers(0, code) if holder and code else (), np.int64)

    return _Level(
        table.scalar(field.FORMAT, "b") == 0,
        table.scalar(field.DENSE_SIZE, "i"),
        vector(field.ARRAY_SEGMENTS_TYPE, field.ARRAY_SEGMENTS),
        vector(field.ARRAY_INDICES_TYPE, field.ARRAY_INDICES),
    )
