"""Writes and reads a graph's types and constants."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tosaport.errors import ModelError, Problem, UnsupportedError
from tosaport.ir import BOOL, I32, UNKNOWN, Array, DType, TensorType, Value
from tosaport.lowering.spirv.binary import ModuleBuilder, Section
from tosaport.lowering.spirv.opcodes import Opcode
from tosaport.lowering.spirv_graph.instruction_set import ELEMENT_TYPES

INLINE_ELEMENTS = 16
"""A larger constant is an OpGraphConstantARM, whose data the container holds."""

MAX_RANK = 32
MAX_ELEMENTS = 1 << 40
MAX_COMPOSITE_ELEMENTS = 1 << 26
"""In all of a module's OpConstantComposites, which can repeat one another."""

_Kind = TypeVar("_Kind")
_DTYPES = {element.declaration: dtype for dtype, element in ELEMENT_TYPES.items()}


class DeclarationWriter:
    """Each method returns an id. `constants` collects the data that stays outside the binary."""

    def __init__(self, builder: ModuleBuilder) -> None:
        self._builder = builder
        self._tensor_types: dict[TensorType, int] = {}
        self._integers: dict[int, int] = {}
        self.constants: list[Array] = []

    def element_type(self, dtype: DType) -> int:
        declaration, capability, extension = ELEMENT_TYPES[dtype]
        if capability is not None:
            self._builder.capability(capability)
        if extension:
            self._builder.extension(extension)
        return self._builder.type(*declaration)

    def tensor_type(self, type: TensorType) -> int:
        if type not in self._tensor_types:
            rank = self.integer(type.rank)
            array = self._builder.type(Opcode.TypeArray, self.element_type(I32), rank)
            shape = self._builder.constant(Opcode.ConstantComposite, array, *map(self.integer, type.shape))
            element = self.element_type(type.dtype)
            self._tensor_types[type] = self._builder.type(Opcode.TypeTensorARM, element, rank, shape)
        return self._tensor_types[type]

    def integer(self, number: int) -> int:
        if number not in self._integers:
            self._integers[number] = self.scalar(number, I32)
        return self._integers[number]

    def scalar(self, number: Any, dtype: DType) -> int:
        type = self.element_type(dtype)
        if dtype is BOOL:
            return self._builder.constant(Opcode.ConstantTrue if number else Opcode.ConstantFalse, type)
        bits = np.asarray(number, dtype.numpy).tobytes().ljust(4, b"\0")
        return self._builder.constant(Opcode.Constant, type, *np.frombuffer(bits, "<u4").tolist())

    def integers(self, numbers: Sequence[int]) -> int:
        type = self.tensor_type(TensorType((len(numbers),), I32))
        return self._builder.constant(Opcode.ConstantComposite, type, *map(self.integer, numbers))

    def tensor(self, data: Array, dtype: DType) -> int:
        type = self.tensor_type(TensorType(data.shape, dtype))
        if data.size > INLINE_ELEMENTS:
            self.constants.append(data)
            return self._builder.result(
                Section.GLOBALS, Opcode.GraphConstantARM, type, len(self.constants) - 1
            )
        parts = [self.tensor(part, dtype) if data.ndim > 1 else self.scalar(part, dtype) for part in data]
        return self._builder.constant(Opcode.ConstantComposite, type, *parts)


@dataclass(frozen=True)
class Structure:
    """The type of an instruction with several results."""

    members: tuple[TensorType, ...]


