"""Finds the integers behind the float tensors of a QDQ model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx.elements import FLOAT, INT64, Item, Tensor
from tosaport.frontends.onnx.functions import local_function
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.grid import Grid, Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.kinds import RESHAPES, selected_inputs
from tosaport.frontends.onnx.quantized.sums import Sum
from tosaport.ir import I8, I16, Array, Quantization, SourceNode, Value

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope

MAX_DEPTH = 32
"""How many nodes back one layer may reach."""


class Operands:
    """Finds the integers behind float tensors that lie exactly on a grid."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.b = scope, scope.b
        self.sums: dict[str, Sum] = {}
        self._found: dict[str, Quantized | StaysFloat] = {}
        self._depth = 0

    def tensor(self, name: str) -> Tensor:
        item = self.scope[name]
        if not isinstance(item, Tensor) or 0 in item.shape:
            raise StaysFloat(f'"{name}" is empty, or not a tensor')
        return item

    def operator_behind(self, name: str) -> Node | None:
        """The node that makes `name`, unless it calls a function of the model, whose name means nothing."""
        node = self.scope.producers.get(name)
        return None if node is None or local_function(self.scope.conversion.model, node) else node

    def producer(self, name: str) -> Node:
        node = self.operator_behind(name)
        if node is None:
            raise StaysFloat(f'"{name}" is not quantized')
        return node

    @contextmanager
    def rebuilding(self, node: Node) -> Iterator[None]:
        """The ops built inside belong to `node`."""
        if self._depth >= MAX_DEPTH:
            raise StaysFloat(f"it is more than {MAX_DEPTH} nodes from a quantized tensor")
        outer = self.b.origin
        self._depth += 1
        self.b.origin = SourceNode(node.name, node.op_type) if self.scope.depth == 0 else outer
        try:
            yield
        finally:
            self._depth, self.b.origin = self._depth - 1, outer

    def reals(self, name: str) -> Array | None:
        """A constant's numbers. Those from a DequantizeLinear are exact, not rounded to float32."""
        found = self.find(name) if self._is_dequantized_constant(name) else None
        if found is not None and found.value.data is not None:
            return found.grid.quantization.dequantize(found.value.data)
        array = self.tensor(name).array
        return None if array is None else array.astype(np.float64)

    def _is_dequantized_constant(self, name: str) -> bool:
        """Perhaps in another shape. A large one is hidden from folding, so its value does not tell."""
        for _ in range(MAX_DEPTH):
            node = self.operator_behind(name)
            if node is None or node.op_type not in (*RESHAPES, "Cast", "DequantizeLinear", "Transpose"):
                break
            name = node.inputs[0]
            if node.op_type == "DequantizeLinear":
                return self.tensor(name).value.data is not None
        return False

    def find(self, name: str) -> Quantized | None:
        try:
            return self.exact(name)
        except StaysFloat:
            return None

    def exact(self, name: str) -> Quantized:
        if name not in self._found:
            try:
                with self.rebuilding(self.producer(name)):
                    self._found[name] = self._exact(name, self.producer(name))
            except StaysFloat as reason:
                self._found[name] = reason
        found = self._found[name]
        if isinstance(found, StaysFloat):
            raise found
        return found

    def _exact(self, name: str, node: Node) -> Quantized:
        if node.op_type == "DequantizeLinear":
            x, scale, zero_point = (self.tensor(each) if each else None for each in (*node.inputs, "")[:3])
            assert x is not None and scale is not None
            return Quantized.decode(x, scale, zero_point, node.attrs.get("axis", 1))
        if self.changes_nothing(node):
            return self.exact(node.inputs[0])
        if self.casts_integers(node):
            value, element = self.tensor(node.inputs[0]).value, self.tensor(node.inputs[0]).element
            return Quantized(value, Grid(Quantization.of(1.0, -element.offset), element))
        if node.op_type in RESHAPES:
            return self.exact(node.inputs[0]).reshaped(self.b, self.tensor(name).shape)
        if node.op_type == "Transpose":
            x_rank = self.tensor(name).value.rank
            order = tuple(axis % x_rank for axis in node.attrs.get("perm", range(x_rank)[::-1]))
            return self.exact(node.inputs[0]).transposed(self.b, order)
        if node.op_type == "Relu":
            value, grid = self.exact(node.inputs[0])
            return Quantized(self.b.clamp(value, grid.per_tensor().zero_point), grid)
        if node.op_type in ("Mul", "Div"):
            return self._with_another_scale(name, node)
        positions = selected_inputs(node)
        sources = [node.inputs[index] for index in positions or ()]
        varying = [source for source in sources if self.tensor(source).value.data is None] or sources
        if not varying or not self.tensor(name).element.is_float:
            raise StaysFloat(f'"{name}" is not quantized')
        grid = self.exact(varying[0]).grid.per_tensor()
        return Quantized(
            self.selected(name, node, grid, lambda source: self._on(source, grid), exactly=True), grid
        )

    def _with_another_scale(self, name: str, node: Node) -> Quantized:
        """A positive factor only stretches the grid."""
        is_constant_first = node.op_type == "Mul" and self.tensor(node.inputs[0]).array is not None
        source, other = node.inputs[::-1] if is_constant_first else node.inputs
        factor = self.tensor(other).array
        if factor is None or factor.size != 1 or not 0 < float(factor.item()) < np.inf:
            raise StaysFloat(f'"{name}" is not quantized')
        value, grid = self.exact(source)
        ratio = float(factor.item()) ** (1 if node.op_type == "Mul" else -1)
        stretched = Quantization.of(grid.per_tensor().scale * ratio, grid.zero_point)
        return Quantized(self.b.reshape(value, self.tensor(name).shape), Grid(stretched, grid.element))

    def changes_nothing(self, node: Node) -> bool:
        if node.op_type not in ("Cast", "CastLike", "Dropout", "Identity"):
            return False
        return self.tensor(node.inputs[0]).value is self.tensor(node.outputs[0]).value

    def casts_integers(self, node: Node) -> bool:
        """Whether it turns narrow integers, such as an image's bytes, into the same numbers in float32."""
        if node.op_type != "Cast":
            return False
        source, result = self.tensor(node.inputs[0]), self.tensor(node.outputs[0])
        return source.value.dtype in (I8, I16) and result.element is FLOAT

    def _on(self, name: str, grid: Grid) -> Value:
        found = self.find(name)
        if found is not None and found.grid.per_tensor() == grid:
            return found.value
        reals = self.reals(name)
        if reals is None:
            raise StaysFloat(f'"{name}" is not quantized like the tensors that it joins')
        return self._constant(reals, grid, exactly=True)

    def _constant(self, reals: Array, grid: Grid, *, exactly: bool) -> Value:
        stored = grid.rounded(reals)
        if exactly and not np.allclose(grid.quantization.dequantize(stored), reals, rtol=1e-7, atol=0):
            raise StaysFloat("it takes in a constant that lies between the steps of its scale")
        return self.b.const(stored, grid.dtype)

    def selected(
        self, name: str, node: Node, grid: Grid, integers: Callable[[str], Value], *, exactly: bool
    ) -> Value:
        """The output `name` of a selecting node that is given `integers` on `grid` for its data."""
        items: list[Item] = [self.scope[source] for source in node.inputs]
        for index in selected_inputs(node) or ():
            items[index] = Tensor(integers(node.inputs[index]), grid.element)
        if node.op_type == "Pad":
            node, items = self._integer_pad(node, items, grid, exactly)
        result = self.scope.apply(node, items)[node.outputs.index(name)]
        assert isinstance(result, Tensor)
        return result.value

    def _integer_pad(
        self, node: Node, items: list[Item], grid: Grid, exactly: bool
    ) -> tuple[Node, list[Item]]:
        attrs = dict(node.attrs)
        if node.opset < 11:
            items = [items[0], Tensor(self.b.const(np.array(attrs.pop("pads"), np.int64)), INT64)]
        fill = self.reals(node.inputs[2]) if any(node.inputs[2:3]) else np.array(attrs.pop("value", 0.0))
        if fill is None:
            raise StaysFloat("it pads with a value that is known only at run time")
        stored = Tensor(self._constant(fill, grid, exactly=exactly), grid.element)
        return replace(node, attrs=attrs, opset=max(node.opset, 11)), [*items[:2], stored, *items[3:]]
