"""`generalize` and `specialize`: between named ops and `linalg.generic`, in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tosaport.errors import ModelError
from tosaport.ir import Graph, Module, Op, Value
from tosaport.ir.rewrite import Declined, Rewrite, rewrite_ops
from tosaport.lowering.linalg.body import Term
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.matchers import NamedMatch, match_named
from tosaport.lowering.linalg.structured import STRUCTURED_OPS, Generic, cast_name, generic_view


class NearMiss(NamedTuple):
    """A reduction of two or more inputs that stayed generic."""

    op: Op
    reason: str


def _rewrite(module: Module, name: str, rewrite: Rewrite) -> None:
    if module.stage != "linalg":
        raise ModelError(f"{name} works on linalg, and this program is {module.stage}; run to-linalg first")
    rewrite_ops(module.graph, rewrite)


def generalize(module: Module) -> None:
    """Turns every named op into the generic that it stands for."""

    def rewrite(graph: Graph, op: Op) -> Sequence[Value] | None:
        if op.name not in STRUCTURED_OPS or op.name == "linalg.generic":
            return None
        view = generic_view(op)
        results = [Value(output.type) for output in op.outputs]
        generic = Op("linalg.generic", view.operands, results, view.attrs, (view.body,))
        return LinalgEmitter(graph, op.origin).append(generic)

    _rewrite(module, "generalize", rewrite)


def specialize(module: Module) -> list[NearMiss]:
    """Turns every generic that is a named op into that op."""
    misses = []

    def rewrite(graph: Graph, op: Op) -> Sequence[Value] | None:
        if op.name != "linalg.generic":
            return None
        b, view = LinalgEmitter(graph, op.origin), generic_view(op)
        if len(view.inputs) == len(view.inits) == 1:
            return _as_reduce(b, view) if view.reduction_loops else _as_copy(b, view)
        match = match_named(view)
        named = match if isinstance(match, Declined) else _as_named(b, view, match)
        if not isinstance(named, Declined):
            return [named]
        if view.reduction_loops and len(view.inputs) > 1:
            misses.append(NearMiss(op, named.reason))
        return None

    _rewrite(module, "specialize", rewrite)
    return misses


def _as_named(b: LinalgEmitter, view: Generic, match: NamedMatch) -> Value | Declined:
    (init,) = view.inits
    unsigned = match.op.combiner.endswith("unsigned")
    operands = []
    for position, (operand, casts) in enumerate(zip(view.inputs, match.body.casts, strict=True)):
        is_zero_point = position >= 2
        if is_zero_point and not operand.type.scalar:
            operand = b.only_element(operand)
        # A named op casts in one way only. Any other cast, such as extui, has to happen before it.
        if casts and casts[-1].name == cast_name(casts[-1].inputs[0].dtype, init.dtype, unsigned):
            casts = casts[:-1]
        if casts and not operand.type.is_static:
            return Declined(
                f"{match.op.name} cannot do {casts[-1].name}, and doing it first needs static shapes"
            )
        operands.append(_cast_outside(b, operand, casts))
    attrs = {"strides": match.strides, "dilations": match.dilations} if match.op.has_strides else {}
    return b.structured(match.op.name, *operands, init, **attrs)


def _cast_outside(b: LinalgEmitter, operand: Value, casts: Sequence[Op]) -> Value:
    def convert(element: Term) -> Term:
        for cast in casts:
            element = element.body.apply(cast.name, element, dtype=cast.output.dtype)
        return element

    if casts and not operand.type.scalar:
        return b.map(convert, operand)
    for cast in casts:
        operand = b.op(cast.name, cast.output.type, operand)
    return operand


def _as_copy(b: LinalgEmitter, view: Generic) -> list[Value] | None:
    source, rank = view.inputs[0], len(view.iterators)
    loops = view.maps[0].projected_loops
    if view.body.ops or view.body.outputs != view.body.inputs[:1]:
        return None
    if loops is None or not view.maps[1].is_identity:
        return None
    added = tuple(loop for loop in range(rank) if loop not in loops)
    if source.type.scalar:
        return [b.structured("linalg.fill", *view.operands)]
    if list(loops) != sorted(loops):
        if added:
            return None
        permutation = tuple(map(loops.index, range(rank)))
        return [b.structured("linalg.transpose", *view.operands, permutation=permutation)]
    if added:
        return [b.structured("linalg.broadcast", *view.operands, dimensions=added)]
    return [b.structured("linalg.copy", *view.operands)]


def _as_reduce(b: LinalgEmitter, view: Generic) -> list[Value] | None:
    attrs = {"dimensions": view.reduction_loops}
    reduce = Op("linalg.reduce", view.operands, [Value(view.inits[0].type)], attrs, (view.body,))
    if not view.maps[0].is_identity or generic_view(reduce).maps != view.maps:
        return None
    return None if "linalg.index" in view.body.op_names() else b.append(reduce)
