"""Flatbuffer tables and vectors.

The `flatbuffers` package copies each weight into its buffer, and again whenever that grows, and packs
one field per call. Here a weight goes from its array to the stream, and a table is packed at once.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from tosaport.errors import ModelError

ALIGNMENT = 16
_U32 = struct.Struct("<I")
_I32 = struct.Struct("<i")
_U16 = struct.Struct("<H")
_MOST_FIELDS = 16
_ABSENT = (0,) * _MOST_FIELDS


class Layout:
    """A table's fields, in the schema's order: a `struct` code, ">" for an offset or "-" if left out."""

    def __init__(self, codes: str) -> None:
        self.codes = codes
        written = ["I" if code == ">" else "0x" if code == "-" else code for code in codes]
        packed, positions = "<i", []
        for code in written:
            size = struct.calcsize("<" + code)
            packed += f"{-struct.calcsize(packed) % max(size, 1)}x"
            positions.append(struct.calcsize(packed) if size else 0)
            packed += code
        self.struct = struct.Struct(f"{packed}{-struct.calcsize(packed) % 8}x")
        self.vtable = struct.pack(f"<{len(codes) + 2}H", 2 * len(codes) + 4, self.struct.size, *positions)
        given = [(code, position) for code, position in zip(codes, positions, strict=True) if code != "-"]
        self.offset_fields = [(index, at) for index, (code, at) in enumerate(given) if code == ">"]


class Packer:
    """Builds a file from its end, as offsets point forwards. A place is a distance from that end."""

    def __init__(self) -> None:
        self.size = 0
        self._chunks: list[bytes | Callable[[BinaryIO], None]] = []
        self._places: dict[object, int] = {}

    def _prepend(self, chunk: bytes, alignment: int) -> int:
        chunk += bytes(-(self.size + len(chunk)) % alignment)
        self._chunks.append(chunk)
        self.size += len(chunk)
        return self.size

    def string(self, text: str) -> int:
        if text not in self._places:
            data = text.encode(errors="surrogateescape")
            self._places[text] = self._prepend(_U32.pack(len(data)) + data + b"\0", 4)
        return self._places[text]

    def ints(self, values: tuple[int, ...]) -> int:
        if values not in self._places:
            self._places[values] = self._prepend(struct.pack(f"<I{len(values)}i", len(values), *values), 4)
        return self._places[values]

    def offsets(self, places: Sequence[int]) -> int:
        first = self.size + -self.size % 4 + 4 * len(places)
        distances = [first - 4 * index - place for index, place in enumerate(places)]
        return self._prepend(struct.pack(f"<{len(places) + 1}I", len(places), *distances), 4)

    def strings(self, texts: Sequence[str]) -> int:
        return self.offsets([self.string(text) for text in texts])

    def deferred_bytes(self, size: int, write: Callable[[BinaryIO], None]) -> int:
        """An aligned vector of `size` bytes, which `write` supplies when the file is written."""
        self._chunks += [bytes(-(self.size + size) % ALIGNMENT), write]
        self.size += size + -(self.size + size) % ALIGNMENT
        return self._prepend(_U32.pack(size), 4)

    def byte_vector(self, data: bytes) -> int:
        self._prepend(data, 8)
        return self._prepend(_U32.pack(len(data)), 4)

    def table(self, layout: Layout, *fields: int) -> int:
        if layout not in self._places:
            self._places[layout] = self._prepend(layout.vtable, 2)
        place = self.size + -self.size % 8 + layout.struct.size
        values = list(fields)
        for index, position in layout.offset_fields:
            values[index] = place - position - values[index]
        return self._prepend(layout.struct.pack(self._places[layout] - place, *values), 8)

    def finish(self, root: int, identifier: bytes) -> None:
        total = self.size + 8 + -(self.size + 8) % ALIGNMENT
        self._prepend(_U32.pack(total - root) + identifier, ALIGNMENT)

    def write(self, stream: BinaryIO) -> None:
        for chunk in reversed(self._chunks):
            if isinstance(chunk, bytes):
                stream.write(chunk)
            else:
                chunk(stream)


def damaged(what: str) -> ModelError:
    return ModelError(f"the TOSA file is damaged or cut short: {what}; write or download it again")


class _Source:
    """A file's bytes, and how much more may be unpacked from them.

    Many offsets may lead to one name, list or region, so a small file could otherwise unfold without end.
    """

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._allowance = 32 * len(data) + (1 << 20)

    def vector(self, start: int, item_size: int) -> memoryview:
        end = start + 4 + item_size * _U32.unpack_from(self.data, start)[0]
        if end > len(self.data):
            raise damaged("a list runs past its end")
        return self.data[start + 4 : end]

    def unpacked(self, start: int, item_size: int) -> memoryview:
        """A vector that is about to be turned into objects."""
        vector = self.vector(start, item_size)
        self._allowance -= len(vector) + 8
        if self._allowance < 0:
            raise ModelError("the file's parts are used so often that they unfold far past its own size")
        return vector

    def string(self, start: int) -> str:
        return str(self.unpacked(start, 1), "utf-8", "surrogateescape")


class Table:
    """Reads a table's fields by their index. An offset past the file raises `struct.error`."""

    __slots__ = ("_fields", "_source", "_start")

    def __init__(self, source: _Source, start: int) -> None:
        data = source.data
        vtable = start - _I32.unpack_from(data, start)[0]
        if vtable < 0:
            raise damaged("a table starts before the file")
        count = min(max(_U16.unpack_from(data, vtable)[0] - 4, 0) // 2, _MOST_FIELDS)
        self._source, self._start = source, start
        self._fields: tuple[int, ...] = struct.unpack_from(f"<{count}H", data, vtable + 4) + _ABSENT

    @classmethod
    def root(cls, data: memoryview) -> Table:
        return cls(_Source(data), _U32.unpack_from(data)[0])

    def scalar(self, field: int, code: str, default: int = 0) -> Any:
        position = self._fields[field]
        return (
            struct.unpack_from("<" + code, self._source.data, self._start + position)[0]
            if position
            else default
        )

    def _follow(self, field: int) -> int:
        """Where an offset leads, or 0 if the field is left out."""
        if not (position := self._fields[field]):
            return 0
        position += self._start
        return position + int(_U32.unpack_from(self._source.data, position)[0])

    def byte_vector(self, field: int) -> memoryview:
        start = self._follow(field)
        return self._source.vector(start, 1) if start else memoryview(b"")

    def string(self, field: int) -> str:
        start = self._follow(field)
        return self._source.string(start) if start else ""

    def ints(self, field: int) -> tuple[int, ...]:
        start = self._follow(field)
        return tuple(self._source.unpacked(start, 4).cast("i")) if start else ()

    def table(self, field: int) -> Table | None:
        start = self._follow(field)
        return Table(self._source, start) if start else None

    def _items(self, field: int) -> list[int]:
        start = self._follow(field)
        distances = self._source.unpacked(start, 4).cast("I") if start else ()
        return [start + 4 * index + distance for index, distance in enumerate(distances, start=1)]

    def tables(self, field: int) -> list[Table]:
        return [Table(self._source, start) for start in self._items(field)]

    def strings(self, field: int) -> list[str]:
        return list(map(self._source.string, self._items(field)))
