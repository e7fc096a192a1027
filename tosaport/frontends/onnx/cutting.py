"""Cuts a model at named tensors."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tosaport.errors import ModelError, unknown_name
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.ordering import needed_nodes
from tosaport.frontends.options import LoadOptions


def cut(graph: GraphDef, options: LoadOptions) -> GraphDef:
    """The nodes that the outputs need. A cut model also loses the inputs that it no longer reads."""
    _check_names("tensor", [*options.inputs, *options.outputs], graph.names())
    outputs = list(dict.fromkeys(options.outputs or graph.outputs))
    if not outputs:
        raise ModelError("the model has no outputs; name some with --outputs")
    nodes, used = needed_nodes(graph.nodes, outputs, {*options.inputs, *options.constants})
    for name in options.inputs:
        if name not in used:
            raise ModelError(f'no output depends on "{name}"; leave it out of --inputs')
    kept = [name for name in graph.inputs if name in used or not (options.inputs or options.outputs)]
    inputs = list(dict.fromkeys([*options.inputs, *kept]))
    _check_names("input", options.shapes, [*inputs, *graph.inputs])
    _check_names("input", options.constants, [*inputs, *graph.inputs, *graph.constants])
    nodes = [_without_outputs(node, options.inputs) for node in nodes]
    return replace(graph, inputs=inputs, outputs=outputs, nodes=nodes)


def _check_names(kind: str, names: Iterable[str], known: Sequence[str]) -> None:
    if unknown := set(names).difference(known):
        raise unknown_name(kind, min(unknown), known)


def _without_outputs(node: Node, names: Collection[str]) -> Node:
    """A node may be needed for one output, while another has become an input."""
    if not any(name in names for name in node.outputs):
        return node
    return replace(node, outputs=tuple("" if name in names else name for name in node.outputs))


def outputs_flag(names: Iterable[str]) -> str:
    return "--outputs " + shlex.quote(",".join(name.replace(",", r"\,") for name in names))
