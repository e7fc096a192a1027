"""A model as plain data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tosaport.errors import Refusal
from tosaport.frontends.onnx.elements import Tensor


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


@dataclass(frozen=True)
class Declared:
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
    """`constants` has the initializers and the Constant nodes; one that TOSA cannot hold is its `Refusal`."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    constants: dict[str, Tensor | Refusal] = field(default_factory=dict)
    declared: Mapping[str, Declared] = field(default_factory=dict)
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
