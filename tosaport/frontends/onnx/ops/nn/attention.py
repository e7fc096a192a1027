"""onnxruntime's fused attention operators, which exported language models use, with their caches."""

from __future__ import annotations

from typing import Any

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.elements import Item
from tosaport.frontends.onnx.registry import MICROSOFT, Wide, onnx_op
from tosaport.ir import F32, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.attention import (
    merge_heads,
    only_where,
    rotate,
    scaled_scores,
    split_heads,
    weighted_values,
)
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.slicing import pad_axis, split

UNFUSE = "convert the model as it was before onnxruntime fused it"


def attend(
    b: Builder,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None,
    addend: Value | None,
    *,
    past_length: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Value:
    """The first `past_length` keys come before the first query."""
    scores = scaled_scores(b, queries, keys, scale)
    batch, _, length, total = scores.shape
    # A mask with one flag for all of a sequence's keys changes no weight, and onnxruntime ignores it.
    if mask is not None and mask.shape[1:] != (1,):
        is_masked = _is_masked(b, mask, batch, length, total)
        scores = b.add(scores, b.select(is_masked, b.const(mask_filter_value, F32), 0))
    if addend is not None:
        scores = b.add(scores, addend)
    if unidirectional and length > 1:
        if total != past_length + length:
            raise Refusal(
                "unidirectional attention to a sequence of another length, which has no one meaning"
            )
        newest = b.const(past_length + np.arange(length)[np.newaxis], I32)
        scores = only_where(b, _in_window(b, newest, total), scores)
    return merge_heads(b, weighted_values(b, scores, values))


def _is_masked(b: Builder, mask: Value, batch: int, length: int, total: int) -> Value:
    """`mask` has a flag for each key or pair, or each sequence's end, which its start may follow."""
    if mask.shape in ((batch, total), (batch, length, total)):
        return b.reshape(b.greater(1, mask), (batch, 1, -1, total))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Refusal(f"a mask of the shape {mask.shape}")
    ends, *starts = split(b, b.reshape(mask, (-1, 1, 1, 1)), 0, [batch] * (mask.size // batch))
    is_late = b.greater_equal(np.arange(total), ends)
    return b.binary("logical_or", is_late, b.greater(starts[0], np.arange(total))) if starts else is_late


def appended(b: Builder, past: Value | None, new: Value) -> Value:
    return new if past is None else b.concat([past, new], 2)


@onnx_op("MultiHeadAttention", domain=MICROSOFT, limits="no packed inputs or shared cache buffer")
def multi_head_attention(
    b: Builder,
    query: Wide,
    key: Wide | None = None,
    value: Wide | None = None,
    bias: Wide | None = None,
    mask: Value | None = None,
    addend: Wide | None = None,
    past_key: Wide | None = None,
    past_value: Wide | None = None,
    *shared_buffer: Item,
    num_heads: int,
    **attrs: Any,
) -> list[Value]:
    if key is None or value is None or any(item is not None for item in shared_buffer):
        raise Refusal("packed queries, keys and values, or a cache that shares its buffer", UNFUSE)
    if query.rank != 3 or not {key.rank, value.rank} <= {3, 4}:
        raise ModelError(f"{query.shape}, {key.shape} and {value.shape} are not queries, keys and values")
    parts = [query, key, value]
    if bias is not None:
        width = query.shape[2]
        biases = split(b, bias, 0, [width, width, bias.size - 2 * width])
        # Keys and values that are in heads already come from a cache, and have had their bias.
        parts = [b.add(x, own) if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    queries, keys, values = (split_heads(b, x, num_heads) if x.rank == 3 else x for x in parts)
    keys, values = appended(b, past_key, keys), appended(b, past_value, values)
    past_length = 0 if past_key is None else past_key.shape[2]
    return [attend(b, queries, keys, values, mask, addend, past_length=past_length, **attrs), keys, values]


@onnx_op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    b: Builder,
    x: Wide,
    positions: Value,
    cos: Wide,
    sin: Wide,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    interleaved: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    """onnxruntime's kernel does not read `scale`."""
    if x.rank not in (3, 4) or cos.rank != 2 or cos.shape != sin.shape or not cos.size:
        raise ModelError(f"tables of the shapes {cos.shape} and {sin.shape} do not fit an input of {x.shape}")
    heads = x
    if x.rank == 3:
        heads = split_heads(b, x, num_heads if rotary_embedding_dim else x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:
        positions = b.add(b.reshape(positions, (1, 1)), np.arange(heads.shape[2]))
    if rotary_embedding_dim not in (0, 2 * cos.shape[1]):
        found = f"tables of {cos.shape[1]} angles for {rotary_embedding_dim} features"
        raise Refusal(f"{found}, which onnxruntime reads across their rows", "cut the tables to fit")
    turned = rotate(b, heads, *_angles(b, cos, sin, positions), bool(interleaved))
    return merge_heads(b, turned) if x.rank == 3 else turned


def _angles(b: Builder, cos: Value, sin: Value, positions: Value) -> tuple[Value, Value]:
    rows = b.reshape(positions, (positions.shape[0], 1, -1))
    return gather(b, cos, rows, 0, wrap=False), gather(b, sin, rows, 0, wrap=False)


@onnx_op("GroupQueryAttention", domain=MICROSOFT, limits="no quantized or sliding cache, or fused norm")
def group_query_attention(
    b: Builder,
    query: Wide,
    key: Wide | None = None,
    value: Wide | None = None,
    past_key: Wide | None = None,
    past_value: Wide | None = None,
    last_positions: Value | None = None,
    total_length: int = 0,
    cos: Wide | None = None,
    sin: Wide | None = None,
    positions: Value | None = None,
    addend: Wide | None = None,
    sinks: Wide | None = None,
    *others: Item,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    sliding_window_cache: int = 0,
    qk_output: int = 0,
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 0.0,
) -> list[Value]:
    """Each sequence has its own length, so its new tokens go to their own place in the cache."""
    if any(others) or sliding_window_cache or {k_quant_type.upper(), v_quant_type.upper()} != {"NONE"}:
        found = "a quantized or sliding cache, a fused normalization or the queries' own lengths"
        raise Refusal(found, UNFUSE)
    if last_positions is None or total_length < 1:
        raise ModelError("needs the sequences' lengths and their total length")
    queries, keys, values = _grouped_heads(b, query, key, value, num_heads, kv_num_heads)
    batch, _, length, _ = queries.shape
    last = _checked_last(b, b.reshape(last_positions, (batch, 1)), past_key, length, total_length)
    is_prompt = length == total_length
    starts = b.full((batch, 1), 0, I32) if is_prompt else b.sub(last, length - 1)
    places = b.add(starts, np.arange(length))
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary needs the tables of cosines and sines")
        if is_prompt and positions is not None:
            positions = b.add(b.slice(positions, (0, 0), (1, 1)), np.arange(length))
        angles = _angles(b, cos, sin, places if positions is None else positions)
        queries, keys = (rotate(b, x, *angles, bool(rotary_interleaved)) for x in (queries, keys))
    keys = _cached(b, past_key, keys, starts, total_length)
    values = _cached(b, past_value, values, starts, total_length)
    scores = scaled_scores(b, queries, keys, scale)
    if softcap > 0:
        scores = b.mul(b.op("tanh", b.mul(scores, 1 / softcap)), softcap)
    if addend is not None:
        scores = b.add(scores, pad_axis(b, addend, 3, 0, keys.shape[2] - addend.shape[3]))
    newest = b.minimum(places, last) if causal else last
    scores = only_where(b, _in_window(b, newest, keys.shape[2], local_window_size), scores)
    if sinks is None and smooth_softmax == 1:
        sinks = b.full((1,), 0, F32)
    return [merge_heads(b, weighted_values(b, scores, values, sinks)), keys, values]


def _grouped_heads(
    b: Builder, query: Value, key: Value | None, value: Value | None, heads: int, groups: int
) -> list[Value]:
    if key is None or value is None:
        return split(b, split_heads(b, query, heads + 2 * groups), 1, [heads, groups, groups])
    return [split_heads(b, query, heads), split_heads(b, key, groups), split_heads(b, value, groups)]


def _checked_last(b: Builder, last: Value, past: Value | None, length: int, total_length: int) -> Value:
    """Looks each sequence's last position up among the possible ones, so that any other fails when run."""
    past_length = 0 if past is None else past.shape[2]
    if not length <= total_length <= past_length + length:
        raise ModelError(
            f"{length} tokens and a cache of {past_length} cannot make a total of {total_length}"
        )
    least = 0 if length == total_length else length - 1  # only a first prompt may be padded
    possible = b.const(np.arange(least, max(total_length, past_length)), I32)
    return gather(b, possible, b.sub(last, least), 0, wrap=False)


def _cached(b: Builder, past: Value | None, new: Value, starts: Value, total_length: int) -> Value:
    """The past up to each sequence's start, then `new`, then zeros."""
    past_length, length = 0 if past is None else past.shape[2], new.shape[2]
    slots = np.arange(max(total_length, past_length))
    if length == total_length:
        return pad_axis(b, new, 2, 0, len(slots) - length)
    offsets = b.sub(slots, starts)
    rows = b.select(b.greater(0, offsets), slots, b.add(b.minimum(offsets, length), past_length))
    rows = b.broadcast_to(b.reshape(rows, (-1, 1, len(slots))), (*new.shape[:2], len(slots)))
    return gather(b, pad_axis(b, appended(b, past, new), 2, 0, 1), rows, 2, batch_dims=2, wrap=False)


def _in_window(b: Builder, newest: Value, total: int, window: int = -1) -> Value:
    """Which keys each query sees, given the newest that it does."""
    ages = b.sub(b.reshape(newest, (newest.shape[0], 1, -1, 1)), np.arange(total))
    is_seen = b.greater_equal(ages, 0)
    return is_seen if window < 0 else b.binary("logical_and", is_seen, b.greater(window, ages))
