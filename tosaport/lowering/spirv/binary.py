"""Writes and reads the words of a SPIR-V module, whatever it holds."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.lowering.spirv.opcodes import Opcode

MAGIC = 0x07230203
MAX_INSTRUCTION_WORDS = 0xFFFF
_HEADER_WORDS = 5


class Section(IntEnum):
    """The parts of a module, in the order that the binary must have them."""

    CAPABILITIES = auto()
    EXTENSIONS = auto()
    IMPORTS = auto()
    MEMORY_MODEL = auto()
    ENTRY_POINTS = auto()
    EXECUTION_MODES = auto()
    STRINGS = auto()
    NAMES = auto()
    ANNOTATIONS = auto()
    GLOBALS = auto()
    CODE = auto()


def string_words(text: str) -> list[int]:
    data = text.encode()
    return list(np.frombuffer(data + bytes(4 - len(data) % 4), "<u4").tolist())


def read_string(words: Sequence[int]) -> tuple[str, int]:
    """The literal string that `words` start with, and how many words it fills."""
    data, terminator, _ = np.array(words, "<u4").tobytes().partition(b"\0")
    if not terminator:
        raise ModelError("a string in the SPIR-V module has no end")
    return data.decode(errors="replace"), len(data) // 4 + 1


class ModuleBuilder:
    """Collects instructions by section. Types, constants and capabilities are declared once each."""

    def __init__(self, version: tuple[int, int]) -> None:
        self._version = version
        self._sections: dict[Section, list[int]] = {section: [] for section in Section}
        self._declared: dict[tuple[int, ...], int] = {}
        self._bound = 1

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def add(self, section: Section, opcode: int, *operands: int) -> None:
        if len(operands) >= MAX_INSTRUCTION_WORDS:
            raise Refusal(f"a SPIR-V instruction holds 65,535 words, and one needs {len(operands) + 1:,}")
        self._sections[section] += (len(operands) + 1 << 16 | opcode, *operands)

    def result(self, section: Section, opcode: int, type_id: int, *operands: int) -> int:
        """Adds an instruction that has a result type and a result, and returns the latter."""
        self._bound += 1
        self.add(section, opcode, type_id, self._bound - 1, *operands)
        return self._bound - 1

    def position(self, section: Section) -> int:
        """How many words `section` has so far."""
        return len(self._sections[section])

    def fill_in(self, section: Section, position: int, word: int) -> None:
        self._sections[section][position] = word

    def capability(self, capability: int) -> None:
        self._add_once(Section.CAPABILITIES, Opcode.Capability, capability)

    def extension(self, name: str) -> None:
        self._add_once(Section.EXTENSIONS, Opcode.Extension, *string_words(name))

    def instruction_set(self, name: str) -> int:
        return self._declare(Section.IMPORTS, Opcode.ExtInstImport, *string_words(name))

    def string(self, text: str) -> int:
        return self._declare(Section.STRINGS, Opcode.String, *string_words(text))

    def name(self, target: int, text: str) -> None:
        self.add(Section.NAMES, Opcode.Name, target, *string_words(text))

    def decorate(self, target: int, decoration: int, *operands: int) -> None:
        self._add_once(Section.ANNOTATIONS, Opcode.Decorate, target, decoration, *operands)

    def type(self, opcode: int, *operands: int) -> int:
        return self._declare(Section.GLOBALS, opcode, *operands)

    def constant(self, opcode: int, type_id: int, *operands: int) -> int:
        key = (opcode, type_id, *operands)
        if key not in self._declared:
            self._declared[key] = self.result(Section.GLOBALS, opcode, type_id, *operands)
        return self._declared[key]

    def to_bytes(self) -> bytes:
        major, minor = self._version
        words = [MAGIC, major << 16 | minor << 8, 0, self._bound, 0]
        for section in self._sections.values():
            words += section
        return np.array(words, "<u4").tobytes()

    def _declare(self, section: Section, opcode: int, *operands: int) -> int:
        key = (opcode, *operands)
        if key not in self._declared:
            self._declared[key] = self.new_id()
            self.add(section, opcode, self._declared[key], *operands)
        return self._declared[key]

    def _add_once(self, section: Section, opcode: int, *operands: int) -> None:
        if (opcode, *operands) not in self._declared:
            self._declared[opcode, *operands] = 0
            self.add(section, opcode, *operands)


class Instruction(NamedTuple):
    """`operands` are all the words after the first, so they include the result type and the result."""

    opcode: int
    operands: list[int]


class BinaryModule(NamedTuple):
    version: tuple[int, int]
    bound: int
    instructions: list[Instruction]


def read_module(data: bytes | memoryview) -> BinaryModule:
    """Cuts a binary into instructions, or raises ModelError."""
    if len(data) % 4 or len(data) < 4 * _HEADER_WORDS:
        raise ModelError(f"a SPIR-V module is five or more 32-bit words; found {len(data)} bytes")
    words = np.frombuffer(data, "<u4").tolist()
    if words[0] != MAGIC:
        raise ModelError(f"a SPIR-V module starts with {MAGIC:#010x}; found {words[0]:#010x}")
    instructions = []
    start = _HEADER_WORDS
    while start < len(words):
        end = start + (words[start] >> 16)
        if not start < end <= len(words):
            raise ModelError(f"the SPIR-V module is cut short or damaged at word {start}")
        instructions.append(Instruction(words[start] & 0xFFFF, words[start + 1 : end]))
        start = end
    return BinaryModule((words[1] >> 16 & 0xFF, words[1] >> 8 & 0xFF), words[3], instructions)
