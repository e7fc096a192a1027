"""The custom forms of modules, functions and TOSA ops, as LLVM 22 and 24 print them."""

from __future__ import annotations

import re
from typing import Any

from tosaport.formats.mlir.parser import Argument, CustomForm, Parser
from tosaport.formats.mlir.syntax import Elements, FunctionType, Number, Opaque, Operation, Region, Type
from tosaport.ir import BOOL, F64, I64, TensorType

VISIBILITY = re.compile(r"(?:private|public|nested)\b")
_KEYWORD_ATTRIBUTE = re.compile(r"(\w++)\s*+([(<])", re.ASCII)


def find_form(name: str) -> CustomForm | None:
    if name in _FORMS:
        return _FORMS[name]
    if name.startswith("tosa."):
        return _tosa_op
    from tosaport.formats.mlir.linalg_forms import find_linalg_form

    return find_linalg_form(name)


def keyword_attributes(parser: Parser, op: Operation) -> None:
    """An optional `attributes {...}`, which is how an op with a region gives them."""
    if parser.accept_word("attributes"):
        op.attrs = op.attrs | parser.dictionary()


def terminator(parser: Parser, op: Operation) -> None:
    parser.attributes(op)
    op.operands = parser.operands()
    parser.attributes(op)
    if op.operands:
        parser.operand_types(op.operands)


def cast(parser: Parser, op: Operation) -> None:
    """`%x : A to B`"""
    op.operands = [parser.operand()]
    parser.attributes(op)
    parser.operand_types(op.operands)
    parser.expect_word("to")
    op.result_types = (parser.type(),)


def _module(parser: Parser, op: Operation) -> None:
    if parser.sees("@"):
        parser.symbol()
    keyword_attributes(parser, op)
    op.regions = (parser.region(),)


def _function(parser: Parser, op: Operation) -> None:
    def argument() -> tuple[Argument, dict[str, Any]]:
        position, name = parser.position, ""
        if parser.sees("%"):  # a declaration has only types
            name = parser.value_name()
            parser.expect(":")
        type, attrs = parser.type(), parser.optional_dictionary()
        return Argument(name, position, type, parser.trailing_location()), attrs

    def result() -> tuple[Type, dict[str, Any]]:
        return parser.type(), parser.optional_dictionary()

    visibility = parser.match(VISIBILITY)
    name, inputs, results = parser.symbol(), parser.enclosed("()", argument), []
    if parser.accept("->"):
        results = parser.enclosed("()", result) if parser.sees("(") else [(parser.type(), {})]
    arguments = [argument for argument, _ in inputs]
    op.attrs = {
        "sym_name": name,
        "sym_visibility": visibility and visibility[0],
        "function_type": FunctionType(tuple(a.type for a in arguments), tuple(type for type, _ in results)),
        "arg_attrs": tuple(attrs for _, attrs in inputs),
        "res_attrs": tuple(attrs for _, attrs in results),
    }
    keyword_attributes(parser, op)
    op.regions = (parser.region(arguments) if parser.sees("{") else Region(),)


def _call(parser: Parser, op: Operation) -> None:
    op.attrs = {"callee": parser.symbol()}
    op.operands = parser.enclosed("()", parser.operand)
    parser.attributes(op)
    parser.signature(op)


def _constant(parser: Parser, op: Operation) -> None:
    parser.attributes(op)
    value = parser.attribute()
    op.attrs = op.attrs | {"value": value}
    if isinstance(value, Elements):
        op.result_types = (value.type,)
    elif isinstance(value, bool):
        op.result_types = (Type(TensorType((), BOOL, scalar=True)),)
    elif isinstance(value, Number):
        dtype = value.dtype or (F64 if isinstance(value.value, float) else I64)
        op.result_types = (Type(TensorType((), dtype, scalar=True)),)
    elif isinstance(value, Opaque):
        raise parser.unsupported(
            op.name, op.position, f"{value.text}; only dense and dense_resource are read"
        )
    else:
        raise parser.error("a constant must be a number or a dense tensor", op.position)


def _tosa_op(parser: Parser, op: Operation) -> None:
    """LLVM 22 gives attributes as a dictionary, and LLVM 24 as `name(value)` or `name<enumerator>`."""
    op.operands = parser.operands()
    while keyword := parser.match(_KEYWORD_ATTRIBUTE):
        op.attrs[keyword[1]] = parser.attribute()
        parser.expect(")" if keyword[2] == "(" else ">")
    parser.attributes(op)
    parser.signature(op)


def _variable(parser: Parser, op: Operation) -> None:
    op.attrs = {"sym_name": parser.symbol()} | parser.optional_dictionary()
    if parser.accept("="):
        op.attrs["initial_value"] = initial = parser.attribute()
        if not isinstance(initial, Elements):
            raise parser.error("a variable's initial value must be a dense tensor", op.position)
        type = initial.type
    else:
        parser.expect(":")
        type = parser.type()
    if not type.tensor.ranked:
        raise parser.error(f"a variable needs a known rank; found {type}", op.position)
    op.attrs |= {"var_shape": type.tensor.shape, "type": Type(TensorType((), type.tensor.dtype, scalar=True))}


def state_read(parser: Parser, op: Operation) -> None:
    op.attrs = {"name": parser.symbol()} | parser.optional_dictionary()
    parser.expect(":")
    op.result_types = (parser.type(),)


def state_write(parser: Parser, op: Operation) -> None:
    op.attrs = {"name": parser.symbol()} | parser.optional_dictionary()
    parser.expect("," if op.name.startswith("tosa.") else "=")
    op.operands = [parser.operand()]
    parser.operand_types(op.operands)


def _cond_if(parser: Parser, op: Operation) -> None:
    condition = parser.operand()
    arguments, initial = parser.initialized_arguments()
    op.operands = [condition, *initial]
    if parser.accept(":"):
        position, types = parser.position, [parser.type()]
        types += parser.enclosed("()", parser.type) if parser.sees("(") else []
        parser.check_types(op.operands, types, position)
    if parser.accept("->"):
        op.result_types = parser.result_types()
    op.regions = (
        parser.region(arguments),
        parser.region(arguments) if parser.accept_word("else") else Region(),
    )
    parser.attributes(op)


def while_loop(parser: Parser, op: Operation) -> None:
    arguments, op.operands = parser.initialized_arguments()
    parser.signature(op)
    condition = parser.region(arguments)
    parser.expect_word("do")
    op.regions = (condition, parser.region())
    keyword_attributes(parser, op)


_FORMS: dict[str, CustomForm] = {
    "builtin.module": _module,
    "func.func": _function,
    "func.call": _call,
    "func.return": terminator,
    "arith.constant": _constant,
    "tensor.cast": cast,
    "quant.scast": cast,
    "builtin.unrealized_conversion_cast": cast,
    "tosa.yield": terminator,
    "tosa.variable": _variable,
    "tosa.variable_read": state_read,
    "tosa.variable_write": state_write,
    "tosa.cond_if": _cond_if,
    "tosa.while_loop": while_loop,
}
