"""Decides which terms are stored. All the others are computed inside the kernels that use them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tosaport.lowering.spirv.features import Features
from tosaport.lowering.spirv.structured import Structured
from tosaport.lowering.spirv.terms import Constant, Pad, Term, Use

_MAX_PARTS = 24
_MAX_WORK = 200
_STEP_FUNCTIONS = frozenset(
    {"math.floor", "math.ceil", "math.round", "math.roundeven", "math.trunc", "arith.fptosi", "arith.fptoui"}
)


def reached(terms: Iterable[Term]) -> list[Term]:
    """`terms` and what they read, down to those that are loaded."""
    found = list(dict.fromkeys(terms))
    seen = set(found)
    for term in found:
        for use in () if term.is_loaded else term.uses:
            if use.term not in seen:
                seen.add(use.term)
                found.append(use.term)
    return found


def fused_parts(term: Term) -> list[Term]:
    """The terms whose code a kernel for `term` would hold."""
    return [part for part in reached([term]) if not part.is_loaded]


def buffers_read(terms: Iterable[Term]) -> list[int]:
    loaded = (term for term in reached(terms) if not isinstance(term, Constant))
    return list(dict.fromkeys(term.buffer for term in loaded if term.buffer is not None))


def bindings_needed(terms: Iterable[Term], may_fail: bool = False) -> int:
    """One each for the result, for all the constants, for the alarm, and for each buffer read."""
    found = reached(terms)
    has_constants = any(isinstance(term, Constant) and not term.is_uniform for term in found)
    may_fail = may_fail or any(term.may_fail and not term.is_loaded for term in found)
    return 1 + has_constants + may_fail + len(buffers_read(found))


def only_moves_data(term: Term) -> bool:
    return not any(part.work for part in fused_parts(term))


def to_store_before(term: Term, features: Features) -> Iterator[Term]:
    """What `term` must not fuse. The caller stores each one before it takes the next."""
    if _is_discontinuous(term):
        yield from _float_source_tensors(term)
    has_reduction = term.steps != 1
    for use in reversed(term.uses):
        reduces = any(part.steps != 1 for part in fused_parts(use.term))
        misplaced = reduces and (has_reduction or not use.in_order)
        if (
            misplaced
            or _repeats_work(term, use)
            or (term.steps != 1 and _unfit_for_loops(use.term, features))
        ):
            yield _without_padding(use.term)
        elif reduces:
            has_reduction = True
    while _is_too_big(term, features):
        operands = [use.term for use in term.uses if not use.term.is_loaded]
        if not operands:
            break
        yield max(operands, key=lambda operand: (len(buffers_read([operand])), len(fused_parts(operand))))


def _exceeds_binding(term: Term, features: Features) -> bool:
    return term.is_loaded and term.type.size * term.type.dtype.numpy.itemsize > features.max_binding_bytes


def _unfit_for_loops(term: Term, features: Features) -> bool:
    """A loop is cut to fit a binding only by the layout of its own operands."""
    return any(_exceeds_binding(part, features) for part in reached([_without_padding(term)])[1:])


def _without_padding(term: Term) -> Term:
    """Padding costs little where it is read, and stored it would leave rows unaligned."""
    return term.source if isinstance(term, Pad) and only_moves_data(term.filler) else term


def _repeats_work(consumer: Term, use: Use) -> bool:
    if use.reads <= use.term.type.size:
        return False
    parts = fused_parts(use.term)
    scatters_loads = consumer.steps != 1 and any(part.reorders for part in parts) and buffers_read([use.term])
    return any(part.work for part in parts) or bool(scatters_loads)


def _is_too_big(term: Term, features: Features) -> bool:
    parts = fused_parts(term)
    too_long = len(parts) > _MAX_PARTS or sum(part.work for part in parts) > _MAX_WORK
    # Each read of a tensor that is larger than a binding may take a binding of its own.
    large_reads = sum(_exceeds_binding(use.term, features) for part in parts for use in part.uses)
    return too_long or bindings_needed([term]) + max(large_reads - 1, 0) > features.max_bindings


def _is_discontinuous(term: Term) -> bool:
    if not isinstance(term, Structured):
        return False
    return not term.type.dtype.is_float or any(op.name in _STEP_FUNCTIONS for op in term.body.ops)


def _float_source_tensors(term: Term) -> Iterator[Term]:
    """A rounding error in these can change `term` by a whole step, so a check must be able to see them."""
    for operand in (use.term for use in term.uses if not use.term.is_loaded):
        if operand.origins and operand.type.dtype.is_float and not only_moves_data(operand):
            yield operand
        else:
            yield from _float_source_tensors(operand)
