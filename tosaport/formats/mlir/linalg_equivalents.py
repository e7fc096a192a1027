"""Ops that MLIR's passes and people write, in terms of the ops that the linalg stage has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tosaport.errors import Refusal
from tosaport.formats.mlir.converter import can_be, types_of
from tosaport.formats.mlir.linalg_sizes import fold_sizes, refine, result_shape
from tosaport.formats.mlir.syntax import Operation
from tosaport.ir import I32, INDEX, UNKNOWN, Graph, Op, Value
from tosaport.lowering.linalg.affine import AffineExpr, AffineMap, Division
from tosaport.lowering.linalg.body import Body, Term
from tosaport.lowering.linalg.dialect import DYNAMIC, SIGNATURES, STATIC_SHAPES
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.from_tosa.driver import signless
from tosaport.lowering.linalg.from_tosa.fixed_point import apply_scale
from tosaport.lowering.linalg.scalars import SCALAR_OPS, scalar, scalar_type
from tosaport.lowering.linalg.structured import arithmetic_name, named_body

if TYPE_CHECKING:
    from tosaport.formats.mlir.linalg_reader import LinalgConverter

Equivalent: TypeAlias = Callable[["LinalgConverter", Operation, LinalgEmitter], None]

_COMBINERS = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "square": "product",
    **{kind: kind for kind in ("max", "min", "max_unsigned", "min_unsigned")},
}
_FUNCTIONS = ("ceil", "cos", "erf", "exp", "floor", "log", "powf", "round", "rsqrt", "sin", "sqrt", "tanh")

# The scalar op for floats, and for integers.
_OTHER_KINDS = {
    **{kind: (f"math.{kind}",) * 2 for kind in _FUNCTIONS},
    "abs": ("math.absf", "math.absi"),
    "div": ("arith.divf", "arith.divsi"),
    "div_unsigned": ("arith.divui",) * 2,
    "negf": ("arith.negf",) * 2,
    "reciprocal": ("arith.divf",) * 2,
    "select": ("arith.select",) * 2,
}


def _generic(
    emitter: LinalgEmitter,
    operands: Sequence[Value],
    result: Value,
    body: Graph,
    maps: tuple[AffineMap, ...] = (),
) -> None:
    """The last of `operands` is the init, and a loop that it lacks is a reduction."""
    rank = result.rank
    maps = maps or tuple(AffineMap.projection(rank, () if v.type.scalar else range(rank)) for v in operands)
    kept = maps[-1].loops
    iterators = tuple("parallel" if loop in kept else "reduction" for loop in range(maps[-1].loop_count))
    attrs = {"indexing_maps": maps, "iterator_types": iterators}
    emitter.append(Op("linalg.generic", list(operands), [result], attrs, (body,)))


def _body_of(name: str, operands: Sequence[Value], attrs: dict[str, Any]) -> Graph:
    arguments = [Value(scalar_type(operand.dtype)) for operand in operands]
    op = Op(name, arguments[:-1], [Value(arguments[-1].type)], attrs)
    return Graph(arguments, [op], list(op.outputs))


def on_tensors(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    """For a scalar op whose result is a tensor."""
    if SCALAR_OPS[op.name].results > 1:
        raise Refusal("it has two tensor results", "run mlir-opt --convert-elementwise-to-linalg first")
    converter.check_counts(op, SCALAR_OPS[op.name].arity, 1)
    (result,) = op.results
    refine(result, op.operands[-1].shape)
    operands = [*op.operands, emitter.empty(result.shape, result.dtype)]
    attrs = converter.attributes(op, SIGNATURES[op.name].attrs)
    _generic(emitter, operands, result, _body_of(op.name, operands, attrs))


def _elementwise_body(converter: LinalgConverter, op: Operation) -> Graph:
    is_named = op.name != "linalg.elementwise"
    kind = op.name.removeprefix("linalg.") if is_named else converter.attribute(op, "kind", str)
    kind, dtype = kind.removesuffix("_signed"), op.results[0].dtype
    if kind not in _COMBINERS and kind not in _OTHER_KINDS:
        raise Refusal(f"the linalg stage has no {kind}")
    name = (
        arithmetic_name(_COMBINERS[kind], dtype)
        if kind in _COMBINERS
        else _OTHER_KINDS[kind][not dtype.is_float]
    )
    body = _body_of(name, op.operands, {})
    if kind in ("square", "reciprocal"):
        body.ops[0].inputs.insert(0, body.inputs[0] if kind == "square" else scalar(1, dtype))
    return body


def _implied_body(converter: LinalgConverter, op: Operation) -> Graph:
    if op.name != "linalg.contract":
        return _elementwise_body(converter, op)
    converter.check_counts(op, 3, 1)
    return named_body("product", op.operands, op.attrs.get("cast") == "cast_unsigned")


def _structured(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    """`linalg.map`, `linalg.contract` and the elementwise ops. A body that is spelled out decides."""
    converter.check_counts(op, None, 1, 1 if op.regions or op.name == "linalg.map" else 0)
    converter.check_inits(op)
    body = converter.regions(op)[0] if op.regions else _implied_body(converter, op)
    if len(body.inputs) < len(op.operands):  # before LLVM 22, the init of a map has no argument
        body.inputs.append(Value(scalar_type(op.results[0].dtype)))
    has_maps = op.name == "linalg.contract" or (
        op.name == "linalg.elementwise" and "indexing_maps" in op.attrs
    )
    maps = converter.stage_attribute(op, "indexing_maps") if has_maps else ()
    _generic(emitter, op.operands, op.results[0], body, maps)


def _retype(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, 1, 1)
    (source,), (result,) = op.operands, op.results
    is_same_storage = signless(source.dtype) is signless(result.dtype)
    if not (is_same_storage and can_be(source, result.type.with_dtype(source.dtype))):
        raise Refusal(f"it changes {source.type} to {result.type}, and only a tensor's signedness may change")
    converter.replace(op, emitter.bitcast(source, result.dtype))


def _dim(converter: LinalgConverter, op: Operation, _: LinalgEmitter) -> None:
    converter.check_counts(op, 2, 1)
    tensor, axis = op.operands
    size = UNKNOWN
    if axis.data is not None and axis.type == scalar_type(INDEX) and 0 <= axis.data < tensor.rank:
        size = tensor.shape[int(axis.data)]
    if size == UNKNOWN:
        raise Refusal("a size is known only at run time", STATIC_SHAPES)
    converter.replace(op, scalar(size, INDEX))


def _integer_power(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, 2, 1)
    (base, exponent), dtype = op.operands, op.results[0].dtype
    if not (exponent.type.scalar and exponent.dtype.is_integer and dtype.is_float) or exponent.data is None:
        raise Refusal("its exponent is not a constant scalar", "try mlir-opt --math-expand-ops")
    power = scalar(exponent.data, dtype)
    if power.data != exponent.data:
        raise Refusal(f"{dtype} cannot hold its exponent")
    name, other = ("arith.mulf", base) if exponent.data == 2 else ("math.powf", power)
    emitter.append(Op(name, [base, other], op.results))


def _apply_scale(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, 3, 1)
    body, is_double = Body(()), converter.attribute(op, "rounding_mode", str) == "DOUBLE_ROUND"
    is_integers = all(value.type.scalar and value.dtype.kind == "int" for value in op.operands)
    if not is_integers or (is_double and op.operands[0].dtype is not I32):
        raise Refusal(f"it takes {types_of(op.operands)}, and not the integers that RESCALE would")
    value, multiplier, shift = (Term(body, operand.dtype, operand) for operand in op.operands)
    result = body.value(apply_scale(value, multiplier, shift, is_double).to(I32))
    for step in body.ops:
        emitter.append(step)
    converter.replace(op, result)


def _splat(converter: LinalgConverter, op: Operation, emitter: LinalgEmitter) -> None:
    converter.check_counts(op, None, 1)
    (result,) = op.results
    fold_sizes(converter, op)
    refine(result, result_shape(op, {}))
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

    converter.replace(op, evaluate(indexing.results[0]))


def _as_index(number: int) -> int:
    if not INDEX.min <= number <= INDEX.max:
        raise Refusal("a number in its map does not fit in 64 bits")
    return number


EQUIVALENTS: dict[str, Equivalent] = {
    **{
        f"linalg.{kind}": _structured
        for kind in ("map", "contract", "elementwise", *_COMBINERS, *_OTHER_KINDS)
    },
    "affine.apply": _apply,
    "builtin.unrealized_conversion_cast": _retype,
    "index.constant": lambda converter, op, _: converter.define_constant(op, "value"),
    "math.fpowi": _integer_power,
    "quant.scast": _retype,
    "tensor.cast": _retype,
    "tensor.dim": _dim,
    "tensor.from_elements": _splat,
    "tensor.insert": _insert,
    "tensor.splat": _splat,
    "tosa.apply_scale": _apply_scale,
}
