"""Lets go of the constants that folding made on the way to others, which may be copies of every weight."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.scope import Scope

_SMALLEST = 4096
"""A constant of fewer elements is not worth counting its readers."""


class FoldedConstants:
    def __init__(self, graph: GraphDef, scope: Scope) -> None:
        self._graph, self._scope = graph, scope
        self._large: set[str] = set()
        # The integer layers look back through the nodes that made their weights.
        self._is_looked_back_on = any(
            node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in graph.nodes
        )

    def release_inputs(self, node: Node) -> None:
        """After `node` has converted. What a node with a run-time result reads is never released."""
        scope = self._scope
        if self._is_looked_back_on:
            return
        sizes = {name: _constant_size(scope.items.get(name)) for name in node.outputs}
        if not all(sizes.values()):
            return
        for name, size in sizes.items():
            scope.producers.pop(name, None)  # like an initializer, it now has nothing behind it
            if size >= _SMALLEST:
                self._large.add(name)
        for name in node.inputs:
            if name in self._large:
                self._unread[name] -= 1
                if not self._unread[name]:
                    del scope.items[name]

    @cached_property
    def _unread(self) -> Counter[str]:
        """How many uses of each tensor have yet to fold."""
        return Counter([*self._graph.outputs, *(name for node in self._graph.nodes for name in node.reads())])


def _constant_size(item: object) -> int:
    """0 for anything but a constant."""
    return item.value.size if isinstance(item, Tensor) and item.value.data is not None else 0
