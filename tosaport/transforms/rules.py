"""Rewrite rules, and the pass that applies a set of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from tosaport.errors import Refusal
from tosaport.ir import Graph, Module, Op, SourceTensor, TensorType, Value
from tosaport.ir.collector import collector_paused
from tosaport.ir.rewrite import Declined, rewrite_ops
from tosaport.tosa.target import Target
from tosaport.tosa_builder import Builder

Outcome: TypeAlias = Value | Sequence[Value] | Declined
_Rule = TypeVar("_Rule", bound=Callable[..., Outcome])


class RuleSet:
    """Rules by the op that they replace, tried in the order of their definition."""

    def __init__(self) -> None:
        self.by_op: dict[str, list[tuple[Callable[..., Outcome], tuple[str, ...]]]] = defaultdict(list)

    def __call__(self, *names: str, fed_by: str = "") -> Callable[[_Rule], _Rule]:
        """A rule takes a Rewriter and the op. With `fed_by`, it takes its first input's producer too."""

        def enter(rule: _Rule) -> _Rule:
            for name in names:
                self.by_op[name].append((rule, tuple(fed_by.split())))
            return rule

        return enter

    def only(self, *rules: Callable[..., Outcome]) -> RuleSet:
        chosen = RuleSet()
        for name, entries in self.by_op.items():
            chosen.by_op[name] = [entry for entry in entries if entry[0] in rules]
        return chosen


class Rewriter(Builder):
    """One pass of `rules` over a module, and the builder that those rules use.

    Whatever a rule returns, it takes an op's place only if it has exactly that op's result types.
    """

    def __init__(self, module: Module, rules: RuleSet, target: Target | None = None) -> None:
        super().__init__()
        self.module, self.target = module, target or Target()
        self.declined: list[tuple[Op, str]] = []
        self._rules = rules
        self._ops = list(module.graph.walk())
        # Gathered in lists, so that a long chain that collapses into one value takes linear time.
        self._handed_over: dict[Value, list[SourceTensor]] = defaultdict(list)

    def run(self) -> int:
        """Returns how many ops it replaced."""
        replaced = rewrite_ops(self.module.graph, self.offer)
        for holder, origins in self._handed_over.items():
            holder.origins = tuple(dict.fromkeys((*holder.origins, *origins)))
        return replaced

    def offer(self, graph: Graph, op: Op) -> Sequence[Value] | None:
        for rule, fed_by in self._rules.by_op.get(op.name, ()):
            if not fed_by:
                results = self.attempt(rule, graph, op)
            elif inner := op.inputs[0].produced_by(*fed_by):
                results = self.attempt(rule, graph, op, inner)
            else:
                continue
            if results is not None:
                return results
        return None

    def attempt(self, rule: Callable[..., Outcome], graph: Graph, op: Op, *others: Op) -> list[Value] | None:
        self.graph, self.origin = graph, op.origin
        length = len(graph.ops)
        try:
            outcome = rule(self, op, *others)
        except Refusal as refusal:
            outcome = Declined(refusal.found)
        if not isinstance(outcome, Declined):
            results = [outcome] if isinstance(outcome, Value) else list(outcome)
            mismatch = _mismatch(op.outputs, results)
            if mismatch is None:
                for old, new in zip(op.outputs, results, strict=True):
                    self.hand_over(old, new)
                return results
            outcome = mismatch
        del graph.ops[length:]
        self.declined.append((op, outcome.reason))
        return None

    def hand_over(self, old: Value, holder: Value, perms: Iterable[int] | None = None) -> None:
        """Moves `old`'s origins to a value with the same elements, in the same order or before `perms`."""
        origins, old.origins = [*old.origins, *self._handed_over.pop(old, ())], ()
        if perms is not None:
            origins = [origin.before_transpose(holder.shape, perms) for origin in origins]
        if origins:
            self._handed_over[holder] += origins

    def remake(
        self, op: Op, *inputs: Value, name: str = "", type: TensorType | None = None, **attrs: Any
    ) -> Value:
        """`op` again with other inputs and attributes, and by default with the same result type."""
        attrs = attrs if name else op.attrs | attrs
        (result,) = self._append(name or op.name, inputs, [type or op.output.type], attrs)
        return result

    @cached_property
    def uses(self) -> Counter[Value]:
        """How often each value is read, counted once in the pass. A guide to cost, never to correctness."""
        return Counter([*(value for op in self._ops for value in op.inputs), *self.module.graph.outputs])


def _mismatch(olds: Sequence[Value], news: Sequence[Value]) -> Declined | None:
    for old, new in zip(olds, news, strict=True):
        if new.type != old.type:
            return Declined(f"the result's type would change from {old.type} to {new.type}")
        if old.quantization and new.quantization and old.quantization != new.quantization:
            return Declined("the result's scale or zero point would change")
    return None


def run_until_settled(make_pass: Callable[[], Rewriter], most_passes: int = 8) -> None:
    """A pass does not revisit the ops that it makes. The bound keeps the whole linear in the graph's size."""
    with collector_paused():
        for _ in range(most_passes):
            if not make_pass().run():
                return
