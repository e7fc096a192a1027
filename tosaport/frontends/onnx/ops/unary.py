"""Elementwise functions of one operand."""

from __future__ import annotations

from collections.abc import Callable

from tosaport.errors import Refusal
from tosaport.frontends.onnx.elements import DOUBLE, Tensor
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.ir import F32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import arithmetic, powers, rounding, trigonometry


def _enter_recipe(name: str, since: int, recipe: Callable[[Builder, Value], Value]) -> None:
    @onnx_op(name, since=since)
    def operator(b: Builder, x: Value) -> Value:
        return recipe(b, x)


def _enter_tosa_op(name: str, since: int) -> None:
    _enter_recipe(name, since, lambda b, x: b.op(name.lower(), x))


for _name in ("Ceil", "Exp", "Floor", "Log", "Reciprocal", "Sigmoid", "Tanh"):
    _enter_tosa_op(_name, since=6)
for _name in ("Cos", "Sin"):
    _enter_tosa_op(_name, since=7)

_enter_recipe("Acos", 7, trigonometry.acos)
_enter_recipe("Asin", 7, trigonometry.asin)
_enter_recipe("Atan", 7, trigonometry.atan)
_enter_recipe("Tan", 7, trigonometry.tan)
_enter_recipe("Acosh", 9, trigonometry.acosh)
_enter_recipe("Asinh", 9, trigonometry.asinh)
_enter_recipe("Cosh", 9, trigonometry.cosh)
_enter_recipe("Sinh", 9, trigonometry.sinh)
_enter_recipe("Abs", 6, arithmetic.absolute)
_enter_recipe("Neg", 6, arithmetic.negative)
_enter_recipe("Sign", 9, arithmetic.sign)
_enter_recipe("Round", 11, rounding.round_half_even)
_enter_recipe("Expm1", 29, powers.expm1)


@onnx_op("Atanh", since=9, limits="not directly on a float64 input")
@onnx_op("Log1p", since=29, limits="not directly on a float64 input")
def with_pole_at_one(b: Builder, x: Tensor, *, node: Node) -> Tensor:
    if x.element is DOUBLE and x.value.data is None and x.value.producer is None:
        found = "a float64 input, which narrowing to float32 alone can move onto this function's pole"
        raise Refusal(found, "export the model in float32")
    return x.holding((trigonometry.atanh if node.op_type == "Atanh" else powers.log1p)(b, x.value))


@onnx_op("Erf", since=9)
def erf(b: Builder, x: Value) -> Value:
    return b.op("erf", x) if x.dtype.is_float else rounding.convert(b, b.op("erf", b.cast(x, F32)), x.dtype)
