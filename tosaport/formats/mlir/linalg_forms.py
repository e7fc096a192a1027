"""The custom forms of the linalg stage's ops. Each leaves what the op's generic form would give."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tosaport.errors import ModelError, UnsupportedError
from tosaport.formats.mlir import forms
from tosaport.formats.mlir.linalg_reader import is_known, lacking
from tosaport.formats.mlir.parser import Argument, CustomForm, Parser
from tosaport.formats.mlir.syntax import MLIR_DYNAMIC, Number, Operation, Region, Type
from tosaport.ir import BOOL, I64, INDEX, TensorType, Value
from tosaport.lowering.linalg.scalars import PREDICATES

_INDEX = Type(TensorType((), INDEX, scalar=True))
_STRUCTURED_KEYWORD = re.compile(r"(indexing_maps|permutation|dimensions|kind|attrs)\s*+=")
_ROUNDING_MODE = re.compile(r"to_nearest_even|to_nearest_away|toward_zero|downward|upward")
_PROMISE = re.compile(r"(?:overflow|fastmath)(?=\s*+<)|exact\b|nneg\b")


def find_linalg_form(name: str) -> CustomForm | None:
    by_dialect = {"linalg": _structured, "arith": _scalar_op, "math": _scalar_op, "index": _index_op}
    form = _FORMS.get(name) or by_dialect.get(name.partition(".")[0])
    return form if form is None or name in _FORMS or is_known(name) else partial(_if_regular, form)


def _if_regular(form: CustomForm, parser: Parser, op: Operation) -> None:
    """Reads on past an op that the stage lacks if it is written as most are, so that all can be listed."""
    with suppress(ModelError):
        form(parser, op)
    if not op.result_types:
        raise UnsupportedError([parser.problem(op.name, op.position, *lacking(op.name))])


def _element(value: Value) -> TensorType:
    return TensorType((), value.dtype, scalar=True)


def _scalar_op(parser: Parser, op: Operation) -> None:
    """`[predicate,] %a, %b [flags] : A [to B]`"""
    if op.name in PREDICATES:
        position, predicate = parser.position, parser.word_or_string()
        if predicate not in PREDICATES[op.name]:
            raise parser.error(f"{op.name} has no predicate {predicate}", position)
        op.attrs["predicate"] = Number(PREDICATES[op.name].index(predicate), I64)
        parser.expect(",")
    op.operands = parser.separated(parser.operand)
    if rounding := parser.match(_ROUNDING_MODE):
        op.attrs["roundingmode"] = rounding[0]
    while promise := parser.match(_PROMISE):  # these only permit other results: the exact one is still right
        flags = parser.bracketed() if parser.sees("<") else ""
        op.attrs |= {"overflowFlags": flags} if promise[0] == "overflow" else {}
    parser.attributes(op)
    parser.expect(":")
    position, types = parser.position, parser.types()
    parser.check_types(op.operands[-1:], types[-1:], position)
    type = types[-1] if op.name == "arith.select" else types[0]
    if parser.accept_word("to"):
        type = parser.type()
    elif op.name in PREDICATES:
        type = Type(type.tensor.with_dtype(BOOL))
    op.result_types = (type,) * (2 if op.name.endswith("_extended") else 1)


def _index_op(parser: Parser, op: Operation) -> None:
    if op.name == "index.constant":
        op.attrs["value"] = Number(parser.integer(), INDEX)
    else:
        op.operands = parser.separated(parser.operand)
    parser.attributes(op)
    op.result_types = (_INDEX,)


def _operand_group(parser: Parser, keyword: str) -> list[Value]:
    if not parser.accept_word(keyword):
        return []
    parser.expect("(")
    values = parser.typed_operands()
    parser.expect(")")
    return values


def _structured_keywords(parser: Parser, op: Operation) -> None:
    while keyword := parser.match(_STRUCTURED_KEYWORD):
        op.attrs = op.attrs | (
            parser.dictionary() if keyword[1] == "attrs" else {keyword[1]: parser.attribute()}
        )


def _structured_operands(parser: Parser, op: Operation) -> None:
    inputs, inits = _operand_group(parser, "ins"), _operand_group(parser, "outs")
    op.operands = [*inputs, *inits]
    op.attrs = op.attrs | {"operandSegmentSizes": (len(inputs), len(inits))}
    _structured_keywords(parser, op)
    op.result_types = tuple(Type(init.type) for init in inits)


def _structured(parser: Parser, op: Operation) -> None:
    """`linalg.generic` and the named ops."""
    if parser.sees("<"):  # as LLVM 24 gives it for linalg.elementwise
        op.attrs["kind"] = parser.bracketed()
    _structured_keywords(parser, op)
    if parser.sees("#"):
        traits = parser.attribute()
        op.attrs = op.attrs | (traits if isinstance(traits, dict) else {})
    parser.attributes(op)
    _structured_operands(parser, op)
    if op.name == "linalg.generic":
        op.regions = (parser.region(),)
    else:
        parser.attributes(op)
    if parser.accept("->"):
        op.result_types = parser.result_types() if parser.sees("(") else parser.types()


def _map_or_reduce(parser: Parser, op: Operation) -> None:
    """The body follows the operands, or is only the name of one op, before them."""
    payload = None
    if parser.accept("{"):
        position = parser.position
        payload = Operation(parser.word(), position, attrs=parser.optional_dictionary())
        parser.expect("}")
    _structured_operands(parser, op)
    parser.attributes(op)
    if payload is None:
        op.regions = (parser.region(parser.enclosed("()", parser.argument)),)
        return
    if not op.result_types:
        raise parser.expected("'outs'")
    arguments = [Value(_element(operand)) for operand in op.operands]
    payload.operands = arguments[:-1] if op.name == "linalg.map" else [arguments[-1], *arguments[:-1]]
    payload.results = [Value(arguments[-1].type)]
    op.regions = (
        Region(
            arguments,
            [None] * len(arguments),
            [payload, Operation("linalg.yield", op.position, payload.results)],
        ),
    )


def _result_type(parser: Parser, op: Operation) -> None:
    parser.attributes(op)
    parser.expect(":")
    op.result_types = (parser.type(),)


def _assert(parser: Parser, op: Operation) -> None:
    op.operands = [parser.operand()]
    parser.expect(",")
    op.attrs["msg"] = parser.string()
    parser.attributes(op)


def _index(parser: Parser, op: Operation) -> None:
    op.attrs["dim"] = Number(parser.integer(), I64)
    _result_type(parser, op)


def _empty(parser: Parser, op: Operation) -> None:
    op.operands = parser.enclosed("()", parser.operand)
    _result_type(parser, op)


def _from_scalars(parser: Parser, op: Operation) -> None:
    op.operands = parser.operands()
    op.operands += parser.enclosed("[]", parser.operand) if parser.sees("[") else []
    _result_type(parser, op)


def _mixed_lists(parser: Parser, op: Operation, *names: str) -> None:
    """Lists such as `[0, %i]`, whose values join the operands."""

    def item() -> int:
        if not parser.sees("%"):
            return parser.integer()
        op.operands.append(parser.operand())
        return MLIR_DYNAMIC

    for name in names:
        op.attrs[name] = tuple(parser.enclosed("[]", item))


def _changed_type(parser: Parser, op: Operation, keyword: str) -> None:
    """`: A to B`, where A is the first operand's type."""
    parser.attributes(op)
    parser.operand_types(op.operands[:1])
    parser.expect_word(keyword)
    op.result_types = (parser.type(),)


