"""Finds out how a kernel touches memory, before it is scheduled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tosaport.lowering.spirv import storage
from tosaport.lowering.spirv.scalar.code import BUILT_IN, INT, LOAD, Node, reachable
from tosaport.lowering.spirv.scalar.indices import Index
from tosaport.lowering.spirv.scalar.wide import Scalar
from tosaport.lowering.spirv.schedule import Access, Schedule, Workload
from tosaport.lowering.spirv.terms import Constant, Term
from tosaport.lowering.spirv.writer import Page, Task, Writer


class _Reach(NamedTuple):
    """An access to `term`, or to the target if that is None. It needs `size` bytes in a binding, and each
    axis moves it by as many elements as `by_axis` says."""

    term: Term | None
    address: Index
    size: int
    by_axis: Mapping[int, int]
    follows_data: bool


class Survey(Writer):
    """Writes the code for one point that could be anywhere, to see how it touches memory."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, unroll=1)
        self._accesses: list[Access] = []
        self._reaches: list[_Reach] = []
        self._axes: dict[Node, int] = {}
        point = []
        for axis, (start, size) in enumerate(zip(*task.box, strict=True)):
            variable = self.code.make(BUILT_IN, INT, (), axis).within(0, size - 1)
            self._axes[variable] = axis
            point.append(Index.of(variable).plus(start) if size > 1 else Index((), start))
        self.write([tuple(point)], [None])

    def schedule(self) -> Schedule:
        work = sum(isinstance(item, Node) for item in self.code.top.items)
        steps = max(access.repeats for access in self._accesses)
        subgroup_size = self.task.features.subgroup_size
        return Workload(self.task.box.shape, self._accesses, work + 1, steps, subgroup_size).best_schedule()

    def widest_axis(self) -> int | None:
        """The axis to cut, so that the access that spans the most bytes spans fewer."""
        by_axis = max(self._reaches, key=lambda reach: reach.size).by_axis
        return max(by_axis, key=by_axis.__getitem__, default=None)

    def pages(self) -> list[Page]:
        """Where data selects each point's one element of a large tensor, that tensor in parts."""
        room = self.task.features.max_binding_bytes // 2
        selected = [reach for reach in self._reaches if reach.size > room and reach.follows_data]
        if len(selected) != 1 or self.task.page or any(access.repeats > 1 for access in self._accesses):
            return []
        ((term, address, *_),) = selected
        if sum(reach.term is term for reach in self._reaches) > 1:
            return []
        length = room // (term or self.task.term).type.dtype.numpy.itemsize
        starts = range(address.low, address.high + 1, length)
        return [Page(term, start, min(length, address.high + 1 - start)) for start in starts]

    def store(self, addresses: Sequence[Index], values: Sequence[Scalar], _: Sequence[Node | None]) -> None:
        self._record(None, addresses[0])

    def load(self, term: Term, addresses: Sequence[Index]) -> list[Scalar]:
        addresses = self._paged(term, addresses)
        for address in addresses:
            self._record(term, address)
        return storage.load(self.code, len(self._accesses), term.type.dtype, addresses)

    def _record(self, term: Term | None, address: Index) -> None:
        itemsize = (term or self.task.term).type.dtype.numpy.itemsize
        sources = {node: reachable([node]) for node, _ in address.terms}
        moves_with = set().union(*sources.values())
        strides = [(self._axes[node], abs(factor)) for node, factor in address.terms if node in self._axes]
        dense_loops = (
            node.scope for node, factor in address.terms if factor == 1 and node is node.scope.counter
        )
        access = Access(
            frozenset(self._axes_among(moves_with)),
            dict(sorted(strides, key=lambda entry: entry[1])),
            next((loop.trips for loop in dense_loops), 1),
            *self._window(address, sources),
            itemsize,
            self.code.innermost.repeats,
            is_constant=isinstance(term, Constant),
            is_store=term is None,
        )
        by_axis: Counter[int] = Counter()
        for node, factor in address.terms:
            by_axis.update(
                dict.fromkeys(self._axes_among(sources[node])[:1], abs(factor) * (node.high - node.low))
            )
        elements = address.high - address.low + 1
        if access.is_constant:  # which is packed
            elements = min(elements, math.prod(node.high - node.low + 1 for node, _ in address.terms))
        follows_data = any(node.opcode == LOAD for node in moves_with)
        self._accesses.append(access)
        self._reaches.append(_Reach(term, address, elements * itemsize, by_axis, follows_data))

    def _axes_among(self, nodes: set[Node]) -> list[int]:
        return [axis for variable, axis in self._axes.items() if variable in nodes]

    def _window(self, address: Index, sources: Mapping[Node, set[Node]]) -> tuple[int | None, int]:
        """The axis that moves `address` just as the innermost loop does, and that loop's trips."""
        loop = self.code.innermost
        steps = {factor for node, factor in address.terms if loop.counter in sources[node]}
        alike = set().union(*(sources[node] for node, factor in address.terms if factor in steps))
        return next(iter(self._axes_among(alike)), None), loop.trips
