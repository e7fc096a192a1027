"""A whole program: its graph, its state, and the interface that its user sees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tosaport.ir.graph import Graph, Value
from tosaport.ir.origins import Quantization, SourceTensor, as_text
from tosaport.ir.types import Array, Shape, TensorType, numpy_dtype


@dataclass(frozen=True)
class Port:
    """An input or output, as the source model declares it.

    The graph holds it with the same shape, int64 as i32, float64 as f32, an unsigned type as the
    signless one with the same bits, and a complex one as f32 with a last axis of 2. Above the
    target's rank limit, the graph merges leading axes.
    `source` is set where the port is not simply the source tensor of the same name: under a
    signature's name, in another layout, or with its float conversion dropped.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    source: SourceTensor | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", as_text(self.name))

    @classmethod
    def of(cls, name: str, value: Value) -> Port:
        return cls(name, value.shape, value.dtype.numpy, value.quantization)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "quantization": self.quantization and self.quantization.to_json(),
        } | ({"source": self.source.to_json()} if self.source else {})

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Port:
        return cls(
            data["name"],
            tuple(map(int, data["shape"])),
            numpy_dtype(data["dtype"]),
            Quantization.from_json(data["quantization"]) if data.get("quantization") else None,
            SourceTensor.from_json(data["source"]) if data.get("source") else None,
        )


class Interface(NamedTuple):
    """One port for each input and output of a program's graph, in the graph's order."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @classmethod
    def of(cls, graph: Graph) -> Interface:
        """The interface of a graph that names nothing."""
        return cls(
            tuple(Port.of(f"input{index}", value) for index, value in enumerate(graph.inputs)),
            tuple(Port.of(f"output{index}", value) for index, value in enumerate(graph.outputs)),
        )

    def to_json(self) -> dict[str, Any]:
        return {"inputs": [p.to_json() for p in self.inputs], "outputs": [p.to_json() for p in self.outputs]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Interface:
        return cls(tuple(map(Port.from_json, data["inputs"])), tuple(map(Port.from_json, data["outputs"])))


class Variable(NamedTuple):
    """State that lasts from one call to the next. With no `initial` value, it must be written first."""

    type: TensorType
    initial: Array | None = None


@dataclass(eq=False)
class Module:
    """`notes` say what conversion decided for the user, such as a pinned batch. They are not saved."""

    graph: Graph
    interface: Interface
    variables: dict[str, Variable] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    stage: str = "tosa"

    @classmethod
    def of(cls, graph: Graph) -> Module:
        return cls(graph, Interface.of(graph))

    def copy(self) -> Module:
        return replace(self, graph=self.graph.copy(), variables=dict(self.variables), notes=list(self.notes))
