"""Operators that take quantized tensors with their scales. Each is the QDQ pattern that it stands for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tosaport.errors import ModelError
from tosaport.frontends.onnx.channels_first import pool_window, to_first, to_last
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.quantized.conversion import steps_of
from tosaport.frontends.onnx.registry import MICROSOFT, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32
from tosaport.tosa_builder import Builder

_OPSET = 21


class _Pattern:
    """A subgraph of DequantizeLinear nodes, one float operator and a QuantizeLinear."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self._scope, self._name = scope, node.name
        self._inputs: dict[str, Item] = {}
        self._nodes: list[Node] = []

    def given(self, item: Item) -> str:
        if item is None:
            return ""
        name = f"{self._name} input {len(self._inputs)}"
        self._inputs[name] = item
        return name

    def node(self, op_type: str, *inputs: str, opset: int = _OPSET, **attrs: Any) -> str:
        output = f"{self._name} {op_type} {len(self._nodes)}"
        self._nodes.append(Node(self._name, op_type, inputs, (output,), attrs, opset=opset))
        return output

    def real(self, x: Item, scale: Item, zero_point: Item = None, axis: int = 0) -> str:
        return self.node("DequantizeLinear", *map(self.given, (x, scale, zero_point)), axis=axis)

    def matrices(self, x: Tensor, scale: Tensor, zero_point: Item, axis: int) -> str:
        """With a scale for each index of `axis`, -2 or -1, and perhaps for each matrix too."""
        b, summed = self._scope.b, -3 - axis
        # Narrow scales would round the operands, which the operator never does.
        scale = Tensor.native(b.cast(scale.value, F32))
        if len(scale.shape) > 1 and scale.value.size > scale.shape[axis]:
            names = map(self.given, (x, scale, zero_point))
            return self.node("DequantizeLinear", *names, axis=summed, block_size=x.shape[summed])
        flat_scale, flat_zero = (
            item.holding(b.reshape(item.value, (-1,))) if isinstance(item, Tensor) else item
            for item in (scale, zero_point)
        )
        return self.real(x, flat_scale, flat_zero, axis)

    def bias(self, bias: Tensor | None, first: Tensor, second: Tensor) -> str:
        """An int32 bias has the product of the operands' scales."""
        if bias is None:
            return ""
        b = self._scope.b
        scale = b.mul(b.cast(first.value, F32), b.cast(second.value, F32))
        if scale.size > 1:
            bias = bias.holding(b.broadcast_to(bias.value, (*bias.shape[:-1], scale.size)))
        return self.real(bias, Tensor.native(b.reshape(scale, (-1,))), axis=-1)

    def result(self, name: str) -> Tensor:
        (result,) = self._scope.run(
            GraphDef(list(self._inputs), [name], self._nodes), list(self._inputs.values())
        )
        assert isinstance(result, Tensor)
        return result

    def rounded(self, name: str, scale: Item, zero_point: Item, like: Tensor) -> Tensor:
        """With no zero point, the result has the type of `like`."""
        attrs = {} if zero_point else {"output_dtype": like.element.code}
        return self.result(
            self.node("QuantizeLinear", name, self.given(scale), self.given(zero_point), **attrs)
        )


def _first(b: Builder, x: Tensor, channels_last: int) -> Tensor:
    return x.holding(to_first(b, x.value)) if channels_last else x


def _restored(b: Builder, x: Tensor, channels_last: int) -> Tensor:
    if not channels_last:
        return x
    result = to_last(b, x.value)
    result.quantization = x.value.quantization
    return x.holding(result)


@onnx_op("QLinearConv", since=10, limits="1 to 3 spatial axes")
@onnx_op("QLinearConv", domain=MICROSOFT, limits="1 to 3 spatial axes")
def qlinear_conv(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Item,
    y_scale: Tensor,
    y_zero: Item,
    bias: Tensor | None = None,
    *,
    node: Node,
    scope: Scope,
    channels_last: int = 0,
    **attrs: Any,
) -> Tensor:
    pattern = _Pattern(scope, node)
    operands = pattern.real(_first(b, x, channels_last), x_scale, x_zero), pattern.real(w, w_scale, w_zero)
    result = pattern.node("Conv", *operands, pattern.bias(bias, x_scale, w_scale), **attrs)
    return _restored(b, pattern.rounded(result, y_scale, y_zero, x), channels_last)


@onnx_op("QLinearMatMul", since=10)
def qlinear_mat_mul(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Item,
    y_scale: Tensor,
    y_zero: Item,
    *,
    node: Node,
    scope: Scope,
) -> Tensor:
    pattern = _Pattern(scope, node)
    operands = pattern.matrices(x, x_scale, x_zero, -2), pattern.matrices(w, w_scale, w_zero, -1)
    return pattern.rounded(pattern.node("MatMul", *operands), y_scale, y_zero, x)


