"""linalg's scalar ops on every element type, in terms of 32-bit words.

An i1 is a BOOL, a float of any width a FLOAT, an integer of up to 32 bits or an index an INT that holds
its value, and a wider one a `Wide`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tosaport import ir
from tosaport.errors import Refusal
from tosaport.ir import DType, Op
from tosaport.lowering.linalg.scalars import SCALAR_OPS
from tosaport.lowering.spirv.opcodes import Glsl, Opcode
from tosaport.lowering.spirv.scalar import floats, functions, wide
from tosaport.lowering.spirv.scalar.code import BOOL, FLOAT, INT, UINT, Code, Node
from tosaport.lowering.spirv.scalar.wide import Scalar, Wide


def is_wide(dtype: DType) -> bool:
    return dtype.bits > 32 and dtype is not ir.INDEX


def require_supported(dtype: DType) -> None:
    if dtype is ir.F64:
        raise Refusal("kernels do not compute in f64", "use f32")


def constant(code: Code, number: Any, dtype: DType) -> Scalar:
    require_supported(dtype)
    if dtype.is_float:
        return code.word(int(np.asarray(number).astype(np.float32).view(np.uint32)), FLOAT)
    if is_wide(dtype):
        return wide.constant(code, int(number))
    return code.constant(int(number), BOOL if dtype is ir.BOOL else INT)


def select(condition: Node, a: Any, b: Any) -> Scalar:
    return wide.select(condition, a, b) if isinstance(a, Wide) else condition.select(a, b)


def wrap(value: Scalar, dtype: DType) -> Scalar:
    """A signed integer's low bits, as an integer or i1 `dtype`."""
    if is_wide(dtype):
        lower, upper = wide.as_wide(value)
        return Wide(lower, _wrap_word(upper, dtype.bits - 32))
    word = value.lower if isinstance(value, Wide) else value
    if dtype is ir.BOOL:
        return ~(word & 1).equals(0)
    return word & dtype.max if dtype.kind == "uint" else _wrap_word(word, dtype.bits)


def _wrap_word(word: Node, bits: int) -> Node:
    fits = bits >= 32 or (word.low >= -(1 << bits - 1) and word.high < 1 << bits - 1)
    return word if fits else word.field(0, bits)


def _as_number(value: Scalar, dtype: DType, unsigned: bool) -> Scalar:
    if isinstance(value, Wide):
        return Wide(value.lower, value.upper & (1 << dtype.bits - 32) - 1) if unsigned else value
    if dtype is ir.BOOL:
        return value.select(1 if unsigned else -1, 0)
    return value & (1 << dtype.bits) - 1 if unsigned and dtype.bits < 32 else value


# A division by 0, or one that overflows, may do anything at all in SPIR-V, so these divide by 1 instead.


def _unsigned(opcode: int) -> Callable[[Node, Node], Node]:
    return lambda a, b: a.as_kind(UINT).apply(opcode, b.equals(0).select(1, b).as_kind(UINT)).as_kind(INT)


def _quotient(a: Node, b: Node) -> Node:
    is_undefined = b.equals(0) | (a.equals(ir.I32.min) & b.equals(-1))
    return a.apply(Opcode.SDiv, is_undefined.select(1, b))


def _remainder(a: Node, b: Node) -> Node:
    # Vulkan leaves OpSRem undefined for negative operands.
    return a - _quotient(a, b) * b


def _floored_quotient(a: Node, b: Node) -> Node:
    rest = _remainder(a, b)
    return _quotient(a, b) - (~rest.equals(0) & (rest ^ b < 0)).select(1, 0)


def _wide_division(a: Wide, b: Wide) -> tuple[Wide, Wide]:
    quotient, rest = wide.divide_unsigned(wide.negated_if(a.upper < 0, a), wide.negated_if(b.upper < 0, b))
    return wide.negated_if(a.upper ^ b.upper < 0, quotient), wide.negated_if(a.upper < 0, rest)


def _wide_floored_quotient(a: Wide, b: Wide) -> Wide:
    quotient, rest = _wide_division(a, b)
    rounded_up = ~(rest.lower | rest.upper).equals(0) & (rest.upper ^ b.upper < 0)
    return wide.add(quotient, wide.extended(rounded_up.select(-1, 0)))


def _each_word(function: Callable[[Node, Node], Node]) -> Callable[[Wide, Wide], Wide]:
    return lambda a, b: Wide(*map(function, a, b))