def _reshape(parser: Parser, op: Operation) -> None:
    op.operands = [parser.operand()]
    op.attrs["reassociation"] = parser.attribute()
    if parser.accept_word("output_shape"):
        _mixed_lists(parser, op, "static_output_shape")
    _changed_type(parser, op, "into")


def _pad(parser: Parser, op: Operation) -> None:
    op.operands = [parser.operand()]
    parser.accept_word("nofold")
    for side in ("low", "high"):
        parser.expect_word(side)
        _mixed_lists(parser, op, f"static_{side}")
    op.regions = (parser.region(),)
    _changed_type(parser, op, "to")


def _concat(parser: Parser, op: Operation) -> None:
    parser.expect_word("dim")
    parser.expect("(")
    op.attrs["dim"] = Number(parser.integer(), I64)
    parser.expect(")")
    op.operands = parser.operands()
    parser.attributes(op)
    parser.signature(op)


def _extract(parser: Parser, op: Operation) -> None:
    op.operands = [parser.operand(), *parser.enclosed("[]", parser.operand)]
    parser.attributes(op)
    parser.operand_types(op.operands[:1])
    op.result_types = (Type(_element(op.operands[0])),)


def _insert(parser: Parser, op: Operation) -> None:
    element = parser.operand()
    parser.expect_word("into")
    op.operands = [element, parser.operand(), *parser.enclosed("[]", parser.operand)]
    _result_type(parser, op)


