"""Packs flatbuffer tables and vectors.

The `flatbuffers` package copies each weight into its buffer, and again whenever that grows, and packs
one field per call. Here a weight goes from its array to the stream, and a table is packed at once.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO

ALIGNMENT = 16
_U32 = struct.Struct("<I")
_PADDING = [bytes(size) for size in range(ALIGNMENT)]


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
    """Builds a file from its end, as offsets point forwards. A place is a distance from that end.

    Offsets may share what they lead to, so equal lists and attribute tables are stored once.
    """

    def __init__(self) -> None:
        self.size = 0
        self._backwards = bytearray()
        self._deferred: list[tuple[int, Callable[[BinaryIO], None]]] = []
        self._shared: dict[object, int] = {}

    def _prepend(self, chunk: bytes, alignment: int) -> int:
        padding = -(self.size + len(chunk)) % alignment
        self._backwards += _PADDING[padding] + chunk[::-1]
        self.size += padding + len(chunk)
        return self.size

    def string(self, text: str) -> int:
        data = text.encode(errors="surrogateescape")
        return self._prepend(_U32.pack(len(data)) + data + b"\0", 4)

    def ints(self, values: tuple[int, ...]) -> int:
        if values not in self._shared:
            self._shared[values] = self._prepend(struct.pack(f"<I{len(values)}i", len(values), *values), 4)
        return self._shared[values]

    def offsets(self, places: Sequence[int]) -> int:
        if not places:
            return self.ints(())
        first = self.size + -self.size % 4 + 4 * len(places)
        distances = map(operator.sub, range(first, 0, -4), places)
        return self._prepend(struct.pack(f"<{len(places) + 1}I", len(places), *distances), 4)

    def deferred_bytes(self, size: int, write: Callable[[BinaryIO], None]) -> int:
        """An aligned vector of `size` bytes, which `write` supplies when the file is written."""
        self.size += size
        self._prepend(b"", ALIGNMENT)  # the padding that follows it
        self._deferred.append((len(self._backwards), write))
        return self._prepend(_U32.pack(size), 4)

    def byte_vector(self, data: bytes) -> int:
        self._prepend(data, ALIGNMENT)
        return self._prepend(_U32.pack(len(data)), 4)

    def table(self, layout: Layout, *fields: int) -> int:
        if layout not in self._shared:
            self._shared[layout] = self._prepend(layout.vtable, 2)
        place = self.size + -self.size % 8 + layout.struct.size
        values = list(fields)
        for index, position in layout.offset_fields:
            values[index] = place - position - values[index]
        return self._prepend(layout.struct.pack(self._shared[layout] - place, *values), 8)

    def shared_table(self, layout: Layout, *fields: int) -> int:
        if (key := (layout, fields)) not in self._shared:
            self._shared[key] = self.table(layout, *fields)
        return self._shared[key]

    def finish(self, root: int, identifier: bytes) -> None:
        total = self.size + 8 + -(self.size + 8) % ALIGNMENT
        self._prepend(_U32.pack(total - root) + identifier, ALIGNMENT)

    def write(self, stream: BinaryIO) -> None:
        """Once only."""
        self._backwards.reverse()
        packed, start = memoryview(self._backwards), 0
        for distance_from_end, write_vector in reversed(self._deferred):
            end = len(packed) - distance_from_end
            stream.write(packed[start:end])
            write_vector(stream)
            start = end
        stream.write(packed[start:])
