"""Elementwise ops, each as arithmetic on the terms of a generic's body."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tosaport.ir import F16, I8, I32, I64, Value
from tosaport.lowering.linalg.body import Body, Term
from tosaport.lowering.linalg.from_tosa.conversion import widened
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers
from tosaport.lowering.linalg.from_tosa.fixed_point import rounded_shift

Formula = Callable[..., Term]


def _compute(b: Lowering, formula: Formula, *inputs: Value) -> Value:
    """`formula` takes one term per input, and sees bf16 and fp8 as f32."""
    terms = map(Body(b.result.shape).read, inputs)
    result = formula(*(term if term.dtype is F16 else widened(term) for term in terms))
    return b.generic(result.to(b.result.dtype))


def elementwise(name: str, *, unsigned: bool = False) -> Callable[[Formula], Formula]:
    """Registers a formula that needs nothing but its terms and the op's attributes."""

    def register(formula: Formula) -> Formula:
        @lowers(name, unsigned=unsigned)
        def rule(b: Lowering, *inputs: Value, **attrs: Any) -> Value:
            return _compute(b, partial(formula, **attrs), *inputs)

        return formula

    return register


def _single_op(name: str) -> Formula:
    return lambda first, *others: first.op(name, *others)


def _function(name: str) -> Formula:
    return lambda *terms: _single_op(name)(*map(widened, terms))


def _comparison(of_integers: str, of_floats: str) -> Formula:
    return lambda x, y: x.compare(of_floats if x.dtype.is_float else of_integers, y)


def _invert(x: Term) -> Term:
    return x.op("arith.xori", -1)


for _name in ("ceil", "floor", "cos", "sin", "exp", "log", "rsqrt", "tanh", "erf"):
    elementwise(_name)(_function(f"math.{_name}"))

for _family in ("bitwise", "logical"):
    elementwise(f"{_family}_not", unsigned=True)(_invert)
    for _name in ("and", "or", "xor"):
        elementwise(f"{_family}_{_name}", unsigned=True)(_single_op(f"arith.{_name}i"))

_FORMULAS: dict[str, Formula] = {
    "clz": _single_op("math.ctlz"),
    "intdiv": _single_op("arith.divsi"),
    "logical_right_shift": _single_op("arith.shrui"),
    "arithmetic_right_shift": lambda x, shift, *, round: rounded_shift(x, shift) if round else x >> shift,
    "pow": _function("math.powf"),
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (widened(x).op("arith.negf").op("math.exp") + 1),
    "equal": _comparison("eq", "oeq"),
    "greater": _comparison("sgt", "ogt"),
    "greater_equal": _comparison("sge", "oge"),
}
for _name, _formula in _FORMULAS.items():
    elementwise(_name)(_formula)


def extremum(which: str, x: Term, y: Term | float, nan_mode: str) -> Term:
    """`which` is "max" or "min"."""
    if x.dtype is F16 and nan_mode == "IGNORE":  # for which IREE calls a function that it cannot link
        y = x.like(y)
        return (x.compare("ogt" if which == "max" else "olt", y) | y.compare("uno", y)).select(x, y)
    suffix = "si" if not x.dtype.is_float else "numf" if nan_mode == "IGNORE" else "imumf"
    return x.op(f"arith.{which}{suffix}", y)


@elementwise("maximum")
def maximum(x: Term, y: Term, *, nan_mode: str) -> Term:
    return extremum("max", x, y, nan_mode)


@elementwise("minimum")
def minimum(x: Term, y: Term, *, nan_mode: str) -> Term:
    return extremum("min", x, y, nan_mode)


@elementwise("clamp")
def clamp(x: Term, *, min_val: float, max_val: float, nan_mode: str) -> Term:
    if not x.dtype.is_float:
        return x.clamp(int(min_val), int(max_val))
    raised = extremum("max", x, min_val, nan_mode)
    return raised if max_val == float("inf") else extremum("min", raised, max_val, nan_mode)


@lowers("add", "sub")
def add_or_subtract(b: Lowering, left: Value, right: Value) -> Value:
    def formula(x: Term, y: Term) -> Term:
        if x.dtype.is_float:
            return x.op(f"arith.{b.source.name}f", y)
        return x.op(f"arith.{b.source.name}i", y, wraps=not b.may_overflow)

    return _compute(b, formula, left, right)


@lowers("abs")
def absolute(b: Lowering, input: Value) -> Value:
    def formula(x: Term) -> Term:
        if b.may_overflow:
            return x.op("arith.maxsi", x.like(0).op("arith.subi", x, wraps=False))
        return x.op("math.absf" if x.dtype.is_float else "math.absi")

    return _compute(b, formula, input)


@lowers("negate")
def negate(b: Lowering, *inputs: Value) -> Value:
    def formula(x: Term, input_zp: Term, output_zp: Term) -> Term:
        if x.dtype.is_float:
            return x.op("arith.negf")
        if x.dtype.bits >= 32:
            return x.like(0).op("arith.subi", x, wraps=not b.may_overflow)
        return (input_zp.to(I32) + output_zp.to(I32) - x.to(I32)).clamp(x.dtype.min, x.dtype.max)

    return _compute(b, formula, *inputs)


@lowers("mul")
def mul(b: Lowering, *inputs: Value) -> Value:
    def formula(x: Term, y: Term, shift: Term) -> Term:
        if x.dtype is not I32:
            return x * y if x.dtype.is_float or x.dtype.bits > 32 else x.to(I32) * y.to(I32)
        if shift.is_always(0):
            return x.op("arith.muli", y, wraps=not b.stands_for_int64)
        # A shift that is known only at run time may be 0, where the product wraps.
        product = rounded_shift(x.to(I64) * y.to(I64), shift.to(I64))
        return product.narrowed(I32, wraps=not b.may_overflow or shift.known is None)

    return _compute(b, formula, *inputs)


@lowers("logical_left_shift")
def left_shift(b: Lowering, *inputs: Value) -> Value:
    def formula(x: Term, shift: Term) -> Term:
        return (x.to(I64) << shift.to(I64)).narrowed(I32, wraps=False) if b.stands_for_int64 else x << shift

    return _compute(b, formula, *inputs)


@lowers("select", unsigned=True)
def select(b: Lowering, *inputs: Value) -> Value:
    return b.generic(Term.select(*map(Body(b.result.shape).read, inputs)))


@lowers("table")
def table(b: Lowering, input: Value, entries: Value) -> Value:
    body = Body(input.shape)
    x = body.read(input).to(I32)
    if input.dtype is I8:
        return b.generic(body.extract(entries, x + 128))
    index = (x >> 7) + 256
    base, following = (body.extract(entries, at).to(I32) for at in (index, index + 1))
    return b.generic((base << 7) + (following - base) * (x & 0x7F))
