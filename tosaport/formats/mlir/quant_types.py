"""Chooses the values that are written with a `!quant.uniform` element type."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from tosaport.formats.mlir import literals
from tosaport.ir import F64, I4, I8, I16, I32, U8, U16, Graph, Op, Quantization, Value
from tosaport.tosa import OPS

_STORAGE = {I4: "i4", I8: "i8", I16: "i16", I32: "i32", U8: "u8", U16: "u16"}

# MLIR compares the element types of these ops' data whole, scale and all.
_SAME_ELEMENT_TYPE = frozenset({
    "abs", "add", "arithmetic_right_shift", "avg_pool2d", "bitwise_and", "bitwise_not", "bitwise_or",
    "bitwise_xor", "clamp", "clz", "concat", "equal", "gather", "greater", "greater_equal", "identity",
    "logical_left_shift", "logical_right_shift", "max_pool2d", "maximum", "minimum", "negate", "pad",
    "reduce_max", "reduce_min", "reduce_product", "reduce_sum", "reshape", "reverse", "scatter", "select",
    "slice", "sub", "tile", "transpose",
})  # fmt: skip
_NOT_DATA = re.compile(r"\w+_zp|indices|multiplier|shift")


def quantized_types(graph: Graph) -> dict[Value, str]:
    """The type of each value that has a quantization, or takes one from the values that it must match.

    Values that must match and disagree keep their storage type, which changes no result.
    """
    ops = list(graph.walk())
    values = [*graph.inputs, *(value for op in ops for value in (*op.inputs, *op.outputs)), *graph.outputs]
    matching = [group for op in ops for group in _matching_groups(op)]
    plain = {value for op in ops for value in _plain_values(op)}
    types: dict[Value, str] = {}
    for group in _connected(values, matching):
        types |= _group_types(group) if plain.isdisjoint(group) else {}
    both_or_neither = [op.inputs[:2] for op in ops if op.name == "matmul"]
    groups = _connected(types, matching + both_or_neither)
    return {value: types[value] for group in groups if types.keys() >= set(group) for value in group}


def _plain_values(op: Op) -> list[Value]:
    """Those that MLIR does not allow a quantized type."""
    if op.name in ("intdiv", "mul", "variable_read", "variable_write"):
        return [*op.inputs, *op.outputs]
    if op.name == "argmax":
        return op.outputs
    operands = zip(OPS[op.name].tensor_operands, op.inputs, strict=False)
    return [value for (name, _), value in operands if _NOT_DATA.fullmatch(name)]


def _matching_groups(op: Op) -> list[list[Value]]:
    if op.name == "cond_if":
        inputs = zip(op.inputs[1:], *(region.inputs for region in op.regions), strict=False)
        outputs = zip(op.outputs, *(region.outputs for region in op.regions), strict=False)
        return [list(group) for group in (*inputs, *outputs)]
    if op.name == "while_loop":
        condition, body = op.regions
        carried = zip(op.inputs, op.outputs, condition.inputs, body.inputs, body.outputs, strict=False)
        return [list(group) for group in carried]
    if op.name not in _SAME_ELEMENT_TYPE:
        return []
    operands = zip(OPS[op.name].operands_for(len(op.inputs)), op.inputs, strict=True)
    data = [value for (name, _), value in operands if not _NOT_DATA.fullmatch(name)]
    return [[value for value in data + op.outputs if value.dtype in _STORAGE]]


def _connected(starts: Iterable[Value], links: list[list[Value]]) -> Iterator[list[Value]]:
    """Each of `starts` with all that `links` join it to, once."""
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    for link in links:
        for first, second in pairwise(link):
            neighbours[first].append(second)
            neighbours[second].append(first)
    seen: set[Value] = set()
    for start in starts:
        group, pending = [], [start]
        while pending:
            value = pending.pop()
            if value not in seen:
                seen.add(value)
                group.append(value)
                pending += neighbours.get(value, ())
        yield group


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
