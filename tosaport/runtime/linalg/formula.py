"""A generic's body, run with one array lane per iteration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import F32, I8, I16, I32, Array, DType, Graph, Op, Value
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.lowering.linalg.scalars import scalar_function
from tosaport.lowering.linalg.undefined import DIVISIONS, Check, Undefined, check_for
from tosaport.runtime.linalg.extraction import Extraction

_BOUNDS = {"arith.maxsi", "arith.minsi", "arith.maximumf", "arith.minimumf"}
_CLIP_PAYS_FROM = 1 << 11


def function_of(op: Op) -> Callable[..., Any]:
    """An op of a body, on arrays that broadcast."""
    if op.name == "cf.assert":
        return partial(_require, op.attrs["msg"])
    if op.name == "tensor.extract":
        return Extraction(op)
    function = scalar_function(
        op.name, op.inputs[-1].dtype, op.outputs[0].dtype, op.attrs.get("predicate", "")
    )
    if op.name in _BOUNDS and op.inputs[1].data is not None and op.output.dtype in (I8, I16, I32, F32):
        return _bounded(op.name, op.output.dtype, function)
    return function


def _require(message: str, holds: Array) -> tuple[()]:
    if not holds.all():
        raise RunError(f'the assertion "{message}" fails')
    return ()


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
    name: str
    function: Callable[..., Any]
    check: Check | None
    inputs: list[int]
    outputs: list[int]
    dead: list[int]


class Formula:
    """Computes `outputs` of a body from the arrays for `arguments`, `loops` and `captures`, in that order.

    Those list only what is needed: positions among the body's arguments, the loops whose index is read,
    and the run-time values from outside.

    A lane with no defined result is poison, as in MLIR: a select may discard it, and yielding it is an error.
    """

    def __init__(self, body: Graph, outputs: Sequence[Value]) -> None:
        needed = Graph(body.inputs, list(body.ops), list(outputs))
        remove_dead_ops(needed)
        used = dict.fromkeys([*(value for op in needed.ops for value in op.inputs), *outputs])
        index_ops = [op for op in needed.ops if op.name == "linalg.index"]
        ops = [op for op in needed.ops if op.name != "linalg.index"]
        self.arguments = [position for position, value in enumerate(body.inputs) if value in used]
        self.loops: list[int] = [op.attrs["dim"] for op in index_ops]
        self.captures = needed.captures()
        given = [*(body.inputs[position] for position in self.arguments), *(op.output for op in index_ops)]
        inner = [*(value for value in used if value.data is not None), *(v for op in ops for v in op.outputs)]
        slots = {value: slot for slot, value in enumerate([*given, *self.captures, *inner])}
        self._inner = [value.data for value in inner]
        self._outputs = [slots[value] for value in outputs]
        self._steps = []
        read_later = set(outputs)
        for op in reversed(ops):
            inputs = [slots[value] for value in op.inputs]
            results = [slots[value] for value in op.outputs]
            dead = [slots[value] for value in op.inputs if value not in read_later]
            read_later.update(op.inputs)
            self._steps.append(_Step(op.name, function_of(op), check_for(op), inputs, results, dead))
        self._steps.reverse()
        self.may_fail = any(
            step.check or step.name in ("tensor.extract", "cf.assert") for step in self._steps
        )

    def __call__(self, given: Sequence[Array]) -> list[Array]:
        slots: list[Any] = [*given, *self._inner]
        poison: dict[int, Undefined] = {}
        for step in self._steps:
            _, function, check, inputs, outputs, dead = step
            operands = [slots[slot] for slot in inputs]
            if len(outputs) == 1:
                slots[outputs[0]] = function(*operands)
            else:
                for slot, result in zip(outputs, function(*operands), strict=True):
                    slots[slot] = result
            if check or poison:
                _spread(poison, step, slots)
            # Freed at once, a temporary's memory is still in the cache when the next one takes it.
            for slot in dead:
                slots[slot] = None
        for slot in poison.keys() & self._outputs if poison else ():
            raise RunError(poison[slot].reason)
        return [slots[slot] for slot in self._outputs]


def _spread(poison: dict[int, Undefined], step: _Step, slots: list[Any]) -> None:
    """Notes which lanes of the step's results are poison, from its operands or of its own making."""
    causes = [poison.get(slot) for slot in step.inputs]
    if step.name == "arith.select":
        condition = slots[step.inputs[0]]
        arms = zip(causes[1:], (condition, ~condition), strict=True)
        causes[1:] = [arm and Undefined(arm.lanes & is_taken, arm.reason) for arm, is_taken in arms]
    if step.check:
        causes.append(step.check(*(slots[slot] for slot in (*step.outputs, *step.inputs))))
        if causes[-1] and step.name in DIVISIONS:  # which traps, whatever becomes of its result
            raise RunError(causes[-1].reason)
    if found := [cause for cause in causes if cause and cause.lanes.any()]:
        lanes = reduce(np.logical_or, (cause.lanes for cause in found))
        poison.update(dict.fromkeys(step.outputs, Undefined(lanes, found[0].reason)))
