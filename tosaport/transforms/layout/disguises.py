"""Ops between two reshapes that could work in any layout, though the reshapes alone would pin it.

While frames are chosen, each such group stands in the graph as one movable op in a form that TOSA lacks:
a lookup through GATHER as a TABLE with an i32 input, and a choice of indices along one axis as a REVERSE
with the attribute `picks`.
"""

from __future__ import annotations

import math

from tosaport.ir import I32, Array, Graph, Op, Value
from tosaport.ir.rewrite import remove_dead_ops, rewrite_ops
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.slicing import slice_along, take, with_size
from tosaport.transforms.layout.orders import Handover


def disguise(graph: Graph) -> bool:
    """Also merges chains of reshapes. Returns whether anything is left to `restore`."""
    found = False
    for op in graph.ops:
        inner = op.inputs[0].producer if op.name == "reshape" and op.output.type.is_static else None
        if inner is not None and inner.name in ("gather", "slice") and not inner.output.origins:
            found |= _as_lookup(op, inner) or _as_picks(op, inner)
    _merge_reshapes(graph)
    remove_dead_ops(graph)
    return found


def _merge_reshapes(graph: Graph) -> None:
    handover = Handover()
    for op in graph.ops:
        inner = op.inputs[0].produced_by("reshape") if op.name == "reshape" else None
        if inner is None or not inner.inputs[0].type.is_static:
            continue
        source, between = inner.inputs[0], inner.output
        if between.quantization is None or between.quantization.axis is None:
            handover.give(between, source)
            op.inputs, between.origins = [source], ()
    handover.finish()


def _before_reshape(value: Value) -> Value | None:
    reshape = value.produced_by("reshape")
    return reshape.inputs[0] if reshape and not value.origins and reshape.inputs[0].type.is_static else None


def _as_lookup(op: Op, inner: Op) -> bool:
    table = inner.inputs[0]
    if inner.name != "gather" or table.data is None or table.size != table.shape[1]:
        return False
    indices = _before_reshape(inner.inputs[1])
    if indices is None or indices.shape != op.output.shape:
        return False
    op.name, op.inputs, op.attrs = "table", [indices, table], {}
    return True


def _as_picks(op: Op, inner: Op) -> bool:
    x, grouped = _before_reshape(inner.inputs[0]), inner.inputs[0].shape
    picks = _picks(inner) if x else None
    if x is None or picks is None or x.rank != op.output.rank:
        return False
    for axis in range(x.rank):
        is_grouping = (math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])) == (grouped[0], grouped[-1])
        if is_grouping and op.output.shape == with_size(x.shape, axis, len(picks)):
            op.name, op.inputs, op.attrs = "reverse", [x], {"axis": axis, "picks": picks}
            return True
    return False


def _picks(op: Op) -> range | Array | None:
    """The indices that an op takes from the middle of (outer, ..., inner), if all rows share them."""
    if op.name == "gather":
        rows = op.inputs[1].data
        return rows[0] if rows is not None and (rows == rows[0]).all() else None
    shape = op.inputs[0].shape
    if len(shape) != 4 or op.output.shape != with_size(shape, 2, 1):
        return None
    return range(op.attrs["start"][2], shape[1] * shape[2], shape[2])


def restore(graph: Graph) -> None:
    rewrite_ops(graph, _restored)


def _restored(graph: Graph, op: Op) -> list[Value] | None:
    b = Builder(graph, op.origin)
    if "picks" in op.attrs:
        x, axis, picks = op.inputs[0], op.attrs["axis"], op.attrs["picks"]
        return [slice_along(b, x, axis, picks) if isinstance(picks, range) else take(b, x, axis, picks)]
    if op.name == "table" and op.inputs[0].dtype is I32:
        indices, table = op.inputs
        return [b.reshape(b.op("gather", table, b.reshape(indices, (1, -1))), indices.shape)]
    return None
