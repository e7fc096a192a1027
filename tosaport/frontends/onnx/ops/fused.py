"""The float operators that onnxruntime's optimizer fuses, as the standard ones that they stand for."""

from __future__ import annotations

from typing import Any

from tosaport.errors import Refusal
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import MICROSOFT, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.activations import gelu, hard_swish
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.normalization import rms_normalize, standardize

_ACTIVATION_PARAMETERS = {
    "Relu": (), "Sigmoid": (), "Tanh": (), "LeakyRelu": ("alpha",), "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}  # fmt: skip


@onnx_op("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def biased_gelu(b: Builder, x: Wide, bias: Wide | None = None, *, node: Node) -> Value:
    return gelu(b, x if bias is None else b.add(x, bias), approximate=node.op_type == "FastGelu")


@onnx_op("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, x: Wide, *, alpha: float = 1.702) -> Value:
    return b.mul(x, b.op("sigmoid", b.mul(x, alpha)))


@onnx_op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    b: Builder,
    x: Wide,
    skip: Wide,
    gamma: Wide,
    beta: Wide | None = None,
    bias: Wide | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | Refusal]:
    total = _skip_sum(b, x, skip, bias)
    scaled = b.mul(standardize(b, total, [x.rank - 1], epsilon), gamma)
    return [scaled if beta is None else b.add(scaled, beta), *_training_outputs(), total]


@onnx_op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    b: Builder, x: Wide, skip: Wide, gamma: Wide, bias: Wide | None = None, *, epsilon: float = 1e-12
) -> list[Value | Refusal]:
    total = _skip_sum(b, x, skip, bias)
    return [b.mul(rms_normalize(b, total, [x.rank - 1], epsilon), gamma), *_training_outputs(), total]


def _skip_sum(b: Builder, x: Value, skip: Value, bias: Value | None) -> Value:
    return b.add(x, skip) if bias is None else b.add(b.add(x, skip), bias)


def _training_outputs() -> list[Refusal]:
    return [Refusal("the mean or deviation that a fused normalization saves for training")] * 2


@onnx_op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    b: Builder,
    left: Wide,
    right: Wide,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def oriented(x: Value, batch_is_inside: int, is_transposed: int) -> Value:
        x = b.move_axis(x, 0, -2) if batch_is_inside else x
        return b.move_axis(x, -1, -2) if is_transposed and x.rank > 1 else x

    return b.mul(matmul(b, oriented(left, transBatchA, transA), oriented(right, transBatchB, transB)), alpha)


@onnx_op("FusedConv", domain=MICROSOFT)
def fused_convolution(
    b: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    scope: Scope,
    **attrs: Any,
) -> Tensor:
    result = _standard(scope, "Conv", x, weight, bias, **attrs)
    result = result if addend is None else _standard(scope, "Add", result, addend)
    if not activation:
        return result
    if activation == "HardSwish":  # newer than the opset of the others
        return result.holding(hard_swish(b, result.value))
    if activation not in _ACTIVATION_PARAMETERS:
        raise Refusal(f'the fused activation "{activation}"')
    parameters = dict(zip(_ACTIVATION_PARAMETERS[activation], activation_params, strict=True))
    return _standard(scope, activation, result, **parameters)


@onnx_op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Builder,
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str,
    scope: Scope,
    **attrs: Any,
) -> Tensor:
    own = {name: value for name, value in attrs.items() if not name.startswith("activation_")}
    parameters = {name.removeprefix("activation_"): attrs[name] for name in attrs if name not in own}
    return _standard(scope, activation, _standard(scope, "Gemm", left, right, bias, **own), **parameters)


def _standard(scope: Scope, op_type: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
    """In opset 10, the last in which Clip's bounds are attributes."""
    # Its inputs have no names, which could be taken for those of the model's tensors.
    (result,) = scope.apply(Node(op_type, op_type, ("",) * len(inputs), ("",), attrs, opset=10), inputs)
    assert isinstance(result, Tensor)
    return result
