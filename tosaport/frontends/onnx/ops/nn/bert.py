"""The attention and embedding operators that onnxruntime fuses for BERT-like models, float and quantized."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.ops.nn.attention import UNFUSE, appended, attend
from tosaport.frontends.onnx.ops.quantization.integer import mat_mul_integer_to_float
from tosaport.frontends.onnx.quantized.conversion import to_floats
from tosaport.frontends.onnx.registry import MICROSOFT, Ints, Wide, onnx_op
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.attention import split_heads
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.normalization import standardize
from tosaport.tosa_builder.recipes.slicing import split, stack

_LIMITS = "no rotary embedding or shared cache buffer"


def _attend(
    b: Builder,
    projected: Value,
    mask: Value | None,
    addend: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attrs: Any,
) -> list[Value]:
    """`projected` has the queries, keys and values side by side, and `past` the keys on top of the values."""
    if do_rotary or past_present_share_buffer:
        raise Refusal("a rotary embedding, or a cache that shares its buffer", UNFUSE)
    if projected.rank != 3:
        raise ModelError(f"needs (batch, length, features); its projection has the shape {projected.shape}")
    parts = split(b, projected, 2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    queries, keys, values = (split_heads(b, part, num_heads) for part in parts)
    if past is not None:
        old_keys, old_values = (b.reshape(half, past.shape[1:]) for half in split(b, past, 0, [1, 1]))
        keys, values = appended(b, old_keys, keys), appended(b, old_values, values)
    past_length = keys.shape[2] - queries.shape[2]
    mixed = attend(b, queries, keys, values, mask, addend, past_length=past_length, **attrs)
    return [mixed, stack(b, [keys, values], 0)] if keys.shape == values.shape else [mixed]


@onnx_op("Attention", domain=MICROSOFT, limits=_LIMITS)
def attention(
    b: Builder,
    x: Wide,
    weights: Wide,
    bias: Wide | None = None,
    mask: Value | None = None,
    past: Wide | None = None,
    addend: Wide | None = None,
    past_length: Item = None,
    **attrs: Any,
) -> list[Value]:
    projected = matmul(b, x, weights)
    return _attend(b, projected if bias is None else b.add(projected, bias), mask, addend, past, **attrs)


@onnx_op("QAttention", domain=MICROSOFT, limits=_LIMITS)
def quantized_attention(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Wide,
    x_scale: Wide,
    weight_scale: Wide,
    mask: Value | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Wide | None = None,
    **attrs: Any,
) -> list[Value]:
    projected = mat_mul_integer_to_float(b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _attend(b, projected, mask, None, past, **attrs)


def _positions_of(b: Builder, words: Value) -> Value:
    if words.rank != 2:
        raise ModelError(f"needs a batch of sequences of words; found the shape {words.shape}")
    return b.const(np.arange(words.shape[1]), I32)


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
    b: Builder,
    words: Value,
    segments: Value | None = None,
    word_table: Wide | None = None,
    position_table: Wide | None = None,
    segment_table: Wide | None = None,
    gamma: Wide | None = None,
    beta: Wide | None = None,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value | Tensor]:
    if word_table is None or position_table is None or gamma is None or beta is None:
        raise ModelError("needs the word and position tables, gamma and beta")
    positions = positions or _positions_of(b, words)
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

    lookups = words, _positions_of(b, words), segments
    parts = [real(number, indices) for number, indices in enumerate(lookups) if indices]
    return _embedded(b, parts, real(3), real(4), values[5], epsilon)[:2]