class DeclarationReader:
    """Keeps what each id stands for. A scalar or an array is a `TensorType` too, and a constant a `Value`."""

    def __init__(self, constants: Mapping[int, Array]) -> None:
        self._constants = constants
        self._meanings: dict[int, object] = {}
        self._composite_elements = 0

    def define(self, id: int, meaning: object) -> None:
        if self._meanings.setdefault(id, meaning) is not meaning:
            raise ModelError(f"the graph defines %{id} twice")

    def get(self, id: int, kind: type[_Kind]) -> _Kind:
        meaning = self._meanings.get(id)
        if not isinstance(meaning, kind):
            raise ModelError(
                f"the graph uses %{id}, which is not a {kind.__name__.lower()} defined before that"
            )
        return meaning

    def data(self, id: int, dtype: DType, rank: int) -> Array:
        value = self.get(id, Value)
        if value.data is None or value.dtype is not dtype or value.rank != rank:
            raise ModelError(f"%{id} must be a constant of {dtype} with rank {rank}; found {value.type}")
        return value.data

    def integer(self, id: int) -> int:
        return int(self.data(id, I32, 0))

    def integers(self, id: int) -> tuple[int, ...]:
        data = self.data(id, I32, 1)
        if data.size > 2 * MAX_RANK:
            raise ModelError(f"%{id} is a list of {data.size} sizes, and may have {2 * MAX_RANK}")
        return tuple(data.tolist())

    def read(self, opcode: int, operands: list[int]) -> None:
        """Does nothing unless the instruction declares a type or a constant."""
        match opcode, operands:
            case Opcode.TypeBool | Opcode.TypeInt | Opcode.TypeFloat, [id, *details]:
                self.define(id, TensorType((), _dtype(opcode, details), scalar=True))
            case Opcode.TypeArray, [id, element, length]:
                self.define(id, self._shaped(element, (self.integer(length),)))
            case Opcode.TypeTensorARM, [id, element, *details]:
                self.define(id, self._tensor_type(element, details))
            case Opcode.TypeStruct, [id, *members]:
                self.define(id, Structure(tuple(self.get(member, TensorType) for member in members)))
            case _, [type_id, id, *details] if opcode in _CONSTANT_OPCODES:
                type = self.get(type_id, TensorType)
                if not type.is_static:
                    raise ModelError(f"the constant %{id} needs a known shape; found {type}")
                self.define(id, Value(type, data=self._constant(opcode, type, id, details)))

    def _shaped(self, element: int, shape: tuple[int, ...]) -> TensorType:
        if min(shape, default=0) < 1 or len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
            raise ModelError(
                f"a type needs 1 to {MAX_RANK} positive sizes, and at most 2^40 elements; found {shape}"
            )
        return self.get(element, TensorType).with_shape(shape)

    def _tensor_type(self, element: int, details: list[int]) -> TensorType:
        if not details:
            return TensorType((), self.get(element, TensorType).dtype, ranked=False)
        rank = self.integer(details[0])
        shape = self.integers(details[1]) if len(details) > 1 else (1,) * min(rank, MAX_RANK + 1)
        type = self._shaped(element, shape)
        if type.rank != rank:
            raise ModelError(f"a tensor type has rank {rank} and shape {shape}")
        return type if len(details) > 1 else type.with_shape((UNKNOWN,) * rank)

    def _constant(self, opcode: int, type: TensorType, id: int, details: list[int]) -> Array:
        dtype = type.dtype.numpy
        match opcode, details:
            case Opcode.ConstantTrue | Opcode.ConstantFalse, [] if type.scalar and type.dtype is BOOL:
                return np.asarray(opcode == Opcode.ConstantTrue)
            case Opcode.Constant, _ if type.scalar and len(details) == (dtype.itemsize + 3) // 4:
                return np.array(details, "<u4").view(dtype)[:1].reshape(())
            case Opcode.ConstantNull, []:
                return np.broadcast_to(np.zeros((), dtype), type.shape)
            case Opcode.ConstantCompositeReplicateEXT, [part] if self.get(part, Value).rank == 0:
                return np.broadcast_to(self.data(part, type.dtype, 0), type.shape)
            case Opcode.ConstantCompositeReplicateEXT, [part]:
                return np.broadcast_to(self._row(part, type), type.shape)
            case Opcode.ConstantComposite, _ if type.shape[:1] == (len(details),):
                self._composite_elements += type.size
                if self._composite_elements > MAX_COMPOSITE_ELEMENTS:
                    raise ModelError("the graph's OpConstantComposites hold more than 2^26 elements")
                return np.array([self._row(part, type) for part in details], dtype)
            case Opcode.GraphConstantARM, [number]:
                return self._graph_constant(number, type)
        raise ModelError(f"the constant %{id} does not have its type, {type}")

    def _row(self, id: int, whole: TensorType) -> Array:
        row = self.data(id, whole.dtype, whole.rank - 1)
        if row.shape != whole.shape[1:]:
            raise ModelError(f"%{id} has shape {row.shape}, and is no part of a {whole}")
        return row

    def _graph_constant(self, number: int, type: TensorType) -> Array:
        if number not in self._constants:
            raise ModelError(f"the file has no data for graph constant {number}")
        data, dtype = self._constants[number], type.dtype.numpy
        if (data.size, data.itemsize) != (type.size, dtype.itemsize):
            raise ModelError(f"graph constant {number} is a {type}; found {data.size} of {data.dtype}")
        return (data != 0 if type.dtype is BOOL else data.view(dtype)).reshape(type.shape)


_CONSTANT_OPCODES = frozenset({
    Opcode.ConstantTrue, Opcode.ConstantFalse, Opcode.Constant, Opcode.ConstantNull, Opcode.ConstantComposite,
    Opcode.ConstantCompositeReplicateEXT, Opcode.GraphConstantARM,
})  # fmt: skip


def _dtype(opcode: int, details: list[int]) -> DType:
    # TOSA's integers are signless, whatever the type says.
    declaration = (opcode, *details[:1], 0) if opcode == Opcode.TypeInt else (opcode, *details)
    if declaration not in _DTYPES:
        found = f"Op{Opcode(opcode).name} {' '.join(map(str, details))} is no type of TOSA 1.0"
        raise UnsupportedError([Problem("", "the SPIR-V graph", found)])
    return _DTYPES[declaration]
