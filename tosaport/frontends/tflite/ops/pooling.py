"""Pools."""

from __future__ import annotations

import math

from tosaport.frontends.tflite.ops.common import fused, window_over
from tosaport.frontends.tflite.ops.infinities import finite, saturated
from tosaport.frontends.tflite.registry import FLOAT, QUANTIZED, Node, tflite_op
from tosaport.frontends.tflite.tensors import held_offset
from tosaport.ir import I8, I16, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.pooling import average_pool, max_pool, sum_pool, tap_counts
from tosaport.tosa_builder.recipes.rescale import UNIT_SCALE, rescale
from tosaport.tosa_builder.recipes.window import Window

_EXACT_WINDOW = {I8: 1 << 21, I16: 1 << 13}
"""AVG_POOL2D divides with a 30-bit multiplier, which is exact for windows up to these sizes."""


def _average(b: Builder, op: Node, x: Value, window: Window) -> Value:
    """The kernels round the mean of the stored values away from zero, which for uint8 is held as -128."""
    if x.dtype.is_float:
        return saturated(b, average_pool(b, x, window), x)
    zero = -held_offset(op.input(0))
    if math.prod(map(min, window.kernel, x.shape[1:-1])) <= _EXACT_WINDOW[x.dtype]:
        return average_pool(b, x, window, input_zp=zero, output_zp=zero)
    total, counts = sum_pool(b, x, window, input_zp=zero), tap_counts(window, x.shape[1:-1])
    mean = b.binary("intdiv", b.add(total, b.mul(b.clamp(total, -1, 1), counts // 2)), counts)
    return rescale(b, mean, UNIT_SCALE, x.dtype, output_zp=zero)


def _maximum(b: Builder, op: Node, x: Value, window: Window) -> Value:
    return max_pool(b, finite(b, x), window)


def _root_mean_square(b: Builder, op: Node, x: Value, window: Window) -> Value:
    return b.op("reciprocal", b.op("rsqrt", average_pool(b, b.mul(x, x), window)))


_POOLS = {"AVERAGE_POOL_2D": _average, "MAX_POOL_2D": _maximum, "L2_POOL_2D": _root_mean_square}


@tflite_op("AVERAGE_POOL_2D", "MAX_POOL_2D", types=(*FLOAT, *QUANTIZED))
@tflite_op("L2_POOL_2D", types=FLOAT)
def pool(
    b: Builder,
    op: Node,
    x: Value,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: int,
) -> Value:
    window = window_over(x.shape[1:-1], (filter_height, filter_width), (stride_h, stride_w), (1, 1), padding)
    return fused(b, op, _POOLS[op.operator.type](b, op, x, window), fused_activation_function)
