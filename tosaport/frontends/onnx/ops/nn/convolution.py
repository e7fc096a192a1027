"""Convolutions."""

from __future__ import annotations

from typing import Any

from tosaport.frontends.onnx import channels_first
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder


@onnx_op("Conv", limits="1 to 3 spatial axes")
def conv(b: Builder, x: Value, w: Value, bias: Value | None = None, **attrs: Any) -> Value:
    return channels_first.conv(b, x, w, bias, attrs)


@onnx_op("ConvTranspose", limits="1 to 3 spatial axes")
def conv_transpose(b: Builder, x: Value, w: Value, bias: Value | None = None, **attrs: Any) -> Value:
    return channels_first.conv_transpose(b, x, w, bias, attrs)
