"""Softmax and its relatives."""

from __future__ import annotations

import math

import numpy as np

from tosaport.frontends.onnx.channels_first import softmax_axes
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import Wide, onnx_op
from tosaport.ir import Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.softmax import log_softmax, softmax


@onnx_op("Softmax", "LogSoftmax")
def any_softmax(b: Builder, x: Value, *, node: Node, axis: int | None = None) -> Value:
    recipe = softmax if node.op_type == "Softmax" else log_softmax
    return recipe(b, x, softmax_axes(axis, x.rank, node.opset)) if x.size else x


@onnx_op("Hardmax")
def hardmax(b: Builder, x: Wide, *, node: Node, axis: int | None = None) -> Value:
    axes = softmax_axes(axis, x.rank, node.opset)
    outer, count = math.prod(x.shape[: axes[0]]), math.prod(x.shape[index] for index in axes)
    winners = b.op("argmax", b.reshape(x, (outer, count, -1)), axis=1)
    is_winner = b.equal(b.reshape(winners, (outer, 1, -1)), np.arange(count)[:, np.newaxis])
    return b.reshape(b.cast(is_winner, x.dtype), x.shape)
