"""Finds `x[mask] = ...`, which exporters spell with NonZero, though its shape does not follow the mask."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.ordering import needed_nodes
from tosaport.frontends.onnx.quantized.kinds import POINTWISE

OWN_DOMAIN = "tosaport"

_ELEMENTWISE = POINTWISE - {"Cast"}  # an element that the mask leaves out may not fit an integer
_MOST_NODES = 64


def with_masked_assignments(graph: GraphDef, frozen: Collection[str]) -> GraphDef:
    """Each such ScatterND becomes an operator of our own, unless its mask is constant and needs no help."""
    if not any(node.op_type == "NonZero" for node in graph.nodes):
        return graph
    finder = _Finder(graph, frozen)
    nodes = [finder.assignment(node) or node for node in graph.nodes]
    return replace(graph, nodes=needed_nodes(nodes, graph.outputs)[0])


class _Finder:
    def __init__(self, graph: GraphDef, frozen: Collection[str]) -> None:
        self._constants = {name: item for name, item in graph.constants.items() if name not in frozen}
        self._producers = {node.outputs[0]: node for node in graph.nodes if node.outputs and node.inputs}
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        self._varying = set(graph.inputs) - set(frozen)
        self._counted: set[str] = set()
        for node in graph.nodes:
            if node.op_type not in ("Shape", "Size") and not self._varying.isdisjoint(node.reads()):
                self._varying.update(node.outputs)
            if self._has_unknown_shape(node):
                self._counted.update(node.outputs)

    def _has_unknown_shape(self, node: Node) -> bool:
        """Whether the node's results depend on how many elements a run-time mask selects."""
        if node.op_type == "NonZero":
            return not self._varying.isdisjoint(node.inputs)
        if node.op_type == "Expand" and not self._varying.isdisjoint(node.inputs[1:]):
            return True
        reads = node.inputs[:1] if node.op_type == "ScatterND" else node.reads()
        return not self._counted.isdisjoint(reads)

    def assignment(self, node: Node) -> Node | None:
        if (node.domain, node.op_type, len(node.inputs)) != ("", "ScatterND", 3):
            return None
        data, indices, updates = node.inputs
        mask = self._mask_of(indices)
        if not mask or mask not in self._varying or node.attrs.get("reduction", "none") != "none":
            return None
        values = self._before_cutting(updates)
        if values not in self._counted:
            return Node(node.name, "MaskedScatter", (data, mask, values), node.outputs, {}, OWN_DOMAIN, 1)
        result = self._before_fitting(values)
        nodes, picks, scalars = self._expression(result, mask)
        body = GraphDef([*picks, *scalars], [result], nodes)
        inputs = data, mask, *(name for pair in picks.values() for name in pair), *scalars
        attrs = {"body": body, "pick_count": len(picks)}
        return Node(node.name, "MaskedAssignment", inputs, node.outputs, attrs, OWN_DOMAIN, 1)

    def _made_by(self, name: str, *op_types: str) -> Node | None:
        node = self._producers.get(name)
        return node if node and not node.domain and node.op_type in op_types else None

    def _mask_of(self, indices: str) -> str:
        """The tensor whose nonzero elements `indices` lists, or ""."""
        flip = self._made_by(indices, "Transpose")
        is_flipped = flip and flip.attrs.get("perm", (1, 0)) == (1, 0)
        search = self._made_by(flip.inputs[0], "NonZero") if flip and is_flipped else None
        return search.inputs[0] if search else ""

    def _before_cutting(self, name: str) -> str:
        """Exporters take the first so many values: one for each place."""
        cut = self._made_by(name, "Slice")
        if not cut or len(cut.inputs) < 3 or not self._is_constant(cut.inputs[1], 0):
            return name
        return cut.inputs[0] if all(self._is_constant(steps, 1) for steps in cut.inputs[4:]) else name

    def _is_constant(self, name: str, number: int) -> bool:
        item = self._constants.get(name)
        return isinstance(item, Tensor) and item.array is not None and bool((item.array == number).all())

    def _before_fitting(self, name: str) -> str:
        """Before that, they expand and flatten them."""
        for op_type in ("Reshape", "Expand"):
            name = node.inputs[0] if (node := self._made_by(name, op_type)) else name
        return name

    def _expression(self, result: str, mask: str) -> tuple[list[Node], dict[str, tuple[str, str]], list[str]]:
        """The elementwise nodes behind `result`; each `y[mask]` that they read, as its `y` and its mask; and
        whatever else they read."""
        nodes, picks, scalars = list[Node](), dict[str, tuple[str, str]](), list[str]()
        masks = {mask, *(node.inputs[0] for node in [self._made_by(mask, "Expand")] if node)}
        pending, seen = [result], {""}
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            pick = self._made_by(name, "GatherND")
            if pick and not pick.attrs.get("batch_dims") and (own := self._mask_of(pick.inputs[-1])) in masks:
                picks[name] = pick.inputs[0], own
            elif (node := self._made_by(name, *_ELEMENTWISE)) and len(nodes) < _MOST_NODES:
                nodes.append(node)
                pending += node.inputs
            else:
                scalars.append(name)
        return sorted(nodes, key=self._order.__getitem__), picks, scalars
