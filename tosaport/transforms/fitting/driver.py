"""The pass that offers a target's illegal ops to the fitting rules."""

from __future__ import annotations

from collections.abc import Sequence

from tosaport.ir import Graph, Module, Op, Value
from tosaport.tosa.target import Target
from tosaport.tosa.validation import Validator
from tosaport.transforms.rules import Rewriter, RuleSet

RULES = RuleSet()


class Fitter(Rewriter):
    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module, RULES, target)
        self._validator = Validator(target)

    def offer(self, graph: Graph, op: Op) -> Sequence[Value] | None:
        is_static = all(value.type.is_static for value in (*op.inputs, *op.outputs))
        return super().offer(graph, op) if is_static and self._validator.finding(op) else None
