"""Removes the transpose before a flattening that feeds a dense layer, by reordering that layer's weights."""

from __future__ import annotations

import math

import numpy as np

from tosaport.ir import Graph, Op, Value, constant
from tosaport.ir.rewrite import remove_dead_ops


def fold_transposes_into_weights(graph: Graph) -> None:
    users = graph.users()
    for op in graph.ops:
        weight_axis = _summed_weight_axis(op)
        if weight_axis is None:
            continue
        chain = [op.inputs[0]]
        while len(users[chain[-1]]) == 1 and (reshape := chain[-1].produced_by("reshape")):
            chain.append(reshape.inputs[0])
        transpose = chain[-1].produced_by("transpose")
        if transpose and len(chain) > 1 and len(users[chain[-1]]) == 1:
            _fold(op, weight_axis, transpose, chain)
    remove_dead_ops(graph)


def _summed_weight_axis(op: Op) -> int | None:
    """For an op that sums over the last axis of its input, the matching axis of its constant weights."""
    if op.name not in ("conv2d", "matmul") or op.inputs[1].data is None or not op.inputs[0].type.is_static:
        return None
    axis = 3 if op.name == "conv2d" else 1
    quantization = op.inputs[1].quantization
    return None if quantization and quantization.axis == axis else axis


def _fold(op: Op, weight_axis: int, transpose: Op, chain: list[Value]) -> None:
    source, perms, weight = transpose.inputs[0], transpose.attrs["perms"], op.inputs[1]
    kept = next((axis for axis in range(source.rank) if perms[axis] != axis), source.rank)
    block, depth = source.shape[kept:], op.inputs[0].shape[-1]
    if not source.type.is_static or depth % math.prod(block):
        return
    if any(value.quantization and value.quantization.axis is not None for value in chain):
        return
    assert weight.data is not None
    # Element i of the transposed row is element taken[i] of the row as it is stored.
    within_row = (0, *(axis - kept + 1 for axis in perms[kept:]))
    taken = np.arange(depth).reshape(-1, *block).transpose(within_row).ravel()
    op.inputs[1] = constant(weight.data.take(np.argsort(taken), weight_axis), weight.dtype)
    op.inputs[1].quantization = weight.quantization
    for value in chain:
        source.origins += tuple(origin.before_transpose(source.shape, perms) for origin in value.origins)
        value.origins = ()
    first_reshape = chain[-2].producer
    assert first_reshape is not None
    first_reshape.inputs = [source]
