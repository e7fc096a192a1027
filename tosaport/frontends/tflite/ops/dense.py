"""FULLY_CONNECTED and BATCH_MATMUL."""

from __future__ import annotations

from functools import partial

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops import weighted
from tosaport.frontends.tflite.ops.common import NONE, fused, kernel_scale
from tosaport.frontends.tflite.registry import FLOAT, QUANTIZED, Node, quantization_of, tflite_op
from tosaport.frontends.tflite.tensors import block_scales
from tosaport.ir import I8, I16, I32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes import real_scale
from tosaport.tosa_builder.recipes.convolution import Finish, fully_connected
from tosaport.tosa_builder.recipes.fixed_point import shift_left, shift_right
from tosaport.tosa_builder.recipes.matmul import matmul

_MOST_BIAS_COLUMNS = 1025

_FULLY_CONNECTED_NOTE = (
    "also hybrid, with blockwise weights too. Within 1 step, and `convert` says so, where float64 rounds "
    "exact ties both ways, or where its sums can pass 2^30 before its output saturates"
)


@tflite_op("FULLY_CONNECTED", types=(*FLOAT, *QUANTIZED), note=_FULLY_CONNECTED_NOTE)
def fully_connected_op(
    b: Builder,
    op: Node,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    fused_activation_function: int = NONE,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
) -> Value:
    if weight.rank != 2 or x.size % weight.shape[1] or (keep_num_dims and x.shape[-1] != weight.shape[1]):
        raise ModelError(f"weights of shape {weight.shape} do not fit an input of shape {x.shape}")
    weighted.check_operands(x, weight, bias, weight.shape[0], any_width=True)
    if x.size == 0:
        return b.full((*(x.shape[:-1] if keep_num_dims else (0,)), weight.shape[0]), 0, op.dtype)
    rows = b.reshape(x, (-1, weight.shape[1]))
    rows.quantization = x.quantization
    if weight.dtype.is_float:
        result = fully_connected(b, rows, weight, bias and b.reshape(bias, (-1,)))
    elif x.dtype.is_float:
        result = _hybrid_product(b, op, rows, weight, bias, asymmetric_quantize_inputs)
    elif weight.dtype is I16:
        result = _product_of_words(b, op, rows, weight, bias)
    else:
        result = _integer_product(b, op, rows, weight, bias, quantized_bias_type)
    result = fused(b, op, result, fused_activation_function)
    return b.reshape(result, (*x.shape[:-1], -1)) if keep_num_dims else result


def _hybrid_product(
    b: Builder, op: Node, x: Value, weight: Value, bias: Value | None, asymmetric: bool
) -> Value:
    from tosaport.frontends.tflite.ops import hybrid

    if op.input(1).blocks is not None:
        return hybrid.blockwise_product(b, x, weight, block_scales(op.input(1)), bias)
    scales, signed = weighted.weight_scales(weight), hybrid.signed_weight(b, op.input(1), weight)
    return hybrid.hybrid_layer(b, partial(fully_connected, b), x, signed, scales, bias, asymmetric=asymmetric)


def _integer_product(
    b: Builder, op: Node, x: Value, weight: Value, bias: Value | None, bias_type: int
) -> Value:
    """LiteRT multiplies by the scale in float64. With sparse weights it requantizes as convolutions do,
    and so does TFLite Micro always."""
    scales = weighted.output_scales(op, x, weighted.weight_scales(weight))
    scale = kernel_scale(scales)
    weight_zp = weighted.weight_zero_point(op, weight, int8_has_one=True)

    def product(finish: Finish) -> Value:
        operands = x, weighted.narrowest_weight(b, op, x, weight), weighted.integer_bias(b, x, bias)
        return fully_connected(
            b, *operands, input_zp=weighted.input_zero_point(x), weight_zp=weight_zp, finish=finish
        )

    if op.micro or op.input(1).sparsity is not None:
        return product(weighted.requantizer(b, op, scale, weighted.accumulates_in_32_bits(bias, bias_type)))
    reach, output = _reach(x, weight, weight_zp, bias), (op.dtype, op.quantization.zero_point)

    def exactly(total: Value) -> Value:
        result, is_exact = real_scale.scale_exactly(b, weighted.as_i32(b, total), scales, reach, *output)
        op.max_steps = 0 if is_exact else 1
        return result

    if reach <= I32.max:
        return product(lambda total, _: exactly(total))
    if real_scale.saturates_in_time(scales, reach, *output) and _splits(x, weight, bias):
        return exactly(_saturated_sums(b, x, weight, weight_zp, bias))
    op.max_steps = 1
    return product(weighted.requantizer(b, op, scale))


def _product_of_words(b: Builder, op: Node, x: Value, weight: Value, bias: Value | None) -> Value:
    """Only MATMUL takes int16 weights, and nothing adds to its i48 result. So the bias becomes more
    weights, for inputs that are constant."""
    scale = kernel_scale(weighted.output_scales(op, x, weighted.weight_scales(weight)))
    if weighted.input_zero_point(x) or weighted.weight_zero_point(op, weight, int8_has_one=True):
        raise Refusal("int16 weights with a zero point")
    bias = weighted.integer_bias(b, x, bias)
    if bias is not None:
        factors, columns = _as_products(_data(bias))
        x = b.concat([x, b.const(np.tile(factors, (x.shape[0], 1)), I16)], 1)
        weight = b.concat([weight, b.const(columns, I16)], 1)
    return matmul(b, x, b.transpose(weight, (1, 0)), finish=weighted.requantizer(b, op, scale))


