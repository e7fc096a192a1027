"""Nodes to put around a model's own, written in ONNX's text syntax."""

from __future__ import annotations

import copy

from tosaport.frontends.onnx.messages import pb
from tosaport.ir import Array
from tosaport.validate.sources.onnx_protos import make_constant

_ITSELF = "Itself"


def spliced(proto: pb.NodeProto, text: str, **constants: Array) -> list[pb.NodeProto]:
    """In `text`, `x0`, `x1`, ... are the inputs of `proto`, and `y0`, `y1`, ... are its outputs.

    The operator `Itself` is a copy of `proto`. It keeps the inputs and outputs after those given.
    """
    from onnx import parser

    known = {"": ""} | {f"x{index}": name for index, name in enumerate(proto.input)}
    known |= {f"y{index}": name for index, name in enumerate(proto.output)}
    prefix = next(filter(None, proto.output))

    def named(name: str) -> str:
        return known.get(name, f"{prefix}::{name}")

    nodes = [make_constant(array, named(name)) for name, array in constants.items()]
    for written in parser.parse_graph(f"splice () => () {{ {text} }}").node:
        node = copy.copy(proto if written.op_type == _ITSELF else written)
        node.name = ""
        node.input[: len(written.input)] = map(named, written.input)
        node.output[: len(written.output)] = map(named, written.output)
        nodes.append(node)
    return nodes
