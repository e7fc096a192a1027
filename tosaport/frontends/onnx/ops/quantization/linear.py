"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from tosaport.errors import ModelError
from tosaport.frontends.onnx.casting import cast_tensor
from tosaport.frontends.onnx.elements import BFLOAT16, FLOAT16, UINT8, Element, Tensor, element_coded
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.quantized.conversion import spread, steps_of, to_floats, to_integers
from tosaport.frontends.onnx.quantized.grid import Grid, Quantized, StaysFloat
from tosaport.frontends.onnx.quantized.layers import Layer
from tosaport.frontends.onnx.registry import MICROSOFT, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, I32, DType, Shape, Value
from tosaport.tosa_builder import Builder


def _held_zero_point(
    b: Builder, zero_point: Tensor | None, element: Element, shape: Shape, axis: int, block_size: int
) -> Value:
    if zero_point is None:
        return b.const(-element.offset, I32)
    if zero_point.element is not element:
        raise ModelError(f"the zero point must be {element}; found {zero_point.element}")
    return spread(b, zero_point.value, shape, axis, block_size)


def _usable(scale: Tensor, element: Element, *, divides: bool, blocked: bool = False) -> Value:
    if scale.array is None:
        return scale.value
    scales = scale.array.astype(np.float64)
    usable = np.isfinite(scales) & (scales > 0)
    if not divides and scales.size > 1:
        # Weights may have a dead channel, and blockwise and 4-bit quantizers put the sign in the scale.
        usable |= (scales == 0) | (np.isfinite(scales) & (element.bits <= 4 or blocked))
    if not usable.all():
        raise ModelError(
            f"a scale must be positive and finite; found {scales[~usable][0]:g}. "
            "Quantize the model again, with other calibration data or without this node"
        )
    return scale.value


def _division_type(node: Node, scale: Tensor, precision: int) -> DType:
    """From opset 23 that is the scale's own, unless `precision` names another."""
    named = element_coded(precision) if precision else scale.element
    return named.held if node.opset >= 23 and named in (FLOAT16, BFLOAT16) else F32


@onnx_op("QuantizeLinear", since=10)
@onnx_op("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    node: Node,
    scope: Scope,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    record = scope.conversion.quantized
    record.is_quantized = True
    element = element_coded(output_dtype) if output_dtype else zero_point.element if zero_point else UINT8
    if not element.is_float and element.bits > 16:
        raise ModelError(f"cannot quantize to {element}")
    divisor = spread(b, _usable(scale, element, divides=True), x.shape, axis, block_size)
    shift = _held_zero_point(b, zero_point, element, x.shape, axis, block_size)
    division = _division_type(node, scale, precision)
    grid = None
    with suppress(StaysFloat):
        grid = Grid.decode(element, x.shape, scale, zero_point, axis)
        if division is F32 and x.array is not None:
            return Tensor(b.const(grid.rounded(x.array), grid.dtype), element)
        # A narrow division moves a byte no further than the narrow floats of the layer before it do.
        may_fuse = element.bits <= 8 and x.array is None and node.inputs[0] in scope.producers
        if x.element.is_float and (division is F32 or may_fuse):
            return Quantized(Layer(scope, grid.per_tensor()).rounded(node.inputs[0]), grid).tensor
    steps = steps_of(b, b.cast(x.value, division), b.cast(divisor, division))
    steps = b.cast(b.cast(steps, division), F32)
    if element.is_float:
        return cast_tensor(
            b, Tensor.native(b.add(steps, b.cast(shift, F32))), element, saturate=bool(saturate)
        )
    result = to_integers(b, steps, shift, element)
    if grid is not None:
        record.roundings.setdefault(x.value, []).append(Quantized(result.value, grid).tensor)
    return result


@onnx_op("DequantizeLinear", since=10)
@onnx_op("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    scope: Scope,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    scope.conversion.quantized.is_quantized = True
    factor = spread(
        b, _usable(scale, x.element, divides=False, blocked=block_size > 0), x.shape, axis, block_size
    )
    shift = _held_zero_point(b, zero_point, x.element, x.shape, axis, block_size)
    if x.value.data is None and x.value.quantization is None:
        with suppress(StaysFloat):
            x.value.quantization = Grid.decode(x.element, x.shape, scale, zero_point, axis).quantization
    element = element_coded(output_dtype) if output_dtype else scale.element
    return Tensor.from_numbers(b, to_floats(b, x.value, factor, shift), element)


@onnx_op("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(b: Builder, x: Wide, *, scope: Scope) -> list[Tensor]:
    scope.conversion.quantized.is_quantized = True
    low = b.clamp(b.reduce("reduce_min", x, range(x.rank), keepdims=False), high=0)
    high = b.clamp(b.reduce("reduce_max", x, range(x.rank), keepdims=False), low=0)
    scale = b.select(b.equal(high, low), 1, steps_of(b, b.sub(high, low), b.const(UINT8.max, F32)))
    zero_point = to_integers(b, steps_of(b, b.negate(low), scale), b.const(-UINT8.offset, I32), UINT8)
    return [to_integers(b, steps_of(b, x, scale), zero_point.value, UINT8), Tensor.native(scale), zero_point]
