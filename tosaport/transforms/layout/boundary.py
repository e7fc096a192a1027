"""`--layout nhwc`: makes channels-first inputs and outputs channels-last."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, TypeAlias

from tosaport.ir import Interface, Module, Op, Port, SourceTensor, Value
from tosaport.transforms.layout.orders import (
    Order,
    channels_last,
    inverse,
    natural,
    permuted,
    quantization_in_order,
    significant,
)
from tosaport.transforms.layout.placement import Placement, Touch

_SPATIAL = frozenset(
    ("avg_pool2d", "conv2d", "conv3d", "depthwise_conv2d", "max_pool2d", "resize", "transpose_conv2d")
)

_Channels: TypeAlias = Literal["first", "last", "unknown"]


def make_channels_last(module: Module) -> None:
    """Moves axis 1 of each channels-first port to the end. Call it before `remove_transposes`.

    A port is channels-first if a convolution, pool or resize that it is connected with says so. Where none
    does, one of rank 4 is taken to be so in a model that has channels-first layers.
    """
    graph, interface = module.graph, module.interface
    survey = _Survey(Placement(graph))
    has_nchw_layers = any(
        op.name in _SPATIAL
        and (transpose := op.inputs[0].produced_by("transpose"))
        and transpose.attrs["perms"] == channels_last(4)
        for op in graph.ops
    )

    def is_channels_first(value: Value) -> bool:
        channels = survey.channels_of(value)
        return channels == "first" or (channels == "unknown" and has_nchw_layers and value.rank == 4)

    def chosen(values: list[Value], ports: tuple[Port, ...]) -> list[int]:
        return [
            index
            for index, (value, port) in enumerate(zip(values, ports, strict=True))
            if value.rank == len(port.shape) > 2 and value.data is None and is_channels_first(value)
        ]

    changed_inputs, changed_outputs = (
        chosen(graph.inputs, interface.inputs),
        chosen(graph.outputs, interface.outputs),
    )
    inputs, outputs = list(interface.inputs), list(interface.outputs)
    for index in changed_inputs:
        old, order = graph.inputs[index], channels_last(graph.inputs[index].rank)
        graph.inputs[index], inputs[index] = _reordered(old, order), _reordered_port(inputs[index], order)
        graph.ops.insert(0, Op("transpose", [graph.inputs[index]], [old], {"perms": inverse(order)}))
    for index in changed_outputs:
        old, order = graph.outputs[index], channels_last(graph.outputs[index].rank)
        graph.outputs[index], outputs[index] = _reordered(old, order), _reordered_port(outputs[index], order)
        origin = old.producer.origin if old.producer else None
        graph.ops.append(Op("transpose", [old], [graph.outputs[index]], {"perms": order}, origin=origin))
    module.interface = Interface(tuple(inputs), tuple(outputs))
    names = [inputs[index].name for index in changed_inputs] + [
        outputs[index].name for index in changed_outputs
    ]
    listed = ", ".join(f'"{name}"' for name in names)
    module.notes.append(f"made channels-last: {listed}" if names else "no input or output is channels-first")


def _reordered(value: Value, order: Order) -> Value:
    quantization = quantization_in_order(value.quantization, order)
    return Value(value.type.with_shape(permuted(value.shape, order)), quantization=quantization)


def _reordered_port(port: Port, order: Order) -> Port:
    shape = permuted(port.shape, order)
    source = port.source or SourceTensor(port.name, port.shape, port.dtype.name, port.quantization)
    return replace(
        port,
        shape=shape,
        quantization=quantization_in_order(port.quantization, order),
        source=source.before_transpose(shape, inverse(order)),
    )


class _Survey:
    """Follows a port through movable ops, as it is and as it would be, to the layers that have a layout."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._known: dict[tuple[Value, Order, Order], _Channels] = {}

    def channels_of(self, value: Value) -> _Channels:
        root, order = self._placement.view_of(value)
        reached = [(root, order, permuted(order, channels_last(value.rank)))]
        roots, crossed = {root}, set[Op | None]()
        verdict: _Channels = "unknown"
        for state in reached:
            verdict = self._known.get(state) or self._verdict_at(*state)
            if verdict != "unknown":
                break
            for neighbour in [] if state in self._known else self._neighbours(*state, crossed):
                if neighbour[0] not in roots:
                    roots.add(neighbour[0])
                    reached.append(neighbour)
        self._known.update(dict.fromkeys(reached, verdict))
        return verdict

    def _verdict_at(self, root: Value, present: Order, proposed: Order) -> _Channels:
        orders = [touch.view.order for touch in self._placement.touches[root] if self._is_spatial(touch)]
        if present in orders:
            return "last"
        # Reshapes may have put axes of size 1 anywhere.
        alike = significant(proposed, root.shape)
        return "first" if any(significant(order, root.shape) == alike for order in orders) else "unknown"

    def _is_spatial(self, touch: Touch) -> bool:
        """A 1-D layer is a 2-D one between two reshapes."""
        if touch.op is None or touch.op.name != "reshape" or touch.view.root.rank != 3:
            return touch.op is not None and touch.op.name in _SPATIAL
        beyond = [other for other in self._placement.touches_by[touch.op] if other is not touch]
        return any(
            far.op is not None and far.op.name in _SPATIAL
            for near in beyond
            if near.view.order == natural(near.view.root.rank)
            for far in self._placement.touches[near.view.root]
        )

    def _neighbours(
        self, root: Value, present: Order, proposed: Order, crossed: set[Op | None]
    ) -> Iterator[tuple[Value, Order, Order]]:
        placement = self._placement
        for touch in placement.touches[root]:
            is_open = touch.view.order == present and touch.op not in crossed
            if is_open and (frame := placement.frame_wanting(touch, proposed)):
                crossed.add(touch.op)
                for other in placement.touches_by[touch.op]:
                    yield other.view.root, other.view.order, placement.order_of(other, frame)
