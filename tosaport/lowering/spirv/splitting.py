"""Cuts a long reduction into shorter ones.

That keeps invocations under the drivers' loop cap, gives a reduction with few results enough invocations,
and keeps the rounding error of a long sum small.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tosaport.ir import Graph, Op, Value
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, dim
from tosaport.lowering.spirv.plan import MAX_ITERATIONS
from tosaport.lowering.spirv.structured import Structured
from tosaport.lowering.spirv.terms import Constant, Term

Admit: TypeAlias = Callable[[Term], Term]
"""Stores what a new term must not fuse, and returns the term."""

_MAX_STEPS = MAX_ITERATIONS // 4
"""Nested loops make up to twice as many trips as their innermost one."""

_PART_STEPS = 256
_FEW_RESULTS = 32
_MAX_PARTIAL_RESULTS = 1 << 20

# The value that each of these ops leaves alone, by the type.
_NEUTRAL: dict[str, Callable[[Value], float]] = {
    "arith.addi": lambda _: 0, "arith.ori": lambda _: 0, "arith.xori": lambda _: 0, "arith.addf": lambda _: -0.0,
    "arith.muli": lambda _: 1, "arith.mulf": lambda _: 1, "arith.andi": lambda _: -1,
    "arith.maxsi": lambda value: value.dtype.min, "arith.minsi": lambda value: value.dtype.max,
    "arith.maximumf": lambda _: -math.inf, "arith.minimumf": lambda _: math.inf,
    "arith.maxnumf": lambda _: math.nan, "arith.minnumf": lambda _: math.nan,
}  # fmt: skip


def split_reduction(results: Sequence[Structured], admit: Admit) -> list[Term]:
    """Terms equal to the `results` of one op, none of which takes too many steps."""
    term = results[0]
    combiner = _combiner(term)
    if combiner and _gains_from_parts(term):
        return [_in_parallel(term, combiner, admit)]
    if term.steps > _MAX_STEPS:
        return _in_sequence(results, admit)
    return list(map(admit, results))


def _gains_from_parts(term: Structured) -> bool:
    if term.steps < 4 * _PART_STEPS:
        return False
    is_float_sum = term.type.dtype.is_float and len(term.read_inputs) == 1
    return term.steps > _MAX_STEPS or term.type.size <= _FEW_RESULTS or is_float_sum


def _combiner(term: Structured) -> Op | None:
    """The associative op that folds each step into the accumulator, if nothing else reads that."""
    if (
        len(term.inits) != 1
        or term.type.dtype.bits < 8
        or term.type.dtype.is_float
        and term.type.dtype.bits < 16
    ):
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


def _in_sequence(results: Sequence[Structured], admit: Admit) -> list[Term]:
    loop, length = _outer_loop(results[0], _MAX_STEPS)
    extent, so_far = results[0].extents[loop], list(results[0].inits)
    for start in range(0, extent, length):
        so_far = split_reduction(
            [_range(r, loop, start, min(length, extent - start), so_far) for r in results], admit
        )
    return so_far


def _in_parallel(term: Structured, combiner: Op, admit: Admit) -> Term:
    is_small = term.type.size * term.steps <= _MAX_PARTIAL_RESULTS * _PART_STEPS
    loop, length = _outer_loop(term, _PART_STEPS if is_small else min(_MAX_STEPS, term.steps // 2))
    count, left_over = divmod(term.extents[loop], length)
    part = len(term.extents)
    extents = (*term.extents[:loop], length, *term.extents[loop + 1 :], count)
    parts = _substituted(term, loop, dim(part) * length + dim(loop), extents)
    holder = term.type.with_shape((count, *term.type.shape))
    neutral = np.asarray(_NEUTRAL[combiner.name](combiner.output)).astype(holder.dtype.numpy)
    parts = replace(
        parts,
        type=holder,
        inits=[Constant(holder, np.broadcast_to(neutral, holder.shape))],
        output_map=AffineMap.of(part + 1, (dim(part), *parts.output_map.results)),
    )
    (total,) = split_reduction([_combined(term, combiner, split_reduction([parts], admit)[0])], admit)
    if left_over:
        (total,) = split_reduction([_range(term, loop, count * length, left_over, [total])], admit)
    return total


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
