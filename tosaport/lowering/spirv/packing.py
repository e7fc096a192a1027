"""A kernel's constants, laid out in one buffer in the order that the kernel reads them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from tosaport.ir import Array
from tosaport.lowering.spirv.opcodes import BuiltIn
from tosaport.lowering.spirv.scalar.code import BUILT_IN, Node, reachable
from tosaport.lowering.spirv.scalar.indices import Index, combine, strides_of
from tosaport.lowering.spirv.storage import VECTOR_BYTES
from tosaport.lowering.spirv.terms import Constant


class BindingTooLarge(Exception):
    """The kernel touches more of some buffer than one binding holds."""


class _Piece(NamedTuple):
    """A table with a row for each sum of one number from each of `rows`. It holds the elements of
    `constant` at that sum plus each of `columns`."""

    constant: Constant
    rows: tuple[range, ...]
    columns: Sequence[int]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.rows)) * len(self.columns) * self.constant.data.itemsize

    def fill(self, memory: Array) -> None:
        # As opaque elements, which numpy need not first copy to an aligned place.
        flat = self.constant.flat.view(f"V{self.constant.data.itemsize}")
        table = memory.view(flat.dtype).reshape(-1, len(self.columns))
        if isinstance(self.columns, range):
            table[0] = flat[self.columns.start : self.columns.stop]
            return
        starts = np.zeros(1, np.int64)
        for numbers in self.rows:
            starts = np.add.outer(starts, np.arange(numbers.start, numbers.stop, numbers.step)).ravel()
        # In blocks, so that the positions never take more memory than the data.
        block = max((1 << 16) // len(self.columns), 1)
        for row in range(0, starts.size, block):
            # Variables that are not independent also give rows that no invocation reads, hence "clip".
            positions = np.add.outer(starts[row : row + block], self.columns)
            flat.take(positions, mode="clip", out=table[row : row + block])


class ConstantPool:
    """Only plans the layout. The bytes are made when they are saved or loaded, one pool at a time."""

    def __init__(self, max_bytes: int) -> None:
        self.size = 0
        self._max_bytes = max_bytes
        self._starts: dict[_Piece, int] = {}

    @property
    def identity(self) -> Hashable:
        """Equal for pools with the same contents."""
        return tuple((piece.constant.identity, piece.rows, piece.columns) for piece in self._starts)

    def with_constants(self, replacements: Mapping[Constant, Constant]) -> ConstantPool:
        """The same layout, of other elements."""
        pool = copy(self)
        pool._starts = {
            piece._replace(constant=replacements[piece.constant]): start
            for piece, start in self._starts.items()
        }
        return pool

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        memory = np.zeros(self.size, np.uint8)
        for piece, start in self._starts.items():
            piece.fill(memory[start : start + piece.size])
        return memory

    def place(self, constant: Constant, addresses: Sequence[Index], extent: range) -> list[Index]:
        """Where the pool has these elements, all of which lie in `extent`."""
        if all(at.terms == addresses[0].terms for at in addresses):
            packed = self._packed(constant, addresses, len(extent))
            if packed is not None:
                return packed
        start = self._start(_Piece(constant, (), extent))
        return [at.plus(start - extent.start) for at in addresses]

    def _packed(self, constant: Constant, addresses: Sequence[Index], spanned: int) -> list[Index] | None:
        """One row for each value of the addresses' variables, which holds what a tile reads then."""
        # With the invocation's own variables last, neighbouring invocations read neighbouring words.
        terms = sorted(addresses[0].terms, key=lambda term: _differs_within_workgroup(term[0]))
        rows = tuple(range(node.low * factor, (node.high + 1) * factor, factor) for node, factor in terms)
        columns = {
            offset: column for column, offset in enumerate(dict.fromkeys(at.offset for at in addresses))
        }
        strides = strides_of(list(map(len, rows)))
        is_in_order = len(columns) == 1 and [numbers.step for numbers in rows] == strides
        # Overlapping windows would repeat elements many times.
        if is_in_order or math.prod(map(len, rows)) * len(columns) > 2 * spanned:
            return None
        width = _aligned_width(len(columns), constant.data.itemsize)
        start = self._start(
            _Piece(constant, rows, (*columns, *[addresses[0].offset] * (width - len(columns))))
        )
        variables = (Index.of(node).plus(-node.low) for node, _ in terms)
        row = combine(zip(variables, (stride * width for stride in strides), strict=True), start)
        return [row.plus(columns[at.offset]) for at in addresses]

    def _start(self, piece: _Piece) -> int:
        """In elements."""
        if piece not in self._starts:
            self._starts[piece] = self.size
            self.size += piece.size + -piece.size % VECTOR_BYTES
            if self.size > self._max_bytes:
                raise BindingTooLarge
        return self._starts[piece] // piece.constant.data.itemsize


def _aligned_width(count: int, itemsize: int) -> int:
    """A row's length, so that rows start on a word or a vector where that wastes little."""
    unit = VECTOR_BYTES if count * itemsize > VECTOR_BYTES else 4 if count > 2 else 1
    return count + -count % max(unit // itemsize, 1)


def _differs_within_workgroup(node: Node) -> bool:
    sources = reachable([node])
    return any(
        source.opcode == BUILT_IN and source.literal == BuiltIn.LocalInvocationId for source in sources
    )
