"""Finds out how a kernel touches memory, before it is scheduled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from tosaport.lowering.spirv import storage
from tosaport.lowering.spirv.scalar.code import BUILT_IN, INT, Node, reachable
from tosaport.lowering.spirv.scalar.indices import Index
from tosaport.lowering.spirv.scalar.wide import Scalar
from tosaport.lowering.spirv.schedule import Access, Schedule, Workload
from tosaport.lowering.spirv.terms import Constant, Term
from tosaport.lowering.spirv.writer import Task, Writer


class Survey(Writer):
    """Writes the code for one point that could be anywhere, to see how it touches memory."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, unroll=1)
        self._accesses: list[Access] = []
        self._reaches: list[tuple[int, dict[int, int]]] = []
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
        _, by_axis = max(self._reaches, key=lambda reach: reach[0])
        return max(by_axis, key=by_axis.__getitem__, default=None)

    def store(
        self, addresses: Sequence[Index], values: Sequence[Scalar], conditions: Sequence[Node | None]
    ) -> None:
        self._accesses.append(self._access(self.task.term, addresses[0])._replace(is_store=True))

    def load(self, term: Term, addresses: Sequence[Index]) -> list[Scalar]:
        self._accesses += [self._access(term, address) for address in addresses]
        return storage.load(self.code, len(self._accesses), term.type.dtype, addresses)

    def _access(self, term: Term, address: Index) -> Access:
        sources = {node: reachable([node]) for node, _ in address.terms}
        self._reaches.append(self._reach(term, address, sources))
        dense = [node for node, factor in address.terms if factor == 1]
        strides = [(self._axes[node], abs(factor)) for node, factor in address.terms if node in self._axes]
        moves_with = set().union(*sources.values())
        return Access(
            frozenset(axis for variable, axis in self._axes.items() if variable in moves_with),
            dict(sorted(strides, key=lambda entry: entry[1])),
            next((node.scope.trips for node in dense if node is node.scope.counter), 1),
            *self._window(address, sources),
            term.type.dtype.numpy.itemsize,
            self.code.innermost.repeats,
            isinstance(term, Constant),
        )

    def _reach(
        self, term: Term, address: Index, sources: Mapping[Node, set[Node]]
    ) -> tuple[int, dict[int, int]]:
        """The bytes that an access needs in a binding, and how many elements each axis moves it by."""
        by_axis: Counter[int] = Counter()
        for node, factor in address.terms:
            axes = [axis for variable, axis in self._axes.items() if variable in sources[node]]
            by_axis.update(dict.fromkeys(axes[:1], abs(factor) * (node.high - node.low)))
        elements = address.high - address.low + 1
        if isinstance(term, Constant):  # which is packed
            elements = min(elements, math.prod(node.high - node.low + 1 for node, _ in address.terms))
        return elements * term.type.dtype.numpy.itemsize, by_axis

    def _window(self, address: Index, sources: Mapping[Node, set[Node]]) -> tuple[int | None, int]:
        """The axis that moves `address` just as the innermost loop does, and that loop's trips."""
        loop = self.code.innermost
        steps = {factor for node, factor in address.terms if loop.counter in sources[node]}
        alike = set().union(*(sources[node] for node, factor in address.terms if factor in steps))
        return next((axis for variable, axis in self._axes.items() if variable in alike), None), loop.trips
