"""Chooses how a kernel's points are shared among invocations, from the way that it touches memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tosaport.ir import Shape


class Access(NamedTuple):
    """A load or store, made `repeats` times for a point. It moves with `axes`, and along `dense_axis`
    from one element to the next."""

    axes: frozenset[int]
    dense_axis: int | None
    is_dense_in_loop: bool
    itemsize: int
    repeats: int
    is_constant: bool = False
    is_store: bool = False


@dataclass(frozen=True)
class Schedule:
    """An invocation computes one `tile` of points in registers, and takes up to `unroll` steps of a
    reduction in each trip. All invocations of a workgroup have the same place along `shared_axes`."""

    tile: Shape
    shared_axes: frozenset[int]
    unroll: int
    workgroup_size: int


import os

_P = eval(os.environ.get("SPIRV_TUNE", "{}"))
_MAX_TILE = _P.get("tile", 32)
_MAX_UNROLLED_POINTS = _P.get("points", 144)
_MAX_UNROLL = _P.get("unroll", 16)
_MAX_TILE_WORK = _P.get("work", 1500)
_SUBGROUP = _P.get("sub", 8)
_ENOUGH_INVOCATIONS = _P.get("enough", 64)
_MAX_SHARED = 65_535

# In units of one arithmetic instruction.
_WORD_COST = _P.get("word", 16)
_SHARED_WORD_COST = _P.get("shared", 2)
_ATOMIC_COST = 200
_INVOCATION_COST = _P.get("inv", 60)
_CODE_COST = _P.get("code", 200)
"""Of an instruction in the kernel's text, which is compiled twice and must be fetched."""


def choose_schedule(shape: Shape, accesses: Sequence[Access], work: int, steps: int) -> Schedule:
    """`work` counts the instructions for a point outside its reduction, and `steps` those steps."""
    sharing = [frozenset[int]()]
    if steps > 1 and _P.get("share", 1):
        sharing += dict.fromkeys(access.axes for access in accesses if access.repeats > 1)
    candidates = (
        _schedule(shape, tile, shared, steps)
        for tile in _tiles(shape, max(min(_MAX_TILE if steps > 1 else 16, _MAX_TILE_WORK // work), 4))
        for shared in sharing
        if math.prod(shape[axis] // tile[axis] for axis in shared) <= _MAX_SHARED
    )
    return min(candidates, key=lambda schedule: _cost(shape, schedule, accesses, work, steps))


def _tiles(shape: Shape, most: int) -> Iterator[Shape]:
    """Those that divide `shape`, and reach along its last axis and at most one other."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    yield (1,) * len(shape)
    for other in long_axes[::-1]:
        last = long_axes[-1]
        for depth, height in itertools.product(_divisors(shape[last], most), _divisors(shape[other], most)):
            if 1 < depth * height <= most and (height > 1) == (other != last):
                yield tuple(
                    depth if axis == last else height if axis == other else 1 for axis in range(len(shape))
                )


def _divisors(size: int, most: int) -> list[int]:
    return [divisor for divisor in range(1, min(size, most) + 1) if size % divisor == 0]


def _counts(shape: Shape, tile: Shape, shared_axes: frozenset[int]) -> tuple[int, int]:
    """How many places there are along the shared axes, and how many along the others."""
    shared = math.prod(shape[axis] // tile[axis] for axis in shared_axes)
    return shared, math.prod(shape) // math.prod(tile) // shared


def _schedule(shape: Shape, tile: Shape, shared_axes: frozenset[int], steps: int) -> Schedule:
    lanes = _counts(shape, tile, shared_axes)[1]
    sizes = [size for size in (64, 32, 16) if -lanes % size <= lanes // 8]
    unroll = min(max(_MAX_UNROLLED_POINTS // math.prod(tile), 4), _MAX_UNROLL, max(steps, 1))
    return Schedule(tile, shared_axes, unroll, sizes[0] if sizes else _SUBGROUP)


def _cost(shape: Shape, schedule: Schedule, accesses: Sequence[Access], work: int, steps: int) -> float:
    points = math.prod(schedule.tile)
    memory = sum(_access_cost(access, schedule) for access in accesses)
    shared, lanes = _counts(shape, schedule.tile, schedule.shared_axes)
    invocations = max(shared * (lanes + -lanes % schedule.workgroup_size), _ENOUGH_INVOCATIONS)
    running = invocations * (_INVOCATION_COST + memory + points * (work + 2 * steps))
    return running + _CODE_COST * points * (work + 2 * schedule.unroll)


def _access_cost(access: Access, schedule: Schedule) -> float:
    elements = math.prod(schedule.tile[axis] for axis in access.axes)
    run = 1 if access.dense_axis is None else schedule.tile[access.dense_axis]
    if access.is_constant:
        run = elements * (schedule.unroll if access.repeats > 1 else 1)
    elif access.is_dense_in_loop:
        run = schedule.unroll
    if access.is_store:
        aligned = run * access.itemsize % 4 == 0
        return elements * (access.itemsize / 4 * _WORD_COST if aligned else _ATOMIC_COST)
    words = max(access.itemsize / 4, 1 / run)
    each = _SHARED_WORD_COST if access.axes <= schedule.shared_axes else _WORD_COST
    # Each element that comes out of a word also takes an instruction or two.
    return access.repeats * elements * (words * each + (2 if access.itemsize < 4 else 0))
