"""Axis orders. A tensor "in order p" is stored as `tensor.transpose(p)`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

from tosaport.ir import Quantization, Shape, SourceTensor, Value

Order: TypeAlias = tuple[int, ...]


def natural(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def permuted(items: Shape, order: Order) -> Shape:
    return tuple(items[axis] for axis in order)


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@lru_cache(maxsize=4096)
def significant(order: Order, shape: Shape) -> Order:
    """Orders that agree on this differ only in axes of size 1, so a reshape turns one into the other."""
    return tuple(axis for axis in order if shape[axis] != 1)


def quantization_in_order(quantization: Quantization | None, order: Order) -> Quantization | None:
    if quantization is None or quantization.axis is None:
        return quantization
    return replace(quantization, axis=order.index(quantization.axis))


class Handover:
    """Gathers the origins that move to other values, so that a long chain takes linear time."""

    def __init__(self) -> None:
        self._origins: dict[Value, list[SourceTensor]] = defaultdict(list)

    def give(self, old: Value, holder: Value, order: Order | None = None) -> None:
        """`holder` stores `old` in `order`, or else has its elements in the same sequence."""
        if old is holder:
            return
        origins, quantization = old.origins, old.quantization
        if order is not None:
            origins = tuple(origin.before_transpose(holder.shape, inverse(order)) for origin in origins)
            quantization = quantization_in_order(quantization, order)
        self._origins[holder] += origins
        holder.quantization = holder.quantization or quantization

    def finish(self) -> None:
        for holder, origins in self._origins.items():
            holder.origins = tuple(dict.fromkeys((*holder.origins, *origins)))


def order_after_reshape(order: Order, source: Shape, target: Shape) -> Order | None:
    """The order in which a reshape leaves `target` if its input is stored in `order`.

    There is none if axes that the reshape merges are stored apart, or out of sequence.
    """
    stored = significant(order, source)
    runs = []
    for source_axes, target_axes in _matching_runs(source, target):
        first = stored.index(source_axes[0])
        if stored[first : first + len(source_axes)] != source_axes:
            return None
        runs.append((first, target_axes))
    return _with_unit_axes([axis for _, axes in sorted(runs) for axis in axes], target)


def _matching_runs(source: Shape, target: Shape) -> list[tuple[Order, Order]]:
    """The shortest runs of axes, of more than one element each, that hold the same elements."""
    pending = [[axis for axis, size in enumerate(shape) if size != 1][::-1] for shape in (source, target)]
    runs = []
    while pending[0]:
        taken: tuple[list[int], list[int]] = [], []
        sizes = [1, 1]
        while not taken[0] or sizes[0] != sizes[1]:
            side = int(sizes[1] < sizes[0])
            taken[side].append(pending[side].pop())
            sizes[side] *= (source, target)[side][taken[side][-1]]
        runs.append((tuple(taken[0]), tuple(taken[1])))
    return runs


def _with_unit_axes(order: list[int], shape: Shape) -> Order:
    """Each axis of size 1 stays beside a neighbour, which turns NC1W into N1WC."""
    leading = min(order, default=len(shape))
    last = max(order, default=len(shape))
    for axis in reversed(range(leading, last)):
        if shape[axis] == 1:
            order.insert(order.index(axis + 1), axis)
    for axis in range(last + 1, len(shape)):
        order.insert(order.index(axis - 1) + 1, axis)
    return (*range(leading), *order)
