"""Activations. ONNX's function bodies for these are longer, overflow, or are slow to load."""

from __future__ import annotations

from functools import partial
from typing import Literal

from tosaport.errors import Refusal
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.narrowing import of_numbers
from tosaport.frontends.onnx.registry import Stored, Wide, onnx_op
from tosaport.ir import BOOL, F32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import activations
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.powers import expm1
from tosaport.tosa_builder.recipes.rounding import convert


@onnx_op("Relu", since=6)
def relu(b: Builder, x: Value) -> Value:
    return b.clamp(x, 0)


@onnx_op("LeakyRelu", since=6)
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(b, x, alpha)


@onnx_op("PRelu", since=7)
def prelu(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    return of_numbers(b, partial(activations.leaky_relu, b), x, slope)


@onnx_op("Elu", since=6)
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(b, x, alpha=alpha)


@onnx_op("Celu", since=12)
def celu(b: Builder, x: Wide, *, alpha: float = 1.0) -> Value:
    """ONNX's body scales an Elu, which departs from its formula for a negative `alpha`."""
    return b.select(b.greater(0, x), b.mul(expm1(b, divide(b, x, alpha)), alpha), x)


@onnx_op("ThresholdedRelu")
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.select(b.greater(x, alpha), x, 0)


@onnx_op("Selu", since=6)
def selu(
    b: Builder, x: Wide, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return b.mul(activations.elu(b, x, alpha=alpha), gamma)


@onnx_op("HardSigmoid", since=6)
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(b, x, alpha=alpha, beta=beta)


@onnx_op("HardSwish", since=14)
def hard_swish(b: Builder, x: Value) -> Value:
    return activations.hard_swish(b, x)


@onnx_op("Gelu", since=20)
def gelu(b: Builder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return activations.gelu(b, x, approximate=approximate == "tanh")


@onnx_op("Shrink", since=9)
def shrink(b: Builder, x: Wide, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """ONNX's body would round the attributes for an integer input, which runtimes do not."""
    real = x if x.dtype.is_float else b.cast(x, F32)
    above = b.select(b.greater(real, lambd), b.sub(real, bias), 0)
    return convert(b, b.select(b.greater(-lambd, real), b.add(real, bias), above), x.dtype)


@onnx_op("Softplus")
def softplus(b: Builder, x: Value) -> Value:
    return activations.softplus(b, x)


@onnx_op("Mish", since=18)
def mish(b: Builder, x: Wide) -> Value:
    return b.mul(x, b.op("tanh", activations.softplus(b, x)))


@onnx_op("Softsign")
def softsign(b: Builder, x: Wide) -> Value:
    return divide(b, x, b.add(b.op("abs", x), 1))


@onnx_op("Dropout", since=12, limits="not in training mode, unless the ratio is 0")
def dropout(
    b: Builder, data: Stored, ratio: Value | None = None, training_mode: int = 0, *, seed: int = 0
) -> list[Value]:
    if training_mode and (ratio is None or ratio.data is None or ratio.data.any()):
        raise Refusal("training mode, which drops elements at random", "export the model in evaluation mode")
    return [data, b.full(data.shape, True, BOOL)]


@onnx_op("Dropout", since=7, limits="no mask before opset 12, where runtimes disagree on it")
def dropout_7(b: Builder, data: Stored, *, ratio: float = 0.5) -> Value:
    return data
