"""Arithmetic on two or more operands."""

from __future__ import annotations

from tosaport.frontends.onnx.registry import onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder


@onnx_op("Add", since=7)
def add(b: Builder, x: Value, y: Value) -> Value:
    return b.add(x, y)


@onnx_op("Sub", since=7)
def sub(b: Builder, x: Value, y: Value) -> Value:
    return b.sub(x, y)


@onnx_op("Mul", since=7)
def mul(b: Builder, x: Value, y: Value) -> Value:
    return b.cast(b.mul(x, y), x.dtype)