@onnx_op("QGemm", domain=MICROSOFT)
def qgemm(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Item,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    node: Node,
    scope: Scope,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    pattern = _Pattern(scope, node)
    operands = pattern.real(x, x_scale, x_zero), pattern.real(w, w_scale, w_zero, 0 if transB else 1)
    addend = pattern.bias(bias, x_scale, w_scale)
    result = pattern.node("Gemm", *operands, addend, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return pattern.result(result) if y_scale is None else pattern.rounded(result, y_scale, y_zero, x)


@onnx_op("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Item,
    scale: Tensor,
    zero: Item,
    *,
    node: Node,
    scope: Scope,
) -> Tensor:
    pattern = _Pattern(scope, node)
    operands = pattern.real(x, x_scale, x_zero), pattern.real(y, y_scale, y_zero)
    if node.op_type == "QLinearAdd":
        scope.max_steps[node.outputs[0]] = _cancelled_steps(x_scale, y_scale, scale)
    return pattern.rounded(pattern.node(node.op_type.removeprefix("QLinear"), *operands), scale, zero, x)


def _cancelled_steps(*scales: Tensor) -> int:
    """onnxruntime's QLinearAdd scales in float32 before it takes the zero points off, which loses whole steps
    if an operand's scale is far above the result's. 0 where the loss shows only at a rounding boundary."""
    first, second, result = (0.0 if s.array is None else float(abs(s.array).max()) for s in scales)
    lost = (first + second) / result * 256 * 2**-22 if result else 0.0
    return math.ceil(min(lost, 255)) if lost > 1 / 64 else 0


@onnx_op(
    "QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", domain=MICROSOFT
)
def qlinear_unary(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    scale: Tensor,
    zero: Item,
    *,
    node: Node,
    scope: Scope,
    channels_last: int = 0,
    **attrs: Any,
) -> Tensor:
    pattern = _Pattern(scope, node)
    x = _first(b, x, channels_last)
    if attrs.get("count_include_pad") and not attrs.get("auto_pad", "").startswith("SAME"):
        # Unlike AveragePool, this one divides by the whole kernel, also where that passes the padding.
        geometry = {name: value for name, value in attrs.items() if name != "count_include_pad"}
        before, after = zip(*pool_window(x.shape[2:], **geometry)[0].padding, strict=True)
        attrs |= {"pads": before + after, "ceil_mode": 0, "auto_pad": "NOTSET"}
    result = pattern.node(node.op_type.removeprefix("QLinear"), pattern.real(x, x_scale, x_zero), **attrs)
    return _restored(b, pattern.rounded(result, scale, zero, x), channels_last)


@onnx_op("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    scale: Tensor,
    zero: Item,
    *,
    node: Node,
    scope: Scope,
    **attrs: Any,
) -> Tensor:
    pattern = _Pattern(scope, node)
    return pattern.rounded(
        pattern.node("ReduceMean", pattern.real(x, x_scale, x_zero), opset=13, **attrs), scale, zero, x
    )


@onnx_op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    scale: Tensor,
    zero: Item,
    *,
    node: Node,
    scope: Scope,
    opset: int,
    axis: int = -1,
) -> Tensor:
    pattern = _Pattern(scope, node)
    result = pattern.node(
        "Softmax", pattern.real(x, x_scale, x_zero), opset=min(max(opset, 11), 13), axis=axis
    )
    # onnxruntime multiplies by the whole part of 1 / scale.
    steps = b.op("floor", steps_of(b, b.const(1, F32), scale.value))
    if steps.data is None or (steps.data * scale.value.data != 1).any():
        result = pattern.node("Mul", result, pattern.given(Tensor.native(b.mul(steps, scale.value))))
    return pattern.rounded(result, scale, zero, x)


@onnx_op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(
    b: Builder, scale: Tensor, zero: Tensor, *operands: Item, node: Node, scope: Scope, axis: int
) -> Tensor:
    pattern = _Pattern(scope, node)
    return pattern.rounded(pattern.node("Concat", *_reals(pattern, operands), axis=axis), scale, zero, zero)


@onnx_op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    b: Builder,
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Item,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Item,
    scale: Tensor,
    zero: Item,
    *,
    node: Node,
    scope: Scope,
) -> Tensor:
    pattern = _Pattern(scope, node)
    operands = pattern.real(x, x_scale, x_zero), pattern.real(y, y_scale, y_zero)
    return pattern.rounded(pattern.node("Where", pattern.given(condition), *operands), scale, zero, x)


def _reals(pattern: _Pattern, triples: Sequence[Item]) -> list[str]:
    if not triples or len(triples) % 3:
        raise ModelError(f"each tensor needs a scale and a zero point; found {len(triples)} inputs for them")
    return [pattern.real(triples[at], triples[at + 1], triples[at + 2]) for at in range(0, len(triples), 3)]
