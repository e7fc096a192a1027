"""Ops above the level's rank, done at a lower one with the elements in the same order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby

from tosaport.ir import Graph, Module, Op, Port, Shape, Value, Variable
from tosaport.ir.rewrite import Declined, rewrite_ops
from tosaport.tosa import OPS
from tosaport.tosa_builder import Builder
from tosaport.transforms.fitting.driver import RULES
from tosaport.transforms.rules import Outcome, Rewriter

_FITS = Declined("the rank is within the level")
_BROADCAST_OPERANDS = {
    name: [operand.rank for _, operand in definition.tensor_operands].count(None)
    for name, definition in OPS.items()
    if definition.elementwise
}


def _fits(b: Rewriter, op: Op) -> bool:
    return op.inputs[0].rank <= b.target.level.rank


def _around(shape: Sequence[int], axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


@RULES(*_BROADCAST_OPERANDS)
def merge_broadcast_axes(b: Rewriter, op: Op) -> Outcome:
    if _fits(b, op):
        return _FITS
    count, shape = _BROADCAST_OPERANDS[op.name], op.output.shape
    operands = op.inputs[:count]
    own_axis = len(shape) - 1 if op.attrs.get("per_channel") else None
    axes = [axis for axis, size in enumerate(shape) if size != 1 or axis == own_axis]
    runs = [
        list(run) for _, run in groupby(axes, lambda a: (a == own_axis, [x.shape[a] == 1 for x in operands]))
    ]
    if len(runs) > b.target.level.rank:
        operands, runs = [b.broadcast_to(x, shape) for x in operands], [axes]

    def merged(sizes: Shape) -> list[int]:
        return [math.prod(sizes[axis] for axis in run) for run in runs]

    inputs = [*(b.reshape(x, merged(x.shape)) for x in operands), *op.inputs[count:]]
    return b.reshape(b.remake(op, *inputs, type=op.output.type.with_shape(merged(shape))), shape)


@RULES(*(name for name, definition in OPS.items() if "axis" in definition.attrs))
def merge_around_axis(b: Rewriter, op: Op) -> Outcome:
    if _fits(b, op):
        return _FITS
    inputs = [b.reshape(x, _around(x.shape, op.attrs["axis"])) for x in op.inputs]
    return b.reshape(b.op(op.name, *inputs, dtype=op.output.dtype, **op.attrs | {"axis": 1}), op.output.shape)


@RULES("pad", "slice", "tile")
def one_axis_at_a_time(b: Rewriter, op: Op) -> Outcome:
    if _fits(b, op):
        return _FITS
    x, sizes = op.inputs[0], list(op.inputs[0].shape)
    for axis, size in enumerate(op.output.shape):
        if size == sizes[axis]:
            continue
        x = b.reshape(x, _around(sizes, axis))
        if op.name == "pad":
            x = b.pad(x, [(0, 0), op.attrs["padding"][2 * axis : 2 * axis + 2], (0, 0)], op.inputs[1])
        elif op.name == "slice":
            x = b.slice_axis(x, 1, op.attrs["start"][axis], size)
        else:
            x = b.tile(x, (1, op.attrs["multiples"][axis], 1))
        sizes[axis] = size
    return b.reshape(x, sizes)


def transpose_within_rank(b: Builder, x: Value, perms: Shape, rank: int) -> Value:
    """`x` transposed by steps of at most `rank` axes, which is 4 or more. The result's shape is arbitrary."""
    sizes = x.shape
    wanted = [axis for axis in perms if sizes[axis] != 1]
    held = sorted(wanted)
    while held != wanted:
        goal = wanted
        if len(_runs(held, wanted)) > rank:
            done = next(index for index, axis in enumerate(held) if axis != wanted[index])
            goal = [*wanted[: done + 1], *(axis for axis in held[done:] if axis != wanted[done])]
        runs = _runs(held, goal)
        stored = sorted(runs, key=lambda run: held.index(run[0]))
        x = b.reshape(x, [math.prod(sizes[axis] for axis in run) for run in stored])
        x, held = b.transpose(x, [stored.index(run) for run in runs]), goal
    return x


def _runs(held: list[int], wanted: list[int]) -> list[list[int]]:
    """`wanted`, cut into the stretches of axes that are neighbours in `held` too."""
    shifts = groupby(enumerate(wanted), lambda pair: held.index(pair[1]) - pair[0])
    return [[axis for _, axis in run] for _, run in shifts]


@RULES("transpose")
def transpose_in_steps(b: Rewriter, op: Op) -> Outcome:
    if _fits(b, op):
        return _FITS
    moved = transpose_within_rank(b, op.inputs[0], op.attrs["perms"], b.target.level.rank)
    return b.reshape(moved, op.output.shape)


def lower_boundary_rank(module: Module, rank: int) -> None:
    """Merges the leading axes of inputs and outputs above `rank`. Their ports keep the source's shapes."""
    graph, interface = module.graph, module.interface

    def merged(value: Value, port: Port) -> Shape:
        shape = (math.prod(value.shape[: 1 - rank]), *value.shape[1 - rank :])
        module.notes.append(f'"{port.name}" is above rank {rank}, so the graph holds it with shape {shape}')
        return shape

    for index, (value, port) in enumerate(zip(graph.inputs, interface.inputs, strict=True)):
        if value.rank > rank and value.type.is_static:
            graph.inputs[index] = Value(value.type.with_shape(merged(value, port)))
            graph.ops.insert(0, Op("reshape", [graph.inputs[index]], [value], {"shape": value.shape}))
    for index, (value, port) in enumerate(zip(graph.outputs, interface.outputs, strict=True)):
        if value.rank > rank and value.type.is_static:
            origin = value.producer.origin if value.producer else None
            graph.outputs[index] = Builder(graph, origin).reshape(value, merged(value, port))


def flatten_variables(module: Module, rank: int) -> None:
    flat = {
        name: Variable(v.type.with_shape([v.type.size]), None if v.initial is None else v.initial.reshape(-1))
        for name, v in module.variables.items()
        if v.type.rank > rank
    }

    def flatten(graph: Graph, op: Op) -> list[Value] | None:
        if not op.name.startswith("variable") or op.attrs["name"] not in flat:
            return None
        b, name = Builder(graph, op.origin), op.attrs["name"]
        if op.name == "variable_read":
            return [b.reshape(b.variable_read(name, flat[name].type), op.output.shape)]
        b.variable_write(name, b.reshape(op.inputs[0], [-1]))
        return []

    if flat:
        module.variables |= flat
        rewrite_ops(module.graph, flatten)