def _dim(parser: Parser, op: Operation) -> None:
    parser.attributes(op)
    op.operands = parser.separated(parser.operand)
    parser.operand_types(op.operands[:1])
    op.result_types = (_INDEX,)


def _slice(parser: Parser, op: Operation) -> None:
    inserts = op.name == "tensor.insert_slice"
    op.operands = [parser.operand()]
    if inserts:
        parser.expect_word("into")
        op.operands.append(parser.operand())
    _mixed_lists(parser, op, "static_offsets", "static_sizes", "static_strides")
    _changed_type(parser, op, "into" if inserts else "to")


def _if(parser: Parser, op: Operation) -> None:
    op.operands = [parser.operand()]
    if parser.accept("->"):
        op.result_types = parser.result_types()
    op.regions = (parser.region(), parser.region() if parser.accept_word("else") else Region())
    parser.attributes(op)


def _condition(parser: Parser, op: Operation) -> None:
    parser.expect("(")
    condition = parser.operand()
    parser.expect(")")
    parser.attributes(op)
    op.operands = [condition, *parser.typed_operands()]


def _for(parser: Parser, op: Operation) -> None:
    op.attrs["unsignedCmp"] = parser.accept_word("unsigned")
    position, counter = parser.position, parser.value_name()
    parser.expect("=")
    op.operands = [parser.operand()]
    for keyword in ("to", "step"):
        parser.expect_word(keyword)
        op.operands.append(parser.operand())
    arguments: Sequence[Argument] = ()
    if parser.accept_word("iter_args"):
        arguments, initial = parser.initialized_arguments()
        op.operands += initial
        parser.expect("->")
        op.result_types = parser.result_types()
    counter_type = parser.type() if parser.accept(":") else _INDEX
    op.regions = (parser.region([Argument(counter, position, counter_type), *arguments]),)
    parser.attributes(op)


def _global(parser: Parser, op: Operation) -> None:
    parser.match(forms.VISIBILITY)
    parser.accept_word("mutable")
    attrs: dict[str, Any] = {"sym_name": parser.symbol()}
    if parser.accept("("):
        attrs["value"] = parser.attribute()
        parser.expect(")")
    parser.expect(":")
    op.attrs = attrs | {"type": parser.type()}
    parser.attributes(op)


def _apply(parser: Parser, op: Operation) -> None:
    op.attrs["map"] = parser.attribute()
    op.operands = parser.enclosed("()", parser.operand)
    op.operands += parser.enclosed("[]", parser.operand) if parser.sees("[") else []
    parser.attributes(op)
    op.result_types = (_INDEX,)


_FORMS: dict[str, CustomForm] = {
    "affine.apply": _apply,
    "cf.assert": _assert,
    "index.casts": forms.cast,
    "index.castu": forms.cast,
    "linalg.index": _index,
    "linalg.map": _map_or_reduce,
    "linalg.reduce": _map_or_reduce,
    "linalg.yield": forms.terminator,
    "ml_program.global": _global,
    "ml_program.global_load": forms.state_read,
    "ml_program.global_load_const": forms.state_read,
    "ml_program.global_store": forms.state_write,
    "scf.condition": _condition,
    "scf.for": _for,
    "scf.if": _if,
    "scf.while": forms.while_loop,
    "scf.yield": forms.terminator,
    "tensor.bitcast": forms.cast,
    "tensor.collapse_shape": _reshape,
    "tensor.concat": _concat,
    "tensor.dim": _dim,
    "tensor.empty": _empty,
    "tensor.expand_shape": _reshape,
    "tensor.extract": _extract,
    "tensor.extract_slice": _slice,
    "tensor.from_elements": _from_scalars,
    "tensor.insert": _insert,
    "tensor.insert_slice": _slice,
    "tensor.pad": _pad,
    "tensor.splat": _from_scalars,
    "tensor.yield": forms.terminator,
}
