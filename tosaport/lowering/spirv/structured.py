"""Any structured op as a term: its body, applied over a tile, inside loops for its reductions."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any, TypeAlias

from tosaport.errors import Refusal
from tosaport.ir import Array, Graph, Op, Shape, Value
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, Division
from tosaport.lowering.linalg.scalars import SCALAR_OPS
from tosaport.lowering.spirv.scalar import arithmetic
from tosaport.lowering.spirv.scalar.code import BOOL, Node
from tosaport.lowering.spirv.scalar.faults import Hazard, hazard_of
from tosaport.lowering.spirv.scalar.indices import Index, Point, combine
from tosaport.lowering.spirv.scalar.sums import improve_sum
from tosaport.lowering.spirv.scalar.wide import Scalar, Wide
from tosaport.lowering.spirv.terms import Constant, Reader, Term, Use

Column: TypeAlias = list[Scalar]
"""One value for each point of a tile."""

_COSTLY = frozenset(
    {"math.exp", "math.log", "math.tanh", "math.erf", "math.sin", "math.cos", "math.powf", "arith.divf"}
)


@dataclass(eq=False, repr=False)
class Structured(Term):
    """Result number `result` of a generic op. `maps` are those of `inputs`, and `output_map` that of every
    init. `captures` has the values that `body` takes from outside. `indices` gives `linalg.index`."""

    inputs: Sequence[Term]
    maps: Sequence[AffineMap]
    inits: Sequence[Term]
    output_map: AffineMap
    extents: Shape
    body: Graph
    captures: Mapping[Value, Term]
    indices: AffineMap
    result: int = 0

    def __post_init__(self) -> None:
        bare = [result.loop for result in self.output_map.results if result.loop is not None]
        units = [
            size
            for size, result in zip(self.type.shape, self.output_map.results, strict=True)
            if not result.terms
        ]
        if len(set(bare)) + len(units) != self.type.rank or math.prod(units) != 1:
            raise Refusal(f"a kernel's result needs one loop for each axis, and its map is {self.output_map}")

    @cached_property
    def reduction_loops(self) -> list[int]:
        parallel = self.output_map.loops
        return [loop for loop, extent in enumerate(self.extents) if loop not in parallel and extent != 1]

    @cached_property
    def read_values(self) -> set[Value]:
        return {*self.body.outputs, *(value for op in self.body.ops for value in op.inputs)}

    @cached_property
    def read_inputs(self) -> list[tuple[Value, Term, AffineMap]]:
        inputs = zip(self.body.inputs, self.inputs, self.maps, strict=False)
        return [entry for entry in inputs if entry[0] in self.read_values]

    @property
    def accumulators(self) -> list[Value]:
        return self.body.inputs[len(self.inputs) :]

    @cached_property
    def reads_inits(self) -> bool:
        return self.steps != 1 or not self.read_values.isdisjoint(self.accumulators)

    @cached_property
    def uses(self) -> list[Use]:
        reads = self.type.size * self.steps
        uses = [Use(term, reads, self._follows_output(indexing)) for _, term, indexing in self.read_inputs]
        uses += [Use(term, self.type.size, self.steps == 1) for term in self.inits if self.reads_inits]
        # Which elements `tensor.extract` reads is unknown, so each may be read many times.
        return uses + [Use(term, max(reads, 2 * term.type.size)) for term in self.captures.values()]

    @cached_property
    def work(self) -> int:
        return sum(20 if op.name in _COSTLY else 1 for op in self.body.ops) or int(self.steps != 1)

    @cached_property
    def steps(self) -> int:
        return math.prod(self.extents[loop] for loop in self.reduction_loops)

    @cached_property
    def reorders(self) -> bool:
        own = self._moving(self.output_map)
        orders = (self._moving(indexing) for _, _, indexing in self.read_inputs)
        return any(order != [result for result in own if result in order] for order in orders)

    @cached_property
    def hazards(self) -> dict[Op, Hazard]:
        operands = {**self.captures, **{argument: term for argument, term, _ in self.read_inputs}}

        def known(value: Value) -> Array | None:
            if value.producer is not None and value.producer.name == "arith.extsi":
                return known(value.producer.inputs[0])
            term = operands.get(value)
            return term.flat if isinstance(term, Constant) else None

        # The accumulator's overflow depends on the order of the steps, which is not kept.
        scalar_ops = (op for op in self.body.ops if op.name in SCALAR_OPS)
        checked = (op for op in scalar_ops if self.steps == 1 or op.outputs[0] not in self.body.outputs)
        return {op: hazard for op in checked if (hazard := hazard_of(op, known(op.inputs[-1])))}

    @cached_property
    def may_fail(self) -> bool:
        lookups = (op for op in self.body.ops if op.name == "tensor.extract")
        looks_up = any(index.data is None for op in lookups for index in op.inputs[1:])
        return looks_up or bool(self.hazards) or any(op.name == "cf.assert" for op in self.body.ops)

    def _moving(self, indexing: AffineMap) -> list[AffineExpr]:
        return [result for result in indexing.results if any(self.extents[loop] > 1 for loop in result.loops)]

    def _follows_output(self, indexing: AffineMap) -> bool:
        return self.steps == 1 and self._moving(indexing) == self._moving(self.output_map)

    def compute(self, reader: Reader, points: Sequence[Point]) -> list[Scalar]:
        columns = [reader.read(init, points) for init in self.inits] if self.reads_inits else []
        if self.steps:
            columns = _Tile(self, reader, points).run(columns)
        return columns[self.result]


class _Tile:
    """Writes the code for some points of a structured op."""

    def __init__(self, term: Structured, reader: Reader, points: Sequence[Point]) -> None:
        self._term, self._reader = term, reader
        axes = {result.loop: axis for axis, result in enumerate(term.output_map.results)}
        loops = range(len(term.extents))
        self._points = [
            [point[axes[loop]] if loop in axes else Index() for loop in loops] for point in points
        ]
        self._unrolled = _unroll_factors([term.extents[loop] for loop in term.reduction_loops], reader.unroll)
        self._results: dict[Op, dict[tuple[Scalar, ...], Any]] = defaultdict(dict)

    def run(self, columns: list[Column], starts: Point = ()) -> list[Column]:
        """`starts` has the first index of this trip, for each reduction loop that is already open."""
        if len(starts) == len(self._unrolled):
            return self._trip(columns, starts)
        factor = self._unrolled[len(starts)]
        trips = self._term.extents[self._term.reduction_loops[len(starts)]] // factor

        def step(counter: Node, words: list[Node]) -> list[Node]:
            start = combine([(Index.of(counter), factor)])
            return _words(self.run(_columns(words, columns), (*starts, start)))

        return _columns(self._reader.loop(trips, _words(columns), step), columns)

    def _trip(self, columns: list[Column], starts: Point) -> list[Column]:
        term = self._term
        offsets = list(itertools.product(*map(range, self._unrolled)))
        steps = [tuple(map(Index.plus, starts, offset)) for offset in offsets]
        iterations = [self._iteration(point, step) for point in self._points for step in steps]
        # Read all at once, so that neighbours share a load.
        read = {
            argument: self._reader.read(operand, _apply(indexing, iterations))
            for argument, operand, indexing in term.read_inputs
        }
        first = columns
        for step in range(len(steps)):
            values = {argument: column[step :: len(steps)] for argument, column in read.items()}
            values.update(zip(term.accumulators, columns, strict=False))
            columns = self._body(values, iterations[step :: len(steps)])
        if term.steps == 1:
            return columns
        return [
            list(map(self._improved, before, after)) for before, after in zip(first, columns, strict=True)
        ]

    def _iteration(self, point: list[Index], step: Point) -> list[Index]:
        point = point.copy()
        for loop, index in zip(self._term.reduction_loops, step, strict=True):
            point[loop] = index
        return point

    def _improved(self, before: Scalar, after: Scalar) -> Scalar:
        if isinstance(before, Wide) or isinstance(after, Wide):
            return after
        return improve_sum(before, after, self._reader.dot_products)

    def _body(self, values: dict[Value, Column], iterations: list[list[Index]]) -> list[Column]:
        def column(value: Value) -> Column:
            if value not in values:
                values[value] = self._reader.read(self._term.captures[value], [()]) * len(iterations)
            return values[value]

        for op in self._term.body.ops:
            if op.name == "linalg.index":
                indices = _apply(self._term.indices, iterations)
                values[op.output] = [point[op.attrs["dim"]].node(self._reader.code) for point in indices]
            elif op.name == "tensor.extract":
                rows = list(zip(*map(column, op.inputs[1:]), strict=True)) or [()] * len(iterations)
                values[op.output] = self._extract(self._term.captures[op.inputs[0]], rows)
            elif op.name == "cf.assert":
                for holds in _words([column(op.inputs[0])]):
                    self._reader.report(~holds, self._term.label, op.attrs["msg"])
            else:
                results = self._evaluate(op, list(zip(*map(column, op.inputs), strict=True)))
                columns = [results] if len(op.outputs) == 1 else map(list, zip(*results, strict=True))
                values.update(zip(op.outputs, columns, strict=True))
        for op, hazard in self._term.hazards.items():
            for point in range(len(iterations)):
                self._check(op, hazard, {value: found[point] for value, found in values.items()})
        return list(map(column, self._term.body.outputs))

    def _extract(self, table: Term, rows: Sequence[Sequence[Scalar]]) -> Column:
        index = partial(self._reader.index, label=self._term.label)
        return self._reader.read(table, [tuple(map(index, row, table.type.shape)) for row in rows])

    def _check(self, source: Op, hazard: Hazard, at: Mapping[Value, Any]) -> None:
        """Reports a fault of `source` at one point, unless a select discards all that follows from it."""
        clean = self._reader.code.constant(False, BOOL)
        spoiled = {
            source.output: hazard.test(source, [at[value] for value in source.inputs], at[source.output])
        }
        for op in self._term.body.ops:
            if not spoiled.keys().isdisjoint(op.inputs):
                faults = [spoiled.get(value, clean) for value in op.inputs]
                if op.name == "arith.select":
                    faults[1:] = [at[op.inputs[0]].select(*faults[1:])]
                spoiled.update(dict.fromkeys(op.outputs, reduce(or_, faults)))
        for value in self._term.body.outputs:
            self._reader.report(spoiled.get(value, clean), self._term.label, hazard.reason)

    def _evaluate(self, op: Op, rows: Sequence[tuple[Scalar, ...]]) -> list[Any]:
        if op.name not in SCALAR_OPS:
            raise Refusal(f"a kernel's body holds only scalar ops, and this one has {op.name}")
        function, known = arithmetic.function_of(op), self._results[op]
        for operands in rows:
            if operands not in known:
                known[operands] = function(*operands)
        return [known[operands] for operands in rows]


def _unroll_factors(extents: Sequence[int], budget: int) -> list[int]:
    """An outer loop is unrolled only if those inside it are gone, which keeps the order of the steps."""
    factors = [1] * len(extents)
    for position in reversed(range(len(extents))):
        extent = extents[position]
        if extent > budget:
            divisors = [factor for factor in range(1, budget + 1) if extent % factor == 0]
            # A multiple of 4 keeps bytes in whole words, and words in whole vectors.
            factors[position] = max(divisors, key=lambda factor: (math.gcd(factor, 4), factor))
            break
        factors[position], budget = extent, budget // extent
    return factors


def _apply(indexing: AffineMap, iterations: Sequence[Sequence[Index]]) -> list[Point]:
    columns = [_evaluate_all(result, iterations) for result in indexing.results]
    return list(zip(*columns, strict=True)) if columns else [()] * len(iterations)


def _evaluate_all(expression: AffineExpr, iterations: Sequence[Sequence[Index]]) -> list[Index]:
    if (only := expression.loop) is not None:
        return [iteration[only] for iteration in iterations]
    loops = sorted(expression.loops)
    keys = [tuple([iteration[loop] for loop in loops]) for iteration in iterations]
    found = {key: _evaluate(expression, dict(zip(loops, key, strict=True))) for key in dict.fromkeys(keys)}
    return [found[key] for key in keys]


def _evaluate(expression: AffineExpr, loops: Mapping[int, Index]) -> Index:
    def value(atom: int | Division) -> Index:
        if isinstance(atom, int):
            return loops[atom]
        return _evaluate(atom.dividend, loops).divided(atom.divisor)[atom.kind == "mod"]

    return combine(((value(atom), factor) for atom, factor in expression.terms), expression.offset)


def _words(columns: list[Column]) -> list[Node]:
    values = itertools.chain.from_iterable(columns)
    return [word for value in values for word in (value if isinstance(value, Wide) else (value,))]


def _columns(words: list[Node], like: list[Column]) -> list[Column]:
    """Undoes `_words`."""
    rest: Iterator[Node] = iter(words)
    return [
        [Wide(next(rest), next(rest)) if isinstance(v, Wide) else next(rest) for v in column]
        for column in like
    ]
