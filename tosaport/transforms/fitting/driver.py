"""The pass that offers a target's illegal ops to the fitting rules."""

from __future__ import annotations

from collections.abc import Sequence

from tosaport.ir import Graph, Module, Op, Value
from tosaport.tosa.target import Target
from tosaport.tosa.validation import is_legal
from tosaport.transforms.rules import Rewriter, RuleSet

RULES = RuleSet()


class Fitter(Rewriter):
    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module, RULES, target)

    def offer(self, graph: Graph, op: Op) -> Sequence[Value] | None:
        if is_legal(op, self.target) or not all(v.type.is_static for v in (*op.inputs, *op.outputs)):
            return None
        return super().offer(graph, op)
