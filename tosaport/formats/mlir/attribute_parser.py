"""Parses MLIR's attributes and locations."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tosaport.formats.mlir import elements
from tosaport.formats.mlir.scanner import STRING, WORD, unescaped
from tosaport.formats.mlir.syntax import Elements, Location, Number, Opaque, Type
from tosaport.formats.mlir.type_parser import ELEMENT_TYPES, OTHER_TYPES, TypeParser
from tosaport.ir import F64, I64, DType

_NUMBER = re.compile(r"-?(?:0x[0-9a-fA-F]++|[0-9]++(?:\.[0-9]*+(?:[eE][-+]?[0-9]++)?)?)|true\b|false\b")
_SHORT_DICTIONARY = re.compile(r"\{[^{}\n]{0,400}+\}")
_SHORT_MAP = re.compile(r"<\([^<>\n]*+>[^<>\n]*+>")
_DENSE_BODY = re.compile(r"(?:[^>/]++|//[^\n]*+)*")
_COMMENT = re.compile(rb"//[^\n]*+")
_ALIASED_LOCATION = re.compile(r"loc\((#[\w$.]++)\)", re.ASCII)
_OUR_LOCATION = re.compile(rf"\(fused<{STRING.pattern}>\[{STRING.pattern}\]\)")
_FILE_POSITION = re.compile(r":([0-9]++)(?::([0-9]++))?(?: to [0-9]*+:[0-9]++)?")
ALIAS = re.compile(r"[#!][\w$.-]++", re.ASCII)


class AttributeParser(TypeParser):
    def dictionary(self) -> dict[str, Any]:
        """The result may be shared, so nothing may change it."""
        return self.remember(_SHORT_DICTIONARY, lambda: dict(self.enclosed("{}", self._entry)))

    def optional_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.sees("{") else {}

    def _entry(self) -> tuple[str, Any]:
        name = self.word_or_string()
        return name, self.attribute() if self.accept("=") else True

    def attribute(self) -> Any:
        if self.sees(("[", "{")):
            with self.nested():
                return self.dictionary() if self.sees("{") else tuple(self.enclosed("[]", self.attribute))
        if self.sees('"'):
            return self.string()
        if self.sees("@"):
            name = self.symbol()
            while self.accept("::"):
                name += "::" + self.symbol()
            return name
        if self.sees("#"):
            return self._dialect_attribute()
        if self.sees("("):
            return self.function_type()
        if self.sees("!"):
            return self.type()
        literal = self.match(_NUMBER)
        return self._keyword_attribute() if literal is None else self._number(literal)

    def _number(self, literal: re.Match[str]) -> Number | bool:
        if literal[0] in ("true", "false"):
            return literal[0] == "true"
        dtype = self.type().tensor.dtype if self.accept(":") else None
        return Number(self._value(literal, dtype or (F64 if "." in literal[0] else I64)), dtype)

    def _value(self, literal: re.Match[str], dtype: DType) -> int | float:
        try:
            value = elements.parse_number(literal[0], dtype)
        except ValueError as error:
            raise self.error(str(error), literal.start()) from None
        return float(value) if dtype.is_float else int(value)

    def _keyword_attribute(self) -> Any:
        start = self.position
        keyword = self.require(WORD, "an attribute")[0]
        if keyword in _KEYWORDS:
            return _KEYWORDS[keyword](self)
        if keyword == "tensor" or keyword in ELEMENT_TYPES or OTHER_TYPES.fullmatch(keyword):
            self.move_to(start)
            return self.type()
        # LLVM 22 writes TOSA's enumerators bare.
        return self._skip_rest(start) if self.sees("<") else keyword

    def _dialect_attribute(self) -> Any:
        """An alias, or for one such as `#tosa.nan_mode<IGNORE>` what stands between the brackets."""
        alias = self.require(ALIAS, "an attribute")
        if self.sees("<"):
            inside = self.bracketed()
            if self.accept(":"):
                self.type()
            return inside
        if alias[0] in self.aliases:
            return self.aliases[alias[0]]
        if "." not in alias[0]:
            raise self.error(f"the alias {alias[0]} is not defined", alias.start())
        return Opaque(alias[0])

    def _skip_rest(self, start: int) -> Opaque:
        if self.sees("<"):
            self.bracketed()
        if self.accept(":"):
            self.type()
        return Opaque(self.text[start : min(self.position, start + 60)].strip())

    def _array(self) -> tuple[int | float, ...]:
        self.expect("<")
        dtype = self.type().tensor.dtype
        literals = self.separated(lambda: self.require(_NUMBER, "a number")) if self.accept(":") else []
        self.expect(">")
        return tuple(self._value(literal, dtype) for literal in literals)

    def _dense(self) -> Elements:
        self.expect("<")
        start, is_hex = self.position, self.sees('"0x')
        if is_hex:
            end = self.text.find('"', start + 1)
            if end < 0:
                raise self.error("this string is never closed")
            self.move_to(end + 1)
        else:
            end = self.require(_DENSE_BODY, "numbers").end()
        type = self._elements_type()
        if type.foreign:
            return Elements(type, np.empty(0))
        try:
            if is_hex:
                return Elements(
                    type, elements.from_bytes(elements.decode_hex(self.data[start + 3 : end]), type.tensor)
                )
            return Elements(type, elements.from_literal(_COMMENT.sub(b"", self.data[start:end]), type.tensor))
        except ValueError as error:
            raise self.error(str(error), start) from None

    def _dense_resource(self) -> Elements:
        self.expect("<")
        name = self.word_or_string()
        return Elements(self._elements_type(), name)

    def _elements_type(self) -> Type:
        self.expect(">")
        self.expect(":")
        start = self.position
        # Some tools give strides as a vector.
        type = self.tensor_type(start) if self.accept_word("vector") else self.type()
        if not type.foreign and (not type.tensor.is_static or type.tensor.scalar):
            raise self.error(f"a constant needs a tensor type with a known shape; found {type}", start)
        return type

    def _affine_map(self) -> Any:
        # Only linalg files need the linalg package.
        from tosaport.formats.mlir.affine_parser import parse_affine_map

        return self.remember(_SHORT_MAP, lambda: parse_affine_map(self))

    def trailing_location(self) -> Location | str | None:
        if not self.sees("loc("):
            return None
        alias = self.match(_ALIASED_LOCATION)
        if alias is not None:
            return alias[1]
        self.expect("loc")
        return self._enclosed_location()

    def _enclosed_location(self) -> Location:
        if ours := self.match(_OUR_LOCATION):  # a file has one for nearly every op
            return Location(unescaped(ours[2]), unescaped(ours[1]))
        self.expect("(")
        location = self._location()
        self.expect(")")
        return location

    def _location(self) -> Location:
        if self.sees("#"):
            alias = self._dialect_attribute()
            return alias if isinstance(alias, Location) else Location()
        if self.accept_word("unknown"):
            return Location()
        with self.nested():
            if self.accept_word("fused"):
                return self._fused_location()
            if self.accept_word("callsite"):
                self.expect("(")
                callee = self._location()
                self.expect_word("at")
                self._location()
                self.expect(")")
                return callee
            name = self.string()
            if self.sees("("):
                self._enclosed_location()
        position = self.match(_FILE_POSITION)
        return Location(name + position[0] if position else name)

    def _fused_location(self) -> Location:
        record = None
        if self.accept("<"):
            record = self.attribute()
            self.expect(">")
        parts = self.enclosed("[]", self._location)
        name = next((part.name for part in parts if part.name is not None), None)
        return Location(name, record if isinstance(record, str) else None)


_KEYWORDS: dict[str, Callable[[AttributeParser], Any]] = {
    "affine_map": AttributeParser._affine_map,
    "array": AttributeParser._array,
    "dense": AttributeParser._dense,
    "dense_resource": AttributeParser._dense_resource,
    "loc": AttributeParser._enclosed_location,
    "unit": lambda _: True,
}
