"""The attention and embedding operators that onnxruntime fuses for BERT-like models, float and quantized."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.ops.quantization.integer import mat_mul_integer_to_float
from tosaport.frontends.onnx.ops.quantization.linear import MICROSOFT
from tosaport.frontends.onnx.quantized.conversion import to_floats
from tosaport.frontends.onnx.registry import Ints, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.normalization import standardize
from tosaport.tosa_builder.recipes.slicing import split
from tosaport.tosa_builder.recipes.softmax import softmax

_LIMITS = "no past state or rotary embedding"


def _attend(
    b: Builder, projected: Value, mask: Value | None, addend: Value | None, past: Item,
    *, num_heads: int, qkv_hidden_sizes: Ints = (), scale: float = 0.0, unidirectional: int = 0,
    mask_filter_value: float = -10000.0, **others: int,
) -> Value:  # fmt: skip
    """`projected` has the queries, keys and values side by side."""
    if past is not None or any(others.values()):
        raise Refusal(
            "a past state or a rotary embedding", "convert the model as it was before onnxruntime fused it"
        )
    batch, length, width = projected.shape
    queries, keys, values = (
        b.transpose(b.reshape(part, (batch, length, num_heads, -1)), (0, 2, 1, 3))
        for part in split(b, projected, 2, qkv_hidden_sizes or [width // 3] * 3)
    )
    scores = b.mul(matmul(b, queries, b.move_axis(keys, -1, -2)), scale or 1 / math.sqrt(queries.shape[-1]))
    if mask is not None:
        scores = b.add(scores, b.mul(b.cast(_is_masked(b, mask, batch, length), F32), mask_filter_value))
    if addend is not None:
        scores = b.add(scores, addend)
    if unidirectional:
        scores = b.select(b.const(np.tri(length, dtype=bool)), scores, float(np.finfo(np.float32).min))
    mixed = matmul(b, softmax(b, scores), values)
    return b.reshape(b.transpose(mixed, (0, 2, 1, 3)), (batch, length, -1))


def _is_masked(b: Builder, mask: Value, batch: int, length: int) -> Value:
    """`mask` has a flag for each key or pair, or each sequence's end, which its start may follow."""
    if mask.shape in ((batch, length), (batch, length, length)):
        return b.reshape(b.greater(1, mask), (batch, 1, -1, length))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Refusal(f"a mask of the shape {mask.shape}")
    ends, *starts = split(b, b.reshape(mask, (-1, 1, 1, 1)), 0, [batch] * (mask.size // batch))
    is_late = b.greater_equal(np.arange(length), ends)
    return b.binary("logical_or", is_late, b.greater(starts[0], np.arange(length))) if starts else is_late


@onnx_op("Attention", domain=MICROSOFT, limits=_LIMITS)
def attention(
    b: Builder, x: Wide, weights: Wide, bias: Wide | None = None, mask: Value | None = None,
    past: Item = None, addend: Wide | None = None, past_length: Item = None, **attrs: Any,
) -> Value:  # fmt: skip
    projected = matmul(b, x, weights)
    return _attend(b, projected if bias is None else b.add(projected, bias), mask, addend, past, **attrs)


@onnx_op("QAttention", domain=MICROSOFT, limits=_LIMITS)
def quantized_attention(
    b: Builder, x: Tensor, weights: Tensor, bias: Wide, x_scale: Wide, weight_scale: Wide,
    mask: Value | None = None, x_zero: Tensor | None = None, weight_zero: Tensor | None = None,
    past: Item = None, **attrs: Any,
) -> Value:  # fmt: skip
    projected = mat_mul_integer_to_float(b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _attend(b, projected, mask, None, past, **attrs)


def _embedded(
    b: Builder, parts: list[Value], gamma: Value, beta: Value, mask: Value | None, epsilon: float
) -> list[Value | Tensor]:
    """The normalized sum, each sequence's length, and the sum itself."""
    total = reduce(b.add, parts)
    lengths = b.full(total.shape[:1], 0, I32)
    if mask is not None:
        lengths = b.reduce("reduce_sum", b.cast(b.equal(mask, 1), I32), (1,), keepdims=False)
    return [b.add(b.mul(standardize(b, total, (-1,), epsilon), gamma), beta), Tensor.native(lengths), total]


@onnx_op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    b: Builder, words: Value, segments: Value | None = None, word_table: Wide | None = None,
    position_table: Wide | None = None, segment_table: Wide | None = None, gamma: Wide | None = None,
    beta: Wide | None = None, mask: Value | None = None, positions: Value | None = None,
    *, epsilon: float = 1e-12, mask_index_type: int = 1,
) -> list[Value | Tensor]:  # fmt: skip
    if word_table is None or position_table is None or gamma is None or beta is None:
        raise ModelError("needs the word and position tables, gamma and beta")
    positions = positions or b.const(np.arange(words.shape[1]), I32)
    lookups = (word_table, words), (position_table, positions), (segment_table, segments)
    parts = [gather(b, table, indices, 0, wrap=False) for table, indices in lookups if table and indices]
    return _embedded(b, parts, gamma, beta, mask, epsilon)


@onnx_op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    b: Builder,
    words: Value,
    segments: Value | None = None,
    *operands: Item,
    scope: Scope,
    epsilon: float = 1e-12,
) -> list[Value | Tensor]:
    """`operands` are three tables, gamma and beta; the mask; and their five scales and five zero points."""
    scope.conversion.quantized.is_quantized = True
    values = [item.value if isinstance(item, Tensor) else None for item in operands]

    def real(number: int, indices: Value | None = None) -> Value:
        stored, scale, zero_point = values[number], values[6 + number], values[11 + number]
        if stored is None or scale is None or zero_point is None:
            raise ModelError("each table, gamma and beta need a scale and a zero point")
        return to_floats(
            b, gather(b, stored, indices, 0, wrap=False) if indices else stored, scale, zero_point
        )

    lookups = words, b.const(np.arange(words.shape[1]), I32), segments
    parts = [real(number, indices) for number, indices in enumerate(lookups) if indices]
    return _embedded(b, parts, real(3), real(4), values[5], epsilon)[:2]
