"""The scalar `arith` and `math` ops: their signatures, and what each computes.

Scalars are values whose type has `scalar` set. A scalar constant has 0-d `data` and no producer.
Integers are signless and wrap. `index` never holds more than an element count, so 32 bits will do.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from operator import methodcaller
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tosaport.ir import BOOL, F32, Array, DType, TensorType, Value
from tosaport.tosa.numerics import erf, rounded_once, widened

CMPI_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
CMPF_PREDICATES = (
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno",
    "true",
)  # fmt: skip
PREDICATES = {"arith.cmpi": CMPI_PREDICATES, "arith.cmpf": CMPF_PREDICATES}
"""The values of the attribute `predicate`. MLIR numbers each by its position."""


@cache
def scalar_type(dtype: DType) -> TensorType:
    return TensorType((), dtype, scalar=True)


def scalar(number: ArrayLike, dtype: DType) -> Value:
    return Value(scalar_type(dtype), data=np.asarray(number, dtype.numpy).reshape(()))


@dataclass(frozen=True)
class ScalarOp:
    """`takes` is the kind of the operands, which share one type (but for select's condition).

    `gives` is "same" for that type, "bool", or the kind that a cast converts to. `compute` sees narrow
    floats as f32, and integers as signed numbers unless `unsigned`. Only comparisons have an attribute.
    """

    arity: int
    takes: Literal["int", "float", "any"]
    compute: Callable[..., Any]
    gives: Literal["same", "bool", "int", "float", "any"] = "same"
    unsigned: bool = False
    results: int = 1

    @property
    def is_cast(self) -> bool:
        return self.gives not in ("same", "bool")


def _unchanged(array: Array) -> Array:
    return array


def _truncating_divide(dividend: Array, divisor: Array) -> Any:
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _round_half_away(array: Array) -> Any:
    whole = np.trunc(array)
    return np.where(np.abs(array - whole) >= 0.5, whole + np.sign(array), whole)


def _family(
    arity: int, takes: Literal["int", "float"], functions: Mapping[str, Any], **fields: Any
) -> dict[str, ScalarOp]:
    return {name: ScalarOp(arity, takes, function, **fields) for name, function in functions.items()}


_SIGNED = {
    "arith.addi": np.add, "arith.subi": np.subtract, "arith.muli": np.multiply,
    "arith.divsi": _truncating_divide, "arith.remsi": np.fmod, "arith.floordivsi": np.floor_divide,
    "arith.andi": np.bitwise_and, "arith.ori": np.bitwise_or, "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift, "arith.shrsi": np.right_shift,
    "arith.maxsi": np.maximum, "arith.minsi": np.minimum,
}  # fmt: skip
_UNSIGNED = {
    "arith.divui": np.floor_divide, "arith.remui": np.remainder, "arith.shrui": np.right_shift,
    "arith.maxui": np.maximum, "arith.minui": np.minimum,
}  # fmt: skip
_FLOAT_BINARY = {
    "arith.addf": np.add, "arith.subf": np.subtract, "arith.mulf": np.multiply, "arith.divf": np.divide,
    "arith.maximumf": np.maximum, "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax, "arith.minnumf": np.fmin, "math.powf": np.power,
}  # fmt: skip
_FLOAT_UNARY = {
    "arith.negf": np.negative, "math.absf": np.abs, "math.ceil": np.ceil, "math.floor": np.floor,
    "math.roundeven": np.rint, "math.round": _round_half_away, "math.trunc": np.trunc,
    "math.exp": np.exp, "math.log": np.log, "math.sqrt": np.sqrt, "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.sin": np.sin, "math.cos": np.cos, "math.tanh": np.tanh, "math.erf": erf,
}  # fmt: skip

SCALAR_OPS: dict[str, ScalarOp] = {
    **_family(2, "int", _SIGNED),
    **_family(2, "int", _UNSIGNED, unsigned=True),
    **_family(2, "float", _FLOAT_BINARY),
    **_family(1, "float", _FLOAT_UNARY),
    "math.absi": ScalarOp(1, "int", np.abs),
    "arith.select": ScalarOp(3, "any", np.where),
    "arith.extsi": ScalarOp(1, "int", _unchanged, "int"),
    "arith.extui": ScalarOp(1, "int", _unchanged, "int", unsigned=True),
    "arith.trunci": ScalarOp(1, "int", _unchanged, "int"),
    "arith.index_cast": ScalarOp(1, "int", _unchanged, "int"),
    "arith.index_castui": ScalarOp(1, "int", _unchanged, "int", unsigned=True),
    "arith.sitofp": ScalarOp(1, "int", _unchanged, "float"),
    "arith.uitofp": ScalarOp(1, "int", _unchanged, "float", unsigned=True),
    "arith.fptosi": ScalarOp(1, "float", _unchanged, "int"),
    "arith.fptoui": ScalarOp(1, "float", lambda x: x.astype(np.uint64), "int"),
    "arith.extf": ScalarOp(1, "float", _unchanged, "float"),
    "arith.truncf": ScalarOp(1, "float", _unchanged, "float"),
    # These need the operands' width or a predicate: `scalar_function` supplies it.
    "arith.bitcast": ScalarOp(1, "any", _unchanged, "any"),
    "math.ctlz": ScalarOp(1, "int", _unchanged, unsigned=True),
    "arith.mulsi_extended": ScalarOp(2, "int", np.multiply, results=2),  # low half, high half
    "arith.cmpi": ScalarOp(2, "int", np.equal, "bool"),
    "arith.cmpf": ScalarOp(2, "float", np.equal, "bool"),
}

_RELATIONS: dict[str, Callable[..., Any]] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip


def _float_comparison(predicate: str) -> Callable[..., Any]:
    if predicate in ("false", "true"):
        return lambda a, b: np.full_like(a == b, predicate == "true")
    if predicate in ("ord", "uno"):
        return lambda a, b: (np.isnan(a) | np.isnan(b)) == (predicate == "uno")
    if predicate == "one":
        return lambda a, b: (a < b) | (a > b)
    relation = _RELATIONS[predicate[1:]]
    if predicate[0] == "o" or predicate == "une":
        return relation
    return lambda a, b: relation(a, b) | np.isnan(a) | np.isnan(b)


def _leading_zeros(array: Array, bits: int) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        array = array | (array >> shift)
    return bits - np.bitwise_count(array).astype(np.int8)


def _extended_product(dtype: DType) -> Callable[..., Any]:
    narrow = _writer(dtype)

    def halves(a: Array, b: Array) -> tuple[Array, Array]:
        product = np.asarray(np.multiply(a, b, dtype=np.int64 if dtype.bits <= 32 else object))
        low = product if dtype.bits <= 32 else np.multiply(a, b)
        return narrow(low), narrow(np.asarray(product >> dtype.bits))

    return halves


def _fills_storage(dtype: DType) -> bool:
    return dtype.bits == 8 * dtype.numpy.itemsize


def _reader(dtype: DType, unsigned: bool) -> Callable[[Array], Array] | None:
    """From how arrays store `dtype` to numbers that numpy computes on rightly. None if they are the same."""
    if dtype.is_float:
        return widened if dtype.bits < 32 else None
    if dtype is BOOL:  # not a view, since any byte but 0 is true
        return lambda array: array.astype(np.uint8) if unsigned else -array.astype(np.int8)
    if not unsigned:
        return None
    view, mask = np.dtype(f"u{dtype.numpy.itemsize}"), (1 << dtype.bits) - 1
    return (lambda array: array.view(view)) if _fills_storage(dtype) else lambda a: a.view(view) & mask


def _writer(dtype: DType) -> Callable[[Array], Array]:
    """Rounds or wraps numbers to `dtype`."""
    storage = dtype.numpy
    if dtype is BOOL:
        return lambda array: array if array.dtype == storage else (array.astype(np.int8) & 1).view(storage)
    if _fills_storage(dtype):
        return methodcaller("astype", storage, copy=False)
    spare = 8 * storage.itemsize - dtype.bits
    return lambda array: (array.astype(storage, copy=False) << spare) >> spare


@cache
def scalar_function(name: str, operand: DType, result: DType, predicate: str = "") -> Callable[..., Any]:
    """The op as a function of arrays that broadcast. `operand` is the last operand's type."""
    op = SCALAR_OPS[name]
    compute, unsigned = op.compute, op.unsigned
    if name == "arith.select" or (operand is BOOL and name in ("arith.andi", "arith.ori", "arith.xori")):
        return compute
    if name == "arith.bitcast":
        return lambda array: array.view(result.numpy)
    if name == "arith.mulsi_extended":
        return _extended_product(operand)
    if name == "math.ctlz":
        compute = lambda array: _leading_zeros(array, operand.bits)  # noqa: E731
    elif name == "arith.cmpi":
        compute, unsigned = _RELATIONS[predicate[-2:]], predicate[0] == "u"
    elif name == "arith.cmpf":
        compute = _float_comparison(predicate)
    read, write = _reader(operand, unsigned), _writer(result)
    if op.is_cast and result.is_float and operand.bits > 16 and operand is not F32:
        write = partial(rounded_once, dtype=result)
    if read is not None:
        return lambda *arrays: write(compute(*map(read, arrays)))
    if op.is_cast and compute is _unchanged:
        return write
    if not op.is_cast and _fills_storage(operand):
        return compute
    return lambda *arrays: write(compute(*arrays))
