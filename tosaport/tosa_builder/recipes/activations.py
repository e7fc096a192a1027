"""Float activation functions."""

from __future__ import annotations

import math

from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.elementwise import elementwise
from tosaport.tosa_builder.recipes.powers import expm1, log1p


@elementwise()
def leaky_relu(b: Builder, x: Value, slope: Value) -> Value:
    """`slope` is a number, or a tensor as in PReLU."""
    return b.select(b.greater_equal(x, 0), x, b.mul(x, slope))


@elementwise()
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.select(b.greater(0, x), b.mul(expm1(b, x), alpha), x)


@elementwise()
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return b.clamp(b.add(b.mul(x, alpha), beta), 0, 1)


@elementwise()
def hard_swish(b: Builder, x: Value) -> Value:
    return b.mul(x, hard_sigmoid(b, x))


@elementwise()
def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715))
        step = b.op("tanh", b.mul(cubic, math.sqrt(2 / math.pi)))
    else:
        step = b.op("erf", b.mul(x, math.sqrt(0.5)))
    return b.mul(b.mul(x, 0.5), b.add(step, 1))


@elementwise()
def softplus(b: Builder, x: Value) -> Value:
    """log(1 + e^x), in a form that never overflows."""
    return b.add(b.clamp(x, 0), log1p(b, b.op("exp", b.negate(b.op("abs", x)))))
