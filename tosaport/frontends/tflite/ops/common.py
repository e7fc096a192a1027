"""What several families share: fused activations, windows and the kernels' rounding of scales."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.model import Tensor
from tosaport.frontends.tflite.registry import Node
from tosaport.frontends.tflite.tensors import held_offset
from tosaport.ir import I8, I16, Array, DType, Quantization, Shape, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.rescale import MAX_SHIFT, FixedScale, requantize
from tosaport.tosa_builder.recipes.window import Window

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
SAME, VALID = range(2)

BOUNDS = {NONE: (-math.inf, math.inf), RELU: (0, math.inf), RELU_N1_TO_1: (-1, 1), RELU6: (0, 6)}


def round_half_away(numbers: ArrayLike) -> Array:
    """C's `round`, in the precision of `numbers`."""
    array = np.asarray(numbers)
    whole = np.trunc(array)
    return np.asarray(whole + np.copysign(np.abs(array - whole) >= 0.5, array).astype(array.dtype))


def kernel_scale(scales: ArrayLike) -> FixedScale:
    """The multiplier and shift that TFLite's kernels use: a scale below 2^-32 becomes zero."""
    array = np.asarray(scales)
    least = array.min()
    if not 0 <= least <= array.max() < math.inf:
        raise ModelError("its tensors' scales are not all positive and finite")
    scale = FixedScale.nearest(array)
    if least >= 2.0**-32:
        return scale
    return FixedScale(
        np.where(scale.shift > MAX_SHIFT, 0, scale.multiplier), np.minimum(scale.shift, MAX_SHIFT)
    )


def requantized(b: Builder, op: Node, x: Value, scale: FixedScale, input_zp: int = 0) -> Value:
    """`x` scaled with the kernels' two roundings, as the operator's output."""
    return requantize(b, x, scale, op.dtype, input_zp=input_zp, output_zp=op.quantization.zero_point)


MICRO_SUM_NOTE = "int8 is TFLite Micro's, which takes the input's zero point off once too often"


def micro_sum(b: Builder, op: Node, source: Quantization, total: Value) -> Value:
    """The output for `total`, a sum of int8 elements that are each less their zero point."""
    if source.zero_point:
        op.note(MICRO_SUM_NOTE)
    lifted = b.binary("logical_left_shift", b.sub(total, source.zero_point), 19)
    return requantized(b, op, lifted, kernel_scale(math.ldexp(source.scale, -19) / op.quantization.scale))


def is_quantized(x: Value) -> bool:
    """An int16 without a scale is a plain integer. An 8-bit one without a scale has no arithmetic."""
    return x.dtype is I8 or (x.dtype is I16 and x.quantization is not None)


def flipped(b: Builder, x: Value, tensor: Tensor) -> Value:
    """Between an unsigned tensor as the graph holds it and its own bits, either way."""
    offset = held_offset(tensor)
    return b.binary("bitwise_xor", x, -offset) if offset else x


def stored_bounds(bounds: tuple[float, float], quantization: Quantization, dtype: DType) -> tuple[int, int]:
    def stored(bound: float) -> int:
        steps = float(np.float32(bound) / np.float32(quantization.scale))
        limited = min(max(steps, dtype.min - quantization.zero_point), dtype.max - quantization.zero_point)
        return int(limited + math.copysign(0.5, limited)) + quantization.zero_point

    return stored(bounds[0]), stored(bounds[1])


def fused(b: Builder, op: Node, x: Value, activation: int) -> Value:
    """`x`, which is the operator's output, after its fused activation."""
    if activation not in BOUNDS:
        raise Refusal(f"the fused activation {activation}, which the runtimes do not agree on")
    if activation == NONE:
        return x
    if x.dtype in (I8, I16) and op.outputs[0].quantization is not None:
        return b.clamp(x, *stored_bounds(BOUNDS[activation], op.quantization, x.dtype))
    return b.clamp(x, *BOUNDS[activation])


def window_over(spatial: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: int) -> Window:
    if min(*kernel, *stride, *dilation) < 1 or padding not in (SAME, VALID):
        raise ModelError(
            f"a kernel of {kernel} with strides {stride}, dilations {dilation}, padding {padding}"
        )
    if len(spatial) != len(kernel):
        raise ModelError(f"the input must have rank {len(kernel) + 2}; found {len(spatial) + 2}")
    window = Window.valid(kernel, stride, dilation)
    window = window.same_padded(spatial) if padding == SAME else window
    if 0 in window.counts(spatial):
        raise ModelError(f"a kernel that spans {window.extents} does not fit in an input of {spatial}")
    return window


def exact_log2(scale: float) -> int | None:
    """The exponent of a scale that is a power of two, as loosely as the kernels judge that."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None
