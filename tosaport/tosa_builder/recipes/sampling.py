"""Reads an image at positions that are known only at run time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

from tosaport.ir import I32, Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import remainder
from tosaport.tosa_builder.recipes.elementwise import logical_and, polynomial
from tosaport.tosa_builder.recipes.slicing import gather_rows

Outside: TypeAlias = Literal["zeros", "edge", "reflect", "symmetric"]
"""What lies beyond the image. The names are those of numpy's padding."""

_FAR = 2.0**30
_CUBIC_A = -0.75


class Tap(NamedTuple):
    """Along one axis: an i32 index, which may lie outside, and a weight, if it is not 1."""

    position: Value
    weight: Value | None = None


def _whole(b: Builder, x: Value) -> Value:
    """Rounds halves to even. A NaN lies far outside."""
    return b.cast(b.op("clamp", x, min_val=-_FAR, max_val=_FAR, nan_mode="IGNORE"), I32)


def nearest_taps(b: Builder, x: Value) -> list[Tap]:
    return [Tap(_whole(b, x))]


def linear_taps(b: Builder, x: Value) -> list[Tap]:
    below = b.op("floor", x)
    first, fraction = _whole(b, below), b.sub(x, below)
    return [Tap(first, b.sub(1, fraction)), Tap(b.add(first, 1), fraction)]


def cubic_taps(b: Builder, x: Value) -> list[Tap]:
    """Keys' cubic convolution."""
    below, a = b.op("floor", x), _CUBIC_A
    first, fraction = _whole(b, below), b.sub(x, below)
    near, far = (1, 0, -a - 3, a + 2), (0, a, -2 * a, a)
    rest = b.sub(1, fraction)
    weights = (fraction, far), (fraction, near), (rest, near), (rest, far)
    return [Tap(b.add(first, step), polynomial(b, *weight)) for step, weight in enumerate(weights, start=-1)]


def _inside(b: Builder, position: Value, size: int, outside: Outside) -> Value:
    """For "zeros", an outside position becomes `size`."""
    if outside == "zeros":
        return b.select(
            logical_and(b, b.greater_equal(position, 0), b.greater(size, position)), position, size
        )
    if outside == "edge" or size == 1:
        return b.clamp(position, 0, size - 1)
    repeats_edge = int(outside == "symmetric")
    period = 2 * (size - 1 + repeats_edge)
    phase = remainder(b, b.maximum(position, b.sub(-repeats_edge, position)), period)
    return b.minimum(phase, b.sub(period - repeats_edge, phase))


def weighted_samples(b: Builder, x: Value, taps: Sequence[Sequence[Tap]], outside: Outside) -> list[Value]:
    """`x` is (N, *spatial, C), and `taps` broadcast to (N, ...), for each spatial axis.

    Gives one (N, ..., C) term for each combination of taps. Their sum is the interpolation.
    """
    batch, *spatial, channels = x.shape
    if outside == "zeros":
        x = b.pad(x, [(0, 0), *[(0, 1)] * len(spatial), (0, 0)])
    values = b.reshape(x, (batch, -1, channels))
    strided = [
        [
            Tap(b.mul(_inside(b, position, size, outside), math.prod(x.shape[axis + 2 : -1])), weight)
            for position, weight in axis_taps
        ]
        for axis, (axis_taps, size) in enumerate(zip(taps, spatial, strict=True))
    ]
    terms = []
    for corner in itertools.product(*strided):
        rows = reduce(b.add, [tap.position for tap in corner])
        term = b.reshape(gather_rows(b, values, b.reshape(rows, (batch, -1))), (*rows.shape, channels))
        weights = [tap.weight for tap in corner if tap.weight is not None]
        if weights:
            weight = reduce(b.mul, weights)
            term = b.mul(term, b.reshape(weight, (*weight.shape, 1)))
        terms.append(term)
    return terms
