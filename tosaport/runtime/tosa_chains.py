"""Runs short chains of TOSA ops as one step, so that constants are prepared once and fewer passes are made.

A chain never hides a value that has an origin, or a user outside the chain.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import I8, Array, Graph, Op, Value
from tosaport.tosa import OPS
from tosaport.tosa.accumulation import with_bias
from tosaport.tosa.narrowing import may_outgrow_i32
from tosaport.tosa.numerics import TILE_ELEMENTS, by_tiles, extremes, unsigned
from tosaport.tosa.requantization import Requantizer
from tosaport.tosa.window_sums import DenseSums, DepthwiseSums

_SUMS: dict[str, type[DenseSums | DepthwiseSums]] = {
    "conv2d": DenseSums,
    "conv3d": DenseSums,
    "depthwise_conv2d": DepthwiseSums,
}
_TABLE_PAYS_FROM = {1: 1, 2: 1 << 12}
"""For one or two i8 inputs, the size from which a lookup table is worth building."""
_LONGEST_TABULATED = 32


class Chain(NamedTuple):
    """`compute` takes the arrays of `inputs`, and gives the result of the last of `members`."""

    members: list[Op]
    inputs: list[Value]
    compute: Callable[..., Array]


def with_chains(graph: Graph) -> tuple[Graph, dict[Op, Chain]]:
    """A graph over the same values, with a stand-in op for each chain, and the chain of each stand-in."""
    finder = _ChainFinder(graph)
    chains: dict[Op, Chain] = {}
    absorbed: set[Op] = set()
    ops = []
    for op in reversed(graph.ops):
        if op in absorbed:
            continue
        if chain := finder.ending_in(op):
            absorbed.update(chain.members)
            first = chain.members[0]
            # Made with no outputs, so that the values keep their real producer.
            op = Op(first.name, chain.inputs, [], origin=first.origin)
            op.outputs = chain.members[-1].outputs
            chains[op] = chain
        ops.append(op)
    return Graph(graph.inputs, ops[::-1], graph.outputs), chains


class _ChainFinder:
    def __init__(self, graph: Graph) -> None:
        self._users = graph.users()
        self._positions = {op: position for position, op in enumerate(graph.ops)}
        self._tabulable: set[Op | None] = set()
        """The ops whose every element follows from single elements of i8 tensors."""
        for op in graph.ops:
            inputs = _varying_inputs(op)
            if all(v.dtype is I8 or v.producer in self._tabulable for v in inputs) and _is_pointwise(op):
                self._tabulable.add(op)

    def ending_in(self, last: Op) -> Chain | None:
        layer = self._layer(last)
        try:
            if layer and layer[0].name in _SUMS:
                return _convolution(layer)
            return self._table(last) or (_rescaling(layer) if layer and layer[0].name == "rescale" else None)
        except RunError:
            # An operand makes every result unpredictable. The op says so if it is ever run.
            return None

    def _hidden_producer(self, value: Value, uses: int = 1) -> Op | None:
        """The op that makes `value`, if a chain that reads it `uses` times may take that op in."""
        is_private = len(self._users[value]) == uses and not value.origins
        return value.producer if is_private and value.producer in self._positions else None

    def _layer(self, last: Op) -> list[Op]:
        """As much of convolution, RESCALE and CLAMP, each with constant parameters, as ends in `last`."""
        members: list[Op] = []
        op: Op | None = last
        for names in (("clamp",), ("rescale",), _SUMS):
            if op is not None and op.name in names and _can_prepare(op):
                members.insert(0, op)
                op = self._hidden_producer(op.inputs[0])
                if members[0].attrs.get("output_unsigned") and len(members) > 1:
                    return []  # the CLAMP reads those bits as signed
        return members

    def _table(self, last: Op) -> Chain | None:
        """The most elementwise ops that depend on only one or two i8 tensors, as a table of every result."""
        if last not in self._tabulable:
            return None
        members, uses = [last], Counter(_varying_inputs(last))
        best = None
        while len(members) <= _LONGEST_TABULATED:
            is_large = last.output.size >= _TABLE_PAYS_FROM.get(len(uses), math.inf)
            if is_large and all(value.dtype is I8 for value in uses):
                best = members[::-1], list(uses)
            producers = (self._hidden_producer(value, count) for value, count in uses.items())
            earlier = next((op for op in producers if op and op in self._tabulable), None)
            if earlier is None:
                break
            members.append(earlier)
            del uses[earlier.output]
            uses.update(_varying_inputs(earlier))
        if best is None or (len(best[0]) == 1 and last.name != "rescale"):
            return None
        try:
            return Chain(*best, _lookup(_tabulate(*best)))
        except RunError:
            return None  # some input has no defined result, which the ops will say if it ever comes


def _varying_inputs(op: Op) -> list[Value]:
    return [value for value in op.inputs if value.data is None]


def _parameters(op: Op) -> list[Array]:
    return [value.data for value in op.inputs[1:] if value.data is not None]


def _can_prepare(op: Op) -> bool:
    is_constant = len(_parameters(op)) == len(op.inputs) - 1
    return is_constant and op.inputs[0].type.is_static and op.attrs.get("nan_mode") != "IGNORE"


def _convolution(members: list[Op]) -> Chain | None:
    conv, *rest = members
    x, dtype = conv.inputs[0], conv.output.dtype
    weight, bias, *zero_points = _parameters(conv)
    sums = _SUMS[conv.name](x.shape, x.dtype.numpy, weight, *zero_points, **conv.attrs)
    if rest and rest[0].name == "rescale":
        if sums.reach + max(map(abs, extremes(bias))) > dtype.max:
            return _rescaling(rest)
        scaling = _requantizer(rest, bias=bias, reach=sums.reach)
        return Chain(members, [x], lambda input: scaling(sums(input)))
    row = conv.output.shape[-2:]
    if conv.output.type.is_static and math.prod(row) <= TILE_ELEMENTS:
        bias = np.broadcast_to(bias, row).copy()  # numpy is slow over a short last axis
    bounds = [np.array(clamp.attrs[name], dtype.numpy) for clamp in rest for name in ("min_val", "max_val")]

    def compute(input: Array) -> Array:
        total = with_bias(sums(input), bias, dtype, conv.attrs["acc_type"]).astype(dtype.numpy, copy=False)
        return total.clip(*bounds, out=total) if bounds else total

    return Chain(members, [x], compute)


def _rescaling(members: list[Op]) -> Chain:
    x = members[0].inputs[0]
    return Chain(members, [x], _requantizer(members, reach=1 << x.dtype.bits))


def _requantizer(members: list[Op], **input_facts: Any) -> Requantizer:
    rescale, *clamps = members
    bounds = (clamps[0].attrs["min_val"], clamps[0].attrs["max_val"]) if clamps else None
    attrs = {**rescale.attrs, "dtype": rescale.output.dtype, "bounds": bounds, **input_facts}
    return Requantizer(rescale.inputs[0].size, *_parameters(rescale), **attrs)


def _is_pointwise(op: Op) -> bool:
    """Whether `op` applies one function to the elements of its varying inputs, wherever they lie."""
    if not OPS[op.name].elementwise or not op.output.type.is_static or op.attrs.get("per_channel"):
        return False
    if may_outgrow_i32(op):  # the executor checks it on each run
        return False
    operands = zip(OPS[op.name].tensor_operands, op.inputs, strict=True)
    return bool(_varying_inputs(op)) and all(
        value.data is not None if operand.constant else value.data is None or value.size == 1
        for (_, operand), value in operands
    )


def _tabulate(members: list[Op], inputs: list[Value]) -> Array:
    every_byte = np.arange(256, dtype=np.uint8).view(np.int8)
    arrays = dict(zip(inputs[::-1], (every_byte, every_byte[:, None]), strict=False))
    for op in members:
        operands = [arrays[value] if value.data is None else value.data.reshape(-1) for value in op.inputs]
        (arrays[op.output],) = OPS[op.name].evaluate(operands, op.attrs, op.output.dtype)
    return arrays[members[-1].output]


def _lookup(table: Array) -> Callable[..., Array]:
    entries = table.ravel()

    def of_pair(first: Array, second: Array) -> Array:
        return of_index(unsigned(first) * np.uint16(256) + unsigned(second))

    def of_index(index: Array) -> Array:
        return by_tiles(entries.take, index, 1, entries.dtype)  # `take` widens its indices to 64 bits

    return of_pair if table.ndim == 2 else lambda input: of_index(unsigned(input))
