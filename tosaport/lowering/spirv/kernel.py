"""Writes the kernel that computes a box of a term's elements and stores them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tosaport.errors import Refusal
from tosaport.ir import Array, Shape
from tosaport.lowering.spirv import storage
from tosaport.lowering.spirv.features import Features
from tosaport.lowering.spirv.opcodes import BuiltIn, Opcode
from tosaport.lowering.spirv.packing import BindingTooLarge, ConstantPool
from tosaport.lowering.spirv.plan import BINDING_ALIGNMENT, MAX_ITERATIONS, MAX_WORKGROUPS, Span
from tosaport.lowering.spirv.scalar import arithmetic
from tosaport.lowering.spirv.scalar.assembly import assemble
from tosaport.lowering.spirv.scalar.code import BUILT_IN, INT, UINT, Code, Node, Scope, Vector, reachable
from tosaport.lowering.spirv.scalar.indices import Index, Point, combine, unflatten
from tosaport.lowering.spirv.scalar.wide import Scalar
from tosaport.lowering.spirv.schedule import Access, Schedule, choose_schedule
from tosaport.lowering.spirv.terms import Constant, Term, as_index, flat_addresses

CONSTANTS = Span(-1, 0, 0)
"""Stands for a kernel's own constants among its bindings."""


class Shift(NamedTuple):
    """Moves a point's address by `stride` times an index below `size`, which `term` gives for the point's
    leading axes."""

    term: Term
    size: int
    stride: int


class Target(NamedTuple):
    """Where points are stored. `offset` and `strides` count elements."""

    buffer: int
    strides: Sequence[int]
    offset: int = 0
    shifts: Sequence[Shift] = ()


class Box(NamedTuple):
    start: Shape
    shape: Shape


@dataclass(frozen=True)
class Task:
    """`moved` has the place to read a buffer from, where that is not the buffer itself."""

    term: Term
    target: Target
    box: Box
    sizes: Sequence[int]
    moved: Mapping[int, Span]
    features: Features


class Kernel(NamedTuple):
    binary: bytes
    bindings: list[Span]
    constants: Array | None
    workgroups: tuple[int, int, int]
    features: set[str]


def generate_kernel(task: Task) -> Kernel:
    """Raises BindingTooLarge if the box must be cut."""
    schedule = _Survey(task).schedule()
    writer = _Writer(task, schedule.unroll)
    corner, workgroups = _distribute(writer.code, task.box, schedule)
    offsets = itertools.product(*map(range, schedule.tile))
    writer.write([tuple(map(Index.plus, corner, offset)) for offset in offsets])
    if (trips := _trips(writer.code.top)) > MAX_ITERATIONS:
        raise Refusal(f"an invocation would loop {trips:,} times, which is more than some drivers allow")
    binary, features = assemble(writer.code, schedule.workgroup_size, task.features.preserve_nan)
    constants = writer.pool.to_array() if CONSTANTS in writer.bindings else None
    return Kernel(binary, list(writer.bindings), constants, workgroups, features)


def _trips(scope: Scope) -> int:
    return scope.trips * (1 + sum(_trips(item) for item in scope.items if isinstance(item, Scope)))


