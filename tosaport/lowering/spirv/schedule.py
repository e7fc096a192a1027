"""Chooses how a kernel's points are shared among invocations, from the way that it touches memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from tosaport.ir import Shape
from tosaport.lowering.spirv.plan import MAX_WORKGROUPS

_MAX_TILE = 32
_MAX_TILE_WORK = 1500
_MAX_UNROLL = 16
_MAX_UNROLLED_POINTS = 144
_ENOUGH_SUBGROUPS = 4
_RAGGED_LENGTHS = (4, 8)

# Costs, in units of one arithmetic instruction. Fitted on lavapipe.
_WORD_COST = 10
_ACCESS_COST = 16
_SHARED_DISCOUNT = 0.3
_ATOMIC_COST = 600
_TRIP_COST = 10
_INVOCATION_COST = 60
_CODE_COST = 1000
"""Of an instruction in the kernel's text, which both we and the driver must compile."""


class Access(NamedTuple):
    """A load or store, made `repeats` times for a point.

    It moves with `axes`, by `strides` (smallest first) where those are fixed. It steps by one element for
    `dense_trips` trips of some loop. The innermost loop, of `taps` trips, moves it just as `sliding_axis`
    does, so that neighbouring points share elements.
    """

    axes: frozenset[int]
    strides: Mapping[int, int]
    dense_trips: int
    sliding_axis: int | None
    taps: int
    itemsize: int
    repeats: int
    is_constant: bool = False
    is_store: bool = False


class _AccessCost(NamedTuple):
    """Where each invocation has its `own` address, and where `axes` are `shared` by a workgroup."""

    axes: frozenset[int]
    own: float
    shared: float


class Schedule(NamedTuple):
    """An invocation computes one `tile` of points in registers, and takes up to `unroll` steps of a
    reduction in each trip. All invocations of a workgroup have the same place along `shared_axes`.

    Along one axis the tile may not divide the shape. The last tile there moves back to fit.
    """

    tile: Shape
    shared_axes: frozenset[int]
    unroll: int
    workgroup_size: int


def tile_counts(shape: Shape, tile: Shape) -> list[int]:
    return [-(-size // length) for size, length in zip(shape, tile, strict=True)]


class Workload(NamedTuple):
    """`work` counts the instructions for a point outside its reduction, and `steps` the steps inside."""

    shape: Shape
    accesses: Sequence[Access]
    work: int
    steps: int
    subgroup_size: int

    def best_schedule(self) -> Schedule:
        return min(self._priced_schedules(), key=itemgetter(0))[1]

    def _priced_schedules(self) -> Iterator[tuple[float, Schedule]]:
        # A load that moves with the shared axes only is the same for a whole workgroup, and so is cheap.
        in_loops = (access.axes for access in self.accesses if access.repeats > 1)
        sharing = dict.fromkeys([frozenset[int](), *in_loops])
        most = min(_MAX_TILE if self.steps > 1 else _MAX_TILE // 2, _MAX_TILE_WORK // self.work)
        for tile in _tiles(self.shape, max(most, 4), self.steps > 1):
            counts, unroll = tile_counts(self.shape, tile), self._unroll(tile)
            costs = [_access_cost(access, tile, unroll, self.shape) for access in self.accesses]
            for shared_axes in sharing:
                shared = math.prod([counts[axis] for axis in shared_axes])
                if shared <= MAX_WORKGROUPS:
                    lanes = math.prod(counts) // shared
                    schedule = Schedule(tile, shared_axes, unroll, self._workgroup_size(lanes))
                    invocations = shared * (lanes + -lanes % schedule.workgroup_size)
                    yield self._cost(schedule, invocations, costs), schedule

    def _unroll(self, tile: Shape) -> int:
        most = _MAX_UNROLLED_POINTS // math.prod(tile)
        # A short reduction is worth more code, since that leaves no loop at all.
        return self.steps if self.steps <= min(2 * most, _MAX_UNROLL) else min(max(most, 4), _MAX_UNROLL)

    def _workgroup_size(self, lanes: int) -> int:
        """The largest that leaves few invocations idle."""
        sizes = (size for size in (64, 32, 16, 8) if size > self.subgroup_size)
        return next((size for size in sizes if -lanes % size <= lanes // 8), self.subgroup_size)

    def _cost(self, schedule: Schedule, invocations: int, accesses: Sequence[_AccessCost]) -> float:
        points = math.prod(schedule.tile)
        memory = sum([shared if axes <= schedule.shared_axes else own for axes, own, shared in accesses])
        looping = (self.steps // schedule.unroll - 1) * (_TRIP_COST + points)
        each = _INVOCATION_COST + memory + looping + points * (self.work + 2 * self.steps)
        running = each * max(invocations, _ENOUGH_SUBGROUPS * self.subgroup_size)
        return running + _CODE_COST * points * (self.work + 2 * schedule.unroll)


def _tiles(shape: Shape, most: int, ragged: bool) -> Iterator[Shape]:
    """Those that reach along the last axis, which they divide, and along at most one other."""
    yield (1,) * len(shape)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    for other in reversed(long_axes):
        last, heights = long_axes[-1], set(_divisors(shape[other], most))
        heights.update(length for length in _RAGGED_LENGTHS if ragged and 2 * length < shape[other])
        for depth, height in itertools.product(_divisors(shape[last], most), sorted(heights)):
            if 1 < depth * height <= most and (height > 1) == (other != last):
                yield tuple({other: height, last: depth}.get(axis, 1) for axis in range(len(shape)))


def _divisors(size: int, most: int) -> list[int]:
    return [divisor for divisor in range(1, min(size, most) + 1) if size % divisor == 0]


def _access_cost(access: Access, tile: Shape, unroll: int, shape: Shape) -> _AccessCost:
    distinct = math.prod([tile[axis] for axis in access.axes])
    run = access.itemsize * _run_length(access, tile, unroll, shape, distinct)
    if access.is_store and run % 4:
        return _AccessCost(access.axes, distinct * _ATOMIC_COST, distinct * _ATOMIC_COST)
    words = max(access.itemsize / 4, access.itemsize / run)
    memory = words * (_WORD_COST + _ACCESS_COST / (4 if run % 16 == 0 else 1))
    unpacking = 2 if access.itemsize < 4 else 0
    fresh = 1.0
    if access.sliding_axis is not None and unroll >= access.taps:
        fresh = (1 + (access.taps - 1) / tile[access.sliding_axis]) / access.taps
    count = access.repeats * distinct * fresh
    return _AccessCost(
        access.axes, count * (memory + unpacking), count * (memory * _SHARED_DISCOUNT + unpacking)
    )


def _run_length(access: Access, tile: Shape, unroll: int, shape: Shape, distinct: int) -> int:
    """The length of the aligned runs of elements that an invocation touches at once."""
    if access.is_constant:  # which is packed
        return distinct * (unroll if access.repeats > 1 else 1)
    if access.dense_trips > unroll:
        return math.gcd(access.dense_trips, 4)
    if access.dense_trips > 1:
        return access.dense_trips
    run, jumps = 1, []
    for axis, stride in access.strides.items():
        if stride == run:
            run *= tile[axis]
            jumps += [run] * (tile[axis] < shape[axis])
        else:
            jumps.append(stride)
    return math.gcd(run, *jumps)
