"""Packs flatbuffer tables and vectors.

The `flatbuffers` package copies each weight into its buffer, and again whenever that grows, and packs
one field per call. Here a weight goes from its array to the stream, and a table is packed at once.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO

ALIGNMENT = 16
_U32 = struct.Struct("<I")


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
