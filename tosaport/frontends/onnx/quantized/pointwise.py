"""Elementwise float nodes, read as one function of one tensor."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tosaport.errors import TosaportError
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.grid import StaysFloat
from tosaport.frontends.onnx.quantized.kinds import CLAMPS, POINTWISE
from tosaport.frontends.onnx.quantized.operands import MAX_DEPTH, Operands
from tosaport.ir import Array


class Function(NamedTuple):
    """`nodes` compute `result`, in order, from `arguments` and constants of one element."""

    operands: Operands
    result: str
    nodes: dict[str, Node]
    arguments: list[str]

    @classmethod
    def behind(cls, operands: Operands, name: str) -> Function:
        """Reaches back as far as the nodes are elementwise."""
        nodes: dict[str, Node] = {}
        arguments: list[str] = []

        def visit(name: str, depth: int) -> None:
            if not name or name in nodes or name in arguments:
                return
            value, node = operands.tensor(name).value, operands.operator_behind(name)
            if value.data is not None and value.size == 1:
                return
            is_pointwise = node and node.op_type in POINTWISE and not operands.casts_integers(node)
            if value.data is not None or node is None or not is_pointwise or depth == MAX_DEPTH:
                arguments.append(name)
                return
            for each in node.inputs:
                visit(each, depth + 1)
            nodes[name] = node

        visit(name, 0)
        return cls(operands, name, nodes, arguments)

    def of_one_tensor(self) -> Function:
        """The longest end of this function that has a single argument."""
        best, needed = Function(self.operands, self.result, {}, [self.result]), {self.result}
        names = list(self.nodes)
        for index in reversed(range(len(names))):
            needed.discard(names[index])
            needed.update(
                each
                for each in self.nodes[names[index]].inputs
                if each in self.nodes or each in self.arguments
            )
            if len(needed) == 1:
                best = Function(
                    self.operands, self.result, {name: self.nodes[name] for name in names[index:]}, [*needed]
                )
        return best

    @property
    def only_clamps(self) -> bool:
        return all(node.op_type in CLAMPS for node in self.nodes.values())

    def evaluate(self, reals: Array) -> Array:
        """With the vector `reals` for every argument. The importers fold constants, and so compute it."""
        operands = self.operands
        items: dict[str, Item] = {"": None}
        for name in self.arguments:
            items[name] = Tensor.from_array(
                reals.astype(np.float32).astype(operands.tensor(name).element.numpy)
            )
        for name, node in self.nodes.items():
            inputs = [items[each] if each in items else self._scalar(each) for each in node.inputs]
            try:
                items[name] = operands.scope.apply(node, inputs)[0]
            except TosaportError as error:
                raise StaysFloat(f"it is not defined for every integer: {error}") from None
        result = items[self.result]
        assert isinstance(result, Tensor) and result.array is not None
        return result.array

    def _scalar(self, name: str) -> Tensor:
        tensor = self.operands.tensor(name)
        return tensor.holding(self.operands.b.reshape(tensor.value, ()))
