"""Operators that change the element type."""

from __future__ import annotations

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.casting import RoundMode, cast_tensor
from tosaport.frontends.onnx.elements import BOOLEAN, DOUBLE, INT64, UINT64, Tensor, element_coded
from tosaport.frontends.onnx.narrowing import is_checked_by_executor, unless_too_large
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, I32
from tosaport.tosa_builder import Builder

_LAST_EXACT_INTEGER = 2.0**24 - 1


@onnx_op("Cast", since=6, limits="no strings")
def cast(
    b: Builder,
    x: Tensor,
    *,
    to: int,
    saturate: int = 1,
    round_mode: RoundMode = "up",
    node: Node,
    scope: Scope,
) -> Tensor:
    target = element_coded(to)
    result = cast_tensor(b, x, target, saturate=bool(saturate), round_mode=round_mode)
    if result.value.data is not None or x.element is target:
        return result
    if target is DOUBLE:
        scope.conversion.casts_to_float64 = True
    if target is DOUBLE and x.value.dtype is I32 and scope.feeds_rounding(node):
        # The model counts on float64 to hold the integer exactly.
        whole = unless_too_large(b, result.value, x.numbers(b), _LAST_EXACT_INTEGER)
        return result.holding(b.cast(whole, F32))
    if x.element.is_float and target in (INT64, UINT64) and not is_checked_by_executor(scope, target):
        return result.holding(unless_too_large(b, b.cast(x.value, F32), result.value))
    return result


@onnx_op("CastLike", since=15, limits="no strings")
def cast_like(
    b: Builder,
    x: Tensor,
    target: Tensor,
    *,
    saturate: int = 1,
    round_mode: RoundMode = "up",
    node: Node,
    scope: Scope,
) -> Tensor:
    return cast(
        b, x, to=target.element.code, saturate=saturate, round_mode=round_mode, node=node, scope=scope
    )


@onnx_op("BitCast", since=26, limits="at run time, only between integers of up to 32 bits")
def bit_cast(b: Builder, x: Tensor, *, to: int) -> Tensor:
    source, target = x.element, element_coded(to)
    if source.bits != target.bits:
        raise ModelError(f"{source} and {target} must have the same width")
    if source is target:
        return x
    if x.array is not None:
        return Tensor.from_array(x.array.astype(source.numpy).view(target.numpy))
    if source.is_float or target.is_float or source.bits == 64 or target is BOOLEAN:
        raise Refusal(
            f"reading {source} as {target}; TOSA cannot get at the bits of floats or 64-bit integers"
        )
    return cast_tensor(b, x, target)