def _as_products(bias: Array) -> tuple[Array, Array]:
    """Int16 `factors` and `columns`, with columns @ factors = bias."""
    high, low = np.divmod(bias, I16.max)
    count = int(np.abs(high).max()) // I16.max + 1
    if count > _MOST_BIAS_COLUMNS:
        raise Refusal("a bias beyond 2^40 for int16 weights")
    shares = (high[:, None] + np.arange(count)) // count
    return np.array([*[I16.max] * count, 1]), np.column_stack([shares, low])


def _reach(x: Value, weight: Value, weight_zp: int, bias: Value | None) -> int:
    """A bound on the accumulators' magnitude. An 8-bit layer's need not be tight."""
    if bias is not None and bias.data is None:
        return I32.max if x.dtype is I8 else 1 << 47
    largest_bias = 0 if bias is None else max(-int(_data(bias).min()), int(_data(bias).max()))
    if x.dtype is I8:
        return min(255 * 255 * weight.shape[1] + largest_bias, I32.max)
    if weight.data is None:
        return 255 * -I16.min * weight.shape[1] + largest_bias
    return int(np.abs(weight.data.astype(np.int16) - weight_zp).sum(axis=1).max()) * -I16.min + largest_bias


def _data(value: Value) -> Array:
    assert value.data is not None
    return value.data


def _splits(x: Value, weight: Value, bias: Value | None) -> bool:
    """Whether `_saturated_sums` stays within i32."""
    has_small_bias = bias is None or (bias.data is not None and np.abs(bias.data).max() < 1 << 37)
    return weight.shape[1] <= 1 << 14 and has_small_bias and not weighted.input_zero_point(x)


def _saturated_sums(b: Builder, x: Value, weight: Value, weight_zp: int, bias: Value | None) -> Value:
    """An int16 layer's sums, limited to about 2^30. An i48 cannot be, so each byte has its own sum."""
    high_bias = low_bias = None
    if bias is not None:
        high_bias, low_bias = (b.const(part, I32) for part in np.divmod(_data(bias).ravel(), 256))
    high_bytes = b.cast(shift_right(b, x, 8), I8)
    low_bytes = b.cast(b.binary("bitwise_xor", x, 0x80), I8)
    low = fully_connected(b, low_bytes, weight, low_bias, input_zp=I8.min, weight_zp=weight_zp)
    high = fully_connected(b, high_bytes, weight, high_bias, weight_zp=weight_zp)
    high = b.add(high, shift_right(b, low, 8))
    limit = real_scale.MAX_ACCUMULATOR >> 8
    return b.add(shift_left(b, b.clamp(high, -limit - 1, limit), 8), b.binary("bitwise_and", low, 0xFF))


def _batch_axes(x: Value) -> int:
    return sum(size != 1 for size in x.shape[:-2])


@tflite_op("BATCH_MATMUL", types=(*FLOAT, "int8", "int16"), note="also hybrid, over one batch axis")
def batch_matmul(
    b: Builder,
    op: Node,
    x: Value,
    y: Value,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    if min(x.rank, y.rank) < 2:
        raise ModelError(f"both operands need at least two axes; found {x.shape} and {y.shape}")
    left = b.move_axis(x, -1, -2) if adj_x else x
    right = b.move_axis(y, -1, -2) if adj_y else y
    if y.dtype.is_float:
        return matmul(b, left, right)
    if x.dtype.is_float:
        from tosaport.frontends.tflite.ops.hybrid import hybrid_matmul

        if _batch_axes(x) > 1 or (asymmetric_quantize_inputs and _batch_axes(y) > 1):
            raise Refusal(
                "a hybrid product over several batch axes, where LiteRT's kernel mixes up the scales"
            )
        scales = weighted.weight_scales(y, -2 if adj_y else -1)
        return hybrid_matmul(b, left, right, scales, asymmetric=asymmetric_quantize_inputs)
    if y.quantization is not None and y.quantization.axis is not None:
        raise Refusal(
            "weights with a scale for each channel, for which the reference kernel gives only zeros"
        )
    left_zp, right_zp = weighted.input_zero_point(x), weighted.input_zero_point(y)
    if x.dtype is I8 and op.dtype is I32:
        return matmul(b, left, right)  # the raw sums: this kernel ignores the zero points
    if x.dtype is not y.dtype and right_zp:
        raise Refusal("int8 weights with a zero point for an int16 input")
    scales = weighted.output_scales(op, x, np.array([quantization_of(y).scale]))
    finish = weighted.requantizer(b, op, kernel_scale(scales))
    return matmul(b, left, b.cast(right, x.dtype), left_zp=left_zp, right_zp=right_zp, finish=finish)