# For one word, and for two.
_INTEGER: dict[str, tuple[Callable[..., Scalar], Callable[..., Scalar]]] = {
    "arith.addi": (operator.add, wide.add),
    "arith.subi": (operator.sub, wide.subtract),
    "arith.muli": (operator.mul, wide.multiply),
    "arith.andi": (operator.and_, _each_word(operator.and_)),
    "arith.ori": (operator.or_, _each_word(operator.or_)),
    "arith.xori": (operator.xor, _each_word(operator.xor)),
    "arith.shli": (operator.lshift, lambda a, b: wide.shift_left(a, b.lower)),
    "arith.shrsi": (operator.rshift, lambda a, b: wide.shift_right(a, b.lower)),
    "arith.shrui": (Node.shifted_in_zeros, lambda a, b: wide.shift_right(a, b.lower, signed=False)),
    "arith.minsi": (Node.minimum, lambda a, b: wide.select(wide.less(a, b), a, b)),
    "arith.maxsi": (Node.maximum, lambda a, b: wide.select(wide.less(a, b), b, a)),
    "arith.minui": (
        lambda a, b: a.glsl(Glsl.UMin, b),
        lambda a, b: wide.select(wide.less(a, b, False), a, b),
    ),
    "arith.maxui": (
        lambda a, b: a.glsl(Glsl.UMax, b),
        lambda a, b: wide.select(wide.less(a, b, False), b, a),
    ),
    "arith.divsi": (_quotient, lambda a, b: _wide_division(a, b)[0]),
    "arith.remsi": (_remainder, lambda a, b: _wide_division(a, b)[1]),
    "arith.floordivsi": (_floored_quotient, _wide_floored_quotient),
    "arith.divui": (_unsigned(Opcode.UDiv), lambda a, b: wide.divide_unsigned(a, b)[0]),
    "arith.remui": (_unsigned(Opcode.UMod), lambda a, b: wide.divide_unsigned(a, b)[1]),
    "math.absi": (lambda a: a.glsl(Glsl.SAbs), lambda a: wide.negated_if(a.upper < 0, a)),
}
_BITWISE = ("arith.andi", "arith.ori", "arith.xori")

# Their results are values that the operands' type can hold, so they need no rounding.
_EXACT_FLOAT: dict[str, Callable[..., Node]] = {
    "arith.negf": operator.neg,
    "arith.maximumf": partial(floats.extremum, largest=True, keep_nan=True),
    "arith.minimumf": partial(floats.extremum, largest=False, keep_nan=True),
    "arith.maxnumf": partial(floats.extremum, largest=True, keep_nan=False),
    "arith.minnumf": partial(floats.extremum, largest=False, keep_nan=False),
    "arith.extf": lambda x: x,
    "math.absf": floats.absolute,
    "math.ceil": partial(floats.whole, direction=Glsl.Ceil),
    "math.floor": partial(floats.whole, direction=Glsl.Floor),
    "math.trunc": partial(floats.whole, direction=Glsl.Trunc),
    "math.roundeven": partial(floats.whole, direction=Glsl.RoundEven),
    "math.round": floats.round_half_away,
}
_ROUNDED_FLOAT: dict[str, Callable[..., Node]] = {
    "arith.addf": operator.add,
    "arith.subf": floats.subtract,
    "arith.mulf": floats.multiply,
    "arith.divf": floats.divide,
    "arith.truncf": lambda x: x,
    "math.powf": functions.power,
    "math.exp": functions.exp,
    "math.log": functions.log,
    "math.sqrt": functions.sqrt,
    "math.rsqrt": functions.rsqrt,
    "math.sin": functions.sin,
    "math.cos": functions.cos,
    "math.tanh": functions.tanh,
    "math.erf": functions.erf,
}


def function_of(op: Op) -> Callable[..., Any]:
    """One of SCALAR_OPS, as a function from its operands to its result, or to a list of them."""
    name, source, target = op.name, op.inputs[-1].type.dtype, op.outputs[0].type.dtype
    if (source is ir.I32 and name in _INTEGER) or (source is ir.BOOL and name in _BITWISE):
        return _INTEGER[name][0]
    if name == "arith.select":
        return select
    if name == "arith.bitcast":
        return partial(bitcast, source=source, target=target)
    require_supported(target)
    if source.is_float:
        return _float_function(op, target)
    unsigned = SCALAR_OPS[name].unsigned or op.attrs.get("predicate", "s")[0] == "u"
    function = _integer_function(op, source, target, unsigned)
    if not unsigned and source is not ir.BOOL:
        return function
    return lambda *operands: function(*(_as_number(operand, source, unsigned) for operand in operands))


