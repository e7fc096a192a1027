"""Pairs the tensors of two models in different formats, which share no names, operators or layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tosaport.ir import Array, Shape
from tosaport.validate.sources import Tensors

_MOST_NOISE = 0.25  # of the variance: 6 dB
_VALUES_COMPARED = 4096


class Twin(NamedTuple):
    """A tensor of the float model, which has the other model's layout once transposed by `axes`, if any."""

    name: str
    axes: Shape = ()

    def as_ours(self, tensors: Tensors) -> Array:
        return tensors[self.name].transpose(self.axes) if self.axes else tensors[self.name]

    def as_theirs(self, array: Array) -> Array:
        return array.transpose(np.argsort(self.axes)) if self.axes else array


def layouts(name: str, shape: Shape) -> list[tuple[Twin, Shape]]:
    """The tensor as it is, with its channels moved last, and with them moved first."""
    rank = len(shape)
    moves = [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))] if rank > 2 else []
    return [(Twin(name), shape), *((Twin(name, axes), tuple(shape[axis] for axis in axes)) for axes in moves)]


def pair_by_values(ours: Tensors, theirs: Tensors, taken: Iterable[str]) -> dict[str, Twin]:
    """For each of our real tensors, in order, the float one that is nearest, if any is near."""
    candidates: dict[Shape, list[Twin]] = defaultdict(list)
    for name, array in theirs.items():
        for twin, shape in layouts(name, array.shape):
            candidates[shape].append(twin)
    profiles = {
        shape: np.stack([_profile(twin.as_ours(theirs)) for twin in candidates[shape]])
        for shape in {array.shape for array in ours.values() if array.size} & candidates.keys()
    }
    pairs, used = {}, set(taken)
    for name, array in ours.items():
        if array.shape in profiles:
            values = _profile(array)
            noise = np.square(profiles[array.shape] - values).mean(axis=1)
            twin = candidates[array.shape][int(noise.argmin())]
            # A tensor that only moves the one before it has no twin of its own.
            if noise.min() < _MOST_NOISE * values.var() and twin.name not in used:
                pairs[name] = twin
                used.add(twin.name)
    return pairs


def _profile(array: Array) -> Array:
    """Its values at some places, which are the same for each tensor of its size."""
    places = np.random.default_rng(0).integers(array.size, size=_VALUES_COMPARED)
    return np.nan_to_num(array.flat[places].astype(np.float64), posinf=0, neginf=0)
