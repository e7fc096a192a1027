"""Rebuilds in integers the float nodes between DequantizeLinear and QuantizeLinear.

Every node is first converted as it is written, in float. A QuantizeLinear then looks back from its input,
and the float ops that it replaces are left dead. So a pattern that is not known here is slow, never wrong.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.conversion import steps_of, to_integers
from tosaport.frontends.onnx.quantized.grid import Grid, Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.kinds import CLAMPS, POINTWISE, selected_inputs
from tosaport.frontends.onnx.quantized.linear import linear_form
from tosaport.frontends.onnx.quantized.operands import MAX_DEPTH, Operands
from tosaport.frontends.onnx.quantized.tables import mapped
from tosaport.ir import F32, I8, I16, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.tables import every_value

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope


class Layer:
    """Rounds float tensors to the `target` grid, without computing them."""

    def __init__(self, scope: Scope, target: Grid) -> None:
        self._scope, self._b, self._target = scope, scope.b, target
        self._operands, self._origin = Operands(scope), scope.b.origin
        self._built: dict[str, Value] = {}

    def rounded(self, name: str) -> Value:
        """Raises StaysFloat, and records the reason for the node that it is about."""
        if name not in self._built:
            node, tensor = self._scope.producers.get(name), self._operands.tensor(name)
            if tensor.array is not None:
                return self._b.const(self._target.rounded(tensor.array), self._target.dtype)
            self._built[name] = self._from_input(tensor) if node is None else self._from_node(name, node)
        return self._built[name]

    def _from_input(self, x: Tensor) -> Value:
        b, target = Builder(self._b.graph, self._origin), self._target
        steps = steps_of(b, x.value, b.const(target.scale, F32))
        result = Quantized(
            to_integers(b, steps, b.const(target.zero_point, I32), target.element).value, target
        )
        self._scope.conversion.quantized.roundings.setdefault(x.value, []).append(result.tensor)
        return result.value

    def _from_node(self, name: str, node: Node) -> Value:
        try:
            with self._operands.rebuilding(node):
                table = self._tabulated(name)
                return self._computed(name, node) if table is None else table
        except StaysFloat as reason:
            self._scope.conversion.quantized.reasons.setdefault(node.name, str(reason))
            raise

    def _computed(self, name: str, node: Node) -> Value:
        b, target, operands = self._b, self._target, self._operands
        if operands.changes_nothing(node):
            return self.rounded(node.inputs[0])
        if node.op_type in CLAMPS:
            low, high = target.rounded(np.array(self._bounds(node))).tolist()
            return b.clamp(self.rounded(node.inputs[0]), min(low, high), high)
        if selected_inputs(node) is not None:
            return operands.selected(name, node, target, self.rounded, exactly=False)
        shape = operands.tensor(name).shape
        if node.op_type == "LeakyRelu" and 0 <= (alpha := node.attrs.get("alpha", 0.01)) <= 1:
            total = linear_form(operands, node.inputs[0])
            return b.maximum(
                *(total.times(np.asarray(slope)).rounded(b, target, shape) for slope in (1, alpha))
            )
        return linear_form(operands, name).rounded(b, target, shape)

    def _bounds(self, node: Node) -> list[float]:
        bounds = [
            node.attrs.get("min", 0.0 if node.op_type == "Relu" else -np.inf),
            node.attrs.get("max", np.inf),
        ]
        for index, name in enumerate(node.inputs[1:]):
            if name:
                bound = self._operands.reals(name)
                if bound is None:
                    raise StaysFloat("a bound is known only at run time")
                bounds[index] = bound.item()
        return bounds

    def _tabulated(self, name: str) -> Value | None:
        """Where `name` is an elementwise function of one quantized tensor, tries it on every integer."""
        nodes: dict[str, Node] = {}
        sources: dict[str, Quantized] = {}
        if not self._collect(name, nodes, sources, 0):
            return None
        x, *others = sources.values()
        if x.value.dtype not in (I8, I16) or x.grid.quantization.axis is not None:
            return None
        shape = self._operands.tensor(name).shape
        if any(other != x for other in others) or x.value.size != math.prod(shape):
            return None
        reals = x.grid.quantization.dequantize(every_value(x.value.dtype)).astype(np.float32)
        items: dict[str, Item] = {
            source: Tensor.from_array(reals.astype(self._operands.tensor(source).element.numpy))
            for source in sources
        }
        for output, node in nodes.items():
            items[output] = self._scope.apply(
                node, [items.get(each) or self._scope[each] for each in node.inputs]
            )[0]
        result = items[name]
        assert isinstance(result, Tensor) and result.array is not None
        is_linear = all(node.op_type in CLAMPS for node in nodes.values())
        stored = self._target.rounded(result.array.ravel())
        return self._b.reshape(mapped(self._b, x, stored, self._target, is_linear=is_linear), shape)

    def _collect(self, name: str, nodes: dict[str, Node], sources: dict[str, Quantized], depth: int) -> bool:
        """Gathers the elementwise nodes behind `name`, in order, and the quantized tensors that they read."""
        if not name or name in nodes or name in sources:
            return True
        value, node = self._operands.tensor(name).value, self._scope.producers.get(name)
        if value.data is not None:
            return value.size == 1
        if node is not None and node.op_type in POINTWISE and depth < MAX_DEPTH:
            is_complete = all(self._collect(each, nodes, sources, depth + 1) for each in node.inputs)
            nodes[name] = node
            return is_complete
        found = self._operands.find(name)
        if found is not None:
            sources[name] = found
        return found is not None
