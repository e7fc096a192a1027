"""onnxruntime's fused attention operators, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosaport
from tests.support.onnx_small import (
    Const,
    assert_like_onnxruntime,
    assert_same,
    generators,
    one_node,
    onnxruntime_outputs,
    parse,
    refusal_of,
)
from tosaport.errors import RunError

flags, sizes = st.integers(0, 1), st.integers(1, 3)


def fused(op, *inputs, **attrs):
    return one_node(op, *inputs, domain="com.microsoft", opset=1, **attrs)


def normal(rng, *shape):
    return rng.normal(size=shape).astype("f4")


def sometimes(rng, operand):
    return operand if rng.random() < 0.5 else None


def some_mask(rng, batch, length, total):
    flagged = rng.integers(0, 2, (batch, length, total)) | (np.arange(total) == 0)
    masks = flagged, flagged[:, 0], rng.integers(1, total + 1, batch)
    return sometimes(rng, masks[rng.integers(3)].astype("i4"))


@given(generators, sizes, sizes, st.integers(0, 3), flags)
def test_attention_with_a_past(rng, batch, length, past, unidirectional):
    inputs = normal(rng, batch, length, 6), Const(normal(rng, 6, 18) / 2), Const(normal(rng, 18))
    mask, cache = some_mask(rng, batch, length, past + length), normal(rng, 2, batch, 2, past, 3)
    model = fused("Attention", *inputs, mask, cache, outputs=2, num_heads=2, unidirectional=unidirectional)
    assert_like_onnxruntime(*model, atol=2e-5)


@given(generators, sizes, sizes, st.integers(0, 3), flags)
def test_multi_head_attention(rng, batch, length, past, unidirectional):
    total = past + length
    model = fused(
        "MultiHeadAttention",
        *normal(rng, 3, batch, length, 8),
        sometimes(rng, Const(normal(rng, 24))),
        some_mask(rng, batch, length, total),
        sometimes(rng, normal(rng, 1, 2, length, total)),
        *normal(rng, 2, batch, 2, past, 4),
        outputs=3,
        num_heads=2,
        unidirectional=unidirectional,
    )
    assert_like_onnxruntime(*model, atol=1e-5)


@pytest.mark.parametrize("mask", [[[0, 1, 1], [0, 0, 1]], [[1], [0]]])
def test_a_mask_of_minus_infinity(mask):
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 3, 6), Const(normal(rng, 6, 18) / 2), Const(normal(rng, 18)), np.int32(mask)
    assert_like_onnxruntime(*fused("Attention", *inputs, num_heads=2, mask_filter_value=-np.inf), atol=2e-5)


@given(generators, sizes, sizes, flags)
def test_cross_attention(rng, length, total, is_in_heads):
    memory = normal(rng, 2, 2, 2, total, 4) if is_in_heads else normal(rng, 2, 2, total, 8)
    inputs = normal(rng, 2, length, 8), *memory, sometimes(rng, normal(rng, 24))
    model = fused("MultiHeadAttention", *inputs, num_heads=2, scale=0.3)
    assert_like_onnxruntime(*model, atol=1e-5)


@given(generators, sizes, flags, flags, st.sampled_from([0, 4]))
def test_rotary_embedding(rng, length, is_in_heads, interleaved, turned):
    x = normal(rng, 2, 3, length, 8) if is_in_heads else normal(rng, 2, length, 24)
    positions = rng.integers(0, 5, (2, length) if rng.random() < 0.5 else 1)
    attrs = {"rotary_embedding_dim": turned, "num_heads": 3} if turned else {"scale": 2.0}
    tables = map(Const, normal(rng, 2, 9, turned // 2 or 4))
    assert_like_onnxruntime(
        *fused("RotaryEmbedding", x, positions, *tables, interleaved=interleaved, **attrs)
    )


GROUPED_ATTRIBUTES = st.fixed_dictionaries(
    {"do_rotary": flags},
    optional={
        "rotary_interleaved": flags,
        "smooth_softmax": flags,
        "local_window_size": sizes,
        "causal": flags,
        "scale": st.just(0.3),
        "softcap": st.just(1.5),
    },
).filter(lambda attrs: attrs.get("causal", 1) or "local_window_size" not in attrs)


@given(generators, sizes, st.integers(0, 3), st.integers(0, 2), flags, GROUPED_ATTRIBUTES)
def test_group_query_attention(rng, length, past, spare, is_packed, attrs):
    batch, total = 1 if past and length > 1 else 2, past + length
    parts = [normal(rng, batch, length, heads * 32) for heads in (4, 2, 2)]
    cache = normal(rng, 2, batch, 2, total + spare if spare else past, 32)
    last = rng.integers(length - 1 if past else 0, total, batch).astype("i4")
    tables = map(Const, normal(rng, 2, 9, rng.choice([8, 16]))) if attrs["do_rotary"] else [None, None]
    positions = sometimes(rng, rng.integers(0, 7, (batch, length))) if attrs["do_rotary"] else None
    addend = normal(rng, batch, 1, length, total)
    model, feed = fused(
        "GroupQueryAttention",
        *([np.concatenate(parts, 2), None, None] if is_packed else parts),
        *cache,
        last,
        Const(np.int32(total)),
        *tables,
        positions,
        sometimes(rng, addend),
        sometimes(rng, normal(rng, 4)),
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        **attrs,
    )
    program, expected = tosaport.load(model), onnxruntime_outputs(model, feed)
    found = program.run({port.name: feed[port.name] for port in program.inputs})
    if "local_window_size" in attrs:
        # The operator leaves a padding token's result unspecified, and onnxruntime's two kernels disagree.
        is_padding = np.arange(length) > last[:, None]
        expected["y0"][is_padding] = found["y0"][is_padding]
    assert_same(found, expected, atol=3e-5)


def grouped_attention(length, past, last, **attrs):
    tokens, cache = np.ones((3, 1, length, 8), "f4"), np.ones((2, 1, 1, past, 8), "f4")
    operands = *tokens, *cache, np.int32([last]), Const(np.int32(past + length))
    return fused("GroupQueryAttention", *operands, outputs=3, num_heads=1, kv_num_heads=1, **attrs)


@pytest.mark.parametrize(("length", "past", "last"), [(4, 0, -1), (4, 0, 4), (3, 2, 1), (3, 2, 5), (1, 3, 4)])
def test_an_impossible_sequence_length_fails_when_run(length, past, last):
    model, feed = grouped_attention(length, past, last)
    with pytest.raises(Exception, match="seqlens_k"):
        onnxruntime_outputs(model, feed)
    program = tosaport.load(model)
    with pytest.raises(RunError, match="GroupQueryAttention"):
        program.run({port.name: feed[port.name] for port in program.inputs})


def test_the_defaults_that_onnxruntime_writes_into_a_saved_model():
    defaults = {"k_quant_type": "NONE", "v_quant_type": "NONE", "qk_output": 0, "sliding_window_cache": 0}
    assert_like_onnxruntime(*grouped_attention(2, 2, 3, qk_norm_epsilon=1e-6, **defaults))
    assert "sliding" in str(refusal_of(grouped_attention(2, 2, 3, sliding_window_cache=1)[0]))


def test_rotary_tables_that_are_too_wide_are_refused():
    inputs = np.ones((1, 3, 8), "f4"), np.array([0]), *map(Const, np.ones((2, 6, 4), "f4"))
    model, _ = fused("RotaryEmbedding", *inputs, num_heads=1, rotary_embedding_dim=4)
    assert "4 angles for 4 features" in str(refusal_of(model))


def test_packed_multi_head_attention_is_refused():
    model, _ = fused("MultiHeadAttention", np.zeros((1, 2, 2, 3, 4), "f4"), num_heads=2)
    assert "packed" in str(refusal_of(model))


def test_unidirectional_cross_attention_is_refused():
    query, memory = np.zeros((1, 2, 4), "f4"), np.zeros((1, 3, 4), "f4")
    model, _ = fused("MultiHeadAttention", query, memory, memory, num_heads=2, unidirectional=1)
    assert "another length" in str(refusal_of(model))


def test_check_finds_a_mask_that_a_decoder_accepts():
    """With any padding, the sequence would be shorter than its new tokens."""
    model = parse(
        """g(float[1,30,24] x, float[1,1,1,8] past, int32[1,31] mask) => (float[1,30,8] y)
        <int64[1] axis = {1}, int32 one = {1}, int32 total = {31}> {
            length = ReduceSum<keepdims = 0>(mask, axis)
            last = Sub(length, one)
            y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
                x, "", "", past, past, last, total)
        }"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert tosaport.check(model).ok
