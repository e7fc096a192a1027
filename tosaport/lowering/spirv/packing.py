"""A kernel's constants, laid out in one buffer in the order that the kernel reads them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tosaport.ir import Array
from tosaport.lowering.spirv.opcodes import BuiltIn
from tosaport.lowering.spirv.scalar.code import BUILT_IN, Node, reachable
from tosaport.lowering.spirv.scalar.indices import Index, Terms, combine, strides_of
from tosaport.lowering.spirv.storage import VECTOR_BYTES
from tosaport.lowering.spirv.terms import Constant


class BindingTooLarge(Exception):
    """The kernel touches more of some buffer than one binding holds."""


class _Piece(NamedTuple):
    start: int
    """In elements."""
    bounds: tuple[int, int] | None
    """The least and greatest element, for integers."""


class ConstantPool:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._arrays: list[Array] = []
        self._size = 0
        self._pieces: dict[tuple[object, ...], _Piece] = {}

    def to_array(self) -> Array:
        return self._arrays[0] if len(self._arrays) == 1 else np.concatenate(self._arrays)

    def place(
        self, constant: Constant, addresses: Sequence[Index]
    ) -> tuple[list[Index], tuple[int, int] | None]:
        """Where the pool has these elements, and bounds on their values."""
        terms = addresses[0].terms
        low, high = min(at.low for at in addresses), max(at.high for at in addresses)
        low, high = max(low, 0), min(high, constant.type.size - 1)
        if all(at.terms == terms for at in addresses):
            offsets = tuple(dict.fromkeys(at.offset for at in addresses))
            # With the invocation's own variables last, neighbouring invocations read neighbouring words.
            terms = tuple(sorted(terms, key=lambda term: _differs_within_workgroup(term[0])))
            counts = [node.high - node.low + 1 for node, _ in terms]
            is_in_order = len(offsets) == 1 and [factor for _, factor in terms] == strides_of(counts)
            # Overlapping windows would repeat elements many times.
            if not is_in_order and math.prod(counts) * len(offsets) <= 2 * (high - low + 1):
                return self._packed(constant, addresses, terms, offsets, counts)
        key = (constant, low, high)
        if key not in self._pieces:
            self._check_room((high - low + 1) * constant.data.itemsize)
            self._pieces[key] = self._append(constant.data.reshape(-1)[low : high + 1])
        start, bounds = self._pieces[key]
        return [at.plus(start - low) for at in addresses], bounds

    def _packed(
        self,
        constant: Constant,
        addresses: Sequence[Index],
        terms: Terms,
        offsets: tuple[int, ...],
        counts: list[int],
    ) -> tuple[list[Index], tuple[int, int] | None]:
        """One row for each value of the addresses' variables, which holds what a tile reads then."""
        itemsize = constant.data.itemsize
        width = _aligned_width(len(offsets), itemsize)
        key = (constant, offsets, *((node.low, node.high, factor) for node, factor in terms))
        if key not in self._pieces:
            self._check_room(math.prod(counts) * width * itemsize)
            rows = np.zeros(1, np.int64)
            for node, factor in terms:
                rows = np.add.outer(rows, np.arange(node.low, node.high + 1) * factor).ravel()
            self._pieces[key] = self._append(_gather(constant.data, rows, np.resize(offsets, width)))
        start, bounds = self._pieces[key]
        moved = tuple(
            (node, stride * width) for (node, _), stride in zip(terms, strides_of(counts), strict=True)
        )
        start -= sum(node.low * factor for node, factor in moved)
        columns = {offset: column for column, offset in enumerate(offsets)}
        row = combine([(Index(moved), 1)], start)
        return [row.plus(columns[at.offset]) for at in addresses], bounds

    def _check_room(self, size: int) -> None:
        if self._size + size + VECTOR_BYTES > self._max_bytes:
            raise BindingTooLarge

    def _append(self, elements: Array) -> _Piece:
        bounds = (int(elements.min()), int(elements.max())) if elements.dtype.kind == "i" else None
        piece = _Piece(self._size // elements.itemsize, bounds)
        padding = -elements.nbytes % VECTOR_BYTES
        self._arrays += [
            np.ascontiguousarray(elements).view(np.uint8),
            *[np.zeros(padding, np.uint8)] * bool(padding),
        ]
        self._size += elements.nbytes + padding
        return piece


def _aligned_width(count: int, itemsize: int) -> int:
    """A row's length, so that rows start on a word or a vector where that wastes little."""
    unit = VECTOR_BYTES if count * itemsize > VECTOR_BYTES else 4 if count > 2 else 1
    return count + -count % max(unit // itemsize, 1)


def _differs_within_workgroup(node: Node) -> bool:
    sources = reachable([node]) if node is not node.scope.counter else ()
    return any(
        source.opcode == BUILT_IN and source.literal == BuiltIn.LocalInvocationId for source in sources
    )


def _gather(data: Array, rows: Array, columns: Array) -> Array:
    """In blocks, so that the positions never take more memory than the data."""
    flat = np.require(data.reshape(-1), requirements=["A", "C"])
    packed = np.empty((rows.size, columns.size), data.dtype)
    block = max((1 << 16) // columns.size, 1)
    for start in range(0, rows.size, block):
        # Variables that are not independent also give rows that no invocation reads.
        flat.take(
            np.add.outer(rows[start : start + block], columns), mode="clip", out=packed[start : start + block]
        )
    return packed.ravel()
