"""Removes the transpose before a flattening that feeds only dense layers, by reordering their weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tosaport.ir import Graph, Op, Value, constant
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.tosa import OPS
from tosaport.transforms.layout.frames import data_operands


def fold_transposes_into_weights(graph: Graph) -> None:
    users = graph.users()
    for op in graph.ops:
        if op.name == "transpose" and op.inputs[0].type.is_static:
            _fold(op, users)
    remove_dead_ops(graph)


def _summed_weight_axis(op: Op, x: Value) -> int | None:
    """For an op that sums over the last axis of `x`, the matching axis of its constant weights."""
    if op.name not in ("conv2d", "matmul") or op.inputs[1].data is None:
        return None
    axis, quantization = 3 if op.name == "conv2d" else 1, op.inputs[1].quantization
    reads_x_once = [value is x for value in op.inputs] == [True, *[False] * (len(op.inputs) - 1)]
    return axis if reads_x_once and not (quantization and quantization.axis == axis) else None


def _ignores_order(op: Op, is_first: bool) -> bool:
    """A reshape, or after one, the same function of each element."""
    if op.name == "reshape" or is_first:
        return op.name == "reshape"
    if not OPS[op.name].elementwise or op.attrs.get("per_channel"):
        return False
    first, *others = op.inputs[: data_operands(op)]
    return first.size > 1 and all(value.size == 1 and value.data is not None for value in others)


def _fold(transpose: Op, users: Mapping[Value, Sequence[Op | None]]) -> None:
    source, perms = transpose.inputs[0], transpose.attrs["perms"]
    kept = next((axis for axis in range(source.rank) if perms[axis] != axis), source.rank)
    block = source.shape[kept:]
    views, layers = [transpose.output], []
    for view in views:
        if not view.type.is_static or (view.quantization and view.quantization.axis is not None):
            return
        for user in users[view]:
            if user is not None and _ignores_order(user, view is transpose.output):
                views.append(user.output)
                continue
            axis = _summed_weight_axis(user, view) if user else None
            if user is None or axis is None or view is transpose.output or view.shape[-1] % math.prod(block):
                return
            layers.append((user, axis))
    within_row = (0, *(axis - kept + 1 for axis in perms[kept:]))
    for layer, axis in layers:
        weight = layer.inputs[1]
        assert weight.data is not None
        # Element i of a transposed row is element taken[i] of the row as it is stored.
        taken = np.arange(weight.shape[axis]).reshape(-1, *block).transpose(within_row).ravel()
        layer.inputs[1] = constant(weight.data.take(np.argsort(taken), axis), weight.dtype)
        layer.inputs[1].quantization = weight.quantization
    for view in views:
        view.origins = tuple(origin.before_transpose(source.shape, perms) for origin in view.origins)
    source.origins += transpose.output.origins
    for reshape in filter(None, users[transpose.output]):
        reshape.inputs = [source]
