"""The rewrite driver: one pass over a graph in order, in time linear in its size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tosaport.ir.graph import Graph, Op, Value


class Declined:
    """Why a rewrite left an op alone."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


Rewrite: TypeAlias = Callable[[Graph, Op], Sequence[Value] | Declined | None]
"""Takes the graph that is being refilled, and an op whose inputs are already rewritten. To replace the
op, it appends any new ops to the graph and returns one value per result."""


def rewrite_ops(graph: Graph, rewrite: Rewrite) -> int:
    """Offers every op to `rewrite`, regions first, and drops dead ops. Returns how many it replaced."""
    replaced = _rewrite(graph, rewrite, {})
    remove_dead_ops(graph)
    return replaced


def _rewrite(graph: Graph, rewrite: Rewrite, replacements: dict[Value, Value]) -> int:
    pending, graph.ops = graph.ops, []
    replaced = 0
    for op in pending:
        if not replacements.keys().isdisjoint(op.inputs):
            op.inputs = [replacements.get(value, value) for value in op.inputs]
        replaced += sum(_rewrite(region, rewrite, replacements) for region in op.regions)
        kept_ops = len(graph.ops)
        results = rewrite(graph, op)
        if results is None or isinstance(results, Declined):
            del graph.ops[kept_ops:]
            graph.ops.append(op)
            continue
        replaced += 1
        for old, new in zip(op.outputs, results, strict=True):
            inherit(new, old)
            replacements[old] = new
    graph.outputs = [replacements.get(value, value) for value in graph.outputs]
    return replaced


def inherit(new: Value, old: Value) -> None:
    """Gives `new` the origins and quantization of `old`, whose elements it holds in the same order."""
    if old.origins and new is not old:
        new.origins = tuple(dict.fromkeys((*new.origins, *old.origins)))
    if new.quantization is None:
        new.quantization = old.quantization


def remove_dead_ops(graph: Graph) -> None:
    live = set(graph.outputs)
    kept = []
    for op in reversed(graph.ops):
        if live.isdisjoint(op.outputs) and op.is_pure:
            continue
        for region in op.regions:
            remove_dead_ops(region)
        live.update(op.operands())
        kept.append(op)
    graph.ops = kept[::-1]
