"""A lane with no defined result is poison, as in MLIR. A select may discard it, but none may be yielded."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array, Op, Value
from tosaport.lowering.linalg.undefined import DIVISIONS, Undefined, check_for
from tosaport.runtime.linalg.functions import function_of


def run_with_poison(ops: Sequence[Op], arrays: dict[Value, Array], outputs: Sequence[Value]) -> list[Array]:
    """Computes `outputs`, given in `arrays` all else that `ops` read."""
    poison: dict[Value, Undefined] = {}
    for op in ops:
        operands = [arrays[value] for value in op.inputs]
        result = function_of(op)(*operands)
        arrays.update(zip(op.outputs, [result] if len(op.outputs) == 1 else result, strict=True))
        causes = [poison.get(value) for value in op.inputs]
        if op.name == "arith.select":
            arms = zip(causes[1:], (operands[0], ~operands[0]), strict=True)
            causes[1:] = [arm and Undefined(arm.lanes & is_taken, arm.reason) for arm, is_taken in arms]
        if (check := check_for(op)) and (undefined := check(result, *operands)):
            if op.name in DIVISIONS:  # which traps, whatever becomes of its result
                raise RunError(undefined.reason)
            causes.append(undefined)
        if found := [cause for cause in causes if cause and cause.lanes.any()]:
            lanes = reduce(np.logical_or, (cause.lanes for cause in found))
            poison.update(dict.fromkeys(op.outputs, Undefined(lanes, found[0].reason)))
    for value in outputs:
        if value in poison:
            raise RunError(poison[value].reason)
    return [arrays[value] for value in outputs]
