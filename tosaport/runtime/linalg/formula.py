"""A generic's body, run with one array lane per iteration."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from tosaport.ir import F32, I8, I16, I32, I64, Array, Graph, Op, Value
from tosaport.ir.rewrite import remove_dead_ops
from tosaport.lowering.linalg.scalars import SCALAR_OPS
from tosaport.lowering.linalg.undefined import Check, check_for
from tosaport.runtime.linalg.functions import function_of
from tosaport.runtime.linalg.poison import run_with_poison

_UPPER_BOUND_AFTER = {"arith.maxsi": "arith.minsi", "arith.maximumf": "arith.minimumf"}
_CLIPPED_TYPES = (I8, I16, I32, I64, F32)


class _Call(NamedTuple):
    function: Callable[..., Any]
    inputs: list[Value]
    outputs: list[Value]


class _Poisoned(Exception):
    """Some lane has no defined result, which may or may not matter."""


class Formula:
    """Computes `outputs` of a body from the arrays for `arguments`, `loops` and `captures`, in that order.

    Those list only what is needed: positions among the body's arguments, the loops whose index is read,
    and the run-time values from outside. The arguments in `whole` have an element for each of several lanes,
    and those in `known` take their elements from these constants.
    """

    def __init__(
        self,
        body: Graph,
        outputs: Sequence[Value],
        whole: Collection[Value] = (),
        known: Mapping[Value, Array] | None = None,
    ) -> None:
        needed = Graph(body.inputs, list(body.ops), list(outputs))
        remove_dead_ops(needed)
        uses = Counter([*(value for op in needed.ops for value in op.inputs), *outputs])
        index_ops = [op for op in needed.ops if op.name == "linalg.index"]
        self._ops = [op for op in needed.ops if op.name != "linalg.index"]
        self._outputs = list(outputs)
        self.arguments = [position for position, value in enumerate(body.inputs) if value in uses]
        self.loops: list[int] = [op.attrs["dim"] for op in index_ops]
        self.captures = needed.captures()
        self.may_fail = any(op.name not in SCALAR_OPS or check_for(op) for op in self._ops)
        constants = {value: value.data for value in uses if value.data is not None}
        arguments = (body.inputs[position] for position in self.arguments)
        self._given = [*arguments, *(op.output for op in index_ops), *self.captures, *constants]
        self._lay_out(_in_place(_calls(self._ops, uses, known or {}), uses, whole), [*constants.values()])

    def _lay_out(self, calls: list[_Call], constants: list[Array]) -> None:
        """A result takes the slot of a dead value, whose memory is then free while still in the cache."""
        last_call = {value: call for call in calls for value in call.inputs if value not in self._outputs}
        slots = {value: slot for slot, value in enumerate(self._given)}
        count, free = len(slots), list[int]()
        self._steps: list[tuple[Callable[..., Any], Callable[[list[Any]], Any], Any]] = []
        for call in calls:
            read = [slots[value] for value in call.inputs]
            free += {slots[value] for value in call.inputs if last_call.get(value) is call}
            if len(call.outputs) == 1 and free:
                first = free.pop()
            else:
                first, count = count, count + len(call.outputs)
            slots.update(zip(call.outputs, range(first, count), strict=False))
            fetch = itemgetter(*read) if len(read) > 1 else itemgetter(slice(read[0], read[0] + 1))
            self._steps.append(
                (call.function, fetch, first if len(call.outputs) == 1 else slice(first, count))
            )
        self._other_slots = [*constants, *[None] * (count - len(self._given))]
        self._output_slots = [slots[value] for value in self._outputs]

    def __call__(self, given: Sequence[Array]) -> list[Array]:
        slots: list[Any] = [*given, *self._other_slots]
        try:
            for function, fetch, target in self._steps:
                slots[target] = function(*fetch(slots))
        except _Poisoned:
            arrays: dict[Value, Any] = dict(zip(self._given, [*given, *self._other_slots], strict=False))
            return run_with_poison(self._ops, arrays, self._outputs)
        return [slots[slot] for slot in self._output_slots]


def _calls(ops: Sequence[Op], uses: Mapping[Value, int], known: Mapping[Value, Array]) -> list[_Call]:
    calls: list[_Call] = []
    for op in ops:
        function = function_of(op)
        if check := check_for(op, known.get(op.inputs[-1])):
            function = partial(_checked, function, check)
        calls.append(_clip(op, calls, uses) if _is_bound(op) else _Call(function, op.inputs, op.outputs))
    return calls


def _checked(function: Callable[..., Any], check: Check, *operands: Array) -> Any:
    result = function(*operands)
    if check(result, *operands):
        raise _Poisoned
    return result


def _is_bound(op: Op) -> bool:
    is_extremum = op.name in _UPPER_BOUND_AFTER or op.name in _UPPER_BOUND_AFTER.values()
    return is_extremum and op.inputs[1].data is not None and op.output.dtype in _CLIPPED_TYPES


def _clip(op: Op, calls: list[_Call], uses: Mapping[Value, int]) -> _Call:
    """numpy vectorizes `clip` by scalars, but not `maximum` or `minimum` with one.

    An upper bound takes over the last of `calls`, if that is a lower bound which nothing else needs.
    """
    (value, bound), dtype = op.inputs, op.output.dtype
    limits = (-np.inf, np.inf) if dtype.is_float else (dtype.min, dtype.max)
    low, high = (np.array(limit, dtype.numpy) for limit in limits)
    if op.name in _UPPER_BOUND_AFTER:
        return _Call(methodcaller("clip", bound.data, high), [value], op.outputs)
    lower = value.produced_by(*_UPPER_BOUND_AFTER)
    if lower and _is_bound(lower) and uses[value] == 1 and calls and calls[-1].outputs == [value]:
        return _Call(methodcaller("clip", lower.inputs[1].data, bound.data), calls.pop().inputs, op.outputs)
    return _Call(methodcaller("clip", low, bound.data), [value], op.outputs)


def _in_place(calls: list[_Call], uses: Mapping[Value, int], whole: Collection[Value]) -> list[_Call]:
    """Lets a ufunc write over an operand that is as large as its result, and that nothing else can see."""
    whole, fresh = set(whole), set[Value]()
    for number, (function, inputs, outputs) in enumerate(calls):
        if whole.isdisjoint(inputs) or len(outputs) != 1:
            continue
        (result,), is_ufunc = outputs, isinstance(function, np.ufunc)
        spare = [value for value in inputs if value in fresh and uses[value] == 1]
        # These two take `out` only by keyword.
        if is_ufunc and spare and spare[0].type == result.type and function not in (np.maximum, np.minimum):
            calls[number] = _Call(function, [*inputs, spare[0]], outputs)
        whole.add(result)
        is_resizing_cast = len(inputs) == 1 and result.dtype.numpy.itemsize != inputs[0].dtype.numpy.itemsize
        if is_ufunc or is_resizing_cast:
            fresh.add(result)
    return calls
