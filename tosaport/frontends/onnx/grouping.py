"""Groups quantization patterns into single nodes, before any node is converted."""

from __future__ import annotations

from tosaport.frontends.onnx.nodes import GraphDef, Node


def group_quantized(graph: GraphDef) -> list[Node]:
    """The nodes to convert in place of `graph.nodes`, in order."""
    return graph.nodes
