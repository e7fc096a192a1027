"""Chooses the values that are written with a `!quant.uniform` element type."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tosaport.formats.mlir import literals
from tosaport.ir import F64, I4, I8, I16, I32, U8, U16, Graph, Op, Quantization, Value

_STORAGE = {I4: "i4", I8: "i8", I16: "i16", I32: "i32", U8: "u8", U16: "u16"}

# MLIR compares the element types of these ops' operands and results whole, scale and all.
_SAME_ELEMENT_TYPE = frozenset({
    "abs", "add", "arithmetic_right_shift", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor",
    "clamp", "clz", "concat", "equal", "greater", "greater_equal", "identity", "intdiv", "logical_left_shift",
    "logical_right_shift", "max_pool2d", "maximum", "minimum", "reduce_max", "reduce_min", "reduce_product",
    "reduce_sum", "reshape", "reverse", "select", "slice", "sub", "tile", "transpose",
})  # fmt: skip


def quantized_types(graph: Graph) -> dict[Value, str]:
    """The type of each value that has a quantization, or takes one from the values that it must match.

    Values that must match and disagree keep their storage type, which changes no result.
    """
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    values = list(graph.inputs)
    for op in graph.walk():
        values += [*op.inputs, *op.outputs]
        for first, *others in _matching_groups(op):
            neighbours[first] += others
            for other in others:
                neighbours[other].append(first)
    types: dict[Value, str] = {}
    seen: set[Value] = set()
    for value in (*values, *graph.outputs):
        if value not in seen:
            types |= _group_types(_connected(value, neighbours, seen))
    return types


def _matching_groups(op: Op) -> list[list[Value]]:
    if op.name == "cond_if":
        inputs = zip(op.inputs[1:], *(region.inputs for region in op.regions), strict=False)
        outputs = zip(op.outputs, *(region.outputs for region in op.regions), strict=False)
        return [list(group) for group in (*inputs, *outputs)]
    if op.name == "while_loop":
        condition, body = op.regions
        carried = zip(op.inputs, op.outputs, condition.inputs, body.inputs, body.outputs, strict=False)
        return [list(group) for group in carried]
    if op.name in _SAME_ELEMENT_TYPE:
        group = [value for value in (*op.inputs, *op.outputs) if value.dtype in _STORAGE]
        return [group] if group else []
    return []


def _connected(start: Value, neighbours: dict[Value, list[Value]], seen: set[Value]) -> list[Value]:
    group = [start]
    seen.add(start)
    for value in group:
        for neighbour in neighbours.get(value, ()):
            if neighbour not in seen:
                seen.add(neighbour)
                group.append(neighbour)
    return group


def _group_types(group: list[Value]) -> dict[Value, str]:
    quantizations = {value.quantization for value in group if value.quantization is not None}
    if len(quantizations) != 1:
        return {}
    (quantization,) = quantizations
    if not all(_fits(value, quantization) for value in group):
        return {}
    return {value: _spelled(value, quantization) for value in group}


def _fits(value: Value, quantization: Quantization) -> bool:
    limits, axis = np.finfo(np.float32), quantization.axis
    channels = (1,) if axis is None else value.shape[axis : axis + 1]
    return (
        value.dtype in _STORAGE
        and channels == (len(quantization.scales),)
        and all(
            float(limits.smallest_subnormal) <= scale <= float(limits.max) for scale in quantization.scales
        )
        and all(value.dtype.min <= zero_point <= value.dtype.max for zero_point in quantization.zero_points)
    )


def _spelled(value: Value, quantization: Quantization) -> str:
    pairs = ", ".join(
        literals.number(scale, F64) + (f":{zero_point}" if zero_point else "")
        for scale, zero_point in zip(quantization.scales, quantization.zero_points, strict=True)
    )
    parameters = f", {pairs}" if quantization.axis is None else f":{quantization.axis}, {{{pairs}}}"
    dims = repr(value.type).removesuffix(f"{value.dtype.name}>")
    return f"{dims}!quant.uniform<{_STORAGE[value.dtype]}:f32{parameters}>>"
