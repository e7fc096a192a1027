"""A model as plain data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tosaport.errors import Refusal
from tosaport.frontends.onnx.elements import Tensor

NO_ATTRIBUTES: dict[str, Any] = {}
"""Shared by the nodes that have none, which are most: nothing changes a node's attributes."""


@dataclass(eq=False, slots=True)
class Node:
    """An absent input or output is "". `opset` is the version that the model imports of `domain`.

    Attributes are numbers, strings and tuples of those, a `Tensor`, or a `GraphDef`. A node that the
    model leaves unnamed is called after its first output.
    """

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    domain: str = ""
    opset: int = 0
    overload: str = ""

    def reads(self) -> Iterator[str]:
        """Every name that this node needs: its inputs, and what its subgraphs take from outside."""
        yield from filter(None, self.inputs)
        for attribute in self.attrs.values():
            if isinstance(attribute, GraphDef):
                yield from attribute.captures()

    def describe_op(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else f"{self.op_type}, opset {self.opset}"


class Declared(NamedTuple):
    """A declared type. A dimension is a size, a symbol, or None; `shape` is None if unranked."""

    kind: str = "tensor"
    code: int = 0
    shape: tuple[int | str | None, ...] | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The dimensions that are known."""
        return tuple(dim for dim in self.shape or () if isinstance(dim, int))

    @property
    def is_static(self) -> bool:
        return self.sizes == self.shape


@dataclass(eq=False)
class GraphDef:
    """`constants` has the initializers and the Constant nodes; one that TOSA cannot hold is its `Refusal`.

    `declared` has the inputs' types. A subgraph keeps its `proto`, for ONNX's function bodies to take.
    """

    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    constants: dict[str, Tensor | Refusal] = field(default_factory=dict)
    declared: dict[str, Declared] = field(default_factory=dict)
    proto: object = None

    def names(self) -> list[str]:
        """Every name that this graph defines."""
        return [
            *self.inputs,
            *self.constants,
            *(name for node in self.nodes for name in node.outputs if name),
        ]

    def captures(self) -> list[str]:
        """The names that this subgraph reads from the graphs around it."""
        own = set(self.names())
        used = [*(name for node in self.nodes for name in node.reads()), *self.outputs]
        return [name for name in dict.fromkeys(used) if name not in own]
