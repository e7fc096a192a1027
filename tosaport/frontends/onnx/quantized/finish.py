"""The last step for a quantized model: an integer boundary, or a list of what stays in float."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tosaport.errors import Problem, UnsupportedError
from tosaport.frontends.onnx import boundary
from tosaport.frontends.onnx.elements import Tensor
from tosaport.frontends.onnx.quantized.operands import Operands
from tosaport.frontends.onnx.quantized.products import PRODUCTS
from tosaport.ir import Graph, Interface, Module, Op, Port, SourceNode, SourceTensor, Value
from tosaport.ir.rewrite import inherit, remove_dead_ops
from tosaport.tosa_builder import Builder

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_VIEWS = ("identity", "reshape", "transpose")
_MOVING = frozenset((*_VIEWS, "concat", "cond_if", "gather", "pad", "reverse", "slice", "tile", "while_loop"))
_TOSA_PRODUCTS = ("conv2d", "conv3d", "depthwise_conv2d", "matmul", "transpose_conv2d")
_MOST_LISTED = 10
_NO_ROUNDING = "it does not lie between a DequantizeLinear and a QuantizeLinear"


def finish_quantized(module: Module, scope: Scope) -> None:
    record = scope.conversion.quantized
    if scope.conversion.options.quantized_io:
        if not record.is_quantized and any(port.dtype.kind not in "iub" for port in module.interface.inputs):
            todo = "quantize the model first, or leave out --quantized-io"
            raise UnsupportedError([Problem("", "--quantized-io", "the model is not quantized", todo)])
        _quantize_outputs(module, scope)
        _quantize_inputs(module, record.roundings)
        _require_integers(module, record.reasons)
    elif record.is_quantized:
        remove_dead_ops(module.graph)
        module.notes += _float_notes(module.graph, record.reasons)


def _quantize_outputs(module: Module, scope: Scope) -> None:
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


def _quantize_inputs(module: Module, roundings: Mapping[Value, list[Tensor]]) -> None:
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


def _float_nodes(graph: Graph, ignored: frozenset[str] = frozenset()) -> list[SourceNode]:
    origins = (
        op.origin
        for op in graph.walk()
        if op.name not in ignored and any(value.dtype.is_float for value in (*op.inputs, *op.outputs))
    )
    return [origin for origin in dict.fromkeys(origins) if origin is not None]


def _require_integers(module: Module, reasons: Mapping[str, str]) -> None:
    todo = "quantize it, cut it off with --inputs or --outputs, or leave out --quantized-io"
    nodes = _float_nodes(module.graph)
    layers = [node for node in nodes if node.op_type not in _CONVERSIONS] or nodes
    problems = [
        Problem(node.name, node.op_type, f"it stays in float: {reasons.get(node.name, _NO_ROUNDING)}", todo)
        for node in layers
    ]
    graph, interface = module.graph, module.interface
    ports = zip((*interface.inputs, *interface.outputs), (*graph.inputs, *graph.outputs), strict=True)
    problems += [
        Problem("", f'"{port.name}"', "a float input or output that has no single scale and zero point", todo)
        for port, value in ports
        if value.dtype.is_float and not problems
    ]
    if problems:
        raise UnsupportedError(problems)


def _float_notes(graph: Graph, reasons: Mapping[str, str]) -> list[str]:
    """One note for each kind of operator. It names every product, and the first few of any other kind."""
    by_type: dict[str, list[str]] = {}
    # A product that only scales its int32 accumulators in float counts as an integer layer.
    integer_products = {
        op.origin for op in graph.walk() if op.name in _TOSA_PRODUCTS and not op.output.dtype.is_float
    }
    for node in _float_nodes(graph, _MOVING):
        is_boundary = node.op_type in _CONVERSIONS and node.name not in reasons
        if not is_boundary and node not in integer_products:
            by_type.setdefault(node.op_type, []).append(node.name)
    notes = []
    for op_type, names in by_type.items():
        shown = names if op_type in PRODUCTS else names[:_MOST_LISTED]
        listed = ", ".join(f'"{name}"' for name in shown)
        listed += f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
        reason = next((f" ({reasons[name]})" for name in names if name in reasons), "")
        notes.append(f"stays in float: {op_type} {listed}{reason}")
    return notes
