"""Groups source nodes into layers: all that lies between one visible tensor and those before it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tosaport.validate.sources import Node, SourceModel
from tosaport.validate.sources.op_kinds import ACTIVATIONS, CONVERSIONS, MOVEMENT, PRODUCTS


class Layer(NamedTuple):
    """`nodes` leaves out those that only prepare constants, and is empty for an input or a constant."""

    tensor: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]

    @property
    def main(self) -> Node | None:
        """The node that the layer is known by: the convolution, and not its activation or quantizers."""
        return min(self.nodes, key=_prominence, default=None)

    @property
    def name(self) -> str:
        return self.main.name if self.main else self.tensor

    @property
    def op(self) -> str:
        return self.main.op if self.main else ""

    @property
    def hidden(self) -> list[str]:
        """The tensors inside it."""
        made = {name for node in self.nodes for name in node.outputs}
        return [
            name for node in self.nodes for name in node.reads if name in made and name not in self.inputs
        ]

    def has(self, ops: Collection[str]) -> bool:
        return any(node.op in ops for node in self.nodes)


def _prominence(node: Node) -> tuple[bool, ...]:
    return node.op in CONVERSIONS, node.op in MOVEMENT, node.op in ACTIVATIONS, node.op not in PRODUCTS


def find_layers(source: SourceModel, inputs: Collection[str], visible: Iterable[str]) -> list[Layer]:
    """A layer for each of the `visible` tensors, in the model's order."""
    shown = dict.fromkeys(visible)
    varying = source.varying(inputs)
    stop = {*inputs, *shown, *(name for name in source.producers if name not in varying)}
    layers = []
    for name in shown:
        nodes = source.behind([name], stop) if name not in inputs else []
        reads = (read for node in nodes for read in node.reads if read in stop and read in varying)
        layers.append(Layer(name, tuple(nodes), tuple(dict.fromkeys(reads))))
    return sorted(layers, key=lambda layer: layer.nodes[-1].index if layer.nodes else -1)
