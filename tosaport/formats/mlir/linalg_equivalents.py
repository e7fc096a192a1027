"""Ops that MLIR's passes and people write, in terms of the ops that the linalg stage has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tosaport.errors import Refusal
from tosaport.formats.mlir.syntax import Operation
from tosaport.ir import INDEX, Graph, Op, Value
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, Division
from tosaport.lowering.linalg.dialect import DYNAMIC, SIGNATURES
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.scalars import SCALAR_OPS, scalar, scalar_type

if TYPE_CHECKING:
    from tosaport.formats.mlir.linalg_reader import LinalgConverter

Equivalent: TypeAlias = Callable[["LinalgConverter", Operation, LinalgEmitter], None]

# The scalar op for floats, and for integers.
_NAMED_ELEMENTWISE = {
    **{f"linalg.{stem}": (f"arith.{stem}f", f"arith.{stem}i") for stem in ("add", "sub", "mul")},
    **{f"linalg.{stem}": (f"arith.{stem}imumf", f"arith.{stem}si") for stem in ("max", "min")},
    **{
        f"linalg.{stem}": (f"math.{stem}",) * 2
        for stem in ("ceil", "erf", "exp", "floor", "log", "powf", "round", "rsqrt", "sqrt", "tanh")
    },
    "linalg.abs": ("math.absf", "math.absi"),
    "linalg.div": ("arith.divf", "arith.divsi"),
    "linalg.div_unsigned": ("arith.divui",) * 2,
    "linalg.negf": ("arith.negf",) * 2,
    "linalg.select": ("arith.select",) * 2,
}


def equivalent_for(op: Operation) -> Equivalent | None:
    if op.name in SCALAR_OPS:
        return _on_tensors if op.results and not op.results[0].type.scalar else None
    return _named_elementwise if op.name in _NAMED_ELEMENTWISE else _EQUIVALENTS.get(op.name)


def _elementwise(emitter: LinalgEmitter, operands: Sequence[Value], result: Value, body: Graph) -> None:
    """The last of `operands` is the init."""
    rank = result.rank
    maps = tuple(AffineMap.projection(rank, () if v.type.scalar else range(rank)) for v in operands)
    attrs = {"indexing_maps": maps, "iterator_types": ("parallel",) * rank}
    emitter.append(Op("linalg.generic", list(operands), [result], attrs, (body,)))


def _body_of(name: str, operands: Sequence[Value], attrs: dict[str, Any], emitter: LinalgEmitter) -> Graph:
    arguments = [Value(scalar_type(operand.dtype)) for operand in operands]
    op = Op(name, arguments[:-1], [Value(arguments[-1].type)], attrs, origin=emitter.origin)
    return Graph(arguments, [op], list(op.outputs))


def _on_tensors(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, SCALAR_OPS[op.name].arity, 1)
    (result,) = op.results
    operands = [*op.operands, emitter.empty(result.shape, result.dtype)]
    attrs = converter.attributes(op, SIGNATURES[op.name].attrs)
    _elementwise(emitter, operands, result, _body_of(op.name, operands, attrs, emitter))


def _named_elementwise(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    names = _NAMED_ELEMENTWISE[op.name]
    converter.check_counts(op, SCALAR_OPS[names[0]].arity + 1, 1, len(op.regions))
    (result,) = op.results
    if result.dtype.kind == "bool" and op.name != "linalg.select":
        raise Refusal("it computes on i1", "run mlir-opt --linalg-generalize-named-ops first")
    body = _body_of(names[0 if result.dtype.is_float else 1], op.operands, {}, emitter)
    _elementwise(emitter, op.operands, result, body)


def _map(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, None, 1, 1)
    (body,), (result,) = converter.regions(op), op.results
    if len(body.inputs) < len(op.operands):  # before LLVM 22, the init has no argument
        body.inputs.append(Value(scalar_type(result.dtype)))
    _elementwise(emitter, op.operands, result, body)


def _retype(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, 1, 1)
    source, result = op.operands[0].type, op.results[0].type
    keeps_bits = source.dtype is result.dtype or (source.dtype.is_integer and result.dtype.is_integer)
    if source.scalar or source.with_dtype(result.dtype) != result or not keeps_bits:
        raise Refusal(f"it changes {source} to {result}, and only a tensor's signedness may change")
    emitter.append(Op("tensor.bitcast", op.operands, op.results))


def _splat(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, None, 1)
    (result,) = op.results
    if len(op.operands) != 1:
        raise Refusal(f"it builds a tensor from {len(op.operands)} values, and only one is supported")
    emitter.append(Op("linalg.fill", [*op.operands, emitter.empty(result.shape, result.dtype)], [result]))


def _insert(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, None, 1)
    (result,) = op.results
    converter.check_counts(op, result.rank + 2, 1)
    element, *others = op.operands
    ones = (1,) * result.rank
    piece = emitter.structured("linalg.fill", element, emitter.empty(ones, result.dtype))
    attrs = {"static_offsets": (DYNAMIC,) * result.rank, "static_sizes": ones, "static_strides": ones}
    emitter.append(Op("tensor.insert_slice", [piece, *others], [result], attrs))


def _apply(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    indexing = op.attrs.get("map")
    if not isinstance(indexing, AffineMap) or len(indexing.results) != 1:
        raise converter.error(op, "needs a map with one result")
    converter.check_counts(op, indexing.loop_count, 1)

    def arithmetic(stem: str, left: Value, right: Value | int) -> Value:
        right = right if isinstance(right, Value) else scalar(_as_index(right), INDEX)
        return emitter.op(f"arith.{stem}", scalar_type(INDEX), left, right)

    def divide(division: Division) -> Value:
        dividend = evaluate(division.dividend)
        quotient = arithmetic("floordivsi", dividend, division.divisor)
        if division.kind == "floordiv":
            return quotient
        return arithmetic("subi", dividend, arithmetic("muli", quotient, division.divisor))

    def evaluate(expression: AffineExpr) -> Value:
        total = scalar(_as_index(expression.offset), INDEX)
        for atom, factor in expression.terms:
            term = op.operands[atom] if isinstance(atom, int) else divide(atom)
            total = arithmetic("addi", total, arithmetic("muli", term, factor))
        return total

    emitter.append(Op("arith.addi", [evaluate(indexing.results[0]), scalar(0, INDEX)], op.results))


def _as_index(number: int) -> int:
    if not INDEX.min <= number <= INDEX.max:
        raise Refusal("a number in its map does not fit in 64 bits")
    return number


_EQUIVALENTS: dict[str, Equivalent] = {
    "affine.apply": _apply,
    "builtin.unrealized_conversion_cast": _retype,
    "linalg.map": _map,
    "tensor.cast": _retype,
    "tensor.from_elements": _splat,
    "tensor.insert": _insert,
    "tensor.splat": _splat,
}
