"""Gathers every unsupported node of a model, and works out what the user can do about each."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tosaport.errors import Problem, Refusal, UnsupportedError
from tosaport.frontends.onnx.binding import NotConstant
from tosaport.frontends.onnx.cutting import outputs_flag
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.nodes import GraphDef
from tosaport.frontends.onnx.scope import Scope, explained
from tosaport.ir import Value

_LARGEST_PARAMETER = 64
"""An input with more elements is data, which nobody would freeze."""
_LONGEST_PARAMETER_CHAIN = 256


class NeedsConstants(UnsupportedError):
    """Freezing `inputs` would get past some of the problems."""

    inputs: frozenset[str] = frozenset()


class Problems:
    """`lost` has the tensors that a refused node makes, and all that depend on those."""

    def __init__(self, graph: GraphDef, scope: Scope) -> None:
        self._graph, self._scope = graph, scope
        self._found: list[Problem] = []
        self._freezable: set[str] = set()
        self.lost: set[str] = set()

    @contextmanager
    def gathering(self, node: str, op: str, results: Iterable[str] = ()) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            todo = self._freezing(refusal.values) if isinstance(refusal, NotConstant) else refusal.todo
            self._found.append(Problem(node, op, explained(refusal), todo))
            self.lost.update(filter(None, results))

    def raise_any(self) -> None:
        if not self._found:
            return
        ends = self._last_good_tensors()
        if ends:
            cut = f"end the model earlier with {outputs_flag(ends)}, and run the rest on the host"
            first, *others = self._found
            self._found = [first._replace(todo=f"{first.todo}; or {cut}" if first.todo else cut), *others]
        if not self._freezable:
            raise UnsupportedError(self._found)
        error = NeedsConstants(self._found)
        error.inputs = frozenset(self._freezable)
        raise error

    def _last_good_tensors(self) -> list[str]:
        """The outputs that did convert, and the computed tensors that the rest of the model reads."""
        rest = [node for node in self._graph.nodes if not self.lost.isdisjoint(node.outputs)]
        pending = [*(name for node in rest for name in node.reads()), *self._graph.outputs][::-1]
        seen, ends = {*self.lost, *self._graph.inputs}, []
        while pending:
            name = pending.pop()
            if name in seen or name not in self._scope.producers:
                continue
            seen.add(name)
            item = self._scope.items[name]
            if not isinstance(item, Tensor):  # it cannot leave the graph, so what it is made from must
                pending += reversed(list(self._scope.producers[name].reads()))
            elif item.value.data is None:
                ends.append(name)
        return ends

    def _freezing(self, values: Sequence[Value]) -> str:
        """The flags that would make `values` constant, if they come from a few small inputs."""
        seen, pending, sources = set(values), list(values), set()
        while pending and len(seen) < _LONGEST_PARAMETER_CHAIN:
            value = pending.pop()
            if value.producer is None:
                sources.add(value)
            else:
                new = {operand for operand in value.producer.inputs if operand.data is None} - seen
                seen |= new
                pending += new
        if pending or any(source.size > _LARGEST_PARAMETER for source in sources):
            return ""
        origins = {origin.name for value in seen for origin in value.origins}
        names = [name for name in self._graph.inputs if name in origins]
        if not names or not origins.isdisjoint(self.lost):
            return ""
        self._freezable.update(names)
        return "freeze what it depends on with " + " ".join(
            f"--const {shlex.quote(f'{n}=VALUE')}" for n in names
        )
