"""Puts a graph's nodes in order, and finds those that its outputs need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from tosaport.errors import ModelError
from tosaport.frontends.onnx.nodes import GraphDef, Node


def in_order(graph: GraphDef) -> list[Node]:
    """Every node after those that it reads from, and otherwise as the file has them."""
    if repeated := [name for name, count in Counter(graph.names()).items() if count > 1]:
        raise ModelError(f'the tensor "{repeated[0]}" is defined twice')
    nodes = graph.nodes
    producers = {name: index for index, node in enumerate(nodes) for name in node.outputs}

    def edges() -> Iterator[tuple[int, int]]:
        return (
            (producers[n], index) for index, node in enumerate(nodes) for n in node.reads() if n in producers
        )

    if all(source < reader for source, reader in edges()):
        return nodes
    import networkx as nx

    dependencies: nx.DiGraph[int] = nx.DiGraph(edges())
    dependencies.add_nodes_from(range(len(nodes)))
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(dependencies)]
    except nx.NetworkXUnfeasible:
        member = nodes[nx.find_cycle(dependencies)[0][0]]
        raise ModelError(f'node "{member.name}" depends on its own output: the graph has a cycle') from None


def needed_nodes(
    nodes: Sequence[Node], outputs: Iterable[str], given: Collection[str] = ()
) -> tuple[list[Node], set[str]]:
    """The ordered `nodes` that `outputs` depend on, stopping at `given` tensors, and every name in use."""
    used = set(outputs)
    kept = []
    for node in reversed(nodes):
        if any(name in used and name not in given for name in node.outputs):
            kept.append(node)
            used.update(node.reads())
    return kept[::-1], used
