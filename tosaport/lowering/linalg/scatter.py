"""The one loop that SCATTER lowers to: how to write it, and how a back end can recognize it."""

from __future__ import annotations

from typing import NamedTuple

from tosaport.ir import INDEX, Graph, Op, Value
from tosaport.lowering.linalg.dialect import DYNAMIC
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.outline import outline
from tosaport.lowering.linalg.scalars import scalar, scalar_type


class Scatter(NamedTuple):
    """A copy of `destination` [K, C] in which row `indices[w]` is `rows[w]`, for `rows` [W, C]."""

    destination: Value
    indices: Value
    rows: Value


def scatter_loop(scatter: Scatter) -> Op:
    destination, indices, rows = scatter
    body = Graph([Value(scalar_type(INDEX)), Value(destination.type)])
    position, so_far = body.inputs
    b = LinalgEmitter(body)
    one_row = {"static_offsets": (DYNAMIC, 0), "static_sizes": (1, rows.shape[1]), "static_strides": (1, 1)}
    index = b.op("tensor.extract", scalar_type(indices.dtype), indices, position)
    index = b.op("arith.index_cast", scalar_type(INDEX), index)
    row = b.op("tensor.extract_slice", rows.type.with_shape((1, rows.shape[1])), rows, position, **one_row)
    body.outputs = [b.op("tensor.insert_slice", destination.type, row, so_far, index, **one_row)]
    bounds = [scalar(bound, INDEX) for bound in (0, rows.shape[0], 1)]
    return Op("scf.for", [*bounds, destination], [Value(destination.type)], regions=(body,))


def as_scatter(op: Op) -> Scatter | None:
    """The operands from which `scatter_loop` builds exactly this op, if there are any."""
    if op.name != "scf.for" or len(op.inputs) != 4:
        return None
    sources = {inner.name: inner.inputs[0] for inner in op.regions[0].ops if inner.inputs}
    if not {"tensor.extract", "tensor.extract_slice"} <= sources.keys():
        return None
    found = Scatter(op.inputs[3], sources["tensor.extract"], sources["tensor.extract_slice"])
    if found.rows.rank != 2 or found.destination.shape[1:] != found.rows.shape[1:]:
        return None
    is_whole = found.indices.shape == found.rows.shape[:1]
    is_same = is_whole and outline(Graph(ops=[op])) == outline(Graph(ops=[scatter_loop(found)]))
    return found if is_same else None
