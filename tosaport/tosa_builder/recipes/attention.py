"""Attention on tensors of the shape (batch, heads, length, head size)."""

from __future__ import annotations

import math

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Value
from tosaport.tosa_builder.builder import Builder
from tosaport.tosa_builder.recipes.matmul import matmul
from tosaport.tosa_builder.recipes.slicing import pad_axis, split
from tosaport.tosa_builder.recipes.softmax import softmax

_LOWEST = float(np.finfo(np.float32).min)


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """From (batch, length, heads * head size)."""
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ModelError(f"the shape {x.shape} is not (batch, length, features) with {heads} heads")
    batch, length, width = x.shape
    return b.transpose(b.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def merge_heads(b: Builder, x: Value) -> Value:
    batch, heads, length, size = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def scaled_scores(b: Builder, queries: Value, keys: Value, scale: float = 0.0) -> Value:
    """A `scale` of 0 stands for the usual one."""
    products = _grouped_matmul(b, queries, b.move_axis(keys, -1, -2))
    return b.mul(products, scale or 1 / math.sqrt(queries.shape[-1]))


def only_where(b: Builder, is_seen: Value, scores: Value) -> Value:
    return b.select(is_seen, scores, _LOWEST)


def weighted_values(b: Builder, scores: Value, values: Value, sinks: Value | None = None) -> Value:
    """`sinks` has one more score for each head, which takes its share of the weight and has no value."""
    if sinks is not None:
        column = b.broadcast_to(b.reshape(sinks, (1, -1, 1, 1)), (*scores.shape[:-1], 1))
        scores, values = b.concat([scores, column], 3), pad_axis(b, values, 2, 0, 1)
    return _grouped_matmul(b, softmax(b, scores), values)


def _grouped_matmul(b: Builder, left: Value, right: Value) -> Value:
    """Neighbouring heads of `left` that share one of `right` become its rows, so `right` is not copied."""
    if (left.rank, right.rank) != (4, 4) or left.shape[0] != right.shape[0]:
        raise ModelError(f"heads of the shapes {left.shape} and {right.shape} do not belong together")
    (batch, heads, length, size), groups = left.shape, right.shape[1]
    if heads % groups:
        raise ModelError(f"{heads} heads cannot share {groups} heads of keys and values")
    rows = b.reshape(left, (batch, groups, heads // groups * length, size))
    return b.reshape(matmul(b, rows, right), (batch, heads, length, right.shape[-1]))


def rotate(b: Builder, x: Value, cos: Value, sin: Value, is_interleaved: bool) -> Value:
    """Turns one pair of features for each angle, and leaves the features after those as they are."""
    pairs = cos.shape[-1]
    turned, kept = split(b, x, 3, [2 * pairs, x.shape[3] - 2 * pairs])
    axis, layout = (4, (pairs, 2)) if is_interleaved else (3, (2, pairs))
    halves = split(b, b.reshape(turned, (*x.shape[:3], *layout)), axis, [1, 1])
    cos, sin = (b.reshape(part, (*part.shape[:3], *halves[0].shape[3:])) for part in (cos, sin))
    first = b.sub(b.mul(halves[0], cos), b.mul(halves[1], sin))
    second = b.add(b.mul(halves[1], cos), b.mul(halves[0], sin))
    return b.concat([b.reshape(b.concat([first, second], axis), turned.shape), kept], 3)
