"""The kernels for float arithmetic saturate: where IEEE gives infinity, they give the largest float.

That decides what a fully masked softmax row, or 0 times a quotient by zero, comes to. A CLAMP after every
op would double the graph, so only those ops get one that an infinity reaches without an overflow.
"""

from __future__ import annotations

import numpy as np

from tosaport.ir import F32, Value
from tosaport.tosa_builder import Builder

_SOURCES = {"exp", "log", "pow", "reciprocal", "rsqrt"}
_CARRIERS = {
    "abs", "cast", "concat", "gather", "identity", "maximum", "minimum", "negate", "pad", "reduce_max",
    "reduce_min", "reshape", "reverse", "scatter", "select", "slice", "tile", "transpose",
}  # fmt: skip
_MOST_VISITS = 64
LARGEST = float(np.finfo(np.float32).max)


def saturated(b: Builder, result: Value, *operands: Value, divides: bool = False) -> Value:
    """With `divides`, the last operand is a divisor."""
    if result.dtype is not F32:
        return result
    divisor = operands[-1].data
    may_divide_by_zero = divides and (divisor is None or not divisor.all())
    if result.data is not None or may_divide_by_zero or _may_be_infinite(operands):
        return b.clamp(result, -LARGEST, LARGEST)
    return result


def finite(b: Builder, x: Value) -> Value:
    """`x` as a search for the maximum sees it that starts from the least float: a NaN never wins."""
    if x.dtype is F32 and _may_be_infinite((x,)):
        return b.op("clamp", x, min_val=-LARGEST, max_val=LARGEST, nan_mode="IGNORE")
    return x


def _may_be_infinite(values: tuple[Value, ...]) -> bool:
    pending = list(values)
    for _ in range(_MOST_VISITS):
        if not pending:
            return False
        value = pending.pop()
        if not value.dtype.is_float:
            continue
        if value.data is not None:
            if np.isinf(value.data).any():
                return True
        elif value.producer is None or value.producer.name in _SOURCES:
            return True
        elif value.producer.name in _CARRIERS:
            pending += value.producer.inputs
    return True
