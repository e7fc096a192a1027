"""A generic's body, run with one array lane per iteration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import F32, I8, I16, I32, Array, DType, Graph, Op, Value
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.lowering.linalg.scalars import scalar_function
from tosaport.runtime.linalg.extraction import Extraction

_DIVISIONS = {"arith.divsi", "arith.divui", "arith.remsi", "arith.remui", "arith.floordivsi"}
_BOUNDS = {"arith.maxsi", "arith.minsi", "arith.maximumf", "arith.minimumf"}
_CLIP_PAYS_FROM = 1 << 11


def function_of(op: Op) -> Callable[..., Any]:
    """A scalar op or `tensor.extract`, on arrays that broadcast."""
    if op.name == "tensor.extract":
        return Extraction(op)
    function = scalar_function(
        op.name, op.inputs[-1].dtype, op.outputs[0].dtype, op.attrs.get("predicate", "")
    )
    if op.name in _BOUNDS and op.inputs[1].data is not None and op.output.dtype in (I8, I16, I32, F32):
        return _bounded(op.name, op.output.dtype, function)
    if op.name not in _DIVISIONS:
        return function

    def divide(dividend: Array, divisor: Array) -> Any:
        if not divisor.all():
            raise RunError("the divisor must not be 0")
        return function(dividend, divisor)

    return divide


def _bounded(name: str, dtype: DType, function: Callable[..., Any]) -> Callable[..., Any]:
    """numpy vectorizes `clip` by scalars, but not `maximum` or `minimum` with one."""
    limits = (-np.inf, np.inf) if dtype.is_float else (dtype.min, dtype.max)
    least, greatest = np.array(limits, dtype.numpy)

    def bound(array: Array, limit: Array) -> Any:
        if array.size < _CLIP_PAYS_FROM:
            return function(array, limit)
        return array.clip(limit, greatest) if "max" in name else array.clip(least, limit)

    return bound


class _Step(NamedTuple):
    function: Callable[..., Any]
    inputs: list[int]
    output: int | slice
    dead: list[int]


class Formula:
    """Computes `outputs` of a body from the arrays for `arguments`, `loops` and `captures`, in that order.

    Those list only what is needed: positions among the body's arguments, the loops whose index is read,
    and the run-time values from outside.
    """

    def __init__(self, body: Graph, outputs: Sequence[Value]) -> None:
        needed = Graph(body.inputs, list(body.ops), list(outputs))
        remove_dead_ops(needed)
        used = dict.fromkeys([*(value for op in needed.ops for value in op.inputs), *outputs])
        index_ops = [op for op in needed.ops if op.name == "linalg.index"]
        ops = [op for op in needed.ops if op.name != "linalg.index"]
        self.arguments = [position for position, value in enumerate(body.inputs) if value in used]
        self.loops: list[int] = [op.attrs["dim"] for op in index_ops]
        self.may_fail = any(op.name == "tensor.extract" or op.name in _DIVISIONS for op in ops)
        self.captures = needed.captures()
        given = [*(body.inputs[position] for position in self.arguments), *(op.output for op in index_ops)]
        inner = [*(value for value in used if value.data is not None), *(v for op in ops for v in op.outputs)]
        slots = {value: slot for slot, value in enumerate([*given, *self.captures, *inner])}
        self._inner = [value.data for value in inner]
        self._outputs = [slots[value] for value in outputs]
        self._steps = []
        read_later = set(outputs)
        for op in reversed(ops):
            first = slots[op.outputs[0]]
            output = first if len(op.outputs) == 1 else slice(first, first + len(op.outputs))
            dead = [slots[value] for value in op.inputs if value not in read_later]
            read_later.update(op.inputs)
            self._steps.append(_Step(function_of(op), [slots[value] for value in op.inputs], output, dead))
        self._steps.reverse()

    def __call__(self, given: Sequence[Array]) -> list[Array]:
        slots: list[Any] = [*given, *self._inner]
        for function, inputs, output, dead in self._steps:
            slots[output] = function(*[slots[slot] for slot in inputs])
            # Freed at once, a temporary's memory is still in the cache when the next one takes it.
            for slot in dead:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]
