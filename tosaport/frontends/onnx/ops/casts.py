"""Operators that change the element type."""

from __future__ import annotations

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.casting import cast_tensor
from tosaport.frontends.onnx.elements import BOOLEAN, Tensor, element_coded
from tosaport.frontends.onnx.narrowing import is_checked_by_executor, without_wrapping
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32
from tosaport.tosa_builder import Builder


@onnx_op("Cast", since=6, limits="no strings")
def cast(
    b: Builder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", scope: Scope
) -> Tensor:
    result = cast_tensor(b, x, element_coded(to), saturate=bool(saturate), round_mode=round_mode)
    if not x.element.is_float or is_checked_by_executor(scope, result.element):
        return result
    return result.holding(without_wrapping(b, result.value, result.element, lambda: b.cast(x.value, F32)))


@onnx_op("CastLike", since=15, limits="no strings")
def cast_like(
    b: Builder, x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up", scope: Scope
) -> Tensor:
    return cast(b, x, to=target.element.code, saturate=saturate, round_mode=round_mode, scope=scope)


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
