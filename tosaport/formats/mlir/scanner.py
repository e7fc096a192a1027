"""Steps through MLIR text, and says where it is wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tosaport.errors import ModelError, Problem, UnsupportedError

MAX_NESTING = 64
"""Of regions, attributes, types and affine expressions together."""

_Item = TypeVar("_Item")

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# No pattern repeats a group possessively, which Python gets wrong before 3.11.5.
_skip_blanks = re.compile(r"(?:[ \t\r\n]++|//[^\n]*+)*").match
_NEXT_TOKEN = re.compile(r'[%#!@^]?[\w$.]{1,40}|"[^"\n]{0,40}"?|[\x80-\xff]{1,4}|.', re.ASCII | re.DOTALL)
STRING = re.compile(r'"((?:[^"\\\n]++|\\["\\nt]|\\[0-9a-fA-F]{2})*)"')
_ESCAPE = re.compile(r"\\([0-9a-fA-F]{2}|.)")
_ESCAPED = {"n": "\n", "t": "\t", '"': '"', "\\": "\\"}
_BRACKET = re.compile(r'->|>=|[<>]|"(?:[^"\\\n]++|\\.)*"')
_INTEGER = re.compile(r"-?[0-9]{1,19}(?![0-9])")
WORD = re.compile(r"[A-Za-z_][\w$.]*+", re.ASCII)


class Scanner:
    """`position` is always at the start of a token.

    `text` has one character per byte of `data`, so a position holds for both.
    """

    def __init__(self, data: memoryview) -> None:
        self.data = data[3:] if data[:3] == _BYTE_ORDER_MARK else data
        self.text = str(self.data, "latin-1")
        self.position = 0
        self.remembered: dict[tuple[re.Pattern[str], str], Any] = {}
        self._nesting = 0
        self._counted = (0, 1)
        self.move_to(0)

    def move_to(self, position: int) -> None:
        self.position = _skip_blanks(self.text, position).end()  # type: ignore[union-attr]

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def sees(self, start: str | tuple[str, ...]) -> bool:
        return self.text.startswith(start, self.position)

    def accept(self, token: str) -> bool:
        if not self.text.startswith(token, self.position):
            return False
        self.move_to(self.position + len(token))
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'")

    def accept_word(self, word: str) -> bool:
        found = WORD.match(self.text, self.position)
        return found is not None and found[0] == word and self.accept(word)

    def expect_word(self, word: str) -> None:
        if not self.accept_word(word):
            raise self.expected(f"'{word}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found is not None:
            self.move_to(found.end())
        return found

    def require(self, pattern: re.Pattern[str], description: str) -> re.Match[str]:
        found = self.match(pattern)
        if found is None:
            raise self.expected(description)
        return found

    def word(self) -> str:
        return self.require(WORD, "a name")[0]

    def integer(self) -> int:
        return int(self.require(_INTEGER, "an integer")[0])

    def string(self) -> str:
        return unescaped(self.require(STRING, "a string that ends on its line, with known escapes")[1])

    def word_or_string(self) -> str:
        return self.string() if self.sees('"') else self.word()

    def symbol(self) -> str:
        self.expect("@")
        return self.word_or_string()

    def bracketed(self) -> str:
        """Skips from `<` to its `>`, and returns the text between."""
        start, depth = self.position, 0
        for bracket in _BRACKET.finditer(self.text, start):
            depth += {"<": 1, ">": -1}.get(bracket[0], 0)
            if depth == 0:
                self.move_to(bracket.end())
                return self.text[start + 1 : bracket.start()].strip()
        raise self.error("this '<' is never closed", start)

    def separated(self, item: Callable[[], _Item]) -> list[_Item]:
        """One or more items with commas between."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], _Item]) -> list[_Item]:
        """Any number of items with commas between, in `brackets` such as "()"."""
        self.expect(brackets[0])
        if self.accept(brackets[1]):
            return []
        items = self.separated(item)
        if not self.accept(brackets[1]):
            raise self.expected(f"',' or '{brackets[1]}'")
        return items

    def remember(self, extent: re.Pattern[str], parse: Callable[[], _Item]) -> _Item:
        """Calls `parse`, unless it has read the same text before. Most types and attributes repeat.

        `extent` guesses how far `parse` will go, and must match only text that nothing could continue.
        """
        guess = extent.match(self.text, self.position)
        if guess is None:
            return parse()
        key = (extent, guess[0])
        if key in self.remembered:
            self.move_to(guess.end())
            known: _Item = self.remembered[key]
            return known
        result = parse()
        if self.position == _skip_blanks(self.text, guess.end()).end():  # type: ignore[union-attr]
            self.remembered[key] = result
        return result

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._nesting >= MAX_NESTING:
            raise self.error(f"the text is nested more than {MAX_NESTING} deep")
        self._nesting += 1
        yield
        self._nesting -= 1

    def line_of(self, position: int) -> int:
        """Counts on from the last call, so that asking about each op in turn takes linear time."""
        start, line = self._counted
        line += self.text.count("\n", start, position) - self.text.count("\n", position, start)
        self._counted = (position, line)
        return line

    def error(self, message: str, position: int | None = None) -> ModelError:
        position = self.position if position is None else position
        before = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        column = len(before.encode("latin-1").decode(errors="replace")) + 1
        return ModelError(f"line {self.line_of(position)}, column {column}: {message}")

    def expected(self, description: str) -> ModelError:
        token = _NEXT_TOKEN.match(self.text, self.position)
        found = repr(token[0].encode("latin-1").decode(errors="replace")) if token else "the end of the file"
        return self.error(f"expected {description}; found {found}")

    def problem(self, what: str, position: int, found: str, todo: str = "") -> Problem:
        return Problem("", f"{what} at line {self.line_of(position)}", found, todo)

    def unsupported(self, what: str, position: int, found: str, todo: str = "") -> UnsupportedError:
        return UnsupportedError([self.problem(what, position, found, todo)])


def unescaped(text: str) -> str:
    """What the inside of a string literal stands for."""
    if "\\" in text:
        plain = text.replace('\\"', '"') if '\\"' in text else text.replace("\\22", '"')
        text = _ESCAPE.sub(_character, text) if "\\" in plain else plain
    return text if text.isascii() else text.encode("latin-1").decode(errors="surrogateescape")


def _character(escape: re.Match[str]) -> str:
    return _ESCAPED.get(escape[1]) or chr(int(escape[1], 16))
