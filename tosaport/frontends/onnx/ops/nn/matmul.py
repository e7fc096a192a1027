"""Matrix products."""

from __future__ import annotations

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.channels_first import check_broadcasts
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.float_results import integer_product
from tosaport.frontends.onnx.registry import Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.einsum import einsum
from tosaport.tosa_builder.recipes.matmul import matmul


@onnx_op("MatMul")
def mat_mul(b: Builder, left: Value, right: Value, *, node: Node, scope: Scope) -> Value:
    product = integer_product(scope, node, left.dtype)
    return matmul(b, left, right) if product is None else product


@onnx_op("Gemm", since=6)
def gemm(
    b: Builder, left: Value, right: Value, addend: Value | None = None,
    *, node: Node, scope: Scope,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0, broadcast: int = 1,
) -> Value:  # fmt: skip
    if right.rank != 2 or (left.rank != 2 if node.opset < 29 else left.rank == 0):
        raise ModelError(f"needs two matrices; found the shapes {left.shape} and {right.shape}")
    if not left.dtype.is_float and (alpha % 1 or beta % 1):
        raise Refusal(f"integer matrices with the fractional factors {alpha} and {beta}")
    left = b.move_axis(left, -1, -2) if transA and left.rank > 1 else left
    addend = None if addend is None or beta == 0 else _times(b, addend, beta)
    product = integer_product(scope, node, left.dtype)
    if product is None:
        is_dense = transB and right.data is not None and left.data is None and left.dtype.is_float
        if not is_dense or not left.size * right.size:
            product = _times(b, matmul(b, left, b.transpose(right, (1, 0)) if transB else right), alpha)
        elif addend is not None and alpha == 1 and addend.shape in (right.shape[:1], (1, right.shape[0])):
            return fully_connected(b, left, right, b.reshape(addend, (-1,)))
        else:
            product = _times(b, fully_connected(b, left, right, None), alpha)
    check_broadcasts("C", addend, product.shape)
    return product if addend is None else b.add(product, addend)


def _times(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.mul(x, factor)


@onnx_op("Einsum", since=12)
def einstein_sum(b: Builder, *operands: Wide, equation: str) -> Value:
    return einsum(b, equation, operands)
