"""Elementwise ops, each as arithmetic on the terms of a generic's body."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tosaport.ir import F16, I8, I32, Value
from tosaport.lowering.linalg.body import Body, Term
from tosaport.lowering.linalg.from_tosa.conversion import widened
from tosaport.lowering.linalg.from_tosa.driver import Lowering, lowers
from tosaport.lowering.linalg.from_tosa.fixed_point import rounded_product, rounded_shift

Formula = Callable[..., Term]


def elementwise(name: str, *, unsigned: bool = False) -> Callable[[Formula], Formula]:
    """Registers a formula from one term per input, and the attributes. It sees bf16 and fp8 as f32."""

    def register(formula: Formula) -> Formula:
        @lowers(name, unsigned=unsigned)
        def rule(b: Lowering, *inputs: Value, **attrs: Any) -> Value:
            terms = map(Body(b.result.shape).read, inputs)
            result = formula(*(term if term.dtype is F16 else widened(term) for term in terms), **attrs)
            return b.generic(result.to(b.result.dtype))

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
    "add": Term.__add__,
    "sub": Term.__sub__,
    "abs": lambda x: x.op("math.absf" if x.dtype.is_float else "math.absi"),
    "clz": _single_op("math.ctlz"),
    "intdiv": _single_op("arith.divsi"),
    "logical_left_shift": _single_op("arith.shli"),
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


@elementwise("mul")
def mul(x: Term, y: Term, shift: Term) -> Term:
    if x.dtype is I32:
        return rounded_product(x, y, shift.to(I32))
    return x * y if x.dtype.is_float or x.dtype.bits > 32 else x.to(I32) * y.to(I32)


@elementwise("negate")
def negate(x: Term, input_zp: Term, output_zp: Term) -> Term:
    if x.dtype.is_float:
        return x.op("arith.negf")
    if x.dtype.bits >= 32:
        return 0 - x
    return (input_zp.to(I32) + output_zp.to(I32) - x.to(I32)).clamp(x.dtype.min, x.dtype.max)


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
