"""Tensors as rules for computing their elements.

A kernel asks one term for a tile of points. That term asks its operands for the points that it needs, and
so on down to buffers and constants. So fusing is simply not storing a term.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate
from operator import and_, mul
from typing import Any, NamedTuple, Protocol

import numpy as np

from tosaport.ir import Array, Shape, SourceTensor, TensorType
from tosaport.ir.types import unbroadcast
from tosaport.lowering.spirv.opcodes import Opcode
from tosaport.lowering.spirv.scalar import arithmetic
from tosaport.lowering.spirv.scalar.code import Code, Node, Step
from tosaport.lowering.spirv.scalar.indices import Index, Point, addresses_of, combine, strides_of, unflatten
from tosaport.lowering.spirv.scalar.wide import Scalar

_SMALL_CONSTANT = 1 << 16


class Reader(Protocol):
    """The kernel that is being written. `unroll` is how many steps of a reduction one trip may take."""

    code: Code
    unroll: int
    dot_products: bool

    def read(self, term: Term, points: Sequence[Point]) -> list[Scalar]: ...

    def load(self, term: Term, addresses: Sequence[Index]) -> list[Scalar]:
        """Elements of a term that `is_loaded`, by their addresses."""

    def index(self, value: Scalar, size: int, label: str) -> Index:
        """An index that comes from data. One that is out of range is reported, and never reaches memory."""

    def report(self, fault: Node, label: str, reason: str) -> None:
        """Makes the call fail if `fault` holds."""

    def loop(self, trips: int, initial: Sequence[Node], step: Step) -> list[Node]:
        """As `Code.loop`, for a `step` that may report faults."""


class Use(NamedTuple):
    """`reads` counts the elements read, repeats too. `in_order` says that each is read just for the
    result's element at the same position, so that a tile of one is a tile of the other."""

    term: Term
    reads: int
    in_order: bool = False


@dataclass(eq=False, repr=False)
class Term:
    """`buffer` is set once the term is stored. `origins` are the source tensors to report then."""

    type: TensorType
    buffer: int | None = field(default=None, kw_only=True)
    origins: tuple[SourceTensor, ...] = field(default=(), kw_only=True)
    label: str = field(default="", kw_only=True)

    @property
    def is_loaded(self) -> bool:
        return self.buffer is not None

    @cached_property
    def strides(self) -> list[int]:
        """How far each axis moves the address of an element, once the term `is_loaded`."""
        return strides_of(self.type.shape)

    @property
    def uses(self) -> list[Use]:
        return []

    @property
    def work(self) -> int:
        """How many scalar ops make an element, or a step of a reduction. None do where data only moves."""
        return 0

    @property
    def steps(self) -> int:
        """How many steps the reduction for an element takes."""
        return 1

    @property
    def reorders(self) -> bool:
        """Whether elements that are neighbours here may be far apart in the operands."""
        return False

    @property
    def may_fail(self) -> bool:
        """Whether some data, such as an index out of range, leaves it with no defined result."""
        return False

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class Constant(Term):
    data: Array

    @property
    def is_loaded(self) -> bool:
        return True

    @cached_property
    def is_uniform(self) -> bool:
        bits = self.flat.view(f"u{self.flat.itemsize}")
        return bits.size <= 1 or bool(bits[0] == bits[-1] and bits.min() == bits.max())

    @cached_property
    def _stored(self) -> tuple[Array, list[int]]:
        """`data` without what broadcasting repeats, with its axes in the order of memory; and that order."""
        distinct = unbroadcast(self.data)
        order = sorted(range(distinct.ndim), key=lambda axis: -abs(distinct.strides[axis]))
        return distinct.transpose(order), order

    @cached_property
    def flat(self) -> Array:
        """The elements, by address. Weights are often transposed views of a file, and this copies none."""
        return np.ascontiguousarray(self._stored[0]).reshape(-1)

    @cached_property
    def strides(self) -> list[int]:
        stored, order = self._stored
        by_axis = sorted(zip(order, stored.shape, strides_of(stored.shape), strict=True))
        return [stride if size > 1 else 0 for _, size, stride in by_axis]

    @cached_property
    def identity(self) -> Hashable:
        """Equal for constants with the same `flat`. A large one goes by where it lies in memory, which
        holds only while it lives."""
        stored, _ = self._stored
        if stored.size <= _SMALL_CONSTANT:
            return stored.dtype, self.flat.tobytes()
        return stored.dtype, stored.ctypes.data, stored.shape, stored.strides

    def bounds(self, extent: range) -> tuple[int, int] | None:
        """The least and greatest of some integers. Those of weights would tell nothing, and take long."""
        if self.flat.dtype.kind != "i" or len(extent) > _SMALL_CONSTANT:
            return None
        elements = self.flat[extent.start : extent.stop]
        return int(elements.min()), int(elements.max())