def _integer_function(op: Op, source: DType, target: DType, unsigned: bool) -> Callable[..., Any]:
    if op.name in _INTEGER:
        function = _INTEGER[op.name][is_wide(source)]
        return function if target is ir.I64 else lambda *numbers: wrap(function(*numbers), target)
    if op.name == "arith.cmpi":
        return partial(_compare_integers, op.attrs["predicate"])
    if op.name == "arith.mulsi_extended":
        return partial(_halves_of_product, source)
    if op.name == "math.ctlz":
        return lambda number: wrap(_leading_zeros(number, source), target)
    return lambda number: _convert_integer(number, unsigned, target)


def bitcast(value: Any, source: DType, target: DType) -> Scalar:
    bits = floats.encode(value, source) if source.is_float else _as_number(value, source, unsigned=False)
    if not target.is_float:
        return wrap(bits, target)
    require_supported(target)
    assert isinstance(bits, Node)
    return floats.decode(_wrap_word(bits, target.bits), target)


def _float_function(op: Op, target: DType) -> Callable[..., Scalar]:
    if op.name in _EXACT_FLOAT:
        return _EXACT_FLOAT[op.name]
    if op.name in _ROUNDED_FLOAT:
        function = _ROUNDED_FLOAT[op.name]
        return function if target is ir.F32 else lambda *operands: floats.rounded(function(*operands), target)
    if op.name == "arith.cmpf":
        return partial(_compare_floats, op.attrs["predicate"])
    return partial(_convert_float, target=target, signed=op.name == "arith.fptosi")


def _convert_float(x: Node, target: DType, signed: bool) -> Scalar:
    x = floats.has_integer(x, target.bits if is_wide(target) else min(target.bits, 32), signed).select(x, 0.0)
    if is_wide(target):
        return wrap(wide.from_float(x), target)
    return wrap(
        floats.to_integer(x) if signed else x.apply(Opcode.ConvertFToU, type=UINT).as_kind(INT), target
    )


def _convert_integer(number: Scalar, unsigned: bool, target: DType) -> Scalar:
    if not target.is_float:
        if isinstance(number, Node) and is_wide(target):
            number = wide.extended(number, signed=not unsigned)
        return wrap(number, target)
    if isinstance(number, Wide):
        return floats.rounded(wide.to_float(number, signed=not unsigned), target)
    return floats.rounded(
        number.apply(Opcode.ConvertUToF if unsigned else Opcode.ConvertSToF, type=FLOAT), target
    )


def _leading_zeros(number: Scalar, dtype: DType) -> Node:
    if isinstance(number, Wide):
        return wide.leading_zeros(number) - (64 - dtype.bits)
    return min(dtype.bits, 32) - 1 - number.glsl(Glsl.FindUMsb)


def _halves_of_product(dtype: DType, a: Scalar, b: Scalar) -> Sequence[Scalar]:
    if isinstance(a, Wide) or isinstance(b, Wide):
        raise Refusal(f"kernels have no product of more than 64 bits, and arith.mulsi_extended has {dtype}")
    product = wide.signed_product(a, b)
    upper = product.upper if dtype.bits >= 32 else wide.shift_right(product, a.like(dtype.bits))
    return [wrap(product, dtype), wrap(upper, dtype)]


def _compare_integers(predicate: str, a: Any, b: Any) -> Node:
    if predicate in ("eq", "ne"):
        same: Node = wide.equal(a, b) if isinstance(a, Wide) else a.equals(b)
        return same if predicate == "eq" else ~same
    signed, relation = predicate[0] == "s", predicate[1:]
    if relation in ("gt", "le"):
        a, b = b, a
    less: Node = wide.less(a, b, signed) if isinstance(a, Wide) else a < b if signed else a.below(b)
    return less if relation in ("lt", "gt") else ~less


_ORDERED: dict[str, Callable[[Node, Node], Node]] = {
    "eq": Node.equals,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _compare_floats(predicate: str, a: Node, b: Node) -> Node:
    if predicate in ("false", "true"):
        return a.code.constant(predicate == "true", BOOL)
    unordered = floats.is_nan(a) | floats.is_nan(b)
    if predicate in ("ord", "uno"):
        return unordered if predicate == "uno" else ~unordered
    ordered = _ORDERED[predicate[1:]](a, b)
    return ordered if predicate[0] == "o" else ordered | unordered
