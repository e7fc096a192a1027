"""A lookup through GATHER is elementwise, but its reshapes would pin the layout.

So while frames are chosen, it stands in the graph as a TABLE with an i32 input, which TOSA does not have.
"""

from __future__ import annotations

from tosaport.ir import I32, Graph, Op, Value
from tosaport.ir.rewrite import remove_dead_ops, rewrite_ops
from tosaport.tosa_builder import Builder


def disguise_lookups(graph: Graph) -> bool:
    """Returns whether there were any."""
    found = False
    for op in graph.ops:
        gather = op.inputs[0].produced_by("gather") if op.name == "reshape" else None
        flatten = gather and gather.inputs[1].produced_by("reshape")
        if gather is None or flatten is None or gather.output.origins or flatten.output.origins:
            continue
        table, indices = gather.inputs[0], flatten.inputs[0]
        is_vector = table.data is not None and table.size == table.shape[1]
        if is_vector and indices.type.is_static and indices.shape == op.output.shape:
            op.name, op.inputs, op.attrs, found = "table", [indices, table], {}, True
    if found:
        remove_dead_ops(graph)
    return found


def restore_lookups(graph: Graph) -> None:
    def restore(graph: Graph, op: Op) -> list[Value] | None:
        if op.name != "table" or op.inputs[0].dtype is not I32:
            return None
        b, (indices, table) = Builder(graph, op.origin), op.inputs
        return [b.reshape(b.op("gather", table, b.reshape(indices, (1, -1))), indices.shape)]

    rewrite_ops(graph, restore)
