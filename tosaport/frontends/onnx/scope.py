"""Converts the nodes of one graph, in order, and keeps what each name stands for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx import limits
from tosaport.frontends.onnx.binding import call
from tosaport.frontends.onnx.decoding import Model
from tosaport.frontends.onnx.diagnosis import PYTHON_ERRORS, diagnosed
from tosaport.frontends.onnx.elements import Item, Tensor
from tosaport.frontends.onnx.exactness import rounded_tensors
from tosaport.frontends.onnx.functions import function_body, local_function
from tosaport.frontends.onnx.half_precision import HalfPrecision
from tosaport.frontends.onnx.nodes import GraphDef, Node
from tosaport.frontends.onnx.ordering import needed_nodes
from tosaport.frontends.onnx.quantized.record import QuantizedRecord
from tosaport.frontends.onnx.registry import find_operator
from tosaport.frontends.onnx.unsupported import check_opset, why_unsupported
from tosaport.frontends.options import LoadOptions
from tosaport.ir import SourceNode
from tosaport.tosa_builder import Builder

_MOST_ALIASES = 32
"""Of a longer chain of no-ops, a value is known by the first names and the last."""


@dataclass
class Conversion:
    """What all the scopes of one model share. `notes` reach the user."""

    model: Model
    options: LoadOptions
    notes: list[str] = field(default_factory=list)
    quantized: QuantizedRecord = field(default_factory=QuantizedRecord)
    half_precision: HalfPrecision = field(default_factory=HalfPrecision)
    long_loops: set[tuple[GraphDef, int]] = field(default_factory=set)
    node_count: int = 0
    sliding_slices: int = 0
    """How many Slices from a run-time start are taken to stay inside their axes."""
    casts_to_float64: bool = False

    def all_notes(self) -> list[str]:
        notes = list(self.notes)
        if self.sliding_slices:
            notes.append(
                "a Slice from a run-time start keeps its full length, so it must lie inside its axis"
            )
        if self.casts_to_float64:
            notes.append("computes in float32 what the model casts to float64")
        return notes


@dataclass
class Scope:
    """The main graph has `depth` 0, and only its tensors are origins: a source runtime shows no others."""

    conversion: Conversion
    b: Builder
    items: ChainMap[str, Item | Refusal] = field(default_factory=ChainMap)
    depth: int = 0
    producers: dict[str, Node] = field(default_factory=dict)
    rounded: set[str] = field(default_factory=set)
    max_steps: dict[str, int] = field(default_factory=dict)
    """For a tensor whose kernel in onnxruntime is inexact, how many integers it may be from ours."""

    def __getitem__(self, name: str) -> Item:
        if not name:
            return None
        try:
            item = self.items[name]
        except KeyError:
            raise ModelError(f'nothing defines the tensor "{name}"') from None
        if isinstance(item, Refusal):
            raise item
        return item

    def bind(self, name: str, item: Item | Refusal) -> None:
        """A refusal is raised only when something uses `name`."""
        if isinstance(item, Tensor):
            limits.check_shape(item.shape)
            if self.depth == 0 and item.value.data is None:
                origin = item.origin(name, self.max_steps.get(name, 0))
                item.value.origins = (*item.value.origins[:_MOST_ALIASES], origin)
        self.items[name] = item

    def feeds_rounding(self, node: Node) -> bool:
        """Whether the last bit of `node`'s result can change a whole number or a comparison further on."""
        return not self.rounded.isdisjoint(node.outputs)

    def convert(self, node: Node) -> None:
        """Converts one node and binds its outputs."""
        if self.depth == 0:
            self.b.origin = SourceNode(node.name, node.op_type)
        try:
            self._convert(node)
        except Refusal as refusal:
            if self.depth > 0:
                refusal.add_note(f'at node "{node.name}" ({node.describe_op()}) of its body')
            raise
        except ModelError as error:
            raise ModelError(f'node "{node.name}" ({node.describe_op()}): {error}') from None

    def _convert(self, node: Node) -> None:
        inputs = [self[name] for name in node.inputs]
        try:
            results = self.apply(node, inputs)
        except MemoryError:
            raise Refusal("the constants that it needs do not fit in memory") from None
        except PYTHON_ERRORS as error:
            raise diagnosed(error, node, inputs) from error
        for index, name in enumerate(node.outputs):
            if name:
                self.bind(name, results[index] if index < len(results) else _no_output(node, index))
                self.producers[name] = node

    def apply(self, node: Node, inputs: Sequence[Item]) -> list[Item]:
        """The results of `node` on `inputs`. It binds no name, so `node` need not be one of the model's."""
        self.conversion.node_count += 1
        limits.check_node_count(self.conversion.node_count)
        self.check_supported(node)
        operator = find_operator(node)
        if operator is None or local_function(self.conversion.model, node) is not None:
            return self._inline(node, inputs)
        halves = self.conversion.half_precision
        if halves.needs_f32(node, inputs):
            return halves.in_f32(self.b, node, inputs, lambda wide: call(operator, self, node, wide))
        return call(operator, self, node, inputs)

    def _inline(self, node: Node, inputs: Sequence[Item]) -> list[Item]:
        body = function_body(self.conversion.model, node, inputs)
        absent = [None] * (len(body.inputs) - len(inputs))
        wanted = [name if given else "" for name, given in zip(body.outputs, node.outputs, strict=False)]
        isolated = replace(self, items=ChainMap())
        return isolated.run(
            replace(body, outputs=wanted), [*inputs, *absent], exact=self.feeds_rounding(node)
        )

    def check_supported(self, node: Node) -> None:
        """Refuses a node that no input could make convertible."""
        if local_function(self.conversion.model, node) is not None:
            return
        check_opset(node)
        if find_operator(node) is None and (refusal := why_unsupported(node)):
            raise refusal

    def run(
        self, graph: GraphDef, inputs: Sequence[Item], b: Builder | None = None, *, exact: bool = True
    ) -> list[Item]:
        """Converts a subgraph, which sees this scope's names, into `b` or in line.

        `exact` says that its outputs may feed a rounding.
        """
        if self.depth >= limits.MAX_NESTING:
            raise Refusal(f"subgraphs and functions nest more than {limits.MAX_NESTING} deep")
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"its body takes {len(graph.inputs)} inputs; found {len(inputs)}")
        names = self.items.new_child({**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))})
        inner = Scope(self.conversion, b or self.b, names, self.depth + 1)
        nodes, _ = needed_nodes(graph.nodes, filter(None, graph.outputs))
        inner.rounded = rounded_tensors(nodes, graph.outputs if exact else ())
        for node in nodes:
            inner.convert(node)
        return [inner[name] for name in graph.outputs]


def explained(refusal: Refusal) -> str:
    """What was found, and in which node if that lies inside a subgraph or function."""
    return ", ".join([*getattr(refusal, "__notes__", [])[:1], refusal.found])


def _no_output(node: Node, index: int) -> Refusal:
    return Refusal(f'"{node.outputs[index]}" is output {index} of a {node.op_type}, which is not supported')
