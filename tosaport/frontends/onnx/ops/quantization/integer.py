"""Products that give their int32 accumulators, with zero points that may be known only at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx import channels_first
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.ops.quantization.linear import dynamic_quantize_linear
from tosaport.frontends.onnx.registry import MICROSOFT, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, I8, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.rescale import centered


def _zero_point(b: Builder, x: Tensor, zero_point: Tensor | None) -> tuple[int, Value | None]:
    """What TOSA can subtract by itself, and the held zero points where it cannot."""
    if x.value.dtype is not I8 or (zero_point and zero_point.element is not x.element):
        raise ModelError(f"needs 8-bit operands, each with a zero point of its own type; found {x.element}")
    if zero_point is None:
        return -x.element.offset, None
    data = zero_point.value.data
    if data is not None and data.min() == data.max():
        return int(data.flat[0]), None
    return 0, b.reshape(zero_point.value, ()) if zero_point.value.size == 1 else zero_point.value


def _weight_sums(b: Builder, w: Value, axes: tuple[int, ...], fixed: int, varying: Value | None) -> Value:
    """Of the weights less their zero point. `varying` broadcasts against the result."""
    if w.data is None:
        sums = b.reduce("reduce_sum", centered(b, w), axes)
    else:
        sums = b.const(w.data.sum(axes, np.int32, keepdims=True))
    depth = w.size // max(sums.size, 1)
    return b.sub(sums, fixed * depth if varying is None else b.mul(b.cast(varying, I32), depth))


def _less(b: Builder, total: Value, zero_point: Value | None, sums: Callable[[], Value]) -> Value:
    return total if zero_point is None else b.sub(total, b.mul(b.cast(zero_point, I32), sums()))


@onnx_op("MatMulInteger", since=10)
def mat_mul_integer(
    b: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    (x_fixed, x_varying), (w_fixed, w_varying) = _zero_point(b, x, x_zero), _zero_point(b, w, w_zero)
    if x_varying is not None and x_varying.rank == 1:
        x_varying = b.reshape(x_varying, (-1, 1))
    rows = b.with_rank(x.value, 2)
    columns = w.value if w.value.rank > 1 else b.reshape(w.value, (-1, 1))
    if columns.data is not None and columns.rank == 2 and rows.size and columns.size:
        total = fully_connected(
            b, rows, b.transpose(columns, (1, 0)), None, input_zp=x_fixed, weight_zp=w_fixed
        )
    else:
        total = matmul(b, rows, columns, left_zp=x_fixed, right_zp=w_fixed)
    total = _less(b, total, x_varying, lambda: _weight_sums(b, columns, (-2,), w_fixed, w_varying))
    total = _less(b, total, w_varying, lambda: b.reduce("reduce_sum", centered(b, rows, x_fixed), (-1,)))
    kept = (*x.shape[-2:-1], *(w.shape[-1:] if len(w.shape) > 1 else ()))
    return Tensor.native(b.reshape(total, (*total.shape[:-2], *kept)))


@onnx_op("ConvInteger", since=10, limits="1 to 3 spatial axes")
def conv_integer(
    b: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attrs: Any
) -> Tensor:
    (x_fixed, x_varying), (w_fixed, w_varying) = _zero_point(b, x, x_zero), _zero_point(b, w, w_zero)
    image, rank = x.value, x.value.rank
    if x_varying is not None:
        image, attrs = _padded(b, image, b.reshape(x_varying, ()), {"kernel_shape": w.shape[2:], **attrs})
    per_channel = (-1, *[1] * (rank - 2))

    def input_sums() -> Value:
        filters = w.shape[0] if attrs.get("group", 1) > 1 else 1
        return channels_first.conv(
            b, image, b.full((filters, *w.shape[1:]), 1, I8), None, attrs, input_zp=x_fixed
        )

    def weight_sums() -> Value:
        varying = w_varying and b.reshape(w_varying, (*per_channel, 1))
        return b.reshape(_weight_sums(b, w.value, tuple(range(1, rank)), w_fixed, varying), per_channel)

    total = channels_first.conv(b, image, w.value, None, attrs, input_zp=x_fixed, weight_zp=w_fixed)
    total = _less(b, total, x_varying, weight_sums)
    return Tensor.native(_less(b, total, w_varying and b.reshape(w_varying, per_channel), input_sums))


def _padded(b: Builder, x: Value, fill: Value, attrs: dict[str, Any]) -> tuple[Value, dict[str, Any]]:
    """`x` with a convolution's padding of `fill`, which PAD could not take, and the attributes left."""
    geometry = {name: value for name, value in attrs.items() if name != "group"}
    padding = channels_first.conv_window(x.shape[2:], **geometry).padding
    if any(map(any, padding)):
        inside = np.pad(np.ones(x.shape[2:], bool), padding)
        x = b.select(b.const(inside), b.pad(x, [(0, 0), (0, 0), *padding]), fill)
    return x, {name: value for name, value in attrs.items() if name not in ("pads", "auto_pad")}


@onnx_op("MatMulIntegerToFloat", domain=MICROSOFT)
def mat_mul_integer_to_float(
    b: Builder,
    x: Tensor,
    w: Tensor,
    x_scale: Wide,
    w_scale: Wide,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Wide | None = None,
) -> Value:
    """onnxruntime's fusion may swap the scales, so a vector in either place is for the result's columns."""
    scale = b.mul(x_scale, w_scale)
    total = b.cast(mat_mul_integer(b, x, w, x_zero, w_zero).value, F32)
    result = b.mul(total, b.reshape(scale, ()) if scale.size == 1 else scale)
    return result if bias is None else b.add(result, bias)


@onnx_op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_mat_mul(
    b: Builder,
    x: Wide,
    w: Tensor,
    w_scale: Wide,
    w_zero: Tensor | None = None,
    bias: Wide | None = None,
    *,
    scope: Scope,
) -> Value:
    integers, scale, zero_point = dynamic_quantize_linear(b, x, scope=scope)
    return mat_mul_integer_to_float(b, integers, w, scale.value, w_scale, zero_point, w_zero, bias)