def _distribute(code: Code, box: Box, schedule: Schedule) -> tuple[Point, tuple[int, int, int]]:
    """The first point of an invocation's tile, and the grid. The shared axes go along its x, so that
    workgroups that read the same activations run close together."""

    def coordinate(built_in: BuiltIn, axis: int, count: int) -> Index:
        ids = code.make(BUILT_IN, Vector(UINT, 3), (), built_in)
        return Index.of(ids.component(axis).as_kind(INT).within(0, count - 1)) if count > 1 else Index()

    counts = [size // length for size, length in zip(box.shape, schedule.tile, strict=True)]
    shared = [count if axis in schedule.shared_axes else 1 for axis, count in enumerate(counts)]
    own = [1 if axis in schedule.shared_axes else count for axis, count in enumerate(counts)]
    lanes, size = math.prod(own), schedule.workgroup_size
    groups = -(-lanes // size)
    depth = -(-groups // MAX_WORKGROUPS)
    height = -(-groups // depth)
    lane = combine([
        (coordinate(BuiltIn.WorkgroupId, 2, depth), height * size),
        (coordinate(BuiltIn.WorkgroupId, 1, height), size),
        (coordinate(BuiltIn.LocalInvocationId, 0, size), 1),
    ]).node(code)  # fmt: skip
    if lane.high >= lanes:
        code.guard = lane < lanes
    in_lanes = unflatten(Index.of(lane.within(0, lanes - 1)) if lanes > 1 else Index(), own)
    in_groups = unflatten(coordinate(BuiltIn.WorkgroupId, 0, math.prod(shared)), shared)
    places = zip(in_lanes, in_groups, schedule.tile, box.start, strict=True)
    corner = tuple(combine([(a, length), (b, length)], start) for a, b, length, start in places)
    return corner, (math.prod(shared), height, depth)


class _Writer:
    """The `Reader` that terms write their code through."""

    def __init__(self, task: Task, unroll: int) -> None:
        self.task, self.unroll = task, unroll
        self.dot_products = task.features.integer_dot_product
        self.code = Code()
        self.pool = ConstantPool(task.features.max_binding_bytes)
        self.bindings: dict[Span, int] = {}

    def write(self, points: Sequence[Point]) -> None:
        target = self.task.target
        values = self.read(self.task.term, points)
        addresses = [combine(zip(point, target.strides, strict=True), target.offset) for point in points]
        for term, size, stride in target.shifts:
            indices = self.read(term, [point[: term.type.rank] for point in points])
            addresses = [
                combine([(at, 1), (as_index(i, size), stride)])
                for at, i in zip(addresses, indices, strict=True)
            ]
        self.store(addresses, values)

    def store(self, addresses: Sequence[Index], values: Sequence[Scalar]) -> None:
        dtype = self.task.term.type.dtype
        binding, addresses = self._bind(self.task.target.buffer, dtype.numpy.itemsize, addresses)
        storage.store(self.code, binding, dtype, addresses, values)

    def read(self, term: Term, points: Sequence[Point]) -> list[Scalar]:
        if isinstance(term, Constant) and term.is_uniform:
            return [self._immediate(term, 0)] * len(points)
        numbers: dict[Point, int] = {}
        order = [numbers.setdefault(point, len(numbers)) for point in points]
        if term.is_loaded:
            values = self.load(term, flat_addresses(term.type.shape, list(numbers)))
        else:
            values = term.compute(self, list(numbers))
        return [values[number] for number in order]

    def load(self, term: Term, addresses: Sequence[Index]) -> list[Scalar]:
        dtype = term.type.dtype
        if not isinstance(term, Constant):
            assert term.buffer is not None
            binding, addresses = self._bind(term.buffer, dtype.numpy.itemsize, addresses)
            return storage.load(self.code, binding, dtype, addresses)
        if not any(at.terms for at in addresses):
            return [self._immediate(term, at.offset) for at in addresses]
        addresses, bounds = self.pool.place(term, addresses)
        values = storage.load(
            self.code, self.bindings.setdefault(CONSTANTS, len(self.bindings)), dtype, addresses
        )
        return [value.within(*bounds) if bounds and isinstance(value, Node) else value for value in values]

    def _immediate(self, term: Constant, position: int) -> Scalar:
        return arithmetic.constant(
            self.code, term.data.flat[position] if term.data.size else 0, term.type.dtype
        )

    def _bind(self, buffer: int, itemsize: int, addresses: Sequence[Index]) -> tuple[int, Sequence[Index]]:
        """The binding that has these elements, and their addresses in it."""
        buffer, offset, _ = self.task.moved.get(buffer, Span(buffer, 0, 0))
        span, limit = Span(buffer, 0, self.task.sizes[buffer]), self.task.features.max_binding_bytes
        if span.size > limit:
            start = offset + max(min(at.low for at in addresses), 0) * itemsize
            end = min(offset + (max(at.high for at in addresses) + 1) * itemsize, span.size)
            start -= start % BINDING_ALIGNMENT
            span = Span(buffer, start, end + -end % storage.VECTOR_BYTES - start)
            if span.size > limit:
                raise BindingTooLarge
        if offset != span.offset:
            addresses = [at.plus((offset - span.offset) // itemsize) for at in addresses]
        return self.bindings.setdefault(span, len(self.bindings)), addresses


class _Survey(_Writer):
    """Writes the code for one point that could be anywhere, to see how it touches memory."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, unroll=1)
        self._accesses: list[Access] = []
        self._axes: dict[Node, int] = {}
        point = []
        for axis, (start, size) in enumerate(zip(*task.box, strict=True)):
            variable = self.code.make(BUILT_IN, INT, (), axis).within(0, size - 1)
            self._axes[variable] = axis
            point.append(Index.of(variable).plus(start) if size > 1 else Index((), start))
        self.write([tuple(point)])

    def schedule(self) -> Schedule:
        work = sum(isinstance(item, Node) for item in self.code.top.items)
        steps = max(access.repeats for access in self._accesses)
        return choose_schedule(self.task.box.shape, self._accesses, work + 1, steps)

    def store(self, addresses: Sequence[Index], values: Sequence[Scalar]) -> None:
        self._accesses.append(self._access(self.task.term, addresses[0])._replace(is_store=True))

    def load(self, term: Term, addresses: Sequence[Index]) -> list[Scalar]:
        self._accesses += [self._access(term, address) for address in addresses]
        return storage.load(self.code, len(self._accesses), term.type.dtype, addresses)

    def _access(self, term: Term, address: Index) -> Access:
        sources = reachable([node for node, _ in address.terms])
        dense = [node for node, factor in address.terms if factor == 1]
        return Access(
            frozenset(axis for variable, axis in self._axes.items() if variable in sources),
            next((self._axes[node] for node in dense if node in self._axes), None),
            any(node.opcode == Opcode.Phi for node in dense),
            term.type.dtype.numpy.itemsize,
            self.code.innermost.repeats,
            isinstance(term, Constant),
        )
