"""The canonicalization pass: constant folding and common subexpressions around the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from tosaport.errors import RunError
from tosaport.ir import Array, Graph, Module, Op, Value, constant
from tosaport.ir.rewrite import Declined
from tosaport.tosa import OPS
from tosaport.tosa.narrowing import require_exact_narrowing
from tosaport.tosa.signatures import SIGNATURES, types_of
from tosaport.tosa_builder.emitter import is_small_enough_to_fold
from tosaport.transforms.rules import Outcome, Rewriter, RuleSet

RULES = RuleSet()

SMALL_CONSTANT = 1 << 14
"""Constants of up to this many elements are compared, and may be duplicated by a fold."""

_MOVES = {"concat", "identity", "pad", "reshape", "reverse", "slice", "tile", "transpose"}


class Canonicalizer(Rewriter):
    def __init__(self, module: Module, rules: RuleSet = RULES) -> None:
        super().__init__(module, rules)
        self.memo: dict[Hashable, object] = {}
        """For rules to keep what they have worked out about an op or a value."""
        self._constants: dict[Hashable, Value] = {}
        self._seen: dict[Graph, dict[int, Op]] = defaultdict(dict)
        """By the hash of what they compute, which takes far less memory than the whole key."""

    def offer(self, graph: Graph, op: Op) -> Sequence[Value] | None:
        inputs = [value if value.data is None else self._shared(value, value.data) for value in op.inputs]
        if inputs != op.inputs:  # a new list would pin the memory of this pass's tables
            op.inputs = inputs
        if op.regions or op.has_effect:
            return super().offer(graph, op)
        key = hash(computed := _computation(op))
        earlier = self._seen[graph].get(key)
        results: Sequence[Value] | None = None
        if earlier is not None and _computation(earlier) == computed:
            results = self.attempt(_reuse, graph, op, earlier)
        if results is None and all(value.data is not None for value in op.inputs):
            results = self.attempt(fold_constants, graph, op)
        results = results or super().offer(graph, op)
        if results is None:
            self._seen[graph].setdefault(key, op)
        return results

    def _shared(self, value: Value, data: Array) -> Value:
        """One value for all small constants with the same bits."""
        if value not in self._constants:
            key = (value.type, value.quantization, data.tobytes()) if data.size <= SMALL_CONSTANT else value
            self._constants[value] = self._constants.setdefault(key, value)
        return self._constants[value]


def _computation(op: Op) -> Hashable:
    return op.name, *op.inputs, *sorted(op.attrs.items()), *[value.type for value in op.outputs]


def _reuse(b: Rewriter, op: Op, earlier: Op) -> Outcome:
    return earlier.outputs


def fold_constants(b: Rewriter, op: Op) -> Outcome:
    definition, types = OPS[op.name], types_of(op)
    arrays = [value.data for value in op.inputs if value.data is not None]
    result = op.outputs[0].type
    if types not in SIGNATURES[op.name] and not (op.name in _MOVES and len(set(types)) == 1):
        return Declined("TOSA does not define the op for these types")
    if not result.is_static:
        return Declined(f"a constant cannot have the type {result}")
    if not is_small_enough_to_fold(result.size, arrays):
        return Declined(f"the constant would grow to {result.size} elements")
    is_shared = any(value.size > SMALL_CONSTANT and b.uses[value] > 1 for value in op.inputs)
    if is_shared and result.size > SMALL_CONSTANT and op.name != "slice":
        return Declined("a large constant that has other users would be stored twice")
    try:
        with np.errstate(all="ignore"):
            require_exact_narrowing(op, arrays)
            return [
                constant(array, result.dtype) for array in definition.evaluate(arrays, op.attrs, result.dtype)
            ]
    except RunError as error:
        return Declined(f"the result is unpredictable: {error}")


@RULES("cond_if")
def inline_constant_branch(b: Rewriter, op: Op) -> Outcome:
    condition, *inputs = op.inputs
    if condition.data is None:
        return Declined("the condition is not constant")
    branch = op.regions[0 if condition.data.item() else 1]
    if [value.type for value in branch.inputs] != [value.type for value in inputs]:
        return Declined("the branch declares other types for its inputs")
    copy = branch.copy(dict(zip(branch.inputs, inputs, strict=True)))
    b.graph.ops += copy.ops
    return copy.outputs
