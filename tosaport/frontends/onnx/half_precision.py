"""Keeps float16 squares, exponentials and sums in f32 for as long as only arithmetic follows them.

onnxruntime does so too, and models rely on it: the variance in a written-out layer normalization
overflows float16 as soon as one activation passes 256.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tosaport.frontends.onnx.elements import FLOAT, FLOAT16, Item, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.ir import F16, F32, Value
from tosaport.tosa_builder import Builder

_GROWING = {"Exp", "Pow", "ReduceL1", "ReduceSum", "ReduceSumSquare"}
_ARITHMETIC = {
    *_GROWING, "Add", "Div", "Log", "Mul", "Neg", "Reciprocal", "ReduceLogSum", "ReduceMean", "Sqrt", "Sub",
}  # fmt: skip


class HalfPrecision:
    def __init__(self) -> None:
        self._unrounded: dict[Value, Value] = {}

    def needs_f32(self, node: Node, inputs: Sequence[Item]) -> bool:
        if node.domain or node.op_type not in _ARITHMETIC or not inputs or not _is_half(inputs[0]):
            return False
        return _grows(node) or any(value in self._unrounded for value in _run_time_halves(inputs))

    def in_f32(
        self, b: Builder, node: Node, inputs: Sequence[Item], apply: Callable[[list[Item]], list[Item]]
    ) -> list[Item]:
        (result,) = apply([self._widened(b, item) for item in inputs])
        assert isinstance(result, Tensor)
        rounded = b.cast(result.value, F16)
        # Meeting an ordinary float16 tensor ends the run, or it would spread through the whole model.
        if _grows(node) or all(value in self._unrounded for value in _run_time_halves(inputs)):
            self._unrounded[rounded] = result.value
        return [Tensor(rounded, FLOAT16)]

    def _widened(self, b: Builder, item: Item) -> Item:
        if not isinstance(item, Tensor) or item.element is not FLOAT16:
            return item
        return Tensor(self._unrounded.get(item.value) or b.cast(item.value, F32), FLOAT)


def _is_half(item: Item) -> bool:
    return isinstance(item, Tensor) and item.element is FLOAT16


def _run_time_halves(items: Sequence[Item]) -> list[Value]:
    return [
        item.value
        for item in items
        if isinstance(item, Tensor) and _is_half(item) and item.value.data is None
    ]


def _grows(node: Node) -> bool:
    return node.op_type in _GROWING or (node.op_type == "Mul" and len(set(node.inputs)) == 1)