@dataclass(eq=False, repr=False)
class Reshape(Term):
    source: Term

    @property
    def uses(self) -> list[Use]:
        return [Use(self.source, self.type.size, self._only_splits_axes)]

    @property
    def reorders(self) -> bool:
        return not (self.source.is_loaded or self._only_splits_axes)

    @property
    def _only_splits_axes(self) -> bool:
        return {1, *accumulate(self.source.type.shape, mul)} <= {1, *accumulate(self.type.shape, mul)}

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        addresses = addresses_of(points, self.strides)
        if self.source.is_loaded:
            return reader.load(self.source, addresses)
        return reader.read(self.source, [unflatten(address, self.source.type.shape) for address in addresses])


@dataclass(eq=False, repr=False)
class Bitcast(Term):
    source: Term

    @property
    def uses(self) -> list[Use]:
        return [Use(self.source, self.type.size, in_order=True)]

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        source, target = self.source.type.dtype, self.type.dtype
        return [arithmetic.bitcast(value, source, target) for value in reader.read(self.source, points)]


@dataclass(eq=False, repr=False)
class Slice(Term):
    """Has the rank of `source`. An offset is a number, or a scalar term."""

    source: Term
    offsets: Sequence[int | Term]
    steps_by_axis: Shape

    @property
    def uses(self) -> list[Use]:
        offsets = [offset for offset in self.offsets if isinstance(offset, Term)]
        return [Use(term, self.type.size) for term in (self.source, *offsets)]

    @property
    def may_fail(self) -> bool:
        return len(self.uses) > 1

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        starts = [
            reader.index(reader.read(offset, [()])[0], whole - (size - 1) * stride, self.label)
            if isinstance(offset, Term)
            else Index((), offset)
            for offset, whole, size, stride in zip(
                self.offsets, self.source.type.shape, self.type.shape, self.steps_by_axis, strict=True
            )
        ]
        moved = [
            tuple(
                combine(((i, stride), (start, 1)))
                for i, stride, start in zip(p, self.steps_by_axis, starts, strict=True)
            )
            for p in points
        ]
        return reader.read(self.source, moved)


@dataclass(eq=False, repr=False)
class Pad(Term):
    """`filler` has this term's shape, and gives the elements that `source` does not."""

    source: Term
    before: Shape
    filler: Term

    @property
    def uses(self) -> list[Use]:
        return [Use(self.source, self.source.type.size), Use(self.filler, self.type.size)]

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        fillers = reader.read(self.filler, points)
        if not self.source.type.size:
            return fillers
        places = [
            {index: _place(reader.code, index.plus(-before), size) for index in dict.fromkeys(column)}
            for column, before, size in zip(
                zip(*points, strict=True), self.before, self.source.type.shape, strict=True
            )
        ]
        found = [[axis[index] for axis, index in zip(places, point, strict=True)] for point in points]
        values = reader.read(self.source, [tuple([index for index, _ in place]) for place in found])
        always = reader.code.constant(0).equals(0)
        inside = [reduce(and_, (test for _, test in place if test is not always), always) for place in found]
        return list(map(_choose, inside, values, fillers))


def _place(code: Code, index: Index, size: int) -> tuple[Index, Node]:
    """The nearest index inside an axis, and whether that is `index` itself."""
    if index.low >= 0 and index.high < size:
        return index, code.constant(0).equals(0)
    return index.clamped(size), index.node(code).below(size)


def _choose(inside: Node, value: Any, filler: Any) -> Scalar:
    if isinstance(value, Node) and value.opcode == Opcode.BitFieldSExtract and filler.is_constant:
        # Choosing between whole words takes one select for all their elements, and keeps them packed.
        word, offset, count = value.args
        if offset.is_constant and offset.low % count.low == 0 and 32 % count.low == 0:
            repeated = filler.low % (1 << count.low) * (0xFFFFFFFF // ((1 << count.low) - 1))
            return inside.select(word, repeated).field(offset, count.low)
    return arithmetic.select(inside, value, filler)


@dataclass(eq=False, repr=False)
class Position(Term):
    """A vector of 0, 1, 2 and so on."""

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        return [position.node(reader.code) for (position,) in points]


@dataclass(eq=False, repr=False)
class Repeats(Term):
    """Fails if one of `indices` repeats. `writers` is what scattering each one's position to it left."""

    indices: Term
    writers: Term

    @property
    def uses(self) -> list[Use]:
        return [Use(term, self.type.size) for term in (self.indices, self.writers)]

    @property
    def may_fail(self) -> bool:
        return True

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        rows = [
            (reader.index(row, self.writers.type.size, self.label),)
            for row in reader.read(self.indices, points)
        ]
        writers = reader.read(self.writers, rows)
        for (position,), writer in zip(points, writers, strict=True):
            assert isinstance(writer, Node)
            reader.report(~writer.equals(position.node(reader.code)), self.label, "an index appears twice")
        return writers


def reshaped(source: Term, type: TensorType) -> Term:
    if isinstance(source, Constant):
        return Constant(type, source.data.reshape(type.shape))
    if source.buffer is not None:
        return Term(type, buffer=source.buffer)
    assert math.prod(type.shape) == source.type.size
    return Reshape(type, source.source if isinstance(source, Reshape) else source)
