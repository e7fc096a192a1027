"""Rebuilds in integers the float nodes between DequantizeLinear and QuantizeLinear.

Every node is first converted as it is written, in float. A QuantizeLinear then looks back from its input,
and the float ops that it replaces are left dead. So a pattern that is not known here is slow, never wrong.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.conversion import steps_of, to_integers
from tosaport.frontends.onnx.quantized.grid import Grid, Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.kinds import CLAMPS, selected_inputs
from tosaport.frontends.onnx.quantized.linear import linear_form
from tosaport.frontends.onnx.quantized.operands import Operands
from tosaport.frontends.onnx.quantized.pointwise import Function
from tosaport.frontends.onnx.quantized.tables import interpolated, mapped
from tosaport.ir import F32, I8, I16, I32, Array, Value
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
            node, tensor = self._operands.operator_behind(name), self._operands.tensor(name)
            if (reals := self._operands.reals(name)) is not None:
                return self._b.const(self._target.rounded(reals), self._target.dtype)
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
                return self._cheapest(name, node)
        except StaysFloat as reason:
            self._scope.conversion.quantized.reasons.setdefault(node.name, str(reason))
            raise

    def _cheapest(self, name: str, node: Node) -> Value:
        function = Function.behind(self._operands, name)
        table = self._tabulated(function)
        if table is not None:
            return table
        try:
            return self._computed(name, node)
        except StaysFloat:
            function = function.of_one_tensor()
            if function.only_clamps:
                raise
        return self._interpolated(function)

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
        slopes = self._slopes(node)
        if slopes is not None and slopes.max() <= 1:
            total = linear_form(operands, node.inputs[0])
            return b.maximum(total.rounded(b, target, shape), total.times(slopes).rounded(b, target, shape))
        return linear_form(operands, name).rounded(b, target, shape)

    def _slopes(self, node: Node) -> Array | None:
        """Below zero, for a leaky activation of a tensor that is not quantized."""
        if node.op_type == "LeakyRelu":
            return np.asarray(node.attrs.get("alpha", 0.01))
        if node.op_type == "PRelu" and self._operands.find(node.inputs[0]) is None:
            return self._operands.reals(node.inputs[1])
        return None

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

    def _tabulated(self, function: Function) -> Value | None:
        """Where the function's arguments are one quantized tensor, tries it on every integer."""
        x, *others = (self._operands.find(name) for name in function.arguments)
        shape = self._operands.tensor(function.result).shape
        if x is None or x.value.dtype not in (I8, I16) or x.grid.quantization.axis is not None:
            return None
        if any(other != x for other in others) or x.value.size != math.prod(shape):
            return None
        results = self._target.rounded(
            function.evaluate(x.grid.quantization.dequantize(every_value(x.value.dtype)))
        )
        return self._b.reshape(
            mapped(self._b, x, results, self._target, is_linear=function.only_clamps), shape
        )

    def _interpolated(self, function: Function) -> Value:
        (argument,) = function.arguments
        total, shape = linear_form(self._operands, argument), self._operands.tensor(function.result).shape
        return interpolated(self._b, total, shape, function.evaluate, self._target)
