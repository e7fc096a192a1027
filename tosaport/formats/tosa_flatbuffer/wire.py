"""Flatbuffer tables and vectors.

The `flatbuffers` package copies each weight into its buffer, and again whenever that grows, and packs
one field per call. Here a weight goes from its array to the stream, and a table is packed at once.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

from tosaport.errors import ModelError

ALIGNMENT = 16
_U32 = struct.Struct("<I")
_I32 = struct.Struct("<i")
_U16 = struct.Struct("<H")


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


class Table:
    """Reads a table's fields by their index. An offset past the file raises `struct.error`."""

    __slots__ = ("_data", "_fields", "_start")

    def __init__(self, data: memoryview, start: int) -> None:
        vtable = start - _I32.unpack_from(data, start)[0]
        if vtable < 0:
            raise damaged("a table starts before the file")
        count = min(max(_U16.unpack_from(data, vtable)[0] - 4, 0) // 2, 32)
        self._data, self._start = data, start
        self._fields: tuple[int, ...] = struct.unpack_from(f"<{count}H", data, vtable + 4)

    @classmethod
    def root(cls, data: memoryview) -> Table:
        return cls(data, _U32.unpack_from(data)[0])

    def scalar(self, field: int, code: str, default: int = 0) -> Any:
        if field >= len(self._fields) or not self._fields[field]:
            return default
        return struct.unpack_from("<" + code, self._data, self._start + self._fields[field])[0]

    def _follow(self, field: int) -> int | None:
        distance = self.scalar(field, "I")
        return self._start + self._fields[field] + distance if distance else None

    def _vector_at(self, start: int, item_size: int) -> memoryview:
        end = start + 4 + item_size * _U32.unpack_from(self._data, start)[0]
        if end > len(self._data):
            raise damaged("a list runs past its end")
        return self._data[start + 4 : end]

    def vector(self, field: int, item_size: int = 1) -> memoryview:
        start = self._follow(field)
        return self._data[:0] if start is None else self._vector_at(start, item_size)

    def string(self, field: int) -> str:
        return str(self.vector(field), errors="surrogateescape")

    def ints(self, field: int) -> tuple[int, ...]:
        return tuple(self.vector(field, 4).cast("i"))

    def table(self, field: int) -> Table | None:
        start = self._follow(field)
        return None if start is None else Table(self._data, start)

    def _items(self, field: int) -> Iterator[int]:
        start = self._follow(field)
        if start is not None:
            for index, distance in enumerate(self._vector_at(start, 4).cast("I"), start=1):
                yield start + 4 * index + distance

    def tables(self, field: int) -> list[Table]:
        return [Table(self._data, start) for start in self._items(field)]

    def strings(self, field: int) -> list[str]:
        return [str(self._vector_at(start, 1), errors="surrogateescape") for start in self._items(field)]
