"""Convolutions."""

from __future__ import annotations

from typing import Any

from tosaport.frontends.onnx import channels_first
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.float_results import integer_product
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import Value
from tosaport.tosa_builder import Builder


@onnx_op("Conv", "ConvTranspose", limits="1 to 3 spatial axes")
def conv(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, node: Node, scope: Scope, **attrs: Any
) -> Value:
    product = integer_product(scope, node, x.dtype)
    if product is not None:
        channels_first.check_bias(bias, product.shape[1])
        return product if bias is None else b.add(product, b.reshape(bias, (-1, *[1] * (x.rank - 2))))
    recipe = channels_first.conv if node.op_type == "Conv" else channels_first.conv_transpose
    return recipe(b, x, w, bias, attrs)
