"""`--quantized-io`: replaces float inputs and outputs by the integers that the model turns them into."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tosaport.frontends.onnx import boundary
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.quantized.operands import Operands
from tosaport.ir import Interface, Module, Op, Port, SourceTensor, Value
from tosaport.ir.rewrite import inherit, remove_dead_ops
from tosaport.tosa_builder import Builder

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope

_VIEWS = ("identity", "reshape", "transpose")


def quantize_outputs(module: Module, scope: Scope) -> None:
    operands, ports = Operands(scope), list(module.interface.outputs)
    for index, port in enumerate(ports):
        _choose_among_integers(module, operands, index)
        found = operands.find(port.name) if module.graph.outputs[index].dtype.is_float else None
        if found is not None:
            quantization = found.grid.quantization.shifted(found.grid.element.offset)
            _, module.graph.outputs[index] = boundary.graph_output(scope.b, found.tensor)
            source = _source_before(found.value, found.tensor.element.name)
            ports[index] = Port(port.name, port.shape, found.grid.element.numpy, quantization, source)
    module.interface = Interface(module.interface.inputs, tuple(ports))
    remove_dead_ops(module.graph)


def _choose_among_integers(module: Module, operands: Operands, output: int) -> None:
    """An output that is the ArgMax or ArgMin of a quantized tensor needs no floats."""
    node = operands.operator_behind(module.interface.outputs[output].name)
    found = operands.find(node.inputs[0]) if node and node.op_type in ("ArgMax", "ArgMin") else None
    if node and found and found.grid.quantization.axis is None:
        with operands.rebuilding(node):
            (indices,) = operands.scope.apply(node, [found.tensor])
            _, value = boundary.graph_output(operands.b, indices)
        inherit(value, module.graph.outputs[output])
        module.graph.outputs[output] = value


def _source_before(value: Value, dtype: str) -> SourceTensor | None:
    """The model's own integer tensor of which `value` is a view."""
    views: list[Op] = []
    while not value.origins and (view := value.produced_by(*_VIEWS)):
        views.append(view)
        value = view.inputs[0]
    source = next((origin for origin in reversed(value.origins) if origin.dtype == dtype), None)
    for view in reversed(views):
        if source and view.name == "transpose":
            source = source.before_transpose(view.output.shape, np.argsort(view.attrs["perms"]).tolist())
    return source and replace(source, offset=0)


def _source_after(value: Value, users: Mapping[Value, Sequence[Op | None]]) -> SourceTensor | None:
    """The model's own integer tensor that is a view of `value`."""
    views: list[Op] = []
    while not value.origins and (view := next((op for op in users[value] if op and op.name in _VIEWS), None)):
        views.append(view)
        value = view.output
    source = next(iter(value.origins), None)
    for view in reversed(views):
        if source and view.name == "transpose":
            source = source.before_transpose(view.inputs[0].shape, view.attrs["perms"])
    return source and replace(source, offset=0)


def quantize_inputs(module: Module, roundings: Mapping[Value, list[Tensor]]) -> None:
    graph, ports = module.graph, list(module.interface.inputs)
    users = graph.users()
    head = Builder()
    replacements: dict[Value, Value] = {}
    for index, port in enumerate(ports):
        rounded = [tensor for tensor in roundings.get(graph.inputs[index], []) if tensor.value in users]
        if len({(tensor.element, tensor.value.quantization) for tensor in rounded}) != 1:
            continue
        source = _source_after(rounded[0].value, users)
        tensor = boundary.graph_input(head, rounded[0].element, port.shape)
        for old in rounded:
            inherit(tensor.value, old.value)
            replacements[old.value] = tensor.value
        graph.inputs[index] = head.graph.inputs[-1]
        ports[index] = replace(boundary.port(port.name, tensor), source=source)
    for op in graph.walk():
        op.inputs = [replacements.get(value, value) for value in op.inputs]
    graph.ops[:0] = head.graph.ops
    graph.outputs = [replacements.get(value, value) for value in graph.outputs]
    module.interface = Interface(tuple(ports), module.interface.outputs)
    remove_dead_ops(graph)
