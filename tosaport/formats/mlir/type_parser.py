"""Parses MLIR's types."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from tosaport.errors import unknown_name
from tosaport.formats.mlir.elements import parse_number
from tosaport.formats.mlir.scanner import WORD, Scanner
from tosaport.formats.mlir.syntax import FunctionType, Type
from tosaport.ir import DTYPES, F32, F64, INDEX, UNKNOWN, Quantization, TensorType

MAX_RANK = 32
MAX_ELEMENTS = 1 << 48

ELEMENT_TYPES = DTYPES | {f"s{name}": dtype for name, dtype in DTYPES.items() if dtype.kind == "int"}
_QUANTIZED_STORAGE = ELEMENT_TYPES | {
    f"u{dtype.bits}": dtype for dtype in DTYPES.values() if dtype.kind == "uint"
}
OTHER_TYPES = re.compile(r"memref|vector|complex|tuple|none|tf32|[su]?i[0-9]+|f(80|128|[468]E[0-9]M[0-9]\w*)")

_PLAIN_TENSOR = r"tensor<[\w?*]++>"
_PLAIN_TYPE = re.compile(_PLAIN_TENSOR)
_PLAIN_SIGNATURE = re.compile(rf"\([^()\n]*+\) -> (?:{_PLAIN_TENSOR}|\([^()\n]*+\)|[if][0-9]++(?=\s))")
_DIMENSION = re.compile(r"([0-9]{1,18}|\?)[ ]*+x")
_ANY_RANK = re.compile(r"\*[ ]*+x")
_SCALE = re.compile(r"0x[0-9A-Fa-f]{16}|-?[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?")


class TypeParser(Scanner):
    def __init__(self, data: memoryview) -> None:
        super().__init__(data)
        self.aliases: dict[str, Any] = {}

    def type(self) -> Type:
        return self.remember(_PLAIN_TYPE, self._type)

    def types(self) -> tuple[Type, ...]:
        return tuple(self.separated(self.type))

    def result_types(self) -> tuple[Type, ...]:
        """What follows an arrow."""
        return tuple(self.enclosed("()", self.type)) if self.sees("(") else (self.type(),)

    def function_type(self) -> FunctionType:
        return self.remember(_PLAIN_SIGNATURE, self._function_type)

    def _function_type(self) -> FunctionType:
        inputs = self.enclosed("()", self.type)
        self.expect("->")
        return FunctionType(tuple(inputs), self.result_types())

    def _type(self) -> Type:
        start = self.position
        if self.accept("!"):
            return self._dialect_type(self.word(), start)
        name = self.require(WORD, "a type")[0]
        if name == "tensor":
            return self.tensor_type(start)
        if name in ELEMENT_TYPES:
            return Type(TensorType((), ELEMENT_TYPES[name], scalar=True))
        if OTHER_TYPES.fullmatch(name):
            return self._foreign_type(start)
        raise self.error(str(unknown_name("type", name, ["tensor", *DTYPES])), start)

    def _foreign_type(self, start: int) -> Type:
        """Skips the type at `start`. It matters only if a value has it."""
        self.move_to(start)
        self.accept("!")
        text = self.text[start : self.require(WORD, "a type").end()]
        text += f"<{self.bracketed()}>" if self.sees("<") else ""
        return Type(TensorType((), F32, ranked=False), foreign=text[:100])

    def tensor_type(self, start: int) -> Type:
        """What follows the keyword."""
        self.expect("<")
        ranked, shape = not self.match(_ANY_RANK), []
        elements = 1
        while ranked and (dimension := self.match(_DIMENSION)):
            shape.append(UNKNOWN if dimension[1] == "?" else int(dimension[1]))
            elements *= max(shape[-1], 1)
            if len(shape) > MAX_RANK or elements > MAX_ELEMENTS:
                raise self.error(f"a tensor may have {MAX_RANK} axes and 2^48 elements", start)
        with self.nested():
            element = self._type()
        if element.foreign or self.sees(","):  # an encoding, such as a sparse layout
            return self._foreign_type(start)
        if not element.tensor.scalar:
            raise self.error(f"a tensor's elements must be numbers; found {element}", start)
        self.expect(">")
        self._check_channels(element.quantization, shape if ranked else None, start)
        return replace(element, tensor=TensorType(tuple(shape), element.tensor.dtype, ranked))

    def _check_channels(self, quantization: Quantization | None, shape: list[int] | None, start: int) -> None:
        if quantization is None or quantization.axis is None or shape is None:
            return
        axis, count = quantization.axis, len(quantization.scales)
        if not 0 <= axis < len(shape) or shape[axis] not in (count, UNKNOWN):
            raise self.error(f"the type has {count} scales along axis {axis} of shape {tuple(shape)}", start)

    def _dialect_type(self, name: str, start: int) -> Type:
        if name == "quant.uniform":
            return self._quantized_type(start)
        if name == "tosa.shape":
            self.expect("<")
            length = self.integer()
            self.expect(">")
            return Type(TensorType((max(length, 0),), INDEX), is_shape=True)
        if "." in name:
            return self._foreign_type(start)
        if f"!{name}" not in self.aliases:
            raise self.error(f"the type alias !{name} is not defined", start)
        alias: Type = self.aliases[f"!{name}"]
        return alias

    def _quantized_type(self, start: int) -> Type:
        self.expect("<")
        storage = _QUANTIZED_STORAGE.get(self.word())
        if storage is None or not storage.is_integer:
            return self._foreign_type(start)
        if self.accept("<"):  # a narrower range, which no TOSA op enforces
            self.integer()
            self.expect(":")
            self.integer()
            self.expect(">")
        self.expect(":")
        self.word()  # the type of the real values
        axis = None
        if self.accept(":"):
            if self.sees("{"):  # quantized in blocks
                return self._foreign_type(start)
            axis = self.integer()
        self.expect(",")
        pairs = [self._scale()] if axis is None else self.enclosed("{}", self._scale)
        self.expect(">")
        if not pairs or not all(scale > 0 and storage.min <= point <= storage.max for scale, point in pairs):
            raise self.error(
                f"a quantized type needs positive scales, and zero points that fit {storage}", start
            )
        scales, zero_points = zip(*pairs, strict=True)
        quantization = Quantization(scales, zero_points, axis if len(scales) > 1 else None)
        return Type(TensorType((), storage, scalar=True), quantization)

    def _scale(self) -> tuple[float, int]:
        scale = float(parse_number(self.require(_SCALE, "a scale")[0], F64))
        return scale, self.integer() if self.accept(":") else 0
