"""Products of quantized operands whose result stays float, as where only layers' inputs are quantized."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.grid import StaysFloat
from tosaport.frontends.onnx.quantized.operands import Operands
from tosaport.frontends.onnx.quantized.products import product
from tosaport.frontends.onnx.quantized.sums import Product
from tosaport.ir import I8, DType, Value

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope


def integer_product(scope: Scope, node: Node, dtype: DType) -> Value | None:
    """The float product of the node's first two inputs, from int32 accumulators, if both are 8-bit."""
    if not scope.conversion.quantized.is_quantized:
        return None
    operands = Operands(scope)
    try:
        x, w = (operands.exact(name) for name in node.inputs[:2])
        if not x.value.dtype is w.value.dtype is I8:
            return None
        terms = product(scope.b, node, x, w).terms
    except StaysFloat as reason:
        scope.conversion.quantized.reasons.setdefault(node.name, str(reason))
        return None
    parts = [term.as_floats(scope.b) for term in terms if isinstance(term, Product)]
    return scope.b.cast(reduce(scope.b.add, parts), dtype)
