"""Rebuilds a graph in the frames that the placement chose."""

from __future__ import annotations

from tosaport.ir import Graph, Module, Op, Value
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.tosa_builder import Builder
from tosaport.transforms.layout.disguises import disguise, restore
from tosaport.transforms.layout.flatten import fold_transposes_into_weights
from tosaport.transforms.layout.frames import Frame, attrs_in_frame, data_operands
from tosaport.transforms.layout.orders import (
    Handover,
    Order,
    inverse,
    natural,
    permuted,
    quantization_in_order,
    significant,
)
from tosaport.transforms.layout.placement import Placement, is_view


def remove_transposes(module: Module) -> None:
    """Leaves as few transposes as it can find a way to. Inputs and outputs keep their layout."""
    remove_dead_ops(module.graph)
    _remove_from(module.graph)


def _remove_from(graph: Graph) -> None:
    regions = [region for op in graph.ops for region in op.regions]
    for region in regions:
        _remove_from(region)
    # A region that reads outer values would have to follow their new order.
    if not any(map(is_view, graph.ops)) or any(inner.captures() for inner in (graph, *regions)):
        return
    is_disguised = disguise(graph)
    placement = Placement(graph)
    placement.improve()
    _Rebuilder(graph, placement).run()
    if is_disguised:
        restore(graph)
    fold_transposes_into_weights(graph)


class _Rebuilder:
    def __init__(self, graph: Graph, placement: Placement) -> None:
        self._graph, self._placement = graph, placement
        self._builder, self._handover = Builder(), Handover()
        self._copies: dict[Value, dict[Order, Value]] = {}
        """Each root in every order that has been asked for. The first is as its op leaves it."""

    def run(self) -> None:
        for op in self._graph.ops:
            self._builder.origin = op.origin
            frame = self._placement.frames.get(op)
            if is_view(op):
                self._keep_origins(op.output)
            elif frame is None:
                op.inputs = [self._fetch(value) for value in op.inputs]
                self._builder.graph.ops.append(op)
            else:
                self._move(op, frame)
        self._graph.outputs = [self._fetch_output(value) for value in self._graph.outputs]
        self._graph.ops = self._builder.graph.ops
        self._handover.finish()

    def _copies_of(self, root: Value) -> dict[Order, Value]:
        return self._copies.setdefault(root, {natural(root.rank): root})

    def _keep_origins(self, value: Value) -> None:
        root, order = self._placement.view_of(value)
        held, holder = next(iter(self._copies_of(root).items()))
        self._handover.give(value, holder, permuted(inverse(order), held))

    def _move(self, op: Op, frame: Frame) -> None:
        count, old = data_operands(op), op.output
        data = [self._fetch(value, frame.operands, op.name == "reshape") for value in op.inputs[:count]]
        op.inputs = [*data, *map(self._fetch, op.inputs[count:])]
        op.attrs = attrs_in_frame(op, frame)
        if frame.result != natural(old.rank):
            op.outputs = [Value(old.type.with_shape(permuted(old.shape, frame.result)), op)]
            self._handover.give(old, op.output, frame.result)
            self._copies[old] = {frame.result: op.output}
        self._builder.graph.ops.append(op)

    def _fetch_output(self, value: Value) -> Value:
        self._builder.origin = value.producer.origin if value.producer else None
        return self._fetch(value)

    def _fetch(self, value: Value, order: Order | None = None, any_shape: bool = False) -> Value:
        """`value` in `order`, by default its own. With `any_shape`, only the elements' sequence matters."""
        root, view_order = self._placement.view_of(value)
        wanted = view_order if order is None else permuted(view_order, order)
        copies = self._copies_of(root)
        if wanted in copies:
            return copies[wanted]
        alike = [held for held in copies if significant(held, root.shape) == significant(wanted, root.shape)]
        held = alike[0] if alike else next(iter(copies))
        source, perms = copies[held], permuted(inverse(held), wanted)
        if alike and any_shape:
            return source
        if alike:
            result = self._builder.reshape(source, permuted(root.shape, wanted))
        else:
            result = self._builder.transpose(source, perms)
        result.quantization = quantization_in_order(source.quantization, perms)
        copies[wanted] = result
        return result
