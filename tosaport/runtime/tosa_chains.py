"""Runs short chains of TOSA ops as one step, so that weights are prepared once and fewer passes are made.

A chain never hides a value that has an origin or a second user.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import I8, I32, Array, Graph, Op, Value
from tosaport.tosa import OPS
from tosaport.tosa.accumulation import with_bias
from tosaport.tosa.conversion import requantizer
from tosaport.tosa.numerics import unsigned
from tosaport.tosa.requantization import Requantizer
from tosaport.tosa.window_sums import DenseSums, DepthwiseSums

Chain: TypeAlias = Callable[..., Array]

_SUMS: dict[str, type[DenseSums | DepthwiseSums]] = {
    "conv2d": DenseSums,
    "conv3d": DenseSums,
    "depthwise_conv2d": DepthwiseSums,
}
_TABLE_PAYS_FROM = {1: 1 << 10, 2: 1 << 17}
"""For one or two i8 inputs, the size from which a lookup table is worth building."""


def with_chains(graph: Graph) -> tuple[Graph, dict[Op, Chain]]:
    """A graph over the same values, with a stand-in op for each chain, and what each stand-in computes."""
    users = graph.users()

    def is_private(value: Value) -> bool:
        return len(users[value]) == 1 and not value.origins

    chains: dict[Op, Chain] = {}
    absorbed: set[Op] = set()
    ops = []
    for op in reversed(graph.ops):
        if op in absorbed:
            continue
        found = _find_chain(op, is_private)
        if found is not None:
            members, inputs, compute = found
            absorbed.update(members)
            # Made with no outputs, so that the values keep their real producer.
            op = replace(members[0], inputs=inputs, outputs=[])
            op.outputs = members[-1].outputs
            chains[op] = compute
        ops.append(op)
    return Graph(graph.inputs, ops[::-1], graph.outputs), chains


_Found: TypeAlias = tuple[list[Op], list[Value], Chain] | None


def _find_chain(last: Op, is_private: Callable[[Value], bool]) -> _Found:
    try:
        return _convolution_chain(last, is_private) or _table_chain(last, is_private)
    except RunError:
        # Some input would have no defined result. The ops, run one by one, say so if it ever comes.
        return None


def _constants(op: Op) -> list[Array] | None:
    """Every operand after the first, if all are constant."""
    arrays = [value.data for value in op.inputs[1:] if value.data is not None]
    is_plain = len(arrays) == len(op.inputs) - 1 and op.inputs[0].type.is_static
    return arrays if is_plain else None


def _convolution_chain(last: Op, is_private: Callable[[Value], bool]) -> _Found:
    """A convolution, then perhaps RESCALE, then perhaps CLAMP."""
    members = [last]
    for name, earlier in (("clamp", ("rescale", *_SUMS)), ("rescale", tuple(_SUMS))):
        head = members[0]
        if head.name == name and _constants(head) is not None and is_private(head.inputs[0]):
            members[:0] = filter(None, [head.inputs[0].produced_by(*earlier)])
    conv, *rest = members
    if conv.name not in _SUMS or (operands := _constants(conv)) is None:
        return None
    weight, bias, *zero_points = operands
    sums = _SUMS[conv.name](conv.inputs[0].dtype.numpy, weight, *zero_points, **conv.attrs)
    if rest and rest[0].name == "rescale":
        scaling = _scaling(rest, bias, sums.reach)
        return None if scaling is None else (members, conv.inputs[:1], lambda input: scaling(sums(input)))
    if rest and rest[0].attrs["nan_mode"] == "IGNORE":
        return None
    dtype = conv.output.dtype

    def compute(input: Array) -> Array:
        total = with_bias(sums(input), bias, dtype).astype(dtype.numpy, copy=False)
        return total.clip(last.attrs["min_val"], last.attrs["max_val"], out=total) if rest else total

    return members, conv.inputs[:1], compute


def _scaling(ops: list[Op], bias: Array, reach: int) -> Requantizer | None:
    rescale, *clamps = ops
    scaling = requantizer(*_constants(rescale) or (), **rescale.attrs, dtype=rescale.output.dtype)
    if rescale.attrs["output_unsigned"] or rescale.inputs[0].dtype.is_float:
        return None
    for clamp in clamps:
        scaling = replace(scaling, low=int(clamp.attrs["min_val"]), high=int(clamp.attrs["max_val"]))
    bias = bias.astype(np.int64)
    reach += int(abs(bias).max())
    return replace(scaling, bias=bias, reach=reach) if reach <= rescale.inputs[0].dtype.max else None


def _table_chain(last: Op, is_private: Callable[[Value], bool]) -> _Found:
    """Elementwise ops that depend on only one or two i8 tensors, as a table of every possible result."""
    if not _is_tabulable(last) or last.output.size < _TABLE_PAYS_FROM[1]:
        return None
    members, inputs, pending = [last], [], _varying_inputs(last)
    while pending and len(members) < 16:
        value = pending.pop()
        if value.producer is not None and is_private(value) and _is_tabulable(value.producer):
            members.append(value.producer)
            pending += _varying_inputs(value.producer)
        elif value not in inputs:
            inputs.append(value)
    if pending or last.output.size < _TABLE_PAYS_FROM.get(len(inputs), math.inf):
        return None
    if any(value.dtype is not I8 for value in inputs) or (len(members) == 1 and last.name != "rescale"):
        return None
    members.reverse()
    return members, inputs, _lookup(_tabulate(members, inputs))


def _varying_inputs(op: Op) -> list[Value]:
    return [value for value in op.inputs if value.data is None]


def _is_tabulable(op: Op) -> bool:
    if not OPS[op.name].elementwise or not op.output.type.is_static or op.attrs.get("per_channel"):
        return False
    # The executor checks an i32 MUL for overflow where it stands for a wider one.
    if op.name == "mul" and op.inputs[0].dtype is I32:
        return False
    operands = zip(OPS[op.name].tensor_operands, op.inputs, strict=True)
    return all(
        value.data is not None if operand.constant else value.data is None or value.size == 1
        for (_, operand), value in operands
    )


def _tabulate(members: list[Op], inputs: list[Value]) -> Array:
    every_byte = np.arange(256, dtype=np.uint8).view(np.int8)
    arrays = dict(
        zip(inputs, np.meshgrid(*[every_byte] * len(inputs), indexing="ij", sparse=True), strict=True)
    )
    for op in members:
        operands = [arrays[value] if value.data is None else value.data.reshape(-1) for value in op.inputs]
        (arrays[op.output],) = OPS[op.name].evaluate(operands, op.attrs, op.output.dtype)
    return np.broadcast_to(arrays[members[-1].output], (256,) * len(inputs)).ravel()


def _lookup(table: Array) -> Chain:
    def compute(*inputs: Array) -> Array:
        index = unsigned(inputs[-1])
        if len(inputs) == 2:
            index = index | unsigned(inputs[0]).astype(np.uint16) << 8
        return table.take(index, mode="wrap")

    return compute
