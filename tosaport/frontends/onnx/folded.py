"""Lets go of the constants that folding made on the way to others, which may be copies of every weight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.scope import Scope

_SMALLEST = 4096
"""A constant of fewer elements is not worth counting its readers."""


class FoldedConstants:
    def __init__(self, graph: GraphDef, scope: Scope) -> None:
        self._graph, self._scope = graph, scope
        # The integer layers look back through the nodes that made their weights.
        self._is_looked_back_on = any(
            node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in graph.nodes
        )

    def release_inputs(self, node: Node) -> None:
        """After `node` has converted. What a node with a run-time result reads is never released."""
        if self._is_looked_back_on or not all(map(self._is_folded, node.outputs)):
            return
        for name in list(self._large_folded_inputs(node)):
            self._unread[name] -= 1
            if not self._unread[name]:
                del self._scope.items[name], self._scope.producers[name]

    @cached_property
    def _unread(self) -> Counter[str]:
        """How many uses of each tensor have yet to fold."""
        return Counter([*self._graph.outputs, *(name for node in self._graph.nodes for name in node.reads())])

    def _is_folded(self, name: str) -> bool:
        item = self._scope.items.get(name) if name in self._scope.producers else None
        return isinstance(item, Tensor) and item.value.data is not None

    def _large_folded_inputs(self, node: Node) -> Iterator[str]:
        for name in filter(self._is_folded, node.inputs):
            item = self._scope.items[name]
            if isinstance(item, Tensor) and item.value.size >= _SMALLEST:
                yield name
