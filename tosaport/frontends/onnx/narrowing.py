"""Makes 64-bit arithmetic that is done in 32 bits fail at run time, where TOSA would wrap or saturate.

ADD and SUB fail by themselves. The executor also checks a MUL or CAST that it knows to be an int64 tensor
of the model, which only those of the main graph are.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tosaport.frontends.onnx.elements import INT64, Element, Tensor
from tosaport.frontends.onnx.scope import Scope
from tosaport.ir import F32, I32, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.elementwise import failing_unless

_SURELY_FITS = math.ldexp(0.9999, 31)


def is_checked_by_executor(scope: Scope, element: Element) -> bool:
    return element is INT64 and scope.depth == 0


def of_numbers(b: Builder, compute: Callable[..., Value], *operands: Tensor) -> Tensor:
    """`compute` on the operands' numbers, without wrapping, as a tensor of the first one's type."""
    element = operands[0].element
    result = without_wrapping(b, element, compute, *(operand.numbers(b) for operand in operands))
    return Tensor.from_numbers(b, result, element)


def without_wrapping(b: Builder, element: Element, compute: Callable[..., Value], *operands: Value) -> Value:
    """`compute(*operands)`, which gives numbers of type `element`. The same in floats shows if they fit."""
    result = compute(*operands)
    if element.bits < 64 or result.dtype is not I32 or result.data is not None:
        return result
    return unless_too_large(b, compute(*(b.cast(operand, F32) for operand in operands)), result)


def unless_too_large(b: Builder, estimate: Value, result: Value, limit: float = _SURELY_FITS) -> Value:
    """The i32 `result`, which fails where the float `estimate` of it is past `limit`."""
    is_too_large = b.greater(b.op("abs", estimate), limit)
    return failing_unless(b, b.op("logical_not", is_too_large), result)
