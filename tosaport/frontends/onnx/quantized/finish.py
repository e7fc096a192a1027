"""The last step for a quantized model: an integer boundary, or a list of what stays in float."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tosaport.errors import Problem, UnsupportedError
from tosaport.frontends.onnx.quantized.ports import quantize_inputs, quantize_outputs
from tosaport.frontends.onnx.quantized.products import PRODUCTS
from tosaport.ir import Graph, Module, SourceNode
from tosaport.ir.rewrite import remove_dead_ops

if TYPE_CHECKING:
    from tosaport.frontends.onnx.scope import Scope

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_MOVING = frozenset((
    "concat", "cond_if", "gather", "identity", "pad", "reshape", "reverse", "slice", "tile", "transpose",
    "while_loop",
))  # fmt: skip
_TOSA_PRODUCTS = ("conv2d", "conv3d", "depthwise_conv2d", "matmul", "transpose_conv2d")
_MOST_LISTED = 10
_NO_ROUNDING = "it does not lie between a DequantizeLinear and a QuantizeLinear"


def finish_quantized(module: Module, scope: Scope) -> None:
    record = scope.conversion.quantized
    if scope.conversion.options.quantized_io:
        if not record.is_quantized and any(port.dtype.kind not in "iub" for port in module.interface.inputs):
            todo = "quantize the model first, or leave out --quantized-io"
            raise UnsupportedError([Problem("", "--quantized-io", "the model is not quantized", todo)])
        quantize_outputs(module, scope)
        quantize_inputs(module, record.roundings)
        _require_integers(module, record.reasons)
    elif record.is_quantized:
        remove_dead_ops(module.graph)
        module.notes += _float_notes(module.graph, record.reasons)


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
