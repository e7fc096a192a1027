"""Cuts a long reduction into shorter ones.

That keeps invocations under the drivers' loop cap, gives a reduction with few results enough invocations,
and keeps the rounding error of a long sum small.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tosaport.ir import BOOL, F8E4M3, DType, Graph, Op, Value
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, dim
from tosaport.lowering.spirv.plan import MAX_ITERATIONS
from tosaport.lowering.spirv.scalar.indices import strides_of
from tosaport.lowering.spirv.structured import Structured
from tosaport.lowering.spirv.terms import Constant, Term

_MAX_STEPS = MAX_ITERATIONS // 4
"""Nested loops make up to twice as many trips as their innermost one."""

_PART_STEPS = 256
_FEW_RESULTS = 32
_MAX_PARTIAL_RESULTS = 1 << 20

# The value that each of these associative ops leaves alone, by the type.
_NEUTRAL: dict[str, Callable[[DType], float]] = {
    **dict.fromkeys(("arith.addi", "arith.ori", "arith.xori"), lambda _: 0),
    **dict.fromkeys(("arith.muli", "arith.mulf"), lambda _: 1),
    **dict.fromkeys(("arith.maxnumf", "arith.minnumf"), lambda _: math.nan),
    "arith.addf": lambda _: -0.0,
    "arith.andi": lambda _: -1,
    "arith.maxsi": lambda dtype: -1 if dtype is BOOL else dtype.min,
    "arith.minsi": lambda dtype: 0 if dtype is BOOL else dtype.max,
    "arith.maximumf": lambda _: -math.inf,
    "arith.minimumf": lambda _: math.inf,
}


class Splitter(NamedTuple):
    """`admit` stores what a new term must not fuse, and returns the term."""

    admit: Callable[[Term], Term]
    max_binding_bytes: int

    def split(self, results: Sequence[Structured]) -> list[Term]:
        """Terms equal to the `results` of one op, each of which one kernel can compute."""
        term = results[0]
        if term.steps > 1 and _bytes_spanned(term) > self.max_binding_bytes // 2:
            return self._in_sequence(results, term.steps // 2)
        if _gains_from_parts(term) and (combiner := _combiner(term)):
            return [self._in_parallel(term, combiner)]
        if term.steps > _MAX_STEPS:
            return self._in_sequence(results, _MAX_STEPS)
        return list(map(self.admit, results))

    def _in_sequence(self, results: Sequence[Structured], steps: int) -> list[Term]:
        loop, length = _outer_loop(results[0], steps)
        extent, so_far = results[0].extents[loop], list(results[0].inits)
        for start in range(0, extent, length):
            count = min(length, extent - start)
            so_far = self.split([_range(result, loop, start, count, so_far) for result in results])
        return so_far

    def _in_parallel(self, term: Structured, combiner: Op) -> Term:
        is_small = term.type.size * term.steps <= _MAX_PARTIAL_RESULTS * _PART_STEPS
        loop, length = _outer_loop(term, _PART_STEPS if is_small else min(_MAX_STEPS, term.steps // 2))
        count, left_over = divmod(term.extents[loop], length)
        (parts,) = self.split([_parts(term, combiner, loop, length, count)])
        (total,) = self.split([_combined(term, combiner, parts)])
        if left_over:
            (total,) = self.split([_range(term, loop, count * length, left_over, [total])])
        return total


def _bytes_spanned(term: Structured) -> int:
    """How far apart the elements of a run-time operand that make one result may lie."""
    spans = [0]
    for _, operand, indexing in term.read_inputs:
        axes = zip(indexing.results, strides_of(operand.type.shape), strict=True)
        factors = sum((result * stride for result, stride in axes), AffineExpr()).coefficients
        elements = sum(abs(factors.get(loop, 0)) * (term.extents[loop] - 1) for loop in term.reduction_loops)
        spans.append(0 if isinstance(operand, Constant) else elements * operand.type.dtype.numpy.itemsize)
    return max(spans)


def _gains_from_parts(term: Structured) -> bool:
    if term.steps < 4 * _PART_STEPS:
        return False
    is_float_sum = term.type.dtype.is_float and len(term.read_inputs) == 1
    return term.steps > _MAX_STEPS or term.type.size <= _FEW_RESULTS or is_float_sum


def _combiner(term: Structured) -> Op | None:
    """The associative op that folds each step into the accumulator, if nothing else reads that."""
    if len(term.inits) != 1 or term.type.dtype is F8E4M3:  # which has no infinity to start from
        return None
    last, readers = term.body.outputs[0].producer, term.body.users()[term.accumulators[0]]
    return last if last is not None and last.name in _NEUTRAL and readers == [last] else None


def _outer_loop(term: Structured, steps: int) -> tuple[int, int]:
    """The outermost reduction loop, and how many of its indices make about `steps` steps."""
    loop = term.reduction_loops[0]
    return loop, max(steps // (term.steps // term.extents[loop]), 1)


def _substituted(term: Structured, loop: int, index: AffineExpr, extents: Sequence[int]) -> Structured:
    """`term` with new loops, in which `index` stands for the old `loop`."""
    change = AffineMap.of(
        len(extents), (index if old == loop else dim(old) for old in range(len(term.extents)))
    )
    return replace(
        term,
        maps=[indexing.after(change) for indexing in term.maps],
        output_map=term.output_map.after(change),
        indices=term.indices.after(change),
        extents=tuple(extents),
    )


def _range(term: Structured, loop: int, start: int, count: int, inits: Sequence[Term]) -> Structured:
    extents = (*term.extents[:loop], count, *term.extents[loop + 1 :])
    return replace(_substituted(term, loop, dim(loop) + start, extents), inits=inits)


def _parts(term: Structured, combiner: Op, loop: int, length: int, count: int) -> Structured:
    """`count` results along a new first axis, each for the next `length` indices of `loop`."""
    part = len(term.extents)
    extents = (*term.extents[:loop], length, *term.extents[loop + 1 :], count)
    parts = _substituted(term, loop, dim(part) * length + dim(loop), extents)
    holder = term.type.with_shape((count, *term.type.shape))
    neutral = np.asarray(_NEUTRAL[combiner.name](holder.dtype)).astype(holder.dtype.numpy)
    return replace(
        parts,
        type=holder,
        inits=[Constant(holder, np.broadcast_to(neutral, holder.shape))],
        output_map=AffineMap.of(part + 1, (dim(part), *parts.output_map.results)),
    )


def _combined(term: Structured, combiner: Op, parts: Term) -> Structured:
    """The init of `term`, folded with `parts` along their first axis."""
    scalar, rank = combiner.output.type, parts.type.rank
    body = Graph([Value(scalar), Value(scalar)])
    body.ops.append(Op(combiner.name, body.inputs[::-1], [Value(scalar)]))
    body.outputs = body.ops[0].outputs
    identity, output_map = AffineMap.identity(rank), AffineMap.projection(rank, range(1, rank))
    return Structured(
        term.type,
        [parts],
        [identity],
        term.inits,
        output_map,
        parts.type.shape,
        body,
        {},
        identity,
        label=term.label,
    )
