"""Matrix products."""

from __future__ import annotations

from functools import partial

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.channels_first import check_broadcasts
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.narrowing import of_numbers
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.float_results import integer_product
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.einsum import einsum
from tosaport.tosa_builder.recipes.elementwise import widened
from tosaport.tosa_builder.recipes.matmul import matmul


@onnx_op("MatMul")
def mat_mul(b: Builder, left: Tensor, right: Tensor, *, node: Node, scope: Scope) -> Tensor:
    product = integer_product(scope, node, left.value.dtype)
    return left.holding(product) if product else of_numbers(b, partial(matmul, b), left, right)


@onnx_op("Gemm", since=7)
def gemm(
    b: Builder,
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    *,
    node: Node,
    scope: Scope,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if len(right.shape) != 2 or not (len(left.shape) == 2 or (left.shape and node.opset >= 29)):
        raise ModelError(f"needs two matrices; found the shapes {left.shape} and {right.shape}")
    if not left.element.is_float and (alpha % 1 or beta % 1):
        raise Refusal(f"integer matrices with the fractional factors {alpha} and {beta}")

    def compute(x: Value, w: Value, c: Value | None = None) -> Value:
        bias = c and _times(b, c, beta)
        product = integer_product(scope, node, x.dtype)
        if product is not None:
            return _plus(b, product, bias)
        x = b.move_axis(x, -1, -2) if transA and x.rank > 1 else x
        is_dense_layer = transB and w.data is not None and x.data is None and x.dtype.is_float
        if not is_dense_layer or 0 in (x.size, w.size):
            product = matmul(b, x, b.transpose(w, (1, 0)) if transB else w)
        elif bias and alpha == 1 and bias.shape in (w.shape[:1], (1, w.shape[0])):
            return fully_connected(b, x, w, b.reshape(bias, (-1,)))
        else:
            product = fully_connected(b, x, w, None)
        return _plus(b, _times(b, product, alpha), bias)

    return of_numbers(b, compute, left, right, *([addend] if addend and beta else []))


def _times(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.mul(x, factor)


def _plus(b: Builder, product: Value, bias: Value | None) -> Value:
    check_broadcasts("C", bias, product.shape)
    return product if bias is None else b.add(product, bias)


@onnx_op("Einsum", since=12)
def einstein_sum(b: Builder, first: Tensor, *others: Tensor, equation: str) -> Tensor:
    def compute(*operands: Value) -> Value:
        return einsum(b, equation, [widened(b, operand) for operand in operands])

    return of_numbers(b, compute, first, *others)
