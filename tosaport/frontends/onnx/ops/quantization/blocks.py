"""onnxruntime's operators on weights that are quantized in blocks. They compute in float."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.elements import UINT8, Tensor
from tosaport.frontends.onnx.quantized.conversion import spread
from tosaport.frontends.onnx.registry import MICROSOFT, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, I8, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.convolution import fully_connected
from tosaport.tosa_builder.recipes.indexing import gather

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
)  # fmt: skip
_BNB4_LEVELS = {0: (*_FP4, *(-level for level in _FP4)), 1: _NF4}


def _check_bits(bits: int) -> None:
    if bits not in (2, 4, 8):
        raise Refusal(f"weights of {bits} bits")


def _unpacked(packed: Array, bits: int) -> Array:
    """The fields of each byte along the last axis, lowest first."""
    _check_bits(bits)
    if packed.dtype != np.uint8:
        raise ModelError(f"packed weights must be uint8; found {packed.dtype}")
    fields = (packed[..., np.newaxis] >> np.arange(0, 8, bits, dtype=np.uint8)) & (1 << bits) - 1
    return np.asarray(fields.reshape(*packed.shape[:-1], -1))


@onnx_op("MatMulNBits", domain=MICROSOFT, limits="constant weights, which become float")
def mat_mul_n_bits(
    b: Builder,
    x: Wide,
    packed: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Wide | None = None,
    *,
    scope: Scope,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    if weight_prepacked:
        raise Refusal("weights that are packed for one GPU kernel", "convert the model as it was before that")
    scope.conversion.quantized.is_quantized = True
    _check_bits(bits)
    count = N * -(-K // block_size) if min(K, N, block_size) > 0 else -1
    if scales.size != count or 8 * packed.size != count * block_size * bits:
        raise ModelError(
            f"weights of {packed.shape} and {scales.size} scales are not {N} x {K} in blocks of {block_size}"
        )
    scales = scales.reshape(N, -1).astype(np.float32)
    if zero_points is None:
        zero_points = np.full_like(scales, 1 << bits - 1)
    elif zero_points.dtype == np.uint8:
        zero_points = _unpacked(zero_points.reshape(N, -1), bits)
    blocks = np.arange(K) // block_size if g_idx is None else g_idx[:K]
    weights = _unpacked(packed.reshape(N, -1), bits)[:, :K].astype(np.float32)
    weights -= zero_points.reshape(N, -1)[:, blocks]
    weights *= scales[:, blocks]
    return fully_connected(b, x, b.const(weights), bias)


@onnx_op("MatMulBnb4", domain=MICROSOFT, limits="constant weights, which become float")
def mat_mul_bnb4(
    b: Builder,
    x: Wide,
    packed: Array,
    scales: Array,
    *,
    scope: Scope,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """The blocks run on from one row to the next, and the high half of a byte comes first."""
    scope.conversion.quantized.is_quantized = True
    if quant_type not in _BNB4_LEVELS or not transB:
        raise Refusal(f"the quant_type {quant_type} with transB {transB}")
    if min(K, N, block_size) < 1 or packed.size != -(-K * N // 2) or scales.size != -(-K * N // block_size):
        raise ModelError(f"{packed.size} bytes and {scales.size} scales are not {N} x {K} weights")
    codes = _unpacked(packed.reshape(-1, 1), 4)[:, ::-1].ravel()[: K * N]
    weights = np.array(_BNB4_LEVELS[quant_type], np.float32)[codes]
    weights *= np.repeat(scales.astype(np.float32), min(block_size, K * N))[: K * N]
    return fully_connected(b, x, b.const(weights.reshape(N, K)), None)


@onnx_op("GatherBlockQuantized", domain=MICROSOFT, limits="constant weights")
def gather_block_quantized(
    b: Builder,
    data: Tensor,
    indices: Value,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """Gathers first, so that the table stays at one byte for each weight."""
    table, shifts = data.array, zero_points.array if zero_points else None
    if table is None or (zero_points and shifts is None):
        raise Refusal("a quantized table that is known only at run time")
    if data.element is UINT8:
        table = _unpacked(table, bits)
        shifts = (
            np.full(scales.shape, 1 << bits - 1)
            if shifts is None
            else _unpacked(shifts, bits)[..., : scales.shape[-1]]
        )
    elif shifts is None:
        shifts = np.zeros(scales.shape)
    axis, blocked = axis_index(gather_axis, table.ndim), axis_index(quantize_axis, table.ndim)
    if shifts.shape != scales.shape:
        raise ModelError(f"zero points of {shifts.shape} do not fit scales of {scales.shape}")
    rows = gather(b, b.const(table.astype(np.int16) - data.element.offset, I8), indices, axis)

    def picked(parameter: Value) -> Value:
        if parameter.size == 1 or blocked == axis:
            whole = spread(b, parameter, table.shape, blocked, block_size)
            return whole if whole.size == 1 else gather(b, whole, indices, axis)
        moved = blocked if blocked < axis else blocked + indices.rank - 1
        return spread(b, gather(b, parameter, indices, axis), rows.shape, moved, block_size)

    shift = picked(b.const(shifts.astype(np.float32) - data.element.offset))
    reals = b.mul(b.sub(b.cast(rows, F32), shift), picked(b.cast(scales.value, F32)))
    return Tensor.from_numbers(b, reals, scales.element)
