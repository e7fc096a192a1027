"""Reads flatbuffer tables in place, for TFLite and TOSA files.

Generated accessors check no bounds, and importing TFLite's takes longer than converting a small model.
"""

from __future__ import annotations

import struct
from typing import Any

from tosaport.errors import ModelError

_U32 = struct.Struct("<I")
_I32 = struct.Struct("<i")
_U16 = struct.Struct("<H")
_SCALARS = {code: struct.Struct(f"<{code}") for code in "?bBhHiIqQf"}
_MOST_FIELDS = 32
_ABSENT = (0,) * _MOST_FIELDS
_TABLE_COST = 12


class _Source:
    """A file's bytes, and how much more may be unpacked from them.

    Many offsets may lead to one name, list or table, so a small file could otherwise unfold without end.
    """

    def __init__(self, data: memoryview, growth: int) -> None:
        self.data = data
        self._allowance = growth * len(data) + (1 << 20)
        self._vtables: dict[int, tuple[int, ...]] = {}

    def spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise ModelError("the file's parts are used so often that they unfold far past its own size")

    def positions(self, vtable: int) -> tuple[int, ...]:
        """Where each field lies in its table, or 0 for one that is left out."""
        if vtable not in self._vtables:
            if vtable < 0:
                raise struct.error("a table starts before the file")
            count = min(max(_U16.unpack_from(self.data, vtable)[0] - 4, 0) // 2, _MOST_FIELDS)
            self._vtables[vtable] = struct.unpack_from(f"<{count}H", self.data, vtable + 4) + _ABSENT
        return self._vtables[vtable]

    def vector(self, start: int, item_size: int) -> memoryview:
        end = start + 4 + item_size * _U32.unpack_from(self.data, start)[0]
        if end > len(self.data):
            raise struct.error("a list runs past the end of the file")
        return self.data[start + 4 : end]

    def unpacked(self, start: int, item_size: int) -> memoryview:
        """A vector that is about to be turned into objects."""
        vector = self.vector(start, item_size)
        self.spend(len(vector) + 8)
        return vector


class Table:
    """Reads a table's fields by their index. Whatever lies outside the file raises `struct.error`.

    A `code` is the `struct` module's, for one number.
    """

    __slots__ = ("_positions", "_source", "_start")

    def __init__(self, source: _Source, start: int) -> None:
        self._source, self._start = source, start
        self._positions = source.positions(start - _I32.unpack_from(source.data, start)[0])

    @classmethod
    def root(cls, data: memoryview, growth: int = 32) -> Table:
        """What is read from `data` may come to `growth` times its size."""
        return cls(_Source(data, growth), _U32.unpack_from(data)[0])

    def has(self, field: int) -> bool:
        return bool(self._positions[field])

    def has_fields_from(self, field: int) -> bool:
        return any(self._positions[field:])

    def scalar(self, field: int, code: str, default: int = 0) -> Any:
        if not (position := self._positions[field]):
            return default
        return _SCALARS[code].unpack_from(self._source.data, self._start + position)[0]

    def _follow(self, field: int) -> int:
        """Where an offset leads, or 0 if the field is left out."""
        if not (position := self._positions[field]):
            return 0
        position += self._start
        distance: int = _U32.unpack_from(self._source.data, position)[0]
        return position + distance

    def byte_vector(self, field: int) -> memoryview:
        start = self._follow(field)
        return self._source.vector(start, 1) if start else memoryview(b"")

    def raw_string(self, field: int) -> bytes:
        start = self._follow(field)
        return bytes(self._source.unpacked(start, 1)) if start else b""

    def string(self, field: int) -> str:
        return self.raw_string(field).decode(errors="surrogateescape")

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        if not (start := self._follow(field)):
            return ()
        size = _SCALARS[code].size
        vector = self._source.unpacked(start, size)
        return struct.unpack(f"<{len(vector) // size}{code}", vector)

    def ints(self, field: int) -> tuple[int, ...]:
        return self.numbers(field, "i")

    def table(self, field: int) -> Table | None:
        start = self._follow(field)
        return Table(self._source, start) if start else None

    def _items(self, field: int) -> list[int]:
        first = self._follow(field) + 4
        return [first + 4 * index + distance for index, distance in enumerate(self.numbers(field, "I"))]

    def tables(self, field: int) -> list[Table]:
        starts = self._items(field)
        self._source.spend(_TABLE_COST * len(starts))
        return [Table(self._source, start) for start in starts]

    def strings(self, field: int) -> list[str]:
        return [str(self._source.unpacked(at, 1), "utf-8", "surrogateescape") for at in self._items(field)]
