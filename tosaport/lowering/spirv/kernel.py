"""Writes the kernel that computes a box of a term's elements and stores them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tosaport.errors import Refusal
from tosaport.ir import Shape
from tosaport.lowering.spirv.features import MAX_BINDING_BYTES
from tosaport.lowering.spirv.opcodes import BuiltIn
from tosaport.lowering.spirv.packing import BindingTooLarge, ConstantPool
from tosaport.lowering.spirv.plan import MAX_ITERATIONS, MAX_WORKGROUPS, Span
from tosaport.lowering.spirv.scalar.assembly import assemble
from tosaport.lowering.spirv.scalar.code import BUILT_IN, INT, UINT, Code, Node, Scope, Vector
from tosaport.lowering.spirv.scalar.indices import Index, Point, addresses_of, combine, unflatten
from tosaport.lowering.spirv.schedule import Schedule, tile_counts
from tosaport.lowering.spirv.survey import Survey
from tosaport.lowering.spirv.terms import Constant
from tosaport.lowering.spirv.writer import Box, Task, Writer


class Kernel(NamedTuple):
    """`inspected` are the constants whose elements shaped the code."""

    binary: bytes
    bindings: list[Span]
    constants: ConstantPool
    workgroups: tuple[int, int, int]
    features: set[str]
    faults: list[str]
    inspected: set[Constant]


def generate_kernels(task: Task) -> Iterator[Kernel]:
    """One kernel, or several where a tensor is larger than a binding."""
    survey = Survey(task)
    one_point_each = Schedule((1,) * len(task.box.shape), frozenset(), unroll=1, workgroup_size=64)
    try:
        yield _generate(task, one_point_each if task.page else survey.schedule())
    except BindingTooLarge:
        for part in _parts(task, survey):
            yield from generate_kernels(part)


def _parts(task: Task, survey: Survey) -> list[Task]:
    if pages := survey.pages():
        return [task._replace(page=page) for page in pages]
    if (axis := survey.widest_axis()) is not None:
        return [task._replace(box=box) for box in _cut(task.box, axis)]
    raise Refusal(
        f"one element may depend on more than {task.features.max_binding_bytes:,} bytes of a tensor, "
        "which is all that a Vulkan binding is sure to hold",
        f"if the device allows more, pass --vulkan-features {MAX_BINDING_BYTES}=BYTES",
    )


def _cut(box: Box, axis: int) -> list[Box]:
    """In two. The first part's size is a power of two, which tiles well."""

    def changed(values: Shape, value: int) -> Shape:
        return (*values[:axis], value, *values[axis + 1 :])

    first = 1 << (box.shape[axis] - 1).bit_length() - 1
    rest = Box(changed(box.start, box.start[axis] + first), changed(box.shape, box.shape[axis] - first))
    return [Box(box.start, changed(box.shape, first)), rest]


def _generate(task: Task, schedule: Schedule) -> Kernel:
    writer = Writer(task, schedule.unroll)
    place, workgroups = _distribute(writer.code, task.box.shape, schedule)
    writer.write(*_tile_at(writer.code, place, task.box, schedule.tile))
    if len(writer.bindings) > task.features.max_bindings:
        raise BindingTooLarge  # a large tensor took several
    if (trips := _trips(writer.code.top)) > MAX_ITERATIONS:
        raise Refusal(f"an invocation would loop {trips:,} times, which is more than some drivers allow")
    binary, features = assemble(writer.code, schedule.workgroup_size, task.features.flags)
    return Kernel(
        binary,
        list(writer.bindings),
        writer.pool,
        workgroups,
        features,
        list(writer.faults),
        writer.inspected,
    )


def _trips(scope: Scope) -> int:
    return scope.trips * (1 + sum(_trips(item) for item in scope.items if isinstance(item, Scope)))


def _tile_at(code: Code, place: Point, box: Box, tile: Shape) -> tuple[list[Point], list[Node | None]]:
    """The points of an invocation's tile, and the condition for storing each, if there is one."""
    offsets = list(itertools.product(*map(range, tile)))
    conditions: list[Node | None] = [None] * len(offsets)
    corner = []
    for axis, (index, length, start, size) in enumerate(zip(place, tile, *box, strict=True)):
        first = combine([(index, length)])
        if overlap := -size % length:
            # The last tile moves back, and leaves the points that it then shares to the tile before it.
            fits = first.node(code) <= size - length
            conditions = [fits if offset[axis] < overlap else None for offset in offsets]
            first = first.clamped(size - length + 1)
        corner.append(first.plus(start))
    return [tuple(map(Index.plus, corner, offset)) for offset in offsets], conditions


def _distribute(code: Code, shape: Shape, schedule: Schedule) -> tuple[Point, tuple[int, int, int]]:
    """Which tile an invocation has, and the grid. The shared axes go along its x, so that
    workgroups that read the same activations run close together."""

    def coordinate(built_in: BuiltIn, axis: int, count: int) -> Index:
        ids = code.make(BUILT_IN, Vector(UINT, 3), (), built_in)
        return Index.of(ids.component(axis).as_kind(INT).within(0, count - 1)) if count > 1 else Index()

    counts = tile_counts(shape, schedule.tile)
    shared = [count if axis in schedule.shared_axes else 1 for axis, count in enumerate(counts)]
    own = [1 if axis in schedule.shared_axes else count for axis, count in enumerate(counts)]
    lanes, size = math.prod(own), schedule.workgroup_size
    groups = -(-lanes // size)
    depth = -(-groups // MAX_WORKGROUPS)
    height = -(-groups // depth)
    layer, row = coordinate(BuiltIn.WorkgroupId, 2, depth), coordinate(BuiltIn.WorkgroupId, 1, height)
    member = coordinate(BuiltIn.LocalInvocationId, 0, size)
    (address,) = addresses_of([(layer, row, member)], (height * size, size, 1))
    lane = address.node(code)
    if lane.high >= lanes:
        code.guard = lane < lanes
    in_lanes = unflatten(Index.of(lane.within(0, lanes - 1)) if lanes > 1 else Index(), own)
    in_groups = unflatten(coordinate(BuiltIn.WorkgroupId, 0, math.prod(shared)), shared)
    place = tuple(combine([(a, 1), (b, 1)]) for a, b in zip(in_lanes, in_groups, strict=True))
    return place, (math.prod(shared), height, depth)
