"""Finds the integers that are known when converting, though computed from some that are not.

The length of `x[p : p + 4]` is one: `p` cancels out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from tosaport.ir import I32, Array, Op, Value, constant
from tosaport.tosa import OPS
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.slicing import split

_AFFINE = ("add", "concat", "mul", "negate", "reshape", "slice", "sub")
_MOST_OPS = 32
_MOST_ELEMENTS = 16


def known_integer(x: Value) -> int | None:
    """The one element of `x`, if no run-time value can change it."""
    if x.data is not None:
        return int(x.data.item())
    ops, unknowns = _affine_function(x)
    if not ops:
        return None
    # An affine function that is the same at zero and at every unit vector is the same everywhere.
    results = {known_integer(_folded(x, ops, dict(probe))) for probe in _probes(unknowns)}
    return results.pop() if len(results) == 1 else None


def elements(b: Builder, x: Value) -> list[Value]:
    """Those of a short list. One that no run-time value reaches is a constant."""

    @cache
    def constant_at(value: Value, index: int, depth: int) -> Value | None:
        if value.data is not None:
            return constant(value.data.reshape(-1)[[index]], value.dtype)
        op = value.producer
        if op is None or value.rank > 1 or depth > _MOST_OPS:
            return None
        if op.name == "concat":
            for part in op.inputs:
                if index < part.size:
                    return constant_at(part, index, depth + 1)
                index -= part.size
        if not OPS[op.name].elementwise:
            return None
        operands = [constant_at(operand, index % operand.size, depth + 1) for operand in op.inputs]
        known = [operand for operand in operands if operand is not None]
        return Builder().op(op.name, *known, **op.attrs) if known == operands else None

    parts = split(b, b.reshape(x, (x.size,)), 0, [1] * x.size)
    return [constant_at(x, index, 0) or part for index, part in enumerate(parts)]


def known_difference(b: Builder, end: Value, start: Value) -> int | None:
    """`end - start`, for two run-time numbers."""
    if start.data is not None or end.data is not None or start.dtype.is_float:
        return None
    return known_integer(b.sub(end, start))


def _is_affine(op: Op) -> bool:
    if op.name not in _AFFINE or op.output.dtype is not I32:
        return False
    if op.name == "mul" and all(factor.data is None for factor in op.inputs[:2]):
        return False
    if op.name == "mul" and np.any(op.inputs[2].data):
        return False
    return all(value.size <= _MOST_ELEMENTS for value in op.inputs)


def _affine_function(x: Value) -> tuple[dict[Value, Op], list[Value]]:
    """The sums, multiples and moves behind `x`, by their results, and the run-time values that they read."""
    ops: dict[Value, Op] = {}
    unknowns: list[Value] = []
    pending = [x]
    while pending:
        value = pending.pop(0)
        if value.data is not None or value in ops or value in unknowns:
            continue
        if value.producer and len(ops) < _MOST_OPS and _is_affine(value.producer):
            ops[value] = value.producer
            pending += value.producer.inputs
        else:
            unknowns.append(value)
    return ops, unknowns


def _probes(unknowns: list[Value]) -> Iterator[dict[Value, Value]]:
    def holding(unknown: Value, elements: Array) -> Value:
        return constant(elements.reshape(unknown.shape), unknown.dtype)

    zeros = {unknown: holding(unknown, np.zeros(unknown.size)) for unknown in unknowns}
    yield zeros
    for unknown in unknowns:
        for unit in np.eye(unknown.size):
            yield zeros | {unknown: holding(unknown, unit)}


def _folded(x: Value, ops: Mapping[Value, Op], known: dict[Value, Value]) -> Value:
    """`x` as a constant, given the `known` constants that stand for the unknowns."""
    if x.data is None and x not in known:
        op = ops[x]
        known[x] = Builder().op(op.name, *(_folded(value, ops, known) for value in op.inputs), **op.attrs)
    return known.get(x, x)
