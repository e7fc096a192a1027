"""Runs the body of a Loop or Scan: unrolled where that is affordable, and otherwise as a WHILE_LOOP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx import limits
from tosaport.frontends.onnx.binding import NotConstant
from tosaport.frontends.onnx.elements import INT64, Item, Tensor
from tosaport.frontends.onnx.nodes import GraphDef
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import I32, I64, TensorType, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import logical_and
from tosaport.tosa_builder.recipes.scattering import scatter_rows
from tosaport.tosa_builder.recipes.slicing import stack


class Iteration(NamedTuple):
    """What one pass through the body gives. Each of `collected` is stacked over all passes."""

    proceed: Value
    state: Sequence[Item]
    collected: Sequence[Item]


Body: TypeAlias = Callable[[Builder, Value, Sequence[Item]], Iteration]


def only_tensors(items: Sequence[Item]) -> list[Tensor]:
    tensors = [item for item in items if isinstance(item, Tensor) and item.value.size]
    if len(tensors) != len(items):
        raise Refusal("a sequence, an optional or an empty tensor crosses run-time control flow")
    return tensors


def stacked(b: Builder, items: Sequence[Item]) -> Tensor:
    tensors = [item for item in items if isinstance(item, Tensor)]
    if len(tensors) != len(items):
        raise ModelError("a scan output must be a tensor")
    return tensors[0].holding(stack(b, [tensor.value for tensor in tensors], 0))


@dataclass(frozen=True)
class Loop:
    """Passes `state` through `body`, which also gets the pass's number, while `proceed` and under `limit`.

    `steering` is the part of the body that decides whether to go on.
    """

    scope: Scope
    graph: GraphDef
    limit: Value | None
    proceed: Value
    state: Sequence[Item]
    body: Body
    collects: int
    steering: Body | None = None

    def convert(self) -> list[Item | Refusal]:
        """The last state, then what was collected."""
        if _loop_depth(self.graph) >= limits.MAX_LOOP_NESTING:
            raise Refusal(f"loops nest more than {limits.MAX_LOOP_NESTING} deep")
        conversion = self.scope.conversion
        can_loop = "controlflow" in conversion.options.target.extensions
        unrolled = self._unrolled(limits.UNROLL_BUDGET if can_loop else limits.MAX_UNROLLED)
        if unrolled is not None:
            return unrolled
        slices_before = conversion.sliding_slices
        try:
            looped = self._counted()._while_loop()
        except Refusal:
            unrolled = self._unrolled(limits.MAX_UNROLLED)
            if unrolled is None:
                raise
            return unrolled
        # Unrolling may yet count the passes that a scan output needs, and sees a Slice that is cut short.
        own_slices = conversion.sliding_slices - slices_before
        falls_short = own_slices or any(isinstance(result, Refusal) for result in looped)
        if falls_short and (unrolled := self._unrolled(limits.MAX_UNROLLED)):
            conversion.sliding_slices -= own_slices
            return unrolled
        return looped

    def _counted(self) -> Loop:
        """The same loop with its number of passes as its limit, if scan outputs need that and it is known."""
        steering = self.steering
        if steering is None or not self.collects or self._buffers():
            return self

        def numbering(b: Builder, number: Value, state: Sequence[Item]) -> Iteration:
            return steering(b, number, state)._replace(collected=[Tensor(number, INT64)])

        def unconditional(b: Builder, number: Value, state: Sequence[Item]) -> Iteration:
            return self.body(b, number, state)._replace(proceed=b.const(True))

        results = replace(self, body=numbering)._unrolled(limits.MAX_UNROLLED)
        if not results or not isinstance(numbers := results[-1], Tensor):
            return self
        return replace(self, limit=self.scope.b.const(numbers.shape[0], I64), body=unconditional)

    @property
    def _count(self) -> int | None:
        return None if self.limit is None or self.limit.data is None else int(self.limit.data.item())

    def _unrolled(self, budget: int) -> list[Item | Refusal] | None:
        """None if the number of passes depends on run-time values, or they hold over `budget` nodes."""
        b, conversion = self.scope.b, self.scope.conversion
        has_run_time_limit = self.limit is not None and self._count is None
        if has_run_time_limit or (self.graph, budget) in conversion.long_loops:
            return None
        first_op, first_node = len(b.graph.ops), conversion.node_count
        last = Iteration(self.proceed, self.state, ())
        rows: list[Sequence[Item]] = []
        while self._count is None or len(rows) < self._count:
            proceed = last.proceed.data
            if proceed is not None and not proceed.item():
                break
            is_too_long = conversion.node_count - first_node + len(rows) >= budget
            if is_too_long:  # trying again in each pass of each outer loop would take exponential time
                conversion.long_loops.add((self.graph, budget))
            if proceed is None or is_too_long:
                del b.graph.ops[first_op:]
                return None
            last = self.body(b, b.const(len(rows), I64), last.state)
            rows.append(last.collected)
        if not rows:
            return [*self.state, *self._collected_by_no_pass()]
        return [*last.state, *(stacked(b, column) for column in zip(*rows, strict=True))]

    def _collected_by_no_pass(self) -> list[Tensor]:
        if not self.collects:
            return []
        collected = only_tensors(self._trial().collected)
        return [t.holding(self.scope.b.full((0, *t.shape), 0, t.element.held)) for t in collected]

    def _trial(self) -> Iteration:
        """One pass on stand-ins for run-time values, to learn the types that it gives."""
        scratch = Builder()
        state = [t.holding(Value(TensorType(t.shape, t.run_time_dtype))) for t in only_tensors(self.state)]
        return self.body(scratch, scratch.input((), I32), state)

    def _while_loop(self) -> list[Item | Refusal]:
        b, state = self.scope.b, only_tensors(self.state)
        buffers = self._buffers()

        def condition(b: Builder, values: list[Value]) -> Value:
            number, proceed = values[:2]
            if self.limit is None:
                return proceed
            limit = b.clamp(self.limit, I32.min, I32.max)
            return logical_and(b, proceed, b.greater(limit, number))

        def body(b: Builder, values: list[Value]) -> list[Value]:
            number, _, *carried = values
            result = self.body(b, number, [t.holding(v) for t, v in zip(state, carried, strict=False)])
            collected = only_tensors(result.collected) if buffers else []
            rows = zip(carried[len(state) :], collected, strict=True)
            filled = [_with_row(b, buffer, number, row.value) for buffer, row in rows]
            following = [tensor.value for tensor in only_tensors(result.state)]
            return [b.add(number, 1), result.proceed, *following, *filled]

        carried = [*state, *buffers]
        initial = [b.const(0, I32), self.proceed, *(tensor.value for tensor in carried)]
        finals = b.while_loop(initial, condition, body)[2:]
        found = "a Loop's scan output has a row for each pass, and their number is known only at run time"
        unknown = NotConstant(found, self.limit if self.limit and self._count is None else self.proceed)
        results = [tensor.holding(value) for tensor, value in zip(carried, finals, strict=True)]
        return [*results, *[unknown] * (self.collects - len(buffers))]

    def _buffers(self) -> list[Tensor]:
        """Room for all that is collected, if the number of passes is known."""
        if not self.collects or self._count is None or not _is_true(self.proceed):
            return []
        trial = self._trial()
        if not _is_true(trial.proceed):
            return []
        b = self.scope.b
        return [
            row.holding(b.full(limits.check_shape((self._count, *row.shape)), 0, row.run_time_dtype))
            for row in only_tensors(trial.collected)
        ]


def _with_row(b: Builder, buffer: Value, number: Value, row: Value) -> Value:
    table = b.reshape(buffer, (buffer.shape[0], -1))
    return b.reshape(scatter_rows(b, table, number, row, "unique"), buffer.shape)


def _loop_depth(graph: GraphDef) -> int:
    inner = [
        (node, body) for node in graph.nodes for body in node.attrs.values() if isinstance(body, GraphDef)
    ]
    return max((_loop_depth(body) + (node.op_type != "If") for node, body in inner), default=0)


def _is_true(condition: Value) -> bool:
    return condition.data is not None and bool(condition.data.item())
